"""An attached run outlasts its connections, and loses no byte of its input or output."""

import hashlib
import io
import os
import random
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from hive.core import Program, Run, Target, block, find_runs, run, run_folder
from hive_testing.processes import eventually, is_alive

pytestmark = pytest.mark.integration

MIB = 1024**2


@pytest.fixture
def server(openssh, monkeypatch):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1s")
    return openssh()


class Collector:
    """Takes a run's output, and calls `act` each time that stdout passes one of the `marks`."""

    def __init__(self, marks, act):
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}
        self.marks, self._act = sorted(marks), act

    def __call__(self, _target, stream, chunk):
        self.streams[stream] += chunk
        if self.marks and len(self.streams["stdout"]) >= self.marks[0]:
            del self.marks[0]
            self._act()


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def test_input_and_both_outputs_resume_at_the_same_byte(server):
    data = random.Random(1).randbytes(30 * MIB)
    taken = Collector([1, 5 * MIB, 13 * MIB, 29 * MIB], server.drop_connections)
    program = Program("seq 200000 >&2 & cat; wait; exit 3")
    result = run([Target(server.node())], program, stdin=io.BytesIO(data), on_output=taken)
    assert (result.exit_code, result[0].error, taken.marks) == (3, None, [])
    assert digest(taken.streams["stdout"]) == digest(data)
    assert taken.streams["stderr"].decode().split() == list(map(str, range(1, 200_001)))


def test_a_reconnected_client_applies_backpressure(server, monkeypatch):
    monkeypatch.setenv("HIVE_RUN__LOG_LIMIT", "1M")

    taken = Collector([1], server.drop_connections)
    is_back = '[ -s "$HIVE_RUN_DIR/stdout.read" ]'
    program = Program(f"echo; until {is_back}; do sleep 0.1; done; head -c 3000000 /dev/zero")
    result = run([Target(server.node())], program, on_output=taken)
    assert (result.exit_code, len(taken.streams["stdout"])) == (0, 3_000_001)


def test_a_rank_whose_output_was_lost_counts_as_failed(server, monkeypatch, tmp_path):
    monkeypatch.setenv("HIVE_RUN__LOG_LIMIT", "1M")

    def stay_away():
        server.drop_connections()
        (tmp_path / "go").touch()
        eventually((tmp_path / "printed").exists)

    line = "echo first; until [ -e go ]; do sleep 0.05; done; seq 1000000; touch printed"
    taken = Collector([1], stay_away)
    result = run([Target(server.node())], Program(line, cwd=str(tmp_path)), on_output=taken)
    assert (result.exit_code, result[0].truncated) == (255, True)
    assert "It exited with status 0, but" in result[0].error
    assert taken.streams["stdout"].startswith(b"first\n1\n2\n")
    assert taken.streams["stdout"].endswith(b"\n1000000\n")
    assert b"of output was not kept" in taken.streams["stderr"]


@pytest.mark.parametrize("place", ["local", "openssh"])
def test_a_suspended_client_does_not_block_the_program_and_catches_up(
    request, place, monkeypatch, tmp_path
):
    monkeypatch.setenv("HIVE_SSH__KEEPALIVE_TIMEOUT", "2s")
    machine = request.getfixturevalue(f"{place}_machine")
    line = "touch up; until [ -e go ]; do sleep 0.05; done; seq 2000000; touch printed; exit 5"
    program = Program(line, cwd=str(tmp_path))
    client = f"""from hive.core import *; from hive.core.cli import run_attached
raise SystemExit(run_attached([{machine.target!r}], {program!r}).exit_code)"""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", client], **pipes) as process:
        eventually((tmp_path / "up").exists)
        process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not find_runs([machine.node])[0].has_client)
            (tmp_path / "go").touch()
            eventually((tmp_path / "printed").exists)
        finally:
            process.send_signal(signal.SIGCONT)
        printed = process.stdout.read()
    assert process.returncode == 5
    assert digest(printed) == digest(subprocess.check_output(["seq", "2000000"]))


def test_ctrl_c_reaches_a_program_after_a_reconnection(connections, server, tmp_path):
    program = Program(f"trap 'exit 9' INT; touch {tmp_path}/up; while :; do sleep 0.1; done")
    started = block(Run.start(connections, [Target(server.node())], program))
    eventually((tmp_path / "up").exists)
    server.drop_connections()
    block(started.interrupt())
    assert block(started.wait()).exit_code == 9


def test_another_client_attaches_and_gets_both_streams_and_the_status(
    connections, machine, tmp_path
):
    line = f"seq 5; echo oh >&2; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo end; exit 6"
    first = block(Run.start(connections, [machine.target], Program(line)))
    folder = machine.home / run_folder(first.targets[0])
    eventually(lambda: (folder / "stdout").exists() and (folder / "stdout").stat().st_size == 10)
    taken = Collector([1], (tmp_path / "go").touch)
    assert block(Run.open(connections, first.id).attach(taken, tail=2)).exit_code == 6
    assert taken.streams == {"stdout": b"4\n5\nend\n", "stderr": b"oh\n"}
    assert block(first.wait())[0].stdout == b"1\n2\n3\n4\n5\nend\n"


@pytest.mark.parametrize("detach", [False, True])
def test_a_rank_ends_when_its_target_expires_and_that_can_be_moved(
    connections, local_machine, tmp_path, detach
):
    target = Target(local_machine.node, expires_at=datetime.now(UTC) + timedelta(hours=1))
    started = block(Run.start(connections, [target], Program("touch up; sleep 300"), detach=detach))
    eventually((tmp_path / "up").exists)
    block(started.set_expiry(timedelta(hours=2)))
    assert block(started.poll()) == [None]
    block(started.set_expiry(timedelta(seconds=0.1)))
    assert block(started.wait()).exit_code == 124


def test_a_finished_run_leaves_no_process_and_no_large_copy_of_its_output(local_machine):
    def run_processes():
        expected = f"HOME={os.environ['HOME']}".encode()
        for pid in psutil.pids():
            with suppress(OSError):
                if expected in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    yield pid

    limit = timedelta(hours=1)
    result = run([local_machine.target], Program("cat"), stdin=bytes(40 * MIB), timeout=limit)
    eventually(lambda: not any(map(is_alive, run_processes())))
    kept = Path(run_folder(result[0].target)).glob("stdout*")
    assert sum(path.stat().st_size for path in kept) <= 24 * MIB
