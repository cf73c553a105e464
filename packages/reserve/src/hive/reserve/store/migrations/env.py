"""The script that Alembic runs to apply the migrations, inside the upgrade's transaction.

Add the revision of each new script in `versions` to `upgrade.REVISIONS` too.
"""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
