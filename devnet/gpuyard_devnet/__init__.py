"""A whole market on one machine, for the demo and the tests. Not public API."""
