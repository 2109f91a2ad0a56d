"""Running tasks, and holding them to their limits."""
