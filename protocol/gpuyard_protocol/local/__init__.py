"""What is kept on this machine: settings, keys and small databases."""
