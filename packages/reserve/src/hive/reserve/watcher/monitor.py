"""The loops that monitor the nodes: polling them, recording their readings, and testing logins.

Every node is polled on its own schedule, so that none can hold up another.
"""

import asyncio
import logging
import random
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NoReturn

from hive.core import DeviceProcess, HiveError, Node, NodeReading, probe_node
from hive.reserve.domain.watcher import LatestReading, Permit
from hive.reserve.service.nodes import readings
from hive.reserve.service.nodes.readings import NO_ANSWER_YET
from hive.reserve.service.reports import latest_change_id
from hive.reserve.service.watcher.recorder import (
    apply_history_merge,
    next_history_merge,
    prune_some_records,
    record_readings,
)
from hive.reserve.service.watcher.service import (
    answer_permit_question,
    mark_node_silent,
    open_permit_questions,
)
from hive.reserve.watcher.access import SILENT_AFTER
from hive.reserve.watcher.context import KeyedTasks, WatcherContext

PROBE_TIMEOUT_S = 20.0
MOST_BEATS_SKIPPED = 11
MOST_BEATS_SKIPPED_AFTER_HANG = 59
"""More, since each try may leave another nvidia-smi behind that cannot be killed."""
MOST_BEATS_SKIPPED_WHILE_SILENT = 1
"""Fewer, since a try that reaches no SSH server does no harm, and the node should be back soon."""
IDLE_CONNECTIONS_S = 300 + 2 * PROBE_TIMEOUT_S

log = logging.getLogger("hive")


async def poll_nodes(watch: WatcherContext) -> NoReturn:
    async def follow_inventory() -> None:
        await watch.in_thread(watch.reload_inventory)
        nodes = set(watch.inventory)
        polls.cancel_all_but(nodes)
        for node_id in watch.latest.keys() - {node.id for node in nodes}:
            del watch.latest[node_id]
        for node in watch.inventory:
            polls.start(node, partial(_poll, watch, node))

    async with KeyedTasks(watch) as polls:
        await watch.repeat(follow_inventory, every=2 * watch.interval)


async def list_silent_nodes(watch: WatcherContext) -> NoReturn:
    """List a node that leaves its first dial unanswered, or else every request would probe it."""
    while True:
        await asyncio.sleep(SILENT_AFTER.total_seconds() / 2)
        for node in watch.inventory:
            if node.id not in watch.latest and watch.connections.silent_for(node) >= SILENT_AFTER:
                watch.latest[node.id] = LatestReading(error=NO_ANSWER_YET)


async def close_idle_connections(watch: WatcherContext) -> NoReturn:
    while True:
        await asyncio.sleep(max(IDLE_CONNECTIONS_S, 2 * watch.interval))
        watch.access.close_idle()


async def _poll(watch: WatcherContext, node: Node) -> NoReturn:
    clock, skipped = asyncio.get_running_loop().time, 0
    beat = random.uniform(0, watch.interval)  # Or all nodes would answer in the same moment.
    while True:
        began = clock()
        await _read(watch, node)
        hung = clock() - began >= PROBE_TIMEOUT_S
        most = MOST_BEATS_SKIPPED_AFTER_HANG if hung else MOST_BEATS_SKIPPED
        if watch.connections.silent_for(node) >= SILENT_AFTER:
            most = MOST_BEATS_SKIPPED_WHILE_SILENT
        skipped = min(2 * skipped + 1, most) if hung or watch.latest[node.id].error else 0
        await asyncio.sleep(watch.interval * skipped + (beat - clock()) % watch.interval)


async def _read(watch: WatcherContext, node: Node) -> None:
    """A reading bears the time at which it was asked for, since all that it shows is later."""
    settings, before = watch.settings.watch, watch.latest.get(node.id, LatestReading())
    try:
        connection = await watch.connections.to(node)
        asked_at = watch.now()
        reading = await probe_node(connection, PROBE_TIMEOUT_S)
        if reading.error and not reading.login:
            raise HiveError(reading.error)
    except HiveError as error:
        if not before.error:
            log.warning("%s cannot be read. %s", node.name, error.one_line)
        watch.latest[node.id] = replace(before, error=error.one_line)
    else:
        watch.latest[node.id] = LatestReading(
            reading=attributed(watch, replace(reading, node=node, taken_at=asked_at)),
            stale_at=asked_at + settings.interval + settings.stale_after,
        )


def attributed(watch: WatcherContext, reading: NodeReading) -> NodeReading:
    """Settle whose the processes under the watcher's own login are, for all who read this later."""
    shared, owner = watch.access.is_shared(reading.node), watch.access.owner

    def settled(process: DeviceProcess) -> DeviceProcess:
        if process.holder or process.container or process.user != reading.login:
            return process
        return replace(process, user=None) if shared else replace(process, holder=owner)

    devices = (
        replace(device, processes=tuple(map(settled, device.processes)))
        if device.processes
        else device
        for device in reading.devices
    )
    return replace(reading, devices=tuple(devices), login=None)


AGEING_S = 30


async def save_readings(watch: WatcherContext) -> NoReturn:
    saved: dict[str, LatestReading] = {}

    async def save() -> None:
        nonlocal saved
        if (latest := dict(watch.latest)) != saved:
            await watch.write(record_readings, watch.fleet, saved, latest)
            saved = latest

    await watch.repeat(save, every=watch.interval / 2)


async def age_history(watch: WatcherContext) -> NoReturn:
    await watch.repeat(partial(age, watch), every=AGEING_S)


async def age(watch: WatcherContext) -> None:
    """Thin out old history, and delete what is past keeping, in many short transactions."""
    while merge := await watch.read(next_history_merge):
        await watch.write(apply_history_merge, merge)
    # Reading in between gives other writers a turn, which SQLite does not queue.
    while await watch.write(prune_some_records, watch.settings.watch.keep):
        await watch.read(latest_change_id)


LOOK_EVERY_S = 0.5


async def answer_questions(watch: WatcherContext) -> NoReturn:
    async def look() -> None:
        for user, node_id, at in await watch.read(open_permit_questions):
            keyed_tasks.start((user, node_id), partial(_answer, watch, user, node_id, at))

    async with KeyedTasks(watch) as keyed_tasks:
        await watch.repeat(look, every=min(watch.interval, LOOK_EVERY_S))


async def _answer(watch: WatcherContext, user: str, node_id: str, asked_at: datetime) -> None:
    permit: Permit | None = None
    node, latest = watch.inventory.by_id(node_id), watch.latest.get(node_id)
    if node and not (latest and latest.error):
        reporting = asyncio.create_task(_report_silence(watch, user, node))
        try:
            with suppress(HiveError):
                permit = await watch.access.permit(node, user, anew=True)
        finally:
            reporting.cancel()
    await watch.write(answer_permit_question, user, node_id, asked_at, permit)


async def _report_silence(watch: WatcherContext, user: str, node: Node) -> None:
    """Let whoever asked stop waiting, long before the node is known to be down."""
    while True:
        await asyncio.sleep(readings.LOOK_EVERY_S)
        if readings.is_silent(watch.access, node):
            break
    await watch.attempt(watch.write(mark_node_silent, user, node.id))
