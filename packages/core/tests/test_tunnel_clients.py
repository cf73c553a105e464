"""A tunnel's port on this machine lets in its own user, and no other."""

import asyncio
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from hive.core import block
from hive.core.remote import socket_owner, tunnels
from hive_testing import needs
from hive_testing.processes import eventually

NOBODY = 65534


@pytest.fixture(autouse=True)
def _linux(monkeypatch):
    needs.need(sys.platform == "linux", "only Linux tells whose a socket is")
    monkeypatch.delenv("SUDO_UID", raising=False)


def through_a_tunnel(client):
    """Call `client(port)`. Return its result, and how many connections reached the far end."""
    reached = []

    async def connect():
        client_end, server = socket.socketpair()
        reached.append(server)
        server.sendall(b"secret\n")
        return await asyncio.open_connection(sock=client_end)

    async def main():
        async with tunnels.forwarding(connect, 0) as port:
            return await asyncio.to_thread(client, port)

    try:
        return block(main()), len(reached)
    finally:
        for server in reached:
            server.close()


def read_as(uid):
    def client(port):
        command = [needs.program("bash"), "-c", f"head -1 </dev/tcp/127.0.0.1/{port}"]
        return subprocess.run(command, user=uid, cwd="/", capture_output=True).stdout

    return client


def test_another_user_is_refused_and_reported(caplog):
    needs.need(os.getuid() == 0, "only root can act as another user")
    assert through_a_tunnel(read_as(NOBODY)) == (b"", 0)
    assert f"refused a connection of the user with id {NOBODY}" in caplog.text


def test_the_tunnels_own_user_gets_through(monkeypatch):
    needs.need(os.getuid() == 0, "only root can act as another user")
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    assert through_a_tunnel(read_as(NOBODY)) == (b"secret\n", 1)


def test_the_user_who_ran_sudo_gets_through(monkeypatch):
    needs.need(os.getuid() == 0, "only root can act as another user")
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    assert through_a_tunnel(read_as(NOBODY)) == (b"secret\n", 1)


def test_a_system_that_cannot_tell_the_owner_lets_the_client_in(monkeypatch):
    needs.need(os.getuid() == 0, "only root can act as another user")
    monkeypatch.setattr(socket_owner, "_NETLINK_SOCK_DIAG", 99)  # No kernel has this protocol.
    assert through_a_tunnel(read_as(NOBODY)) == (b"secret\n", 1)


def test_clients_that_write_and_close_at_once_lose_nothing():
    received = []

    async def far_end(reader, writer):
        received.append(await reader.read())
        writer.close()

    async def main():
        async with await asyncio.start_server(far_end, "127.0.0.1") as server:
            connect = partial(asyncio.open_connection, *server.sockets[0].getsockname())
            async with tunnels.forwarding(connect, 0) as port:
                for number in range(20):  # The loop stands still, so each closes before its turn.
                    with socket.create_connection(("127.0.0.1", port)) as client:
                        client.sendall(b"%d" % number)
                await asyncio.to_thread(eventually, lambda: len(received) == 20)

    block(main())
    assert sorted(map(int, received)) == list(range(20))


@pytest.mark.parametrize("habit", ["finishes writing", "binds to the interface"])
def test_another_user_is_known_however_the_socket_is_used(habit):
    needs.need(os.getuid() == 0, "only root can act as another user")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        os.fchown(client.fileno(), NOBODY, NOBODY)
        if habit == "binds to the interface":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        client.connect(server.getsockname())
        if habit == "finishes writing":
            client.shutdown(socket.SHUT_WR)
        assert socket_owner.other_user(client.getsockname(), server.getsockname()) == NOBODY


def test_an_ipv6_socket_is_found_by_its_ipv4_ends():
    needs.need(Path("/proc/net/tcp6").exists(), "this system has no IPv6")
    with socket.socket(socket.AF_INET6) as server:
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        server.bind(("::ffff:127.0.0.1", 0))
        server.listen()
        end = "127.0.0.1", server.getsockname()[1]
        with socket.create_connection(end) as client, server.accept()[0]:
            assert socket_owner.socket_owner(end, client.getsockname()) == os.geteuid()


def test_a_listener_on_the_clients_port_is_not_taken_for_the_client():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert socket_owner.socket_owner(listener.getsockname(), ("127.0.0.1", 1)) is None
