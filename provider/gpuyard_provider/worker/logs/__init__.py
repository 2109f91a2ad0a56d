"""Writing a run's log."""
