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
from hive.reserve.service.watcher.service import NO_WATCHER, START_ONE
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction


class NoticeService:
    """Lists the notices that users have been sent."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def send_test(self, user: str) -> None:
        """A notice by mail to this admin and the others, and to the webhooks."""
        with self._uow.write() as tx:
            permissions.require_admin(tx, user, "send a test notice")
            if not tx.lease.holder():
                raise RefusedError(NO_WATCHER, remedy=START_ONE)
            key, text = f"test:{secrets.token_hex(8)}", f"{user} wanted to see a notice arrive."
            tx.notices.send(
                Notice(kind="test", key=key, user=user, admins=True, title="A test", text=text)
            )

    def list(
        self, user: str, *, everyone: bool = False, before: int | None = None, limit: int = 50
    ) -> list[StoredNotice]:
        """The newest, oldest first. Only admins see where else than to the user they went."""
        check_count(limit, "notices", most=10_000)
        with self._uow.read() as tx:
            if everyone:
                permissions.require_admin(tx, user, "see everyone's notices")
            found = tx.notices.newest(limit, user=None if everyone else user, before=before)
            if permissions.may_administer(tx, user):
                return found
        return [replace(p, deliveries=tuple(d for d in p.deliveries if d.personal)) for p in found]


def send_notice(tx: Transaction, notice: Notice, *, again_after: timedelta | None = None) -> None:
    """Queue a notice, unless one with its key was sent before and `again_after` has not passed."""
    tx.notices.send(notice, again_after=again_after)


def pending_deliveries(tx: Transaction) -> tuple[bool, list[tuple[str, str]]]:
    """Return whether a notice has yet to be routed, and the channels and addresses that are due."""
    return bool(tx.notices.unrouted()), list(tx.notices.due_places())


PAUSES = tuple(timedelta(seconds=seconds) for seconds in (10, 30, 120, 600, 1800, 3600))
"""Between the tries of a mail or a webhook. Terminals get one."""


def claim_delivery(
    tx: Transaction, channel: str, address: str
) -> tuple[StoredNotice, Delivery] | None:
    """Take the next delivery that is due at an address.

    The try counts from now, so that a notice which brings the watcher down is given up.
    """
    if not (due := tx.notices.next_for(channel, address)):
        return None
    posted, way = due[0], replace(due[1], tries=due[1].tries + 1)
    tx.notices.save(way, again_after=PAUSES[0])
    return posted, way


def mark_sent(tx: Transaction, way: Delivery) -> None:
    """Record that a delivery has succeeded."""
    tx.notices.save(replace(way, state="sent", error=None))


def mark_failed(
    tx: Transaction, posted: StoredNotice, way: Delivery, error: HiveError, *, no_terminal: bool
) -> None:
    """Record that a delivery has failed, and schedule its next try if it has one.

    A warning is reported at its first failure, since its grace period is running.
    """
    way = replace(way, error=(why := plain(error.one_line, 500)))
    if way.channel == "terminal" or way.tries > len(PAUSES):
        tx.notices.save(replace(way, state="failed"))
    else:
        tx.notices.save(way, again_after=PAUSES[way.tries - 1])
    has_mail = any(other.personal and other.channel == "mail" for other in posted.deliveries)
    harmless = no_terminal and has_mail
    if posted.notice.warning and way.personal and way.tries == 1 and not harmless:
        report_undelivered(tx, posted, why)


HOUR = timedelta(hours=1)


def route_notices(tx: Transaction, settings: ReserveSettings, inventory: Inventory) -> None:
    """Decide to which terminals, mail addresses and webhooks each new notice goes."""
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


def report_undelivered(tx: Transaction, posted: StoredNotice, why: str) -> None:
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
