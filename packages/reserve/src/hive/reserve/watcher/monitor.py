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
MAX_SKIPPED_POLLS = 11
"""The most polling intervals that are skipped when backing off from a node that fails."""
MAX_SKIPPED_POLLS_AFTER_HANG = 59
"""The limit after a probe hangs. Each try may leave an nvidia-smi that cannot be killed."""
MAX_SKIPPED_POLLS_WHILE_SILENT = 1
"""The limit for a silent node. A try does no harm there, and the node should be back soon."""
IDLE_CONNECTIONS_S = 300 + 2 * PROBE_TIMEOUT_S

log = logging.getLogger("hive")


async def poll_nodes(context: WatcherContext) -> NoReturn:
    """Keep one polling task running for each node, and follow changes to the inventory."""

    async def follow_inventory() -> None:
        await context.in_thread(context.reload_inventory)
        nodes = set(context.inventory)
        polls.cancel_all_but(nodes)
        for node_id in context.latest.keys() - {node.id for node in nodes}:
            del context.latest[node_id]
        for node in context.inventory:
            polls.start(node, partial(_poll, context, node))

    async with KeyedTasks(context) as polls:
        await context.repeat(follow_inventory, every=2 * context.interval)


async def list_silent_nodes(context: WatcherContext) -> NoReturn:
    """Record an error for each node that does not answer its first connection attempt.

    Without such a record, every request would probe the node itself.
    """
    while True:
        await asyncio.sleep(SILENT_AFTER.total_seconds() / 2)
        for node in context.inventory:
            if (
                node.id not in context.latest
                and context.connections.silent_for(node) >= SILENT_AFTER
            ):
                context.latest[node.id] = LatestReading(error=NO_ANSWER_YET)


async def close_idle_connections(context: WatcherContext) -> NoReturn:
    """Close unused SSH connections every few minutes."""
    while True:
        await asyncio.sleep(max(IDLE_CONNECTIONS_S, 2 * context.interval))
        context.access.close_idle()


async def _poll(context: WatcherContext, node: Node) -> NoReturn:
    """Probe one node at every interval, with exponential backoff while it fails."""
    clock, skipped = asyncio.get_running_loop().time, 0
    offset = random.uniform(0, context.interval)  # Jitter spreads out the nodes' answers.
    while True:
        began = clock()
        await _probe(context, node)
        hung = clock() - began >= PROBE_TIMEOUT_S
        max_skipped = MAX_SKIPPED_POLLS_AFTER_HANG if hung else MAX_SKIPPED_POLLS
        if context.connections.silent_for(node) >= SILENT_AFTER:
            max_skipped = MAX_SKIPPED_POLLS_WHILE_SILENT
        skipped = min(2 * skipped + 1, max_skipped) if hung or context.latest[node.id].error else 0
        await asyncio.sleep(context.interval * skipped + (offset - clock()) % context.interval)


async def _probe(context: WatcherContext, node: Node) -> None:
    """Probe a node once, and put the reading or the error in `context.latest`.

    A reading is stamped with the time of the request, since nothing that it shows is older.
    """
    settings, before = context.settings.watch, context.latest.get(node.id, LatestReading())
    try:
        connection = await context.connections.to(node)
        asked_at = context.now()
        reading = await probe_node(connection, PROBE_TIMEOUT_S)
        if reading.error and not reading.login:
            raise HiveError(reading.error)
    except HiveError as error:
        if not before.error:
            log.warning("%s cannot be read. %s", node.name, error.one_line)
        context.latest[node.id] = replace(before, error=error.one_line)
    else:
        context.latest[node.id] = LatestReading(
            reading=with_owners(context, replace(reading, node=node, taken_at=asked_at)),
            stale_at=asked_at + settings.interval + settings.stale_after,
        )


def with_owners(context: WatcherContext, reading: NodeReading) -> NodeReading:
    """Return the reading with the owner of each process under the watcher's login resolved.

    On a shared login the owner is unknown. With a private calendar it is the calendar's user.
    """
    shared, owner = context.access.is_shared(reading.node), context.access.owner

    def with_owner(process: DeviceProcess) -> DeviceProcess:
        if process.holder or process.container or process.user != reading.login:
            return process
        return replace(process, user=None) if shared else replace(process, holder=owner)

    devices = (
        replace(device, processes=tuple(map(with_owner, device.processes)))
        if device.processes
        else device
        for device in reading.devices
    )
    return replace(reading, devices=tuple(devices), login=None)


PRUNE_EVERY_S = 30


async def save_readings(context: WatcherContext) -> NoReturn:
    """Store new readings in the database, twice in every polling interval."""
    saved: dict[str, LatestReading] = {}

    async def save() -> None:
        nonlocal saved
        if (latest := dict(context.latest)) != saved:
            await context.write(record_readings, context.fleet, saved, latest)
            saved = latest

    await context.repeat(save, every=context.interval / 2)


async def age_history(context: WatcherContext) -> NoReturn:
    """Thin out and delete old records every `PRUNE_EVERY_S` seconds."""
    await context.repeat(partial(age, context), every=PRUNE_EVERY_S)


async def age(context: WatcherContext) -> None:
    """Thin out old history and delete expired records, in many short transactions."""
    while merge := await context.read(next_history_merge):
        await context.write(apply_history_merge, merge)
    # Reading in between gives other writers a turn, which SQLite does not queue.
    while await context.write(prune_some_records, context.settings.watch.keep):
        await context.read(latest_change_id)


QUESTION_POLL_S = 0.5


async def answer_questions(context: WatcherContext) -> NoReturn:
    """Answer other processes that ask what the watcher may do for a user on a node."""

    async def poll() -> None:
        for user, node_id, asked_at in await context.read(open_permit_questions):
            keyed_tasks.start((user, node_id), partial(_answer, context, user, node_id, asked_at))

    async with KeyedTasks(context) as keyed_tasks:
        await context.repeat(poll, every=min(context.interval, QUESTION_POLL_S))


async def _answer(context: WatcherContext, user: str, node_id: str, asked_at: datetime) -> None:
    permit: Permit | None = None
    node, latest = context.inventory.by_id(node_id), context.latest.get(node_id)
    if node and not (latest and latest.error):
        reporting = asyncio.create_task(_report_silence(context, user, node))
        try:
            with suppress(HiveError):
                permit = await context.access.permit(node, user, anew=True)
        finally:
            reporting.cancel()
    await context.write(answer_permit_question, user, node_id, asked_at, permit)


async def _report_silence(context: WatcherContext, user: str, node: Node) -> None:
    """Mark a silent node, so that the asker can stop waiting long before the timeout."""
    while True:
        await asyncio.sleep(readings.LOOK_EVERY_S)
        if readings.is_silent(context.access, node):
            break
    await context.attempt(context.write(mark_node_silent, user, node.id))
