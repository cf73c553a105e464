"""Faults planted in real PyTorch and JAX jobs on the CPU, and healthy versions of those jobs.

The "work" of a step is mostly sleep, so that a loaded machine does not change the shares.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hive.profiler import analyze, compare, read
from hive_testing import needs

pytestmark = pytest.mark.frameworks

PYTORCH = r"""
import multiprocessing, time
import torch, torch._dynamo, torch.distributed as dist
from torch.profiler import profile, record_function, schedule

torch.set_num_threads(1)

def record(name, step, steps=4, **options):
    save = lambda recording: recording.export_chrome_trace(f"{name}.json")
    plan = schedule(wait=0, warmup=1, active=steps, repeat=1)
    with profile(schedule=plan, on_trace_ready=save, **options) as recording:
        for number in range(steps + 1):
            step(number)
            recording.step()

def work(seconds):
    torch.ones(64, 64) @ torch.ones(64, 64)
    time.sleep(seconds)

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 5
    def __getitem__(self, index):
        time.sleep(0.06)
        return index

def rank(number):
    dist.init_process_group("gloo", init_method="file://store", rank=number, world_size=2)
    small, large = torch.ones(4), torch.ones(12_000_000)
    jobs = {"even": (0.25, small), "late": (0.2 * number, small), "chatty": (0, large)}
    for name, (seconds, tensor) in jobs.items():
        record(f"{name}/{number}", lambda _: (work(seconds), dist.all_reduce(tensor)))

ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(n,)) for n in (0, 1)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()

for workers in (0, 1):
    # A plain list waits in a pipe. A tensor would be fetched from the worker, if that has a core.
    batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=workers, collate_fn=list))
    record(f"workers{workers}", lambda _: (next(batches), work(0.03 + 0.5 * workers)))

double = torch.compile(lambda x: x * 2, backend="eager", dynamic=False)
record("stable", lambda _: double(torch.ones(1)))
record("reshaped", lambda number: double(torch.ones(1 + number)))
with profile() as recording:
    for size in (10, 11, 12):
        double(torch.ones(size))
recording.export_chrome_trace("reshaped-unmarked.json")

def awkward(_):
    with record_function('a"b'), record_function("C:\\Users\\me"):
        torch.ones(2**20)

record("awkward", awkward, steps=2, profile_memory=True)
"""

JAX = """
import contextlib, time
import jax, numpy as np

def record(name, sizes, marked=True, load=0):
    step = jax.jit(lambda x: x @ x.T)
    with jax.profiler.trace(name):
        for number, size in enumerate(sizes):
            mark = jax.profiler.StepTraceAnnotation("train", step_num=number)
            with mark if marked else contextlib.nullcontext():
                if load:
                    with jax.profiler.TraceAnnotation("next_batch"):
                        time.sleep(load)
                step(np.ones((size, 8), "float32")).block_until_ready()

record("stable", [1, 1, 1, 1])
record("reshaped", [2, 3, 4, 5])
record("stable-unmarked", [6, 6, 6, 6], marked=False)
record("reshaped-unmarked", [7, 8, 9, 10], marked=False)
record("starved", [11, 11, 11, 11], load=0.3)
"""


def record(script):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    script = script.replace("file://store", Path("store").resolve().as_uri())
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def assert_findings(expected):
    actual = {job: [finding.code for finding in analyze(read(job)).findings] for job in expected}
    assert actual == expected


def test_pytorch_faults_are_named_and_healthy_runs_left_alone():
    needs.module("torch")
    for job in ("even", "late", "chatty"):
        Path(job).mkdir()
    record(PYTORCH)
    assert_findings(
        {
            "workers0.json": ["input-bound"],
            "workers1.json": [],
            "late": ["straggler"],
            "chatty": ["exposed-communication"],
            "even": [],
            "reshaped.json": ["recompilation"],
            "reshaped-unmarked.json": ["recompilation"],
            "stable.json": [],
        }
    )
    late = analyze(read("late"))
    assert (late.slowest_rank, late.findings[0].ranks, late.warnings) == (1, (1,), ())
    assert compare(read("stable.json"), read("reshaped.json")).activities[0].name == "compile"

    awkward = analyze(read("awkward.json"))
    calls = {op.name.replace("/", "\\"): op.calls for op in awkward.top_ops}
    assert (calls['a"b'], calls["C:\\Users\\me"], len(awkward.steps)) == (2, 2, 2)
    assert awkward.memory[0].allocated_bytes >= 4 * 2**20


def test_jax_faults_are_named_and_healthy_runs_left_alone():
    needs.module("jax")
    record(JAX)
    assert_findings(
        {
            "reshaped": ["recompilation"],
            "reshaped-unmarked": ["recompilation"],
            "stable": [],
            "stable-unmarked": [],
            "starved": ["input-bound"],
        }
    )
    assert "<lambda> was compiled 4 times." in analyze(read("reshaped")).findings[0].evidence
