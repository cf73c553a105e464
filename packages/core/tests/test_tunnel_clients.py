"""A tunnel's port on this machine lets in its own user, and no other."""

import asyncio
import os
import socket
import subprocess
from pathlib import Path

import pytest

from hive.core import block
from hive.core.remote import local_clients, tunnels
from hive_testing import needs

NOBODY = 65534


@pytest.fixture(autouse=True)
def _linux():
    needs.need(Path("/proc/net/tcp").exists(), "this system has no table of TCP sockets")


def through_a_tunnel(client):
    """Call `client(port)`. Return its result, and how many connections reached the far end."""
    reached = []

    async def connect():
        near, far = socket.socketpair()
        reached.append(far)
        far.sendall(b"secret\n")
        return await asyncio.open_connection(sock=near)

    async def main():
        async with tunnels.forwarding(connect, 0) as port:
            return await asyncio.to_thread(client, port)

    try:
        return block(main()), len(reached)
    finally:
        for far in reached:
            far.close()


def read_as(uid):
    def client(port):
        command = [needs.program("bash"), "-c", f"head -1 </dev/tcp/127.0.0.1/{port}"]
        return subprocess.run(command, user=uid, cwd="/", capture_output=True).stdout

    return client


def test_another_user_is_refused_and_reported(caplog):
    needs.need(os.getuid() == 0, "only root can act as another user")
    assert through_a_tunnel(read_as(NOBODY)) == (b"", 0)
    assert f"was refused: it came from the user with id {NOBODY}" in caplog.text


def test_the_tunnels_own_user_gets_through(monkeypatch):
    needs.need(os.getuid() == 0, "only root can act as another user")
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    assert through_a_tunnel(read_as(NOBODY)) == (b"secret\n", 1)


def test_a_client_is_found_when_it_has_finished_writing(monkeypatch):
    needs.need(os.getuid() == 0, "only root can act as another user")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        os.fchown(client.fileno(), NOBODY, NOBODY)
        client.connect(server.getsockname())
        client.shutdown(socket.SHUT_WR)
        accepted, peer = server.accept()
        with accepted:
            assert str(NOBODY) in local_clients.refusal(peer, server.getsockname())
            monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
            assert local_clients.refusal(peer, server.getsockname()) is None


def test_an_ipv4_address_of_an_ipv6_socket_is_spelled_as_the_kernel_lists_it():
    needs.need(Path("/proc/net/tcp6").exists(), "this system has no IPv6")
    with socket.socket(socket.AF_INET6) as listener:
        listener.bind(("::ffff:127.0.0.1", 0))
        listener.listen()
        spelled = local_clients._as_listed(("127.0.0.1", listener.getsockname()[1]), mapped=True)
        assert f" {spelled} " in Path("/proc/net/tcp6").read_text()


def test_a_client_that_has_closed_is_not_taken_for_root():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            client.sendall(b"request")
        accepted, peer = server.accept()
        with accepted:
            assert local_clients.refusal(peer, server.getsockname()) == local_clients.ALREADY_CLOSED
