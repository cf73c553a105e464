"""From this machine to a node."""

import asyncio
import os
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path, PurePosixPath

from hive.core.errors import HiveError, InputError
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.copying.entries import (
    Copied,
    Entry,
    Meter,
    OnProgress,
    name_list,
    parse_time,
)
from hive.core.remote.copying.exchange import exchange
from hive.core.remote.copying.packing import Source, pack

BATCH_BYTES = 256 * 1024**2
"""Files are moved into place after about this much, so that a broken copy can be resumed."""

# Without GNU stat this prints nothing, and so nothing is skipped.
_SURVEY = r"""cd "$root" && LC_ALL=C xargs -0 stat --printf '%f %s %.9Y %n\0'"""


async def put(
    connection: Connection,
    local: Path,
    remote: str,
    only: Iterable[str] | None,
    on_progress: OnProgress | None,
) -> Copied:
    try:
        root, sources = await asyncio.to_thread(_find_sources, local, remote, only)
        opening = f"root={shell.quote_path(root)}\n"
        there = await _survey(connection, opening, sources)
        changed = [s for s in sources if not s.entry.is_current(there.get(s.name))]
        _refuse_clashes(connection, root, changed, there)
        meter = Meter((source.entry for source in changed), on_progress)
        # An empty folder has nothing to send, and must still be made.
        for batch in _batches(changed) if sources else [[]]:
            await _send(connection, opening, pack(batch, meter))
    except OSError as error:
        raise InputError(f"Cannot copy {error.filename or local}: {error.strerror}.") from error
    files = _count_files(changed)
    return Copied(files=files, bytes=meter.done, skipped=_count_files(sources) - files)


def _find_sources(local: Path, remote: str, only: Iterable[str] | None) -> tuple[str, list[Source]]:
    """The folder on the node, and what goes into it, each folder before its contents."""
    if not local.exists():
        raise InputError(f"Cannot copy {local}: it does not exist.")
    if local.is_dir():
        return remote, list(_children(str(local), "") if only is None else _chosen(local, only))
    if not local.is_file():
        raise InputError(f"Cannot copy {local}: it is neither a file nor a folder.")
    folder, name = posixpath.split(remote)
    if name in ("", ".", "..") or remote == "~":
        raise InputError(f"Cannot copy {local} to '{remote}', which is a folder.")
    return folder, [Source(name, str(local), Entry.of(local.stat()))]


def _chosen(folder: Path, names: Iterable[str]) -> Iterable[Source]:
    found: dict[str, Source] = {}
    for name in map(PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise InputError(f"Cannot copy '{name}': it is not inside {folder}.")
        path = folder / name
        found |= {s.name: s for s in _tree(Source(str(name), str(path), Entry.of(path.lstat())))}
    return found.values()


def _tree(source: Source) -> Iterator[Source]:
    if not source.entry.is_special:
        yield source
    if source.entry.is_folder:
        yield from _children(source.path, f"{source.name}/")


def _children(folder: str, prefix: str) -> Iterator[Source]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        entry = Entry.of(child.stat(follow_symlinks=False))
        yield from _tree(Source(prefix + child.name, child.path, entry))


async def _survey(connection: Connection, opening: str, sources: list[Source]) -> dict[str, Entry]:
    """What the node has under these names. A link to a folder there does for a folder."""
    names = name_list(f"{s.name}/" if s.entry.is_folder else s.name for s in sources)
    listing = await connection.run(f"{opening}{_SURVEY} 2>/dev/null", stdin=names)
    there = {}
    try:
        for line in listing.stdout.split(b"\0")[:-1]:
            mode, size, mtime, name = line.split(b" ", 3)
            entry = Entry(int(mode, 16), int(size), parse_time(mtime))
            there[os.fsdecode(name[2:].rstrip(b"/"))] = entry
    except ValueError:
        return {}
    return there


def _refuse_clashes(
    connection: Connection, root: str, changed: list[Source], there: dict[str, Entry]
) -> None:
    for name, path, _ in changed:
        if (entry := there.get(name)) and (entry.is_folder or entry.is_special):
            raise HiveError(
                f"Cannot copy {path} to {connection.node.name}: {posixpath.join(root, name)} is "
                f"{'a folder' if entry.is_folder else 'a device, pipe or socket'} there."
            )


def _batches(sources: list[Source]) -> Iterator[list[Source]]:
    batch: list[Source] = []
    size = 0
    for source in sources:
        batch.append(source)
        size += source.entry.size
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _send(connection: Connection, opening: str, archive: Iterator[bytes]) -> None:
    script = opening + shell.script(__package__, "receive.sh")
    status, complaint = await exchange(connection, script, _read_in_threads(archive))
    if status:
        raise HiveError(f"Cannot copy to {connection.node.name}: {complaint or f'status {status}'}")


async def _read_in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """A slow disk must not stall the other connections."""
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


def _count_files(sources: list[Source]) -> int:
    return sum(not source.entry.is_folder for source in sources)
