"""Supervises one attempt of a job, from its preparation to the clean-up of its folder.

Each step is stored before a node is told of it, and every request to a node is idempotent. The
watcher may therefore die at any point, and the next one resumes where it stopped.
"""

import asyncio
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import ParamSpec

from hive.core import Connection, HiveError, RankState, fold_names
from hive.reserve.domain import job_outcomes
from hive.reserve.domain.errors import DatabaseError
from hive.reserve.domain.jobs import Attempt, Job, Stop
from hive.reserve.execution import folders, job_files
from hive.reserve.execution.ranks import AttemptRanks
from hive.reserve.execution.targets import attempt_targets
from hive.reserve.service.jobs import lifecycle
from hive.reserve.service.watcher.session import LeaseLostError
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.jobs.preparation import UnsharedFolderError, UnusableNodeError, prepare

P = ParamSpec("P")

_START_TRIES = 3
_NEVER_LATE = timedelta(seconds=30)
_ALWAYS_LATE = timedelta(minutes=20)
_SHORTEST_PAUSE_S = 0.25
_RETRY_AFTER_ERROR_S = 5


class AttemptSupervisor:
    """Moves one attempt through its phases, and records how it ended.

    `on_unusable_node` is called when a node could not be used for the job.
    """

    def __init__(
        self,
        context: WatcherContext,
        job_id: int,
        run: str,
        *,
        on_unusable_node: Callable[[Job, UnusableNodeError], None],
    ) -> None:
        self._context, self._job_id, self._run, self._on_unusable_node = (
            context,
            job_id,
            run,
            on_unusable_node,
        )
        self._orders: object = None
        self._wake_up = asyncio.Event()
        self._failed_starts = 0

    def update(self, attempt: Attempt | None) -> None:
        """Wake the supervisor if the attempt must stop, has a new deadline, or is over (None)."""
        if (orders := attempt and (attempt.stop, attempt.deadline)) != self._orders:
            self._orders = orders
            self._wake_up.set()

    async def supervise(self) -> None:
        """Take one step after another until the attempt is over, retrying after any error."""
        while True:
            self._wake_up.clear()
            try:
                if (pause := await self._step()) is None:
                    return
            except Exception as error:  # noqa: BLE001 - the job still needs supervision
                self._context.log_error(
                    f"Job {self._job_id} will be checked again after an error", error
                )
                pause = _RETRY_AFTER_ERROR_S
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wake_up.wait()

    async def _step(self) -> float | None:
        """Take one step, and return the seconds until the next, or None if the attempt is over."""
        job, removed = await self._context.read(lifecycle.supervised_job, self._job_id, self._run)
        if not job:
            return None
        attempt = job.attempts[-1]
        if attempt.phase == "preparing":
            await self._prepare(job)
            return 0
        ranks = AttemptRanks(self._context.connections, job, self._context.inventory, removed)
        states = await ranks.states()
        await self._record_unreachable(job, states)
        if stop := self._cause_to_stop(attempt, states):
            await self._stop(stop)
            return 0
        if job_outcomes.must_stop(attempt, states):
            return await self._end(job, ranks, states)
        if attempt.phase == "starting":
            return await self._start(ranks, states)
        if attempt.armed_for != attempt.deadline:
            await self._move_timers(ranks, attempt)
        return self._pause(attempt)

    async def _move_timers(self, ranks: AttemptRanks, attempt: Attempt) -> None:
        try:
            await ranks.set_timer(self._context.now())
        except HiveError as error:
            await self._write(lifecycle.notify_extension_not_applied, error.one_line)
        else:
            await self._write(lifecycle.update_attempt, armed_for=attempt.deadline)

    async def _prepare(self, job: Job) -> None:
        if _is_late(job.attempts[-1], self._context.now()):
            return await self._stop("late")
        try:
            places = await prepare(self._context, job)
        except (DatabaseError, LeaseLostError):
            raise  # This is no fault of the job's, so the step is tried again.
        except UnsharedFolderError as error:
            await self._write(lifecycle.exclude_node, error.node_id, error.message)
        except UnusableNodeError as error:
            self._on_unusable_node(job, error)
            await self._stop("late", error.message)
        except HiveError as error:
            await self._stop("unstartable", error.one_line)
        else:
            await self._write(
                lifecycle.update_attempt,
                phase="starting",
                places=places,
                armed_for=job.attempts[-1].deadline,
            )

    async def _start(self, ranks: AttemptRanks, states: list[RankState]) -> float:
        phases = {rank.phase for rank in states}
        if "unreachable" in phases:
            return self._longest_pause
        try:
            if "unstarted" in phases:
                await ranks.start(
                    self._context.now(), log_limit=self._context.run_settings.log_limit
                )
        except HiveError as error:
            self._failed_starts += 1
            if self._failed_starts >= _START_TRIES:
                await self._stop("unstartable", error.one_line)
            return self._failed_starts * _SHORTEST_PAUSE_S
        await self._write(lifecycle.update_attempt, phase="running")
        return _SHORTEST_PAUSE_S

    def _cause_to_stop(self, attempt: Attempt, states: list[RankState]) -> Stop | None:
        now, phases = self._context.now(), {rank.phase for rank in states}
        if attempt.stop:
            return None
        if attempt.phase == "starting" and "unstarted" in phases and _is_late(attempt, now):
            return "late"
        # A node's timer that is set to the deadline is trusted over the calendar's clock, which
        # may have stepped. The watcher steps in where a timer was killed or could not be moved.
        is_armed = attempt.armed_for == attempt.deadline
        untimed = (rank for rank in states if not (is_armed and rank.has_timer))
        is_overdue = now >= attempt.deadline and any(rank.phase == "running" for rank in untimed)
        return "overdue" if is_overdue else None

    async def _end(self, job: Job, ranks: AttemptRanks, states: list[RankState]) -> float | None:
        if not (ends := await ranks.end(states, self._context.now())):
            silent = any(rank.phase == "unreachable" for rank in states)
            return self._longest_pause if silent else _SHORTEST_PAUSE_S

        ended = await self._write(lifecycle.conclude_from, ends)
        if ended and ended.finished and job.definition.work.snapshot:
            await self._remove_unchanged_snapshot(job)
        return None

    async def _remove_unchanged_snapshot(self, job: Job) -> None:
        """Remove the copies of an ended job's snapshot in which it has written nothing."""
        inventory, connections = self._context.inventory, {}
        ranks = (attempt_targets(job, attempt, inventory).values() for attempt in job.started)
        targets = {target.node.id: target for attempt_ranks in ranks for target in attempt_ranks}
        for node_id, target in targets.items():
            with suppress(HiveError):
                connections[node_id] = await self._context.connections.to(
                    target.node, login=target.login
                )
        if connections.keys() != targets.keys() | {
            place.node_id for place in job.attempts[-1].places
        }:
            return  # A node that cannot be asked may have results in a folder that others share.
        for connection in await remove_unchanged(list(connections.values()), job.cwd):
            with suppress(HiveError):
                await self._context.write(lifecycle.clear_unfetched, job.id, connection.node.id)

    async def _record_unreachable(self, job: Job, states: list[RankState]) -> None:
        """Keep the job's reason up to date with which of its nodes do not answer."""
        silent = fold_names(
            {rank.target.node.name for rank in states if rank.phase == "unreachable"}
        )
        reason = f"There is no answer from {silent}, so its state is unknown." if silent else None
        if reason != job.reason and job.attempts[-1].stop != "unstartable":
            await self._write(lifecycle.set_reason, reason)

    def _pause(self, attempt: Attempt) -> float:
        """Return the seconds until the next check: few at first, since most failures come early."""
        now = self._context.now()
        pause = min((now - attempt.started_at) / 20, abs(attempt.warned_at - now))
        return min(max(pause.total_seconds(), _SHORTEST_PAUSE_S), self._longest_pause)

    @property
    def _longest_pause(self) -> float:
        return 3 * self._context.interval

    async def _stop(self, stop: Stop, reason: str | None = None) -> None:
        await self._write(lifecycle.order_stop, stop, reason)

    async def _write(
        self, step: lifecycle.JobStep[P], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job | None:
        return await self._context.write(
            lifecycle.apply_if_current, self._job_id, self._run, step, *args, **kwargs
        )


def _is_late(attempt: Attempt, now: datetime) -> bool:
    """Return whether so much of the attempt's time has passed that the job should be requeued."""
    half = (attempt.deadline - attempt.started_at) / 2
    return now - attempt.started_at > min(max(half, _NEVER_LATE), _ALWAYS_LATE)


async def remove_unchanged(connections: Sequence[Connection], folder: str) -> list[Connection]:
    """Remove the folder where it is unchanged, and return the nodes from which it is gone.

    A network file system may show one node what another wrote only after a minute. So a folder
    that several nodes share is removed only if each of them finds it unchanged.
    """
    changed = []
    if len(connections) > 1:
        changed = [
            connection for connection in connections if not await _is_unchanged(connection, folder)
        ]
    parent, removed = posixpath.dirname(folder), []
    for connection in (connection for connection in connections if connection not in changed):
        with suppress(HiveError):
            shared = [await folders.is_shared(other, connection, parent) for other in changed]
            if not any(shared) and await job_files.remove_if_unchanged(connection, folder):
                removed.append(connection)
    return removed


async def _is_unchanged(connection: Connection, folder: str) -> bool:
    with suppress(HiveError):
        return await job_files.is_unchanged(connection, folder)
    return False
