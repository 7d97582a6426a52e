"""The web console: a thin face on the same use cases as the commands."""
