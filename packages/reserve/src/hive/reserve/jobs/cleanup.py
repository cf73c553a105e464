"""Removes the copies of its snapshot in which an ended job has left nothing."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress

from hive.core import Connection, HiveError
from hive.reserve import folders
from hive.reserve.service.jobs import workplace


async def remove_unchanged(connections: Sequence[Connection], folder: str) -> list[Connection]:
    """Remove the folder where it is unchanged, and return the nodes from which it is gone.

    A network file system may show one node what another wrote only after a minute. So a folder
    that several nodes share is removed only if each of them finds it unchanged.
    """
    changed = []
    if len(connections) > 1:
        changed = [one for one in connections if not await _is_unchanged(one, folder)]
    parent, removed = posixpath.dirname(folder), []
    for connection in (one for one in connections if one not in changed):
        with suppress(HiveError):
            shared = [await folders.is_shared(other, connection, parent) for other in changed]
            if not any(shared) and await workplace.remove_if_unchanged(connection, folder):
                removed.append(connection)
    return removed


async def _is_unchanged(connection: Connection, folder: str) -> bool:
    with suppress(HiveError):
        return await workplace.is_unchanged(connection, folder)
    return False
