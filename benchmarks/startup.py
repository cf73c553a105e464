"""Compares the CPU time of `hive --help` with that of `python -c pass`, run in turns."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 40
TARGET_RATIO = 12
HEAVY = {"boto3", "dask", "sqlalchemy", "grpc", "asyncssh"}

BARE = [sys.executable, "-c", "pass"]
HELP = [str(Path(sys.executable).with_name("hive")), "--help"]


def cpu_ms(command: list[str]) -> float:
    """Run a command, and return its user and system CPU time in milliseconds."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} exited with status {process.returncode}.")
    return (usage.ru_utime + usage.ru_stime) * 1000


def heavy_imports() -> set[str]:
    """Return the slow libraries that `hive --help` imports."""
    tracing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    trace = subprocess.run(HELP, env=tracing, capture_output=True, text=True, check=True).stderr
    return HEAVY & {line.rpartition("|")[2].strip() for line in trace.splitlines()}


def main() -> int:
    """Run the benchmark, and return 1 if start-up is too slow or imports a slow library."""
    heavy = heavy_imports()
    rounds = [(cpu_ms(BARE), cpu_ms(HELP)) for _ in range(ROUNDS)]
    bare, hive = map(statistics.median, zip(*rounds, strict=True))
    print(f"python -c pass: {bare:.1f} ms\nhive --help: {hive:.1f} ms")
    print(f"ratio: {hive / bare:.1f} (target: at most {TARGET_RATIO})")
    print(f"heavy imports: {', '.join(sorted(heavy)) or 'none'} (target: none)")
    return 0 if hive / bare <= TARGET_RATIO and not heavy else 1


if __name__ == "__main__":
    sys.exit(main())
