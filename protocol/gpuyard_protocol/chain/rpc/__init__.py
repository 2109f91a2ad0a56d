"""Talking to a node, whatever contract is on its chain."""
