"""Choosing and packing the local files that a job gets."""
