"""Builds a rank's result where its program's status does not tell the whole story."""

from dataclasses import replace

from hive.core.errors import HiveError, NodeError
from hive.core.inventory.node import Target
from hive.core.launch.program import LOST, NEVER_STARTED, RankResult
from hive.core.units import format_size


def failure_result(target: Target, error: HiveError) -> RankResult:
    """Return the result of a rank that could not be started or reached."""
    code = LOST if isinstance(error, NodeError) else NEVER_STARTED
    return RankResult(target=target, exit_code=code, error=error.one_line)


def with_lost_output(result: RankResult, lost_bytes: int) -> RankResult:
    """Mark a result whose stdout has a gap. It cannot be a success, since that may be data."""
    if not lost_bytes:
        return result
    loss = f"{format_size(lost_bytes)} of its output was lost while it had no client."
    if not result.exit_code:
        loss = f"It exited with status 0, but {loss}"
    error = " ".join(filter(None, [result.error, loss]))
    return replace(result, exit_code=result.exit_code or LOST, truncated=True, error=error)
