"""Connections to a node that stops answering, and to one that comes back."""

import asyncio
import socket
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta

import pytest

from hive.core import NodeError, block
from hive.core.remote.ssh import connection as ssh_connection
from hive.core.remote.ssh import dialer, reachability, sockets
from hive_testing.processes import eventually
from hive_testing.relay import Relay

pytestmark = pytest.mark.integration


@pytest.fixture
def relay(openssh_machine):
    with Relay(openssh_machine.node.port) as relay:
        yield relay


@pytest.fixture
def node(openssh_machine, relay):
    return replace(openssh_machine.node, port=relay.port)


@pytest.fixture
def quick_failures(monkeypatch):
    for module in (dialer, reachability):
        monkeypatch.setattr(module, "FAIL_FAST_S", 0.05)


async def echo(connections, node, login=None):
    return (await (await connections.to(node, login=login)).run("echo here")).stdout


def is_usable(connections, node):
    try:
        return block(echo(connections, node)) == b"here\n"
    except NodeError:
        return False


def test_callers_share_one_failed_dial(config, connections, relay, node):
    config.write_text('[ssh]\nconnect_timeout = "300ms"\n')
    relay.cut()

    async def ask_together():
        calls = (connections.to(node) for _ in range(5))
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = block(ask_together())
    assert all("no answer within 0.3 s" in error.message for error in errors)
    assert relay.connections == 1


@pytest.mark.parametrize("is_jump_host", [False, True])
def test_logins_to_a_node_known_to_be_silent_fail_fast_until_it_is_back(
    config, connections, openssh_machine, relay, node, quick_failures, is_jump_host
):
    config.write_text('[ssh]\nconnect_timeout = "2s"\n')
    if is_jump_host:
        node = replace(openssh_machine.node, jump=f"{node.user}@127.0.0.1:{relay.port}")
    relay.cut()
    assert not is_usable(connections, node)
    for _ in range(3):
        with pytest.raises(NodeError, match="no answer within 2 s"):
            block(echo(connections, node, node.user))
    assert relay.connections == 2
    assert connections.silent_for(node) >= timedelta(seconds=2)

    relay.heal()
    eventually(lambda: is_usable(connections, node))
    assert connections.silent_for(node) == timedelta()


def test_a_command_on_a_silent_connection_fails_long_before_the_keepalive(
    config, connections, relay, node
):
    config.write_text('[ssh]\nconnect_timeout = "2s"\nkeepalive_timeout = "1h"\n')
    connection = block(connections.to(node))
    block(connection.run("true"))
    relay.cut()
    with pytest.raises(NodeError, match="no answer within 2 s"):
        block(connection.run("true", timeout=timedelta(seconds=30)))


def test_a_stalled_connection_is_bypassed_and_the_command_runs_once(
    config, connections, openssh_machine, relay, node, monkeypatch, tmp_path
):
    config.write_text('[ssh]\nkeepalive_timeout = "1h"\n')
    monkeypatch.setattr(ssh_connection, "_STALLED_AFTER", 0.01, raising=False)
    connection = block(connections.to(node))
    block(connection.run("true"))
    relay.forget_connections()
    block(connection.run(f"echo ran >>{tmp_path}/runs", timeout=timedelta(seconds=30)))
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_running_command_survives_a_silence_that_fails_new_ones(config, connections, relay, node):
    config.write_text('[ssh]\nconnect_timeout = "2s"\nkeepalive_timeout = "1h"\n')

    async def sit_it_out():
        connection = await connections.to(node)
        async with connection.stream("cat", stdin=True) as process:
            await process.write(b"before ")
            relay.cut()
            with pytest.raises(NodeError):
                await connection.run("true", timeout=timedelta(seconds=30))
            relay.heal()
            await process.write(b"after")
            process.close_stdin()
            return b"".join([chunk async for _, chunk in process])

    assert block(sit_it_out()) == b"before after"


def test_a_connection_counts_as_lost_after_the_keepalive_timeout(config, connections, relay, node):
    config.write_text('[ssh]\nkeepalive_timeout = "1s"\n')

    async def wait_in_silence():
        async with (await connections.to(node)).stream("echo up; cat", stdin=True) as process:
            await anext(process)
            relay.cut()
            await asyncio.wait_for(anext(process), 30)

    with pytest.raises(NodeError, match="was lost"):
        block(wait_in_silence())


def test_new_attempts_are_made_while_the_first_gets_no_answer(monkeypatch):
    """A listener whose backlog is full drops each SYN, as a network that is down does."""
    monkeypatch.setattr(sockets, "RETRY_S", 0.02)
    attempts, connect = [], sockets._connect
    monkeypatch.setattr(sockets, "_connect", lambda *to: attempts.append(to) or connect(*to))
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(address := listener.getsockname()))

        async def connect_after_a_while():
            connecting = asyncio.create_task(sockets.open_socket(*address))
            await asyncio.to_thread(eventually, lambda: len(attempts) >= 3)
            assert not connecting.done()
            listener.accept()[0].close()
            return await connecting

        assert stack.enter_context(block(connect_after_a_while())).getpeername() == address


@pytest.mark.parametrize(("drops", "succeeds"), [(3, True), (4, False)])
def test_a_login_that_the_server_drops_is_tried_four_times(
    connections, relay, node, drops, succeeds
):
    relay.dropped = drops
    assert is_usable(connections, node) == succeeds
    assert relay.connections == 4
