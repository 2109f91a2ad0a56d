"""Signing transactions, and seeing each mined exactly once."""
