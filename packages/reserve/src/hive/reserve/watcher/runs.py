"""The watcher's duty to booked runs: it does what their clients would, if those are away."""

import asyncio
import time
from datetime import timedelta
from typing import Any, NoReturn

from hive.core import HiveError, NamedRun, NodeError, RankState
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.runs import (
    BookedRun,
    end_on,
    is_near_its_end,
    was_cut_short,
)
from hive.reserve.domain.spans import tick
from hive.reserve.execution.ranks import NodeTimers, have_ended, named_run
from hive.reserve.service import runs
from hive.reserve.service.descriptions import named, when
from hive.reserve.service.nodes.fleet import expiries
from hive.reserve.service.nodes.gpu_status import occupants
from hive.reserve.service.notices import send_notice
from hive.reserve.watcher.context import KeyedTasks, WatcherContext

_ROUNDS_BETWEEN_LOOKS = 3
_ROUNDS_BEFORE_NOTICE = 6
"""How long a client has to do by itself what the watcher cannot."""
_SHARE_WITH_CLIENT = 0.5
"""A client extends its own booking, so the watcher waits for this share of the warning."""
_FOLLOWED_AFTER_THE_END = timedelta(hours=12)
"""How long a run that cannot be seen is asked for. It counts on the monotonic clock too."""


async def supervise_runs(watch: WatcherContext) -> NoReturn:
    async with KeyedTasks(watch) as keyed_tasks:
        while True:
            for key in await watch.read(runs.open_run_ids):
                keyed_tasks.start(key, RunSupervisor(watch, *key).supervise)
            await asyncio.sleep(watch.interval)


class RunSupervisor:
    """Follows one run until it has ended. It acts only on what the run's nodes say."""

    def __init__(self, watch: WatcherContext, booking_id: int, run_id: str) -> None:
        self._watch, self._booking_id, self._run_id = watch, booking_id, run_id
        self._timers = NodeTimers()
        self._next_look = 0.0
        self._failures = 0
        self._seen_at = time.monotonic()

    async def supervise(self) -> None:
        while found := await self._watch.read(runs.open_run, self._booking_id, self._run_id):
            booking, run = found
            is_urgent = end_on(booking, run.node_ids) != run.timer_end
            if is_urgent or is_near_its_end(run, booking) or time.monotonic() >= self._next_look:
                await self._step(booking, run)
                self._next_look = time.monotonic() + _ROUNDS_BETWEEN_LOOKS * self._watch.interval
            await asyncio.sleep(self._watch.interval)

    async def _step(self, booking: Booking, run: BookedRun) -> None:
        end = end_on(booking, run.node_ids)
        try:
            ranks = await self._reach(booking.user, run)
            await self._act(booking, run, ranks, await ranks.states())
        except HiveError as error:
            unseen_for = timedelta(seconds=time.monotonic() - self._seen_at)
            if min(unseen_for, booking.as_of - end) > _FOLLOWED_AFTER_THE_END:
                await self._save(ended=True)
            self._failures = self._failures + 1 if end != run.timer_end else 0
            if self._failures >= _ROUNDS_BEFORE_NOTICE:
                notice = _out_of_step(booking, run, error)
                await self._watch.write(send_notice, notice)
        else:
            self._failures, self._seen_at = 0, time.monotonic()

    async def _reach(self, user: str, run: BookedRun) -> NamedRun:
        watch, logins = self._watch, {}
        for node in filter(None, map(watch.inventory.by_id, run.node_ids)):
            if not (permit := await watch.access.permit(node, user)).run:
                raise HiveError(permit.problem or f"The watcher cannot act on {node.name}.")
            logins[node.id] = permit.login
        return named_run(run, watch.connections, watch.inventory, logins)

    async def _act(
        self, booking: Booking, run: BookedRun, ranks: NamedRun, states: list[RankState]
    ) -> None:
        if have_ended(states):
            return await self._save(ended=True)
        if not (running := [state for state in states if state.phase == "running"]):
            unseen = next(state for state in states if state.phase not in ("ended", "lost"))
            absent = f"The watcher finds no run:{run.id} on {unseen.target.node.name}."
            raise NodeError(unseen.error or absent)
        has_client = any(state.has_client for state in running)
        has_failed = any(state.exit_code or state.phase == "lost" for state in states)
        if was_cut_short(run, booking) or (run.distributed and has_failed and not has_client):
            return await ranks.stop(grace=run.grace)
        share = _SHARE_WITH_CLIENT if has_client else 1
        if run.extension and is_near_its_end(run, booking, share=share):
            booking = await self._watch.write(
                runs.extend_for_run,
                booking.id,
                run,
                share=share,
                is_in_use=self._is_in_use,
                expiries=expiries(self._watch.inventory),
            )
        end = end_on(booking, run.node_ids)
        if (left := end - self._watch.now()) > timedelta():
            await self._timers.ensure_set(left, ranks.set_expiry)
            if end != run.timer_end:
                await self._save(timer_end=end)
        return None

    def _is_in_use(self, booking: Booking) -> bool:
        """Return whether a process is on the booking's GPUs, or may be on one that is unread."""
        now, ignored = self._watch.now(), self._watch.settings.ignored_processes
        for hold in remaining(booking):
            latest = self._watch.latest.get(hold.gpu.node_id)
            if not (reading := latest and latest.fresh(now)):
                return True
            devices = (device for device in reading.devices if device.id == hold.gpu.id)
            if any(occupants(device, reading, ignored) for device in devices):
                return True
        return False

    async def _save(self, **fields: Any) -> None:
        await self._watch.write(runs.update_open_run, self._booking_id, self._run_id, **fields)


def _out_of_step(booking: Booking, run: BookedRun, error: HiveError) -> Notice:
    end = end_on(booking, run.node_ids)
    return Notice(
        kind="failure",
        key=f"timer:{run.id}:{tick(end)}",
        user=booking.user,
        title=f"run:{run.id} will end at {when(run.timer_end)}, not with your {named(booking)}",
        text=f"The booking's end is now {when(end)}, but the watcher cannot tell the run's node. "
        f"It keeps trying.\n\n{error.one_line}",
    )
