"""Everything that can be done with a calendar."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from hive.core import Connections, InputError, Inventory, Node
from hive.reserve.domain.audit import AuditEntry
from hive.reserve.domain.bookings import Booking, renewed, settled
from hive.reserve.domain.imports import Archive, ImportReport
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import (
    BookingChange,
    BookingRequest,
    CalendarName,
    EditOptions,
    MaintenanceImpact,
    Outcome,
    Overview,
)
from hive.reserve.domain.rules import (
    EVERYTHING,
    Group,
    Hardware,
    Maintenance,
    Rule,
    RuleKind,
    Rules,
    User,
    subject_of,
)
from hive.reserve.domain.spans import span
from hive.reserve.domain.timeline import Timeline
from hive.reserve.domain.validation import check_count, check_period, check_text, check_times
from hive.reserve.service import (
    administration,
    booking,
    changing,
    cuts,
    imports,
    maintenance,
    permissions,
    registering,
    viewing,
)
from hive.reserve.service.accounts.calls import Accounts
from hive.reserve.service.accounts.joining import Joining
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.jobs.calls import Jobs
from hive.reserve.service.runs import Runs
from hive.reserve.service.stock import GpuSnapshot
from hive.reserve.service.survey import Fleet, expiries
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.service.watching import Watching
from hive.reserve.store import backups
from hive.reserve.store.database import Database, Transaction

LONGEST_TIMELINE = timedelta(days=32)

_LONGEST_FILTER = 200


class Calendar:
    """Every call takes the acting user. Everyone may see every booking and every rule.

    A call with a `key` takes effect once, however often it is repeated with that key. One with
    `spare_jobs` is refused if it would end a job in the booking, or cut one short. One with a
    `version` raises `ConflictError` unless what it changes is at that version, where 0 means that
    it does not exist. A `reason` goes to the holder of a booking that someone else changes.
    """

    def __init__(
        self, database: Database, fleet: Fleet, connections: Connections | None = None
    ) -> None:
        self._database = database
        self._fleet = fleet
        self._uow = UnitOfWork(database, fleet)
        self.watching = Watching(self._uow)
        self.jobs = Jobs(self._uow, self.watching, connections)
        self.runs = Runs(self._uow)
        self.accounts = Accounts(self._uow)
        self.joining = Joining(self._uow)

    def name(self) -> CalendarName:
        backend = self._database.backend
        return CalendarName(location=backend.location, private=backend.private)

    def now(self) -> datetime:
        """By the database's clock, which decides what is past."""
        with self._uow.reading() as tx:
            return tx.now

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        stock = self._uow.with_stock(self._fleet.survey(on, exclude), lambda _, stock: stock)
        with self._uow.reading() as tx:
            return viewing.overview(tx, user, stock)

    def gpus(self, user: str) -> list[Gpu]:
        """Those that the calendar has seen. No node is read."""
        with self._uow.reading() as tx:
            return list(tx.registry.catalog().present)

    def nodes(self, user: str) -> dict[str, str]:
        """Names by id, also of those that have never answered."""
        with self._uow.reading() as tx:
            return dict(tx.registry.catalog().nodes)

    def inventory(self, user: str) -> Inventory:
        return self._fleet.inventory()

    def booking(self, user: str, booking_id: int) -> Booking:
        with self._uow.reading() as tx:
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
        after: int = 0,
        limit: int | None = None,
    ) -> list[Booking]:
        """Those that hold a GPU between `start`, or now, and `end`. `past` adds all the others."""
        check_period(start, end, "period")
        check_text(holder, "user's name", _LONGEST_FILTER)
        whose = holder or (None if everyone else user)
        with self._uow.reading() as tx:
            return viewing.bookings(
                tx, whose, past=past, start=start, end=end, after=after, limit=limit
            )

    def timeline(
        self, user: str, start: datetime, end: datetime, *, node_ids: Collection[str] = ()
    ) -> Timeline:
        check_period(start, end, "period")
        if end - start > LONGEST_TIMELINE:
            raise InputError(f"A timeline covers at most {LONGEST_TIMELINE.days} days.")
        with self._uow.reading() as tx:
            return viewing.timeline(tx, span(start, end), set(node_ids))

    def book(self, user: str, request: BookingRequest, *, key: str | None = None) -> Booking:
        """All that was asked for, or else a `RefusedError` and nothing."""
        call = IdempotentCall(user, key, ("book", request))

        def book(tx: Transaction, stock: GpuSnapshot) -> Booking:
            return call.booking(tx, partial(booking.book, tx, user, request, stock))

        # Every GPU of a selection, and the earliest window, are right only if all nodes were heard.
        if request.count is None or request.earliest:
            return self._uow.with_stock(self._fleet.survey(request.on, request.exclude), book)
        return self._uow.with_answering_stock(request.on, request.exclude, book)

    def offer(self, user: str, request: BookingRequest) -> Booking:
        """What `book` would give now. Nothing is held."""
        return self._uow.with_stock(
            self._fleet.survey(request.on, request.exclude),
            lambda tx, stock: booking.offer(tx, user, request, stock),
        )

    def rebook(
        self,
        user: str,
        booking_id: int,
        request: BookingRequest,
        *,
        placed: Booking | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        """Give an upcoming booking whatever the request gets. If refused, it stays as it is.

        With `placed`, it is refused unless it still has those GPUs and times.
        """
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        call = IdempotentCall(user, key, ("rebook", booking_id, request, version))

        def apply(tx: Transaction, stock: GpuSnapshot) -> Booking:
            act = partial(
                booking.rebook, tx, user, booking_id, request, stock, options, placed=placed
            )
            return call.booking(tx, act)

        return self._uow.with_stock(self._fleet.survey(request.on, request.exclude), apply)

    def change(
        self,
        user: str,
        booking_id: int,
        wanted: BookingChange,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        ends = expiries(self._fleet.inventory())
        call = IdempotentCall(user, key, ("change", booking_id, wanted, version))

        def apply(tx: Transaction, stock: GpuSnapshot | None) -> Booking:
            act = partial(
                changing.change, tx, user, booking_id, wanted, options, expiries=ends, stock=stock
            )
            return call.booking(tx, act)

        if wanted.start:
            nodes = {hold.gpu.node_id for hold in self.booking(user, booking_id).holds}
            return self._uow.with_stock(self._fleet.survey_nodes(nodes), apply)
        with self._uow.changing() as tx:
            return apply(tx, None)

    def cancel(
        self,
        user: str,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Cancelling twice is harmless, so that a call can be retried."""
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        with self._uow.changing() as tx:
            return changing.cancel(tx, user, booking_id, options)

    def release(
        self,
        user: str,
        booking_id: int,
        *,
        on: Sequence[str] = (),
        count: int | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        """Give back the selected GPUs, the last `count` of them, or else whatever is left."""
        check_count(count, "GPUs")
        if on and count:
            raise InputError("Say either how many GPUs to release, or which.")
        pick: Callable[[Booking], list[Gpu]] = changing.every_gpu
        if on:
            pick = partial(changing.selected_gpus, self._fleet.select(on))
        elif count:
            pick = partial(changing.last_gpus, count)
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        call = IdempotentCall(user, key, ("release", booking_id, on, count, version))
        with self._uow.changing() as tx:
            act = partial(changing.release, tx, user, booking_id, pick, options)
            return call.booking(tx, act)

    def renew(self, user: str, booking_id: int) -> Booking:
        """Keep a leased booking. A late call is in time as long as nothing else was changed."""
        with self._database.transaction(write=True) as tx:
            found = permissions.own_booking(tx, user, booking_id)
            return tx.bookings.save(renewed(found)) if found.lease_end else found

    def change_nodes(self, user: str, *, added: Mapping[str, str], removed: frozenset[str]) -> None:
        """`added` has names by id. What the user may end on the `removed` ids ends now."""
        with self._uow.changing() as tx:
            for_all = self.name().private or permissions.is_admin(tx, user)
            changing.change_nodes(tx, user, added, removed, for_all=for_all)

    def register(
        self, user: str, add: Sequence[Node], retire: Collection[str], *, key: Path
    ) -> None:
        """Change a server's inventory from another machine."""
        registering.register(self._uow, user, add, retire, key=key)

    def publish_registered(self, *, key: Path) -> None:
        """Bring this machine's inventory in line with the registered nodes."""
        registering.publish(self._uow, key=key)

    def rules(self, user: str) -> Rules:
        with self._uow.reading() as tx:
            return viewing.rules(tx, user)

    def save_user(
        self,
        user: str,
        account: User,
        *,
        default_groups: bool = True,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        """Add or replace a user. With `default_groups`, a new one also joins those."""
        edit = partial(administration.save_user, account, default_groups=default_groups)
        call = IdempotentCall(user, key, (account, default_groups, version))
        return self._amend(call, subject_of(account), edit, cancel, version)

    def remove_user(
        self,
        user: str,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        """Their jobs are killed, and whoever gets the name next does not inherit them."""
        edit = partial(administration.remove_user, user, name)
        call = IdempotentCall(user, key, ("user", name, version))
        return self._amend(call, f"user:{name}", edit, cancel, version)

    def save_group(
        self,
        user: str,
        group: Group,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        edit = partial(administration.save_group, group)
        call = IdempotentCall(user, key, (group, version))
        return self._amend(call, subject_of(group), edit, cancel, version)

    def remove_group(
        self,
        user: str,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        edit = partial(administration.remove_group, name)
        call = IdempotentCall(user, key, ("group", name, version))
        return self._amend(call, f"group:{name}", edit, cancel, version)

    def save_rule(
        self,
        user: str,
        rule: Rule,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        edit = partial(administration.save_rule, user, rule, self._node_ids())
        call = IdempotentCall(user, key, (rule, version))
        return self._amend(call, subject_of(rule), edit, cancel, version)

    def remove_rule(
        self,
        user: str,
        kind: RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        edit = partial(administration.remove_rule, kind, name)
        call = IdempotentCall(user, key, (kind, name, version))
        return self._amend(call, f"{kind}:{name}", edit, cancel, version)

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        """What the selectors mean now, as ids. `quick` reads only nodes whose devices are named."""
        if [selector.strip() for selector in on] == ["all"] and not exclude:
            return EVERYTHING
        targets = self._fleet.select(on, exclude)
        survey = self._fleet.survey_nodes({t.node.id for t in targets if t.devices or not quick})
        return self._uow.with_stock(survey, lambda tx, _: maintenance.hardware_of(tx, targets))

    def maintenance(self, user: str) -> list[MaintenanceImpact]:
        """Current and coming."""
        with self._uow.reading() as tx:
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
        key: str | None = None,
    ) -> MaintenanceImpact:
        """Add maintenance. With `cancel`, the bookings that it hits lose what overlaps it.

        With `agreed`, nothing is done if it would cut a booking whose id is not among those.
        """
        check_times(start, end)
        call = IdempotentCall(user, key, ("block", hardware, start, end, reason, cancel, agreed))
        node_ids = self._node_ids()
        with self._uow.changing() as tx:
            if ids := call.recalled(tx):
                return maintenance.blockage(tx, maintenance.current(tx, ids[0]))
            start = maintenance.start_of(start, end, tx.now)
            draft = Maintenance(id=0, hardware=hardware, start=start, end=end, reason=reason)
            found = maintenance.block(tx, user, draft, node_ids)
            planned = maintenance.plan_cuts(tx, found) if cancel else []
            unagreed = cancel and agreed is not None and {b.id for b in found.hits} - set(agreed)
            if dry_run or unagreed:
                tx.discard()
                return replace(found, applied=False, cuts=cuts.foreseen(planned))
            call.remember(tx, [found.maintenance.id])
            return maintenance.cut_hits(tx, user, found, planned) if cancel else found

    def unblock(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        with self._uow.changing() as tx:
            return maintenance.unblock(tx, user, maintenance_id, version)

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """The newest entries, oldest first. Only admins see those that are not about bookings."""
        check_count(limit, "entries")
        check_times(since)
        check_text(subject, "subject", _LONGEST_FILTER)
        check_text(actor, "user's name", _LONGEST_FILTER)
        with self._uow.reading() as tx:
            restricted = not permissions.may_administer(tx, user)
            return tx.audit.newest(
                limit,
                subject=subject,
                actor=actor,
                since=since,
                only_bookings=restricted,
                before=before,
            )

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        with self._uow.changing() as tx:
            return imports.import_archive(tx, user, archive, dry_run=dry_run)

    def backup(self, user: str, path: str) -> None:
        """Write a new SQLite file, which holds password hashes too."""
        with self._uow.reading() as tx:
            permissions.require_admin(tx, user, "make a backup")
        backups.back_up(self._database, Path(path).absolute())

    def restore(self, user: str, path: str) -> None:
        """Fill an empty calendar from a backup."""
        with self._uow.changing() as tx:
            permissions.require_admin(tx, user, "restore a backup")
            backups.restore(tx, self._database.backend, Path(path).absolute())
            tx.audit.add(user, "restore", "calendar", f"from {path!a}")

    def close(self) -> None:
        self.jobs.close()
        self._database.close()

    def _node_ids(self) -> frozenset[str]:
        return frozenset(node.id for node in self._fleet.inventory())

    def _amend(
        self,
        call: IdempotentCall,
        subject: str,
        edit: Callable[[Transaction], administration.Entry],
        cancel: Collection[int],
        version: int | None,
    ) -> Outcome:
        with self._uow.changing() as tx:
            return administration.amend(tx, call, subject, edit, cancel=cancel, version=version)
