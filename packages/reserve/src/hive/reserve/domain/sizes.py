"""Sizes as people type them. GB is GiB, as it is on a GPU's box."""

import math
import re

from hive.core import InputError

_MIB = {"m": 1, "g": 1024, "t": 1024**2}
_LARGEST = 1024**3


def parse_memory(value: str | int) -> int:
    """Read `40G`, `1.5 GB` or `512MiB` as MiB. An integer is in MiB already."""
    text = f"{value}M" if isinstance(value, int) else str(value)
    found = re.fullmatch(
        r"([0-9]{1,12}(?:\.[0-9]{1,12})?)\s*([mgt])(?:i?b|i)?", text.strip().lower()
    )
    if not found or not 0 < (mib := math.ceil(float(found[1]) * _MIB[found[2]])) <= _LARGEST:
        raise InputError(
            f"'{str(value)[:80]}' is not a size.",
            remedy="Give a number above zero and a unit, such as 40G or 512M.",
        )
    return mib
