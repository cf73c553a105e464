"""Runs sweeps, two-node jobs and attached runs through random partitions, reboots and restarts.

The seed fixes the faults and their order, but not how far each program has got when one occurs. Set
HIVE_TEST_SEEDS="1 2 3" to try other seeds.
"""

import os
import random
import signal
import time
from collections import Counter, defaultdict

import pytest

from hive_testing.processes import eventually

pytestmark = [pytest.mark.lab, pytest.mark.timeout(600)]

# Each rank locks its GPUs, counts for a while, and leaves a result. It reports to the ledger.
TRAIN = """
name=$1
report() {{ echo "$name $HIVE_NODE $*" >>/mnt/events; }}
unlock() {{ for gpu in $gpus; do rmdir "/run/gpus/processes/lock$gpu"; done; }}
gpus=$(echo "$CUDA_VISIBLE_DEVICES" | tr , ' ')
trap 'report terminated; unlock; exit 143' TERM
report started {version}
for gpu in $gpus; do mkdir "/run/gpus/processes/lock$gpu" || report shared; done
for step in $(seq {steps}); do echo $step; sleep 0.1; done
echo "$name {version}" >"result-$name"
unlock
report finished
"""
STEPS = 60
FAULTS = ["partition"] * 4 + ["reboot", "restart", "restart", "sleep", "clock"]


class Chaos:
    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.versions, self.runs, self.rebooted = {}, {}, set()
        self._clock = 0

    def submit(self, number):
        """Write a new version of the script, and submit it as a sweep, a two-node job or a run."""
        lab, name, version = self.lab, f"w{number}", f"v{number}"
        # A run's snapshot is taken when it starts, so each run needs its own folder.
        folder = name if number % 3 == 2 else "project"
        lab.laptop.write("ann", f"{folder}/train.sh", TRAIN.format(version=version, steps=STEPS))
        train, options = ("--for", "1h", "--", "on-gpu", "sh", "train.sh"), {"cwd": f"~/{folder}"}
        if number % 3 == 0:
            sweep = ("--each", "i=1..3", "--title", f"{name}-{{i}}", *train, f"{name}-{{i}}")
            lab.hive("ann", "reserve", "submit", 1, *sweep, **options)
            self.versions |= {f"{name}-{i}": version for i in (1, 2, 3)}
        elif number % 3 == 1:
            job = ("--nodes", 2, "--title", name, *train, name)
            lab.hive("ann", "reserve", "submit", 1, *job, **options)
            self.versions[name] = version
        else:
            self.runs[name] = run = lab.start(
                "ann", "reserve", "run", 1, "--wait", *train, name, **options
            )
            self.versions[name] = version
            eventually(lambda: run.stdout or run.status is not None, timeout=120)

    def inject(self, fault):
        lab, seconds = self.lab, self.random.uniform(1, 8)
        if fault == "partition":
            hosts = self.random.sample(lab.hosts, self.random.randint(1, 2))
            for host in hosts:
                host.cut()
            time.sleep(seconds)
            for host in hosts:
                host.heal()
        elif fault == "reboot":
            self._reboot(self.random.choice(lab.nodes))
        elif fault == "restart":
            lab.stop_server(signal.SIGKILL)
            time.sleep(seconds / 2)
            lab.serve()
        elif fault == "sleep":
            lab.laptop.cut()
            lab.laptop.freeze()
            time.sleep(seconds)
            lab.laptop.heal()
            lab.laptop.thaw()
        else:
            self._clock += 200
            lab.server.step_clock(self._clock)

    def _reboot(self, node):
        """Reboot a node, and record the runs whose rank on it had not yet written its status."""
        node.power_off()
        folders = node.home("ann").glob(".local/state/hive/runs/*/*")
        self.rebooted |= {f.parent.name for f in folders if not _text(f / "status")}
        node.boot()

    def events(self):
        """Return what the ranks of each piece of work have reported, by node."""
        events = defaultdict(lambda: defaultdict(list))
        for line in _text(self.lab.ledger / "events").splitlines():
            name, node, event = line.split(" ", 2)
            events[name][node].append(event)
        return events


def _text(path):
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize("seed", os.environ.get("HIVE_TEST_SEEDS", "1").split())
def test_no_work_is_lost_repeated_or_orphaned(lab, seed):
    lab.serve()
    chaos = Chaos(lab, int(seed))
    for number, fault in enumerate(chaos.random.sample(FAULTS, len(FAULTS))):
        chaos.submit(number)
        time.sleep(chaos.random.uniform(0, 2))
        chaos.inject(fault)

    def jobs():
        return lab.api("ann", "jobs")["items"]

    eventually(lambda: all(job["ended_at"] for job in jobs()), timeout=180)
    runs = {name: run.wait(None, timeout=120) for name, run in chaos.runs.items()}
    eventually(lambda: not lab.api("ann", "bookings")["items"], timeout=60)
    assert [node.gpu_processes() for node in lab.nodes] == [[], []]

    events, successes = chaos.events(), Counter()
    for name, by_node in events.items():
        for reported in by_node.values():
            assert [e for e in reported if "started" in e] == [f"started {chaos.versions[name]}"]
            assert "shared" not in reported, name
    for job in jobs():
        name, nodes = job["title"], job["definition"]["nodes"]
        if job["state"] != "succeeded":
            assert (job["state"], job["history"][-1]["run"] in chaos.rebooted) == ("lost", True), (
                job
            )
            continue
        successes[nodes] += 1
        assert [reported[1:] for reported in events[name].values()] == [["finished"]] * nodes
        lab.hive("ann", "reserve", "get", job["id"], "-o", name)
        results = (lab.laptop.home("ann") / name).rglob("result-*")
        assert [path.read_text() for path in results] == [
            f"{name} {chaos.versions[name]}\n"
        ] * nodes
    for name, run in runs.items():
        ((node, reported),) = events[name].items()
        assert "terminated" not in reported
        if run.status:
            assert (run.status, "the node rebooted" in run.stderr) == (255, True), run.stderr
            continue
        successes["run"] += 1
        assert run.stdout.split() == [str(step) for step in range(1, STEPS + 1)]
        home = getattr(lab, node).home("ann")
        assert [path.read_text() for path in home.rglob(f"result-{name}")] == [
            f"{name} {chaos.versions[name]}\n"
        ]
    assert len(jobs()) + len(runs) == len(chaos.versions)
    assert set(successes) == {1, 2, "run"}
