"""What travels between machines off chain: signatures and archives."""
