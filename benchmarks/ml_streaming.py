"""The ml benchmark's fits on one Parquet file that is four times the memory of all its workers."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

WORKERS = 2
WORKER_BYTES = 600 * 10**6
FILE_BYTES = 4 * WORKERS * WORKER_BYTES
GROUP_ROWS = 200_000
COEF = np.linspace(-1, 1, 32, dtype=np.float32)
FEATURES = [f"x{at}" for at in range(len(COEF))]


def finishes() -> bool:
    """Print the figures, and return whether each fit was right and every worker lived."""
    import dask.dataframe
    from distributed import Client

    from hive import ml

    options = {"threads_per_worker": 1, "memory_limit": WORKER_BYTES, "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        _write(path)
        print(f"\n{path.stat().st_size / 1e9:.1f} GB of Parquet,", end=" ")
        print(f"{WORKERS} workers of {WORKER_BYTES / 1e9} GB each: s", flush=True)
        client: Any = Client(n_workers=WORKERS, local_directory=folder, **options)  # type: ignore[no-untyped-call]
        with client:
            workers = set(client.nthreads())
            table = dask.dataframe.read_parquet(path, split_row_groups=True)
            right = [
                _fit(ml.LinearRegression(device="cpu"), table, "value"),
                _fit(ml.LogisticRegression(device="cpu", tol=1e-3), table, "label"),
            ]
            lost = len(workers - set(client.nthreads()))
    print(f"  workers lost: {lost} (target: 0)")
    return all(right) and not lost


def _fit(model: Any, table: Any, target: str) -> bool:
    started = time.perf_counter()
    model.fit(table[FEATURES], table[target])
    seconds, error = time.perf_counter() - started, float(np.abs(model.coef_ - COEF).max())
    line = f"{type(model).__name__:30}{seconds:8.1f}"
    print(f"  {line}  coefficients are off by {error:.1g} (at most 0.03)", flush=True)
    return error <= 0.03


def _write(path: Path) -> None:
    """Every row group has the same X, which is slow to draw, and noise of its own."""
    import pyarrow
    import pyarrow.parquet

    random = np.random.default_rng(0)
    columns = random.standard_normal((len(COEF), GROUP_ROWS), np.float32)
    names, scores = [*FEATURES, "value", "label"], COEF @ columns
    schema = pyarrow.schema([(name, pyarrow.float32()) for name in names])
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    with pyarrow.parquet.ParquetWriter(path, schema, **plain) as writer:
        while path.stat().st_size < FILE_BYTES:
            value = scores + random.logistic(size=GROUP_ROWS).astype(np.float32)
            writer.write_table(
                pyarrow.table([*columns, value, np.float32(value > 0)], schema=schema)
            )
