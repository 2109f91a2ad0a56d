"""Alembic runs this file, inside the transaction that `database.py` has opened."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
