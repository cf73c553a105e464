"""Times `put` against rsync for 2,000 small files and against scp for 200 MB, over OpenSSH.

Each figure is the median time of a copy into an empty folder on a loopback host, including the
login. The tools take turns. `command` is the whole `hive cluster put` process, to which the targets
apply. `put` is the library call, without Python's start-up. The benchmark needs Linux, and Debian's
openssh-server and rsync.
"""

import argparse
import filecmp
import random
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from loopback_hosts import HIVE, Hosts, loopback_hosts, program

TARGET_RATIO = 1.5

PUT = """
import sys, time
import hive.core.remote.transfer.upload, hive.core.remote.ssh.connection
from hive.cluster import Shell
from hive.core import select

shell = Shell(select("node1"))
started = time.perf_counter()
shell.put(sys.argv[1], sys.argv[2])
print(time.perf_counter() - started)
"""

Tool = Callable[[Hosts, Path, Path], float]


def put(hosts: Hosts, source: Path, copy: Path) -> float:
    """Return the seconds that `Shell.put` takes, without Python's start-up."""
    return float(hosts.time([sys.executable, "-c", PUT, source, copy]).output)


def command(hosts: Hosts, source: Path, copy: Path) -> float:
    """Return the seconds that the whole `hive cluster put` process takes."""
    return hosts.time([HIVE, "cluster", "put", "-w", "node1", source, copy]).seconds


def rsync(hosts: Hosts, source: Path, copy: Path) -> float:
    """Return the seconds that rsync takes to copy a folder."""
    flags = ["-a", "-e", f"ssh -F {hosts.ssh_config}"]
    return hosts.time([program("rsync"), *flags, f"{source}/", _on_host(hosts, copy)]).seconds


def scp(hosts: Hosts, source: Path, copy: Path) -> float:
    """Return the seconds that scp takes to copy a file."""
    flags = ["-F", str(hosts.ssh_config)]
    return hosts.time([program("scp"), *flags, source, _on_host(hosts, copy)]).seconds


def _on_host(hosts: Hosts, path: Path) -> str:
    return f"{hosts.addresses[0]}:{path}"


def small_files(path: Path) -> None:
    """Write 2,000 random files of up to 8 kB into 40 folders under `path`."""
    rng = random.Random(0)
    for number in range(2000):
        file = path / f"folder{number % 40}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.randbytes(rng.randrange(100, 8000)))


def large_file(path: Path) -> None:
    """Write 200 MB of random bytes to `path`."""
    path.write_bytes(random.Random(0).randbytes(200_000_000))


CASES: dict[str, tuple[str, Callable[[Path], None], Tool]] = {
    "small": ("2,000 files of up to 8 kB", small_files, rsync),
    "large": ("one file of 200 MB", large_file, scp),
}


def check_and_remove(source: Path, copy: Path) -> None:
    """Remove the copy, or exit if it differs from the source."""
    files = [path for path in (source, *source.rglob("*")) if path.is_file()]
    if not all(filecmp.cmp(file, copy / file.relative_to(source), shallow=False) for file in files):
        sys.exit(f"{copy} differs from {source}.")
    shutil.rmtree(copy.parent)


def compare(hosts: Hosts, case: str, rounds: int) -> bool:
    """Print the figures, and return whether the command met its target."""
    title, create_source, peer = CASES[case]
    source, copy = hosts.folder / case, hosts.home / "copies" / case
    create_source(source)
    seconds: dict[Tool, list[float]] = {peer: [], put: [], command: []}
    for tool in list(seconds) * rounds:
        copy.parent.mkdir()
        seconds[tool].append(tool(hosts, source, copy))
        check_and_remove(source, copy)
    medians = {tool: statistics.median(times) for tool, times in seconds.items()}
    print(f"{title}: median s, fastest s, times {peer.__name__}")
    for tool, median in medians.items():
        figures = f"{median:7.2f}{min(seconds[tool]):7.2f}{median / medians[peer]:7.2f}"
        print(
            f"  {tool.__name__:8}{figures}", f"(target: at most {TARGET_RATIO})" * (tool is command)
        )
    return medians[command] <= TARGET_RATIO * medians[peer]


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with loopback_hosts(1) as hosts:
        met = [compare(hosts, case, args.rounds) for case in args.cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
