"""What can be asked about the watcher and its findings. Every call takes the acting user."""

import math
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from hive.core import DeviceProcess, NodeReading, RefusedError, did_you_mean
from hive.reserve.domain.audit import AuditEntry
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.history import Sample, thinned
from hive.reserve.domain.notices import Notice, Posted
from hive.reserve.domain.reports import By, Per, Report
from hive.reserve.domain.spans import span
from hive.reserve.domain.validation import (
    check_count,
    check_period,
    check_times,
    check_user_name,
    check_zone,
)
from hive.reserve.domain.watcher import WATCHER, Latest, NodeState, Permit, Watcher
from hive.reserve.service import permissions, reports
from hive.reserve.service.sightings import owner_of
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

ANSWER_TIMEOUT_S = 20
PERMITS_LAST = timedelta(minutes=10)
MOST_POINTS = 2000

NO_WATCHER = "No watcher is running."
START_ONE = "Start one with `hive reserve serve`."


class Watching:
    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def watcher(self, user: str) -> Watcher | None:
        """The one that is running."""
        with self._uow.reading() as tx:
            return tx.lease.holder()

    def public_key(self, user: str) -> str:
        """That of the last watcher, even if it has stopped."""
        with self._uow.reading() as tx:
            if last := tx.lease.last_holder():
                return last.public_key
        raise RefusedError(
            "No watcher has run on this calendar, so it has no key.", remedy=START_ONE
        )

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        """The watcher's last of each node. Only admins see the arguments of others' programs."""
        fleet = self._uow.fleet
        nodes = [target.node for target in fleet.select(on)] if on else fleet.inventory()
        names = {node.id: node.name for node in nodes}
        with self._uow.reading() as tx:
            found, sees_all = tx.readings.latest(names), permissions.may_administer(tx, user)
        return [
            _state(node_id, name, found.get(node_id, Latest()), tx.now, None if sees_all else user)
            for node_id, name in names.items()
        ]

    def history(
        self,
        user: str,
        node: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 200,
    ) -> list[Sample]:
        """Up to so many samples of the node with this id or name. Gaps in watching have none."""
        check_period(start, end, "period")
        check_count(points, "points", most=MOST_POINTS)
        with self._uow.reading() as tx:
            first, last = span(start, min(end or tx.now, tx.now))
            samples = tx.history.of(_node_id(tx, node), (first, last))
        return thinned(samples, max(math.ceil((last - first) / points), 1), first)

    def report(
        self,
        user: str,
        *,
        start: datetime,
        end: datetime | None = None,
        by: By = "user",
        per: Per | None = None,
        zone: str = "UTC",
    ) -> Report:
        """Return the period's usage, and with `per` that of each day, week or month in `zone`.

        Everyone may see it, as they may see every booking.
        """
        check_period(start, end, "period")
        check_zone(zone)
        nodes = self._uow.fleet.inventory()
        with self._uow.reading() as tx:
            return reports.report(tx, start, end, nodes, by=by, per=per, zone=ZoneInfo(zone))

    def actions(
        self, user: str, *, since: datetime | None = None, limit: int = 100
    ) -> list[AuditEntry]:
        """The watcher's part of the audit log. Only admins see what is not about a booking."""
        check_count(limit, "entries")
        check_times(since)
        with self._uow.reading() as tx:
            restricted = not permissions.may_administer(tx, user)
            return tx.audit.newest(
                limit, subject=None, actor=WATCHER, since=since, only_bookings=restricted
            )

    def notices(
        self, user: str, *, everyone: bool = False, before: int | None = None, limit: int = 50
    ) -> list[Posted]:
        """The newest, oldest first. Only admins see where else than to the user they went."""
        check_count(limit, "notices", most=10_000)
        with self._uow.reading() as tx:
            if everyone:
                permissions.require_admin(tx, user, "see everyone's notices")
            found = tx.notices.newest(limit, user=None if everyone else user, before=before)
            if permissions.may_administer(tx, user):
                return found
        return [replace(p, deliveries=tuple(d for d in p.deliveries if d.personal)) for p in found]

    def send_test(self, user: str) -> None:
        """A notice by mail to this admin and the others, and to the webhooks."""
        with self._uow.changing() as tx:
            permissions.require_admin(tx, user, "send a test notice")
            if not tx.lease.holder():
                raise RefusedError(NO_WATCHER, remedy=START_ONE)
            key, text = f"test:{secrets.token_hex(8)}", f"{user} wanted to see a notice arrive."
            tx.notices.send(
                Notice(kind="test", key=key, user=user, admins=True, title="A test", text=text)
            )

    def permits(
        self,
        user: str,
        node_ids: Collection[str],
        *,
        of: str | None = None,
        anew: bool = False,
        skip_silent: bool = False,
    ) -> list[Permit]:
        """What the watcher can do for the user, or for another `of` whom an admin asks.

        It waits for the watcher to try. Nodes that give no answer are left out, and so are all if
        no watcher is running. A recent yes is taken on trust, unless it is wanted `anew`. With
        `skip_silent`, a node that sends nothing at all is not waited for once another has said yes.
        """
        check_user_name(whom := of or user)
        with self._uow.changing() as tx:
            if whom != user:
                permissions.require_admin(tx, user, "see what is permitted for others")
            if not (watcher := tx.lease.holder()):
                return []
            since = tx.now if anew else max(min(watcher.since, tx.now), tx.now - PERMITS_LAST)
            granted = {
                key for key, one in tx.permits.answers(whom, since).items() if one and one.run
            }
            # Asking again would void the answer that the watcher is working on.
            asked = set() if anew else tx.permits.open_questions(whom).keys()
            tx.permits.ask(whom, set(node_ids) - granted - asked)
        answers = self._answers(whom, set(node_ids), since, skip_silent=skip_silent)
        return [permit for node_id in node_ids if (permit := answers.get(node_id))]

    def _answers(
        self, user: str, node_ids: set[str], since: datetime, *, skip_silent: bool
    ) -> dict[str, Permit | None]:
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while True:
            with self._uow.reading() as tx:
                answers, running = tx.permits.answers(user, since), tx.lease.holder()
                awaited = node_ids - answers.keys()
                has_yes = any(one and one.run for one in map(answers.get, node_ids))
                if awaited and skip_silent and has_yes:
                    questions = tx.permits.open_questions(user)
                    awaited -= {node_id for node_id, is_silent in questions.items() if is_silent}
            if not awaited or not running or time.monotonic() > deadline:
                return answers
            time.sleep(0.1)


def _node_id(tx: Transaction, node: str) -> str:
    """Several nodes may have had one name, as when a cluster was launched again."""
    catalog = tx.registry.catalog()
    named = (node_id for node_id, name in catalog.nodes.items() if node in (node_id, name))
    if found := min(named, key=catalog.retired_nodes.__contains__, default=None):
        return found
    raise NotFoundError(
        f"The calendar knows no node '{node[:80]}'.",
        remedy=did_you_mean(node[:80], catalog.nodes.values()),
    )


def _state(node_id: str, name: str, latest: Latest, now: datetime, user: str | None) -> NodeState:
    reading = latest.reading and _seen_by(latest.reading, user) if user else latest.reading
    stale = not latest.fresh(now)
    return NodeState(id=node_id, name=name, stale=stale, error=latest.error, reading=reading)


def _seen_by(reading: NodeReading, user: str) -> NodeReading:
    def shown(process: DeviceProcess) -> DeviceProcess:
        is_own = owner_of(process, reading) == user
        return process if is_own else replace(process, command=process.program)

    devices = (
        replace(device, processes=device.processes and tuple(map(shown, device.processes)))
        for device in reading.devices
    )
    return replace(reading, devices=tuple(devices))
