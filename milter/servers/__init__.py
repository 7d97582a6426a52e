"""The protocols, and the `Service` that they share. `daemon/` runs them."""
