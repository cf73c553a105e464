"""Copies files from this machine to a node."""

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
from hive.core.remote.transfer.commands import CommandRunner, run_with_input
from hive.core.remote.transfer.entries import (
    CopyResult,
    FileEntry,
    OnProgress,
    ProgressMeter,
    in_batches,
    name_list,
)
from hive.core.remote.transfer.history import CopyHistory, FilePair
from hive.core.remote.transfer.tar_writer import Source, pack

BATCH_BYTES = 256 * 1024**2
"""Files are moved into place after about this much, so that a broken copy can be resumed."""

# Without GNU stat this prints nothing, and so nothing is skipped.
_STAT_NAMES = r"""cd "$root" && LC_ALL=C xargs -0 stat --printf '%f %s %.9Y,%.9Z,%i %n\0'"""


async def put(
    connection: CommandRunner,
    local: Path,
    remote: str,
    *,
    only: Iterable[str] | None,
    exclude: Iterable[str],
    on_progress: OnProgress | None,
) -> CopyResult:
    """Upload a file or folder. `Connection.put` describes the arguments."""
    now_ns = time.time_ns()
    try:
        root, sources = await asyncio.to_thread(_find_sources, local, remote, only, exclude)
        prelude = f"root={shell.quote_path(root)}\n"
        existing = await _stat_remote(connection, prelude, sources)
        unchanged = await _unchanged(connection, root, sources, existing, now_ns)
        changed = [source for source in sources if source.name not in unchanged]
        _refuse_clashes(connection, root, changed, existing)
        meter = ProgressMeter((source.entry for source in changed), on_progress)
        batches = in_batches(changed, lambda source: source.entry.size, BATCH_BYTES)
        # An empty folder has nothing to send, and must still be made.
        for batch in batches if sources else [[]]:
            await _send(connection, prelude, pack(batch, meter))
    except OSError as error:
        raise InputError(f"Cannot copy {error.filename or local}: {error.strerror}.") from error
    files = _count_files(changed)
    return CopyResult(files=files, bytes=meter.done, skipped=_count_files(sources) - files)


def _find_sources(
    local: Path, remote: str, only: Iterable[str] | None, exclude: Iterable[str]
) -> tuple[str, list[Source]]:
    """Return the folder on the node and what to copy into it, each folder before its contents."""
    exclusions = ExcludePatterns(exclude, str(local), str(local.absolute()))
    if not local.exists():
        raise InputError(f"Cannot copy {local}: it does not exist.")
    if local.is_dir() and only is None:
        return remote, list(_children(str(local), "", exclusions))
    if local.is_dir():
        return remote, list(_named_sources(local, only or (), exclusions))
    if not local.is_file():
        raise InputError(f"Cannot copy {local}: it is neither a file nor a folder.")
    folder, name = posixpath.split(remote)
    if name in ("", ".", "..") or remote == "~":
        raise InputError(f"Cannot copy {local} to '{remote}', which is a folder.")
    return folder, [Source(name, str(local), FileEntry.of(local.stat()))]


def _named_sources(
    folder: Path, names: Iterable[str], exclusions: ExcludePatterns
) -> Iterable[Source]:
    """List the named paths, each after its parent folders so that those keep their modes."""
    sources: dict[str, Source] = {}
    for name in map(PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise InputError(f"Cannot copy '{name}': it is not inside {folder}.")
        path = folder / name
        tree = list(_tree(Source(str(name), str(path), FileEntry.of(path.lstat())), exclusions))
        for parent in map(str, reversed(name.parents[:-1]) if tree else ()):
            if parent not in sources:
                path = folder / parent
                sources[parent] = Source(parent, str(path), FileEntry.of(path.stat()))
        sources |= {source.name: source for source in tree}
    return sources.values()


def _tree(source: Source, exclusions: ExcludePatterns) -> Iterator[Source]:
    if source.entry.is_special or exclusions.matches(source.name, is_folder=source.entry.is_folder):
        return
    yield source
    if source.entry.is_folder:
        yield from _children(source.path, f"{source.name}/", exclusions)


def _children(folder: str, prefix: str, exclusions: ExcludePatterns) -> Iterator[Source]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        entry = FileEntry.of(child.stat(follow_symlinks=False))
        yield from _tree(Source(prefix + child.name, child.path, entry), exclusions)


async def _unchanged(
    connection: CommandRunner,
    root: str,
    sources: list[Source],
    existing: dict[str, FileEntry],
    now_ns: int,
) -> set[str]:
    """Return the names that the node already has, comparing contents if times are inconclusive."""
    alike = [source for source in sources if source.entry.looks_like(existing.get(source.name))]
    unchanged = {name for name, _, entry in alike if entry.time_identifies(existing[name])}
    pairs = {
        name: FilePair(path, entry, posixpath.join(root, name), existing[name])
        for name, path, entry in alike
        if entry.is_file and name not in unchanged
    }
    if not pairs:
        return unchanged
    history = CopyHistory()
    try:
        unchanged |= await asyncio.to_thread(
            lambda: {name for name, pair in pairs.items() if history.has_match(pair)}
        )
        to_compare = {name: pair for name, pair in pairs.items() if name not in unchanged}
        for name in await checksums.equal_files(connection, root, to_compare):
            unchanged.add(name)
            if pairs[name].local.is_settled(now_ns):
                history.add_match(pairs[name])
    finally:
        await asyncio.to_thread(history.save)
    return unchanged


async def _stat_remote(
    connection: CommandRunner, prelude: str, sources: list[Source]
) -> dict[str, FileEntry]:
    """Return the metadata of these names on the node. A link to a folder counts as a folder."""
    names = name_list(f"{s.name}/" if s.entry.is_folder else s.name for s in sources)
    listing = await connection.run(f"{prelude}{_STAT_NAMES} 2>/dev/null", stdin=names)
    existing = {}
    try:
        for line in listing.stdout.split(b"\0")[:-1]:
            mode, size, identity, name = line.split(b" ", 3)
            existing[os.fsdecode(name[2:].rstrip(b"/"))] = FileEntry.parse(
                int(mode, 16), size, identity
            )
    except ValueError:
        return {}
    return existing


def _refuse_clashes(
    connection: CommandRunner, root: str, changed: list[Source], existing: dict[str, FileEntry]
) -> None:
    for name, path, _ in changed:
        if (entry := existing.get(name)) and (entry.is_folder or entry.is_special):
            raise HiveError(
                f"Cannot copy {path} to {connection.node.name}: {posixpath.join(root, name)} is "
                f"{'a folder' if entry.is_folder else 'a device, pipe or socket'} there."
            )


async def _send(connection: CommandRunner, prelude: str, archive: Iterator[bytes]) -> None:
    variables = f'{prelude}staging="$root/.hive-{secrets.token_hex(6)}"\n'
    status, error_text = await run_with_input(
        connection,
        variables + shell.script(__package__, "receive.sh"),
        _read_in_threads(archive),
        on_abort=variables + 'rm -rf "$staging"',
    )
    if status:
        raise HiveError(
            f"Cannot copy to {connection.node.name}: {error_text or f'status {status}'}"
        )


async def _read_in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Read each chunk in a thread, so that a slow disk does not stall other connections."""
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


def _count_files(sources: list[Source]) -> int:
    return sum(not source.entry.is_folder for source in sources)
