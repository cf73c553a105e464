"""Supervises the runs in bookings: it extends, stops and closes them when their client is away."""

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

_ROUNDS_BETWEEN_CHECKS = 3
_ROUNDS_BEFORE_NOTICE = 6
"""The failed rounds before the user is notified. Meanwhile a client may move the timer itself."""
_SHARE_WITH_CLIENT = 0.5
"""A connected client extends its own booking, so the watcher waits for this part of the warning."""
_GIVE_UP_AFTER = timedelta(hours=12)
"""How long after its end an unreachable run is given up. The monotonic clock must agree."""


async def supervise_runs(context: WatcherContext) -> NoReturn:
    """Keep one `RunSupervisor` running for each run that has not ended."""
    async with KeyedTasks(context) as keyed_tasks:
        while True:
            for key in await context.read(runs.open_run_ids):
                keyed_tasks.start(key, RunSupervisor(context, *key).supervise)
            await asyncio.sleep(context.interval)


class RunSupervisor:
    """Follows one run until it has ended. It acts only on what the run's nodes say."""

    def __init__(self, context: WatcherContext, booking_id: int, run_id: str) -> None:
        self._context, self._booking_id, self._run_id = context, booking_id, run_id
        self._timers = NodeTimers()
        self._next_check = 0.0
        self._failures = 0
        self._seen_at = time.monotonic()

    async def supervise(self) -> None:
        """Check the run until it ends, in every round if its end is near or has moved."""
        while opened := await self._context.read(runs.open_run, self._booking_id, self._run_id):
            booking, run = opened
            is_urgent = end_on(booking, run.node_ids) != run.timer_end
            if is_urgent or is_near_its_end(run, booking) or time.monotonic() >= self._next_check:
                await self._step(booking, run)
                self._next_check = (
                    time.monotonic() + _ROUNDS_BETWEEN_CHECKS * self._context.interval
                )
            await asyncio.sleep(self._context.interval)

    async def _step(self, booking: Booking, run: BookedRun) -> None:
        end = end_on(booking, run.node_ids)
        try:
            ranks = await self._connect(booking.user, run)
            await self._reconcile(booking, run, ranks, await ranks.states())
        except HiveError as error:
            unseen_for = timedelta(seconds=time.monotonic() - self._seen_at)
            if min(unseen_for, booking.as_of - end) > _GIVE_UP_AFTER:
                await self._save(ended=True)
            self._failures = self._failures + 1 if end != run.timer_end else 0
            if self._failures >= _ROUNDS_BEFORE_NOTICE:
                notice = _stale_timer_notice(booking, run, error)
                await self._context.write(send_notice, notice)
        else:
            self._failures, self._seen_at = 0, time.monotonic()

    async def _connect(self, user: str, run: BookedRun) -> NamedRun:
        context, logins = self._context, {}
        for node in filter(None, map(context.inventory.by_id, run.node_ids)):
            if not (permit := await context.access.permit(node, user)).run:
                raise HiveError(permit.problem or f"The watcher cannot act on {node.name}.")
            logins[node.id] = permit.login
        return named_run(run, context.connections, context.inventory, logins)

    async def _reconcile(
        self, booking: Booking, run: BookedRun, ranks: NamedRun, states: list[RankState]
    ) -> None:
        """Close, stop or extend the run as its ranks' states require, and update its timers."""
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
            booking = await self._context.write(
                runs.extend_for_run,
                booking.id,
                run,
                share=share,
                is_in_use=self._is_in_use,
                expiries=expiries(self._context.inventory),
            )
        end = end_on(booking, run.node_ids)
        if (left := end - self._context.now()) > timedelta():
            await self._timers.ensure_set(left, ranks.set_expiry)
            if end != run.timer_end:
                await self._save(timer_end=end)
        return None

    def _is_in_use(self, booking: Booking) -> bool:
        """Return whether a process is on the booking's GPUs, or one of them cannot be read."""
        now, ignored = self._context.now(), self._context.settings.ignored_processes
        for hold in remaining(booking):
            latest = self._context.latest.get(hold.gpu.node_id)
            if not (reading := latest and latest.fresh(now)):
                return True
            devices = (device for device in reading.devices if device.id == hold.gpu.id)
            if any(occupants(device, reading, ignored) for device in devices):
                return True
        return False

    async def _save(self, **fields: Any) -> None:
        await self._context.write(runs.update_open_run, self._booking_id, self._run_id, **fields)


def _stale_timer_notice(booking: Booking, run: BookedRun, error: HiveError) -> Notice:
    end = end_on(booking, run.node_ids)
    return Notice(
        kind="failure",
        key=f"timer:{run.id}:{tick(end)}",
        user=booking.user,
        title=f"run:{run.id} will end at {when(run.timer_end)}, not with your {named(booking)}",
        text=f"The booking's end is now {when(end)}, but the watcher cannot tell the run's node. "
        f"It keeps trying.\n\n{error.one_line}",
    )
