"""Alembic runs this file. The connection is already inside the upgrade's transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
