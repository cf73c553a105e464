"""Imports another system's records. An import can be repeated, and adds each record only once."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import get_args

from hive.core import InputError, format_time, plural
from hive.reserve.domain import passwords
from hive.reserve.domain.bookings import Booking, Hold, in_order
from hive.reserve.domain.imports import (
    Archive,
    ArchivedBooking,
    ArchivedJob,
    ArchivedUser,
    ImportReport,
    Kind,
    Skipped,
)
from hive.reserve.domain.jobs import check_work
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import check_duration, check_title_and_description
from hive.reserve.domain.rules import Grant, Group, User
from hive.reserve.domain.spans import span
from hive.reserve.domain.validation import check_count, check_period, check_times, check_user_name
from hive.reserve.service import descriptions
from hive.reserve.service.jobs.submission import new_job
from hive.reserve.service.permissions import any_booking, make_first_admin, require_admin
from hive.reserve.service.rules import require_groups
from hive.reserve.store.database import Transaction


def import_archive(tx: Transaction, user: str, archive: Archive, *, dry_run: bool) -> ImportReport:
    """Import an archive and report the result. Only admins may do so.

    Rules do not apply to what is imported, and existing records are never overwritten.
    """
    require_admin(tx, user, "import")
    had_admin = bool(tx.rules.policy().admins)
    report = _Import(tx, user).run(archive)
    if dry_run:
        tx.rollback()
    elif any(report.added.values()):
        counts = ", ".join(plural(count, kind) for kind, count in report.added.items())
        tx.audit.add(user, "import", "calendar", f"{counts} from {archive.source}")
        if not had_admin and tx.rules.policy().admins:
            make_first_admin(tx, user)
    return report


class _Import:
    def __init__(self, tx: Transaction, user: str) -> None:
        self._tx = tx
        self._user = user
        self._earlier = tx.audit.imported()
        self._added: Counter[Kind] = Counter()
        self._present: Counter[Kind] = Counter()
        self._skipped: list[Skipped] = []

    def run(self, archive: Archive) -> ImportReport:
        rules, catalog = self._tx.rules.policy().rules, self._tx.nodes.catalog()
        for gpu in archive.gpus:
            self._import_once(
                "gpu", [gpu.id], partial(self._add_gpu, gpu, catalog.nodes), catalog.gpus
            )
        groups, users = (
            {group.name for group in rules.groups},
            {user.name: user for user in rules.users},
        )
        for group in archive.groups:
            self._import_once("group", [group.name], partial(self._add_group, group), groups)
        self._rules = self._tx.rules.policy().rules
        for archived in archive.users:
            if known := users.get(archived.user.name):
                self._complete_user(known, archived)
            self._import_once(
                "user", [archived.user.name], partial(self._save_user, archived), users
            )
        self._catalog = self._tx.nodes.catalog()
        for grant in archive.grants:
            self._import_once("grant", [grant.name], partial(self._add_grant, grant))
        standing = (old for old in archive.bookings if not old.cancelled)
        live = {
            (booking.user, booking.start, booking.end, gpu)
            for booking in standing
            for gpu in booking.gpus.values()
        }
        for old in archive.bookings:
            self._compare_booking(old, live)
            self._import_once(
                "booking", list(old.gpus), partial(self._add_booking, old), name=_booking_name(old)
            )
        for job in archive.jobs:
            name = f"'{(job.definition.title or str(job.definition.work.command))[:60]}'"
            self._import_once("job", [job.key], partial(self._add_job, job), name=name)
        return ImportReport(
            added={kind: self._added[kind] for kind in get_args(Kind)},
            present={kind: self._present[kind] for kind in get_args(Kind)},
            skipped=tuple(self._skipped),
        )

    def _import_once(
        self,
        kind: Kind,
        keys: Sequence[str],
        add: Callable[[], None],
        existing: Collection[str] = (),
        *,
        name: str | None = None,
    ) -> None:
        """Call `add` unless the record exists or was imported before, even if it was since removed.

        `add` must make its checks before it writes.
        """
        new = [key for key in keys if (kind, key) not in self._earlier and key not in existing]
        if keys and not new:
            self._present[kind] += 1
            return
        try:
            add()
        except InputError as error:
            self._skipped.append(Skipped(kind=kind, name=name or keys[0], reason=error.message))
            return
        for key in new:
            self._mark_imported(kind, key)
        self._added[kind] += 1

    def _mark_imported(self, kind: Kind, key: str) -> None:
        self._tx.audit.mark_imported(kind, key)
        self._earlier.add((kind, key))

    def _add_gpu(self, gpu: Gpu, known_nodes: Collection[str]) -> None:
        _check_gpu(gpu, self._tx.nodes.catalog().gpus if gpu.parent is not None else ())
        if gpu.node_id not in known_nodes:
            self._tx.nodes.register_nodes({gpu.node_id: gpu.node})
        self._tx.nodes.register_gpus([gpu])

    def _add_group(self, group: Group) -> None:
        self._tx.rules.save_group(group)
        self._log(f"group:{group.name}", "default" if group.default else "")

    def _complete_user(self, known: User, archived: ArchivedUser) -> None:
        """Fill in what a user who was added by hand lacks, on the first import only."""
        if ("user", known.name) in self._earlier:
            return
        groups = tuple(sorted({*known.groups, *archived.user.groups}))
        account = replace(known, email=known.email or archived.user.email, groups=groups)
        password_hash = None if self._tx.rules.password_hash(known.name) else archived.password_hash
        self._save_user(ArchivedUser(user=account, password_hash=password_hash))
        self._mark_imported("user", known.name)

    def _save_user(self, archived: ArchivedUser) -> None:
        account, groups = archived.user, {group.name for group in self._rules.groups}
        account = replace(account, groups=tuple(name for name in account.groups if name in groups))
        self._tx.rules.save_user(account)
        self._log(f"user:{account.name}", descriptions.user(account))
        if archived.password_hash and passwords.is_importable(archived.password_hash):
            self._tx.rules.save_password_hash(account.name, archived.password_hash)
        elif archived.password_hash:
            reason = "The user came without their password, whose hash is of an unknown kind."
            self._skipped.append(Skipped(kind="user", name=account.name, reason=reason))

    def _add_grant(self, grant: Grant) -> None:
        if any(other.name == grant.name for other in self._rules.grants):
            raise InputError("The calendar has another grant of this name.")
        require_groups(self._rules, grant.audience.groups)
        self._tx.rules.save_rule(grant)
        self._log(f"grant:{grant.name}", descriptions.rule(grant, self._catalog))

    def _compare_booking(self, old: ArchivedBooking, live: Collection[tuple[object, ...]]) -> None:
        """Report a booking that was imported earlier, has not ended, and differs from the calendar.

        `live` has the user, start, end and GPU of every booking that the archive has not cancelled.
        """
        try:
            check_period(old.start, old.end, "booking")
        except InputError:
            return  # A booking with these times cannot have been imported.
        if old.end <= self._tx.now:
            return
        gpus = [gpu for key, gpu in old.gpus.items() if ("booking", key) in self._earlier]
        if old.cancelled:  # A GPU that was booked again is compared as part of that booking.
            gpus = [gpu for gpu in gpus if (old.user, old.start, old.end, gpu) not in live]
        if all(self._is_held(old, gpu) != old.cancelled for gpu in gpus):
            return
        reason = (
            "It was cancelled after an earlier import, and the calendar still has it."
            if old.cancelled
            else "It came in an earlier import, and the calendar has other times or GPUs for it."
        )
        reason += " An import never changes a booking, so change it by hand if necessary."
        self._skipped.append(Skipped(kind="booking", name=_booking_name(old), reason=reason))

    def _is_held(self, old: ArchivedBooking, gpu_id: str) -> bool:
        """Return whether the calendar gives its user the GPU for exactly its period."""
        if not (booking_id := self._tx.holds.booking_on(gpu_id, span(old.start, old.end))):
            return False
        booking = any_booking(self._tx, booking_id)
        periods = [span(hold.start, hold.end) for hold in booking.holds if hold.gpu.id == gpu_id]
        return booking.user == old.user and span(old.start, old.end) in periods

    def _add_booking(self, old: ArchivedBooking) -> None:
        """Add a booking. GPUs that joined it after an earlier import become a separate booking."""
        new = {key: gpu for key, gpu in old.gpus.items() if ("booking", key) not in self._earlier}
        draft = self._draft(old, list(dict.fromkeys(new.values())))
        if not old.cancelled:
            self._require_free(draft)
        booking = self._tx.bookings.add(draft)
        self._log(f"booking:{booking.id}", descriptions.booking(booking))

    def _draft(self, old: ArchivedBooking, gpus: Sequence[str]) -> Booking:
        check_user_name(old.user)
        check_period(old.start, old.end, "booking")
        check_times(old.created_at)
        check_title_and_description(old.title, old.description)
        if unknown := [gpu_id for gpu_id in gpus if gpu_id not in self._catalog.gpus]:
            raise InputError(f"No node is known to have {unknown[0]}.")
        if not gpus:
            raise InputError("It has no GPU.")
        hold = partial(Hold, start=old.start, end=old.end, cancelled=old.cancelled)
        return Booking(
            id=0,
            user=old.user,
            title=old.title or None,
            description=old.description or None,
            holds=in_order(hold(gpu=self._catalog.gpus[gpu_id]) for gpu_id in gpus),
            as_of=self._tx.now,
            created_at=old.created_at or self._tx.now,
            cancelled_at=self._tx.now if old.cancelled else None,
        )

    def _require_free(self, draft: Booking) -> None:
        for hold in draft.holds:
            for gpu_id in self._catalog.with_relatives([hold.gpu.id]):
                if booking_id := self._tx.holds.booking_on(gpu_id, span(hold.start, hold.end)):
                    other = any_booking(self._tx, booking_id)
                    raise InputError(
                        f"It overlaps {other.user}'s booking of {hold.gpu.name} from "
                        f"{format_time(other.start)} until {format_time(other.end)}."
                    )

    def _add_job(self, old: ArchivedJob) -> None:
        check_user_name(old.user)
        check_title_and_description(old.definition.title, None)
        check_work(old.definition.work)
        check_duration(old.definition.duration or timedelta())
        check_count(old.definition.count, "GPUs")
        check_count(old.definition.nodes, "nodes")
        if old.definition.inside is not None:
            raise InputError("An imported job cannot be in a booking.")
        reason = "It was imported, and `hive reserve rerun` starts it."
        draft = new_job(self._tx, old.user, old.definition, {})
        draft = replace(draft, state="cancelled", reason=reason, ended_at=self._tx.now)
        (job,) = self._tx.jobs.add([draft])
        self._log(f"job:{job.id}", job.title or "")

    def _log(self, subject: str, detail: str) -> None:
        self._tx.audit.add(self._user, "import", subject, detail)


def _check_gpu(gpu: Gpu, known: Collection[str]) -> None:
    for name in (gpu.id, gpu.node_id, gpu.node):
        if not re.fullmatch(r"[^\s,]{1,300}", name):
            raise InputError(f"{name[:80]!r} cannot be the name or the id of a GPU or a node.")
    for number in (gpu.index, gpu.mig_index, gpu.memory_total_mib):
        check_count(number, "a GPU's index or memory", least=0, most=2**31 - 1)
    if gpu.parent is not None and gpu.parent not in known:
        raise InputError("No node is known to have the GPU of which it is a slice.")


def _booking_name(old: ArchivedBooking) -> str:
    title = f" '{old.title[:60]}'" if old.title else ""
    return f"{old.user}'s{title} at {old.start.isoformat(' ', 'minutes')}"
