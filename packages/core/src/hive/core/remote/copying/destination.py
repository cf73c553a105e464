"""Writes what a node sends. It trusts none of the names, and keeps what is the user's."""

import hashlib
import os
import shlex
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hive.core.errors import HiveError
from hive.core.remote.copying.checksums import local_digest
from hive.core.remote.copying.drafts import DraftNames
from hive.core.remote.copying.entries import Copied, Entry
from hive.core.remote.copying.ownership import Ownership
from hive.core.remote.copying.records import Pair


class Draft(NamedTuple):
    """A file that has arrived, under a hidden name beside its `path`."""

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
        self, root: Path, ownership: Ownership, *, stands_for: str, overwrite: bool
    ) -> None:
        """`root` takes the place of the node's file or folder `stands_for`."""
        self.drafts: dict[str, Draft] = {}
        self.clashes: dict[Path, str] = {}
        """Why these paths cannot be written, even with `overwrite`."""
        self._shown_root, self._root = root, root.resolve()
        self._ownership = ownership
        self._top = PurePosixPath(stands_for)
        self._overwrite = overwrite
        self._names = DraftNames()
        self._links: set[Path] = set()
        self._folders: set[Path] = set()
        self._kept: set[Path] = set()
        self._files = self._bytes = self._skipped = 0

    @property
    def copied(self) -> Copied:
        kept = tuple(map(self._shown, sorted(self._kept)))
        return Copied(files=self._files, bytes=self._bytes, skipped=self._skipped, kept=kept)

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
            elif self._make_way(name, path, here):
                draft = self._names.beside(path)
                draft.symlink_to(link)
                draft.replace(path)
                self._links.add(path)
                self._files += 1
            else:
                return
            self._ownership.record_link(name, path, Entry.of(path.lstat()))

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
            self._ownership.record(name, path, pair.local, digest=equal_digest, there=pair.remote)
        return False

    def write_draft(self, name: str, chunks: Iterable[bytes], entry: Entry) -> None:
        if not (path := self._reach(name)):
            return
        self.discard(name)
        digest, size = hashlib.sha256(), 0
        with _writing(path):
            draft = self._names.beside(path)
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
            with _writing(draft.path):
                self._land(name, draft)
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
                self._ownership.record(name, path, here, digest=draft.digest)
        elif self._make_way(name, path, here):
            if not draft.entry.mode & 0o400:
                draft.file.chmod(draft.entry.mode & 0o777)
            draft.file.replace(path)
            self._files += 1
            self._bytes += draft.size
            landed = Entry.of(path.lstat())
            self._ownership.record(name, path, landed, digest=draft.digest, there=draft.entry)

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

    def _reach(self, name: str) -> Path | None:
        """Make the folders that lead to `name`, and return its path unless one is in the way."""
        sent = PurePosixPath(name)
        if sent.is_absolute() or ".." in sent.parts or not sent.is_relative_to(self._top):
            raise self._outside(name)
        below = sent.relative_to(self._top)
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
    except FileNotFoundError:
        return None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error
