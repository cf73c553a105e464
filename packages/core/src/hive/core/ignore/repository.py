"""Reads which files a Git repository tracks, and which it excludes."""

import functools
import os
import subprocess
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Self

from hive.core.errors import InputError
from hive.core.ignore.patterns import Rule, read_rules

_GIT_TIMEOUT_S = 60


class Repository:
    """The working tree of a clone, a submodule or a linked worktree."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._git_dir = _read_pointer_file(top / ".git", prefix=b"gitdir:") or top / ".git"

    @classmethod
    def at(cls, folder: Path) -> Self | None:
        """Return the repository whose top is `folder`, if there is one."""
        return cls(folder) if os.path.lexists(folder / ".git") else None

    def exclude_rules(self) -> list[Rule]:
        """Read info/exclude, which a linked worktree shares with its main repository."""
        common = _read_pointer_file(self._git_dir / "commondir") or self._git_dir
        return read_rules(self.top, common / "info" / "exclude")

    def tracks(self, path: Path) -> bool:
        """Return whether `path` is a tracked file, a submodule, or a folder that holds one."""
        return _comparable(str(path.relative_to(self.top))) in self._tracked

    @functools.cached_property
    def _tracked(self) -> set[str]:
        tracked: set[str] = set()
        for entry in self._read_index():
            name = _comparable(os.fsdecode(entry))
            while name and name not in tracked:
                tracked.add(name)
                name = name.rpartition("/")[0]
        return tracked

    def _read_index(self) -> list[bytes]:
        """List the index with Git, which knows every format, or else with Dulwich."""
        if not os.path.lexists(self._git_dir / "index"):
            return []
        with suppress(OSError, subprocess.SubprocessError):
            return self._list_with_git()
        try:
            return self._list_with_dulwich()
        except Exception as error:  # Dulwich has no exception of its own for a damaged index.
            raise InputError(
                f"Cannot tell which files Git tracks in {self.top}: its index cannot be read.",
                remedy="Install Git, and check that `git ls-files` works in that folder.",
            ) from error

    def _list_with_git(self) -> list[bytes]:
        # Inside a Git hook, these variables name the hook's repository and not this one.
        redirecting = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
        env = {name: value for name, value in os.environ.items() if name not in redirecting}
        listing = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "ls-files", "-z"],
            cwd=self.top,
            env=env | {"GIT_CEILING_DIRECTORIES": str(self.top.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            check=True,
        )
        return listing.stdout.split(b"\0")

    def _list_with_dulwich(self) -> list[bytes]:
        from dulwich.repo import Repo

        with Repo(self.top) as repository:
            return list(repository.open_index())


def _comparable(name: str) -> str:
    """Compose accents, since on macOS the file system and the index may spell them differently."""
    return unicodedata.normalize("NFC", name)


def _read_pointer_file(file: Path, *, prefix: bytes = b"") -> Path | None:
    """Return the folder that one of Git's pointer files names, or None if it is no such file."""
    try:
        target = file.read_bytes().removeprefix(prefix).strip() if file.is_file() else b""
    except OSError:
        return None
    return file.parent / os.fsdecode(target) if target and b"\0" not in target else None
