"""Reserve's checks for `hive doctor`. None of them creates a calendar or a key."""

import asyncio
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hive.core import (
    Diagnosis,
    HiveError,
    InputError,
    Inventory,
    Node,
    block,
    fold_names,
    format_duration,
    format_time,
    load_inventory,
    select,
)
from hive.reserve.api.protocol import Calendar
from hive.reserve.client.logins import logins_file
from hive.reserve.domain.validation import host_of, is_loopback
from hive.reserve.domain.watcher import Permit, Watcher
from hive.reserve.service.watcher.service import HOW_TO_START_WATCHER
from hive.reserve.settings import ReserveSettings, current_user, reserve_settings
from hive.reserve.watcher.access import UserConnections, node_ids
from hive.reserve.watcher.notify.sender import NotificationSender
from hive.reserve.wiring import existing_calendar, open_server, server_in_use

MAX_LOGINS = 128
"""The most logins that an admin's check tries on behalf of other users."""

_ACCESS_METHODS = {
    "login": "under its own login",
    "key": "with its key",
    "sudo": "by sudo",
    "shared": "under the shared login",
    None: "as root",
}


def examine_calendar() -> Iterator[Diagnosis]:
    """Check that the calendar or its server can be used, and yield the diagnoses."""
    settings = reserve_settings()
    if url := server_in_use(settings):
        yield from examine_server(url, settings)
        return
    if not (calendar := existing_calendar(settings)):
        yield Diagnosis("ok", f"{settings.place} will be created on first use.")
        return
    with closing(calendar):
        name, is_served = calendar.name(), not calendar.accounts.needs_setup()
        live = calendar.bookings.list(current_user(), everyone=True)
    kind = "a server's" if is_served else "private" if name.private else "shared"
    yield Diagnosis("ok", f"{name.location} is {kind}. Active and upcoming bookings: {len(live)}.")
    place = settings.place
    if isinstance(place, Path) and kind == "shared" and not place.stat().st_mode & 0o022:
        yield Diagnosis(
            "warning",
            f"Only the owner of {name.location} can book in it.",
            remedy="Let your team's group write to the file and to its folder.",
        )


def examine_watcher() -> Iterator[Diagnosis]:
    """Check whether a watcher runs and what it may do on each node, and return the diagnoses."""
    return _examine_server_watcher() if server_in_use() else _examine_local_watcher()


def _examine_server_watcher() -> Iterator[Diagnosis]:
    try:
        opened = open_server()
        assert opened
        calendar, user = opened
        with closing(calendar):
            if watcher := calendar.watcher.get(user):
                yield from _examine_running_watcher(calendar, watcher, user)
            else:
                yield Diagnosis("warning", "The server has no watcher, so no job starts.")
    except HiveError as error:  # The calendar's check gives the remedy.
        yield Diagnosis("warning", f"The server's watcher cannot be checked. {error.message}")


def _examine_local_watcher() -> Iterator[Diagnosis]:
    settings, inventory, user = reserve_settings(), load_inventory(), current_user()
    yield from _unmatched_selectors(settings, inventory)
    yield from _unsafe_shared_logins(settings, inventory)
    if not (calendar := existing_calendar(settings)):
        yield Diagnosis(
            "ok",
            "No watcher is running. It protects bookings and runs jobs.",
            remedy=HOW_TO_START_WATCHER,
        )
        return
    with closing(calendar):
        if watcher := calendar.watcher.get(user):
            yield from _examine_running_watcher(calendar, watcher, user)
            return
        owner = user if calendar.name().private else None
    yield Diagnosis(
        "ok",
        "No watcher is running. One started here would have these rights.",
        remedy=HOW_TO_START_WATCHER,
    )
    NotificationSender(settings)  # This raises if the mail settings are invalid.
    permits = block(
        _test_permits(UserConnections(settings.access, lambda: inventory, owner), inventory, user)
    )
    yield from _describe_permits(permits, needed=False)


def _unsafe_shared_logins(settings: ReserveSettings, inventory: Inventory) -> Iterator[Diagnosis]:
    """Warn where a shared login would give every job the watcher's rights over other users."""
    access = settings.access
    shared, sudo = node_ids(access.shared_login, inventory), node_ids(access.sudo, inventory)
    if names := [
        node.name for node in inventory if node.id in shared and (node.local or node.id in sudo)
    ]:
        yield Diagnosis(
            "warning",
            f"Anyone's job on {fold_names(names)} has the watcher's rights over other users.",
            remedy="Allow a shared login neither where it has sudo nor on the watcher's machine.",
        )


def _unmatched_selectors(settings: ReserveSettings, inventory: Inventory) -> Iterator[Diagnosis]:
    for selector in (*settings.access.sudo, *settings.access.shared_login):
        try:
            select(selector, inventory=inventory)
        except InputError as error:
            yield Diagnosis("warning", f"`[reserve.access]`: {error.message}", remedy=error.remedy)


def _examine_running_watcher(
    calendar: Calendar, watcher: Watcher, user: str
) -> Iterator[Diagnosis]:
    where = f"Process {watcher.pid} of {watcher.user} on {watcher.host}"
    schedule = f"every {format_duration(watcher.interval)} since {format_time(watcher.since)}"
    yield Diagnosis("ok", f"{where} has been watching {schedule}.")
    states = calendar.nodes.readings(user)
    if stale := [state.name for state in states if state.stale]:
        yield Diagnosis("warning", f"The watcher has no fresh reading of {fold_names(stale)}.")
    nodes = [state.id for state in states if not state.stale]
    people = calendar.rules.get(user).users
    is_admin = any(person.name == user and person.role == "admin" for person in people)
    others = [person.name for person in people if is_admin and person.name != user]
    for name in (user, *others[: MAX_LOGINS // max(len(nodes), 1)]):
        permits = calendar.watcher.permits(user, nodes, of=name, anew=True)
        yield from _describe_permits(permits, needed=True)
    notices = calendar.notices.list(user, everyone=is_admin)
    last_deliveries = {
        delivery.address: delivery
        for notice in notices
        for delivery in notice.deliveries
        if delivery.channel != "terminal"
    }
    for error in dict.fromkeys(
        delivery.error for delivery in last_deliveries.values() if delivery.error
    ):
        yield Diagnosis("warning", f"A notice was not delivered. {error}")


async def _test_permits(access: UserConnections, inventory: Inventory, user: str) -> list[Permit]:
    async def permit(node: Node) -> Permit | None:
        with suppress(HiveError):  # Core's own check names the nodes that do not answer.
            return await access.permit(node, user)
        return None

    async with access:
        return [result for result in await asyncio.gather(*map(permit, inventory)) if result]


def _describe_permits(permits: Sequence[Permit], *, needed: bool) -> Iterator[Diagnosis]:
    groups = defaultdict(list)
    for permit in permits:
        groups[permit.how, permit.run, permit.warn, permit.kill].append(permit)
    for group in groups.values():
        first, nodes = group[0], fold_names(permit.node for permit in group)
        rights = ", ".join(
            f"{right} {'yes' if getattr(first, right) else 'no'}"
            for right in ("run", "warn", "kill")
        )
        method = f", {_ACCESS_METHODS[first.how]}" if first.warn else ""
        yield Diagnosis(
            "warning" if needed and not first.run else "ok",
            f"{nodes}, for {first.user}{method}: {rights}.",
            remedy=first.problem,
        )


_MAX_CLOCK_SKEW = timedelta(seconds=30)


def examine_server(url: str, settings: ReserveSettings) -> Iterator[Diagnosis]:
    """Check the login, version, encryption, clock and node names of a team's server."""
    from hive.reserve.client.http.accounts import HttpAccounts
    from hive.reserve.client.http.calendar import login_to, transport_for
    from hive.reserve.client.http.nodes import HttpNodes
    from hive.reserve.client.http.transport import own_version

    with closing(transport_for(login_to(url), settings)) as server:
        accounts = HttpAccounts(server)
        me, about = accounts.me(), accounts.server()
        skew = abs(about.now - datetime.now(UTC))
        nodes = HttpNodes(server).refresh(me.name)
    yield Diagnosis("ok", f"{url} runs {about.version}, and knows you as the {me.role} {me.name}.")
    if about.version != own_version():
        remedy = f"If a command fails, install hivectl-reserve=={about.version[:40]}."
        yield Diagnosis("warning", f"This hive is {own_version()}.", remedy=remedy)
    if url.startswith("http:") and not is_loopback(host_of(url)):
        remedy = "Ask its admin for an https:// address."
        yield Diagnosis("warning", "Your token travels without TLS.", remedy=remedy)
    if skew > _MAX_CLOCK_SKEW:
        message = f"The server's clock and this machine's differ by {format_duration(skew)}."
        yield Diagnosis("warning", message, remedy="Switch on time synchronisation on both.")
    if (path := logins_file()).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        remedy = "Run `hive reserve login` again, which replaces the token."
        yield Diagnosis("warning", f"Others may read your token in {path}.", remedy=remedy)
    inventory = load_inventory()
    if hidden := fold_names(node.name for node in nodes if not inventory.by_id(node.id)):
        message = f"Nodes of your own hide the server's {hidden}."
        yield Diagnosis("warning", message, remedy="Give your cluster another name.")
