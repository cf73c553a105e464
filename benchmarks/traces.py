"""Times the whole `hive profile report` process against its peers, on 200 MB of real traces.

kineto  against Holistic Trace Analysis, which gives the same breakdown, overlap and top kernels
xspace  against XProf's hlo_stats, on a TPU trace and on a GPU trace
large   the peak memory for a 2 GB Kineto file

With --rounds, figures are medians of runs that take turns. Needs Linux, ../shared/data, 2 GB of
disk and 5 GB of memory. The peers may live in an environment of their own, named with --peers.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

HIVE = Path(sys.executable).with_name("hive")
TRACES = Path(__file__).parents[2] / "shared" / "data" / "traces"
KINETO = TRACES / "kineto/df_index/df_index_resolver.json.gz"
# The TensorFlow trace has no HLO ops, so hlo_stats gives nothing for it.
XSPACES = {
    "TPU": TRACES / "xplane/tpu_inference/tpu_inference_2.xplane.pb",
    "GPU": TRACES / "xplane/jax_conv_mi300/tw003.xplane.pb",
}
SIZE, LARGE_SIZE, LARGE_PEAK_MB = 200 * 10**6, 2 * 10**9, 1500

HTA = """
import sys
from hta.trace_analysis import TraceAnalysis

trace = TraceAnalysis(trace_dir=sys.argv[1])
print(trace.get_temporal_breakdown(visualize=False))
print(trace.get_comm_comp_overlap(visualize=False))
print(trace.get_gpu_kernel_breakdown(visualize=False))
"""
XPROF = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

data, _ = xspace_to_tool_data([sys.argv[1]], "hlo_stats", {"use_saved_result": False})
assert data, "XProf gave no result."
"""

Command = list[str | Path]


class Cost(NamedTuple):
    """The wall time, CPU time and peak memory of one process."""

    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.cpu_s:.2f} s of CPU, {self.peak_mb:,.0f} MB"


def measure(command: Command) -> tuple[Cost, bytes]:
    """Run a command, and return its cost and output."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command[0]} failed:\n{errors.read().decode()[-2000:]}")
        cpu = usage.ru_utime + usage.ru_stime
        return Cost(wall, cpu, usage.ru_maxrss * 1024 / 10**6), output.read()


def report(file: Path) -> Cost:
    """Return the cost of `hive profile report` on a file."""
    cost, output = measure([HIVE, "profile", "report", file, "--json"])
    if not json.loads(output)["devices"]:
        sys.exit(f"The report of {file.name} has no devices.")
    return cost


def side_by_side(title: str, file: Path, peer: Command, rounds: int) -> tuple[Cost, Cost]:
    """Run hive and a peer in turns, and return the median cost of each."""
    runs = [(report(file), measure(peer)[0]) for _ in range(rounds)]
    hive_cost, peer_cost = (
        Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*runs, strict=True)
    )
    print(
        f"{title}, {file.stat().st_size / 10**6:.0f} MB\n  hive: {hive_cost}\n  peer: {peer_cost}"
    )
    return hive_cost, peer_cost


def at_least(what: str, ratio: float, target: float) -> bool:
    """Print a ratio, and return whether it meets its target."""
    print(f"  {what}, peer to hive: {ratio:.1f} (target: at least {target})")
    return ratio >= target


def repeated(source: Path, folder: Path, size: int) -> Path:
    """Return a long trace, made in another process since a child inherits its parent's peak."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / source.name.removesuffix(".gz")
    if not file.exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_repeat, source, file, size).result()
    return file


def _repeat(source: Path, file: Path, size: int) -> None:
    from repeated_traces import repeat_kineto, repeat_xspace

    (repeat_kineto if file.suffix == ".json" else repeat_xspace)(source, file, size)


def kineto(folder: Path, peers: str, rounds: int) -> list[bool]:
    """Compare time and memory with Holistic Trace Analysis."""
    file = repeated(KINETO, folder / "kineto", SIZE)
    peer: Command = [peers, "-c", HTA, file.parent]
    hive_cost, peer_cost = side_by_side(
        "Kineto, against Holistic Trace Analysis", file, peer, rounds
    )
    return [
        at_least("time", peer_cost.wall_s / hive_cost.wall_s, 8),
        at_least("memory", peer_cost.peak_mb / hive_cost.peak_mb, 5),
    ]


def xspace(folder: Path, peers: str, rounds: int) -> list[bool]:
    """Compare CPU time and memory with XProf."""
    met = []
    for name, source in XSPACES.items():
        file = repeated(source, folder / name, SIZE)
        peer: Command = [peers, "-c", XPROF, file]
        hive_cost, peer_cost = side_by_side(f"{name} XSpace, against XProf", file, peer, rounds)
        met.append(at_least("CPU time", peer_cost.cpu_s / hive_cost.cpu_s, 3))
        met.append(at_least("memory", peer_cost.peak_mb / hive_cost.peak_mb, 4))
    return met


def large(folder: Path, peers: str, rounds: int) -> list[bool]:
    """Check the peak memory for a 2 GB Kineto file."""
    file = repeated(KINETO, folder / "large", LARGE_SIZE)
    cost = report(file)
    print(f"Kineto, {file.stat().st_size / 10**6:,.0f} MB")
    print(f"  hive: {cost} (target: at most {LARGE_PEAK_MB:,} MB)")
    return [cost.peak_mb <= LARGE_PEAK_MB]


def main() -> int:
    """Run the chosen benchmarks, and return 1 if any misses its target."""
    parts = {part.__name__: part for part in (kineto, xspace, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="reuse the long traces here")
    options = parser.parse_args()
    if not TRACES.is_dir():
        sys.exit(f"The real traces are missing: {TRACES}")
    met = []
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            met += parts[name](options.keep or Path(folder), options.peers, options.rounds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
