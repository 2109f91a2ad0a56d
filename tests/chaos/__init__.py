"""Paid jobs on real daemons and containers, while everything around them fails."""
