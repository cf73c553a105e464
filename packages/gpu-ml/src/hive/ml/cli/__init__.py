"""The `hive ml` commands, which import heavy libraries only after parsing their arguments."""

import atexit
import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

from hive.core.cli import new_app
from hive.ml.cli.fit import fit
from hive.ml.cli.neighbors import neighbors
from hive.ml.cli.predict_transform import predict, transform

app = new_app(
    "Fit and apply models on Parquet, CSV and .npy files, here or on your nodes.\n\n"
    "Example: hive ml fit kmeans data.parquet --set n_clusters=8 -o model.npz --on booking:12"
)
for command in (fit, predict, transform, neighbors):
    app.command()(command)


@app.callback()
def _ensure_cupy_cache() -> None:
    """Give CuPy a temporary cache folder if it cannot create its own.

    Dask imports CuPy, and that import fails otherwise, for example in a read-only home folder.
    """
    if "CUPY_CACHE_DIR" in os.environ or not find_spec("cupy"):
        return
    try:
        (Path.home() / ".cupy/kernel_cache").mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        folder = os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="hive-cupy-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
