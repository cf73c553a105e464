"""Traces of different processes or runs are not added up as if they were one."""

import json
from pathlib import Path

import pytest

from hive.profiler import analyze, read

MINUTE_US = 60_000_000


def record(path, *, pid, start=1000, step_us=100, rank=None):
    step = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": pid, "tid": pid}
    document = {"traceEvents": [step | {"ts": start, "dur": step_us}]}
    if rank is not None:
        document["distributedInfo"] = {"rank": rank}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))


def steps(*paths):
    return [(step.rank, step.duration_us) for step in analyze(read(*paths)).steps]


@pytest.mark.parametrize("pids", [(100, 200), (1, 1)])
def test_processes_that_record_no_rank_are_separate_ranks(pids):
    record("runs/a.json", pid=pids[0])
    record("runs/b.json", pid=pids[1], step_us=300)
    assert steps("runs") == [(0, 100), (1, 300)]
    assert "record no rank" in read("runs").warnings[0]


def test_the_recordings_of_one_process_are_one_rank():
    record("runs/a.json", pid=100)
    record("runs/b.json", pid=100, start=MINUTE_US, step_us=300)
    assert (steps("runs"), read("runs").warnings) == ([(0, 100), (0, 300)], ())


@pytest.mark.parametrize("rank", [0, None])
def test_a_thread_without_a_process_id_does_not_make_a_recording_another_run(rank):
    record("runs/a.json", pid=100, rank=rank)
    record(later := Path("runs/b.json"), pid=100, start=MINUTE_US, step_us=300, rank=rank)
    document = json.loads(later.read_text())
    monitor = {"cat": "python_function", "name": "tqdm/_monitor.py(60): run", "pid": 0, "tid": 0}
    document["traceEvents"].append(document["traceEvents"][0] | monitor)
    later.write_text(json.dumps(document))
    assert (steps("runs"), read("runs").warnings) == ([(0, 100), (0, 300)], ())


@pytest.mark.parametrize("has_ranks", [True, False])
def test_only_the_newest_run_in_a_folder_is_read(has_ranks):
    for rank in range(3):
        record(f"runs/old{rank}.json", pid=100 + rank, rank=rank if has_ranks else None)
    for rank in range(2):
        new = {"pid": 200 + rank, "start": MINUTE_US, "step_us": 300}
        record(f"runs/new{rank}.json", rank=rank if has_ranks else None, **new)
    assert steps("runs") == [(0, 300), (1, 300)]
    assert "only the newest was read" in read("runs").warnings[0]
    assert steps("runs/old0.json") == [(0, 100)]


def test_every_process_of_a_capture_is_read():
    record("runs/plugins/profile/now/a.json", pid=100, rank=0)
    record("runs/plugins/profile/now/b.json", pid=200, start=MINUTE_US, rank=0)
    assert len(steps("runs")) == 2
