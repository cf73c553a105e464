"""The commands that list, add, change and remove users and groups."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from hive.core import InputError
from hive.core.cli import Json, Yes, print_json
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.rules import group_document, user_document
from hive.reserve.cli.admin_changes import (
    apply_confirmed,
    check_new,
    current_rules,
    find_named,
    group_listing,
    print_listing,
    report_change,
    version_to_change,
)
from hive.reserve.cli.options import IfVersion, argument, option
from hive.reserve.cli.session import opened
from hive.reserve.domain.requests import ABSENT
from hive.reserve.domain.rules import Group, User, subject_of

UserName = Annotated[str, argument("NAME", "The user's Unix name.")]
GroupName = Annotated[str, argument("NAME", "The group's name.")]
Admin = Annotated[
    bool | None,
    option("--admin/--no-admin", None, "Whether the user is an admin, who may change the rules."),
]
Email = Annotated[str | None, option("--email", "ADDRESS", "The user's mail address.")]
Join = Annotated[list[str] | None, option("--group", "NAME", "Add the user to this group.")]
NoDefaultGroups = Annotated[
    bool, option("--no-default-groups", None, "A new user joins only the groups that you name.")
]
Default = Annotated[
    bool,
    option("--default/--no-default", None, "Whether new and unlisted users belong to the group."),
]


def _list_users(as_json: bool) -> None:
    rules = current_rules()
    listed = rules.users
    if as_json:
        print_json(for_cli([user_document(user, rules) for user in listed]))
        return
    rows = [[user.name, user.role, ", ".join(user.groups) or None, user.email] for user in listed]
    print_listing("USER, ROLE, GROUPS, EMAIL", rows, if_none="No user was added. Anyone may book.")


users = group_listing(
    "List, add and change users.\n\nExample: hive reserve users add ann --admin", _list_users
)


@users.command("add")
def add_user(
    name: UserName,
    admin: Admin = None,
    email: Email = None,
    join: Join = None,
    no_default_groups: NoDefaultGroups = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Add a user, who also joins the default groups.

    Example: hive reserve users add bob --group students --email bob@lab.example
    """
    user = _with_flags(User(name=name), admin, email, join)
    check_new("user", name, current_rules().users)
    _save_user(
        "Added", user, ABSENT, default_groups=not no_default_groups, yes=yes, as_json=as_json
    )


@users.command("set")
def set_user(
    name: UserName,
    admin: Admin = None,
    email: Email = None,
    join: Join = None,
    leave: Annotated[
        list[str] | None, option("--leave", "NAME", "Remove the user from this group.")
    ] = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Change a user's role, address or groups.

    Example: hive reserve users set bob --group staff --leave students
    """
    rules = current_rules()
    user = _with_flags(find_named("user", name, rules.users), admin, email, join)
    version = version_to_change(rules, subject_of(user), if_version)
    if not_joined := set(leave or ()) - set(user.groups):
        raise InputError(f"{name} is not in the group '{min(not_joined)}'.")
    groups = tuple(group for group in user.groups if group not in (leave or ()))
    _save_user("Changed", replace(user, groups=groups), version, yes=yes, as_json=as_json)


@users.command("remove")
def remove_user(
    name: UserName, if_version: IfVersion = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Remove a user, and kill their jobs. Their past bookings remain in the history.

    Example: hive reserve users remove bob
    """
    rules = current_rules()
    user = find_named("user", name, rules.users)
    version = version_to_change(rules, subject_of(user), if_version)
    calendar, actor = opened()
    outcome = apply_confirmed(
        lambda ids: calendar.rules.remove(actor, "user", name, cancel=ids, version=version), yes=yes
    )
    report_change(f"Removed the user {name}.", user, outcome, as_json=as_json)


def _with_flags(user: User, admin: bool | None, email: str | None, join: list[str] | None) -> User:
    return replace(
        user,
        role=user.role if admin is None else "admin" if admin else "user",
        email=user.email if email is None else email or None,
        groups=tuple(dict.fromkeys([*user.groups, *(join or ())])),
    )


def _save_user(
    verb: str, user: User, version: int, *, default_groups: bool = True, yes: bool, as_json: bool
) -> None:
    calendar, actor = opened()
    save = partial(calendar.rules.save, actor, user, default_groups=default_groups, version=version)
    outcome = apply_confirmed(lambda ids: save(cancel=ids), yes=yes)
    saved = find_named("user", user.name, current_rules().users)
    groups = f", in {', '.join(saved.groups)}" if saved.groups else ""
    sentence = f"{verb} the {saved.role} {saved.name}{groups}."
    report_change(sentence, saved, outcome, as_json=as_json)


def _list_groups(as_json: bool) -> None:
    rules = current_rules()
    members = {
        g: [user.name for user in rules.users if g.name in user.groups] for g in rules.groups
    }
    if as_json:
        print_json(for_cli([group_document(group, rules) for group in rules.groups]))
        return
    rows = [
        [group.name, "yes" if group.default else "no", ", ".join(names) or None]
        for group, names in members.items()
    ]
    print_listing("GROUP, DEFAULT, MEMBERS", rows, if_none="There are no groups.")


groups = group_listing(
    "List, add and change groups.\n\nExample: hive reserve groups add students", _list_groups
)


@groups.command("add")
def add_group(
    name: GroupName, default: Default = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Add a group. `hive reserve users set` puts users in it.

    Example: hive reserve groups add students --default
    """
    group = Group(name=name, default=default)
    check_new("group", name, current_rules().groups)
    _save_group("Added", group, ABSENT, yes=yes, as_json=as_json)


@groups.command("set")
def set_group(
    name: GroupName,
    default: Default,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Change whether a group is a default group.

    Example: hive reserve groups set students --no-default
    """
    rules = current_rules()
    group = replace(find_named("group", name, rules.groups), default=default)
    version = version_to_change(rules, subject_of(group), if_version)
    _save_group("Changed", group, version, yes=yes, as_json=as_json)


@groups.command("remove")
def remove_group(
    name: GroupName, if_version: IfVersion = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Remove a group. Its members remain users.

    Example: hive reserve groups remove students
    """
    rules = current_rules()
    group = find_named("group", name, rules.groups)
    version = version_to_change(rules, subject_of(group), if_version)
    calendar, actor = opened()
    outcome = apply_confirmed(
        lambda ids: calendar.rules.remove(actor, "group", name, cancel=ids, version=version),
        yes=yes,
    )
    report_change(f"Removed the group {name}.", group, outcome, as_json=as_json)


def _save_group(verb: str, group: Group, version: int, *, yes: bool, as_json: bool) -> None:
    calendar, actor = opened()
    outcome = apply_confirmed(
        lambda ids: calendar.rules.save(actor, group, cancel=ids, version=version), yes=yes
    )
    sentence = f"{verb} the {'default ' * group.default}group {group.name}."
    report_change(sentence, group, outcome, as_json=as_json)
