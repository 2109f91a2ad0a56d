"""What the daemon shows its owner."""
