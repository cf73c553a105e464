"""Runs the server beside a watcher: its calendar, its port with or without TLS, and uvicorn."""

import asyncio
import errno
import ipaddress
import logging
import socket
import ssl
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial

import anyio.to_thread
import uvicorn
from starlette.types import ASGIApp

from hive.core import HiveError, InputError, Inventory, block, load_inventory
from hive.reserve.domain.accounts import link_to
from hive.reserve.server.app import create_app
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.nodes.readings import WatchedNodes
from hive.reserve.settings import ServeSettings
from hive.reserve.watcher.access import UserConnections
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.monitor import IDLE_CONNECTIONS_S

THREADS = 128
"""This many requests are worked on at once. A slow one mostly waits for a node."""
SHUTDOWN_GRACE_S = 10
"""How long the requests in progress get to finish when the server is stopped."""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Install no signal handlers."""
        yield  # The caller of `Listener.run` handles signals.


class Listener:
    """Serves an application with uvicorn.

    It binds its port at once, so that a port in use is reported before anything else starts.
    """

    def __init__(self, app: ASGIApp, settings: ServeSettings) -> None:
        self._settings = settings
        self._uvicorn = _Uvicorn(_configure(app, settings))
        self._socket = _listen(settings.host, settings.port)

    @property
    def url(self) -> str:
        """Return the address that it listens on, with the port that was actually bound."""
        return self._settings.url_on(self._socket.getsockname()[1])

    @property
    def is_in_clear(self) -> bool:
        """Return whether passwords could cross a network unencrypted."""
        address = ipaddress.ip_address(self._socket.getsockname()[0])
        return not (address.is_loopback or self._settings.tls_certificate)

    async def run(self) -> None:
        """Serve until cancelled, and then let the requests in progress finish."""
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        serving = asyncio.create_task(self._uvicorn.serve([self._socket]))
        try:
            await asyncio.shield(serving)
        finally:
            self._uvicorn.should_exit = True
            await serving


def _configure(app: ASGIApp, settings: ServeSettings) -> uvicorn.Config:
    certificate, key = settings.tls_certificate, settings.tls_key
    if key and not certificate:
        raise InputError("A TLS key needs its certificate.", remedy="Add --tls-certificate FILE.")
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,  # A feed's address is a secret.
        server_header=False,
        forwarded_allow_ips=list(settings.trusted_proxies),
        timeout_keep_alive=30,
        timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_keyfile_password=" ",  # Otherwise OpenSSL would prompt for one.
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
    )
    try:
        config.load()
    except OSError as error:
        files = " and ".join(str(path) for path in (certificate, key) if path)
        unreadable = not isinstance(error, ssl.SSLError)
        cause = error.strerror if unreadable else "that is not a certificate with its key"
        raise InputError(
            f"Cannot use {files} for TLS: {cause}.",
            remedy="Both must be in PEM, and the key without a passphrase.",
        ) from error
    return config


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        plain = socket.create_server(
            address, family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        raise _cannot_listen(host, port, error) from error
    # asyncio switches off Nagle's delay of small answers only if the socket names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, plain.detach())


def _cannot_listen(host: str, port: int, error: Exception) -> HiveError:
    number = getattr(error, "errno", None)
    if number == errno.EADDRINUSE:
        return HiveError(f"Port {port} of {host} is in use.", remedy="Choose another with --port.")
    if number == errno.EACCES:
        return HiveError(f"Only root can listen on port {port}.", remedy="Use one above 1023.")
    return InputError(
        f"Cannot listen on {host}, which is no address of this machine.",
        remedy="--host 0.0.0.0 listens on all of them.",
    )


INVENTORY_LASTS_S = 1.0
PUBLISHED_EVERY_S = 5.0


class Server:
    """The team server, which shares its database and its process with a watcher."""

    def __init__(self, watch: WatcherContext, serve: ServeSettings) -> None:
        settings, inventory = watch.settings.model_copy(update={"serve": serve}), RecentInventory()
        nodes = WatchedNodes(watch.session.database)
        fleet = Fleet(
            ignored_processes=settings.ignored_processes,
            inventory=inventory,
            read=nodes.read,
            read_answering=nodes.read_answering,
        )
        # Logs are read as their user, in the way that the watcher starts their jobs.
        self._access = UserConnections(settings.access, inventory, watch.access.owner)
        self._calendar = LocalCalendar(watch.session.database, fleet, self._access)
        self._watch = watch
        self._publish()
        self.listener = Listener(create_app(self._calendar, settings, watch.health), serve)
        self.url = serve.url or self.listener.url

    def setup_link(self) -> str | None:
        """Return the link that creates the first admin, or None if setup is done."""
        token = self._calendar.accounts.setup_token()
        return token and link_to(self.url, "setup", token)

    async def run(self) -> None:
        """Serve, and keep the registered nodes published, until cancelled."""
        closing_idle = asyncio.create_task(self._close_idle_connections())
        publishing = asyncio.create_task(
            self._watch.repeat(partial(asyncio.to_thread, self._publish), every=PUBLISHED_EVERY_S)
        )
        try:
            await self.listener.run()
        finally:
            closing_idle.cancel()
            publishing.cancel()
            await asyncio.to_thread(self._calendar.jobs.close)

    def _publish(self) -> None:
        self._calendar.nodes.publish_registered(key=self._watch.settings.access.key_file)

    async def _close_idle_connections(self) -> None:
        async def close_idle() -> None:
            self._access.close_idle()

        while True:
            await asyncio.sleep(IDLE_CONNECTIONS_S)
            await asyncio.to_thread(block, close_idle())  # It needs the connections' loop.


class RecentInventory:
    """Caches the inventory for a second, because loading it costs more than a booking does.

    It returns the same object for as long as the nodes stay the same.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inventory, self._loaded_at = load_inventory(), time.monotonic()

    def __call__(self) -> Inventory:
        """Return the inventory, and reload it first if the cached one is too old."""
        with self._lock:
            if time.monotonic() - self._loaded_at > INVENTORY_LASTS_S:
                with suppress(HiveError):  # The watcher reports a broken config.
                    if list(loaded := load_inventory()) != list(self._inventory):
                        self._inventory = loaded
                self._loaded_at = time.monotonic()
            return self._inventory
