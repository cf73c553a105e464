"""Delivers notices. Each address has its own queue, so a dead one holds up only itself."""

import shlex
import textwrap
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from hive.core import HiveError, Node
from hive.reserve.domain.notices import Delivery, Notice, StoredNotice
from hive.reserve.service.notices import (
    PAUSES,
    claim_delivery,
    mark_failed,
    mark_sent,
    pending_deliveries,
    route_notices,
)
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.access import TIMEOUT, UserConnections
from hive.reserve.watcher.context import KeyedTasks, WatcherContext

if TYPE_CHECKING:
    from hive.reserve.watcher.notify.mail import Mailer

LOOK_EVERY_S = 1.0


class NotificationSender:
    """Making one checks the settings."""

    def __init__(self, settings: ReserveSettings) -> None:
        self._mailer: Mailer | None = None
        if settings.mail.host:
            from hive.reserve.watcher.notify import mail

            self._mailer = mail.Mailer(settings.mail)

    async def deliver_notices(self, watch: WatcherContext) -> NoReturn:
        async def look() -> None:
            unrouted, places = await watch.read(pending_deliveries)
            if unrouted:
                await watch.write(route_notices, watch.settings, watch.inventory)
                _, places = await watch.read(pending_deliveries)
            for place in places:
                queues.start(place, partial(self._empty_queue, watch, *place))

        async with KeyedTasks(watch) as queues:
            await watch.repeat(look, every=min(watch.interval, LOOK_EVERY_S))

    async def _empty_queue(self, watch: WatcherContext, channel: str, address: str) -> None:
        while due := await watch.write(claim_delivery, channel, address):
            posted, way = due
            try:
                await self._send(watch, posted, way)
            except HiveError as error:
                no_terminal = isinstance(error, NoTerminalError)
                await watch.write(mark_failed, posted, way, error, no_terminal=no_terminal)
                if not no_terminal:
                    watch.log_error("A notice was not delivered", error)
            else:
                await watch.write(mark_sent, way)

    async def _send(self, watch: WatcherContext, posted: StoredNotice, way: Delivery) -> None:
        notice = posted.notice
        if way.tries > len(PAUSES) + 1:
            raise HiveError("The watcher failed each time that it tried.")
        if way.channel == "mail" and self._mailer:
            await self._mailer.send(posted, way.address)
        elif way.channel == "webhook" and (webhook := watch.settings.webhooks.get(way.address)):
            from hive.reserve.watcher.notify.webhooks import post

            await post(way.address, webhook, posted)
        elif way.channel == "terminal" and (node := watch.inventory.by_id(notice.node_id or "")):
            await write_to_terminals(watch.access, node, way.address.rpartition("@")[0], notice)
        else:
            raise HiveError(f"The config no longer has a way to {way.address}.")


# A terminal that was stopped with Ctrl-S takes nothing, and must not hold up the others.
_WRITE = """text=$(cat)
for terminal in $(find /dev/pts /dev -maxdepth 1 -type c -user {account} \\
    \\( -path '/dev/pts/[0-9]*' -o -name 'tty[0-9]*' \\)); do
    {{ printf '%s\\n' "$text" | timeout 3 dd of="$terminal" && echo written; }} &
done
wait"""


class NoTerminalError(HiveError):
    """The watcher may write to them, but there is none that takes it."""


async def write_to_terminals(
    access: UserConnections, node: Node, account: str, notice: Notice
) -> None:
    lines = (
        textwrap.fill(line, 78) for line in [f"hive: {notice.title}", *notice.text.split("\n")]
    )
    text = "\n".join(["\a", *lines, ""]).replace("\n", "\r\n")
    connection = await access.over(node, account)
    script = _WRITE.format(account=shlex.quote(account))
    if not (await connection.run(script, stdin=text.encode(), timeout=TIMEOUT)).stdout:
        raise NoTerminalError(f"{account} has no terminal open on {node.name}.")
