"""The conversion of TensorHive's rows into an archive that the calendar can import.

A row that cannot be converted is reported, and never stops the import.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import partial
from typing import TypeVar

from hive.core import InputError, Node
from hive.reserve.compat.tensorhive.files import Installation, Row, Tables
from hive.reserve.compat.tensorhive.jobs import build_job_spec
from hive.reserve.domain.imports import Archive, ArchivedBooking, ArchivedJob, ArchivedUser
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.rules import Audience, Grant, Group, Hardware, User, WeeklyHours
from hive.reserve.domain.validation import check_times

T = TypeVar("T")


@dataclass(frozen=True)
class SkippedItem:
    """An item that was not imported, with the reason."""

    kind: str
    name: str
    reason: str


def build_archive(
    installation: Installation, tables: Tables, gpus: Mapping[str, Gpu], nodes: Mapping[str, Node]
) -> tuple[Archive, list[SkippedItem]]:
    """Convert TensorHive's tables, and return the archive with the items that were left out.

    `gpus` maps a UUID to its GPU, for those whose node is known. `nodes` maps TensorHive's host
    names to nodes.
    """
    converter = _Converter(tables, gpus)
    used = {row["id"] for row in tables["resources"]}
    used |= {row["resource_id"] for row in tables["reservations"]}
    archive = Archive(
        source=f"TensorHive at {installation.database.absolute()}",
        gpus=tuple(gpu for uuid, gpu in gpus.items() if uuid in used),
        groups=tuple(converter.groups.values()),
        users=tuple(converter.users.values()),
        grants=converter.grants(),
        bookings=converter.bookings(),
        jobs=converter.jobs(nodes),
    )
    return archive, [*converter.left_out, *_skipped_files(installation)]


class _Converter:
    def __init__(self, tables: Tables, gpus: Mapping[str, Gpu]) -> None:
        self._tables, self._gpus = tables, gpus
        self.left_out = [
            SkippedItem(
                "gpu", str(row["id"]), f"Its host {row.get('hostname')} is not a known node."
            )
            for row in tables["resources"]
            if row["id"] not in gpus
        ]
        self.groups = self._convert_named_rows("group", tables["groups"], self._group)
        self.users = self._convert_rows("user", tables["users"], "username", self._user)

    def grants(self) -> tuple[Grant, ...]:
        return tuple(
            self._convert_named_rows("grant", self._tables["restrictions"], self._grant).values()
        )

    def bookings(self) -> tuple[ArchivedBooking, ...]:
        """Return the bookings, oldest first. Rows with the same user, title and times form one."""
        joined: defaultdict[tuple[object, ...], list[Row]] = defaultdict(list)
        for row in self._tables["reservations"]:
            identity = (row[key] for key in ("user_id", "title", "_start", "_end"))
            joined[*identity, bool(row.get("is_cancelled"))].append(row)
        merged_rows = [{**rows[0], "rows": rows} for rows in joined.values()]
        return tuple(self._convert_rows("booking", merged_rows, "title", self._booking).values())

    def jobs(self, nodes: Mapping[str, Node]) -> tuple[ArchivedJob, ...]:
        """Return the jobs. Release 0.3 has only tasks, each of which becomes a job."""
        tasks, convert = self._tables["tasks"], partial(self._job, nodes)
        jobs = (
            {**row, "tasks": [task for task in tasks if task.get("job_id") == row["id"]]}
            for row in self._tables["jobs"]
        )
        standalone = ({**task, "tasks": [task]} for task in tasks if not task.get("job_id"))
        return (
            *self._convert_rows("job", jobs, "name", convert).values(),
            *self._convert_rows("task", standalone, "command", convert).values(),
        )

    def _job(self, nodes: Mapping[str, Node], row: Row) -> ArchivedJob:
        if not (owner := self.users.get(row.get("user_id"))):
            raise InputError("Its user was deleted, or could not be imported.")
        start = row.get("_start_at") or row.get("spawn_at")
        stop = row.get("_stop_at") or row.get("terminate_at")
        duration = (
            _parse_timestamp(stop) - _parse_timestamp(start) if start and stop else timedelta()
        )
        title = str(row.get("name") or "") or None
        return ArchivedJob(
            key=_digest([row["id"], owner.user.name, title or row.get("command")]),
            user=owner.user.name,
            definition=build_job_spec(
                title, max(duration, timedelta()), row["tasks"], self._tables, nodes
            ),
        )

    def _convert_rows(
        self, kind: str, rows: Iterable[Row], name: str, convert: Callable[[Row], T]
    ) -> dict[object, T]:
        """Convert the rows, and return them by TensorHive's id. Report those that fail."""
        converted = {}
        for row in rows:
            try:
                converted[row["id"]] = convert(row)
            except InputError as error:
                self._leave_out(kind, f"'{row.get(name)}' (row {row['id']})", error.message)
        return converted

    def _convert_named_rows(
        self, kind: str, rows: list[Row], convert: Callable[[Row], T]
    ) -> dict[object, T]:
        """Convert rows after making their names unique, as TensorHive's may be empty or repeat."""
        named: dict[str, Row] = {}
        for row in rows:
            name = " ".join(str(row.get("name") or "").split()) or f"{kind} {row['id']}"
            while name in named:
                name = f"{name} ({row['id']})"
            named[name] = {**row, "name": name}
        return self._convert_rows(kind, named.values(), "name", convert)

    def _leave_out(self, kind: str, name: str, reason: str) -> None:
        self.left_out.append(SkippedItem(kind, name, reason))

    def _linked(self, table: str, key: str, row: Row, column: str) -> list[object]:
        """Return the distinct values of `column` in the join table's rows that refer to `row`."""
        links = (link for link in self._tables[table] if link.get(key) == row["id"])
        return list(dict.fromkeys(link.get(column) for link in links))

    def _group(self, row: Row) -> Group:
        return Group(name=row["name"], default=bool(row.get("is_default")))

    def _user(self, row: Row) -> ArchivedUser:
        email = str(row.get("email") or "").strip()
        groups = self._linked("user2group", "user_id", row, "group_id")
        user = User(
            name=str(row["username"]),
            role="admin" if "admin" in self._linked("roles", "user_id", row, "name") else "user",
            email=email if "@" in email and email.isprintable() else None,
            groups=tuple(self.groups[group].name for group in groups if group in self.groups),
        )
        return ArchivedUser(user=user, password_hash=str(row["_hashed_password"] or "") or None)

    def _grant(self, row: Row) -> Grant:
        def linked(table: str, column: str) -> list[object]:
            return self._linked(f"restriction2{table}", "restriction_id", row, column)

        users = (self.users.get(key) for key in linked("assignee", "user_id"))
        groups = (self.groups.get(key) for key in linked("assignee", "group_id"))
        uuids = map(str, linked("resource", "resource_id"))
        devices = tuple(self._gpus[uuid].id if uuid in self._gpus else uuid for uuid in uuids)
        return Grant(
            name=row["name"],
            audience=Audience(
                users=tuple(user.user.name for user in users if user),
                groups=tuple(group.name for group in groups if group),
            ),
            hardware=Hardware(everything=True)
            if row.get("is_global")
            else Hardware(devices=devices),
            start=_parse_timestamp(row.get("starts_at")),
            end=_parse_timestamp(row["ends_at"]) if row.get("ends_at") else None,
            hours=self._hours(linked("schedule", "schedule_id")),
        )

    def _hours(self, ids: list[object]) -> tuple[WeeklyHours, ...]:
        rows = [row for row in self._tables["restriction_schedules"] if row["id"] in ids]
        hours = tuple(filter(None, map(_weekly_hours, rows)))
        if rows and not hours:  # A grant with no hours would allow every hour.
            raise InputError("Its schedules allow no time at all.")
        return hours

    def _booking(self, first: Row) -> ArchivedBooking:
        if not (holder := self.users.get(first["user_id"])):
            raise InputError("Its user was deleted, or could not be imported.")
        start, end = _parse_timestamp(first["_start"]), _parse_timestamp(first["_end"])
        uuids = {
            _reservation_key(row, holder.user.name): str(row["resource_id"])
            for row in first["rows"]
        }
        unknown = ", ".join(sorted(set(uuids.values()) - self._gpus.keys()))
        if unknown:
            raise InputError(f"No host that could be read has {unknown}.")
        notes = [str(row.get("description") or "") for row in first["rows"]]
        descriptions = dict.fromkeys([*notes, *map(_usage_note, first["rows"])])
        return ArchivedBooking(
            user=holder.user.name,
            gpus={key: self._gpus[uuid].id for key, uuid in uuids.items()},
            start=start,
            end=end,
            title=str(first["title"] or "") or None,
            description="\n".join(filter(None, descriptions)) or None,
            created_at=_parse_timestamp(first["created_at"]) if first.get("created_at") else None,
            cancelled=bool(first.get("is_cancelled")),
        )


def _usage_note(row: Row) -> str:
    load, memory = row.get("gpu_util_avg"), row.get("mem_util_avg")
    if {load, memory} & {None, -1}:
        return ""
    return f"Average on {row['resource_id']}: {load}% load, {memory}% memory activity."


def _reservation_key(row: Row, user: str) -> str:
    """Return a key that survives edits to a reservation. The id is not enough: 0.3 reuses ids."""
    return _digest([row["id"], user, row.get("created_at") or row["_start"]])


def _digest(parts: list[object]) -> str:
    serialized = json.dumps(parts, default=str)
    return f"tensorhive:{hashlib.sha256(serialized.encode()).hexdigest()[:32]}"


def _parse_timestamp(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(f"'{str(value)[:40]}' is not a time.") from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    check_times(moment)
    return moment


def _weekly_hours(row: Row) -> WeeklyHours | None:
    try:
        start, end = (
            time.fromisoformat(str(row.get(key))[:5]) for key in ("hour_start", "hour_end")
        )
    except ValueError:
        raise InputError(f"The hours of its schedule {row['id']} are not times.") from None
    days = tuple(day for day in range(1, 8) if str(day) in str(row.get("schedule_days")))
    if not days or start == end:
        return None
    return WeeklyHours(days=days, start=start, end=time() if end == time(23, 59) else end)


def _skipped_files(installation: Installation) -> list[SkippedItem]:
    """Return the config files that are not imported, or that are missing."""
    left_out = [
        SkippedItem("file", f.name, "hive has its own settings.") for f in installation.settings
    ]
    if not installation.hosts.is_file():
        left_out.append(SkippedItem("file", str(installation.hosts), "It does not exist."))
    return left_out
