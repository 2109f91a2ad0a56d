"""Runtimes: what pulls images and runs containers."""
