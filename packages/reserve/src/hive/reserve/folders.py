"""Where a program runs on other nodes: in this folder if they share it, or else in a copy."""

import asyncio
import os
import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from hive.core import Connection, HiveError
from hive.reserve.snapshot import Snapshot

COPIES = "hive-snapshots"
"""In the home folder, and in plain sight, since programs leave their results there."""

_PATIENCE = timedelta(minutes=1)  # A stale network mount answers nothing.
_FINGERPRINT = """
listing=$(find {folder} -name __pycache__ -prune -o ! -type d -printf '%p %s %C@\\n') || exit
printf '%s\\n' "$listing" | sort | cksum
"""


@dataclass(frozen=True)
class Copy:
    """A snapshot on some nodes."""

    folder: str
    """Relative to the home folder."""
    fingerprints: list[bytes | None]


@dataclass(frozen=True)
class Sign:
    """A file that was just written in a folder. A folder of the same name proves nothing."""

    paths: tuple[str, ...]
    """By which a node may reach the folder."""
    name: str


async def shared_folder(connections: Sequence[Connection], here: Path) -> str | None:
    """The path by which all of these nodes reach `here`, if there is one."""
    with suppress(OSError), sign_in(here) as sign:
        return common_path(sign, await asyncio.gather(*(finding(c, sign) for c in connections)))
    return None


def common_path(sign: Sign, found: Sequence[set[str]]) -> str | None:
    return next((path for path in sign.paths if all(path in each for each in found)), None)


def _paths_to(here: Path) -> list[str]:
    """Machines often mount one disk in different places, and link to it from the same one."""
    paths = [here]
    with suppress(OSError):
        if (typed := Path(os.environ.get("PWD", ""))).is_absolute() and typed.samefile(here):
            paths.insert(0, typed)
    if here.is_relative_to(home := Path.home().resolve()):
        paths.append("~" / here.relative_to(home))
    return list(dict.fromkeys(map(str, paths)))


@contextmanager
def sign_in(folder: Path) -> Iterator[Sign]:
    path = folder / f".hive-{secrets.token_hex(8)}"
    path.touch(exist_ok=False)
    try:
        yield Sign(tuple(_paths_to(folder)), path.name)
    finally:
        path.unlink(missing_ok=True)


async def finding(connection: Connection, sign: Sign) -> set[str]:
    """The paths at which this node sees the sign."""
    paths, marker = sign.paths, sign.name
    # A command starts in the home folder.
    files = (f".{path[1:]}/{marker}" if path[:1] == "~" else f"{path}/{marker}" for path in paths)
    script = "\n".join(f"ls -d -- {shlex.quote(file)} >/dev/null; echo $?" for file in files)
    statuses = (await connection.run(script, timeout=_PATIENCE)).stdout.split()
    return {path for path, status in zip(paths, statuses, strict=False) if status == b"0"}


async def upload(connections: Sequence[Connection], snapshot: Snapshot) -> Copy:
    folder = f"{COPIES}/{snapshot.root.name}-{secrets.token_hex(3)}"

    async def send(connection: Connection) -> None:
        quoted = shlex.quote(folder)
        # Only the first of the nodes that share a home folder gets to make it.
        made = await connection.run(
            f"mkdir -p -m 700 {COPIES} && {{ mkdir {quoted} && echo made || [ -d {quoted} ]; }}",
            check=True,
        )
        if made.stdout:
            await connection.put(snapshot.root, folder, only=snapshot.files)

    await asyncio.gather(*map(send, connections))
    return Copy(folder, await _fingerprints(connections, folder))


async def remove_if_unchanged(connections: Sequence[Connection], copy: Copy) -> bool:
    """A copy in which a program wrote anything stays, and so does one that cannot be checked."""
    now = await _fingerprints(connections, copy.folder)
    if None in now or now != copy.fingerprints:
        return False
    await asyncio.gather(*(one.run(["rm", "-rf", copy.folder]) for one in connections))
    return True


async def _fingerprints(connections: Sequence[Connection], folder: str) -> list[bytes | None]:
    async def take(connection: Connection) -> bytes | None:
        script = _FINGERPRINT.format(folder=shlex.quote(folder))
        try:
            return (await connection.run(script, timeout=_PATIENCE, check=True)).stdout
        except HiveError:
            return None

    return await asyncio.gather(*map(take, connections))
