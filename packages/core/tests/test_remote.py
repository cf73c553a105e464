"""Run, stream and tunnel behave alike on this machine, on OpenSSH and in the sandbox."""

import asyncio
import io
import os
import random
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive.core import HiveError, TimedOutError, block
from hive.core.remote.process import _MarkedStream
from hive_testing.processes import eventually, free_port, is_alive

pytestmark = pytest.mark.integration


def test_a_command_gives_both_streams_and_its_status(connection):
    result = block(connection.run("echo out; printf err >&2; exit 7"))
    assert (result.stdout, result.stderr, result.exit_code) == (b"out\n", b"err", 7)


def test_a_command_starts_in_the_home_folder(connection, machine):
    assert block(connection.run("pwd")).stdout.decode().strip() == str(machine.home)


def test_any_bytes_pass_both_ways(connection):
    data = random.Random(0).randbytes(5_000_000)
    assert block(connection.run("cat", stdin=data)).stdout == data


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.characters(min_codepoint=1, codec="utf-8")), max_size=4))
def test_words_reach_the_program_exactly(connection, words):
    words = [*words, "$(id) `id` \\n \\0101 %s 'a' \"b\" *\n!", os.fsdecode(b"\xff\x81")]
    printed = block(connection.run(["printf", r"%s\0", *words])).stdout
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


def test_a_command_without_input_does_not_wait_for_any(connection):
    assert block(connection.run("cat; echo done")).stdout == b"done\n"


def test_unread_input_does_not_hold_a_command_up(connection):
    assert block(connection.run("exit 3", stdin=bytes(8_000_000))).exit_code == 3


def test_a_signal_reads_as_128_plus_its_number(connection):
    assert block(connection.run(["sh", "-c", "kill -9 $$"])).exit_code == 137


def test_a_background_child_does_not_hold_the_command_up(connection):
    pid = int(block(connection.run("sleep 300 & echo $!")).stdout)
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


def test_check_turns_a_failure_into_an_error_with_its_cause(connection):
    with pytest.raises(HiveError, match="disk on fire"):
        block(connection.run("echo disk on fire >&2; false", check=True))


def test_a_timeout_ends_every_process_of_the_command(connection, tmp_path):
    hidden = f"env -i sh -c 'trap \"\" TERM; echo $$ >>{tmp_path}/pids; exec sleep 300' &"
    with pytest.raises(TimedOutError, match="took over 2s"):
        block(connection.run(f"{hidden} {hidden} wait", timeout=timedelta(seconds=2)))
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2
    assert not any(map(is_alive, pids))


def test_a_stream_is_interactive_and_leaving_it_ends_the_command(connection):
    async def converse():
        script = 'read -r word; echo "$word" >&2; sh -c "echo \\$\\$; exec sleep 300"'
        async with connection.stream(script, stdin=True) as process:
            await process.write(b"ping\n")
            return dict([await anext(process), await anext(process)])

    heard = block(converse())
    assert heard["stderr"] == b"ping\n"
    assert not is_alive(heard["stdout"])


def test_a_slow_reader_applies_backpressure(connection, tmp_path):
    endless = f"while head -c 1000000 /dev/zero; do echo >>{tmp_path}/megabytes; done"

    async def read_slowly():
        taken = 0
        async with connection.stream(endless) as process:
            for _ in range(25):
                taken += len((await anext(process))[1])
                await asyncio.sleep(0.05)
        return taken

    taken = block(read_slowly())
    assert len((tmp_path / "megabytes").read_text()) - taken / 1e6 < 25


def test_a_command_ends_when_its_client_is_killed(machine, tmp_path):
    client = f"""
from hive.core import *
async def main():
    connection = await Connections().to({machine.node!r})
    await connection.run("cd {tmp_path}; sleep 300 & echo $! >new; mv new pid; wait")
block(main())"""
    with subprocess.Popen([sys.executable, "-c", client]) as process:
        eventually((tmp_path / "pid").exists)
        process.kill()
    eventually(lambda: not is_alive((tmp_path / "pid").read_text()))


def test_ending_a_command_spares_a_process_that_reused_its_pid(connection):
    async def abandon(bystander):
        async with connection.stream("sh -c 'echo $$; exec sleep 300'", stdin=True) as process:
            _, child = await anext(process)
            # No test can make the kernel reuse a pid, so the command is given the bystander's.
            process._shell = f"{bystander} 1 {process._shell.split()[-1]}"
        return child.decode()

    with subprocess.Popen(["sleep", "300"]) as bystander:
        try:
            child = block(abandon(bystander.pid))
            assert (is_alive(child), bystander.poll()) == (False, None)
        finally:
            bystander.kill()


def test_more_commands_can_run_at_once_than_one_ssh_connection_allows(connection, tmp_path):
    count = 14
    wait_for_all = f'while [ "$(ls {tmp_path} | wc -l)" -lt {count} ]; do sleep 0.2; done'

    async def together():
        scripts = (f"touch {tmp_path}/{n}; {wait_for_all}; echo {n}" for n in range(count))
        return await asyncio.gather(*map(connection.run, scripts))

    assert [int(result.stdout) for result in block(together())] == list(range(count))


def test_blocking_calls_work_inside_a_running_loop(connection):
    async def notebook_cell():
        return block(connection.run("echo hi")).stdout

    assert asyncio.run(notebook_cell()) == b"hi\n"


@given(st.binary(max_size=30), st.integers(1, 12))
def test_marks_are_found_however_the_stream_is_cut(body, size):
    body += b"\x1eMA\x1e"
    whole = b"hello\x1eMARK 42\n" + body + b"\x1eMARK 3\nbye"

    class Channel:
        file = io.BytesIO(whole)

        async def read(self, stream):
            return self.file.read(size)

    async def parts():
        stream = _MarkedStream(Channel(), "stdout", b"\x1eMARK ")
        return [(b"".join([c async for c in stream.until_mark()]), stream.number) for _ in "12"]

    assert block(parts()) == [(b"hello", 42), (body, 3)]


class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_address
        server.shutdown()


def through_tunnel(connection, to, data):
    def ask(port):
        with socket.create_connection(("127.0.0.1", port)) as client:
            if data:
                client.sendall(data)
                client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()

    async def use():
        async with connection.tunnel(to) as port:
            return await asyncio.to_thread(ask, port)

    return block(use())


def test_a_tunnel_leads_to_a_port(connection):
    data = random.Random(1).randbytes(3_000_000)
    with serving(socketserver.TCPServer(("127.0.0.1", 0), Reverse)) as (_, port):
        assert through_tunnel(connection, port, data) == data[::-1]


def test_a_tunnel_leads_to_a_unix_socket(connection):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = str(Path(folder, "socket"))
        with serving(socketserver.UnixStreamServer(path, Reverse)):
            assert through_tunnel(connection, path, b"abc") == b"cba"


def test_a_tunnel_to_a_closed_port_disconnects_its_client(connection):
    assert through_tunnel(connection, free_port(), b"") == b""
