"""The daemon's plain types, and what it asks of a runtime."""
