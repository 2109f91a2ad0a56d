"""Rent GPUs by the second for container jobs."""
