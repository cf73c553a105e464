"""Changing users, groups and rules. Each function is run inside `amend`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hive.core import InputError, RefusedError, did_you_mean
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.requests import Outcome
from hive.reserve.domain.rules import (
    Grant,
    Group,
    Hardware,
    Limit,
    Quota,
    Rule,
    RuleKind,
    Rules,
    User,
)
from hive.reserve.domain.spans import NEVER, tick
from hive.reserve.service import cuts, descriptions, names, versions
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.jobs import ending
from hive.reserve.service.permissions import any_booking, make_first_admin, require_admin
from hive.reserve.store.database import Transaction

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
Entry = tuple[str, str, str]
"""An action, its subject and the details, for the audit log."""


def amend(
    tx: Transaction,
    call: IdempotentCall,
    subject: str,
    edit: Callable[[Transaction], Entry],
    *,
    cancel: Collection[int],
    version: int | None,
) -> Outcome:
    """Make the edit only if every booking that it leaves without a grant is among `cancel`."""
    user = call.user
    if (ids := call.receipt(tx)) is not None:
        bookings = tuple(any_booking(tx, booking_id) for booking_id in ids)
        return Outcome(applied=True, cancels=bookings, version=versions.of_rules(tx).get(subject))
    require_admin(tx, user, "change users, groups and rules")
    versions.require_rule(tx, subject, version)
    before = tx.rules.policy()
    entry = edit(tx)
    after = tx.rules.policy()
    uncovered = _uncovered(tx, before, after)
    planned = cuts.plan(tx, uncovered, lambda booking: partial(after.closed, booking.user, tx.now))
    if not {booking.id for booking in uncovered} <= set(cancel):
        tx.discard()
        return Outcome(applied=False, cancels=uncovered, cuts=cuts.foreseen(planned))
    tx.audit.add(user, *entry)
    if not before.admins:
        make_first_admin(tx, user)
    elif not after.admins:
        raise RefusedError("That would leave no admin.", remedy="Make someone else one first.")
    call.remember(tx, [booking.id for booking in uncovered])
    why = f"no grant covers it after the change to {subject}"
    bookings, made = cuts.carry_out(tx, user, planned, why=why)
    saved = versions.of_rules(tx).get(subject)
    return Outcome(applied=True, cancels=bookings, cuts=made, version=saved)


def save_user(account: User, tx: Transaction, *, default_groups: bool) -> Entry:
    """Add or replace a user. With `default_groups`, a new one also joins those."""
    policy = tx.rules.policy()
    require_groups(policy.rules, account.groups)
    new = _is_new(account.name, policy.rules.users)
    if new and default_groups:
        account = replace(account, groups=tuple(sorted({*account.groups, *policy.default_groups})))
    tx.rules.save_user(account)
    return _verb(new), f"user:{account.name}", descriptions.user(account)


def remove_user(by: str, name: str, tx: Transaction) -> Entry:
    account = _find("user", name, tx.rules.policy().rules.users)
    tx.rules.remove_user(name)
    tx.credentials.remove_all_of(name)
    _disown(tx, by, name)
    return "remove", f"user:{name}", descriptions.user(account)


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


def save_rule(by: str, rule: Rule, inventory: Collection[str], tx: Transaction) -> Entry:
    """Add or replace a rule. It may go on naming a user or a GPU that it names already."""
    rules = tx.rules.policy().rules
    old = next((one for one in _of_kind(rules, rule.kind) if one.name == rule.name), None)
    require_groups(rules, rule.audience.groups)
    named = {by, *(old.audience.users if old else ())}
    names.require_users(tx, (name for name in rule.audience.users if name not in named))
    if isinstance(rule, Grant):
        had = old.hardware if isinstance(old, Grant) else Hardware()
        added = Hardware(
            nodes=tuple(sorted({*rule.hardware.nodes} - {*had.nodes})),
            devices=tuple(sorted({*rule.hardware.devices} - {*had.devices})),
        )
        names.require_hardware(tx, added, inventory)
    detail = descriptions.rule(rule, tx.registry.catalog())
    tx.rules.save_rule(rule)
    return _verb(old is None), f"{rule.kind}:{rule.name}", detail


def remove_rule(kind: RuleKind, name: str, tx: Transaction) -> Entry:
    rule = _find(kind, name, _of_kind(tx.rules.policy().rules, kind))
    detail = descriptions.rule(rule, tx.registry.catalog())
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
