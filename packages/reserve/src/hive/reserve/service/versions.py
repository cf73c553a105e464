"""Optimistic locking: a change that names a version is made only to that version.

Writers take turns, so nothing comes between a check and the change in the same transaction.
"""

from hive.reserve.domain.errors import ConflictError
from hive.reserve.domain.requests import ABSENT
from hive.reserve.domain.rules import Group, Rule, User, subject_of
from hive.reserve.store.database import Transaction


def of_rules(tx: Transaction) -> dict[str, int]:
    """Return the version of every user, group and rule, by its subject."""
    rules = tx.rules.policy().rules
    things: list[User | Group | Rule] = [*rules.users, *rules.groups]
    things += [*rules.grants, *rules.limits, *rules.quotas]
    return {subject: tx.rules.version(subject) for subject in map(subject_of, things)}


def require_rule(tx: Transaction, subject: str, version: int | None) -> None:
    """Refuse unless the user, group or rule is at this version. None accepts any."""
    if version is not None:
        require(subject, of_rules(tx).get(subject, ABSENT), version)


def require(subject: str, current: int, version: int | None) -> None:
    """Refuse unless `version` is None or the current one."""
    if version is None or version == current:
        return
    kind, _, name = subject.partition(":")
    what = f"{kind} {name}" if kind in ("booking", "maintenance") else f"{kind} '{name[:100]}'"
    if current == ABSENT:
        raise ConflictError(
            f"The {what} has been removed since you read it. Nothing was changed.",
            remedy="If it should exist, add it anew.",
        )
    if version == ABSENT:
        raise ConflictError(
            f"There is a {what} already. Nothing was changed.",
            remedy="Choose another name, or change the one that exists.",
        )
    raise ConflictError(
        f"The {what} has changed since you read it: it is at version {current}, not {version}.",
        remedy="Nothing was changed. Look at it again, and repeat your change if it still applies.",
    )
