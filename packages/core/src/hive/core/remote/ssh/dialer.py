"""Makes SSH connections, hop by hop, so that every hop's host key is checked."""

import asyncio
import errno
import os
import random
import resource
import socket
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import asyncssh
from asyncssh import SSHClientConnection, SSHKey, SSHKeyPair

from hive.core.domain.nodes import Node
from hive.core.errors import HostKeyError, InputError, NodeError, UnreachableError
from hive.core.remote.ssh.host_keys import HostKeys, KnownKeys, authority_algorithms
from hive.core.remote.ssh.keyring import Keyring
from hive.core.remote.ssh.reachability import FAIL_FAST_S, Reachability
from hive.core.remote.ssh.routes import KEEPALIVE_COUNT, Route, Router
from hive.core.remote.ssh.sockets import open_socket
from hive.core.ssh_config.local_machine import LocalCommands

# sshd's default MaxStartups drops some logins once ten are under way.
_MAX_CONCURRENT_LOGINS = 8
_RETRIES_WHEN_DROPPED = 3
_DROPPED = (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError)
_SECOND_FACTOR_TIMEOUT_S = 120
_OPEN_FILES = 10_240
_CONNECT_ERRNOS = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN)


class _Client(asyncssh.SSHClient):
    """Validates host keys itself, instead of giving the known ones to asyncssh.

    asyncssh would offer only the algorithms of those keys. A key of another type would then fail
    the handshake, instead of being reported as a changed key.
    """

    def __init__(self, known: KnownKeys, reachability: Reachability, *, pin_new: bool) -> None:
        self.unknown_key: SSHKey | None = None
        self.heard_at = 0.0
        self._reachability = reachability
        self._known = known
        self._accept_unknown = pin_new and not known.keys

    def connection_made(self, conn: SSHClientConnection) -> None:
        """Note the time of all data that arrives, for which asyncssh has no callback."""
        receive = conn.data_received

        def data_received(data: bytes, datatype: int | None = None) -> None:
            self.heard_at = time.monotonic()
            self._reachability.record_answer()
            receive(data, datatype)

        conn.data_received = data_received  # type: ignore[method-assign]

    def validate_host_public_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        if key in self._known.keys:
            return True
        # A later key exchange on the same connection must bring the same key.
        self.unknown_key = self.unknown_key or key
        known_by_name = not self._known.keys and key in self._known.keys_of_port_22
        return (self._accept_unknown or known_by_name) and key == self.unknown_key

    def validate_host_ca_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        return key in self._known.authorities


class Dialer:
    """Opens SSH connections, and shares keys, known hosts and jump hosts between them."""

    def __init__(self) -> None:
        self._commands = LocalCommands()
        self._router = Router(self._commands)
        self._latest_routes: dict[str, Route] = {}
        self._host_keys = HostKeys(self._commands)
        self._keyring = Keyring()
        self._logins = defaultdict[object, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_MAX_CONCURRENT_LOGINS)
        )
        self._servers = defaultdict[object, Reachability](Reachability)
        self._dials: set[asyncio.Task[SSHClientConnection]] = set()
        self._clients = WeakKeyDictionary[SSHClientConnection, _Client]()
        self._jump_hosts: dict[Route, asyncio.Task[SSHClientConnection]] = {}
        self._first_system_jumps: dict[str, asyncio.Event] = {}
        self._links: list[SSHClientConnection] = []
        self._proxies: list[asyncio.subprocess.Process] = []
        _allow_many_sockets()

    @property
    def link_count(self) -> int:
        """The number of SSH connections in use, and at least 1."""
        return max(len(self._links), 1)

    async def route(self, node: Node, login: str | None) -> Route:
        """Work out how to reach a node with the current settings."""
        try:
            route = self._latest_routes[node.id] = await self._router.route(node, login)
        except InputError as error:
            if node.id not in self._latest_routes:
                raise
            # A config was broken by an edit. A run that is reconnecting must keep trying.
            message = f"Cannot reach {node.name}. {error.message}"
            raise NodeError(message, remedy=error.remedy) from error
        return route

    def reachability(self, route: Route) -> Reachability:
        """Return the record of whether the route's SSH server has been answering."""
        return self._servers[_server_of(route)]

    def tolerate_silence(self, seconds: float) -> None:
        """Let every open connection, including those to jump hosts, stay silent this long."""
        for link in self._links:
            link.set_keepalive(seconds / (KEEPALIVE_COUNT + 1), KEEPALIVE_COUNT)

    def silent_for(self, node: Node) -> float:
        """Return the seconds for which the node, or a jump host before it, has owed an answer."""
        route, seconds = self._latest_routes.get(node.id), 0.0
        while route:
            seconds = max(seconds, self.reachability(route).silent_for)
            route = route.via
        return seconds

    def heard_at(self, link: SSHClientConnection) -> float:
        """Return when data last arrived on the link, by `time.monotonic`."""
        return self._clients[link].heard_at

    def start_dial(self, route: Route) -> asyncio.Task[SSHClientConnection]:
        """Start a dial that several callers can wait for, and that outlasts any of them."""

        def forget(task: asyncio.Task[SSHClientConnection]) -> None:
            self._dials.discard(task)
            if not task.cancelled():
                task.exception()  # Everyone may have stopped waiting for it.

        self._dials.add(task := asyncio.create_task(self._dial_in_turn(route)))
        task.add_done_callback(forget)
        return task

    async def wait_briefly(self, dial: asyncio.Task[SSHClientConnection], route: Route) -> None:
        """Wait briefly for a dial, and raise if it failed or its server is known to be silent.

        The wait is long enough to hear from a server that has come back.
        """
        await asyncio.wait([dial], timeout=FAIL_FAST_S)
        if dial.cancelled():
            raise NodeError(f"The connection to {route.name} was closed.")
        if dial.done():
            dial.result()
        elif failure := self.reachability(route).failure:
            raise _unreachable(route, failure)

    async def _dial_in_turn(self, route: Route) -> SSHClientConnection:
        if not route.system_jump:
            return await self._dial(route)
        # The first login may ask for a code. The others wait for it, and ssh can then share it.
        if first := self._first_system_jumps.get(route.system_jump):
            await first.wait()
            return await self._dial(route)
        first = self._first_system_jumps[route.system_jump] = asyncio.Event()
        try:
            return await self._dial(replace(route, timeout_s=_SECOND_FACTOR_TIMEOUT_S))
        finally:
            first.set()

    async def _dial(self, route: Route) -> SSHClientConnection:
        via = await self._jump_host(route.via, route) if route.via else None
        keys = await self._keyring.keys(route.identity)
        refused: list[SSHKeyPair] = []
        while True:
            try:
                async with self._logins[route.system_jump or (route.via, route.host, route.port)]:
                    return await self._log_in_with_retries(route, via, keys)
            except (asyncssh.Error, OSError, ValueError) as error:
                if not _is_refusal(error):
                    raise _unreachable(route, error) from error
                refused += keys
                if not (keys := await self._keyring.unlock(route.identity, refused)):
                    raise self._refusal(route, error) from error

    async def _jump_host(self, route: Route, destination: Route) -> SSHClientConnection:
        """Return the connection to a jump host, which all the nodes behind it share."""
        task = self._jump_hosts.get(route)
        if task is None or (task.done() and (task.exception() or task.result().is_closed())):
            task = self._jump_hosts[route] = self.start_dial(route)
        try:
            while not task.done():
                await self.wait_briefly(task, route)
            return task.result()
        except NodeError as error:
            message = f"Cannot reach {destination.name} through its jump host. {error.message}"
            raise type(error)(message, remedy=error.remedy) from error

    async def _log_in_with_retries(
        self, route: Route, via: SSHClientConnection | None, keys: list[SSHKeyPair]
    ) -> SSHClientConnection:
        """Log in, retrying if the server hangs up, as it does when MaxStartups is exceeded."""
        reachability, began = self.reachability(route), time.monotonic()
        reachability.expect_answer(route.timeout_s)
        try:
            async with asyncio.timeout(route.timeout_s):
                try:
                    return await self._log_in(route, via, keys)
                except _DROPPED:
                    if route.proxy:
                        raise
                return await _retry_dropped(partial(self._log_in, route, via, keys))
        except (asyncssh.Error, OSError) as error:
            reachability.record_failure(error, after_s=time.monotonic() - began)
            raise

    async def _log_in(
        self, route: Route, via: SSHClientConnection | None, keys: list[SSHKeyPair]
    ) -> SSHClientConnection:
        known = await self._host_keys.known(route)
        algorithms: dict[str, Any] = {
            "server_host_key_algs": known.algorithms(route),
            "ca_signature_algs": authority_algorithms(route),
        }
        client = _Client(known, self.reachability(route), pin_new=route.trust.pin_new)
        sock = None
        if route.proxy:
            sock = await self._start_proxy(route.proxy)
        elif not via:
            sock = await open_socket(
                route.host, route.port, family=route.family, sources=route.sources
            )
        try:
            link = await asyncssh.connect(
                route.host,
                route.port,
                tunnel=via,
                sock=sock,
                client_factory=lambda: client,
                client_keys=keys or None,
                known_hosts=([], [], known.revoked),
                **_options(route) | algorithms,
            )
        except BaseException as error:
            if sock:
                sock.close()
            if isinstance(error, asyncssh.HostKeyNotVerifiable):
                raise self._host_keys.refusal(
                    route, client.unknown_key, is_known=bool(known.keys)
                ) from error
            raise
        self._clients[link] = client
        self._links = [*(kept for kept in self._links if not kept.is_closed()), link]
        try:
            self._accept_host_key(route, link, client)
        except HostKeyError:
            link.close()
            raise
        return link

    def _accept_host_key(self, route: Route, link: SSHClientConnection, client: _Client) -> None:
        """Make the checks that need the finished handshake, and pin the key if it is new."""
        if key := link.get_server_host_key():
            peer = None if route.proxy or route.via else link.get_extra_info("peername")
            self._host_keys.check(route, key, peer and peer[0])
        if client.unknown_key:
            self._host_keys.pin(route, client.unknown_key)

    async def _start_proxy(self, command: tuple[str, ...]) -> socket.socket:
        """Start a ProxyCommand on a socket pair. asyncssh would mix its stderr into the traffic."""
        client_end, proxy_end = socket.socketpair()
        with proxy_end:
            self._proxies.append(
                await asyncio.create_subprocess_exec(
                    *command, stdin=proxy_end.fileno(), stdout=proxy_end.fileno()
                )
            )
        return client_end

    def _refusal(self, route: Route, error: Exception) -> NodeError:
        remedy = "Authorise your public key there, or set `user` and `key` under [ssh]."
        if not isinstance(error, asyncssh.PermissionDenied):
            remedy = "Your agent has more keys than the server will try. Set `key` under [ssh]."
        return NodeError(
            f"{route.name} refused the login of {route.user}.",
            remedy=self._keyring.trouble(route.identity) or remedy,
        )

    async def close(self) -> None:
        """Cancel all dials, and close every connection, proxy command and agent."""
        for task in self._dials:
            task.cancel()
        await asyncio.gather(*self._dials, return_exceptions=True)
        await self._commands.close()
        self._jump_hosts.clear()
        for link in reversed(self._links):
            link.close()
        await asyncio.gather(*map(_wait_closed, self._links), *map(_wait_for_exit, self._proxies))
        self._keyring.close()


async def _retry_dropped(
    log_in: Callable[[], Awaitable[SSHClientConnection]],
) -> SSHClientConnection:
    """Repeat a login that the server has dropped once, with exponential backoff and jitter."""
    import tenacity  # A login that succeeds at once should not wait for this import.

    await asyncio.sleep(random.uniform(0.05, 0.2))
    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(_DROPPED),
        stop=tenacity.stop_after_attempt(_RETRIES_WHEN_DROPPED),
        wait=tenacity.wait_exponential(0.1) + tenacity.wait_random_exponential(0.3),
        reraise=True,
    )(log_in)


def _server_of(route: Route) -> object:
    """Return a key that is the same for every login to one server."""
    return route.host, route.port, route.proxy, route.via and _server_of(route.via)


def _options(route: Route) -> dict[str, Any]:
    return {
        "username": route.user,
        "config": None,
        "agent_path": None,
        "agent_forwarding": route.forwarded_agent or False,
        "host_key_alias": route.trust.alias,
        "preferred_auth": "publickey",
        "gss_host": None,
        "x509_trusted_certs": None,
        "keepalive_interval": route.keepalive_s,
        "keepalive_count_max": route.keepalive_count,
        "login_timeout": 0,
        "kex_algs": "^curve25519-sha256",
        "encryption_algs": "^aes128-gcm@openssh.com,aes256-gcm@openssh.com",
        "compression_algs": "none",
    }


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, asyncssh.PermissionDenied) or "Too many authentication" in str(error)


def _unreachable(route: Route, error: Exception) -> NodeError:
    if isinstance(error, TimeoutError):
        reason = f"no answer within {route.timeout_s:g} s"
    elif isinstance(error, socket.gaierror):
        reason = "no such host name"
    elif isinstance(error, OSError) and error.errno:
        reason = f"{error.filename}: " * bool(error.filename) + os.strerror(error.errno).lower()
    else:
        reason = str(error).rstrip(".") or "the server hung up"
    kind = UnreachableError if _is_network_failure(error) else NodeError
    return kind(f"Cannot reach {route.name} ({route.host} port {route.port}): {reason}.")


def _is_network_failure(error: Exception) -> bool:
    """Return whether the server never answered. One that hangs up may be refusing the account."""
    if isinstance(error, TimeoutError | socket.gaierror | asyncssh.ChannelOpenError):
        return True
    return isinstance(error, OSError) and error.errno in _CONNECT_ERRNOS


async def _wait_closed(link: SSHClientConnection) -> None:
    try:
        await asyncio.wait_for(link.wait_closed(), 1)
    except TimeoutError:
        link.abort()


async def _wait_for_exit(proxy: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(proxy.wait(), 1)
    except TimeoutError:
        proxy.kill()
        await proxy.wait()


def _allow_many_sockets() -> None:
    """Raise the limit on open files. A run needs a socket per node, and macOS allows only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
