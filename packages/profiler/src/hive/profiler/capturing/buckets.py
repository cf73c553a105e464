"""Log directories that are URLs, through fsspec."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import fsspec

from hive.core import HiveError, InputError

_PACKAGES = {
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "adlfs"),
}
"""For each kind of bucket."""


def unused_folder(parent: str, names: Iterable[str]) -> str:
    """The URL of the first name that is free, once a file has been written there as a trial."""
    scheme = parent.partition("://")[0]
    _check_scheme(scheme)
    with _failing_as(InputError, parent):
        store, path = fsspec.url_to_fs(parent)
        name = next(name for name in names if not store.exists(f"{path}/{name}"))
        trial = f"{path}/{name}/.trial"
        # A bucket needs no folders, and making them would create one whose name is mistyped.
        with fsspec.open(f"{parent}/{name}/.trial", "wb", auto_mkdir=scheme not in _PACKAGES):
            pass
    with contextlib.suppress(Exception):  # The right to write need not include that to delete.
        store.rm_file(trial)
    return f"{parent}/{name}"


def upload(file: Path, folder: str) -> str:
    url = f"{folder}/{file.name}"
    with _failing_as(HiveError, url):
        store, path = fsspec.url_to_fs(url)
        store.put_file(str(file), path)
    return url


def _check_scheme(scheme: str) -> None:
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        remedy = f"Run: pip install {_PACKAGES[scheme]}" if scheme in _PACKAGES else str(error)
        raise InputError(f"Writing to {scheme}:// needs another package.", remedy=remedy) from error
    except ValueError as error:
        raise InputError(
            f"{scheme}:// is no known kind of storage.", remedy="Give a folder, gs:// or s3://."
        ) from error


@contextlib.contextmanager
def _failing_as(kind: type[HiveError], url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each store has exceptions of its own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise kind(f"Cannot write to {url}: {reason}") from error
