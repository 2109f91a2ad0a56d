"""The daemon's side of the chain: what it reads, and what it sends."""
