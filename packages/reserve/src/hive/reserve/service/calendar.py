"""Everything that can be done with a calendar."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from hive.core import InputError, select
from hive.reserve.domain import passwords
from hive.reserve.domain.audit import AuditEntry
from hive.reserve.domain.bookings import Booking, renewed, settled
from hive.reserve.domain.checks import check_count, check_period, check_text, check_times
from hive.reserve.domain.devices import Gpu
from hive.reserve.domain.rules import (
    EVERYTHING,
    Group,
    Hardware,
    Maintenance,
    Rule,
    RuleKind,
    Rules,
    User,
)
from hive.reserve.service import (
    administration,
    booking,
    changing,
    importing,
    maintenance,
    permissions,
    viewing,
)
from hive.reserve.service.archive import Archive, ImportReport
from hive.reserve.service.desk import Desk
from hive.reserve.service.jobs.calls import Jobs
from hive.reserve.service.stock import Stock
from hive.reserve.service.survey import Fleet, expiries
from hive.reserve.service.values import Blockage, CalendarName, Change, Outcome, Overview, Request
from hive.reserve.service.watching import Watching
from hive.reserve.store import backups
from hive.reserve.store.database import Database, Transaction

_LONGEST_FILTER = 200


class Calendar:
    """Every call takes the acting user. Everyone may see every booking and every rule."""

    def __init__(self, database: Database, fleet: Fleet) -> None:
        self._database = database
        self._fleet = fleet
        self._desk = Desk(database, fleet)
        self.watching = Watching(self._desk)
        self.jobs = Jobs(self._desk, self.watching)

    def name(self) -> CalendarName:
        backend = self._database.backend
        return CalendarName(location=backend.location, private=backend.private)

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        stock = self._desk.with_stock(self._fleet.survey(on, exclude), lambda _, stock: stock)
        with self._desk.reading() as tx:
            return viewing.overview(tx, user, stock)

    def gpus(self, user: str) -> list[Gpu]:
        """Those that the calendar has seen. No node is read."""
        with self._desk.reading() as tx:
            return list(tx.registry.catalog().present)

    def nodes(self, user: str) -> dict[str, str]:
        """Names by id, also of those that have never answered."""
        with self._desk.reading() as tx:
            return dict(tx.registry.catalog().nodes)

    def booking(self, user: str, booking_id: int) -> Booking:
        with self._desk.reading() as tx:
            return settled(permissions.any_booking(tx, booking_id))

    def bookings(
        self,
        user: str,
        *,
        everyone: bool = False,
        holder: str | None = None,
        past: bool = False,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> list[Booking]:
        """Those that hold a GPU between `start`, or now, and `end`. `past` adds all the others."""
        check_period(start, end, "period")
        check_text(holder, "user's name", _LONGEST_FILTER)
        whose = holder or (None if everyone else user)
        with self._desk.reading() as tx:
            return viewing.bookings(tx, whose, past=past, start=start, end=end)

    def book(self, user: str, request: Request) -> Booking:
        """All that was asked for, or else a `RefusedError` and nothing."""
        survey = self._fleet.survey(request.on, request.exclude)
        return self._desk.with_stock(
            survey, lambda tx, stock: booking.book(tx, user, request, stock)
        )

    def rebook(
        self, user: str, booking_id: int, request: Request, *, placed: Booking | None = None
    ) -> Booking:
        """Give an upcoming booking whatever the request gets. If refused, it stays as it is.

        With `placed`, it is refused unless it still has those GPUs and times.
        """
        return self._desk.with_stock(
            self._fleet.survey(request.on, request.exclude),
            lambda tx, stock: booking.rebook(tx, user, booking_id, request, stock, placed=placed),
        )

    def change(self, user: str, booking_id: int, wanted: Change) -> Booking:
        ends = expiries(self._fleet.inventory())

        def apply(tx: Transaction, stock: Stock | None) -> Booking:
            return changing.change(tx, user, booking_id, wanted, expiries=ends, stock=stock)

        if wanted.start:
            nodes = {hold.gpu.node_id for hold in self.booking(user, booking_id).holds}
            return self._desk.with_stock(self._fleet.survey_nodes(nodes), apply)
        with self._desk.changing() as tx:
            return apply(tx, None)

    def cancel(self, user: str, booking_id: int) -> Booking:
        """Cancelling twice is harmless, so that a call can be retried."""
        with self._desk.changing() as tx:
            return changing.cancel(tx, user, booking_id)

    def release(
        self, user: str, booking_id: int, *, on: Sequence[str] = (), count: int | None = None
    ) -> Booking:
        """Give back the selected GPUs, the last `count` of them, or else whatever is left."""
        check_count(count, "GPUs")
        if on and count:
            raise InputError("Say either how many GPUs to release, or which.")
        pick: Callable[[Booking], list[Gpu]] = changing.every_gpu
        if on:
            pick = partial(changing.selected_gpus, select(on, inventory=self._fleet.inventory()))
        elif count:
            pick = partial(changing.last_gpus, count)
        with self._desk.changing() as tx:
            return changing.release(tx, user, booking_id, pick)

    def renew(self, user: str, booking_id: int) -> Booking:
        """Keep a leased booking. A late call is in time as long as nothing else was changed."""
        with self._database.transaction(write=True) as tx:
            found = permissions.own_booking(tx, user, booking_id)
            return tx.bookings.save(renewed(found)) if found.lease_end else found

    def change_nodes(self, user: str, *, added: Mapping[str, str], removed: frozenset[str]) -> None:
        """`added` has names by id. What the user may end on the `removed` ids ends now."""
        with self._desk.changing() as tx:
            for_all = self.name().private or permissions.is_admin(tx, user)
            changing.change_nodes(tx, user, added, removed, for_all=for_all)

    def rules(self, user: str) -> Rules:
        with self._desk.reading() as tx:
            return viewing.rules(tx, user)

    def save_user(self, user: str, account: User, *, cancel: Collection[int] = ()) -> Outcome:
        """Add or replace one. A new one also joins the default groups."""
        return self._amend(user, partial(administration.save_user, account), cancel)

    def remove_user(self, user: str, name: str, *, cancel: Collection[int] = ()) -> Outcome:
        return self._amend(user, partial(administration.remove_user, name), cancel)

    def save_group(self, user: str, group: Group, *, cancel: Collection[int] = ()) -> Outcome:
        return self._amend(user, partial(administration.save_group, group), cancel)

    def remove_group(self, user: str, name: str, *, cancel: Collection[int] = ()) -> Outcome:
        return self._amend(user, partial(administration.remove_group, name), cancel)

    def save_rule(self, user: str, rule: Rule, *, cancel: Collection[int] = ()) -> Outcome:
        return self._amend(user, partial(administration.save_rule, rule), cancel)

    def remove_rule(
        self, user: str, kind: RuleKind, name: str, *, cancel: Collection[int] = ()
    ) -> Outcome:
        return self._amend(user, partial(administration.remove_rule, kind, name), cancel)

    def check_password(self, name: str, password: str) -> bool:
        check_text(name, "user's name", _LONGEST_FILTER)
        with self._desk.reading() as tx:
            stored = tx.rules.password_hash(name)
        return stored is not None and passwords.matches(password, stored)

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        """What the selectors mean now, as ids. `quick` reads only nodes whose devices are named."""
        if [selector.strip() for selector in on] == ["all"] and not exclude:
            return EVERYTHING
        targets = select(on, exclude=exclude, inventory=self._fleet.inventory())
        survey = self._fleet.survey_nodes({t.node.id for t in targets if t.devices or not quick})
        return self._desk.with_stock(survey, lambda tx, _: maintenance.hardware_of(tx, targets))

    def maintenance(self, user: str) -> list[Blockage]:
        """Current and coming."""
        with self._desk.reading() as tx:
            return [maintenance.blockage(tx, one) for one in tx.rules.maintenance()]

    def block(
        self,
        user: str,
        hardware: Hardware,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        reason: str | None = None,
        cancel: bool = False,
        agreed: Collection[int] | None = None,
        dry_run: bool = False,
    ) -> Blockage:
        """The bookings that it hits stay, unless `cancel` is given.

        With `agreed`, nothing is done if it would cancel a booking whose id is not among those.
        """
        check_times(start, end)
        with self._desk.changing() as tx:
            start = maintenance.start_of(start, end, tx.now)
            draft = Maintenance(id=0, hardware=hardware, start=start, end=end, reason=reason)
            found = maintenance.block(tx, user, draft)
            unagreed = cancel and agreed is not None and {b.id for b in found.hits} - set(agreed)
            if dry_run or unagreed:
                tx.discard()
                return replace(found, applied=False)
            return maintenance.cancel_hits(tx, user, found) if cancel else found

    def unblock(self, user: str, maintenance_id: int) -> Maintenance:
        with self._desk.changing() as tx:
            return maintenance.unblock(tx, user, maintenance_id)

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """The newest entries, oldest first. Only admins see those that are not about bookings."""
        check_count(limit, "entries")
        check_times(since)
        check_text(subject, "subject", _LONGEST_FILTER)
        check_text(actor, "user's name", _LONGEST_FILTER)
        with self._desk.reading() as tx:
            restricted = not permissions.may_administer(tx, user)
            return tx.audit.newest(
                limit, subject=subject, actor=actor, since=since, only_bookings=restricted
            )

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        with self._desk.changing() as tx:
            return importing.import_archive(tx, user, archive, dry_run=dry_run)

    def backup(self, user: str, path: str) -> None:
        """Write a new SQLite file, which holds password hashes too."""
        with self._desk.reading() as tx:
            permissions.require_admin(tx, user, "make a backup")
        backups.back_up(self._database, Path(path).absolute())

    def restore(self, user: str, path: str) -> None:
        """Fill an empty calendar from a backup."""
        with self._desk.changing() as tx:
            permissions.require_admin(tx, user, "restore a backup")
            backups.restore(tx, self._database.backend, Path(path).absolute())
            tx.audit.add(user, "restore", "calendar", f"from {path!a}")

    def close(self) -> None:
        self.jobs.close()
        self._database.close()

    def _amend(
        self,
        user: str,
        edit: Callable[[Transaction], administration.Entry],
        cancel: Collection[int],
    ) -> Outcome:
        with self._desk.changing() as tx:
            return administration.amend(tx, user, edit, cancel)
