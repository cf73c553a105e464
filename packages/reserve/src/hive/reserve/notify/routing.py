"""Where each notice goes, within the limits on how many."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from hive.core import Inventory
from hive.reserve.domain.notices import Delivery, Notice, Posted
from hive.reserve.domain.watching import WATCHER
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction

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
