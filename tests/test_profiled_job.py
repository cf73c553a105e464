"""A job of reserve's queue, on a node of cluster's sandbox, seen by the profiler."""

import sys
from pathlib import Path

from hive.profiler import analyze, read
from hive_testing.processes import eventually
from hive_testing.watcher import watcher

TRAIN = """
import pathlib, sys, time
def load_batch():
    time.sleep(0.05)
pathlib.Path(sys.argv[1]).touch()
while True:
    load_batch()
"""


def test_a_job_is_profiled_by_its_number_while_it_runs(hive, sandbox):
    started = Path("started").resolve()
    hive("reserve", "submit", "1", "--for", "1h", "--", sys.executable, "-c", TRAIN, started)
    assert "has not started" in hive("profile", "job:1", status=2).stderr
    assert hive.json("profile") == []
    with watcher():
        try:
            eventually(started.exists, 90)
            [running] = hive.json("profile")
            assert running["source"] == "job:1"
            captured = hive.json("profile", "job:1", "--duration", "300ms")
            assert hive.json("reserve", "jobs")[0]["state"] == "running"
        finally:
            hive("reserve", "kill", "1")
    assert analyze(read(captured["folder"])).host_ops[0].name.startswith("load_batch ")
