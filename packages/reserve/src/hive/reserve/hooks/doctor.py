"""Reserve's part of `hive doctor`. Nothing here creates a calendar or a key."""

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
from hive.reserve.service.watcher.service import START_ONE
from hive.reserve.settings import ReserveSettings, current_user, reserve_settings
from hive.reserve.watcher.access import UserConnections, node_ids
from hive.reserve.watcher.notify.sender import NotificationSender
from hive.reserve.wiring import existing_calendar, open_server, server_in_use

MOST_LOGINS = 128
"""To try on behalf of other users, for an admin."""

_WAYS = {
    "login": "under its own login",
    "key": "with its key",
    "sudo": "by sudo",
    "shared": "under the shared login",
    None: "as root",
}


def examine_calendar() -> Iterator[Diagnosis]:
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
    return _of_servers_watcher() if server_in_use() else _of_own_watcher()


def _of_servers_watcher() -> Iterator[Diagnosis]:
    try:
        found = open_server()
        assert found
        with closing(found[0]) as calendar:
            if watcher := calendar.watcher.get(found[1]):
                yield from _of_running(calendar, watcher, found[1])
            else:
                yield Diagnosis("warning", "The server has none, so no job starts.")
    except HiveError as error:  # The calendar's check gives the remedy.
        yield Diagnosis("warning", f"The server's cannot be asked. {error.message}")


def _of_own_watcher() -> Iterator[Diagnosis]:
    settings, inventory, user = reserve_settings(), load_inventory(), current_user()
    yield from _unmatched_selectors(settings, inventory)
    yield from _open_doors(settings, inventory)
    if not (calendar := existing_calendar(settings)):
        yield Diagnosis(
            "ok", "None is running. It protects bookings and runs jobs.", remedy=START_ONE
        )
        return
    with closing(calendar):
        if watcher := calendar.watcher.get(user):
            yield from _of_running(calendar, watcher, user)
            return
        owner = user if calendar.name().private else None
    yield Diagnosis(
        "ok", "None is running, so these are the rights of one started here.", remedy=START_ONE
    )
    NotificationSender(settings)
    permits = block(
        _try_from_here(UserConnections(settings.access, lambda: inventory, owner), inventory, user)
    )
    yield from _permits(permits, needed=False)


def _open_doors(settings: ReserveSettings, inventory: Inventory) -> Iterator[Diagnosis]:
    """Jobs under a shared login can do all that the login can."""
    access = settings.access
    shared, sudo = node_ids(access.shared_login, inventory), node_ids(access.sudo, inventory)
    if names := [n.name for n in inventory if n.id in shared and (n.local or n.id in sudo)]:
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


def _of_running(calendar: Calendar, watcher: Watcher, user: str) -> Iterator[Diagnosis]:
    where = f"Process {watcher.pid} of {watcher.user} on {watcher.host}"
    beat = f"every {format_duration(watcher.interval)} since {format_time(watcher.since)}"
    yield Diagnosis("ok", f"{where} has been watching {beat}.")
    states = calendar.nodes.readings(user)
    if stale := [state.name for state in states if state.stale]:
        yield Diagnosis("warning", f"It has no fresh reading of {fold_names(stale)}.")
    nodes = [state.id for state in states if not state.stale]
    people = calendar.rules.get(user).users
    is_admin = any(one.name == user and one.role == "admin" for one in people)
    others = [one.name for one in people if is_admin and one.name != user]
    for name in (user, *others[: MOST_LOGINS // max(len(nodes), 1)]):
        permits = calendar.watcher.permits(user, nodes, of=name, anew=True)
        yield from _permits(permits, needed=True)
    notices = calendar.notices.list(user, everyone=is_admin)
    last = {
        way.address: way for one in notices for way in one.deliveries if way.channel != "terminal"
    }
    for error in dict.fromkeys(way.error for way in last.values() if way.error):
        yield Diagnosis("warning", f"A notice was not delivered. {error}")


async def _try_from_here(access: UserConnections, inventory: Inventory, user: str) -> list[Permit]:
    async def permit(node: Node) -> Permit | None:
        with suppress(HiveError):  # Core's own check names the nodes that do not answer.
            return await access.permit(node, user)
        return None

    async with access:
        return [one for one in await asyncio.gather(*map(permit, inventory)) if one]


def _permits(permits: Sequence[Permit], *, needed: bool) -> Iterator[Diagnosis]:
    alike = defaultdict(list)
    for permit in permits:
        alike[permit.how, permit.run, permit.warn, permit.kill].append(permit)
    for same in alike.values():
        first, nodes = same[0], fold_names(permit.node for permit in same)
        rights = ", ".join(
            f"{right} {'yes' if getattr(first, right) else 'no'}"
            for right in ("run", "warn", "kill")
        )
        way = f", {_WAYS[first.how]}" if first.warn else ""
        yield Diagnosis(
            "warning" if needed and not first.run else "ok",
            f"{nodes}, for {first.user}{way}: {rights}.",
            remedy=first.problem,
        )


_MOST_SKEW = timedelta(seconds=30)


def examine_server(url: str, settings: ReserveSettings) -> Iterator[Diagnosis]:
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
    if skew > _MOST_SKEW:
        message = f"Its clock and this machine's differ by {format_duration(skew)}."
        yield Diagnosis("warning", message, remedy="Switch on time synchronisation on both.")
    if (path := logins_file()).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        remedy = "Run `hive reserve login` again, which replaces the token."
        yield Diagnosis("warning", f"Others may read your token in {path}.", remedy=remedy)
    inventory = load_inventory()
    if hidden := fold_names(node.name for node in nodes if not inventory.by_id(node.id)):
        message = f"Nodes of your own hide the server's {hidden}."
        yield Diagnosis("warning", message, remedy="Give your cluster another name.")
