"""A Naive Bayes mail filter. `docs/architecture.md` follows a message through these packages."""

__version__ = "0.2.0"
