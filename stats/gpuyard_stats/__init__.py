"""The stats service. Not public API."""
