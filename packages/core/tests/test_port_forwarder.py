"""Telling a run's own ports from those of other programs, on this machine."""

import asyncio
import os
import queue
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from hive.core import Connections, Node, Program, Run, Target, block
from hive.core.launch.listeners import parse_listeners, trusted_addresses
from hive.core.launch.port_forwarder import PortForwarder
from hive.core.remote import shell
from hive_testing import needs
from hive_testing.processes import free_port

SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
with server.accept()[0] as client:
    server.close()
    client.sendall(b'hello')
"""


@pytest.mark.parametrize("source", ["proc", "lsof"])
def test_a_listener_is_owned_by_the_processes_that_hold_it(source):
    if source == "lsof":
        needs.program("lsof")
    script = (
        shell.script("hive.core.launch", "scripts/listeners.sh")
        + f'id -u; hive_listeners_from_{source} "$0"'
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for owners, addresses in [(f"1 {os.getpid()}", ["127.0.0.1"]), ("1", []), ("", [])]:
            printed = subprocess.check_output(["sh", "-c", script, owners], text=True)
            listeners = parse_listeners(printed, of_run=True)
            assert port in {listener.port for listener in listeners}
            assert trusted_addresses(listeners, port) == addresses


@pytest.mark.parametrize(
    ("own", "other", "addresses"),
    [
        ("0.0.0.0", "[::1]", ["127.0.0.1"]),
        ("[::]", "127.0.0.1", ["::1"]),
        ("[::]", "0.0.0.0", ["::1"]),
        ("[::ffff:127.0.0.1]", "10.0.0.5", ["127.0.0.1"]),
        ("10.0.0.5", "127.0.0.1", ["10.0.0.5"]),
        ("0.0.0.0", "127.0.0.1", []),
        ("127.0.0.1", "127.0.0.1", []),
    ],
)
def test_a_port_is_reached_only_where_no_other_program_would_answer(own, other, addresses):
    listeners = parse_listeners(f"1000\n={own}:80 1 1000 1\n={other}:80 2 1000 0\n", of_run=True)
    assert trusted_addresses(listeners, 80) == addresses


@contextmanager
def served_run():
    """Gives the connection, the rank, and the port at which the rank accepts one client."""
    connections, printed = Connections(), queue.Queue()
    node, program = Node(name="local", local=True), Program([sys.executable, "-c", SERVER])
    run = block(
        Run.start(connections, [Target(node)], program, on_output=lambda *a: printed.put(a[2]))
    )
    try:
        yield block(connections.to(node)), run.targets[0], int(printed.get(timeout=30))
    finally:
        block(run.stop())
        block(connections.__aexit__())


def messages(connection, rank, forward, count):
    async def collect():
        async with PortForwarder(
            connection, [forward], on_message=received.put_nowait
        ) as forwarder:
            forwarder.start(rank)
            return [await asyncio.wait_for(received.get(), 30) for _ in range(count)]

    received = asyncio.Queue()
    return block(collect())


def test_on_the_node_itself_the_user_is_warned_off_another_programs_port():
    with socket.create_server(("127.0.0.1", 0)) as other, served_run() as (connection, rank, own):
        taken = other.getsockname()[1]
        warning = messages(connection, rank, (taken, "localhost", taken), 2)[1]
        assert warning.startswith(f"Do not open port {taken}.")
        assert warning.endswith(f"This run listens on {own}.")
        listeners = messages(connection, rank, (0, "localhost", 0), 1)
        assert listeners == [f"This run listens on port {own} of this machine."]


def test_a_server_that_stops_listening_once_it_has_its_client_is_reached():
    async def talk():
        async with PortForwarder(
            connection, [(local_port, "localhost", own)], on_message=print
        ) as ports:
            ports.start(rank)
            reader, writer = await asyncio.open_connection("127.0.0.1", local_port)
            with closing(writer):
                return await reader.read()

    local_port = free_port()
    with served_run() as (connection, rank, own):
        assert block(talk()) == b"hello"
