"""Opens calendars and watchers from the settings. Database libraries load only when one opens."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hive.core import Node
from hive.reserve.client.logins import logins
from hive.reserve.settings import NO_SERVER, ReserveSettings, current_user, reserve_settings

if TYPE_CHECKING:
    from hive.reserve.api.protocol import Calendar
    from hive.reserve.client.http.calendar import HttpCalendar
    from hive.reserve.client.library import Client
    from hive.reserve.service.calendar import LocalCalendar
    from hive.reserve.store.database import Database
    from hive.reserve.watcher.leader import LeaderElector

_is_the_server = threading.Event()


def mark_as_server() -> None:
    """Make this process use the database directly, even if its config names a server.

    The server calls this, since the machine's config may name it as everyone's server.
    """
    _is_the_server.set()


def server_in_use(settings: ReserveSettings | None = None) -> str | None:
    """Return the server's URL from the config or else the latest login, if there is one."""
    if _is_the_server.is_set():
        return None
    named = (settings or reserve_settings()).server
    return None if named == NO_SERVER else named or next(reversed(logins()), None)


def calendar_settings_json() -> str:
    """Return the settings that identify the calendar in use, as JSON."""
    settings = reserve_settings()
    fixed = settings.model_copy(update={"server": server_in_use(settings) or NO_SERVER})
    return fixed.model_dump_json(include={"database", "server", "server_ca"})


def open_user_calendar(settings: ReserveSettings | None = None) -> tuple[Calendar, str]:
    """Open the server's calendar or else the configured one, and return it with the user's name."""
    settings = settings or reserve_settings()
    return open_server(settings) or (open_calendar(settings), current_user())


def existing_user_calendar(settings: ReserveSettings | None = None) -> tuple[Calendar, str] | None:
    """Open the calendar like `open_user_calendar`, but return None rather than create a file."""
    settings = settings or reserve_settings()
    if opened := open_server(settings):
        return opened
    return (calendar, current_user()) if (calendar := existing_calendar(settings)) else None


def open_server(
    settings: ReserveSettings | None = None, *, anew: bool = False
) -> tuple[HttpCalendar, str] | None:
    """Return the server's calendar and the user's name there, or None if no server is in use.

    This also refreshes the cached list of the server's nodes if it is old, or if `anew` is set.
    """
    settings = settings or reserve_settings()
    if not (url := server_in_use(settings)):
        return None
    from hive.reserve.client.http.calendar import login_to, open_remote

    login = login_to(url)
    return open_remote(login, settings, anew=anew), login.user


def refresh_inventory() -> bool:
    """Refresh the cached list of the server's nodes, and return whether a server is in use.

    Call it before logging in to those nodes, since their addresses may have changed.
    """
    if opened := open_server(anew=True):
        opened[0].close()
    return bool(opened)


def open_calendar(settings: ReserveSettings | None = None) -> LocalCalendar:
    """Open the configured database directly, even if a server is in use."""
    from hive.reserve.service.calendar import LocalCalendar
    from hive.reserve.service.nodes.fleet import Fleet
    from hive.reserve.service.nodes.readings import WatchedNodes

    settings = settings or reserve_settings()
    database = _open_database(settings)
    nodes, ignored = WatchedNodes(database), settings.ignored_processes
    fleet = Fleet(ignored_processes=ignored, read=nodes.read, read_answering=nodes.read_answering)
    return LocalCalendar(database, fleet)


def open_watcher(settings: ReserveSettings | None = None) -> LeaderElector:
    """Build a watcher with all its loops, or raise `InputError` if its settings are invalid.

    `await open_watcher().run()` runs it until it is cancelled.
    """
    from hive.reserve.service.watcher.session import WatcherSession
    from hive.reserve.watcher import monitor
    from hive.reserve.watcher.context import Loop, WatcherContext
    from hive.reserve.watcher.enforce.loop import protect_bookings
    from hive.reserve.watcher.jobs.dispatcher import run_jobs
    from hive.reserve.watcher.leader import LeaderElector
    from hive.reserve.watcher.notify.sender import NotificationSender
    from hive.reserve.watcher.runs import supervise_runs

    settings = settings or reserve_settings()
    loops: list[Loop] = [
        monitor.poll_nodes,
        monitor.list_silent_nodes,
        monitor.close_idle_connections,
        monitor.save_readings,
        monitor.age_history,
        monitor.answer_questions,
        protect_bookings,
        run_jobs,
        supervise_runs,
        NotificationSender(settings).deliver_notices,
    ]
    return LeaderElector(
        WatcherContext(settings, WatcherSession(_open_database(settings)), current_user()), loops
    )


def _open_database(settings: ReserveSettings) -> Database:
    from hive.reserve.store.database import Database

    private = settings.database is None
    return Database(settings.place, private=private, timeout=settings.database_timeout)


def existing_calendar(settings: ReserveSettings | None = None) -> LocalCalendar | None:
    """Open the configured database, or return None if it is a file that does not exist yet."""
    settings = settings or reserve_settings()
    place = settings.place
    return open_calendar(settings) if isinstance(place, str) or place.exists() else None


def connect() -> Client:
    """Open the configured calendar, or that of the server that you are logged in to.

    Returns:
        A client that acts as the current user.

    Raises:
        InputError: The config is invalid.
        RefusedError: The config names a server that you are not logged in to.
        HiveError: The calendar cannot be opened.
    """
    from hive.reserve.client.library import Client

    return Client(*open_user_calendar())


def server_nodes(url: str) -> list[Node]:
    """Return a server's nodes from the cache, without asking the server."""
    from hive.reserve.client.logins import cached_nodes

    return cached_nodes(url, current_user())


def listed_by(url: str, nodes: Iterable[Node]) -> list[Node]:
    """Return those of the nodes that the server has.

    It uses the cache, so that a server that is down does not delay the teardown of other nodes.
    """
    listed = {node.id for node in server_nodes(url)}
    return [node for node in nodes if node.id in listed]
