"""Alembic's scripts. The service runs them at start."""
