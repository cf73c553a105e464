"""What idle time cost, and the nodes that admins have registered with a server."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "gpu_time", sa.Column("priced", sa.BigInteger, nullable=False, server_default="0")
    )
    op.add_column("gpu_time", sa.Column("cost", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "registered_nodes",
        sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("definition", sa.Text, nullable=False),
    )
