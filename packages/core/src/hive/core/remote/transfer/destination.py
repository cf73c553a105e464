"""Writes what a node sends. It trusts none of the names, and keeps what is the user's."""

import functools
import hashlib
import os
import re
import secrets
import shlex
import socket
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hive.core.errors import HiveError
from hive.core.remote.transfer.checksums import local_digest
from hive.core.remote.transfer.entries import CopyResult, Entry
from hive.core.remote.transfer.history import Pair
from hive.core.remote.transfer.ownership import Ownership

_CHUNK_BYTES = 256 * 1024


class Draft(NamedTuple):
    """A file that has arrived, under a hidden name in the nearest folder above its `path`."""

    file: Path
    path: Path
    entry: Entry
    size: int
    digest: str


class Destination:
    """The folder or file that a download goes to. Names are those of the node.

    A link that the node sends may point anywhere, but nothing is ever written through one.
    """

    def __init__(
        self,
        root: Path,
        ownership: Ownership,
        *,
        stands_for: str,
        overwrite: bool,
        may_shrink: bool = True,
    ) -> None:
        """`root` takes the place of the node's file or folder `stands_for`.

        Without `may_shrink`, a shorter file may be half written, so it needs `overwrite`.
        """
        self.drafts: dict[str, Draft] = {}
        self.clashes: dict[Path, str] = {}
        """Why these paths cannot be written, even with `overwrite`."""
        self._shown_root, self._root = root, root.resolve()
        self._ownership = ownership
        self._top = PurePosixPath(stands_for)
        self._overwrite = overwrite
        self._may_shrink = may_shrink
        self._names = DraftNames()
        self._links: set[Path] = set()
        self._folders: set[Path] = set()
        self._kept: set[Path] = set()
        self._files = self._bytes = self._skipped = 0

    @property
    def copied(self) -> CopyResult:
        kept = tuple(map(self._shown, sorted(self._kept)))
        return CopyResult(files=self._files, bytes=self._bytes, skipped=self._skipped, kept=kept)

    @property
    def obstacles(self) -> tuple[str, ...]:
        """The paths that were kept, together with those that clash."""
        return tuple(map(self._shown, sorted({*self._kept, *self.clashes})))

    def is_obstructed(self, name: str) -> bool:
        """Return whether the path of `name`, or one that leads to it, was kept or clashes."""
        if not (self._kept or self.clashes):
            return False
        path = self._root / self._below_root(name)
        return any(each in self._kept or each in self.clashes for each in (path, *path.parents))

    def make_folder(self, name: str, mode: int) -> None:
        if path := self._reach(name):
            self._enter(name, path, mode & 0o777 | 0o700)

    def make_link(self, name: str, link: str) -> None:
        if not (path := self._reach(name)):
            return
        if path == self._root:  # If the root became a link, the next copy would follow it.
            raise self._outside(name)
        with _writing(path):
            here = _entry_at(path)
            if here and here.is_link and os.readlink(path) == link:  # noqa: PTH115 - keeps the text
                self._skipped += 1
                self._ownership.adopt_link(name, path, here)
            elif self._make_way(name, path, here):
                draft = self._names.beside(path)
                draft.symlink_to(link)
                draft.replace(path)
                self._links.add(path)
                self._files += 1
                made = Entry.of(path.lstat())
                digest = self._ownership.digest_of(path, made)
                self._ownership.record(name, path, made, digest=digest)

    def wants(self, name: str, there: Entry) -> bool | Pair:
        """Return whether to fetch a file, or the pair to compare if its contents decide that."""
        if not (path := self._reach(name)):
            return False
        with _writing(path):
            if not (here := _entry_at(path)):
                return True
            if there.looks_like(here):
                if not self._ownership.is_known_current(name, path, here, there):
                    return self._ownership.pair(name, path, here, there)
                self._skipped += 1
                return False
            if here.is_file and here.size == there.size:
                replaceable = self._may_replace(name, path, here)
                return replaceable or self._ownership.pair(name, path, here, there)
            return self._make_way(name, path, here)

    def wants_compared(self, name: str, pair: Pair, equal_digest: str | None) -> bool:
        """Return whether to fetch a file, given its digest if the two sides are equal."""
        path = Path(pair.local_path)
        if not equal_digest:
            return self._make_way(name, path, pair.local)
        self._skipped += 1
        if pair.remote.looks_like(pair.local):
            self._ownership.adopt(name, path, pair.local, digest=equal_digest, there=pair.remote)
        return False

    def write_draft(self, name: str, chunks: Iterable[bytes], entry: Entry) -> None:
        """Save a file under a hidden name. Nothing else below the root is made or changed yet."""
        below = self._below_root(name)
        path = self._root / below
        self.discard(name)
        digest, size = hashlib.sha256(), 0
        with _writing(path):
            draft = self._name_draft(below)
            try:
                with draft.open("xb") as file:
                    draft.chmod(entry.mode & 0o777 | 0o400)
                    for chunk in chunks:
                        digest.update(chunk)
                        size += file.write(chunk)
                    if os.path.lexists(path):  # A power cut must leave the old file or the new.
                        file.flush()
                        os.fsync(file.fileno())
                with suppress(OverflowError):
                    os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns))
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
        self.drafts[name] = Draft(draft, path, entry, size, digest.hexdigest())

    def copy_draft(self, name: str, original: str) -> bool:
        """Give a hard link the contents of its `original`, and return whether that has arrived."""
        if not (draft := self.drafts.get(original)):
            return False
        with _writing(draft.path), draft.file.open("rb") as file:
            chunks = iter(functools.partial(file.read, _CHUNK_BYTES), b"")
            self.write_draft(name, chunks, draft.entry)
        return True

    def only_appends(self, name: str) -> bool:
        """Return whether a draft starts with all that its path holds now, as a log's does."""
        draft = self.drafts[name]
        with _writing(draft.path):
            here = _entry_at(draft.path)
        if not here or not here.is_file:
            return True
        return local_digest(draft.path) == local_digest(draft.file, size=here.size)

    def land_drafts(self) -> None:
        """Move the drafts into place. The user may have saved a file while they arrived."""
        for name, draft in list(self.drafts.items()):
            if self._reach(name):
                with _writing(draft.path):
                    self._land(name, draft)
            self.discard(name)

    def discard_drafts(self) -> None:
        for name in list(self.drafts):
            self.discard(name)

    def discard(self, name: str) -> None:
        if draft := self.drafts.pop(name, None):
            with suppress(OSError):
                draft.file.unlink()

    def _land(self, name: str, draft: Draft) -> None:
        path, here = draft.path, _entry_at(draft.path)
        if (
            here
            and here.is_file
            and here.size == draft.size
            and not self._may_replace(name, path, here)
            and self._ownership.digest_of(path, here) == draft.digest
        ):
            self._skipped += 1
            if draft.entry.looks_like(here):
                self._ownership.adopt(name, path, here, digest=draft.digest)
        elif here and here.is_file and draft.size < here.size and not self._allows_shorter:
            self._kept.add(path)
        elif self._make_way(name, path, here):
            if not draft.entry.mode & 0o400:
                draft.file.chmod(draft.entry.mode & 0o777)
            draft.file.replace(path)
            self._files += 1
            self._bytes += draft.size
            landed = Entry.of(path.lstat())
            self._ownership.record(name, path, landed, digest=draft.digest, there=draft.entry)

    @property
    def _allows_shorter(self) -> bool:
        return self._may_shrink or self._overwrite

    def _name_draft(self, below: PurePosixPath) -> Path:
        """Return a name in the last real folder on the way, which is on the right file system."""
        path = self._root / below
        if below.parts and path.parent not in self._folders:
            path = self._root / below.parts[0]
            for part in below.parts[1:]:
                if not ((here := _entry_at(path)) and here.is_folder):
                    break
                self._names.prepare(path.parent)  # A killed download may have got no further.
                path /= part
        return self._names.beside(path)

    def _may_replace(self, name: str, path: Path, here: Entry) -> bool:
        return self._overwrite or self._ownership.is_hives(name, path, here)

    def _make_way(self, name: str, path: Path, here: Entry | None) -> bool:
        """Return whether a file or link may be written at `path`, and note the reason if not."""
        if here and (here.is_folder or here.is_special):
            self._clash(path, "it exists, and is not a file")
        elif here and not self._may_replace(name, path, here):
            self._kept.add(path)
        else:
            return True
        return False

    def _below_root(self, name: str) -> PurePosixPath:
        sent = PurePosixPath(name)
        if sent.is_absolute() or ".." in sent.parts or not sent.is_relative_to(self._top):
            raise self._outside(name)
        return sent.relative_to(self._top)

    def _reach(self, name: str) -> Path | None:
        """Make the folders that lead to `name`, and return its path unless one is in the way."""
        below = self._below_root(name)
        path = self._root / below
        if path.parent not in self._folders:
            for parent in reversed(below.parents):
                if (folder := self._root / parent) in self._links:
                    raise self._outside(name)
                if not self._enter(str(self._top / parent), folder, 0o777):
                    return None
        return path

    def _enter(self, name: str, path: Path, mode: int) -> bool:
        """Make sure that `path` is a real folder, and return whether it is."""
        if path in self._folders:
            return True
        if path in self._kept:
            return False
        with _writing(path):
            here = _entry_at(path)
            if here and here.is_link:
                if not self._make_way(name, path, here):
                    return False
                path.unlink()
            elif here and not here.is_folder:
                self._clash(path, "it exists, and is not a folder")
                return False
            path.mkdir(mode, parents=True, exist_ok=True)
        self._folders.add(path)
        return True

    def _clash(self, path: Path, reason: str) -> None:
        self.clashes[path] = f"Cannot write {self._shown(path)}: {reason}."

    def _shown(self, path: Path) -> str:
        return str(self._shown_root / path.relative_to(self._root))

    def _outside(self, name: str) -> tarfile.TarError:
        return tarfile.TarError(f"it sent {shlex.quote(name)}, which leads outside {self._root}")


def _entry_at(path: Path) -> Entry | None:
    try:
        return Entry.of(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error


class DraftNames:
    """A draft's name holds its machine and its process, which tell when it has been abandoned."""

    def __init__(self) -> None:
        self._prefix = f".hive-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
        self._pattern = re.compile(rf"{re.escape(self._prefix)}([0-9]{{1,9}})-[0-9a-f]{{12}}")
        self._prepared: set[Path] = set()

    def beside(self, path: Path) -> Path:
        """Return an unused name in the folder of `path`, which is made if it is missing."""
        self.prepare(path.parent)
        return path.parent / f"{self._prefix}{os.getpid()}-{secrets.token_hex(6)}"

    def prepare(self, folder: Path) -> None:
        """Make the folder if it is missing, and remove the abandoned drafts in it."""
        if folder not in self._prepared:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                self._remove_abandoned(folder)
            self._prepared.add(folder)

    def _remove_abandoned(self, folder: Path) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                if (found := self._pattern.fullmatch(entry.name)) and _has_ended(int(found[1])):
                    Path(entry.path).unlink()


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
