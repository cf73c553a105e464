"""Files, trees and globs, from this machine to many nodes."""

import asyncio
import glob
import os
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from hive.cluster.shell import transfers
from hive.cluster.shell.transfers import OnProgress, Tally, Transfer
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
    """Its path below `folder`, which it keeps. It is `.` for the folder's contents."""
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
    transfers.check_paths([*patterns, destination])
    sources, exclude = _sources(patterns), ExcludePatterns(exclude).patterns
    named_one = len(patterns) == 1 and _exists(patterns[0])
    alone = named_one and not _is_plainly_folder(destination)
    if exclude and not named_one:  # Several sources may be a glob that the user's shell expanded.
        sources = _not_excluded(sources, exclude)
    targets = transfers.accounts(targets)
    slots, turns = transfers.slots_for(fanout), _Turns()

    async def upload(_: Target, connection: Connection, tally: Tally) -> None:
        may_be_inside = alone and not sources[0].path.is_dir()
        is_folder, storage = False, b""
        if may_be_inside or len(targets) > 1:
            is_folder, storage = await _locate(connection, destination)
        async with turns.take(storage), slots:
            if alone and not (may_be_inside and is_folder):
                await _put_as(connection, sources[0], destination, exclude, tally)
            else:
                await _put_into(connection, sources, destination, exclude, tally)

    return await transfers.on_each(targets, upload, on_progress)


def _exists(pattern: str) -> bool:
    return os.path.lexists(_expanded(pattern))


def _expanded(pattern: str) -> str:
    return os.path.expanduser(pattern)  # noqa: PTH111 - a Path would drop a final "/."


def _is_plainly_folder(destination: str) -> bool:
    """The user's own shell turns a bare ~ into this machine's home folder."""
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
    within = {each: ExcludePatterns(exclude, str(each), str(each.absolute())) for each in folders}
    return [
        source
        for source in sources
        if source.name == "."
        or not within[source.folder].matches(source.name, is_folder=source.path.is_dir())
    ]


def _matches(pattern: str) -> Iterator[_Source]:
    """A name that exists is no glob. Matches keep their path from the first wildcard on."""
    path = _expanded(pattern)
    if _exists(pattern):
        folder, name = posixpath.split(path.rstrip("/"))
        yield _Source(Path(path), ".") if name in ("", ".", "..") else _Source(Path(folder), name)
        return
    parts = Path(path).parts
    first = next((at for at, part in enumerate(parts) if glob.escape(part) != part), None)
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


class _Turns:
    """Of the nodes that share a folder, one goes first, and the others then find nothing to do.

    A wrong guess about sharing costs only time: copies into one folder are safe in any order.
    """

    def __init__(self) -> None:
        self._first_done: dict[bytes, asyncio.Event] = {}

    @asynccontextmanager
    async def take(self, storage: bytes) -> AsyncIterator[None]:
        if storage in self._first_done:
            await self._first_done[storage].wait()
        done = self._first_done.setdefault(storage, asyncio.Event())
        try:
            yield
        finally:
            done.set()


async def _put_as(
    connection: Connection, source: _Source, path: str, exclude: Sequence[str], tally: Tally
) -> None:
    tally.add(await connection.put(source.path, path, exclude=exclude, on_progress=tally.progress))
    tally.path = path


async def _put_into(
    connection: Connection,
    sources: Sequence[_Source],
    folder: str,
    exclude: Sequence[str],
    tally: Tally,
) -> None:
    """Send neighbours in one stream.

    A link that was named goes alone, since it is followed. With `exclude`, so does a folder that
    was named, since the patterns start at its top.
    """
    neighbours: dict[tuple[Path, bool], list[str]] = {}
    for source in sources:
        has_patterns = exclude and not source.is_match and source.path.is_dir()
        if source.name == "." or source.path.is_symlink() or has_patterns:
            await _put_as(connection, source, posixpath.join(folder, source.name), exclude, tally)
        else:
            neighbours.setdefault((source.folder, source.is_match), []).append(source.name)
    for (parent, are_matches), names in neighbours.items():
        patterns = exclude if are_matches else ()
        tally.add(
            await connection.put(
                parent, folder, only=names, exclude=patterns, on_progress=tally.progress
            )
        )
    only_one = len(sources) == 1 and sources[0].name != "."
    tally.path = posixpath.join(folder, sources[0].name) if only_one else folder
