"""Reads and writes the JSON documents that hive stores, each with its format version.

Every reader behaves the same way. A missing file gives None. A document from a newer hive raises
`NewerFormatError`. Anything else that cannot be understood raises `DamagedDataError`.
"""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from hive.core.errors import DamagedDataError, HiveError, NewerFormatError
from hive.core.files import atomic_write

T = TypeVar("T")

# What json.loads, or a parser that trusts the document's shape, raises for damaged data.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def parse_versioned_json(
    data: bytes | str,
    version: int,
    parse: Callable[[dict[str, Any]], T],
    *,
    source: str | Path,
    remedy: str | None = None,
    package: str = "hive",
) -> T:
    """Parse a JSON object that has a `version` key, such as one that was read from a node.

    Args:
        data: The text of the document.
        version: The newest format version that `parse` understands.
        parse: Builds the result from the object, which may be of an older version. It need not
            check the object's shape: a `KeyError`, `ValueError` or the like means damage.
        source: What error messages call the document. It is the subject of their sentence.
        remedy: What the user should do if the document is damaged.
        package: What the user should upgrade if the document is too new.

    Returns:
        The result of `parse`.

    Raises:
        NewerFormatError: The document's version is above `version`.
        DamagedDataError: The text is not JSON, has no valid version, or `parse` rejects it.
    """
    try:
        document = json.loads(data)
        stored_version = document["version"]
        if type(stored_version) is not int or stored_version < 1:
            raise ValueError(f"{stored_version!r} is not a format version")
        if stored_version > version:
            raise NewerFormatError(
                f"{source} was written by a newer version of hive.", remedy=f"Upgrade {package}."
            )
        return parse(document)
    except _PARSE_ERRORS as error:
        raise DamagedDataError(f"{source} is damaged.", remedy=remedy) from error


def read_versioned_json(
    path: Path,
    version: int,
    parse: Callable[[dict[str, Any]], T],
    *,
    remedy: str | None = None,
    package: str = "hive",
    max_bytes: int | None = None,
) -> T | None:
    """Read a file that `write_versioned_json` wrote.

    Args:
        path: The file to read.
        version: The newest format version that `parse` understands.
        parse: Builds the result from the JSON object, as for `parse_versioned_json`.
        remedy: What the user should do if the file is damaged.
        package: What the user should upgrade if the file is too new.
        max_bytes: The most bytes to read. A longer document counts as damaged.

    Returns:
        The result of `parse`, or None if the file does not exist.

    Raises:
        NewerFormatError: The file's version is above `version`.
        DamagedDataError: The file cannot be understood.
        HiveError: The file exists but cannot be read.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise HiveError(f"Cannot read {path}: {error.strerror}.") from error
    return parse_versioned_json(data, version, parse, source=path, remedy=remedy, package=package)


def write_versioned_json(
    path: Path,
    version: int,
    fields: Mapping[str, object],
    *,
    indent: int | None = None,
    private: bool = False,
    durable: bool = True,
) -> None:
    """Write a JSON object atomically, with `version` as its first key.

    Args:
        path: The file to write.
        version: The format version to record.
        fields: The other keys. A `datetime` is written in ISO 8601.
        indent: The spaces to indent by. By default the document is one line.
        private: Whether a new file is readable by its owner only.
        durable: Whether to flush the file to disk, so that it survives a power cut.

    Raises:
        HiveError: The file cannot be written.
    """
    text = json.dumps({"version": version, **fields}, indent=indent, default=datetime.isoformat)
    with atomic_write(path, private=private, durable=durable) as temporary:
        temporary.write_text(text, encoding="utf-8")
