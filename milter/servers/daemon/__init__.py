"""The machinery around the protocols: sockets, workers, signals, reloading, metrics and systemd."""
