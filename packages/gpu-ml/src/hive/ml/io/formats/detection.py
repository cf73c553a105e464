"""Detects a file's format from its name and first bytes, and opens it as a table."""

import re

from hive.core import InputError
from hive.ml.io.files import FORMATS, DataFile
from hive.ml.io.formats import gzip_file
from hive.ml.io.formats.csv.layout import CsvOptions
from hive.ml.io.formats.csv.reader import CsvTable
from hive.ml.io.formats.json_lines import JsonTable
from hive.ml.io.formats.npy import NpyTable
from hive.ml.io.formats.parquet import ParquetTable
from hive.ml.io.formats.table import Table
from hive.ml.io.formats.text_file import TextFile

_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "an Excel workbook, an .npz file or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"RDX3\n": "an R data file",
    b"X\n\0\0\0": "an R data file",
}
_NPY_MAGIC = b"\x93NUMPY"
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*(\}|"([^"\\]|\\.)*"\s*:)')


def open_table(file: DataFile, options: CsvOptions) -> Table:
    """Open a file with the reader for its format, or refuse a format that is not supported."""
    start, kind = file.read(0, 8), FORMATS.get(file.suffix)
    _check_supported(file, start)
    if start.startswith(gzip_file.MAGIC):
        inside = gzip_file.GzipFile(file).read(0, 8)
        _check_supported(file, inside)
        if inside.startswith(_NPY_MAGIC) or _is_parquet(inside):
            message = f"{file} is compressed with gzip, which only text files may be."
            raise InputError(message, remedy="Unpack it with gunzip.")
    elif kind == ".npy" or start.startswith(_NPY_MAGIC):
        return NpyTable(file)
    elif kind == "Parquet" or (_is_parquet(start) and kind != "CSV"):
        return ParquetTable(file)
    text = TextFile(file)
    if kind == "JSON Lines" or file.suffix == ".json" or _JSON_START.match(text.beginning()):
        return JsonTable(text)
    return CsvTable(text, options)


def _is_parquet(start: bytes) -> bool:
    """Return whether the bytes start a Parquet file, and not a CSV header that begins `PAR1`."""
    return start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable()


def _check_supported(file: DataFile, start: bytes) -> None:
    for magic, what in _UNSUPPORTED_FORMATS.items():
        if start.startswith(magic):
            raise InputError(
                f"{file} is {what}.",
                remedy="Save it as Parquet or .npy, or as CSV or JSON Lines, plain or gzipped.",
            )
