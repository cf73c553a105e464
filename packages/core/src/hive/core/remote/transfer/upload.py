"""From this machine to a node."""

import asyncio
import os
import posixpath
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path, PurePosixPath

from hive.core.errors import HiveError, InputError
from hive.core.ignore.exclusions import ExcludePatterns
from hive.core.remote import shell
from hive.core.remote.transfer import checksums
from hive.core.remote.transfer.commands import CommandRunner, exchange
from hive.core.remote.transfer.entries import (
    CopyResult,
    Entry,
    Meter,
    OnProgress,
    in_batches,
    name_list,
)
from hive.core.remote.transfer.history import CopyRecords, Pair
from hive.core.remote.transfer.tar_writer import Source, pack

BATCH_BYTES = 256 * 1024**2
"""Files are moved into place after about this much, so that a broken copy can be resumed."""

# Without GNU stat this prints nothing, and so nothing is skipped.
_SURVEY = r"""cd "$root" && LC_ALL=C xargs -0 stat --printf '%f %s %.9Y,%.9Z,%i %n\0'"""


async def put(
    connection: CommandRunner,
    local: Path,
    remote: str,
    *,
    only: Iterable[str] | None,
    exclude: Iterable[str],
    on_progress: OnProgress | None,
) -> CopyResult:
    now_ns = time.time_ns()
    try:
        root, sources = await asyncio.to_thread(_find_sources, local, remote, only, exclude)
        opening = f"root={shell.quote_path(root)}\n"
        there = await _survey(connection, opening, sources)
        unchanged = await _unchanged(connection, root, sources, there, now_ns)
        changed = [source for source in sources if source.name not in unchanged]
        _refuse_clashes(connection, root, changed, there)
        meter = Meter((source.entry for source in changed), on_progress)
        batches = in_batches(changed, lambda source: source.entry.size, BATCH_BYTES)
        # An empty folder has nothing to send, and must still be made.
        for batch in batches if sources else [[]]:
            await _send(connection, opening, pack(batch, meter))
    except OSError as error:
        raise InputError(f"Cannot copy {error.filename or local}: {error.strerror}.") from error
    files = _count_files(changed)
    return CopyResult(files=files, bytes=meter.done, skipped=_count_files(sources) - files)


def _find_sources(
    local: Path, remote: str, only: Iterable[str] | None, exclude: Iterable[str]
) -> tuple[str, list[Source]]:
    """The folder on the node, and what goes into it, each folder before its contents."""
    exclusions = ExcludePatterns(exclude, str(local), str(local.absolute()))
    if not local.exists():
        raise InputError(f"Cannot copy {local}: it does not exist.")
    if local.is_dir() and only is None:
        return remote, list(_children(str(local), "", exclusions))
    if local.is_dir():
        return remote, list(_chosen(local, only or (), exclusions))
    if not local.is_file():
        raise InputError(f"Cannot copy {local}: it is neither a file nor a folder.")
    folder, name = posixpath.split(remote)
    if name in ("", ".", "..") or remote == "~":
        raise InputError(f"Cannot copy {local} to '{remote}', which is a folder.")
    return folder, [Source(name, str(local), Entry.of(local.stat()))]


def _chosen(folder: Path, names: Iterable[str], exclusions: ExcludePatterns) -> Iterable[Source]:
    """List these paths, after the folders that lead to them, which so keep their permissions."""
    found: dict[str, Source] = {}
    for name in map(PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise InputError(f"Cannot copy '{name}': it is not inside {folder}.")
        path = folder / name
        tree = list(_tree(Source(str(name), str(path), Entry.of(path.lstat())), exclusions))
        for parent in map(str, reversed(name.parents[:-1]) if tree else ()):
            if parent not in found:
                path = folder / parent
                found[parent] = Source(parent, str(path), Entry.of(path.stat()))
        found |= {source.name: source for source in tree}
    return found.values()


def _tree(source: Source, exclusions: ExcludePatterns) -> Iterator[Source]:
    if source.entry.is_special or exclusions.matches(source.name, is_folder=source.entry.is_folder):
        return
    yield source
    if source.entry.is_folder:
        yield from _children(source.path, f"{source.name}/", exclusions)


def _children(folder: str, prefix: str, exclusions: ExcludePatterns) -> Iterator[Source]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        entry = Entry.of(child.stat(follow_symlinks=False))
        yield from _tree(Source(prefix + child.name, child.path, entry), exclusions)


async def _unchanged(
    connection: CommandRunner,
    root: str,
    sources: list[Source],
    there: dict[str, Entry],
    now_ns: int,
) -> set[str]:
    """Return the names that the node has already. Where times prove nothing, contents decide."""
    alike = [source for source in sources if source.entry.looks_like(there.get(source.name))]
    unchanged = {name for name, _, entry in alike if entry.time_identifies(there[name])}
    pairs = {
        name: Pair(path, entry, posixpath.join(root, name), there[name])
        for name, path, entry in alike
        if entry.is_file and name not in unchanged
    }
    if not pairs:
        return unchanged
    records = CopyRecords()
    try:
        unchanged |= await asyncio.to_thread(
            lambda: {name for name, pair in pairs.items() if records.has_match(pair)}
        )
        doubtful = {name: pair for name, pair in pairs.items() if name not in unchanged}
        for name in await checksums.equal_files(connection, root, doubtful):
            unchanged.add(name)
            if pairs[name].local.is_settled(now_ns):
                records.add_match(pairs[name])
    finally:
        await asyncio.to_thread(records.save)
    return unchanged


async def _survey(
    connection: CommandRunner, opening: str, sources: list[Source]
) -> dict[str, Entry]:
    """What the node has under these names. A link to a folder there does for a folder."""
    names = name_list(f"{s.name}/" if s.entry.is_folder else s.name for s in sources)
    listing = await connection.run(f"{opening}{_SURVEY} 2>/dev/null", stdin=names)
    there = {}
    try:
        for line in listing.stdout.split(b"\0")[:-1]:
            mode, size, identity, name = line.split(b" ", 3)
            there[os.fsdecode(name[2:].rstrip(b"/"))] = Entry.parse(int(mode, 16), size, identity)
    except ValueError:
        return {}
    return there


def _refuse_clashes(
    connection: CommandRunner, root: str, changed: list[Source], there: dict[str, Entry]
) -> None:
    for name, path, _ in changed:
        if (entry := there.get(name)) and (entry.is_folder or entry.is_special):
            raise HiveError(
                f"Cannot copy {path} to {connection.node.name}: {posixpath.join(root, name)} is "
                f"{'a folder' if entry.is_folder else 'a device, pipe or socket'} there."
            )


async def _send(connection: CommandRunner, opening: str, archive: Iterator[bytes]) -> None:
    variables = f'{opening}draft="$root/.hive-{secrets.token_hex(6)}"\n'
    status, complaint = await exchange(
        connection,
        variables + shell.script(__package__, "receive.sh"),
        _read_in_threads(archive),
        on_abort=variables + 'rm -rf "$draft"',
    )
    if status:
        raise HiveError(f"Cannot copy to {connection.node.name}: {complaint or f'status {status}'}")


async def _read_in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """A slow disk must not stall the other connections."""
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


def _count_files(sources: list[Source]) -> int:
    return sum(not source.entry.is_folder for source in sources)
