"""The calls of `service.calendar`, made to a server.

They take the acting user only to match those: the server goes by the token.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from hive.core import InputError, atomic_write
from hive.reserve.api.responses import NodeDocument
from hive.reserve.client.http.accounts import RemoteAccounts
from hive.reserve.client.http.jobs import RemoteJobs
from hive.reserve.client.http.nodes import ServersNodes
from hive.reserve.client.http.runs import RemoteRuns
from hive.reserve.client.http.selectors import for_server
from hive.reserve.client.http.transport import Transport, segment
from hive.reserve.client.http.watcher import RemoteWatching
from hive.reserve.domain.audit import AuditEntry
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.imports import Archive, ImportReport
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import (
    BookingChange,
    BookingRequest,
    CalendarName,
    MaintenanceImpact,
    Outcome,
    Overview,
)
from hive.reserve.domain.rules import Group, Hardware, Maintenance, Rule, RuleKind, Rules, User
from hive.reserve.domain.validation import check_count


class RemoteCalendar:
    def __init__(self, server: Transport) -> None:
        self._server = server
        self.watching = RemoteWatching(server)
        self.jobs = RemoteJobs(server)
        self.runs = RemoteRuns(server)
        self.accounts = RemoteAccounts(server)
        self.roster = ServersNodes(server)

    def name(self) -> CalendarName:
        return CalendarName(location=self._server.url, private=False)

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        return self._server.get(
            Overview, "availability", on=for_server(on), exclude=for_server(exclude)
        )

    def gpus(self, user: str) -> list[Gpu]:
        return self._server.pages(Gpu, "gpus")

    def nodes(self, user: str) -> dict[str, str]:
        return {one.id: one.name for one in self._server.pages(NodeDocument, "nodes", retired=True)}

    def booking(self, user: str, booking_id: int) -> Booking:
        return self._server.get(Booking, f"bookings/{booking_id}")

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
        return self._server.pages(
            Booking, "bookings", everyone=everyone, holder=holder, past=past, start=start, end=end
        )

    def book(self, user: str, request: BookingRequest) -> Booking:
        return self._server.call(Booking, "POST", "bookings", _for_server(request))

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
    ) -> Booking:
        body = asdict(_for_server(request)) | {"placed": placed}
        return self._server.call(
            Booking,
            "PUT",
            f"bookings/{booking_id}",
            body,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def change(
        self,
        user: str,
        booking_id: int,
        wanted: BookingChange,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        return self._server.call(
            Booking,
            "PATCH",
            f"bookings/{booking_id}",
            wanted,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def cancel(
        self,
        user: str,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        return self._server.call(
            Booking,
            "DELETE",
            f"bookings/{booking_id}",
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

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
    ) -> Booking:
        body = {"on": for_server(on), "count": count}
        return self._server.call(
            Booking,
            "POST",
            f"bookings/{booking_id}/release",
            body,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def renew(self, user: str, booking_id: int) -> Booking:
        return self._server.call(Booking, "POST", f"bookings/{booking_id}/renew")

    def rules(self, user: str) -> Rules:
        return self._server.get(Rules, "rules")

    def save_user(
        self,
        user: str,
        account: User,
        *,
        default_groups: bool = True,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        return self._amend(
            "user", account.name, account, cancel, version=version, default_groups=default_groups
        )

    def remove_user(
        self, user: str, name: str, *, cancel: Collection[int] = (), version: int | None = None
    ) -> Outcome:
        return self._amend("user", name, None, cancel, version=version)

    def save_group(
        self, user: str, group: Group, *, cancel: Collection[int] = (), version: int | None = None
    ) -> Outcome:
        return self._amend("group", group.name, group, cancel, version=version)

    def remove_group(
        self, user: str, name: str, *, cancel: Collection[int] = (), version: int | None = None
    ) -> Outcome:
        return self._amend("group", name, None, cancel, version=version)

    def save_rule(
        self, user: str, rule: Rule, *, cancel: Collection[int] = (), version: int | None = None
    ) -> Outcome:
        return self._amend(rule.kind, rule.name, rule, cancel, version=version)

    def remove_rule(
        self,
        user: str,
        kind: RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        return self._amend(kind, name, None, cancel, version=version)

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        return self._server.get(
            Hardware, "hardware", on=for_server(on), exclude=for_server(exclude), quick=quick
        )

    def maintenance(self, user: str) -> list[MaintenanceImpact]:
        return self._server.pages(MaintenanceImpact, "maintenance")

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
    ) -> MaintenanceImpact:
        body = {"hardware": hardware, "start": start, "end": end, "reason": reason}
        consent = {"cancel": cancel, "agreed": None if agreed is None else list(agreed)}
        return self._server.call(
            MaintenanceImpact, "POST", "maintenance", body | consent, dry_run=dry_run
        )

    def unblock(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        return self._server.call(
            Maintenance, "DELETE", f"maintenance/{maintenance_id}", version=version
        )

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        check_count(limit, "entries")
        return self._server.pages(
            AuditEntry, "audit", most=limit, subject=subject, actor=actor, since=since
        )[::-1]

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        return self._server.call(ImportReport, "POST", "imports", archive, dry_run=dry_run)

    def backup(self, user: str, path: str) -> None:
        if (file := Path(path).absolute()).is_symlink() or file.exists():
            raise InputError(f"{file} already exists.", remedy="Give the backup a new name.")
        with atomic_write(file, private=True) as draft, draft.open("wb") as copy:
            copy.writelines(self._server.download("backup"))

    def restore(self, user: str, path: str) -> None:
        raise only_on_the_server("A backup can be restored", "restore FILE")

    def close(self) -> None:
        self._server.close()

    def _amend(
        self, kind: str, name: str, body: object, cancel: Collection[int], **query: object
    ) -> Outcome:
        method, path = "PUT" if body else "DELETE", f"{kind}s/{segment(name)}"
        return self._server.call(Outcome, method, path, body, cancel=list(cancel), **query)


def only_on_the_server(what: str, command: str) -> InputError:
    return InputError(
        f"{what} only on the server's machine, under the server's account.",
        remedy=f"Run there: HIVE_RESERVE__SERVER=none hive reserve {command}",
    )


def _for_server(request: BookingRequest) -> BookingRequest:
    return replace(request, on=for_server(request.on), exclude=for_server(request.exclude))
