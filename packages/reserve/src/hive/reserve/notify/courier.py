"""Delivers notices. Each address has its own queue, so a dead one holds up only itself."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from hive.core import HiveError
from hive.reserve.domain.notices import Delivery, Posted, plain
from hive.reserve.monitor.watch import Errands, Watch
from hive.reserve.notify import routing
from hive.reserve.notify.terminals import NoTerminalError, write_to_terminals
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction

if TYPE_CHECKING:
    from hive.reserve.notify.mail import Mailer

LOOK_EVERY_S = 1.0
PAUSES = tuple(timedelta(seconds=seconds) for seconds in (10, 30, 120, 600, 1800, 3600))
"""Between the tries of a mail or a webhook. Terminals get one."""


class Courier:
    """Making one checks the settings."""

    def __init__(self, settings: ReserveSettings) -> None:
        self._mailer: Mailer | None = None
        if settings.mail.host:
            from hive.reserve.notify import mail

            self._mailer = mail.Mailer(settings.mail)

    async def deliver_notices(self, watch: Watch) -> NoReturn:
        async def look() -> None:
            unrouted, places = await watch.read(
                lambda tx: (tx.notices.unrouted(), tx.notices.due_places())
            )
            if unrouted:
                await watch.write(partial(routing.route, watch.settings, watch.inventory))
                places = await watch.read(lambda tx: tx.notices.due_places())
            for place in places:
                queues.start(place, partial(self._empty_queue, watch, *place))

        async with Errands(watch) as queues:
            await watch.repeat(look, every=min(watch.interval, LOOK_EVERY_S))

    async def _empty_queue(self, watch: Watch, channel: str, address: str) -> None:
        while due := await watch.write(lambda tx: _claim(tx, channel, address)):
            posted, way = due
            try:
                await self._send(watch, posted, way)
            except HiveError as error:
                await watch.write(partial(_failed, posted, way, error))
                if not isinstance(error, NoTerminalError):
                    watch.complain("A notice was not delivered", error)
            else:
                await watch.write(partial(_sent, way))

    async def _send(self, watch: Watch, posted: Posted, way: Delivery) -> None:
        notice = posted.notice
        if way.tries > len(PAUSES) + 1:
            raise HiveError("The watcher failed each time that it tried.")
        if way.channel == "mail" and self._mailer:
            await self._mailer.send(posted, way.address)
        elif way.channel == "webhook" and (webhook := watch.settings.webhooks.get(way.address)):
            from hive.reserve.notify.webhooks import post

            await post(way.address, webhook, posted)
        elif way.channel == "terminal" and (node := watch.inventory.by_id(notice.node_id or "")):
            await write_to_terminals(watch.access, node, way.address.rpartition("@")[0], notice)
        else:
            raise HiveError(f"The config no longer has a way to {way.address}.")


def _claim(tx: Transaction, channel: str, address: str) -> tuple[Posted, Delivery] | None:
    """The try counts from now, so that a notice which brings the watcher down is given up."""
    if not (due := tx.notices.next_for(channel, address)):
        return None
    posted, way = due[0], replace(due[1], tries=due[1].tries + 1)
    tx.notices.save(way, again_after=PAUSES[0])
    return posted, way


def _sent(way: Delivery, tx: Transaction) -> None:
    tx.notices.save(replace(way, state="sent", error=None))


def _failed(posted: Posted, way: Delivery, error: HiveError, tx: Transaction) -> None:
    """A warning is reported at its first failure, since its grace period is running."""
    way = replace(way, error=(why := plain(error.one_line, 500)))
    if way.channel == "terminal" or way.tries > len(PAUSES):
        tx.notices.save(replace(way, state="failed"))
    else:
        tx.notices.save(way, again_after=PAUSES[way.tries - 1])
    has_mail = any(other.personal and other.channel == "mail" for other in posted.deliveries)
    harmless = isinstance(error, NoTerminalError) and has_mail
    if posted.notice.warning and way.personal and way.tries == 1 and not harmless:
        routing.report_undelivered(tx, posted, why)
