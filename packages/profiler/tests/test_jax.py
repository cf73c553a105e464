"""JAX's profiler server listens on every interface, so these run where there is only loopback."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from hive.profiler import analyze, read
from hive_testing import needs
from hive_testing.processes import HIVE

pytestmark = pytest.mark.frameworks

JOB = """
import itertools, sys, time
import jax
server = jax.profiler.start_server(int(sys.argv[1]))
print("ready", flush=True)
if sys.argv[2] == "idle":
    sys.stdin.read()
multiply, x = jax.jit(lambda x: x @ x), jax.numpy.ones((64, 64))
for step in itertools.count():
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        multiply(x).block_until_ready()
    if step == 0:
        print("stepping", flush=True)
    time.sleep(0.02)
"""


@contextlib.contextmanager
def started(*command, until):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert until in process.stdout
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def inside():
    """The words that run a command in a new network namespace."""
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
def hive_inside(inside):
    """Runs hive beside two training jobs, on ports 9001 and 9002, and an idle one on 9003."""

    def job(port, mode, until):
        return started(*inside, sys.executable, "-c", JOB, port, mode, until=until)

    def run(*arguments, status=0):
        command = [*inside, HIVE, *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    with (
        job("9001", "train", b"stepping\n"),
        job("9002", "train", b"stepping\n"),
        job("9003", "idle", b"ready\n"),
    ):
        yield run


def test_two_jobs_are_captured_at_once_one_through_a_tunnel(hive_inside):
    hive_inside("cluster", "up")
    try:
        captured = hive_inside("profile", "localhost:9001", "sandbox-1:9002", "--duration", "1s")
    finally:
        hive_inside("cluster", "down", "sandbox", "--yes")
    names = [Path(file).name for file in captured["files"]]
    assert names == ["localhost_9001.xplane.pb", "sandbox-1_9002.xplane.pb"]
    report = analyze(read("profiles"))
    assert {step.rank for step in report.steps} == {0, 1}
    assert all(step.name.startswith("train#") for step in report.steps)
    assert any("PjitFunction" in op.name for op in report.host_ops)


@pytest.mark.parametrize(("port", "code"), [(9003, "idle"), (9004, "no-server")])
def test_an_idle_job_and_a_missing_server_are_told_apart(hive_inside, port, code):
    error = hive_inside("profile", f"localhost:{port}", "--duration", "200ms", status=1)["error"]
    assert error["code"] == code


def test_a_second_capture_finds_the_profiler_busy_and_spares_the_first(hive_inside):
    captured = hive_inside("profile", "localhost:9001", "127.0.0.1:9001", "--duration", "1s")
    assert len(captured["files"]) == 1
    assert "is busy with another capture" in captured["missing"][0]["error"]
