"""Each fault is planted in a simulated GPU job, and compared with a healthy version of that job."""

import json
from pathlib import Path

import pytest

from hive.profiler import analyze, compare, read

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
ALL_REDUCE = "ncclDevKernel_AllReduce"


class SimulatedJob:
    """A host that runs ahead of its GPU, whose streams run what is queued in order."""

    def __init__(self, step, *, rank=0, steps=5):
        self.events, self.now, self.free_at, self.rank = [], 1000, {}, rank
        for self.step in range(steps):
            start = self.now
            step(self)
            self.add("user_annotation", f"ProfilerStep#{self.step}", start, self.now - start)

    def add(self, cat, name, ts, dur, tid=1, **args):
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": ts, "dur": dur}
            | {"args": args}
        )

    def host(self, name, time, cat="user_annotation", **args):
        self.add(cat, name, self.now, time, **args)
        self.now += time

    def launch(self, time, name="gemm", stream=7, count=1):
        for _ in range(count):
            correlation = len(self.events)
            self.host("cudaLaunchKernel", 20, "cuda_runtime", correlation=correlation)
            start = max(self.now + 5, self.free_at.get(stream, 0) + 1)
            self.add("kernel", name, start, time, stream, correlation=correlation)
            self.free_at[stream] = start + time

    def wait(self):
        self.host("cudaStreamSynchronize", max(self.free_at.values()) - self.now, "cuda_runtime")

    def download(self):
        start, correlation = max(self.free_at.values()), len(self.events)
        name = "Memcpy DtoH (Device -> Pageable)"
        self.add("gpu_memcpy", name, start, 2, 7, correlation=correlation)
        self.host("cudaMemcpyAsync", start + 4 - self.now, "cuda_runtime", correlation=correlation)


def report_of(*jobs):
    for job in jobs:
        document = {"distributedInfo": {"rank": job.rank}, "traceEvents": job.events}
        Path(f"{job.rank}.json").write_text(json.dumps(document))
    return analyze(read("."))


def codes(*jobs):
    return [finding.code for finding in report_of(*jobs).findings]


def loading(time):
    return lambda job: (job.host(LOADER, time), job.launch(1000, count=10))


def launching(kernel):
    return lambda job: job.launch(kernel, count=100)


def syncing(wait, every):
    def step(job):
        for layer in range(1, 21):
            job.launch(300)
            if layer % every == 0:
                wait(job)
            job.host("forward", 200)

    return step


def compiling(in_steps):
    def step(job):
        if job.step in in_steps:
            job.host("backend_compile (dynamo_timed)", 50_000)
        job.launch(1000, count=10)
        job.host("forward", 9800)

    return step


def exchanging(stream, compute=10_000, exchange=6000):
    def step(job):
        job.launch(compute)
        job.launch(exchange, ALL_REDUCE, stream)
        job.wait()

    return step


@pytest.mark.parametrize(
    ("code", "faulty", "healthy"),
    [
        ("input-bound", loading(20_000), loading(4000)),
        ("launch-bound", launching(4), launching(30)),
        ("host-sync", syncing(SimulatedJob.wait, every=1), syncing(SimulatedJob.wait, every=20)),
        (
            "host-sync",
            syncing(SimulatedJob.download, every=1),
            syncing(SimulatedJob.download, every=20),
        ),
        ("recompilation", compiling({0, 2, 3}), compiling({0})),
        ("exposed-communication", exchanging(stream=7), exchanging(stream=8)),
    ],
    ids=["input", "launch", "sync", "pageable-copy", "compile", "communication"],
)
def test_a_fault_is_found_and_the_healthy_job_has_no_finding(code, faulty, healthy):
    (finding,) = report_of(SimulatedJob(faulty)).findings
    assert (finding.code, finding.ranks) == (code, (0,))
    assert finding.evidence
    assert finding.advice
    assert codes(SimulatedJob(healthy)) == []


def test_the_time_at_stake_is_the_wait_that_the_device_did_not_cover():
    (finding,) = report_of(SimulatedJob(loading(20_000))).findings
    assert finding.at_stake_us == pytest.approx(20_000 + 4 * 10_200, rel=0.01)


@pytest.mark.parametrize(("compiled", "expected"), [("train", ["recompilation"]), ("evaluate", [])])
def test_one_late_compilation_counts_only_for_a_function_that_had_run(compiled, expected):
    def step(job):
        job.host("PjitFunction(train)", 1000)
        if job.step == 3:
            job.add("cpu_op", f"PjitFunction({compiled})", job.now, 9000)
            job.host("backend_compile", 9000)

    assert codes(SimulatedJob(step)) == expected


def test_waiting_for_a_straggler_is_not_blamed_on_the_network():
    fast = [SimulatedJob(exchanging(7, 10_000, 5100), rank=rank) for rank in (0, 1, 3)]
    report = report_of(*fast, SimulatedJob(exchanging(7, 15_000, 100), rank=2))
    (finding,) = report.findings
    assert (finding.code, finding.ranks, report.slowest_rank) == ("straggler", (2,), 2)
    assert finding.at_stake_us == 5 * 5000
    assert "computing on the device" in finding.evidence[-1]
    assert finding.advice[-1].endswith(": hive profile diff 1.json 2.json")


def test_ranks_that_differ_a_little_give_no_finding():
    assert (
        codes(
            SimulatedJob(exchanging(7, 10_000, 600)),
            SimulatedJob(exchanging(7, 10_500, 100), rank=1),
        )
        == []
    )


def test_findings_are_ranked_by_the_time_at_stake():
    def step(job, load):
        job.host(LOADER, load)
        job.launch(4, count=100)

    assert codes(SimulatedJob(lambda job: step(job, 500))) == ["launch-bound", "input-bound"]
    assert codes(SimulatedJob(lambda job: step(job, 3000))) == ["input-bound", "launch-bound"]


def test_idle_time_is_told_apart_by_what_the_host_did():
    report = report_of(SimulatedJob(loading(20_000)))
    idle = {part.name: part.time_us for part in report.devices[0].idle_activities}
    assert (idle.keys(), idle["ops"], idle["queued"]) == ({"input", "ops", "queued"}, 4 * 25, 45)
    assert sum(idle.values()) == report.devices[0].idle_us
    assert report.idle_ops[0].name == LOADER


def test_samples_of_a_loader_in_the_main_thread_are_input(trace_file):
    loader = "_BaseDataLoaderIter.__next__ (torch/utils/data/dataloader.py:700)"
    file = trace_file(
        ("python_function", "main (train.py:1)", 1, 1000, 0),
        ("python_function", loader, 100, 600, 0),
        ("python_function", "_worker_loop (worker.py:1)", 1, 2000, 5),
        hiveSampled={"version": 1},
    )
    (finding,) = analyze(read(file)).findings
    assert (finding.code, finding.at_stake_pct) == ("input-bound", 60)


def step_times(job):
    return [step.duration_us for step in report_of(job).steps]


def test_steps_last_as_long_as_their_work_when_the_host_runs_ahead():
    job = SimulatedJob(lambda job: job.launch(3000 if job.step == 2 else 1000))
    assert step_times(job) == pytest.approx([1000, 1000, 3000, 1000, 1000], abs=25)
    assert "The host ran ahead" in report_of(job).warnings[0]
    assert report_of(SimulatedJob(lambda job: (job.launch(1000), job.wait()))).warnings == ()


def test_a_host_that_stays_the_same_distance_ahead_keeps_its_step_times():
    def step(job):
        job.free_at.setdefault(7, 50_000)
        job.launch(1000)
        job.host("work", 980)

    assert step_times(SimulatedJob(step)) == [1000] * 5


def test_steps_get_their_mean_time_when_their_work_is_not_linked_to_its_launch():
    job = SimulatedJob(lambda job: job.launch(1000))
    for event in job.events:
        event["args"] = {}
    assert step_times(job) == pytest.approx([1000] * 5, abs=10)


def test_work_that_is_launched_after_the_steps_is_not_counted_as_theirs():
    job = SimulatedJob(lambda job: (job.launch(1000), job.wait()))
    before = step_times(job)
    job.launch(100_000)
    assert step_times(job) == before


def test_a_comparison_sees_slower_kernels_behind_a_host_that_runs_ahead():
    profiles = []
    for kernel in (1000, 1500):
        report_of(SimulatedJob(lambda job, kernel=kernel: job.launch(kernel)))
        profiles.append(read("."))
    assert compare(*profiles).overall.change_pct == pytest.approx(50, abs=1)
