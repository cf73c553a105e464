"""Storage of users, groups, rules and maintenance. A rule is stored as JSON."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Annotated, cast

import sqlalchemy as sa
from pydantic import Field, TypeAdapter

from hive.reserve.domain.policy import Policy
from hive.reserve.domain.rules import (
    Grant,
    Group,
    Hardware,
    Limit,
    Maintenance,
    Quota,
    Rule,
    Rules,
    User,
)
from hive.reserve.store.session import Session, upsert
from hive.reserve.store.tables.bookings import (
    groups,
    maintenance,
    memberships,
    rules,
    users,
    versions,
)

_BY_NAME = attrgetter("name")


class RuleRecords:
    """The stored users, groups, rules and maintenance, with their versions."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def policy(self) -> Policy:
        """Return all users, groups and rules, from the cache if they have not changed."""
        return self._session.cached(_read_policy)

    def version(self, subject: str) -> int:
        """Return the version of something that exists, such as `user:ann` or `maintenance:2`."""
        return 1 + self._session.cached(_read_changes).get(subject, 0)

    def was_ever_changed(self, subject: str) -> bool:
        """Return whether the subject was ever changed or removed, even if it is gone now."""
        return subject in self._session.cached(_read_changes)

    def save_user(self, user: User) -> None:
        """Add or update a user, and replace their group memberships."""
        if self._session.put(users, {"name": user.name}, {"role": user.role, "email": user.email}):
            self._count_change(f"user:{user.name}")
        self._session.execute_and_invalidate(
            memberships.delete().where(memberships.c.user_name == user.name)
        )
        for group in set(user.groups):
            self._session.execute_and_invalidate(
                memberships.insert().values(user_name=user.name, group_name=group)
            )

    def remove_user(self, name: str) -> None:
        """Delete a user and their group memberships."""
        self._session.execute_and_invalidate(
            memberships.delete().where(memberships.c.user_name == name)
        )
        self._session.execute_and_invalidate(users.delete().where(users.c.name == name))
        self._count_change(f"user:{name}")

    def password_hash(self, name: str) -> str | None:
        """Return the hash of a user's password, or None if they have no password."""
        query = sa.select(users.c.password_hash).where(users.c.name == name)
        stored: str | None = self._session.connection.scalar(query)
        return stored

    def has_passwords(self) -> bool:
        """Return whether any user has a password."""
        query = sa.select(users.c.name).where(users.c.password_hash.is_not(None)).limit(1)
        return self._session.connection.scalar(query) is not None

    def save_password_hash(self, name: str, password_hash: str) -> None:
        """Store a user's password hash. Their version does not change."""
        update = users.update().where(users.c.name == name).values(password_hash=password_hash)
        self._session.connection.execute(update)

    def save_group(self, group: Group) -> None:
        """Add or update a group, without changing its members."""
        if self._session.put(groups, {"name": group.name}, {"is_default": group.default}):
            self._count_change(f"group:{group.name}")

    def remove_group(self, name: str) -> None:
        """Delete a group and its memberships, which raises the version of each member."""
        members = [user.name for user in self.policy().rules.users if name in user.groups]
        self._session.execute_and_invalidate(
            memberships.delete().where(memberships.c.group_name == name)
        )
        self._session.execute_and_invalidate(groups.delete().where(groups.c.name == name))
        for subject in (f"group:{name}", *(f"user:{member}" for member in members)):
            self._count_change(subject)

    def save_rule(self, rule: Rule) -> None:
        """Add a rule, or replace the one of the same kind and name."""
        key = {"kind": rule.kind, "name": rule.name}
        if self._session.put(rules, key, {"definition": _rule_format().dump_json(rule).decode()}):
            self._count_change(f"{rule.kind}:{rule.name}")

    def remove_rule(self, rule: Rule) -> None:
        """Delete the rule of this kind and name."""
        condition = rules.c.kind == rule.kind, rules.c.name == rule.name
        self._session.execute_and_invalidate(rules.delete().where(*condition))
        self._count_change(f"{rule.kind}:{rule.name}")

    def maintenance(self) -> list[Maintenance]:
        """Return the current and upcoming maintenance, sorted by start."""
        blocks = self._session.cached(_read_maintenance)
        return [block for block in blocks if not block.end or block.end > self._session.now]

    def add_maintenance(self, draft: Maintenance) -> Maintenance:
        """Store a new maintenance period, and return it with its id."""
        insert = maintenance.insert().values(
            hardware=_hardware_text(draft.hardware),
            starts_at=draft.start,
            ends_at=draft.end,
            reason=draft.reason,
        )
        key = cast(tuple[int], self._session.execute_and_invalidate(insert).inserted_primary_key)
        return replace(draft, id=key[0])

    def move_maintenance(self, block: Maintenance, hardware: Hardware) -> None:
        """Change which GPUs a maintenance period covers."""
        update = maintenance.update().where(maintenance.c.id == block.id)
        self._session.execute_and_invalidate(update.values(hardware=_hardware_text(hardware)))
        self._count_change(f"maintenance:{block.id}")

    def end_maintenance(self, block: Maintenance) -> None:
        """End a maintenance period now, or delete it if it has not begun."""
        condition, now = maintenance.c.id == block.id, self._session.now
        if block.start < now:
            self._session.execute_and_invalidate(
                maintenance.update().where(condition).values(ends_at=now)
            )
        else:
            self._session.execute_and_invalidate(maintenance.delete().where(condition))

    def _count_change(self, subject: str) -> None:
        count = upsert(self._session.connection, versions, adding=True)
        self._session.execute_and_invalidate(
            cast(sa.Insert, count).values(subject=subject, changes=1)
        )


def _read_changes(connection: sa.Connection) -> dict[str, int]:
    return {row.subject: row.changes for row in connection.execute(versions.select())}


def _read_policy(connection: sa.Connection) -> Policy:
    definitions = connection.scalars(sa.select(rules.c.definition))
    all_rules = sorted((_rule_format().validate_json(text) for text in definitions), key=_BY_NAME)
    all_groups = (
        Group(name=name, default=is_default)
        for name, is_default in connection.execute(groups.select())
    )
    return Policy(
        Rules(
            groups=tuple(sorted(all_groups, key=_BY_NAME)),
            users=tuple(sorted(_read_users(connection), key=_BY_NAME)),
            grants=tuple(rule for rule in all_rules if isinstance(rule, Grant)),
            limits=tuple(rule for rule in all_rules if isinstance(rule, Limit)),
            quotas=tuple(rule for rule in all_rules if isinstance(rule, Quota)),
        )
    )


def _read_users(connection: sa.Connection) -> list[User]:
    groups_by_user = defaultdict(list)
    for user, group in connection.execute(memberships.select()):
        groups_by_user[user].append(group)
    return [
        User(
            name=row.name,
            role=row.role,
            email=row.email,
            groups=tuple(sorted(groups_by_user[row.name])),
        )
        for row in connection.execute(users.select())
    ]


def _read_maintenance(connection: sa.Connection) -> list[Maintenance]:
    query = maintenance.select().order_by(maintenance.c.starts_at, maintenance.c.id)
    return [
        Maintenance(
            id=row.id,
            hardware=_hardware_format().validate_json(row.hardware),
            start=row.starts_at,
            end=row.ends_at,
            reason=row.reason,
        )
        for row in connection.execute(query)
    ]


def _hardware_text(hardware: Hardware) -> str:
    return _hardware_format().dump_json(hardware).decode()


@cache
def _rule_format() -> TypeAdapter[Rule]:
    return TypeAdapter(Annotated[Rule, Field(discriminator="kind")])


@cache
def _hardware_format() -> TypeAdapter[Hardware]:
    return TypeAdapter(Hardware)
