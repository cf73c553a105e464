"""The working folder of a program on other nodes: the local one if it is shared, or else a copy."""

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

SNAPSHOTS_FOLDER = "hive-snapshots"
"""The folder of the copies, in the home folder. It is not hidden, as results are left in it."""

_TIMEOUT = timedelta(minutes=1)  # A command on a stale network mount hangs forever.
# Prints a checksum that distinguishes folders with the same path, such as a network mount and the
# local folder under it. Device and inode numbers would not survive a reboot.
_MOUNT_CHECKSUM = """
{ pwd -P; df -P . | sed -n '$s/.*% *//p'; stat -f -c %T .; } 2>/dev/null | cksum
"""


@dataclass(frozen=True)
class SnapshotCopy:
    """A snapshot that has been uploaded to some nodes."""

    folder: str
    """The path of the copy, relative to the home folder."""
    fingerprints: list[list[str] | None]
    """The digests that `hive_matches` takes, for each node, or None where they are unknown."""


@dataclass(frozen=True)
class MarkerFile:
    """A temporary file that proves a folder to be shared, which an equal path alone does not."""

    paths: tuple[str, ...]
    """The paths by which a node may reach the folder."""
    name: str


@dataclass(frozen=True, kw_only=True)
class FolderSharing:
    """A folder that is shared by every node that answered, in the form that a job stores."""

    cwd: str
    witnesses: dict[str, str]
    complete: bool
    """Whether every node that the job may get has answered."""


async def shared_folder(connections: Sequence[Connection], here: Path) -> str | None:
    """Return the path by which all of these nodes reach the local folder `here`, or None."""
    with suppress(OSError), create_marker(here) as marker:
        return common_path(
            marker, await asyncio.gather(*(visible_paths(c, marker) for c in connections))
        )
    return None


def common_path(marker: MarkerFile, paths_by_node: Sequence[set[str]]) -> str | None:
    """Return the first of the marker's paths at which every node saw it, or None."""
    return next(
        (path for path in marker.paths if all(path in visible for visible in paths_by_node)), None
    )


def _candidate_paths(here: Path) -> list[str]:
    """Return the paths to try for a folder: as typed, resolved, and relative to the home folder.

    Machines often mount one disk in different places, and link to it from the same path.
    """
    paths = [here]
    with suppress(OSError):
        if (typed := Path(os.environ.get("PWD", ""))).is_absolute() and typed.samefile(here):
            paths.insert(0, typed)
    if here.is_relative_to(home := Path.home().resolve()):
        paths.append("~" / here.relative_to(home))
    return list(dict.fromkeys(map(str, paths)))


def _new_marker_name() -> str:
    return f".hive-{secrets.token_hex(8)}"


@contextmanager
def create_marker(folder: Path) -> Iterator[MarkerFile]:
    """Create a marker file in a local folder, and remove it when the block ends."""
    path = folder / _new_marker_name()
    path.touch(exist_ok=False)
    try:
        yield MarkerFile(tuple(_candidate_paths(folder)), path.name)
    finally:
        path.unlink(missing_ok=True)


async def visible_paths(connection: Connection, marker: MarkerFile) -> set[str]:
    """Return the paths at which this node sees the marker file."""
    paths, name = marker.paths, marker.name
    # A command starts in the home folder, so "." can stand for "~".
    files = (f".{path[1:]}/{name}" if path[:1] == "~" else f"{path}/{name}" for path in paths)
    script = "\n".join(f"ls -d -- {shlex.quote(file)} >/dev/null; echo $?" for file in files)
    statuses = (await connection.run(script, timeout=_TIMEOUT)).stdout.split()
    return {path for path, status in zip(paths, statuses, strict=False) if status == b"0"}


async def mount_checksum(connection: Connection, folder: str) -> str | None:
    """Return a checksum of where the folder is mounted on this node, or None if it is not there."""
    result = await connection.run(
        f"cd {quote_path(folder)} || exit\n{_MOUNT_CHECKSUM}", timeout=_TIMEOUT
    )
    return (
        None if result.exit_code else result.stdout.decode(errors="replace").partition(" ")[0][:20]
    )


async def is_shared(witness: Connection, other: Connection, folder: str) -> bool:
    """Return whether `other` sees a file that `witness` writes in the folder for a moment."""
    marker = MarkerFile((folder,), _new_marker_name())
    file = quote_path(f"{folder}/{marker.name}")
    try:
        await witness.run(f"touch {file}", timeout=_TIMEOUT, check=True)
        return bool(await visible_paths(other, marker))
    finally:
        with suppress(HiveError):
            await witness.run(f"rm -f {file}", timeout=_TIMEOUT)


async def upload(connections: Sequence[Connection], snapshot: Snapshot) -> SnapshotCopy:
    """Copy the snapshot to a new folder on each node, and record the fingerprint of each copy."""
    folder = f"{SNAPSHOTS_FOLDER}/{snapshot.root.name}-{secrets.token_hex(3)}"

    async def send(connection: Connection) -> None:
        quoted = shlex.quote(folder)
        # If nodes share a home folder, only the one that creates the copy uploads to it.
        made = await connection.run(
            f"mkdir -p -m 700 {SNAPSHOTS_FOLDER} && "
            f"{{ mkdir {quoted} && echo made || [ -d {quoted} ]; }}",
            check=True,
        )
        if made.stdout:
            await connection.put(snapshot.root, folder, only=snapshot.files)

    await asyncio.gather(*map(send, connections))
    return SnapshotCopy(
        folder, await asyncio.gather(*(_fingerprint(c, folder) for c in connections))
    )


async def remove_if_unchanged(connections: Sequence[Connection], copy: SnapshotCopy) -> bool:
    """Remove the copy, unless a program wrote in it or still works there, or it cannot be read."""

    async def is_unchanged(connection: Connection, fingerprint: list[str] | None) -> bool:
        check = shlex.join(["hive_matches", *(fingerprint or ())])
        if not fingerprint:
            return False
        return await _run_in_copy(connection, copy.folder, check, if_idle=True) is not None

    if not all(await asyncio.gather(*map(is_unchanged, connections, copy.fingerprints))):
        return False
    await asyncio.gather(
        *(connection.run(["rm", "-rf", copy.folder]) for connection in connections)
    )
    return True


async def _fingerprint(connection: Connection, folder: str) -> list[str] | None:
    output = await _run_in_copy(connection, folder, "hive_fingerprint")
    return output.split() if output else None


async def _run_in_copy(
    connection: Connection, folder: str, command: str, *, if_idle: bool = False
) -> str | None:
    """Run a function of manifest.sh in the folder, and return its output unless it failed."""
    quoted = shlex.quote(folder)
    guard = f"hive_is_idle {quoted} && " if if_idle else ""
    script = f"{manifest_functions()}{guard}cd {quoted} && {command}"
    try:
        result = await connection.run(script, timeout=_TIMEOUT, check=True)
    except HiveError:
        return None
    return result.stdout.decode(errors="replace")


@cache
def manifest_functions() -> str:
    """Return the opening of a script, after which it can call the functions of manifest.sh."""
    return (resources.files(__package__) / "manifest.sh").read_text()
