"""The use cases for users, groups, grants, limits and quotas."""

import pwd
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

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
    subject_of,
)
from hive.reserve.domain.spans import NEVER, tick
from hive.reserve.service import descriptions, permissions
from hive.reserve.service.bookings import cuts
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.jobs import lifecycle
from hive.reserve.service.permissions import (
    any_booking,
    make_first_admin,
    may_administer,
    require_admin,
)
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
AuditRecord = tuple[str, str, str]
"""An action, its subject and the details, for the audit log."""


class RuleService:
    """Shows and changes users, groups and rules. Every method takes the acting user.

    A call with a `key` takes effect once. `api.protocol.RulesApi` describes the other arguments.
    """

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def get(self, user: str) -> Rules:
        """Return every user, group and rule, with their versions."""
        with self._uow.read() as tx:
            return _visible_rules(tx, user)

    def save(
        self,
        user: str,
        item: User | Group | Rule,
        *,
        default_groups: bool = True,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        """Add a user, a group or a rule, or replace the one of its kind and name."""
        subject = subject_of(item)
        call = IdempotentCall(user, key, ("save", subject, item, default_groups, version))
        node_ids = self._uow.fleet.node_ids()
        if isinstance(item, Grant):
            self._uow.sync_unknown_gpus(user, item.hardware)
        with self._uow.write() as tx:
            if earlier := _earlier_outcome(tx, call, subject):
                return earlier
            before = _begin_change(tx, user, subject, version)
            if isinstance(item, User):
                entry = save_user(tx, item, default_groups=default_groups)
            elif isinstance(item, Group):
                entry = _save_group(tx, item)
            else:
                entry = _save_rule(tx, user, item, node_ids)
            return _finish_change(tx, call, before, entry, cancel)

    def remove(
        self,
        user: str,
        kind: Literal["user", "group"] | RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        key: str | None = None,
    ) -> Outcome:
        """Remove a user, a group or a rule.

        A user's jobs are killed, and whoever gets the name next does not inherit them.
        """
        subject = f"{kind}:{name}"
        call = IdempotentCall(user, key, ("remove", subject, version))
        with self._uow.write() as tx:
            if earlier := _earlier_outcome(tx, call, subject):
                return earlier
            before = _begin_change(tx, user, subject, version)
            if kind == "user":
                entry = _remove_user(tx, user, name)
            elif kind == "group":
                entry = _remove_group(tx, name)
            else:
                entry = _remove_rule(tx, kind, name)
            return _finish_change(tx, call, before, entry, cancel)


def _earlier_outcome(tx: Transaction, call: IdempotentCall, subject: str) -> Outcome | None:
    if (ids := call.earlier_ids(tx)) is None:
        return None
    bookings = tuple(any_booking(tx, booking_id) for booking_id in ids)
    return Outcome(
        applied=True, cancels=bookings, version=permissions.rule_versions(tx).get(subject)
    )


def _begin_change(tx: Transaction, user: str, subject: str, version: int | None) -> Policy:
    """Check that the change is allowed, and return the policy from before it."""
    require_admin(tx, user, "change users, groups and rules")
    permissions.require_rule_version(tx, subject, version)
    return tx.rules.policy()


def _finish_change(
    tx: Transaction,
    call: IdempotentCall,
    before: Policy,
    entry: AuditRecord,
    cancel: Collection[int],
) -> Outcome:
    """Keep the change only if `cancel` lists every booking that it leaves without a grant."""
    user, subject, after = call.user, entry[1], tx.rules.policy()
    uncovered = _uncovered(tx, before, after)
    planned = cuts.plan(tx, uncovered, lambda booking: partial(after.closed, booking.user, tx.now))
    if not {booking.id for booking in uncovered} <= set(cancel):
        tx.rollback()
        return Outcome(applied=False, cancels=uncovered, cuts=cuts.preview(planned))
    tx.audit.add(user, *entry)
    if not before.admins:
        make_first_admin(tx, user)
    elif not after.admins:
        raise RefusedError("That would leave no admin.", remedy="Make someone else an admin first.")
    call.record(tx, [booking.id for booking in uncovered])
    why = f"no grant covers it after the change to {subject}"
    bookings, applied = cuts.apply(tx, user, planned, why=why)
    saved = permissions.rule_versions(tx).get(subject)
    return Outcome(applied=True, cancels=bookings, cuts=applied, version=saved)


def save_user(tx: Transaction, account: User, *, default_groups: bool) -> AuditRecord:
    """Add or replace a user. With `default_groups`, a new one also joins those."""
    policy = tx.rules.policy()
    require_groups(policy.rules, account.groups)
    new = _is_new(account.name, policy.rules.users)
    if new and default_groups:
        account = replace(account, groups=tuple(sorted({*account.groups, *policy.default_groups})))
    tx.rules.save_user(account)
    return _audit_action(new), f"user:{account.name}", descriptions.user(account)


def _remove_user(tx: Transaction, by: str, name: str) -> AuditRecord:
    account = _find("user", name, tx.rules.policy().rules.users)
    tx.rules.remove_user(name)
    tx.credentials.remove_all_of(name)
    _detach_records(tx, by, name)
    return "remove", f"user:{name}", descriptions.user(account)


def _save_group(tx: Transaction, group: Group) -> AuditRecord:
    new = _is_new(group.name, tx.rules.policy().rules.groups)
    tx.rules.save_group(group)
    return _audit_action(new), f"group:{group.name}", "default" if group.default else ""


def _remove_group(tx: Transaction, name: str) -> AuditRecord:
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


def _save_rule(tx: Transaction, by: str, rule: Rule, inventory: Collection[str]) -> AuditRecord:
    """Add or replace a rule. It may go on naming a user or a GPU that it names already."""
    rules = tx.rules.policy().rules
    old = next((other for other in _of_kind(rules, rule.kind) if other.name == rule.name), None)
    require_groups(rules, rule.audience.groups)
    named = {by, *(old.audience.users if old else ())}
    _require_users(tx, (name for name in rule.audience.users if name not in named))
    if isinstance(rule, Grant):
        had = old.hardware if isinstance(old, Grant) else Hardware()
        added = Hardware(
            nodes=tuple(sorted({*rule.hardware.nodes} - {*had.nodes})),
            devices=tuple(sorted({*rule.hardware.devices} - {*had.devices})),
        )
        require_hardware(tx, added, inventory)
    detail = descriptions.rule(rule, tx.nodes.catalog())
    tx.rules.save_rule(rule)
    return _audit_action(old is None), f"{rule.kind}:{rule.name}", detail


def _remove_rule(tx: Transaction, kind: RuleKind, name: str) -> AuditRecord:
    rule = _find(kind, name, _of_kind(tx.rules.policy().rules, kind))
    detail = descriptions.rule(rule, tx.nodes.catalog())
    tx.rules.remove_rule(rule)
    return "remove", f"{kind}:{name}", detail


def require_groups(rules: Rules, names: Iterable[str]) -> None:
    """Raise `NotFoundError` if one of these groups does not exist."""
    for name in names:
        _find("group", name, rules.groups)


def _detach_records(tx: Transaction, by: str, name: str) -> None:
    """Kill a removed user's jobs, and hide their records from a later user of the same name.

    The records may hold secrets. They move to a name with a space, which no user can have.
    """
    lifecycle.kill(tx, by, tx.jobs.find(user=name, since=None, limit=0))
    for records in (tx.jobs, tx.snapshots, tx.notices):
        records.reassign(name, f"{name} (removed)")
    tx.idempotency_keys.forget_all_of(name)


def _uncovered(tx: Transaction, before: Policy, after: Policy) -> tuple[Booking, ...]:
    """Return the bookings that lose their grant.

    A booking that had no grant before either, such as an imported one, is left alone.
    """
    live = tick(tx.now), NEVER
    users = [
        user
        for user in tx.holds.holders(live)
        if before.terms(user).grants != after.terms(user).grants
    ]
    bookings = (booking for user in users for booking in tx.bookings.find(live, user=user))
    lost = (booking for booking in bookings if not after.covers(booking) and before.covers(booking))
    return tuple(sorted(lost, key=lambda booking: booking.id))


def _all_rules(rules: Rules) -> list[Rule]:
    return [*rules.grants, *rules.limits, *rules.quotas]


def _of_kind(rules: Rules, kind: RuleKind) -> list[Rule]:
    return [rule for rule in _all_rules(rules) if rule.kind == kind]


def _find(kind: str, name: str, among: Sequence[Named]) -> Named:
    for item in among:
        if item.name == name:
            return item
    remedy = did_you_mean(name[:100], (item.name for item in among))
    raise NotFoundError(f"There is no {kind} '{name[:100]}'.", remedy=remedy)


def _is_new(name: str, among: Sequence[Named]) -> bool:
    return all(item.name != name for item in among)


def _audit_action(new: bool) -> str:
    return "add" if new else "change"


def _require_users(tx: Transaction, names: Iterable[str]) -> None:
    """Refuse the name of anyone who is not a user, has never booked and has no account here."""
    users = {user.name for user in tx.rules.policy().rules.users}
    for name in names:
        if name not in users and not tx.bookings.has_booked(name) and not _has_unix_account(name):
            how = (
                f"If the name is right, add or invite them first: `hive reserve users add {name}`."
            )
            raise InputError(
                f"There is no user '{name}', and nobody of that name has ever booked.",
                remedy=" ".join(filter(None, [did_you_mean(name, users), how])),
            )


def _has_unix_account(name: str) -> bool:
    """Return whether this machine has the Unix account."""
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def require_hardware(tx: Transaction, hardware: Hardware, inventory: Collection[str]) -> None:
    """Refuse an id that is neither in the calendar nor among the inventory's node ids."""
    catalog = tx.nodes.catalog()
    unknown = [
        *(
            ("node", node_id)
            for node_id in hardware.nodes
            if node_id not in catalog.nodes and node_id not in inventory
        ),
        *(("GPU", gpu_id) for gpu_id in hardware.devices if gpu_id not in catalog.gpus),
    ]
    for kind, wrong_id in unknown:
        raise InputError(
            f"No {kind} has the id {wrong_id[:100]!r}.",
            remedy="`admin.hardware` in the library and `GET /hardware` turn names into ids.",
        )


def _visible_rules(tx: Transaction, user: str) -> Rules:
    """Return the rules, hiding other users' mail addresses from anyone but an admin."""
    rules = replace(tx.rules.policy().rules, versions=permissions.rule_versions(tx))
    if may_administer(tx, user):
        return rules
    users = (
        account if account.name == user else replace(account, email=None) for account in rules.users
    )
    return replace(rules, users=tuple(users))
