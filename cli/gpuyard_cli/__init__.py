"""The gpuyard command. Not public API."""
