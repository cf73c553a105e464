"""Reads the chosen columns of a table, whose first bytes tell its format."""

import stat
from pathlib import Path

import pandas as pd

from hive.core import InputError
from hive.ml.io.columns import Choice
from hive.ml.io.csv_layout import Hints
from hive.ml.io.csv_rows import read_csv
from hive.ml.io.parquet import read_parquet

_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"\x93NUMPY": "a NumPy array",
    b"ARROW1": "an Arrow file",
}


def read_table(path: Path, choice: Choice, hints: Hints) -> pd.DataFrame:
    """A frame of finite numbers, with at least one row."""
    try:
        frame = read_parquet(path, choice) if _is_parquet(path) else read_csv(path, choice, hints)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    return frame


def _is_parquet(path: Path) -> bool:
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is not a regular file.", remedy="Give one CSV or Parquet file.")
    with path.open("rb") as file:
        start = file.read(8)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}.", remedy="Save it as plain CSV or Parquet.")
    # A CSV header may start with PAR1 too, but goes on in printable text.
    magic_then_binary = start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable()
    return path.suffix.lower() == ".parquet" or (magic_then_binary and path.suffix != ".csv")
