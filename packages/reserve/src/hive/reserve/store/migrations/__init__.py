"""Alembic's scripts. Each new one is also added to `schema.REVISIONS`."""
