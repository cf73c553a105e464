"""Writes one large matrix of an .npz file in blocks, and memory-maps it for reading."""

import struct
import zipfile
from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extras.
_ZIP64_EXTRA_BYTES = 20
_PADDING = struct.Struct("<HH")
_PADDING_ID = 0xD935  # The extra field with which Android's tools align entries too.
_ALIGNMENT = 64
_CHUNK_BYTES = 2**22


def write_array(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    """Add an array to the archive, without pickling."""
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
        npy_format.write_array(entry, np.asarray(array), allow_pickle=False)


def write_blocks(
    archive: zipfile.ZipFile, name: str, blocks: Iterable[NDArray[Any]], rows: int
) -> None:
    """Add a matrix of `rows` rows to the archive block by block, aligned for memory mapping."""
    assert archive.fp
    info = zipfile.ZipInfo(f"{name}.npy")
    fixed = _LOCAL_HEADER.size + len(info.filename) + _ZIP64_EXTRA_BYTES + _PADDING.size
    padding = -(archive.fp.tell() + fixed) % _ALIGNMENT
    info.extra = _PADDING.pack(_PADDING_ID, padding) + bytes(padding)
    rest = map(np.ascontiguousarray, blocks)
    first = next(rest)
    header = npy_format.header_data_from_array_1_0(first) | {"shape": (rows, first.shape[1])}
    with archive.open(info, "w", force_zip64=True) as entry:
        npy_format.write_array_header_1_0(entry, header)
        for block in chain([first], rest):
            entry.write(block.data.cast("B"))


def map_array(file: BinaryIO, archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Verify a matrix's checksum, and memory-map it. A compressed matrix is loaded instead."""
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as entry:
        if info.compress_type != zipfile.ZIP_STORED:
            return npy_format.read_array(entry, allow_pickle=False)
        npy_format.read_magic(entry)
        shape, by_column, dtype = npy_format.read_array_header_1_0(entry)
        header_bytes = entry.tell()
        while entry.read(_CHUNK_BYTES):  # At the end, zipfile compares the checksum.
            pass
    if dtype.kind != "f":
        raise ValueError(f"{name} is not numbers")
    file.seek(info.header_offset)
    lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    offset = file.tell() + sum(lengths) + header_bytes
    return np.asarray(np.memmap(file, dtype, "r", offset, shape, "F" if by_column else "C"))
