"""Log directories that are URLs, through fsspec."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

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
    with _failing_as(InputError, f"write to {parent}"):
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
    with _failing_as(HiveError, f"write to {url}"):
        store, path = fsspec.url_to_fs(url)
        store.put_file(str(file), path)
    return url


def files_in(url: str) -> list[PurePosixPath] | None:
    """At any depth, relative to the folder. None if it is a file."""
    _check_scheme(url.partition("://")[0])
    with _failing_as(InputError, f"read {url}"):
        store, path = fsspec.url_to_fs(url)
        store.invalidate_cache()  # A notebook may have listed it before the last capture.
        if store.isfile(path):
            return None
        return [PurePosixPath(found).relative_to(path) for found in store.find(path)]


def download(url: str, file: Path) -> None:
    with _failing_as(InputError, f"read {url}"):
        store, path = fsspec.url_to_fs(url)
        file.parent.mkdir(parents=True, exist_ok=True)
        store.get_file(path, str(file))


def _check_scheme(scheme: str) -> None:
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        remedy = f"Run: pip install {_PACKAGES[scheme]}" if scheme in _PACKAGES else str(error)
        raise InputError(f"{scheme}:// needs another package.", remedy=remedy) from error
    except ValueError as error:
        raise InputError(
            f"{scheme}:// is no known kind of storage.", remedy="Give a folder, gs:// or s3://."
        ) from error


@contextlib.contextmanager
def _failing_as(kind: type[HiveError], action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each store has exceptions of its own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise kind(f"Cannot {action}: {reason}") from error
