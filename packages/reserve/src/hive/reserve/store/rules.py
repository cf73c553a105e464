"""Users, groups, rules and maintenance to and from their rows. A rule is kept as JSON."""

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
    def __init__(self, session: Session) -> None:
        self._session = session

    def policy(self) -> Policy:
        return self._session.cached(_read_policy)

    def version(self, subject: str) -> int:
        """Return the version of something that exists, such as `user:ann` or `maintenance:2`."""
        return 1 + self._session.cached(_read_changes).get(subject, 0)

    def was_ever_changed(self, subject: str) -> bool:
        """Return whether it was ever changed or removed. That is known of a removed one too."""
        return subject in self._session.cached(_read_changes)

    def save_user(self, user: User) -> None:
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
        self._session.execute_and_invalidate(
            memberships.delete().where(memberships.c.user_name == name)
        )
        self._session.execute_and_invalidate(users.delete().where(users.c.name == name))
        self._count_change(f"user:{name}")

    def password_hash(self, name: str) -> str | None:
        query = sa.select(users.c.password_hash).where(users.c.name == name)
        found: str | None = self._session.connection.scalar(query)
        return found

    def has_passwords(self) -> bool:
        query = sa.select(users.c.name).where(users.c.password_hash.is_not(None)).limit(1)
        return self._session.connection.scalar(query) is not None

    def save_password_hash(self, name: str, password_hash: str) -> None:
        update = users.update().where(users.c.name == name).values(password_hash=password_hash)
        self._session.connection.execute(update)

    def save_group(self, group: Group) -> None:
        if self._session.put(groups, {"name": group.name}, {"is_default": group.default}):
            self._count_change(f"group:{group.name}")

    def remove_group(self, name: str) -> None:
        members = [user.name for user in self.policy().rules.users if name in user.groups]
        self._session.execute_and_invalidate(
            memberships.delete().where(memberships.c.group_name == name)
        )
        self._session.execute_and_invalidate(groups.delete().where(groups.c.name == name))
        for subject in (f"group:{name}", *(f"user:{member}" for member in members)):
            self._count_change(subject)

    def save_rule(self, rule: Rule) -> None:
        key = {"kind": rule.kind, "name": rule.name}
        if self._session.put(rules, key, {"definition": _rule_format().dump_json(rule).decode()}):
            self._count_change(f"{rule.kind}:{rule.name}")

    def remove_rule(self, rule: Rule) -> None:
        which = rules.c.kind == rule.kind, rules.c.name == rule.name
        self._session.execute_and_invalidate(rules.delete().where(*which))
        self._count_change(f"{rule.kind}:{rule.name}")

    def maintenance(self) -> list[Maintenance]:
        """Current and coming, by their start."""
        blocks = self._session.cached(_read_maintenance)
        return [block for block in blocks if not block.end or block.end > self._session.now]

    def add_maintenance(self, draft: Maintenance) -> Maintenance:
        """Store it under a new id."""
        insert = maintenance.insert().values(
            hardware=_hardware_text(draft.hardware),
            starts_at=draft.start,
            ends_at=draft.end,
            reason=draft.reason,
        )
        key = cast(tuple[int], self._session.execute_and_invalidate(insert).inserted_primary_key)
        return replace(draft, id=key[0])

    def move_maintenance(self, block: Maintenance, hardware: Hardware) -> None:
        update = maintenance.update().where(maintenance.c.id == block.id)
        self._session.execute_and_invalidate(update.values(hardware=_hardware_text(hardware)))
        self._count_change(f"maintenance:{block.id}")

    def end_maintenance(self, block: Maintenance) -> None:
        """What has passed of it stays on record."""
        which, now = maintenance.c.id == block.id, self._session.now
        if block.start < now:
            self._session.execute_and_invalidate(
                maintenance.update().where(which).values(ends_at=now)
            )
        else:
            self._session.execute_and_invalidate(maintenance.delete().where(which))

    def _count_change(self, subject: str) -> None:
        count = upsert(self._session.connection, versions, adding=True)
        self._session.execute_and_invalidate(
            cast(sa.Insert, count).values(subject=subject, changes=1)
        )


def _read_changes(connection: sa.Connection) -> dict[str, int]:
    return {row.subject: row.changes for row in connection.execute(versions.select())}


def _read_policy(connection: sa.Connection) -> Policy:
    definitions = connection.scalars(sa.select(rules.c.definition))
    found = sorted((_rule_format().validate_json(text) for text in definitions), key=_BY_NAME)
    teams = (Group(name=name, default=flag) for name, flag in connection.execute(groups.select()))
    return Policy(
        Rules(
            groups=tuple(sorted(teams, key=_BY_NAME)),
            users=tuple(sorted(_read_users(connection), key=_BY_NAME)),
            grants=tuple(rule for rule in found if isinstance(rule, Grant)),
            limits=tuple(rule for rule in found if isinstance(rule, Limit)),
            quotas=tuple(rule for rule in found if isinstance(rule, Quota)),
        )
    )


def _read_users(connection: sa.Connection) -> list[User]:
    joined = defaultdict(list)
    for user, group in connection.execute(memberships.select()):
        joined[user].append(group)
    return [
        User(name=row.name, role=row.role, email=row.email, groups=tuple(sorted(joined[row.name])))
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
