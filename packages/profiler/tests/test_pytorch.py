"""The hook in real PyTorch. The tests share one two-rank job, which a file tells what to do."""

import gzip
import json
import os
import signal
import sys
from datetime import timedelta

import pytest

from hive.core import HiveError, recent_runs
from hive.profiler import analyze, capture, read
from hive.profiler.captures.sources import resolve
from hive.profiler.monitor import Monitor
from hive_testing import needs
from hive_testing.processes import Hive, eventually, free_port

pytestmark = pytest.mark.frameworks

TRAIN = """
import os, pathlib, sys, time
import torch, torch.distributed as dist
from torch.utils.data import DataLoader

tracing = sys.modules["_hive_hook.torch_trace"]
tracing.STEP_TIMEOUT_S = 3
home = pathlib.Path(sys.argv[1])

def save_unless_full(*args, save=tracing.KinetoSession.save):
    return open("/dev/full", "wb", 0).write(b".") if (home / "full").exists() else save(*args)

tracing.KinetoSession.save = save_unless_full
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizers = [torch.optim.SGD([weights], lr=0.01) for weights in model.parameters()]

def notify(what):
    (home / f"{what}-{dist.get_rank()}").touch()

def is_requested(what):
    flag = torch.tensor(int((home / what).exists()))
    dist.broadcast(flag, 0)
    return flag.item()

def wait_while(what):
    notify(what)
    while is_requested(what):
        time.sleep(0.02)

while True:
    for batch in DataLoader(torch.rand(200, 8), batch_size=4, num_workers=1):
        model(batch).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
        time.sleep(0.05)
        if torch.autograd._profiler_enabled():
            notify("traced")
        if is_requested("evaluate"):
            wait_while("evaluate")
        if is_requested("grow"):
            tracing.MAX_GROWTH_BYTES, usual = 2**24, tracing.MAX_GROWTH_BYTES
            ballast = torch.ones(2**24)
            wait_while("grow")
            tracing.MAX_GROWTH_BYTES, ballast = usual, None
        if is_requested("profile"):
            with torch.profiler.profile() as own:
                wait_while("profile")
            assert own.key_averages()
            notify("profiled")
"""

ALONE = """
import time, torch
model, x = torch.nn.Linear(8, 8), torch.ones(8)

class Slow(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.02)
        return model(x)

def is_traced():
    return torch.autograd._profiler_enabled()

import takes_long
while not is_traced():
    Slow()(x)
span = torch.profiler.record_function("over two traces").__enter__()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model(x).sum().backward()
optimizer.step()
assert not is_traced()
untouched = [bytearray(size) for size in (1000, 5000, 50000, 100000, 120000) for _ in range(40)]
for _ in range(2):
    optimizer.step()
assert is_traced()
span.__exit__(None, None, None)
assert all(block.count(0) == len(block) for block in untouched)
for _ in range(2):
    optimizer.step()
torch.compile(lambda: (model(x), optimizer.step()), backend="eager")()
"""

TAKES_LONG = """
import sys
from __main__ import Slow, is_traced, x
(hook,) = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.values()
while not any(trace.due or trace.kineto for trace in hook.__self__.traces):
    Slow()(x)
for _ in range(25):
    Slow()(x)
assert not is_traced()
"""


class Job:
    def __init__(self, home):
        self.home, self.hive = home, Hive()
        (home / "train.py").write_text(TRAIN)
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        env = {"HIVE_HOME": str(home), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        with (home / "log").open("w") as log:
            self.process = self.hive.start(
                *("profile", "run", "--steps", "4", "--skip", "3", "--memory", "--logdir", home),
                *("--", *torchrun, *rendezvous, home / "train.py", home),
                env=os.environ | env,
                stdout=log,
                stderr=log,
            )

    def wait_for(self, what):
        def both_ranks_signalled():
            assert self.process.poll() is None, (self.home / "log").read_text()
            return len(list(self.home.glob(f"{what}-?"))) == 2

        eventually(both_ranks_signalled, 120)

    def remove_flags(self, *names):
        for file in (file for name in names for file in self.home.glob(name)):
            file.unlink()

    def start_capture(self, hive, *flags):
        """Returns once both ranks are being traced."""
        self.remove_flags("traced-?")
        client = hive.start("profile", self.source, *flags, "--json")
        self.wait_for("traced")
        return client


@pytest.fixture(scope="module")
def shared_job(tmp_path_factory):
    needs.module("torch")
    job = Job(tmp_path_factory.mktemp("torch"))
    try:
        job.wait_for("traced")
        eventually(lambda: len(list(job.home.rglob("whole-run/*.trace"))) == 2, 60)
        yield job
    finally:
        job.hive.close()


@pytest.fixture
def job(shared_job, monkeypatch):
    monkeypatch.setenv("HIVE_HOME", str(shared_job.home))
    shared_job.source = f"run:{recent_runs()[0].id}"
    yield shared_job
    shared_job.remove_flags("evaluate*", "grow*", "full", "profile", "profile-?")


def steps_by_rank(report):
    return [[step.name for step in report.steps if step.rank == rank] for rank in (0, 1)]


def result_of(client):
    assert client.wait(120) == 0, client.stderr.read()
    return json.load(client.stdout)


def test_steps_are_traced_on_every_rank_and_in_no_other_process(job):
    captured = capture(job.source, steps=3)
    assert (len(captured.files), captured.missing, captured.warnings) == (2, {}, ())
    report = analyze(read(captured), top=1000)
    assert list(map(len, steps_by_rank(report))) == [3, 3]
    assert all(step.duration_us > 50_000 for step in report.steps)
    calls = {op.name: op.calls for op in report.host_ops}
    assert calls["Optimizer.step#SGD.step"] == 2 * 2 * 3
    assert "gloo:all_reduce" in calls
    assert any("_MultiProcessingDataLoaderIter" in name for name in calls)


def test_a_duration_gives_whole_steps_whose_marks_cut_no_span(job):
    events = json.loads(
        gzip.decompress(capture(job.source, duration="300ms").files[0].read_bytes())
    )
    spans = [event for event in events["traceEvents"] if event.get("cat") == "user_annotation"]
    steps = [span for span in spans if span["name"].startswith("ProfilerStep#")]
    assert sum(step["dur"] for step in steps) > 250_000
    for span in (span for span in spans if span["name"].startswith("Optimizer.step")):
        assert any(0 <= span["ts"] - step["ts"] <= step["dur"] - span["dur"] for step in steps)


def test_the_monitor_gives_each_ranks_step_time(job):
    moment = timedelta(milliseconds=200)
    (readings,) = Monitor(resolve([job.source]), moment).rounds(every=moment, count=1)
    assert sorted(reading.rank for reading in readings) == [0, 1]
    assert all(reading.step_ms > 50 for reading in readings)


def test_a_second_capture_is_refused_and_ctrl_c_keeps_the_first(job, hive):
    client = job.start_capture(hive, "--steps", "100000")
    with pytest.raises(HiveError, match="in use by another capture") as refusal:
        capture(job.source, steps=1)
    assert refusal.value.code == "busy"
    client.send_signal(signal.SIGINT)
    report = analyze(read(result_of(client)["folder"]))
    assert all(steps_by_rank(report))
    assert all(step.duration_us > 50_000 for step in report.steps)


def test_a_job_that_stops_stepping_is_not_left_recording_and_is_traced_by_the_clock(job, hive):
    client = job.start_capture(hive, "--duration", "2s")
    (job.home / "evaluate").touch()
    assert len(result_of(client)["files"]) == 2
    job.wait_for("evaluate")
    report = analyze(read(capture(job.source, duration="1s", logdir="later")), top=1000)
    assert (report.sampled, report.steps) == (False, ())
    assert "c10d::broadcast_" in [op.name for op in report.host_ops]


def test_the_jobs_own_profiler_comes_first(job, hive):
    client = job.start_capture(hive, "--steps", "100000")
    (job.home / "profile").touch()
    assert "started its own profiler" in result_of(client)["warnings"][0]
    job.wait_for("profile")
    sampled = capture(job.source, duration="1s", logdir="later")
    assert "in use by the job itself" in sampled.warnings[0]
    assert analyze(read(sampled)).sampled
    job.remove_flags("profile")
    job.wait_for("profiled")


def test_a_trace_ends_before_it_fills_the_jobs_memory(job, hive):
    client = job.start_capture(hive, "--steps", "100000")
    (job.home / "grow").touch()
    assert "grew by" in result_of(client)["warnings"][0]


def test_a_full_disk_fails_the_capture_and_spares_the_job(job):
    (job.home / "full").touch()
    with pytest.raises(HiveError, match="No space left"):
        capture(job.source, steps=1)
    job.remove_flags("full")
    assert len(capture(job.source, steps=1).files) == 2


def test_stacks_can_be_asked_for(job):
    assert analyze(read(capture(job.source, duration="200ms", stacks=True))).sampled


def test_a_run_is_traced_from_its_start(job):
    """This test ends the shared job, so it comes last."""
    job.process.send_signal(signal.SIGINT)
    job.process.wait(120)
    report = analyze(read(job.home / "plugins"))
    assert steps_by_rank(report) == [[f"ProfilerStep#{n}" for n in range(3, 7)]] * 2
    assert report.memory


def test_a_model_is_traced_after_its_imports_and_a_short_training_keeps_its_steps(hive, tmp_path):
    needs.module("torch")
    (tmp_path / "takes_long.py").write_text(TAKES_LONG)
    poisoned = ["--env", "MALLOC_MMAP_THRESHOLD_=16384", "--env", "OMP_NUM_THREADS=1"]
    done = hive("profile", "run", *poisoned, "--", sys.executable, "-c", ALONE)
    assert "Warning" not in done.stderr
    names = [step.name for step in analyze(read("profiles")).steps]
    assert names[:2] == ["ProfilerStep#3", "ProfilerStep#4"]
