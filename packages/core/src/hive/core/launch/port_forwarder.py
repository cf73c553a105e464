"""Forwards ports of this machine to the ports that a run owns on its node.

Nodes are shared, so a port's number says nothing about who listens there. A server such as Jupyter
moves to the next port if its own is taken, and a plain tunnel would then send its access token to
the other user.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from ipaddress import ip_address
from typing import Self

from hive.core.domain.nodes import Node, Target
from hive.core.errors import HiveError
from hive.core.launch.listeners import Listener, read_listeners, trusted_addresses
from hive.core.remote import tunnels
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections
from hive.core.remote.tunnels import AUTO, Forward

MAX_AUTOMATIC_PORTS = 20

_FIRST_EPHEMERAL_PORT = 32768
_FIRST_PAUSE_S, _MAX_PAUSE_S = 0.25, 3.0
_PRINT_NETWORK_ID = "uname -n; cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/net"


class PortForwarder:
    """Forwards local ports to a node, and checks who owns the remote port on every connection.

    Use it with `async with`. It listens from then on, and forwards once `start` has named the
    owner. A connection to another host or to a Unix socket is forwarded without the check.

    Args:
        connection: The connection to the node.
        forwards: The local port, remote host, and remote port or socket of each forward. `(0,
            "localhost", 0)` forwards every port that the owner listens on.
        on_message: Called with each message that the user should see.

    Raises:
        HiveError: On entry, if a local port is taken.
    """

    def __init__(
        self,
        connection: Connection,
        forwards: Iterable[tuple[int, str, int | str]],
        *,
        on_message: Callable[[str], object],
    ) -> None:
        self._connection, self._node, self._on_message = connection, connection.node, on_message
        self._forwards = [Forward(*forward) for forward in forwards]
        self._stack = AsyncExitStack()
        self._ranks: tuple[Target, ...] = ()
        self._started, self._reading = asyncio.Event(), asyncio.Lock()
        self._listeners: list[Listener] = []
        self._read_at = 0.0
        self._is_local = False
        self._direct_ports: list[int] = []
        self._automatic: dict[int, AsyncExitStack] = {}
        self._reported: set[str] = set()

    def start(self, *ranks: Target) -> None:
        """Start forwarding. This must be called in the event loop.

        Args:
            *ranks: The ranks whose ports may be reached. Without any, the ports of the account and
                of system services may be reached, but not another user's.
        """
        self._ranks = ranks
        self._started.set()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            if any(forward.port == forward.to for forward in self._forwards):
                self._is_local = await self._shares_network()
            for forward in self._forwards:
                if forward != AUTO:
                    await self._open(forward, stack)
            stack.push_async_callback(self._close_automatic)
            if self._direct_ports or AUTO in self._forwards:
                stack.push_async_callback(_cancel, asyncio.create_task(self._poll()))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _open(self, forward: Forward, stack: AsyncExitStack) -> None:
        port, host, to = forward
        if isinstance(to, str) or not self._is_node(host):
            tunnel = self._connection.tunnel(to, host=host, port=port)
        # A tunnel would connect to itself, and take the program's port.
        elif self._is_local and port == to:
            self._direct_ports.append(to)
            self._on_message(
                f"{self._node.name} is this machine, so port {to} needs no forwarding."
            )
            return
        else:
            tunnel = tunnels.forwarding(partial(self._connect, host, to), port)
        bound = await stack.enter_async_context(tunnel)
        destination = to if isinstance(to, str) else f"{host}:{to}"
        self._on_message(f"Forwarding 127.0.0.1:{bound} to {destination} on {self._node.name}.")

    async def _connect(self, host: str, port: int) -> tunnels.Socket:
        """Connect to the port if a fresh listing shows that it is trusted, or report why not."""
        await self._started.wait()
        try:
            await self._read()
        except HiveError as error:
            self._report_once(f"Port {port} cannot be forwarded for now. {error.message}")
            raise
        addresses = trusted_addresses(self._listeners, port)
        if not self._ranks and not self._is_taken(port):
            addresses = [host]  # A firewall rule can serve a port, as Docker's do.
        for address in sorted(addresses, key=lambda address: address != host):
            with suppress(HiveError, OSError):
                return await self._connection._open_socket(address, port)
        self._report_once(f"A connection was refused. {self._refusal_reason(port)}")
        raise ConnectionRefusedError

    async def _read(self) -> None:
        """Refresh the listeners from a listing begun after this call, which callers may share."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at <= asked_at:
                began_at = time.monotonic()
                self._listeners = await read_listeners(self._connection, self._ranks)
                self._read_at = began_at

    async def _poll(self) -> None:
        await self._started.wait()
        pause = _FIRST_PAUSE_S
        while True:
            with suppress(HiveError):  # The node may answer again.
                await self._read()
                for port in self._direct_ports:
                    if any(
                        listener.port == port and not listener.trusted
                        for listener in self._listeners
                    ):
                        self._report_once(f"Do not open port {port}. {self._refusal_reason(port)}")
                if AUTO in self._forwards:
                    await self._forward_new_ports()
            await asyncio.sleep(pause)
            pause = min(1.2 * pause, _MAX_PAUSE_S)

    async def _forward_new_ports(self) -> None:
        named = {forward.to for forward in self._forwards}
        wanted = [port for port in self._own_ports() if port not in named][:MAX_AUTOMATIC_PORTS]
        for port in wanted:
            if self._is_local:
                self._report_once(
                    f"{self._owner.capitalize()} listens on port {port} of this machine."
                )
            elif port not in self._automatic:
                if len(self._automatic) >= MAX_AUTOMATIC_PORTS:
                    closed = next(old for old in self._automatic if old not in wanted)
                    await self._automatic.pop(closed).aclose()
                stack = self._automatic[port] = AsyncExitStack()
                try:
                    await self._open(Forward(port, "localhost", port), stack)
                except HiveError:
                    self._on_message(f"Port {port} of this machine is not free, so use this one:")
                    await self._open(Forward(0, "localhost", port), stack)

    async def _close_automatic(self) -> None:
        for stack in self._automatic.values():
            await stack.aclose()

    def _own_ports(self) -> list[int]:
        """Return the owner's ports, without the random ones if it also has a chosen one.

        Jupyter's kernels and PyTorch open many random ports that no browser has a use for.
        """
        ports = sorted({listener.port for listener in self._listeners if listener.is_owned})
        return [port for port in ports if port < _FIRST_EPHEMERAL_PORT] or ports

    def _refusal_reason(self, port: int) -> str:
        name, ports = self._node.name, self._own_ports()[:MAX_AUTOMATIC_PORTS]
        if not self._is_taken(port):
            cause = f"Nothing listens on port {port} of {name}."
        elif trusted_addresses(self._listeners, port) and not self._is_local:
            return f"Port {port} of {name} does not answer, or its sshd forbids forwarding."
        else:
            other = "a program outside this run" if self._ranks else "another user"
            cause = f"Port {port} of {name} belongs to {other}."
        if ports:
            listed = ", ".join(map(str, ports))
            hint = "" if self._is_local else " `-L auto` forwards those ports."
            return f"{cause} {self._owner.capitalize()} listens on {listed}.{hint}"
        return f"{cause} {self._owner.capitalize()} listens on no port yet."

    @property
    def _owner(self) -> str:
        return "this run" if self._ranks else "your account"

    def _is_taken(self, port: int) -> bool:
        return any(listener.port == port for listener in self._listeners)

    def _is_node(self, host: str) -> bool:
        """Return whether the node would take this name or address for itself."""
        with suppress(ValueError):
            if (address := ip_address(host)).is_loopback or address.is_unspecified:
                return True
        return host.lower() in ("localhost", self._node.name.lower(), self._node.address)

    async def _shares_network(self) -> bool:
        async with Connections() as connections:
            local = await connections.to(Node(name="local", local=True))
            local_network, node_network = [
                await connection.run(_PRINT_NETWORK_ID) for connection in (local, self._connection)
            ]
        return local_network.stdout == node_network.stdout

    def _report_once(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            self._on_message(message)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
