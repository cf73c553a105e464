"""The JSON files that this package keeps, each with the version of its format."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hive.core import HiveError, atomic_write

T = TypeVar("T")


class DamagedFileError(HiveError):
    """A file of hive's own cannot be understood."""


def write(path: Path, version: int, fields: Mapping[str, object]) -> None:
    with atomic_write(path, private=True) as draft:
        draft.write_text(json.dumps({"version": version, **fields}, indent=2), encoding="utf-8")


def read(path: Path, version: int, parse: Callable[[dict[str, Any]], T]) -> T | None:
    """What `parse` makes of the file's fields, or None if there is no such file."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > version:
            raise HiveError(
                f"{path} was written by a newer version of hive.", remedy="Upgrade hivectl-cluster."
            )
        return parse(fields)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HiveError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged.") from error
