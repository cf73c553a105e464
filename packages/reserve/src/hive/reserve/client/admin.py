"""The Python library's calls for admins, which are reached as `Client.admin`."""

import os
from collections.abc import Collection
from typing import Literal

from hive.reserve.api.protocol import Calendar
from hive.reserve.client.arguments import (
    Selectors,
    Time,
    as_selectors,
    as_time,
)
from hive.reserve.domain.reports import AuditEntry
from hive.reserve.domain.requests import MaintenanceImpact, Outcome
from hive.reserve.domain.rules import Group, Hardware, Rule, RuleKind, Rules, User


class Admin:
    """Manages a calendar's users, rules, maintenance and backups. Get it from `Client.admin`.

    Every method raises `HiveError` if the calendar or its server cannot be reached.

    Args:
        calendar: The open calendar.
        user: The user to act as.
    """

    def __init__(self, calendar: Calendar, user: str) -> None:
        self._calendar = calendar
        self._user = user

    def rules(self) -> Rules:
        """Read the calendar's users, groups and rules.

        Returns:
            The `users`, `groups`, `grants`, `limits` and `quotas`, with their `versions`.
        """
        return self._calendar.rules.get(self._user)

    def save(
        self,
        thing: User | Group | Rule,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        default_groups: bool = True,
    ) -> Outcome:
        """Add a user, a group or a rule, or replace the one of the same kind and name.

        Args:
            thing: The user, group, grant, limit or quota.
            cancel: The ids of the bookings that the change may cut or cancel.
            version: The version that it must still have, from `rules().versions`. 0 means that it
                must not exist yet.
            default_groups: Whether a new user also joins the default groups.

        Returns:
            The outcome. If it is not `applied`, nothing has changed, and `cancels` lists the
            bookings whose ids `cancel` needs.

        Raises:
            InputError: It is invalid, or names an unknown user, group or node.
            ConflictError: It is no longer at `version`.
            RefusedError: You are not an admin, or the change would leave no admin.
        """
        return self._calendar.rules.save(
            self._user, thing, default_groups=default_groups, cancel=cancel, version=version
        )

    def remove(
        self,
        kind: Literal["user", "group"] | RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        """Remove a user, a group or a rule. A removed user's jobs are killed.

        Args:
            kind: `"user"`, `"group"`, `"grant"`, `"limit"` or `"quota"`.
            name: The name of the one to remove.
            cancel: The ids of the bookings that the change may cut or cancel.
            version: The version that it must still have, from `rules().versions`.

        Returns:
            The outcome, as for `save`.

        Raises:
            InputError: There is none of this kind and name.
            ConflictError: It is no longer at `version`.
            RefusedError: You are not an admin, or the change would leave no admin.
        """
        return self._calendar.rules.remove(self._user, kind, name, cancel=cancel, version=version)

    def hardware(self, on: Selectors, *, exclude: Selectors | None = None) -> Hardware:
        """Resolve selectors to the permanent ids of nodes and GPUs, for use in a grant.

        Args:
            on: Selectors of the nodes or GPUs.
            exclude: Selectors of the nodes or GPUs to leave out.

        Returns:
            The hardware that the selectors match at this moment.

        Raises:
            InputError: A selector is invalid, or matches nothing.
        """
        return self._calendar.nodes.hardware(self._user, as_selectors(on), as_selectors(exclude))

    def block(
        self,
        on: Selectors,
        *,
        at: Time | None = None,
        until: Time | None = None,
        reason: str | None = None,
        cancel: bool = False,
    ) -> MaintenanceImpact:
        """Block GPUs for maintenance, so that they cannot be booked.

        Args:
            on: Selectors of the nodes or GPUs.
            at: When the maintenance starts. The default is now.
            until: When it ends. By default it lasts until `unblock` is called.
            reason: An explanation for users.
            cancel: Whether existing bookings lose the part that overlaps the maintenance.

        Returns:
            The `maintenance`, and the bookings that it `hits`.

        Raises:
            InputError: A selector or a time is invalid.
            RefusedError: You are not an admin.
        """
        start = as_time(at)
        end = as_time(until, after=start)
        return self._calendar.maintenance.create(
            self._user, self.hardware(on), start=start, end=end, reason=reason, cancel=cancel
        )

    def unblock(self, maintenance_id: int, *, version: int | None = None) -> None:
        """End maintenance now, or call it off if it has not started.

        Args:
            maintenance_id: The id of the maintenance.
            version: The version that it must still have.

        Raises:
            InputError: There is no current or upcoming maintenance with this id.
            ConflictError: It is no longer at `version`.
            RefusedError: You are not an admin.
        """
        self._calendar.maintenance.end(self._user, maintenance_id, version=version)

    def maintenance(self) -> list[MaintenanceImpact]:
        """List the current and the upcoming maintenance.

        Returns:
            Each `maintenance`, with the bookings that it `hits`.
        """
        return self._calendar.maintenance.list(self._user)

    def audit(self, *, subject: str | None = None, limit: int = 100) -> list[AuditEntry]:
        """Read the newest entries of the audit log. Only an admin sees more than bookings.

        Args:
            subject: The only subject to include, such as `"booking:12"`.
            limit: The most entries to return.

        Returns:
            The entries, oldest first.

        Raises:
            InputError: The subject or the limit is invalid.
        """
        return self._calendar.reports.audit(self._user, subject=subject, limit=limit)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write the whole calendar, including password hashes, to a new SQLite file.

        Args:
            path: The file to create.

        Raises:
            RefusedError: You are not an admin.
            InputError: The file already exists.
        """
        self._calendar.backup(self._user, os.fspath(path))
