"""Times `hive ml fit` over SSH, on a Parquet file four times the size of the workers' memory."""

import sys
from pathlib import Path

import numpy as np
from loopback_hosts import HIVE, Hosts, Timing, loopback_hosts

WORKERS = 2
WORKER_BYTES = 800 * 10**6
FILE_BYTES = 4 * WORKERS * WORKER_BYTES
GROUP_ROWS = 200_000
COEF = np.linspace(-1, 1, 32, dtype=np.float32)
FEATURES = [f"x{i}" for i in range(len(COEF))]
MAX_ERROR = 0.03
MAX_TIME_GROWTH = 11
MAX_MEMORY_GROWTH = 1.2


def main() -> int:
    """Fit a tenth of the data and then all of it, and return 1 if a target was missed."""
    with loopback_hosts(WORKERS) as hosts:
        path = hosts.folder / "rows.parquet"
        small, large = _fit(hosts, path, FILE_BYTES // 10), _fit(hosts, path, FILE_BYTES)
        with np.load(path.with_suffix(".npz")) as model:
            error = float(np.abs(model["coef_"] - COEF).max())
    lost = (small.output + large.output).count("started again")
    met = (
        large.seconds <= small.seconds * MAX_TIME_GROWTH
        and large.peak_mb <= small.peak_mb * MAX_MEMORY_GROWTH
        and error <= MAX_ERROR
        and not lost
    )
    print(
        f"\nLeast squares on {FILE_BYTES / 1e9} GB of Parquet, by {WORKERS} workers of "
        f"{WORKER_BYTES / 1e9} GB: a tenth, then all{'' if met else '  MISS'}\n"
        f"  {small.seconds:.1f} s, {large.seconds:.1f} s (at most {MAX_TIME_GROWTH} times)\n"
        f"  the client's memory: {small.peak_mb:.0f} MB, {large.peak_mb:.0f} MB "
        f"(at most {MAX_MEMORY_GROWTH} times)\n"
        f"  coefficients are off by {error:.1g} (at most {MAX_ERROR}); workers lost: {lost}",
        flush=True,
    )
    return 0 if met else 1


def _fit(hosts: Hosts, path: Path, size: int) -> Timing:
    _write(path, size)
    model = ["--target", "value", "--set", "device=cpu", "-o", str(path.with_suffix(".npz"))]
    placement = ["--on", "all", "--memory-limit", f"{WORKER_BYTES}B"]
    return hosts.time([HIVE, "ml", "fit", "linear-regression", path, *model, *placement])


def _write(path: Path, size: int) -> None:
    """Write a Parquet file of at least `size` bytes.

    Generating X is slow, so every row group has the same X and only the noise differs.
    """
    import pyarrow
    import pyarrow.parquet

    random = np.random.default_rng(0)
    columns = random.standard_normal((len(COEF), GROUP_ROWS), np.float32)
    names, scores = [*FEATURES, "value"], COEF @ columns
    schema = pyarrow.schema([(name, pyarrow.float32()) for name in names])
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    with pyarrow.parquet.ParquetWriter(path, schema, **plain) as writer:
        while path.stat().st_size < size:
            value = scores + random.logistic(size=GROUP_ROWS).astype(np.float32)
            writer.write_table(pyarrow.table([*columns, value], schema=schema))


if __name__ == "__main__":
    sys.exit(main())
