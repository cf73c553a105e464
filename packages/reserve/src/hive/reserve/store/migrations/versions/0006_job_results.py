"""Record unfetched results, which submissions have variables, and which nodes saw a folder."""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_SECOND = 10**6
_STEPS = (60 * _SECOND, 15 * 60 * _SECOND, 6 * 3600 * _SECOND)
"""The periods that downsampled history rows cover. A raw sample has the step 0."""
_NEAR = 15 * _SECOND


def upgrade() -> None:
    """Add the `has_env` flag and the table of unfetched results, and fill both from the jobs."""
    op.add_column(
        "submissions", sa.Column("has_env", sa.Boolean, nullable=False, server_default=sa.false())
    )
    unfetched = op.create_table(
        "unfetched_results",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column(
            "job_id", sa.Integer, sa.ForeignKey("jobs.id", name="results_of"), primary_key=True
        ),
    )
    connection = op.get_bind()
    _update_submissions(connection)
    if rows := list(_possible_results(connection)):
        op.bulk_insert(unfetched, rows)


def _update_submissions(connection: sa.Connection) -> None:
    """Set `has_env` on each submission, and add the witnesses that its definition needs."""
    query = sa.text(
        "SELECT id, definition, "
        "(SELECT min(submitted_at) FROM jobs WHERE submission_id = submissions.id) FROM submissions"
    )
    update = sa.text("UPDATE submissions SET definition = :text, has_env = :has_env WHERE id = :id")
    devices = connection.execute(sa.text("SELECT id, node_id FROM devices"))
    node_of = {device.id: device.node_id for device in devices}
    for submission_id, text, submitted_at in connection.execute(query).all():
        definition = json.loads(text)
        work = definition["work"]
        if witnesses := _witnesses(connection, definition, submitted_at, node_of):
            work["witnesses"] = dict.fromkeys(witnesses, "")
        if witnesses or work["env"]:
            values = {
                "id": submission_id,
                "text": json.dumps(definition),
                "has_env": bool(work["env"]),
            }
            connection.execute(update, values)


def _witnesses(
    connection: sa.Connection, definition: dict[str, Any], at: int | None, node_of: dict[str, str]
) -> list[str]:
    """Return the nodes that were up at submission, if another node that the job may get was down.

    The old format does not distinguish a shared folder from one that was named with --cwd. A node
    that was down was never checked for either, so it must prove that it shares the folder.
    """
    where, cwd = definition["where"], definition["work"]["cwd"] or ""
    if at is None or not where or not cwd.startswith(("/", "~")) or "{" in cwd:
        return []
    nodes = {*where["nodes"], *filter(None, map(node_of.get, where["devices"]))}
    if len(nodes) <= definition["nodes"]:
        return []
    up = nodes & _nodes_with_readings(connection, at)
    return sorted(up) if definition["nodes"] <= len(up) < len(nodes) else []


def _nodes_with_readings(connection: sa.Connection, at: int) -> set[str]:
    """Return the ids of the nodes for which the history has readings from that time."""
    query = sa.text("SELECT node_id FROM samples WHERE step = :step AND at BETWEEN :low AND :high")

    def read(step: int, low: int, high: int) -> set[str]:
        return set(connection.scalars(query, {"step": step, "low": low, "high": high}))

    sampled_around = read(0, at - _NEAR, at) & read(0, at, at + _NEAR)
    return sampled_around.union(*(read(step, at - step + 1, at) for step in _STEPS))


def _possible_results(connection: sa.Connection) -> Iterable[dict[str, object]]:
    """Yield a row for each node on which a job has run in a snapshot.

    The old format does not record fetches, so all of those results count as unfetched.
    """
    query = sa.text(
        "SELECT jobs.id, attempts FROM jobs JOIN submissions ON submissions.id = submission_id "
        "WHERE snapshot IS NOT NULL"
    )
    for job_id, attempts in connection.execute(query).all():
        ended = [attempt for attempt in json.loads(attempts) if attempt["phase"] == "over"]
        for node_id in {place["node_id"] for attempt in ended for place in attempt["places"]}:
            yield {"node_id": node_id, "job_id": job_id}
