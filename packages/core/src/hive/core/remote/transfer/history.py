"""The history of earlier copies, which is kept in `copies.db` in the state folder.

Losing it is safe: a file without a record counts as the user's, and comparisons are repeated.
"""

import hashlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hive.core import paths
from hive.core.remote.transfer.entries import FileEntry

VERSION = 1
_RETENTION_S = 366 * 86_400
_LOCK_TIMEOUT_S = 60
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS downloads (
    path BLOB PRIMARY KEY, origin BLOB, digest TEXT, stamp TEXT, ctime TEXT, saved INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS matches (pair BLOB PRIMARY KEY, saved INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS downloads_by_age ON downloads (saved);
CREATE INDEX IF NOT EXISTS matches_by_age ON matches (saved);
PRAGMA user_version = {VERSION};
COMMIT;
"""

log = logging.getLogger("hive")


class Download(NamedTuple):
    """A file or link on this machine that is a copy of one on a node."""

    origin: bytes
    """The node's name or the job, and the path there."""
    digest: str | None
    """The SHA-256 of the contents. It is None for a copy that hive found, and has never read."""
    stamp: str
    """The size and the modification time."""
    ctime: str


class FilePair(NamedTuple):
    """A local and a remote file, each with its metadata at one moment."""

    local_path: str
    local: FileEntry
    remote_path: str
    remote: FileEntry

    @property
    def key(self) -> bytes:
        """The hash under which a match of these two files is stored."""
        # The node is not part of it, so that nodes with a shared file system share the result.
        local_path = os.path.abspath(self.local_path)  # noqa: PTH100 - a Path is slow for this
        fields = (local_path, *self.local, self.remote_path, *self.remote)
        return hashlib.sha256(ascii(fields).encode()).digest()[:16]


class CopyHistory:
    """A thread-safe view of the history. It reads on demand, and writes only in `save`."""

    def __init__(self) -> None:
        self._file = paths.state_dir() / "copies.db"
        self._database: sqlite3.Connection | None = None
        self._failed = False
        self._lock = threading.Lock()
        self._downloads: dict[bytes, Download] = {}
        self._matches: list[bytes] = []

    def download(self, path: Path) -> Download | None:
        """Return the record of the download that wrote this local path, if there is one."""
        query = "SELECT origin, digest, stamp, ctime FROM downloads WHERE path = ?"
        row = self._downloads.get(bytes(path)) or self._read(query, bytes(path))
        return Download(*row) if row else None

    def add_download(self, path: Path, download: Download) -> None:
        """Remember where a local path was downloaded from."""
        self._downloads[bytes(path)] = download

    def has_match(self, pair: FilePair) -> bool:
        """Return whether these very files are known to have the same contents."""
        return bool(self._read("SELECT 1 FROM matches WHERE pair = ?", pair.key))

    def add_match(self, pair: FilePair) -> None:
        """Remember that the two files have the same contents."""
        self._matches.append(pair.key)

    def save(self) -> None:
        """Write what was added, forget what is over a year old, and close the database."""
        with self._guarded():
            downloads, self._downloads = self._downloads, {}
            matches, self._matches = self._matches, []
            if (downloads or matches) and not self._failed:
                now = int(time.time())
                with self._opened() as database:
                    database.executemany(
                        "REPLACE INTO downloads VALUES (?, ?, ?, ?, ?, ?)",
                        ((path, *download, now) for path, download in downloads.items()),
                    )
                    database.executemany(
                        "REPLACE INTO matches VALUES (?, ?)", ((key, now) for key in matches)
                    )
                    database.execute("DELETE FROM downloads WHERE saved < ?", (now - _RETENTION_S,))
                    database.execute("DELETE FROM matches WHERE saved < ?", (now - _RETENTION_S,))
            self._close()

    def _read(self, query: str, key: bytes) -> Any:
        with self._guarded():
            if not self._failed:
                return self._opened().execute(query, (key,)).fetchone()
        return None

    def _opened(self) -> sqlite3.Connection:
        if not self._database:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # Closing a descriptor of an existing database would drop the locks of other threads.
            if not self._file.exists():
                with suppress(FileExistsError):
                    os.close(os.open(self._file, os.O_CREAT | os.O_EXCL, 0o600))
            self._database = sqlite3.connect(
                self._file, timeout=_LOCK_TIMEOUT_S, check_same_thread=False
            )
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise sqlite3.DatabaseError("it was written by a newer version of hive")
            if version < VERSION:
                self._database.executescript(_SCHEMA)
        return self._database

    def _close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                self._failed = True
                self._close()
                log.warning(
                    "Cannot use %s (%s), so files that hive fetched earlier count as your own. "
                    "If it is damaged, remove it.",
                    self._file,
                    error,
                )
