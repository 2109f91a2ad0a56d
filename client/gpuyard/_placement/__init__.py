"""Choosing clusters and providers for a job. Pure."""
