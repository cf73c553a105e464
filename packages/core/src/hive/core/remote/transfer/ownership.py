"""Tells the files that a download may replace from those that are the user's."""

import hashlib
import os
import posixpath
import threading
from pathlib import Path

from hive.core.remote.transfer.checksums import local_digest
from hive.core.remote.transfer.entries import Entry
from hive.core.remote.transfer.history import CopyRecords, Download, Pair


class Ownership:
    """A file is hive's if hive fetched it from the same path of the same node, and it is unedited.

    Each method takes a `name` in the node's listing, and the `path` here that it is copied to.
    """

    def __init__(
        self,
        records: CopyRecords,
        source: str,
        *,
        folder: str = "",
        now_ns: int = 0,
        stop: threading.Event | None = None,
        adopts: bool = True,
    ) -> None:
        """`source` is a node, whose names lie in `folder` and were listed at `now_ns`, or a job.

        `stop` interrupts the reading of a file, which then counts as the user's. With `adopts`, a
        copy that is found unchanged becomes hive's, as does a link that came from another source.
        """
        self._stop = stop
        self._records = records
        self._source = source
        self._folder = folder
        self._now_ns = now_ns
        self._adopts = adopts
        self._replaceable: dict[Path, Entry] = {}

    def is_hives(self, name: str, path: Path, here: Entry) -> bool:
        """Return whether the file or link `here` may be replaced without asking."""
        if self._replaceable.get(path) == here:
            return True
        if not (download := self._records.download(path)):
            return False
        if download.origin != self._origin(name) and not (here.is_link and self._adopts):
            return False
        if download.digest:
            unedited = download.digest == self.digest_of(path, here)
        else:
            unedited = (download.stamp, download.ctime) == (_stamp(here), str(here.ctime_ns))
        if unedited:
            self._replaceable[path] = here
        return unedited

    def is_known_current(self, name: str, path: Path, here: Entry, there: Entry) -> bool:
        """Return whether two files that look alike are known to be equal, without reading them."""
        download = self._records.download(path)
        from_elsewhere = download and download.origin != self._origin(name)
        if from_elsewhere or not there.time_identifies(here):
            return self._records.has_match(self.pair(name, path, here, there))
        if not download or download.stamp != _stamp(here):
            self.adopt(name, path, here, digest=None)
        return True

    def record(
        self, name: str, path: Path, here: Entry, *, digest: str | None, there: Entry | None = None
    ) -> None:
        """Remember that `here` is a copy of the node's file, which was `there` at the time."""
        download = Download(self._origin(name), digest, _stamp(here), str(here.ctime_ns))
        self._records.add_download(path, download)
        if there and there.is_settled(self._now_ns) and not there.time_identifies(here):
            self._records.add_match(self.pair(name, path, here, there))

    def adopt(
        self, name: str, path: Path, here: Entry, *, digest: str | None, there: Entry | None = None
    ) -> None:
        """Record a copy that was here already, unless only what hive writes is to be its own."""
        if self._adopts:
            self.record(name, path, here, digest=digest, there=there)

    def adopt_link(self, name: str, path: Path, here: Entry) -> None:
        digest, download = self.digest_of(path, here), self._records.download(path)
        if not download or download.digest != digest:
            self.adopt(name, path, here, digest=digest)

    def digest_of(self, path: Path, here: Entry) -> str | None:
        """Return the digest of a file's contents, or of a link's text."""
        if here.is_link:
            text = os.readlink(bytes(path))  # noqa: PTH115 - a Path would tidy the text
            return f"link:{hashlib.sha256(text).hexdigest()}"
        return local_digest(path, stop=self._stop)

    def pair(self, name: str, path: Path, here: Entry, there: Entry) -> Pair:
        return Pair(str(path), here, self._remote_path(name), there)

    def _remote_path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, name))

    def _origin(self, name: str) -> bytes:
        return os.fsencode(f"{self._source}:{self._remote_path(name)}")


def _stamp(entry: Entry) -> str:
    return f"{entry.size} {entry.mtime_ns}"
