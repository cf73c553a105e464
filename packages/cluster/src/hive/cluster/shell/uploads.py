"""Copies files, folders and globs from this machine to many nodes."""

import asyncio
import glob
import os
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from hive.cluster.shell import transfers
from hive.cluster.shell.transfers import OnProgress, Transfer, TransferCounter
from hive.core import Connection, ExcludePatterns, InputError, Target, quote_path

# Prints whether $path is a folder, and then a line that is equal on nodes which seem to share it.
_LOCATE = """
if [ -d "$path" ]; then echo folder; else echo other; fi
echo "$path"
until [ -d "$path/" ]; do path=${path%/*}; done
case $(stat -fc %T "$path/") in
    ext2* | xfs | btrfs | zfs | tmpfs | overlayfs) cat /proc/sys/kernel/random/boot_id ;;
esac
"""


class _Source(NamedTuple):
    folder: Path
    name: str
    """The path below `folder`, which the copy keeps. It is `.` for the folder's contents."""
    is_match: bool = False
    """Whether a glob matched it. Otherwise the user named it."""

    @property
    def path(self) -> Path:
        return self.folder / self.name


async def put(
    targets: Iterable[Target],
    patterns: Sequence[str],
    destination: str,
    *,
    exclude: Sequence[str],
    fanout: int,
    on_progress: OnProgress | None,
) -> list[Transfer]:
    """Upload the matching paths to every target, and return what happened on each."""
    transfers.check_paths([*patterns, destination])
    sources, exclude = _sources(patterns), ExcludePatterns(exclude).patterns
    is_one_path = len(patterns) == 1 and _exists(patterns[0])
    may_rename = is_one_path and not _is_folder_path(destination)
    if exclude and not is_one_path:  # Several sources may be a glob that the user's shell expanded.
        sources = _not_excluded(sources, exclude)
    targets = transfers.one_per_account(targets)
    slots, gate = transfers.fanout_semaphore(fanout), _SharedFolderGate()

    async def upload(_: Target, connection: Connection, counter: TransferCounter) -> None:
        may_be_inside = may_rename and not sources[0].path.is_dir()
        is_folder, storage = False, b""
        if may_be_inside or len(targets) > 1:
            is_folder, storage = await _locate(connection, destination)
        async with gate.enter(storage), slots:
            if may_rename and not (may_be_inside and is_folder):
                await _put_as(connection, sources[0], destination, exclude, counter)
            else:
                await _put_into(connection, sources, destination, exclude, counter)

    return await transfers.on_each(targets, upload, on_progress)


def _exists(pattern: str) -> bool:
    return os.path.lexists(_expanded(pattern))


def _expanded(pattern: str) -> str:
    return os.path.expanduser(pattern)  # noqa: PTH111 - a Path would drop a final "/."


def _is_folder_path(destination: str) -> bool:
    """Return whether the path can only mean a folder. The user's shell may have expanded a `~`."""
    is_home = destination in ("~", str(Path.home()))
    return is_home or posixpath.basename(destination) in ("", ".", "..")


def _sources(patterns: Sequence[str]) -> list[_Source]:
    if not patterns:
        raise InputError("There is nothing to copy.")
    by_name: dict[str, _Source] = {}
    for source in (source for pattern in patterns for source in _matches(pattern)):
        if not (source.path.is_file() or source.path.is_dir()):
            raise InputError(f"Cannot copy {source.path}: it is neither a file nor a folder.")
        other = by_name.setdefault(source.name, source)
        if not other.path.samefile(source.path):
            raise InputError(
                f"{other.path} and {source.path} would get the same name on the nodes.",
                remedy="Copy them one by one, or quote a glob, which keeps their folders.",
            )
    return list(by_name.values())


def _not_excluded(sources: Sequence[_Source], exclude: Sequence[str]) -> list[_Source]:
    folders = {source.folder for source in sources}
    patterns_in = {
        folder: ExcludePatterns(exclude, str(folder), str(folder.absolute())) for folder in folders
    }
    return [
        source
        for source in sources
        if source.name == "."
        or not patterns_in[source.folder].matches(source.name, is_folder=source.path.is_dir())
    ]


def _matches(pattern: str) -> Iterator[_Source]:
    """Yield the sources for a path or glob. A match keeps its path from the first wildcard on.

    A name that exists is never treated as a glob.
    """
    path = _expanded(pattern)
    if _exists(pattern):
        folder, name = posixpath.split(path.rstrip("/"))
        yield _Source(Path(path), ".") if name in ("", ".", "..") else _Source(Path(folder), name)
        return
    parts = Path(path).parts
    first = next((index for index, part in enumerate(parts) if glob.escape(part) != part), None)
    if first is None:
        raise InputError(f"Cannot copy {pattern}: it does not exist.")
    base = Path(*parts[:first])
    # Unlike Path.glob, this leaves out hidden files, as the node's shell does for `get`.
    names = sorted(glob.glob("/".join(parts[first:]), root_dir=base))  # noqa: PTH207
    if not names or ".." in parts[first:]:
        raise InputError(f"Cannot copy {pattern}: nothing matches it.")
    yield from (_Source(base, name, is_match=True) for name in names)


async def _locate(connection: Connection, destination: str) -> tuple[bool, bytes]:
    answer = await connection.run(f"path={quote_path(destination)}{_LOCATE}")
    kind, _, storage = answer.stdout.partition(b"\n")
    return kind == b"folder", storage


class _SharedFolderGate:
    """Lets one of the nodes that share a folder copy first, so the others find nothing to do.

    A wrong guess about sharing costs only time: copies into one folder are safe in any order.
    """

    def __init__(self) -> None:
        self._first_done: dict[bytes, asyncio.Event] = {}

    @asynccontextmanager
    async def enter(self, storage: bytes) -> AsyncIterator[None]:
        if storage in self._first_done:
            await self._first_done[storage].wait()
        done = self._first_done.setdefault(storage, asyncio.Event())
        try:
            yield
        finally:
            done.set()


async def _put_as(
    connection: Connection,
    source: _Source,
    path: str,
    exclude: Sequence[str],
    counter: TransferCounter,
) -> None:
    counter.add(
        await connection.put(source.path, path, exclude=exclude, on_progress=counter.progress)
    )
    counter.path = path


async def _put_into(
    connection: Connection,
    sources: Sequence[_Source],
    folder: str,
    exclude: Sequence[str],
    counter: TransferCounter,
) -> None:
    """Copy the sources into a folder, with those of one local folder in a single stream.

    A link is copied separately, since it is followed. With `exclude`, so is a folder that the user
    named, since the patterns start at its top.
    """
    batches: dict[tuple[Path, bool], list[str]] = {}
    for source in sources:
        has_patterns = exclude and not source.is_match and source.path.is_dir()
        if source.name == "." or source.path.is_symlink() or has_patterns:
            await _put_as(connection, source, posixpath.join(folder, source.name), exclude, counter)
        else:
            batches.setdefault((source.folder, source.is_match), []).append(source.name)
    for (parent, are_matches), names in batches.items():
        patterns = exclude if are_matches else ()
        counter.add(
            await connection.put(
                parent, folder, only=names, exclude=patterns, on_progress=counter.progress
            )
        )
    is_single = len(sources) == 1 and sources[0].name != "."
    counter.path = posixpath.join(folder, sources[0].name) if is_single else folder
