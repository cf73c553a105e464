"""Delivers notices. Each address has its own queue, so one that fails delays no other."""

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

POLL_S = 1.0


class NotificationSender:
    """Sends queued notices on their channels. Creating one validates the mail settings."""

    def __init__(self, settings: ReserveSettings) -> None:
        self._mailer: Mailer | None = None
        if settings.mail.host:
            from hive.reserve.watcher.notify import mail

            self._mailer = mail.Mailer(settings.mail)

    async def deliver_notices(self, context: WatcherContext) -> NoReturn:
        """Route new notices, and keep a task sending to each address that has deliveries due."""

        async def poll() -> None:
            unrouted, destinations = await context.read(pending_deliveries)
            if unrouted:
                await context.write(route_notices, context.settings, context.inventory)
                _, destinations = await context.read(pending_deliveries)
            for destination in destinations:
                queues.start(destination, partial(self._drain_queue, context, *destination))

        async with KeyedTasks(context) as queues:
            await context.repeat(poll, every=min(context.interval, POLL_S))

    async def _drain_queue(self, context: WatcherContext, channel: str, address: str) -> None:
        while due := await context.write(claim_delivery, channel, address):
            stored, delivery = due
            try:
                await self._send(context, stored, delivery)
            except HiveError as error:
                no_terminal = isinstance(error, NoTerminalError)
                await context.write(mark_failed, stored, delivery, error, no_terminal=no_terminal)
                if not no_terminal:
                    context.log_error("A notice was not delivered", error)
            else:
                await context.write(mark_sent, delivery)

    async def _send(
        self, context: WatcherContext, stored: StoredNotice, delivery: Delivery
    ) -> None:
        notice = stored.notice
        if delivery.tries > len(PAUSES) + 1:
            raise HiveError("The watcher failed on every attempt to deliver it.")
        if delivery.channel == "mail" and self._mailer:
            await self._mailer.send(stored, delivery.address)
        elif delivery.channel == "webhook" and (
            webhook := context.settings.webhooks.get(delivery.address)
        ):
            from hive.reserve.watcher.notify.webhooks import post

            await post(delivery.address, webhook, stored)
        elif delivery.channel == "terminal" and (
            node := context.inventory.by_id(notice.node_id or "")
        ):
            await write_to_terminals(
                context.access, node, delivery.address.rpartition("@")[0], notice
            )
        else:
            raise HiveError(f"The config no longer says how to reach {delivery.address}.")


# A terminal that was stopped with Ctrl-S accepts no output, and must not block the others.
_WRITE = """text=$(cat)
for terminal in $(find /dev/pts /dev -maxdepth 1 -type c -user {account} \\
    \\( -path '/dev/pts/[0-9]*' -o -name 'tty[0-9]*' \\)); do
    {{ printf '%s\\n' "$text" | timeout 3 dd of="$terminal" && echo written; }} &
done
wait"""


class NoTerminalError(HiveError):
    """The watcher may write to the user's terminals, but none is open or accepts the text."""


async def write_to_terminals(
    access: UserConnections, node: Node, account: str, notice: Notice
) -> None:
    """Write a notice to all of an account's terminals on a node, or raise `NoTerminalError`."""
    lines = (
        textwrap.fill(line, 78) for line in [f"hive: {notice.title}", *notice.text.split("\n")]
    )
    text = "\n".join(["\a", *lines, ""]).replace("\n", "\r\n")
    connection = await access.over(node, account)
    script = _WRITE.format(account=shlex.quote(account))
    if not (await connection.run(script, stdin=text.encode(), timeout=TIMEOUT)).stdout:
        raise NoTerminalError(f"{account} has no terminal open on {node.name}.")
