"""Keeps the `files` of a spec up to date on a node, without replacing edits made there.

Each node has a record of what `up` last copied to each path. With it, an `up` from any machine can
tell a file that has changed locally from one that was edited on the node.
"""

import asyncio
import hashlib
import json
import logging
import os
import posixpath
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from hive.core import (
    Connection,
    DamagedDataError,
    InputError,
    list_project_files,
    parse_versioned_json,
)

VERSION = 1
_FILE, _FOLDER, _MISSING = "file", "folder", "missing"
_SETTLED_AFTER = timedelta(seconds=2)

log = logging.getLogger("hive")


class FileState(NamedTuple):
    """The content and mode of a local file, link or empty folder."""

    content: str
    """A file's SHA-256, `link:` and a link's target, or `folder` for an empty folder."""
    mode: int
    stamp: str
    """The size, times and inode, which save hashing the file again. It is empty for a new file."""


Record = dict[str, FileState]
"""What `up` last copied to each path of a node."""


class Source(NamedTuple):
    """A local file and where it goes on the nodes."""

    destination: str
    """The destination on the node, as the spec's `files` names it."""
    name: str
    """The file's path below the destination. It is empty if the destination is the file."""
    state: FileState


class SyncResult(NamedTuple):
    """The result of syncing one node, as lists of paths on that node."""

    copied: list[str]
    kept: list[str]
    """The files that changed locally, but were not copied because they were edited on the node."""
    left_behind: list[str]
    """The files that were copied earlier and are no longer in `files`. They are not deleted."""


class FileSync:
    """Syncs a spec's `files` to nodes, and lists and hashes the sources only once for all."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._folders = {local for local in files.values() if Path(local).is_dir()}
        self._scan: asyncio.Task[dict[str, Source]] | None = None

    async def update(
        self, connection: Connection, record_path: str, *, was_set_up: bool, sets_up: bool
    ) -> SyncResult:
        """Copy the files that differ from the node's record, and then rewrite the record.

        `record_path` is a shell word. A node that has no record and was never set up gets every
        file. If the setup is about to run, the node also gets any file that it lacks.
        """
        stored = await _read_record(connection, record_path)
        record = stored or {}
        if not self._scan:
            self._scan = asyncio.create_task(asyncio.to_thread(_scan, self._files, record))
        sources = await self._scan
        if stored is None and not was_set_up:
            to_copy, kept = list(sources), list[str]()
        else:
            to_copy, kept = await _compare(connection, sources, record, restore=sets_up)
        await self._copy(connection, [sources[path] for path in to_copy], make_folders=sets_up)
        updated = {path: source.state for path, source in sources.items()}
        for path in kept:
            del updated[path]
        updated |= {path: record[path] for path in kept if path in record}
        if updated != stored:
            await _write_record(connection, record_path, updated)
        return SyncResult(to_copy, kept, [path for path in record if path not in sources])

    async def _copy(
        self, connection: Connection, sources: Iterable[Source], *, make_folders: bool
    ) -> None:
        names = defaultdict(list)
        for source in sources:
            names[source.destination].append(source.name)
        for destination, local in self._files.items():
            if local not in self._folders:
                if names[destination]:
                    await connection.put(Path(local), destination)
            elif names[destination] or make_folders:
                await connection.put(Path(local), destination, only=names[destination])


def _scan(files: Mapping[str, str], known: Record) -> dict[str, Source]:
    """Return the source of each path on the nodes. If two have one path, the later one wins."""
    sources = {}
    for destination, local in files.items():
        root = Path(local).resolve()
        for name in _names_in(root):
            path = posixpath.normpath(posixpath.join(destination, name).removeprefix("~/"))
            try:
                sources[path] = Source(destination, name, _state_of(root / name, known.get(path)))
            except OSError as error:
                raise InputError(f"Cannot copy {root / name}: {error.strerror}.") from error
    return sources


def _names_in(source: Path) -> Sequence[str]:
    """List the names to copy from a folder and warn of those left out, or [""] for a file."""
    if not source.is_dir():
        return [""]
    project = list_project_files(source)
    if project.left_out_notice:
        log.warning(
            "%s: %s To copy one, give it a line of its own under `files`.",
            project.root,
            project.left_out_notice,
        )
    return project.files


def _state_of(path: Path, recorded: FileState | None) -> FileState:
    info = path.lstat()
    if stat.S_ISLNK(info.st_mode):
        return FileState(f"link:{os.readlink(path)}", 0, "")  # noqa: PTH115 - a Path would tidy it
    if stat.S_ISDIR(info.st_mode):
        return FileState(_FOLDER, 0, "")
    if not stat.S_ISREG(info.st_mode):
        raise InputError(f"Cannot copy {path}: it is neither a file nor a folder.")
    stamp = f"{info.st_size},{info.st_mtime_ns},{info.st_ctime_ns},{info.st_ino}"
    if recorded and recorded.stamp == stamp:
        return recorded
    # A second change within one tick of the file system's clock would leave the stamp as it is.
    is_settled = info.st_ctime < time.time() - _SETTLED_AFTER.total_seconds()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return FileState(digest, stat.S_IMODE(info.st_mode), stamp if is_settled else "")


async def _compare(
    connection: Connection, sources: Mapping[str, Source], record: Record, *, restore: bool
) -> tuple[list[str], list[str]]:
    """Return the paths to copy, and those that have changed both here and on the node."""
    changed = {path for path, source in sources.items() if _differ(source.state, record.get(path))}
    paths = [path for path in sources if restore or path in changed]
    on_node = dict(zip(paths, await _query_node(connection, "kinds", paths, b"\0"), strict=True))
    files = [path for path in paths if on_node[path] == _FILE and path in changed]
    # sha256sum begins a line with a backslash if it has escaped the file's name.
    lines = await _query_node(connection, "digests", files, b"\n")
    on_node |= {path: line.lstrip("\\")[:64] for path, line in zip(files, lines, strict=True)}
    to_copy, kept = [], []
    for path, content in on_node.items():
        wanted, last = sources[path].state, record.get(path)
        # A copy never replaces a folder with a file, or a file with a folder.
        is_unedited = last and content == last.content and _FOLDER not in (content, wanted.content)
        if content == _MISSING or (path in changed and is_unedited):
            to_copy.append(path)
        elif path in changed and content != wanted.content:
            kept.append(path)
    return to_copy, kept


def _differ(state: FileState, last: FileState | None) -> bool:
    return last is None or (state.content, state.mode) != (last.content, last.mode)


async def _query_node(
    connection: Connection, function: str, paths: Sequence[str], separator: bytes
) -> list[str]:
    """Run a function of file_sync.sh on the node, and return its answer for each path."""
    if not paths:
        return []
    script = (resources.files(__package__) / "file_sync.sh").read_text()
    names = b"".join(os.fsencode(posixpath.join(".", path)) + b"\0" for path in paths)
    answer = await connection.run(f"{script}\n{function}", stdin=names, check=True)
    return [os.fsdecode(word) for word in answer.stdout.split(separator)[:-1]]


async def _read_record(connection: Connection, path: str) -> Record | None:
    answer = await connection.run(f"[ ! -e {path} ] || cat {path}", check=True)
    try:
        return parse_versioned_json(
            answer.stdout,
            VERSION,
            lambda fields: {name: FileState(*state) for name, state in fields["files"].items()},
            source=f"The record of the files on {connection.node.name}",
            package="hivectl-cluster",
        )
    except DamagedDataError:
        # With a damaged record, every file that differs counts as edited on the node.
        return {} if answer.stdout else None


async def _write_record(connection: Connection, path: str, record: Record) -> None:
    text = json.dumps({"version": VERSION, "files": record}, separators=(",", ":"))
    await connection.run(
        f'record={path} && mkdir -p "${{record%/*}}" && draft=$(mktemp "$record.XXXXXX") || exit\n'
        f'cat >"$draft" && [ "$(wc -c <"$draft")" -eq {len(text)} ] && mv "$draft" "$record"',
        stdin=text.encode(),
        check=True,
    )
