"""The one place that puts a calendar together. The database's libraries load only when it opens."""

from __future__ import annotations

import getpass
import os
import threading
from typing import TYPE_CHECKING

from hive.reserve.client.logins import logins
from hive.reserve.settings import NO_SERVER, ReserveSettings, reserve_settings

if TYPE_CHECKING:
    from hive.reserve.api.protocol import AnyCalendar
    from hive.reserve.client.http.calendar import RemoteCalendar
    from hive.reserve.service.calendar import Calendar
    from hive.reserve.store.database import Database
    from hive.reserve.watcher.leader import LeaderElector

_is_the_server = threading.Event()


def stay_local() -> None:
    """For the server's own process, whose config may well name it as everyone's server."""
    _is_the_server.set()


def server_in_use(settings: ReserveSettings | None = None) -> str | None:
    """The URL that the config names, or else that of the latest login."""
    if _is_the_server.is_set():
        return None
    named = (settings or reserve_settings()).server
    return None if named == NO_SERVER else named or next(reversed(logins()), None)


def whereabouts() -> str:
    """The settings that say which calendar is in use now, as JSON."""
    settings = reserve_settings()
    fixed = settings.model_copy(update={"server": server_in_use(settings) or NO_SERVER})
    return fixed.model_dump_json(include={"database", "server", "server_ca"})


def open_mine(settings: ReserveSettings | None = None) -> tuple[AnyCalendar, str]:
    """The server's calendar or else the config's, and who this user is in it."""
    settings = settings or reserve_settings()
    return open_server(settings) or (open_calendar(settings), current_user())


def existing_mine(settings: ReserveSettings | None = None) -> tuple[AnyCalendar, str] | None:
    """For callers that must not leave a file behind where there was none."""
    settings = settings or reserve_settings()
    if found := open_server(settings):
        return found
    return (calendar, current_user()) if (calendar := existing_calendar(settings)) else None


def open_server(
    settings: ReserveSettings | None = None, *, anew: bool = False
) -> tuple[RemoteCalendar, str] | None:
    """If one is in use. Now and then, or `anew`, this renews what the inventory has of it."""
    settings = settings or reserve_settings()
    if not (url := server_in_use(settings)):
        return None
    from hive.reserve.client.http.connect import login_to, open_remote

    login = login_to(url)
    return open_remote(login, settings, anew=anew), login.user


def refresh_inventory() -> bool:
    """Before logging in to a server's nodes, which may have moved. Tells whether there is one."""
    if found := open_server(anew=True):
        found[0].close()
    return bool(found)


def open_calendar(settings: ReserveSettings | None = None) -> Calendar:
    """The config's database, whatever server is in use."""
    from hive.reserve.service.calendar import Calendar
    from hive.reserve.service.survey import Fleet
    from hive.reserve.service.watched import WatchedNodes

    settings = settings or reserve_settings()
    database = _open_database(settings)
    nodes, ignored = WatchedNodes(database), settings.ignored_processes
    fleet = Fleet(ignored_processes=ignored, read=nodes.read, read_answering=nodes.read_answering)
    return Calendar(database, fleet)


def open_watcher(settings: ReserveSettings | None = None) -> LeaderElector:
    """Bad settings are refused here. `await open_watcher().run()` watches until it is cancelled."""
    from hive.reserve.watcher.context import Loop, WatcherContext
    from hive.reserve.watcher.enforce.loop import protect_bookings
    from hive.reserve.watcher.jobs.dispatcher import run_jobs
    from hive.reserve.watcher.leader import LeaderElector
    from hive.reserve.watcher.monitor import permits, poller, recorder
    from hive.reserve.watcher.notify.sender import NotificationSender
    from hive.reserve.watcher.runs import supervise_runs

    settings = settings or reserve_settings()
    duties: list[Loop] = [
        poller.poll_nodes,
        poller.list_silent_nodes,
        poller.close_idle_connections,
        recorder.record_readings,
        recorder.age_history,
        permits.answer_questions,
        protect_bookings,
        run_jobs,
        supervise_runs,
        NotificationSender(settings).deliver_notices,
    ]
    return LeaderElector(WatcherContext(settings, _open_database(settings), current_user()), duties)


def _open_database(settings: ReserveSettings) -> Database:
    from hive.reserve.store.database import Database

    private = settings.database is None
    return Database(settings.place, private=private, timeout=settings.database_timeout)


def existing_calendar(settings: ReserveSettings | None = None) -> Calendar | None:
    settings = settings or reserve_settings()
    place = settings.place
    return open_calendar(settings) if isinstance(place, str) or place.exists() else None


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return str(os.getuid())
