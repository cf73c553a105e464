"""JAX's profiler server listens on every interface, so these run where there is only loopback."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hive.core import recent_runs
from hive.profiler import analyze, read
from hive_testing import needs
from hive_testing.processes import HIVE, eventually

pytestmark = pytest.mark.frameworks

JOB = """
import itertools, sys, time
import jax
server = jax.profiler.start_server(int(sys.argv[1]))
print("ready", flush=True)
if sys.argv[2] == "idle":
    sys.stdin.read()
recorded = open(f"{sys.argv[3]}/{sys.argv[1]}", "wb", buffering=0)
multiply, x = jax.jit(lambda x: x @ x), jax.numpy.ones((64, 64))
for step in itertools.count():
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        multiply(x).block_until_ready()
    if jax.profiler.TraceAnnotation.is_enabled():
        recorded.write(b".")
    if step == 0:
        print("stepping", flush=True)
    time.sleep(0.02)
"""
XPROF = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
print(xspace_to_tool_data(sys.argv[1:2], "trace_viewer", {})[0])
"""


@contextlib.contextmanager
def started(*command, until=None):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert not until or until in process.stdout
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def in_namespace():
    """The command prefix that runs a command in a new network namespace."""
    needs.module("jax")
    unshare, nsenter, ip = map(needs.program, ("unshare", "nsenter", "ip"))
    works = (
        f
        for f in ("-n", "-Urn")
        if subprocess.run([unshare, f, "true"], check=False).returncode == 0
    )
    needs.need(flags := next(works, None), "cannot make a network namespace")
    hold = f"{ip} link set lo up && echo up && exec cat"
    with started(unshare, flags, "sh", "-c", hold, until=b"up\n") as holder:
        user = ["-U", "--preserve-credentials"] if "U" in flags else []
        yield [nsenter, "-t", str(holder.pid), "-n", *user]


@pytest.fixture(scope="module")
def jobs_home(tmp_path_factory):
    return tmp_path_factory.mktemp("jax")


@pytest.fixture(scope="module")
def hive_in_namespace(in_namespace, jobs_home):
    """Runs hive beside two training jobs, on ports 9001 and 9002, and an idle one on 9003.

    The one on 9002 is a run of the user whose HIVE_HOME is `jobs_home`.
    """

    started_by_hive = ["env", f"HIVE_HOME={jobs_home}", HIVE, "cluster", "run", "--"]

    def job(port, mode, until, *launcher):
        return started(
            *in_namespace, *launcher, sys.executable, "-c", JOB, port, mode, jobs_home, until=until
        )

    def run(*arguments, status=0):
        command = [*in_namespace, HIVE, *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    with (
        job("9001", "train", b"stepping\n"),
        job("9002", "train", b"stepping\n", *started_by_hive),
        job("9003", "idle", b"ready\n"),
    ):
        yield run


def test_two_jobs_are_captured_at_once_one_through_a_tunnel(in_namespace, hive_in_namespace):
    hive_in_namespace("cluster", "up")
    try:
        captured = hive_in_namespace(
            "profile", "localhost:9001", "sandbox-1:9002", "--duration", "1s"
        )
    finally:
        hive_in_namespace("cluster", "down", "sandbox", "--yes")
    names = [Path(file).name for file in captured["files"]]
    assert names == ["localhost_9001.xplane.pb", "sandbox-1_9002.xplane.pb"]
    report = analyze(read("profiles"))
    assert {step.rank for step in report.steps} == {0, 1}
    assert all(step.name.startswith("train#") for step in report.steps)
    assert any("PjitFunction" in op.name for op in report.host_ops)

    needs.module("xprof")
    viewer = [*in_namespace, sys.executable, "-c", XPROF, *captured["files"]]
    shown = json.loads(subprocess.run(viewer, stdout=subprocess.PIPE, check=True).stdout)
    assert any("PjitFunction" in event.get("name", "") for event in shown["traceEvents"])


@pytest.mark.parametrize(("port", "code"), [(9003, "idle"), (9004, "no-server")])
def test_an_idle_job_and_a_missing_server_are_told_apart(hive_in_namespace, port, code):
    error = hive_in_namespace(
        "profile", f"localhost:{port}", "--duration", "200ms", "--attempts", "1", status=1
    )["error"]
    assert error["code"] == code


def test_a_second_capture_finds_the_profiler_busy_and_spares_the_first(hive_in_namespace):
    captured = hive_in_namespace(
        "profile", "localhost:9001", "127.0.0.1:9001", "--duration", "1s", "--attempts", "1"
    )
    assert len(captured["files"]) == 1
    assert "is busy with another capture" in captured["missing"][0]["error"]


def test_the_port_of_a_run_is_found_and_its_steps_are_monitored(
    hive_in_namespace, jobs_home, monkeypatch
):
    monkeypatch.setenv("HIVE_HOME", str(jobs_home))
    source = f"run:{recent_runs()[0].id}"
    reading = hive_in_namespace("profile", "monitor", source, "--count", "1")
    assert reading["source"].endswith(":9002")
    assert reading["step_ms"] > 0
    assert reading["idle_pct"] is None


def test_a_run_without_a_server_is_sampled_and_told_how_to_get_more(hive):
    needs.module("jax")
    done = hive.json("profile", "run", "--", sys.executable, "-c", "import jax")
    assert "jax.profiler.start_server" in done["capture"]["warnings"][0]
    assert analyze(read("profiles")).sampled


def recorded_steps(jobs_home):
    return (jobs_home / "9001").stat().st_size


def test_ctrl_c_has_jax_give_what_it_has(in_namespace, hive_in_namespace, jobs_home):
    before = recorded_steps(jobs_home)
    command = [*in_namespace, HIVE, "profile", "localhost:9001", "--duration", "1h"]
    with started(*command) as client:
        eventually(lambda: recorded_steps(jobs_home) > before + 3)
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 0
    assert analyze(read("profiles")).steps
