"""Alembic runs this file, inside the upgrade's transaction.

Each new script in `versions` is also added to `upgrade.REVISIONS`.
"""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
