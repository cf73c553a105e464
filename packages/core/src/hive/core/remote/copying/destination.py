"""Writes what a node sends, and trusts none of its names."""

import os
import secrets
import shlex
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from hive.core.errors import HiveError
from hive.core.remote.copying.entries import Entry


class Destination:
    """A link that the node sends may point anywhere, but nothing is ever written through one."""

    def __init__(self, root: Path, *, stands_for: str = ".") -> None:
        """`root` takes the place of the node's file or folder `stands_for`."""
        self._root = root.resolve()
        self._top = PurePosixPath(stands_for)
        self._links: set[Path] = set()

    def has(self, name: str, entry: Entry, link: str) -> bool:
        path = self._path(name)
        try:
            if entry.is_link:
                return os.readlink(path) == link  # noqa: PTH115 - a Path would tidy the text
            return entry.is_current(Entry.of(path.lstat()))
        except OSError:
            return False

    def make_folder(self, name: str, mode: int) -> None:
        path = self._path(name)
        with _writing(path):
            if path.is_symlink():
                path.unlink()
            path.mkdir(mode & 0o777 | 0o700, parents=True, exist_ok=True)

    def make_link(self, name: str, link: str) -> None:
        path = self._below_root(name)
        with _replacing(path) as draft:
            draft.symlink_to(link)
        self._links.add(path)

    def make_twin(self, name: str, original: str) -> None:
        with _replacing(self._below_root(name)) as draft:
            shutil.copy2(self._path(original), draft, follow_symlinks=False)

    def make_file(self, name: str, chunks: Iterable[bytes], entry: Entry) -> None:
        with _replacing(self._path(name)) as draft:
            with draft.open("xb") as file:
                draft.chmod(entry.mode & 0o777)
                file.writelines(chunks)
            with suppress(OverflowError):
                os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns))

    def _path(self, name: str) -> Path:
        sent = PurePosixPath(name)
        if sent.is_absolute() or ".." in sent.parts or not sent.is_relative_to(self._top):
            raise self._outside(name)
        below = sent.relative_to(self._top)
        for parent in reversed(below.parents[:-1]):
            if (folder := self._root / parent) in self._links:
                raise self._outside(name)
            _turn_link_into_folder(folder)
        return self._root / below

    def _below_root(self, name: str) -> Path:
        """If the root itself became a link, the next copy would follow it."""
        if (path := self._path(name)) == self._root:
            raise self._outside(name)
        return path

    def _outside(self, name: str) -> tarfile.TarError:
        return tarfile.TarError(f"it sent {shlex.quote(name)}, which leads outside {self._root}")


def _turn_link_into_folder(path: Path) -> None:
    """An earlier copy may have left a link where this one has a folder."""
    with _writing(path):
        if path.is_symlink():
            path.unlink()
            path.mkdir()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Unlike `files.replacing`, this replaces a link and not what it points at."""
    with _writing(path):
        with suppress(FileNotFoundError):
            if (old := Entry.of(path.lstat())).is_folder or old.is_special:
                raise HiveError(f"Cannot write {path}: it exists, and is not a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".hive-{secrets.token_hex(6)}")
        try:
            yield draft
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error
