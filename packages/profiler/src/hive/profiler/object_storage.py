"""Reads and writes log directories in object storage (gs://, s3:// and so on), through fsspec."""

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
"""The package that fsspec needs for each URL scheme."""


def find_unused_folder(parent: str, names: Iterable[str]) -> str:
    """Return the URL of the first of `names` that does not exist under `parent`.

    A test file is written there first, to check that the folder is writable.
    """
    scheme = parent.partition("://")[0]
    _check_scheme(scheme)
    with _translate_errors(InputError, f"write to {parent}"):
        store, path = fsspec.url_to_fs(parent)
        name = next(name for name in names if not store.exists(f"{path}/{name}"))
        test_file = f"{path}/{name}/.trial"
        # Buckets need no folders, and making one would create the bucket if its name is mistyped.
        with fsspec.open(f"{parent}/{name}/.trial", "wb", auto_mkdir=scheme not in _PACKAGES):
            pass
    with contextlib.suppress(Exception):  # The user may be allowed to write but not to delete.
        store.rm_file(test_file)
    return f"{parent}/{name}"


def upload(file: Path, folder: str) -> str:
    """Copy a local file into the folder at a URL, and return the copy's URL."""
    url = f"{folder}/{file.name}"
    with _translate_errors(HiveError, f"write to {url}"):
        store, path = fsspec.url_to_fs(url)
        store.put_file(str(file), path)
    return url


def list_files(url: str) -> list[PurePosixPath] | None:
    """Return the relative paths of all files under a URL, or None if the URL is a file."""
    _check_scheme(url.partition("://")[0])
    with _translate_errors(InputError, f"read {url}"):
        store, path = fsspec.url_to_fs(url)
        store.invalidate_cache()  # A notebook may have listed it before the last capture.
        if store.isfile(path):
            return None
        return [PurePosixPath(name).relative_to(path) for name in store.find(path)]


def download(url: str, file: Path) -> None:
    """Copy the file at a URL to a local path, creating its folder if needed."""
    with _translate_errors(InputError, f"read {url}"):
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
            f"{scheme}:// is not a known kind of storage.", remedy="Give a folder, gs:// or s3://."
        ) from error


@contextlib.contextmanager
def _translate_errors(error_class: type[HiveError], action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each store has exceptions of its own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise error_class(f"Cannot {action}: {reason}") from error
