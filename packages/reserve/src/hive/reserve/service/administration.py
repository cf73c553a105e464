"""Changing users, groups and rules. Each function is run inside `amend`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from hive.core import InputError, RefusedError, did_you_mean
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.rules import Grant, Group, Limit, Quota, Rule, RuleKind, Rules, User
from hive.reserve.domain.spans import NEVER, tick
from hive.reserve.service import wording
from hive.reserve.service.changing import revoke
from hive.reserve.service.errors import NotFoundError
from hive.reserve.service.jobs import ending
from hive.reserve.service.permissions import make_first_admin, require_admin
from hive.reserve.service.values import Outcome
from hive.reserve.store.database import Transaction

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
Entry = tuple[str, str, str]
"""An action, its subject and the details, for the audit log."""


def amend(
    tx: Transaction, user: str, edit: Callable[[Transaction], Entry], cancel: Collection[int]
) -> Outcome:
    """Make the edit only if every booking that it leaves without a grant is among `cancel`."""
    require_admin(tx, user, "change users, groups and rules")
    before = tx.rules.policy()
    action, subject, detail = edit(tx)
    uncovered = _uncovered(tx, before, tx.rules.policy())
    if not {booking.id for booking in uncovered} <= set(cancel):
        tx.discard()
        return Outcome(applied=False, cancels=uncovered)
    tx.audit.add(user, action, subject, detail)
    if not before.admins:
        make_first_admin(tx, user)
    elif not tx.rules.policy().admins:
        raise RefusedError("That would leave no admin.", remedy="Make someone else one first.")
    why = f"no grant covers it after the change to {subject}"
    return Outcome(applied=True, cancels=tuple(revoke(tx, user, b, why=why) for b in uncovered))


def save_user(account: User, tx: Transaction) -> Entry:
    policy = tx.rules.policy()
    require_groups(policy.rules, account.groups)
    if new := _is_new(account.name, policy.rules.users):
        account = replace(account, groups=tuple(sorted({*account.groups, *policy.default_groups})))
    tx.rules.save_user(account)
    return _verb(new), f"user:{account.name}", wording.user(account)


def remove_user(by: str, name: str, tx: Transaction) -> Entry:
    account = _find("user", name, tx.rules.policy().rules.users)
    tx.rules.remove_user(name)
    tx.credentials.remove_all_of(name)
    _disown(tx, by, name)
    return "remove", f"user:{name}", wording.user(account)


def save_group(group: Group, tx: Transaction) -> Entry:
    new = _is_new(group.name, tx.rules.policy().rules.groups)
    tx.rules.save_group(group)
    return _verb(new), f"group:{group.name}", "default" if group.default else ""


def remove_group(name: str, tx: Transaction) -> Entry:
    rules = tx.rules.policy().rules
    _find("group", name, rules.groups)
    for rule in _all_rules(rules):
        if name in rule.audience.groups:
            raise InputError(
                f"The {rule.kind} '{rule.name}' is for the group '{name}'.",
                remedy=f"Change or remove that {rule.kind} first.",
            )
    tx.rules.remove_group(name)
    return "remove", f"group:{name}", ""


def save_rule(rule: Rule, tx: Transaction) -> Entry:
    rules = tx.rules.policy().rules
    require_groups(rules, rule.audience.groups)
    detail = wording.rule(rule, tx.registry.catalog())
    tx.rules.save_rule(rule)
    return _verb(_is_new(rule.name, _of_kind(rules, rule.kind))), f"{rule.kind}:{rule.name}", detail


def remove_rule(kind: RuleKind, name: str, tx: Transaction) -> Entry:
    rule = _find(kind, name, _of_kind(tx.rules.policy().rules, kind))
    detail = wording.rule(rule, tx.registry.catalog())
    tx.rules.remove_rule(rule)
    return "remove", f"{kind}:{name}", detail


def require_groups(rules: Rules, names: Iterable[str]) -> None:
    for name in names:
        _find("group", name, rules.groups)


def _disown(tx: Transaction, by: str, name: str) -> None:
    """What may hold their secrets passes to a name that nobody can have, since it has a space."""
    ending.kill(tx, by, tx.jobs.find(user=name, since=None, limit=0))
    for records in (tx.jobs, tx.snapshots, tx.notices):
        records.reassign(name, f"{name} (removed)")
    tx.receipts.forget_all_of(name)


def _uncovered(tx: Transaction, before: Policy, after: Policy) -> tuple[Booking, ...]:
    """One that had no grant before either, as an imported one may not, is left alone."""
    live = tick(tx.now), NEVER
    users = [u for u in tx.holds.holders(live) if before.terms(u).grants != after.terms(u).grants]
    bookings = (booking for user in users for booking in tx.bookings.find(live, user=user))
    lost = (booking for booking in bookings if not after.covers(booking) and before.covers(booking))
    return tuple(sorted(lost, key=lambda booking: booking.id))


def _all_rules(rules: Rules) -> list[Rule]:
    return [*rules.grants, *rules.limits, *rules.quotas]


def _of_kind(rules: Rules, kind: RuleKind) -> list[Rule]:
    return [rule for rule in _all_rules(rules) if rule.kind == kind]


def _find(kind: str, name: str, among: Sequence[Named]) -> Named:
    for one in among:
        if one.name == name:
            return one
    remedy = did_you_mean(name[:100], (one.name for one in among))
    raise NotFoundError(f"There is no {kind} '{name[:100]}'.", remedy=remedy)


def _is_new(name: str, among: Sequence[Named]) -> bool:
    return all(one.name != name for one in among)


def _verb(new: bool) -> str:
    return "add" if new else "change"
