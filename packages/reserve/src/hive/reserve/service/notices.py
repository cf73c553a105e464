"""The use cases for notices: listing them, and queueing their deliveries for the watcher."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from hive.core import HiveError, Inventory, RefusedError
from hive.reserve.domain.notices import Delivery, Notice, StoredNotice, plain
from hive.reserve.domain.validation import check_count
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service import permissions
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.service.watcher.service import HOW_TO_START_WATCHER, NO_WATCHER
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction


class NoticeService:
    """Lists the notices that users have been sent."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def send_test(self, user: str) -> None:
        """Send a test notice to the admins by mail, and to the webhooks."""
        with self._uow.write() as tx:
            permissions.require_admin(tx, user, "send a test notice")
            if not tx.lease.holder():
                raise RefusedError(NO_WATCHER, remedy=HOW_TO_START_WATCHER)
            key, text = f"test:{secrets.token_hex(8)}", f"{user} asked for this test notice."
            tx.notices.send(
                Notice(kind="test", key=key, user=user, admins=True, title="A test", text=text)
            )

    def list(
        self, user: str, *, everyone: bool = False, before: int | None = None, limit: int = 50
    ) -> list[StoredNotice]:
        """Return the newest notices, oldest first. Only admins see deliveries to anyone else."""
        check_count(limit, "notices", most=10_000)
        with self._uow.read() as tx:
            if everyone:
                permissions.require_admin(tx, user, "see everyone's notices")
            notices = tx.notices.newest(limit, user=None if everyone else user, before=before)
            if permissions.may_administer(tx, user):
                return notices
        return [
            replace(
                stored,
                deliveries=tuple(delivery for delivery in stored.deliveries if delivery.personal),
            )
            for stored in notices
        ]


def send_notice(tx: Transaction, notice: Notice, *, again_after: timedelta | None = None) -> None:
    """Queue a notice, unless one with its key was sent before and `again_after` has not passed."""
    tx.notices.send(notice, again_after=again_after)


def pending_deliveries(tx: Transaction) -> tuple[bool, list[tuple[str, str]]]:
    """Return whether a notice has yet to be routed, and the channels and addresses that are due."""
    return bool(tx.notices.unrouted()), list(tx.notices.due_addresses())


PAUSES = tuple(timedelta(seconds=seconds) for seconds in (10, 30, 120, 600, 1800, 3600))
"""The pauses between tries of a mail or a webhook. A terminal is tried only once."""


def claim_delivery(
    tx: Transaction, channel: str, address: str
) -> tuple[StoredNotice, Delivery] | None:
    """Take the next delivery that is due at an address.

    The try is counted now, so that a notice that crashes the watcher is eventually given up.
    """
    if not (due := tx.notices.next_for(channel, address)):
        return None
    stored, delivery = due[0], replace(due[1], tries=due[1].tries + 1)
    tx.notices.save(delivery, again_after=PAUSES[0])
    return stored, delivery


def mark_sent(tx: Transaction, delivery: Delivery) -> None:
    """Record that a delivery has succeeded."""
    tx.notices.save(replace(delivery, state="sent", error=None))


def mark_failed(
    tx: Transaction,
    stored: StoredNotice,
    delivery: Delivery,
    error: HiveError,
    *,
    no_terminal: bool,
) -> None:
    """Record that a delivery has failed, and schedule its next try if it has one.

    A warning is reported at its first failure, since its grace period is running.
    """
    delivery = replace(delivery, error=(why := plain(error.one_line, 500)))
    if delivery.channel == "terminal" or delivery.tries > len(PAUSES):
        tx.notices.save(replace(delivery, state="failed"))
    else:
        tx.notices.save(delivery, again_after=PAUSES[delivery.tries - 1])
    has_mail = any(other.personal and other.channel == "mail" for other in stored.deliveries)
    harmless = no_terminal and has_mail
    if stored.notice.warning and delivery.personal and delivery.tries == 1 and not harmless:
        report_undelivered(tx, stored, why)


HOUR = timedelta(hours=1)


def route_notices(tx: Transaction, settings: ReserveSettings, inventory: Inventory) -> None:
    """Decide to which terminals, mail addresses and webhooks each new notice goes."""
    for stored in tx.notices.unrouted():
        notice = stored.notice
        deliveries = [
            *_terminals(settings, inventory, notice),
            *_mail(settings, tx, notice),
            *_webhooks(settings, notice),
        ]
        deliveries = [_within_limit(settings, tx, notice, delivery) for delivery in deliveries]
        tx.notices.route(stored.id, deliveries)
        if notice.warning and not any(
            delivery.personal and delivery.state == "waiting" for delivery in deliveries
        ):
            why = next((delivery.error for delivery in deliveries if delivery.personal), None)
            report_undelivered(tx, stored, why or "The user has no mail address or terminal.")


def report_undelivered(tx: Transaction, stored: StoredNotice, why: str) -> None:
    """Tell the admins, at most once an hour, that a warning did not reach its user."""
    notice = stored.notice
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
    settings: ReserveSettings, tx: Transaction, notice: Notice, delivery: Delivery
) -> Delivery:
    """Fail a delivery that exceeds the hourly limit.

    Each kind of notice has its own limit, so that a sweep's many notices do not block a warning.
    """
    is_webhook = delivery.channel == "webhook"
    limit = (
        settings.webhooks[delivery.address].per_hour if is_webhook else settings.notices.per_hour
    )
    if tx.notices.count(delivery, notice.kind, since=tx.now - HOUR) < limit:
        return delivery
    return replace(delivery, state="failed", error=f"It was over the limit of {limit} an hour.")
