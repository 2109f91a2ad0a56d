"""The machine: what it has, whether it is well, and whether its owner needs it."""
