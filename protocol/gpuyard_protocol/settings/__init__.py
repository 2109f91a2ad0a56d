"""Config files and keys."""
