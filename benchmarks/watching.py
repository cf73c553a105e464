"""Measures the cost of watching 128 OpenSSH nodes of 8 simulated GPUs every 5 s.

Six GPUs of each node have a process, and all GPUs are booked. On every eighth node the bookings
belong to another user, so the watcher sends notices. The history starts with readings that fall due
for thinning at the usual rate. Only the process of `hive reserve serve` is measured, although the
nodes run on this machine too. The benchmark needs Linux and Debian's openssh-server.
"""

import argparse
import getpass
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import psutil
from loopback_hosts import HIVE, Hosts, loopback_hosts

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.history import DOWNSAMPLE_RULES, GpuSample, ProcessSample, Sample
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.spans import moment, span, tick
from hive.reserve.store.database import Database, Transaction

GPUS = 8
INTERVAL_S = 5
WARM_UP_S = 20
TARGET_CORES = 0.25
TARGET_MB = 300
TARGET_GROWTH_MB = 5
TARGET_SHARE_READ = 0.95

NVIDIA_SMI = """#!/bin/sh
set -- "$*" $SSH_CONNECTION
for gpu in 0 1 2 3 4 5 6 7; do
    case $1$gpu in
    *query-gpu*) echo "$gpu, GPU-$4-$gpu, 00000000:0$gpu:00.0, Simulated GPU, 81559, \\
$((($$ + gpu) % 4000)), $(($$ % 40 + 30)), $(($$ % 600)).25, $((($$ + 7 * gpu) % 101))" ;;
    *[0-5]) echo "GPU-$4-$gpu, {pid}, $(($$ % 4000))" ;;
    esac
done
"""


@dataclass(frozen=True)
class Cost:
    """The server's use of CPU and memory, and the share of the due readings that it took."""

    cores: float
    memory_mb: list[float]
    """The server's resident memory, sampled once a second."""
    share_read: float


def fill_database(tx: Transaction, hosts: Hosts, seconds: int) -> None:
    """Register and book every GPU, and add history that falls due for thinning during the run."""
    due = moment(tick(tx.now) - DOWNSAMPLE_RULES[0].age - DOWNSAMPLE_RULES[0].into)
    process = ProcessSample(user="ann", program="python", memory_mib=1000)
    figures = {"utilization_pct": 90, "memory_used_mib": 900, "power_w": 500, "temperature_c": 60}
    for number, address in enumerate(hosts.addresses, 1):
        name, user = f"node{number}", getpass.getuser() if number % 8 else "someone-else"
        gpus = [
            Gpu(id=f"GPU-{address}-{i}", node_id=name, node=name, index=i, simulated=True)
            for i in range(GPUS)
        ]
        tx.nodes.register_nodes({name: name})
        tx.nodes.register_gpus(gpus)
        for pair in zip(gpus[::2], gpus[1::2], strict=True):
            holds = tuple(Hold(gpu=g, start=tx.now, end=tx.now + timedelta(days=1)) for g in pair)
            tx.bookings.add(
                Booking(id=0, user=user, title=None, holds=holds, as_of=tx.now, created_at=tx.now)
            )
        gpu_samples = tuple(GpuSample(id=gpu.id, processes=(process,), **figures) for gpu in gpus)
        for offset in range(0, seconds + 120, INTERVAL_S):
            tx.history.add({name: Sample(at=due + timedelta(seconds=offset), gpus=gpu_samples)})


@contextmanager
def serving(hosts: Hosts) -> Iterator[psutil.Process]:
    """Give the hosts simulated GPUs, start a server that only watches, and yield its process."""
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(hosts.folder / "client"),
        "HIVE_HOME": str(hosts.folder),
        "HIVE_RESERVE__DATABASE": str(hosts.folder / "reserve.db"),
        "HIVE_RESERVE__NOTICES__TERMINALS": "false",  # Spare this machine's terminals.
    }
    with ExitStack() as stack:
        workload = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        (tool := hosts.home / "bin/nvidia-smi").parent.mkdir()
        tool.write_text(NVIDIA_SMI.format(pid=workload.pid))
        tool.chmod(0o755)
        server = stack.enter_context(
            subprocess.Popen([HIVE, "reserve", "serve", "--watch-only"], env=variables)
        )
        stack.callback(server.terminate)
        yield psutil.Process(server.pid)


def measure(count: int, seconds: int, warm_up: int) -> Cost:
    """Watch `count` nodes, and return the cost over the `seconds` that follow the warm-up."""
    with (
        loopback_hosts(count) as hosts,
        closing(Database(hosts.folder / "reserve.db", private=True)) as database,
    ):
        with database.transaction(write=True) as tx:
            fill_database(tx, hosts, warm_up + seconds)
        with serving(hosts) as server:
            time.sleep(warm_up)
            start, cpu_before = datetime.now(UTC), sum(server.cpu_times()[:4])
            memory = []
            for _ in range(seconds):
                time.sleep(1)
                memory.append(server.memory_info().rss / 1e6)
            end, cpu = datetime.now(UTC), sum(server.cpu_times()[:4]) - cpu_before
            time.sleep(INTERVAL_S)  # Let the server save the last readings.
        with database.transaction(write=False) as tx:
            histories = (tx.history.of(f"node{n + 1}", span(start, end)) for n in range(count))
            complete = sum(len(sample.gpus) == GPUS for samples in histories for sample in samples)
    elapsed = (end - start).total_seconds()
    return Cost(cpu / elapsed, memory, complete / (count * elapsed / INTERVAL_S))


def report(cost: Cost) -> bool:
    """Print the figures, and return whether all targets were met."""
    third = max(len(cost.memory_mb) // 3, 1)
    growth = statistics.median(cost.memory_mb[-third:]) - statistics.median(cost.memory_mb[:third])
    peak = max(cost.memory_mb)
    print(f"  readings taken: {cost.share_read:.1%} (target: {TARGET_SHARE_READ:.0%} of those due)")
    print(f"  CPU: {cost.cores:.3f} cores (target: under {TARGET_CORES})")
    print(f"  memory: {peak:.0f} MB at most (target: under {TARGET_MB})")
    print(f"  growth, first third to last: {growth:+.1f} MB (target: under {TARGET_GROWTH_MB})")
    within_budget = cost.cores < TARGET_CORES and peak < TARGET_MB and growth < TARGET_GROWTH_MB
    return within_budget and cost.share_read >= TARGET_SHARE_READ


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--seconds", type=int, default=90, help="measured, after the warm-up")
    parser.add_argument("--warm-up", type=int, default=WARM_UP_S, metavar="SECONDS")
    args = parser.parse_args()
    cost = measure(args.nodes, args.seconds, args.warm_up)
    print(f"{args.nodes} nodes of {GPUS} GPUs, every {INTERVAL_S} s, for {args.seconds} s")
    return 0 if report(cost) else 1


if __name__ == "__main__":
    sys.exit(main())
