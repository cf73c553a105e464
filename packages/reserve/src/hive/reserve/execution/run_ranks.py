"""Control of the processes and timers of a booked run on its nodes."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta

from hive.core import Connections, InputError, Inventory, NamedRun, RankState, Target
from hive.reserve.domain.runs import BookedRun

_MAX_DRIFT_S = 2.0


def on_nodes(
    run: BookedRun,
    connections: Connections,
    inventory: Inventory,
    logins: Mapping[str, str | None] = {},
) -> NamedRun:
    """Return a handle on the run's ranks. `logins` are the accounts to use, by node id."""
    targets = []
    for rank in run.ranks:
        if not (node := inventory.by_id(rank.node_id)):
            raise InputError(f"run:{run.id} is on {rank.node_id}, which is not in the inventory.")
        targets.append(Target(node, login=logins.get(node.id), run=run.id, rank=rank.rank))
    return NamedRun(connections, run.id, targets)


def have_ended(states: Sequence[RankState]) -> bool:
    """Return whether every rank is proved dead, by its status or by a reboot."""
    return all(state.phase in ("ended", "lost") for state in states)


class NodeTimers:
    """Remembers when a run's timers will fire, to notice when they must be set again.

    They must be set again when the booking's end moves, and when the calendar's clock jumps.
    """

    def __init__(self) -> None:
        self._fire_at: float | None = None

    async def keep_at(
        self, left: timedelta, set_expiry: Callable[[timedelta], Awaitable[object]]
    ) -> None:
        """Set the timers to fire after `left`, unless they are already set to about that time."""
        began = time.monotonic()
        fire_at = began + left.total_seconds()
        if self._fire_at is None or abs(self._fire_at - fire_at) > _MAX_DRIFT_S:
            self._fire_at = None
            await set_expiry(left)
            # A slow call may have set the timers too late, so the next call sets them again.
            self._fire_at = fire_at if time.monotonic() - began <= _MAX_DRIFT_S else None

    def forget(self) -> None:
        """Discard the remembered time, so that the next `keep_at` sets the timers."""
        self._fire_at = None
