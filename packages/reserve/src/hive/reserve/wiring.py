"""The one place that puts a calendar together. The database's libraries load only when it opens."""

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
    """For the server's own process, whose config may well name it as everyone's server."""
    _is_the_server.set()


def server_in_use(settings: ReserveSettings | None = None) -> str | None:
    """The URL that the config names, or else that of the latest login."""
    if _is_the_server.is_set():
        return None
    named = (settings or reserve_settings()).server
    return None if named == NO_SERVER else named or next(reversed(logins()), None)


def calendar_settings_json() -> str:
    """The settings that say which calendar is in use now, as JSON."""
    settings = reserve_settings()
    fixed = settings.model_copy(update={"server": server_in_use(settings) or NO_SERVER})
    return fixed.model_dump_json(include={"database", "server", "server_ca"})


def open_user_calendar(settings: ReserveSettings | None = None) -> tuple[Calendar, str]:
    """The server's calendar or else the config's, and who this user is in it."""
    settings = settings or reserve_settings()
    return open_server(settings) or (open_calendar(settings), current_user())


def existing_user_calendar(settings: ReserveSettings | None = None) -> tuple[Calendar, str] | None:
    """For callers that must not leave a file behind where there was none."""
    settings = settings or reserve_settings()
    if found := open_server(settings):
        return found
    return (calendar, current_user()) if (calendar := existing_calendar(settings)) else None


def open_server(
    settings: ReserveSettings | None = None, *, anew: bool = False
) -> tuple[HttpCalendar, str] | None:
    """If one is in use. Now and then, or `anew`, this renews what the inventory has of it."""
    settings = settings or reserve_settings()
    if not (url := server_in_use(settings)):
        return None
    from hive.reserve.client.http.calendar import login_to, open_remote

    login = login_to(url)
    return open_remote(login, settings, anew=anew), login.user


def refresh_inventory() -> bool:
    """Before logging in to a server's nodes, which may have moved. Tells whether there is one."""
    if found := open_server(anew=True):
        found[0].close()
    return bool(found)


def open_calendar(settings: ReserveSettings | None = None) -> LocalCalendar:
    """The config's database, whatever server is in use."""
    from hive.reserve.service.calendar import LocalCalendar
    from hive.reserve.service.nodes.fleet import Fleet
    from hive.reserve.service.nodes.readings import WatchedNodes

    settings = settings or reserve_settings()
    database = _open_database(settings)
    nodes, ignored = WatchedNodes(database), settings.ignored_processes
    fleet = Fleet(ignored_processes=ignored, read=nodes.read, read_answering=nodes.read_answering)
    return LocalCalendar(database, fleet)


def open_watcher(settings: ReserveSettings | None = None) -> LeaderElector:
    """Bad settings are refused here. `await open_watcher().run()` watches until it is cancelled."""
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
    settings = settings or reserve_settings()
    place = settings.place
    return open_calendar(settings) if isinstance(place, str) or place.exists() else None


def connect() -> Client:
    """Open the calendar that the config names, or that of the server you are logged in to."""
    from hive.reserve.client.library import Client

    return Client(*open_user_calendar())


def server_nodes(url: str) -> list[Node]:
    """Return a server's nodes from the cache, without asking the server."""
    from hive.reserve.client.logins import cached_nodes

    return cached_nodes(url, current_user())


def listed_by(url: str, nodes: Iterable[Node]) -> list[Node]:
    """Return those of the nodes that the server has.

    It goes by the cache, so that a server that is down delays no other node's teardown.
    """
    listed = {node.id for node in server_nodes(url)}
    return [node for node in nodes if node.id in listed]
