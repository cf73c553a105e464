"""Opens a file as a table. Its first bytes tell its format."""

from hive.core import InputError
from hive.ml.io.csv_layout import Hints
from hive.ml.io.csv_rows import CsvTable
from hive.ml.io.locations import KINDS, File
from hive.ml.io.npy import NpyTable
from hive.ml.io.parquet import ParquetTable
from hive.ml.io.table import Table

_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook, an .npz file or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
}


def open_table(file: File, hints: Hints) -> Table:
    start, kind = file.read(0, 8), KINDS.get(file.suffix)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file} is {what}.", remedy="Save it as plain CSV, Parquet or .npy.")
    if kind == ".npy" or start.startswith(b"\x93NUMPY"):
        return NpyTable(file)
    # A CSV header may start with PAR1 too, but goes on in printable text.
    magic_then_binary = start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable()
    if kind == "Parquet" or (magic_then_binary and kind != "CSV"):
        return ParquetTable(file)
    return CsvTable(file, hints)
