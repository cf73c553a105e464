"""Runs the watcher and the server for `hive reserve serve`."""

from __future__ import annotations

import asyncio
import logging
import signal
from collections.abc import Mapping
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hive.core import HiveError, plural, validate
from hive.core.cli import note, print_line
from hive.reserve.cli.views.sentences import calendar_name
from hive.reserve.domain.accounts import link_to
from hive.reserve.settings import ServeSettings, current_user, reserve_settings
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.leader import LeaderElector
from hive.reserve.wiring import mark_as_server, open_calendar, open_watcher

if TYPE_CHECKING:
    from hive.reserve.server.runner import Server

_SERVER_EXTRA_MODULES = ("argon2", "fastapi", "prometheus_client", "uvicorn")

log = logging.getLogger("hive")


def watch_until_stopped() -> None:
    """Run the watcher without a server until SIGINT or SIGTERM arrives."""
    mark_as_server()
    elector = open_watcher()
    note(calendar_name(elector.watch.session.name))
    _run(elector, None)


def serve_until_stopped(options: Mapping[str, object]) -> None:
    """Run the server and the watcher until SIGINT or SIGTERM arrives.

    `options` override the keys of `[reserve.serve]`.
    """
    if not all(map(find_spec, _SERVER_EXTRA_MODULES)):
        raise HiveError(
            "The API and the web app need the extra `server`.",
            remedy="Install 'hivectl-reserve[server]', or add --watch-only.",
        )
    from hive.reserve.server.runner import Server

    mark_as_server()
    elector = open_watcher()
    server = Server(elector.watch, _override_settings(elector.watch.settings.serve, options))
    _announce_server(server, elector.watch)
    _run(elector, server)


def print_invitation(name: str, options: Mapping[str, object]) -> None:
    """Print a link that sets a user's password, working directly on the database."""
    mark_as_server()
    serve = _override_settings(reserve_settings().serve, options)
    with closing(open_calendar()) as calendar:
        issued = calendar.accounts.recover(current_user(), name)
    print_line(link_to(serve.url or serve.url_on(serve.port), issued.kind, issued.secret))


def _override_settings(settings: ServeSettings, options: Mapping[str, object]) -> ServeSettings:
    values = settings.model_dump(exclude_unset=True) | dict(options)
    return validate(ServeSettings, values, source="The options")


def _announce_server(server: Server, watch: WatcherContext) -> None:
    database, listener = watch.session.name, server.listener
    proxy_suffix = f", as {server.url}" if server.url != listener.url else ""
    note(f"Serving the calendar {database.location} at {listener.url}{proxy_suffix}")
    if listener.is_in_clear:
        log.warning("Passwords reach this port unencrypted. Add --tls-certificate, or a proxy.")
    if not database.private and not isinstance(watch.settings.place, str):
        message = "Whoever can open %s can read every job, or act as anyone. Give it mode 0600."
        log.warning(message, database.location)
    if link := server.setup_link():
        note(f"Set up the admin with this link, which works once: {link}")


def _run(elector: LeaderElector, server: Server | None) -> None:
    asyncio.run(_until_signalled(elector, server))
    note("Stopped watching. Jobs that are running go on.")


async def _until_signalled(elector: LeaderElector, server: Server | None) -> None:
    running = asyncio.create_task(_serve(elector, server))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with suppress(asyncio.CancelledError):
        await running


async def _serve(elector: LeaderElector, server: Server | None) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(elector.run(lambda: _announce_watcher(elector.watch)))
        if server:
            tasks.create_task(server.run())


def _announce_watcher(watch: WatcherContext) -> None:
    protect = watch.settings.protect
    steps = {
        "ends intruders' processes": protect.kill,
        "releases idle bookings": protect.release_idle,
        "moves bookings off failed GPUs": protect.move_bookings,
    }
    actions = ", ".join(step for step, is_on in steps.items() if is_on) or "only warns"
    nodes = plural(len(watch.inventory), "node")
    note(f"Watching {nodes} every {watch.interval:g} s. It {actions}.")
