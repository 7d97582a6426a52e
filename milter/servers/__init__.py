"""The daemon and the protocols that it speaks."""
