"""Memory, which the calendar counts in whole MiB."""

import math

from hive.core import parse_size


def parse_memory(value: str | int) -> int:
    """Read a size as MiB. An integer is in MiB already."""
    return math.ceil(parse_size(f"{value}M" if isinstance(value, int) else str(value)) / 1024**2)
