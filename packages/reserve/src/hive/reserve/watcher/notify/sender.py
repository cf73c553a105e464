"""Delivers notices. Each address has its own queue, so a dead one holds up only itself.

Where each notice goes, within the limits on how many.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from hive.core import HiveError, Inventory
from hive.reserve.domain.notices import Delivery, Notice, Posted, plain
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction
from hive.reserve.watcher.context import KeyedTasks, WatcherContext
from hive.reserve.watcher.notify.terminals import NoTerminalError, write_to_terminals

if TYPE_CHECKING:
    from hive.reserve.watcher.notify.mail import Mailer

LOOK_EVERY_S = 1.0
PAUSES = tuple(timedelta(seconds=seconds) for seconds in (10, 30, 120, 600, 1800, 3600))
"""Between the tries of a mail or a webhook. Terminals get one."""


class NotificationSender:
    """Making one checks the settings."""

    def __init__(self, settings: ReserveSettings) -> None:
        self._mailer: Mailer | None = None
        if settings.mail.host:
            from hive.reserve.watcher.notify import mail

            self._mailer = mail.Mailer(settings.mail)

    async def deliver_notices(self, watch: WatcherContext) -> NoReturn:
        async def look() -> None:
            unrouted, places = await watch.read(
                lambda tx: (tx.notices.unrouted(), tx.notices.due_places())
            )
            if unrouted:
                await watch.write(partial(route, watch.settings, watch.inventory))
                places = await watch.read(lambda tx: tx.notices.due_places())
            for place in places:
                queues.start(place, partial(self._empty_queue, watch, *place))

        async with KeyedTasks(watch) as queues:
            await watch.repeat(look, every=min(watch.interval, LOOK_EVERY_S))

    async def _empty_queue(self, watch: WatcherContext, channel: str, address: str) -> None:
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

    async def _send(self, watch: WatcherContext, posted: Posted, way: Delivery) -> None:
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
        report_undelivered(tx, posted, why)


HOUR = timedelta(hours=1)


def route(settings: ReserveSettings, inventory: Inventory, tx: Transaction) -> None:
    for posted in tx.notices.unrouted():
        notice = posted.notice
        ways = [
            *_terminals(settings, inventory, notice),
            *_mail(settings, tx, notice),
            *_webhooks(settings, notice),
        ]
        ways = [_within_limit(settings, tx, notice, way) for way in ways]
        tx.notices.route(posted.id, ways)
        if notice.warning and not any(way.personal and way.state == "waiting" for way in ways):
            why = next((way.error for way in ways if way.personal), None)
            report_undelivered(tx, posted, why or "There is no mail address or terminal for it.")


def report_undelivered(tx: Transaction, posted: Posted, why: str) -> None:
    notice = posted.notice
    tx.audit.add(WATCHER, "undelivered", f"user:{notice.user}", f"{notice.title}; {why}")
    report = Notice(
        kind="undelivered",
        key=f"undelivered:{notice.user}:{notice.node_id}",
        admins=True,
        title=f"A warning did not reach {notice.user}",
        text=f"{why}\n\nIt said: {notice.title}",
    )
    tx.notices.send(report, again_after=HOUR)


def _terminals(settings: ReserveSettings, nodes: Inventory, notice: Notice) -> Iterator[Delivery]:
    if settings.notices.terminals and notice.user and (node := nodes.by_id(notice.node_id or "")):
        address = f"{notice.account or notice.user}@{node.name}"
        yield Delivery(channel="terminal", address=address, personal=True)


def _mail(settings: ReserveSettings, tx: Transaction, notice: Notice) -> Iterator[Delivery]:
    mail, policy = settings.mail, tx.rules.policy()
    known = {user.name: user.email for user in policy.rules.users}

    def address_of(name: str | None) -> str | None:
        guess = f"{name}@{mail.domain}" if name and mail.domain and "@" not in name else None
        return known.get(name or "") or guess

    own = address_of(notice.user)
    admins = [*map(address_of, policy.admins), *mail.admins] if notice.admins else []
    for address in dict.fromkeys(filter(None, [own, *admins] if mail.host else [])):
        yield Delivery(channel="mail", address=address, personal=address == own)


def _webhooks(settings: ReserveSettings, notice: Notice) -> Iterator[Delivery]:
    for name, webhook in settings.webhooks.items():
        if webhook.kinds is None or notice.kind in webhook.kinds:
            yield Delivery(channel="webhook", address=name)


def _within_limit(
    settings: ReserveSettings, tx: Transaction, notice: Notice, way: Delivery
) -> Delivery:
    """Each kind has its own allowance, so that a sweep's many notices crowd out no warning."""
    is_webhook = way.channel == "webhook"
    limit = settings.webhooks[way.address].per_hour if is_webhook else settings.notices.per_hour
    if tx.notices.count(way, notice.kind, since=tx.now - HOUR) < limit:
        return way
    return replace(way, state="failed", error=f"It was over the limit of {limit} an hour.")
