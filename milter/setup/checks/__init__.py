"""The checks that `doctor` runs, and that `init` runs after each step. None of them changes anything."""
