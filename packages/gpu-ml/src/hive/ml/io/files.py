"""Resolves paths, folders, globs and `s3://` addresses to files that any process can open."""

import glob
import os
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs
from fsspec.utils import glob_translate

from hive.core import InputError
from hive.ml.io.lakehouse import check_not_lakehouse

S3 = "s3://"
FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines"),
    ".npy": ".npy",
}

# Notes and metadata have these suffixes too, so they are data only in a folder without other data.
_FALLBACK_FORMATS = {".json": "JSON", ".txt": "text"}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zip|snappy|lz4|deflate)$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
_SAMPLE_BYTES = 64 * 1024
_S3_REMEDY = "Check the address, and the AWS credentials and region of whoever reads it."


class NotFoundError(InputError):
    """No file matches on this machine, though one may on a node."""


@dataclass(frozen=True)
class DataFile:
    """A file on disk or on S3, described so that it can be sent to a worker."""

    name: str
    """The name that messages use for the file."""
    location: str
    """An absolute path, an S3 address, or a path under the environment variable named by `root`."""
    size: int
    root: str | None = None
    pattern: str = ""
    """The path, folder or glob by which the user named it."""

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        """The lower-case suffix that tells the format, ignoring any compression suffix."""
        return _suffix(self.name)

    @property
    def is_local(self) -> bool:
        """Whether the file is on disk and not on S3."""
        return not self.location.startswith(S3)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file for random access. Read errors in the block are reported under its name."""
        with _translate_errors(self.name):
            if self.is_local:
                path = Path(os.environ[self.root] if self.root else "", self.location)
                stream = pa.OSFile(os.fsencode(path))
            else:
                stream = _s3_filesystem(self.location).open_input_file(
                    self.location.removeprefix(S3)
                )
            with stream:
                if stream.size() != self.size:
                    raise InputError(f"{self.name} changed while it was being read.")
                yield stream

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes from `start` up to `stop`, or fewer at the end of the file."""
        with self.open() as stream:
            data: bytes = stream.read_at(max(min(stop, self.size) - start, 0), start)
        return data

    def checksum(self) -> int:
        """Return a checksum of the file's two ends, which tells most files of equal size apart."""
        head = self.read(0, _SAMPLE_BYTES)
        return zlib.crc32(head + self.read(max(self.size - _SAMPLE_BYTES, 0), self.size))


def find_files(patterns: Sequence[str]) -> list[DataFile]:
    """Return the files that the patterns match, in the order given and without repeats.

    Within a folder or a glob the order is natural, so that part-2 comes before part-10.
    """
    files = [
        replace(file, pattern=pattern) for pattern in patterns for file in _expand_pattern(pattern)
    ]
    return list({file.location: file for file in files}.values())


def _expand_pattern(pattern: str) -> list[DataFile]:
    scheme, separator, _ = pattern.partition("://")
    if separator and scheme.isalnum() and not pattern.startswith(S3):
        raise InputError(f"Cannot read {pattern}.", remedy="Give a path or an s3:// address.")
    with _translate_errors(pattern):
        files = _find_on_s3(pattern) if separator else _find_on_disk(os.path.expanduser(pattern))  # noqa: PTH111
    if not files:
        raise NotFoundError(f"No Parquet, CSV, JSON or .npy file matches {pattern}.")
    return sorted(files, key=lambda file: _natural_sort_key(file.name))


def _find_on_disk(pattern: str) -> list[DataFile]:
    paths = [Path(pattern)]
    if _WILDCARD.search(pattern) and not paths[0].exists():
        matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207 - it may be absolute
        paths = [match for match in matches if _is_visible(match, Path(pattern))]
    inside = {path: list(_walk(path)) for path in paths if path.is_dir()}
    entries = (entry for path in paths for entry in inside.get(path, [path]))
    folders = {*inside, *(entry.parent for entry in entries)}
    check_not_lakehouse(
        (PurePosixPath(entry.resolve()) for entry in folders), _has_entry_on_disk, ""
    )
    chosen = {folder: _data_file_names(folder, map(str, files)) for folder, files in inside.items()}
    return [_file_at(Path(name)) for path in paths for name in chosen.get(path, [str(path)])]


def _is_visible(match: Path, pattern: Path) -> bool:
    """Return whether a glob's match has no hidden name, other than one that the glob spells out."""
    asked = [part for part in pattern.parts if _is_hidden(part)]
    hidden = filter(_is_hidden, match.parts)
    return all(any(fnmatchcase(name, part) for part in asked) for name in hidden)


def _has_entry_on_disk(folder: PurePosixPath, pattern: str) -> bool:
    with suppress(OSError):
        return _has_entry_cached(Path(folder).stat().st_mtime_ns, Path(folder), pattern)
    return False


@lru_cache
def _has_entry_cached(_changed: int, folder: Path, pattern: str) -> bool:
    """Return whether the name of any entry in the folder matches the pattern.

    The result is cached until the folder changes, because a shell's glob names thousands of files
    that have the same parents.
    """
    return any(re.fullmatch(pattern, path.name) for path in folder.iterdir())


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the visible files under a folder.

    Unlike `rglob`, this fails on a folder that cannot be read, whose rows would otherwise go
    missing.
    """
    for path in folder.iterdir():
        if not _is_hidden(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _file_at(path: Path) -> DataFile:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file.", remedy="Save the data in one first.")
    return DataFile(str(path), str(path.absolute()), status.st_size)


def _find_on_s3(pattern: str) -> list[DataFile]:
    store, path = _s3_filesystem(pattern), pattern.removeprefix(S3).rstrip("/")
    wildcard = _WILDCARD.search(path)
    folder = path[: wildcard.start()].rpartition("/")[0] if wildcard else path
    if not wildcard and (info := store.get_file_info(path)).is_file:
        _check_not_lakehouse_on_s3(store, PurePosixPath(path), [], [path])
        return [DataFile(pattern, pattern, info.size)]
    listing = store.get_file_info(pyarrow.fs.FileSelector(folder, True, recursive=True))
    sizes = {info.path[len(folder) + 1 :]: info.size for info in listing if info.is_file}
    names = [name for name in sizes if not any(map(_is_hidden, name.split("/")))]
    if wildcard:
        names = [name for name in names if re.match(glob_translate(path), f"{folder}/{name}")]
    paths = [f"{folder}/{name}" for name in names]
    _check_not_lakehouse_on_s3(store, PurePosixPath(folder), listing, paths)
    chosen = names if wildcard else _data_file_names(pattern, names)
    return [
        DataFile(f"{S3}{folder}/{name}", f"{S3}{folder}/{name}", sizes[name]) for name in chosen
    ]


def _check_not_lakehouse_on_s3(
    store: Any, listed: PurePosixPath, listing: Sequence[Any], paths: Sequence[str]
) -> None:
    """Ask S3 only about the folders above `listed`, since `listing` has everything below it."""
    known = defaultdict[PurePosixPath, list[str]](list)
    for info in listing:
        known[PurePosixPath(info.path).parent].append(info.base_name)

    def entries(folder: PurePosixPath) -> list[str]:
        if folder.is_relative_to(listed) or len(folder.parts) < 2:
            return known.get(folder, [])
        with suppress(OSError):  # The credentials may allow only the prefix that was named.
            selector = pyarrow.fs.FileSelector(str(folder), allow_not_found=True)
            return [info.base_name for info in store.get_file_info(selector)]
        return []

    def has_entry(folder: PurePosixPath, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in entries(folder))

    check_not_lakehouse({PurePosixPath(path).parent for path in paths}, has_entry, S3)


def _data_file_names(folder: object, names: Iterable[str]) -> list[str]:
    """Return those of a folder's files that are data."""
    suffixes = {name: _suffix(name) for name in names}
    known = FORMATS if FORMATS.keys() & suffixes.values() else _FALLBACK_FORMATS
    kinds = {name: known[suffix] for name, suffix in suffixes.items() if suffix in known}
    if len(formats := sorted(set(kinds.values()))) > 1:
        raise InputError(
            f"{folder} has both {formats[0]} and {formats[1]} files.",
            remedy="Pick some with a glob, such as 'DIR/*.parquet'.",
        )
    for name in kinds:
        if (plain := _COMPRESSED.sub("", name)) != name and plain in kinds:
            raise InputError(
                f"{folder} has both {plain} and {name}, which may hold the same rows.",
                remedy="Remove one, or pick some files with a glob, such as 'DIR/*.csv'.",
            )
    return list(kinds)


def _suffix(name: str) -> str:
    """Return the suffix that tells the format, which for `a.csv.gz` is `.csv`."""
    return PurePosixPath(_COMPRESSED.sub("", name)).suffix.lower()


def _is_hidden(name: str) -> bool:
    """Return whether a name is hidden, like Spark's `_SUCCESS` but unlike a partition `_c0=1`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _natural_sort_key(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def _s3_filesystem(address: str) -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return _bucket_filesystem(address.removeprefix(S3).partition("/")[0], endpoint)


@cache
def _bucket_filesystem(bucket: str, endpoint: str | None) -> Any:
    if endpoint:
        return pyarrow.fs.S3FileSystem(endpoint_override=endpoint)
    return pyarrow.fs.S3FileSystem(region=pyarrow.fs.resolve_s3_region(bucket))


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number else str(error).partition("\n")[0].rstrip(".")
        kind = NotFoundError if isinstance(error, FileNotFoundError) else InputError
        remedy = _S3_REMEDY if name.startswith(S3) and isinstance(error, OSError) else None
        raise kind(f"Cannot read {name}: {reason}.", remedy=remedy) from error
