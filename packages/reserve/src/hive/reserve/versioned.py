"""Reading the small JSON files that reserve keeps beside a calendar."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from hive.core import HiveError, read_text

T = TypeVar("T")


def read_versioned(path: Path, version: int, parse: Callable[[Any], T], *, remedy: str) -> T:
    """`remedy` is for a file that is damaged."""
    try:
        stored = json.loads(read_text(path))
        if (found := stored["version"]) != version:
            raise HiveError(
                f"{path} has version {found!r}, and this hive reads version {version}.",
                remedy="Upgrade hive.",
            )
        return parse(stored)
    except (ValueError, LookupError, TypeError):
        raise HiveError(f"{path} is damaged.", remedy=remedy) from None
