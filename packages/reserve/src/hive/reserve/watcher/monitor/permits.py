"""Answers other processes that ask what the watcher may do for a user on a node."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NoReturn

from hive.core import HiveError, Node
from hive.reserve.domain.watcher import Permit
from hive.reserve.service import stragglers
from hive.reserve.watcher.context import KeyedTasks, WatcherContext

LOOK_EVERY_S = 0.5


async def answer_questions(watch: WatcherContext) -> NoReturn:
    async def look() -> None:
        for user, node_id, at in await watch.read(lambda tx: tx.permits.questions()):
            errands.start((user, node_id), partial(_answer, watch, user, node_id, at))

    async with KeyedTasks(watch) as errands:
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
    await watch.write(lambda tx: tx.permits.answer(user, node_id, asked_at, permit))


async def _report_silence(watch: WatcherContext, user: str, node: Node) -> None:
    """Let whoever asked stop waiting, long before the node is known to be down."""
    while True:
        await asyncio.sleep(stragglers.LOOK_EVERY_S)
        if stragglers.is_silent(watch.access, node):
            break
    await watch.attempt(watch.write(lambda tx: tx.permits.mark_silent(user, node.id)))
