"""Writes downloaded files safely: it trusts no name, and never overwrites the user's own work."""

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
from hive.core.remote.transfer.entries import CopyResult, FileEntry
from hive.core.remote.transfer.history import FilePair
from hive.core.remote.transfer.overwrite_policy import Ownership

_CHUNK_BYTES = 256 * 1024


class StagedFile(NamedTuple):
    """A downloaded file that waits under a hidden name, in the nearest folder above `path`."""

    file: Path
    path: Path
    entry: FileEntry
    size: int
    digest: str


class Destination:
    """The local folder or file that a download goes to.

    Methods take names as the node lists them, and `root` takes the place of the name `stands_for`.
    A link from the node may point anywhere, but nothing is ever written through one. Without
    `may_shrink`, a shorter file is assumed to be half written, and replaces a longer one only with
    `overwrite`.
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
        self.staged: dict[str, StagedFile] = {}
        self.clashes: dict[Path, str] = {}
        """Why these paths cannot be written, even with `overwrite`."""
        self._display_root, self._root = root, root.resolve()
        self._ownership = ownership
        self._top = PurePosixPath(stands_for)
        self._overwrite = overwrite
        self._may_shrink = may_shrink
        self._names = TemporaryNames()
        self._links: set[Path] = set()
        self._folders: set[Path] = set()
        self._kept: set[Path] = set()
        self._files = self._bytes = self._skipped = 0

    @property
    def copied(self) -> CopyResult:
        """The counts so far, and the user's files that were kept."""
        kept = tuple(map(self._display_path, sorted(self._kept)))
        return CopyResult(files=self._files, bytes=self._bytes, skipped=self._skipped, kept=kept)

    @property
    def obstacles(self) -> tuple[str, ...]:
        """The paths that were kept, together with those that clash."""
        return tuple(map(self._display_path, sorted({*self._kept, *self.clashes})))

    def is_obstructed(self, name: str) -> bool:
        """Return whether the path of `name`, or one that leads to it, was kept or clashes."""
        if not (self._kept or self.clashes):
            return False
        path = self._root / self._relative_path(name)
        return any(
            ancestor in self._kept or ancestor in self.clashes for ancestor in (path, *path.parents)
        )

    def make_folder(self, name: str, mode: int) -> None:
        """Create a folder and its parents, unless something of the user's is in the way."""
        if path := self._make_parents(name):
            self._ensure_folder(name, path, mode & 0o777 | 0o700)

    def make_link(self, name: str, link: str) -> None:
        """Create or update a symbolic link, unless something of the user's is in the way."""
        if not (path := self._make_parents(name)):
            return
        if path == self._root:  # If the root became a link, the next copy would follow it.
            raise self._escape_error(name)
        with _writing(path):
            local = _entry_at(path)
            if local and local.is_link and os.readlink(path) == link:  # noqa: PTH115 - keeps the text
                self._skipped += 1
                self._ownership.adopt_link(name, path, local)
            elif self._can_write(name, path, local):
                temporary = self._names.beside(path)
                temporary.symlink_to(link)
                temporary.replace(path)
                self._links.add(path)
                self._files += 1
                made = FileEntry.of(path.lstat())
                digest = self._ownership.digest_of(path, made)
                self._ownership.record(name, path, made, digest=digest)

    def wants(self, name: str, remote: FileEntry) -> bool | FilePair:
        """Return whether to fetch a file, or the pair to compare if its contents decide that."""
        if not (path := self._make_parents(name)):
            return False
        with _writing(path):
            if not (local := _entry_at(path)):
                return True
            if remote.looks_like(local):
                if not self._ownership.is_known_current(name, path, local, remote):
                    return self._ownership.pair(name, path, local, remote)
                self._skipped += 1
                return False
            if local.is_file and local.size == remote.size:
                replaceable = self._may_replace(name, path, local)
                return replaceable or self._ownership.pair(name, path, local, remote)
            return self._can_write(name, path, local)

    def wants_compared(self, name: str, pair: FilePair, equal_digest: str | None) -> bool:
        """Return whether to fetch a file, given its digest if the two sides are equal."""
        path = Path(pair.local_path)
        if not equal_digest:
            return self._can_write(name, path, pair.local)
        self._skipped += 1
        if pair.remote.looks_like(pair.local):
            self._ownership.adopt(name, path, pair.local, digest=equal_digest, remote=pair.remote)
        return False

    def stage(self, name: str, chunks: Iterable[bytes], entry: FileEntry) -> None:
        """Save a file under a hidden name. Nothing else below the root is made or changed yet."""
        relative = self._relative_path(name)
        path = self._root / relative
        self.discard(name)
        digest, size = hashlib.sha256(), 0
        with _writing(path):
            temporary = self._temporary_path(relative)
            try:
                with temporary.open("xb") as file:
                    temporary.chmod(entry.mode & 0o777 | 0o400)
                    for chunk in chunks:
                        digest.update(chunk)
                        size += file.write(chunk)
                    if os.path.lexists(path):  # A power cut must leave the old file or the new.
                        file.flush()
                        os.fsync(file.fileno())
                with suppress(OverflowError):
                    os.utime(temporary, ns=(entry.mtime_ns, entry.mtime_ns))
            except BaseException:
                temporary.unlink(missing_ok=True)
                raise
        self.staged[name] = StagedFile(temporary, path, entry, size, digest.hexdigest())

    def stage_hard_link(self, name: str, original: str) -> bool:
        """Stage a hard link as a copy of `original`. Return False if that was not staged."""
        if not (staged_file := self.staged.get(original)):
            return False
        with _writing(staged_file.path), staged_file.file.open("rb") as file:
            chunks = iter(functools.partial(file.read, _CHUNK_BYTES), b"")
            self.stage(name, chunks, staged_file.entry)
        return True

    def only_appends(self, name: str) -> bool:
        """Return whether a staged file only adds to the end of the local one, as a log does."""
        staged_file = self.staged[name]
        with _writing(staged_file.path):
            local = _entry_at(staged_file.path)
        if not local or not local.is_file:
            return True
        return local_digest(staged_file.path) == local_digest(staged_file.file, size=local.size)

    def commit_staged(self) -> None:
        """Move the staged files into place, checking again for edits made in the meantime."""
        for name, staged_file in list(self.staged.items()):
            if self._make_parents(name):
                with _writing(staged_file.path):
                    self._commit(name, staged_file)
            self.discard(name)

    def discard_staged(self) -> None:
        """Delete all staged files."""
        for name in list(self.staged):
            self.discard(name)

    def discard(self, name: str) -> None:
        """Delete the staged file of this name, if there is one."""
        if staged_file := self.staged.pop(name, None):
            with suppress(OSError):
                staged_file.file.unlink()

    def _commit(self, name: str, staged_file: StagedFile) -> None:
        path, local = staged_file.path, _entry_at(staged_file.path)
        if (
            local
            and local.is_file
            and local.size == staged_file.size
            and not self._may_replace(name, path, local)
            and self._ownership.digest_of(path, local) == staged_file.digest
        ):
            self._skipped += 1
            if staged_file.entry.looks_like(local):
                self._ownership.adopt(name, path, local, digest=staged_file.digest)
        elif local and local.is_file and staged_file.size < local.size and not self._allows_shorter:
            self._kept.add(path)
        elif self._can_write(name, path, local):
            if not staged_file.entry.mode & 0o400:
                staged_file.file.chmod(staged_file.entry.mode & 0o777)
            staged_file.file.replace(path)
            self._files += 1
            self._bytes += staged_file.size
            written = FileEntry.of(path.lstat())
            self._ownership.record(
                name, path, written, digest=staged_file.digest, remote=staged_file.entry
            )

    @property
    def _allows_shorter(self) -> bool:
        return self._may_shrink or self._overwrite

    def _temporary_path(self, relative: PurePosixPath) -> Path:
        """Pick a temporary name in the deepest existing folder, to stay on the same file system."""
        path = self._root / relative
        if relative.parts and path.parent not in self._folders:
            path = self._root / relative.parts[0]
            for part in relative.parts[1:]:
                if not ((local := _entry_at(path)) and local.is_folder):
                    break
                # A killed download may have left its files at this level.
                self._names.prepare(path.parent)
                path /= part
        return self._names.beside(path)

    def _may_replace(self, name: str, path: Path, local: FileEntry) -> bool:
        return self._overwrite or self._ownership.is_replaceable(name, path, local)

    def _can_write(self, name: str, path: Path, local: FileEntry | None) -> bool:
        """Return whether a file or link may be written at `path`, and note the reason if not."""
        if local and (local.is_folder or local.is_special):
            self._clash(path, "it exists, and is not a file")
        elif local and not self._may_replace(name, path, local):
            self._kept.add(path)
        else:
            return True
        return False

    def _relative_path(self, name: str) -> PurePosixPath:
        remote_path = PurePosixPath(name)
        if (
            remote_path.is_absolute()
            or ".." in remote_path.parts
            or not remote_path.is_relative_to(self._top)
        ):
            raise self._escape_error(name)
        return remote_path.relative_to(self._top)

    def _make_parents(self, name: str) -> Path | None:
        """Make the folders that lead to `name`, and return its path unless one is in the way."""
        relative = self._relative_path(name)
        path = self._root / relative
        if path.parent not in self._folders:
            for parent in reversed(relative.parents):
                if (folder := self._root / parent) in self._links:
                    raise self._escape_error(name)
                if not self._ensure_folder(str(self._top / parent), folder, 0o777):
                    return None
        return path

    def _ensure_folder(self, name: str, path: Path, mode: int) -> bool:
        """Make sure that `path` is a real folder, and return whether it is."""
        if path in self._folders:
            return True
        if path in self._kept:
            return False
        with _writing(path):
            local = _entry_at(path)
            if local and local.is_link:
                if not self._can_write(name, path, local):
                    return False
                path.unlink()
            elif local and not local.is_folder:
                self._clash(path, "it exists, and is not a folder")
                return False
            path.mkdir(mode, parents=True, exist_ok=True)
        self._folders.add(path)
        return True

    def _clash(self, path: Path, reason: str) -> None:
        self.clashes[path] = f"Cannot write {self._display_path(path)}: {reason}."

    def _display_path(self, path: Path) -> str:
        return str(self._display_root / path.relative_to(self._root))

    def _escape_error(self, name: str) -> tarfile.TarError:
        return tarfile.TarError(f"it sent {shlex.quote(name)}, which leads outside {self._root}")


def _entry_at(path: Path) -> FileEntry | None:
    try:
        return FileEntry.of(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error


class TemporaryNames:
    """Generates temporary names, and deletes the temporary files that a killed hive left.

    A name includes the machine and the process id, which show whether the file has been abandoned.
    """

    def __init__(self) -> None:
        self._prefix = f".hive-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
        self._pattern = re.compile(rf"{re.escape(self._prefix)}([0-9]{{1,9}})-[0-9a-f]{{12}}")
        self._prepared: set[Path] = set()

    def beside(self, path: Path) -> Path:
        """Return an unused name in the folder of `path`, which is made if it is missing."""
        self.prepare(path.parent)
        return path.parent / f"{self._prefix}{os.getpid()}-{secrets.token_hex(6)}"

    def prepare(self, folder: Path) -> None:
        """Create the folder if it is missing, and remove the abandoned temporary files in it."""
        if folder not in self._prepared:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                self._remove_abandoned(folder)
            self._prepared.add(folder)

    def _remove_abandoned(self, folder: Path) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                if (match := self._pattern.fullmatch(entry.name)) and _has_ended(int(match[1])):
                    Path(entry.path).unlink()


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
