"""Parses one hop of a `ProxyJump`, or of a node's `jump`."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from hive.core.errors import InputError

_HOP = re.compile(r"(ssh://)?(?:(.+)@)?(?:\[([^\]]+)\]|([^:@\s/-][^:@\s/]*))(?::([0-9]{1,5}))?/?")


class Hop(NamedTuple):
    user: str | None
    host: str
    port: int | None


def parse_hop(text: str) -> Hop:
    parts = _HOP.fullmatch(text.strip())
    if not parts or not 0 < int(parts[5] or 22) < 2**16:
        raise InputError(f"'{text}' is not a jump host.", remedy="Write [USER@]HOST[:PORT].")
    user = unquote(parts[2]) if parts[1] and parts[2] else parts[2]
    return Hop(user, parts[3] or parts[4], int(parts[5]) if parts[5] else None)
