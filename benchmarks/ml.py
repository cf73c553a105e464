"""Times hive.ml on the CPU against other libraries.

Each contender runs in its own process after a warm-up, and the contenders take turns. Each figure
is the fastest round. The limit is the time that the job's arithmetic or its memory reads alone
would take, at this machine's measured rates. The benchmark needs Debian's dataset-fashion-mnist.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import ml_distances
import ml_linear
import numpy as np
from ml_jobs import Array, Job, Peer
from threadpoolctl import threadpool_info

JOBS = {job.name: job for job in (*ml_distances.JOBS, *ml_linear.JOBS)}
HIVE, TENTH = "hive", "hive, a tenth of the rows"
SCALING_TARGET = 11
WARM_UP_ROWS = 5000
SETTLE_SECONDS = 0.15
"""Thread pools spin for a while after their work, which would slow the next contender."""


@dataclass(frozen=True)
class Machine:
    """A machine's float32 operations per second and bytes read per second."""

    flops: float
    bandwidth: float

    def limit(self, job: Job) -> float:
        """Return the fewest seconds in which this machine could do the job."""
        return max(job.flops / self.flops, job.traffic / self.bandwidth)


def measure_machine() -> Machine:
    """Measure the speed of a matrix product, and of reading memory on all cores."""
    square, cores = np.ones((3000, 3000), np.float32), os.cpu_count() or 1
    flops = 2 * len(square) ** 3 / best_of(5, lambda: square @ square)
    time.sleep(SETTLE_SECONDS)
    parts = np.ones((cores, 2**27 // cores), np.float32)
    with ThreadPoolExecutor(cores) as threads:
        seconds = best_of(7, lambda: list(threads.map(np.max, parts)))
    return Machine(flops, parts.nbytes / seconds)


def best_of(rounds: int, work: Callable[[], object]) -> float:
    """Call `work` `rounds` times, and return the seconds of the fastest call."""
    timestamps = [time.perf_counter()]
    for _ in range(rounds):
        work()
        timestamps.append(time.perf_counter())
    return float(np.diff(timestamps).min())


def contenders(job: Job) -> list[Peer]:
    """Return hive, hive on a tenth of the rows if the job checks scaling, and the peers."""
    return [Peer(HIVE, job.hive), *[Peer(TENTH, job.hive)] * job.scaling, *job.peers]


def serve(job: Job, name: str, folder: Path) -> None:
    """Run in a contender's process, and do one timed run for each line of input."""
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    run = next(peer.run for peer in contenders(job) if peer.name == name)
    arrays = {path.stem: np.load(path) for path in (folder / "data").iterdir()}
    if name == TENTH:
        arrays = first_rows(arrays, len(arrays["X"]) // 10)
    run(**first_rows(arrays, WARM_UP_ROWS))
    print("ready", file=replies, flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        result = run(**arrays)
        seconds = time.perf_counter() - started
        np.save(folder / f"{name}.npy", result)
        print(seconds, file=replies, flush=True)


def first_rows(arrays: dict[str, Array], rows: int) -> dict[str, Array]:
    """Return the arrays with `X` and `y` cut to their first `rows` rows."""
    return {name: array[:rows] if name in ("X", "y") else array for name, array in arrays.items()}


@contextmanager
def start_contender(
    python: str, job: Job, name: str, folder: Path
) -> Iterator[Callable[[], float]]:
    """Start a contender, and yield a function that runs it once and returns the seconds."""
    # Without OPENBLAS_CORETYPE, faiss's own OpenBLAS mistakes new processors for very old ones.
    kernel = next(
        (pool["architecture"] for pool in threadpool_info() if "architecture" in pool), ""
    )
    command = [python, __file__, "--serve", job.name, name, str(folder)]
    environment = {"OPENBLAS_CORETYPE": kernel, **os.environ}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def read_reply() -> str:
            assert process.stdout
            return process.stdout.readline() or sys.exit(f"{name} failed on {job.name}.")

        def run() -> float:
            time.sleep(SETTLE_SECONDS)
            print(file=process.stdin, flush=True)
            return float(read_reply())

        read_reply()
        yield run


def time_contenders(
    job: Job, participants: list[Peer], folder: Path, args: argparse.Namespace
) -> dict[str, float]:
    """Run the contenders in turns, and return the fastest seconds of each by name."""
    best = {peer.name: np.inf for peer in participants}
    with ExitStack() as stack:
        runs = {}
        for peer in participants:
            python = args.peers if peer in job.peers else sys.executable
            runs[peer.name] = stack.enter_context(start_contender(python, job, peer.name, folder))
        for turn in range(args.rounds):
            for peer in participants:
                # A contender that has run for several seconds gains little from more rounds.
                if not turn or not (peer.once or turn * best[peer.name] > 6):
                    best[peer.name] = min(best[peer.name], runs[peer.name]())
    return best


def compare(job: Job, machine: Machine, args: argparse.Namespace) -> bool:
    """Print the figures, and return whether every target is met with equal results."""
    participants = [peer for peer in contenders(job) if not (args.quick and peer.once)]
    with tempfile.TemporaryDirectory() as name:
        folder, arrays = Path(name), job.data()
        (folder / "data").mkdir()
        for key, array in arrays.items():
            np.save(folder / "data" / key, array)
        seconds = time_contenders(job, participants, folder, args)
        results = {name: np.load(folder / f"{name}.npy") for name in seconds if name != TENTH}
    if job.judge:
        results = {name: job.judge(result, **arrays) for name, result in results.items()}
    limit, met = machine.limit(job), []
    print(f"\n{job.title}: best s, share of the limit of {limit:.3f} s")
    for peer in participants:
        line = f"  {peer.name:30}{seconds[peer.name]:8.3f}"
        if peer.name == TENTH:
            growth = seconds[HIVE] / seconds[TENTH]
            met.append(growth <= SCALING_TARGET)
            line += f"{'':8}all rows take {growth:.1f} times (target: at most {SCALING_TARGET})"
        else:
            line += f"{limit / seconds[peer.name]:6.0%}"
        if peer in job.peers:
            speed = seconds[peer.name] / seconds[HIVE]
            difference = job.difference(results[HIVE], results[peer.name])
            met.append(speed >= (peer.target or 0) and difference <= job.tolerance)
            line += f"  hive is {speed:.2f} times as fast (target: {peer.target or 'none'}),"
            line += f" results differ by {difference:.1g} (at most {job.tolerance:g})"
        print(line + "  MISS" * (peer.name != HIVE and not met[-1]), flush=True)
    return all(met)


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed or results differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave out the slowest peers")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(JOBS[args.serve[0]], args.serve[1], Path(args.serve[2]))
        return 0
    machine = measure_machine()
    print(f"This machine: {machine.flops / 1e9:.0f} GFLOP/s, {machine.bandwidth / 1e9:.0f} GB/s")
    met = [compare(JOBS[name], machine, args) for name in args.jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
