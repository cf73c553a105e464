"""Keeps the `files` of a spec up to date on a node, without replacing the node's own edits.

The node has a record of what `up` last copied to each path, so that any machine's `up` can tell a
file that has changed here from one that was edited there.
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

from hive.core import Connection, HiveError, InputError, list_project_files

VERSION = 1
_FILE, _FOLDER, _MISSING = "file", "folder", "missing"
_SETTLED_AFTER = timedelta(seconds=2)

log = logging.getLogger("hive")


class FileState(NamedTuple):
    content: str
    """A file's SHA-256, `link:` and a link's target, or `folder` for an empty folder."""
    mode: int
    stamp: str
    """The source's size, times and inode, which spare reading it again. Empty if it was too new."""


Record = dict[str, FileState]
"""What `up` last copied to each path of a node."""


class Source(NamedTuple):
    destination: str
    """The destination on the node, as the spec's `files` names it."""
    name: str
    """The file's path below the destination. It is empty if the destination is the file."""
    state: FileState


class Outcome(NamedTuple):
    """What happened on one node, as paths there."""

    copied: list[str]
    kept: list[str]
    """Changed here, and not copied because the node's file is not the one that `up` left."""
    left_behind: list[str]
    """Copied earlier and no longer among the sources. Nothing is deleted."""


class SpecFiles:
    """The sources of one `up`, which are listed and read once for all nodes."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._folders = {local for local in files.values() if Path(local).is_dir()}
        self._scan: asyncio.Task[dict[str, Source]] | None = None

    async def update(
        self, connection: Connection, record_path: str, *, was_set_up: bool, sets_up: bool
    ) -> Outcome:
        """Copy what has changed since the record at `record_path`, a shell word, and rewrite that.

        A node that has neither a record nor had a setup gets everything. If the setup is about to
        run, it also gets any file that is missing there.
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
        return Outcome(to_copy, kept, [path for path in record if path not in sources])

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
    """Return the source of each path on the nodes. Of two for one path, the later one counts."""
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
    """List what is copied of a folder, and say what is not. A file is copied as it is."""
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


def _state_of(path: Path, known: FileState | None) -> FileState:
    found = path.lstat()
    if stat.S_ISLNK(found.st_mode):
        return FileState(f"link:{os.readlink(path)}", 0, "")  # noqa: PTH115 - a Path would tidy it
    if stat.S_ISDIR(found.st_mode):
        return FileState(_FOLDER, 0, "")
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"Cannot copy {path}: it is neither a file nor a folder.")
    stamp = f"{found.st_size},{found.st_mtime_ns},{found.st_ctime_ns},{found.st_ino}"
    if known and known.stamp == stamp:
        return known
    # A second change within one tick of the file system's clock would leave the stamp as it is.
    is_settled = found.st_ctime < time.time() - _SETTLED_AFTER.total_seconds()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return FileState(digest, stat.S_IMODE(found.st_mode), stamp if is_settled else "")


async def _compare(
    connection: Connection, sources: Mapping[str, Source], record: Record, *, restore: bool
) -> tuple[list[str], list[str]]:
    """Return the paths to copy, and those that have changed both here and on the node."""
    changed = {path for path, source in sources.items() if _differ(source.state, record.get(path))}
    paths = [path for path in sources if restore or path in changed]
    there = dict(zip(paths, await _ask(connection, "kinds", paths, b"\0"), strict=True))
    files = [path for path in paths if there[path] == _FILE and path in changed]
    # sha256sum begins a line with a backslash if it has escaped the file's name.
    lines = await _ask(connection, "digests", files, b"\n")
    there |= {path: line.lstrip("\\")[:64] for path, line in zip(files, lines, strict=True)}
    to_copy, kept = [], []
    for path, content in there.items():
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


async def _ask(
    connection: Connection, function: str, paths: Sequence[str], separator: bytes
) -> list[str]:
    """Return what a function of file_sync.sh says of each path."""
    if not paths:
        return []
    script = (resources.files(__package__) / "file_sync.sh").read_text()
    names = b"".join(os.fsencode(posixpath.join(".", path)) + b"\0" for path in paths)
    answer = await connection.run(f"{script}\n{function}", stdin=names, check=True)
    return [os.fsdecode(word) for word in answer.stdout.split(separator)[:-1]]


async def _read_record(connection: Connection, path: str) -> Record | None:
    answer = await connection.run(f"[ ! -e {path} ] || cat {path}", check=True)
    try:
        fields = json.loads(answer.stdout)
        if fields["version"] > VERSION:
            raise HiveError(
                f"The files of {connection.node.name} were copied by a newer version of hive.",
                remedy="Upgrade hivectl-cluster.",
            )
        return {name: FileState(*state) for name, state in fields["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        # With a damaged record, every file that differs counts as the node's own.
        return {} if answer.stdout else None


async def _write_record(connection: Connection, path: str, record: Record) -> None:
    text = json.dumps({"version": VERSION, "files": record}, separators=(",", ":"))
    await connection.run(
        f'record={path} && mkdir -p "${{record%/*}}" && draft=$(mktemp "$record.XXXXXX") || exit\n'
        f'cat >"$draft" && [ "$(wc -c <"$draft")" -eq {len(text)} ] && mv "$draft" "$record"',
        stdin=text.encode(),
        check=True,
    )
