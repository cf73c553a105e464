"""Where a program runs on other nodes: in this folder if they share it, or else in a copy.

Shell functions that compare a snapshot on a node with what was unpacked there.
"""

import asyncio
import os
import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from importlib import resources
from pathlib import Path

from hive.core import Connection, HiveError, quote_path
from hive.reserve.execution.snapshots import Snapshot

COPIES = "hive-snapshots"
"""In the home folder, and in plain sight, since programs leave their results there."""

_PATIENCE = timedelta(minutes=1)  # A stale network mount answers nothing.
# Prints what tells a folder from another one of the same name, such as the local folder that shows
# when a network mount is missing. Device and inode numbers would not survive a reboot.
_LOCATION = """
{ pwd -P; df -P . | sed -n '$s/.*% *//p'; stat -f -c %T .; } 2>/dev/null | cksum
"""


@dataclass(frozen=True)
class Copy:
    """A snapshot on some nodes."""

    folder: str
    """Relative to the home folder."""
    fingerprints: list[list[str] | None]
    """The digests that `hive_matches` takes, for each node, or None where they are unknown."""


@dataclass(frozen=True)
class MarkerFile:
    """A file that was just written in a folder. A folder of the same name proves nothing."""

    paths: tuple[str, ...]
    """By which a node may reach the folder."""
    name: str


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """A folder that every node which answered shares, as a job's `CommandSpec` takes it."""

    cwd: str
    witnesses: dict[str, str]
    complete: bool
    """Whether every node that the job may get has answered."""


async def shared_folder(connections: Sequence[Connection], here: Path) -> str | None:
    """The path by which all of these nodes reach `here`, if there is one."""
    with suppress(OSError), create_marker(here) as sign:
        return common_path(sign, await asyncio.gather(*(finding(c, sign) for c in connections)))
    return None


def common_path(sign: MarkerFile, found: Sequence[set[str]]) -> str | None:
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


def _sign_name() -> str:
    return f".hive-{secrets.token_hex(8)}"


@contextmanager
def create_marker(folder: Path) -> Iterator[MarkerFile]:
    path = folder / _sign_name()
    path.touch(exist_ok=False)
    try:
        yield MarkerFile(tuple(_paths_to(folder)), path.name)
    finally:
        path.unlink(missing_ok=True)


async def finding(connection: Connection, sign: MarkerFile) -> set[str]:
    """The paths at which this node sees the sign."""
    paths, marker = sign.paths, sign.name
    # A command starts in the home folder.
    files = (f".{path[1:]}/{marker}" if path[:1] == "~" else f"{path}/{marker}" for path in paths)
    script = "\n".join(f"ls -d -- {shlex.quote(file)} >/dev/null; echo $?" for file in files)
    statuses = (await connection.run(script, timeout=_PATIENCE)).stdout.split()
    return {path for path, status in zip(paths, statuses, strict=False) if status == b"0"}


async def location(connection: Connection, folder: str) -> str | None:
    """Return a checksum of where the folder is mounted on this node, or None if it is not there."""
    said = await connection.run(f"cd {quote_path(folder)} || exit\n{_LOCATION}", timeout=_PATIENCE)
    return None if said.exit_code else said.stdout.decode(errors="replace").partition(" ")[0][:20]


async def is_shared(witness: Connection, other: Connection, folder: str) -> bool:
    """Return whether `other` sees a file that `witness` writes in the folder for a moment."""
    sign = MarkerFile((folder,), _sign_name())
    file = quote_path(f"{folder}/{sign.name}")
    try:
        await witness.run(f"touch {file}", timeout=_PATIENCE, check=True)
        return bool(await finding(other, sign))
    finally:
        with suppress(HiveError):
            await witness.run(f"rm -f {file}", timeout=_PATIENCE)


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
    return Copy(folder, await asyncio.gather(*(_fingerprint(c, folder) for c in connections)))


async def remove_if_unchanged(connections: Sequence[Connection], copy: Copy) -> bool:
    """Remove the copy, unless a program wrote in it or still works there, or it cannot be read."""

    async def is_unchanged(connection: Connection, fingerprint: list[str] | None) -> bool:
        check = shlex.join(["hive_matches", *(fingerprint or ())])
        if not fingerprint:
            return False
        return await _in_copy(connection, copy.folder, check, if_idle=True) is not None

    if not all(await asyncio.gather(*map(is_unchanged, connections, copy.fingerprints))):
        return False
    await asyncio.gather(*(one.run(["rm", "-rf", copy.folder]) for one in connections))
    return True


async def _fingerprint(connection: Connection, folder: str) -> list[str] | None:
    said = await _in_copy(connection, folder, "hive_fingerprint")
    return said.split() if said else None


async def _in_copy(
    connection: Connection, folder: str, command: str, *, if_idle: bool = False
) -> str | None:
    """Run a function of manifest.sh in the folder, and return its output unless it failed."""
    quoted = shlex.quote(folder)
    guard = f"hive_is_idle {quoted} && " if if_idle else ""
    script = f"{manifest_functions()}{guard}cd {quoted} && {command}"
    try:
        said = await connection.run(script, timeout=_PATIENCE, check=True)
    except HiveError:
        return None
    return said.stdout.decode(errors="replace")


@cache
def manifest_functions() -> str:
    """Return the opening of a script, after which it can call the functions of manifest.sh."""
    return (resources.files(__package__) / "manifest.sh").read_text()
