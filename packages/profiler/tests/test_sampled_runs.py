import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from hive.cluster.providers.local.node_tools import install_gpu_tools
from hive.core import (
    Connections,
    HiveError,
    InputError,
    Program,
    Run,
    Target,
    block,
    recent_runs,
    run,
    select,
)
from hive.profiler import analyze, capture, read
from hive.profiler.captures import sources
from hive_testing import needs
from hive_testing.processes import eventually

pytestmark = pytest.mark.integration

TRAIN = """
import os, pathlib, sys, time
def load_batch():
    time.sleep(0.05)
started = pathlib.Path(sys.argv[1], "started-" + os.environ["HIVE_RANK"])
started.write_text(os.environ["HIVE_RUN_DIR"])
for _ in range(int(sys.argv[2])):
    load_batch()
print("trained")
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture
def train(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    return lambda steps: ["--", sys.executable, tmp_path / "train.py", tmp_path, steps]


def run_folder_of(rank):
    started = Path(f"started-{rank}")
    return Path(eventually(lambda: started.exists() and started.read_text()))


def slowest(report):
    return report.host_ops[0].name


def test_a_whole_run_gives_its_status_a_trace_and_the_next_command(hive, train):
    done = hive("profile", "run", "--env", "STATUS=7", *train(10), status=7)
    assert done.stdout == "trained\n"
    command = done.stderr.rpartition("Next: hive ")[2].split()
    by_self_time = hive(*command).stdout.partition("Sampled functions by self time")[2]
    assert "load_batch (train.py:3)" in by_self_time.splitlines()[2]
    assert not list(run_folder_of(0).glob("profile/captures/*"))


def test_a_program_that_is_not_python_keeps_its_status_and_leaves_no_folder(hive):
    done = hive("profile", "run", "--json", "--", "echo hi; exit 3", status=3)
    document = json.loads(done.stdout)
    assert (document["capture"], document["ranks"][0]["stdout"]) == (None, "hi\n")
    assert "No Python process was sampled" in done.stderr
    assert not Path("profiles").exists()


def test_ctrl_c_ends_a_live_capture_early_and_keeps_the_samples(hive, train):
    job = hive.start("cluster", "run", *train(10**4))
    captures = run_folder_of(0) / "profile/captures"
    client = hive.start("profile", f"run:{recent_runs()[0].id}", "--duration", "1h")
    eventually(lambda: any(b"load_batch" in f.read_bytes() for f in captures.glob("*/*.samples")))
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 0
    assert "ended early" in client.stderr.read()
    assert slowest(analyze(read("profiles"))) == "load_batch (train.py:3)"
    assert not list(captures.iterdir())
    with pytest.raises(HiveError, match="No step was traced"):
        capture(f"run:{recent_runs()[0].id}", steps=3)
    assert job.poll() is None


def test_a_client_that_is_killed_does_not_leave_the_job_recording(hive, train):
    job = hive.start("cluster", "run", *train(10**4))
    captures = run_folder_of(0) / "profile/captures"
    client = hive.start("profile", f"run:{recent_runs()[0].id}", "--duration", "1h")
    eventually(lambda: list(captures.glob("*/*.busy")))
    client.kill()
    eventually(lambda: list(captures.glob("*/*.done")))
    assert job.poll() is None


def test_a_run_that_has_ended_is_refused_without_waiting_for_an_answer(monkeypatch):
    monkeypatch.setattr("hive.profiler.captures.injection.ANSWER_TIMEOUT_S", 10**4)
    ended = run(select("local"), Program("true"))
    with pytest.raises(HiveError, match="has ended") as refusal:
        capture(f"run:{ended.id}")
    assert refusal.value.code == "ended"


def test_a_booking_means_the_one_run_that_is_going_on_on_its_gpus(monkeypatch, tmp_path):
    def on(*devices):
        return [Target(select("local")[0].node, devices=devices)]

    def start(*devices):
        up = Path(devices[0]).absolute()
        program = Program(f"touch {up}; exec sleep 600")
        started = block(Run.start(connections, on(*devices), program))
        stack.callback(lambda: block(started.stop()))
        eventually(up.exists, 90)
        return started.id

    install_gpu_tools(tmp_path, ["GPU-a", "GPU-b", "GPU-c"])
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(sources, "select", lambda *_, **__: on("GPU-a", "GPU-b"))
    connections = Connections()
    with ExitStack() as stack:
        assert run(on("GPU-a"), Program("true")).exit_code == 0
        start("GPU-c")
        with pytest.raises(InputError, match="No run of yours is going on in booking:1"):
            capture("booking:1")
        first = start("GPU-b")
        assert [rank.run for rank in sources.resolve(["booking:1"])] == [first]
        second = start("GPU-a", "GPU-c")
        with pytest.raises(InputError, match="2 runs") as refusal:
            capture("booking:1")
        assert first in refusal.value.remedy
        assert second in refusal.value.remedy


def test_the_error_for_another_users_job_mentions_the_account(monkeypatch):
    rank = Target(select("local")[0].node, holder="bob", run="0a1b2c", rank=0)
    monkeypatch.setattr(sources, "select", lambda *_, **__: [rank])
    with pytest.raises(HiveError, match="bob's job has ended, or is under another account"):
        capture("job:1")


@pytest.fixture
def foreign_pid(tmp_path, train):
    """A Python that hive did not start."""
    env = {"HIVE_RANK": "0", "HIVE_RUN_DIR": "none"}
    with subprocess.Popen(map(str, train(10**4)[1:]), env=env) as process:
        try:
            run_folder_of(0)
            yield process.pid
            assert process.poll() is None
        finally:
            process.kill()


def test_a_foreign_process_is_sampled_by_py_spy(foreign_pid):
    dump = [needs.program("py-spy"), "dump", "--nonblocking", "--pid", str(foreign_pid)]
    needs.need(subprocess.run(dump, check=False).returncode == 0, "py-spy may not attach")
    report = analyze(read(capture(f"pid:{foreign_pid}@local", duration="1s")))
    assert report.sampled
    assert slowest(report) == "load_batch (train.py:3)"


def test_py_spy_without_permission_says_what_it_needs(foreign_pid, tmp_path, monkeypatch):
    refusing = tmp_path / "py-spy"
    refusing.write_text("#!/bin/sh\necho 'Permission Denied: Try running again' >&2; exit 1")
    refusing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(HiveError, match="CAP_SYS_PTRACE") as refusal:
        capture(f"pid:{foreign_pid}")
    assert refusal.value.code == "not-permitted"


def test_a_py_spy_capture_that_is_terminated_leaves_no_files(foreign_pid, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    terminating = tmp_path / "py-spy"
    terminating.write_text('#!/bin/sh\nkill -TERM "$PPID"')
    terminating.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TMPDIR", str(scratch))
    with pytest.raises(HiveError, match="py-spy cannot sample"):
        capture(f"pid:{foreign_pid}")
    assert list(scratch.iterdir()) == []


def test_a_process_that_does_not_exist_is_bad_input():
    with pytest.raises(InputError, match="no process 999999999"):
        capture("pid:999999999")


def test_ctrl_c_keeps_the_samples(hive, train):
    process = hive.start("profile", "run", *train(10**4))
    logs = run_folder_of(0) / "profile/captures/whole-run"
    eventually(lambda: any(b"load_batch" in log.read_bytes() for log in logs.glob("*.samples")))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "load_batch (train.py:3)" in [op.name for op in analyze(read("profiles")).host_ops]


def test_a_bad_logdir_is_refused_before_the_program_starts(hive, train):
    done = hive("profile", "run", "--logdir", "train.py", *train(1), status=2)
    assert "Cannot write in train.py" in done.stderr
    assert not Path("started-0").exists()


def test_the_config_switches_the_hook_off(hive, hive_home):
    (hive_home / "hive.toml").write_text("[profile]\nhook = false\n")
    assert "switched off" in hive("profile", "run", "--", "true", status=2).stderr
    hive.start("cluster", "run", "--", 'echo "$PYTHONPATH" > path; exec sleep 100')
    assert "hook" not in eventually(
        lambda: Path("path").exists() and Path("path").read_text()
    ).split("/")
    with pytest.raises(HiveError, match="no profiling hook"):
        capture(f"run:{recent_runs()[0].id}")


def test_a_live_run_is_listed_and_sampled_on_every_rank(hive, sandbox, train):
    job = hive.start("profile", "run", "--on", "@sandbox", *train(10**4))
    folders = [run_folder_of(rank) for rank in (0, 1)]
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in folders)
    (listed,) = hive.json("profile")
    assert listed["nodes"] == ["sandbox-0", "sandbox-1"]

    captured = hive.json(
        "profile", f"run:{listed['id']}", "--duration", "300ms", "--logdir", "live"
    )
    profile = read(captured["folder"])
    assert [trace.rank for trace in profile.traces] == [0, 1]
    assert slowest(analyze(profile)) == "load_batch (train.py:3)"
    assert job.poll() is None

    (folders[1] / "profile/version").write_text("2")
    partial = capture(f"run:{listed['id']}", duration="100ms", logdir="live")
    assert len(partial.files) == 1
    assert "newer hive" in partial.missing[f"rank 1 of run:{listed['id']} on sandbox-1"]

    job.send_signal(signal.SIGINT)
    job.wait(60)
    assert len(read("profiles").traces) == 2


def test_a_run_without_python_says_so(hive, monkeypatch):
    monkeypatch.setattr("hive.profiler.captures.injection.ANSWER_TIMEOUT_S", 1)
    hive.start("cluster", "run", "--", 'echo "$HIVE_RUN_DIR" > started-0; exec sleep 100')
    run_folder_of(0)
    with pytest.raises(HiveError, match="No Python process answered"):
        capture(f"run:{recent_runs()[0].id}", duration="1h")


def test_with_nothing_running_the_bare_command_says_how_to_start(hive):
    done = hive("profile")
    assert "No job of yours is running" in done.stderr
    assert "hive profile run -- python" in done.stderr
