"""The runtime of a fleet."""
