"""Decides which local files a download may overwrite."""

import hashlib
import os
import posixpath
import threading
from pathlib import Path

from hive.core.remote.transfer.checksums import local_digest
from hive.core.remote.transfer.entries import FileEntry
from hive.core.remote.transfer.history import CopyHistory, Download, FilePair


class Ownership:
    """Decides whether a local file is hive's to replace, or is the user's own.

    A file is hive's if hive fetched it from the same path of the same source, and it is unedited.
    Each method takes a `name` in the node's listing, and the local `path` that it is copied to.
    """

    def __init__(
        self,
        history: CopyHistory,
        source: str,
        *,
        folder: str = "",
        now_ns: int = 0,
        stop: threading.Event | None = None,
        adopts: bool = True,
    ) -> None:
        """Set the source: a job, or a node whose names in `folder` were listed at `now_ns`.

        `stop` interrupts the hashing of a file, which then counts as the user's. With `adopts`, an
        existing identical copy becomes hive's, and so does a link that came from another source.
        """
        self._stop = stop
        self._history = history
        self._source = source
        self._folder = folder
        self._now_ns = now_ns
        self._adopts = adopts
        self._replaceable: dict[Path, FileEntry] = {}

    def is_replaceable(self, name: str, path: Path, local: FileEntry) -> bool:
        """Return whether the local file or link may be replaced without asking."""
        if self._replaceable.get(path) == local:
            return True
        if not (download := self._history.download(path)):
            return False
        if download.origin != self._origin(name) and not (local.is_link and self._adopts):
            return False
        if download.digest:
            unedited = download.digest == self.digest_of(path, local)
        else:
            unedited = (download.stamp, download.ctime) == (_stamp(local), str(local.ctime_ns))
        if unedited:
            self._replaceable[path] = local
        return unedited

    def is_known_current(self, name: str, path: Path, local: FileEntry, remote: FileEntry) -> bool:
        """Return whether two files that look alike are known to be equal, without reading them."""
        download = self._history.download(path)
        from_elsewhere = download and download.origin != self._origin(name)
        if from_elsewhere or not remote.time_identifies(local):
            return self._history.has_match(self.pair(name, path, local, remote))
        if not download or download.stamp != _stamp(local):
            self.adopt(name, path, local, digest=None)
        return True

    def record(
        self,
        name: str,
        path: Path,
        local: FileEntry,
        *,
        digest: str | None,
        remote: FileEntry | None = None,
    ) -> None:
        """Record that the local file is a copy of the node's file."""
        download = Download(self._origin(name), digest, _stamp(local), str(local.ctime_ns))
        self._history.add_download(path, download)
        if remote and remote.is_settled(self._now_ns) and not remote.time_identifies(local):
            self._history.add_match(self.pair(name, path, local, remote))

    def adopt(
        self,
        name: str,
        path: Path,
        local: FileEntry,
        *,
        digest: str | None,
        remote: FileEntry | None = None,
    ) -> None:
        """Record an identical file that was already here as hive's, if `adopts` allows that."""
        if self._adopts:
            self.record(name, path, local, digest=digest, remote=remote)

    def adopt_link(self, name: str, path: Path, local: FileEntry) -> None:
        """Adopt an identical link, unless it is already recorded with this target."""
        digest, download = self.digest_of(path, local), self._history.download(path)
        if not download or download.digest != digest:
            self.adopt(name, path, local, digest=digest)

    def digest_of(self, path: Path, local: FileEntry) -> str | None:
        """Return the digest of a file's contents, or of a link's text."""
        if local.is_link:
            text = os.readlink(bytes(path))  # noqa: PTH115 - a Path would tidy the text
            return f"link:{hashlib.sha256(text).hexdigest()}"
        return local_digest(path, stop=self._stop)

    def pair(self, name: str, path: Path, local: FileEntry, remote: FileEntry) -> FilePair:
        """Describe the local and the remote file for a comparison of their contents."""
        return FilePair(str(path), local, self._remote_path(name), remote)

    def _remote_path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, name))

    def _origin(self, name: str) -> bytes:
        return os.fsencode(f"{self._source}:{self._remote_path(name)}")


def _stamp(entry: FileEntry) -> str:
    return f"{entry.size} {entry.mtime_ns}"
