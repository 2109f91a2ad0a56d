"""Taking one run from its start to its end."""
