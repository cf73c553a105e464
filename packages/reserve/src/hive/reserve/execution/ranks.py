"""The ranks of a job's attempt or of a booked run, on their nodes."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from hive.core import (
    Connections,
    HiveError,
    InputError,
    Inventory,
    NamedRun,
    Node,
    Program,
    RankState,
    Target,
)
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.runs import BookedRun
from hive.reserve.execution.targets import attempt_targets

_SHORTEST_TIMER = timedelta(milliseconds=1)


class AttemptRanks:
    """The ranks of a job's latest attempt, which can be started, inspected and stopped."""

    def __init__(
        self, connections: Connections, job: Job, inventory: Inventory, removed: Collection[str]
    ) -> None:
        """Take in `removed` the ids of nodes that are gone for good, not merely unlisted."""
        self._job, self._attempt, self._removed = job, job.attempts[-1], removed
        self._targets = attempt_targets(job, self._attempt, inventory)
        self._run = NamedRun(connections, self._attempt.run, self._targets.values())

    async def start(self, now: datetime, *, log_limit: int) -> None:
        """Start the job's command on every node, with a timer that stops it by its deadline."""
        work, attempt = self._job.work, self._attempt
        env = {**work.env, "HIVE_JOB": str(self._job.id)}
        env["HIVE_ATTEMPT"] = str(len(self._job.attempts))
        env["HIVE_BOOKING"] = str(self._job.definition.inside or self._job.booking)
        remaining = (attempt.armed_for or attempt.deadline) - attempt.grace - now
        await self._run.start(
            Program(work.command, env=env, cwd=self._job.cwd, setup=work.setup),
            timeout=max(remaining, _SHORTEST_TIMER),
            grace=attempt.grace,
            parameter_servers=self._job.definition.parameter_servers,
            log_limit=log_limit,
        )

    async def set_timer(self, now: datetime) -> None:
        """Reset each node's timer, so that it fires when the attempt's grace period begins."""
        await self._run.set_timeout(self._attempt.warned_at - now)

    async def states(self) -> list[RankState]:
        """Return the state of every rank, including those whose node has left the inventory."""
        by_rank = dict(zip(self._targets, await self._run.states(), strict=True))
        return [
            by_rank.get(rank) or self._missing_node_state(rank)
            for rank in range(len(self._attempt.places))
        ]

    async def end(self, states: list[RankState], now: datetime) -> list[RankState] | None:
        """Stop the ranks, and return their final states, or None if one may still run or start."""
        stopped = all(rank.phase in ("ended", "lost") for rank in states)
        if not stopped:
            with suppress(HiveError):
                remaining = max(self._attempt.deadline - now, timedelta())
                await self._run.stop(grace=min(self._attempt.grace, remaining))
                stopped = True
            states = await self.states()
        final_phases = ("ended", "lost", "unstarted") if stopped else ("ended", "lost")
        return states if all(rank.phase in final_phases for rank in states) else None

    def _missing_node_state(self, rank: int) -> RankState:
        place = self._attempt.places[rank]
        target = Target(Node(name=place.node, id=place.node_id))
        if place.node_id in self._removed:
            return RankState(target=target, phase="lost", error=f"{place.node} was removed.")
        error = f"{place.node} is not in the inventory."
        return RankState(target=target, phase="unreachable", error=error)


_MAX_DRIFT_S = 2.0


def named_run(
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

    async def ensure_set(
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
        """Discard the remembered time, so that the next `ensure_set` sets the timers."""
        self._fire_at = None
