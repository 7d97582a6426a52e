"""Real servers on loopback, and clients and people for them, which tests and benchmarks share."""
