"""Asks a node which files a download covers."""

import os
import re
import shlex
import stat
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from hive.core.ignore.exclusions import ExcludePatterns
from hive.core.remote import shell
from hive.core.remote.transfer.commands import CommandRunner, first_line
from hive.core.remote.transfer.entries import FileEntry, parse_time

_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
_NO_GNU_TOOLS = 3
_PRINT = r'-printf "%y %m %s %T@,%C@,%i %p\0%l\0"'

# The shell's `.*` matches the folder itself and its parent.
_LIST = rf"""
case $PWD/ in "$HOME"/*) folder="~$(id -u)${{PWD#"$HOME"}}" ;; *) folder=$PWD ;; esac
printf '%s\0%s\0' "$folder" "$(date +%s)"
find . -maxdepth 0 -printf '' 2>/dev/null && tar --hard-dereference --version >/dev/null 2>&1 ||
    exit {_NO_GNU_TOOLS}
for match; do
    case $match in */. | */.. | */../*) [ "$match" = "./$name" ] || continue ;; esac
    printf '%s\0' "$match"
done | xargs -0r sh -c "$search" sh
"""


class ListedPath(NamedTuple):
    """One path in a listing, with its target if it is a symbolic link."""

    entry: FileEntry
    link: str


@dataclass(frozen=True)
class Listing:
    """The files on a node that a download covers."""

    folder: str
    """The path on the node that the names are relative to, from `/` or from `~UID`."""
    now_ns: int
    """The time on the node."""
    entries: dict[str, ListedPath] | None
    """What is to be fetched, or None if the node lacks the GNU tools that list it."""
    error_text: str | None
    """Why part of it could not be listed."""


class RemoteSource:
    """A file, folder or glob on a node, without the paths that are excluded."""

    def __init__(self, path: str, exclude: Iterable[str], *, may_be_glob: bool) -> None:
        self.root, self.name = _split(path, at_wildcard=may_be_glob)
        self._is_glob = may_be_glob and _has_wildcard(self.name)
        self._in_source = ExcludePatterns(exclude, path)
        self._in_matches = ExcludePatterns(self._in_source.patterns, self.root)

    @property
    def selection(self) -> str:
        """The script that goes to the root, and sets "$@" to the name or to the glob's matches."""
        return (
            f"root={shell.quote_path(self.root)}\nname={shlex.quote(self.name)}\n"
            f"pattern={shlex.quote(self.name if self._is_glob else '')}\n"
            + shell.script(__package__, "select.sh")
        )

    def excludes(self, name: str, *, is_folder: bool) -> bool:
        """Return whether `name` is left out. A path that the user named exactly never is."""
        if name == self.name or not self._in_source.patterns:
            return False
        if self.name == "." or name.startswith(f"{self.name}/"):
            return self._in_source.matches(name.removeprefix(f"{self.name}/"), is_folder=is_folder)
        return self._in_matches.matches(name, is_folder=is_folder)

    async def list(self, connection: CommandRunner) -> Listing:
        """List the source on the node, and raise `tarfile.TarError` if it cannot be found."""
        result = await connection.run(
            f"search={shlex.quote(self._search())}\n{self.selection}{_LIST}"
        )
        if not result.stdout:
            raise tarfile.TarError(first_line(result.stderr) or f"status {result.exit_code}")
        try:
            folder, now, *fields = result.stdout.split(b"\0")
            now_ns = parse_time(now) if now.isdigit() else 0
            entries = {
                name: listed
                for name, listed in _parse(fields)
                if not self.excludes(name, is_folder=listed.entry.is_folder)
            }
        except ValueError:
            raise tarfile.TarError("its list of files cannot be read") from None
        if result.exit_code == _NO_GNU_TOOLS:
            return Listing(os.fsdecode(folder), now_ns, None, None)
        error_text = first_line(result.stderr) or f"status {result.exit_code}"
        return Listing(
            os.fsdecode(folder), now_ns, entries, error_text if result.exit_code else None
        )

    def _search(self) -> str:
        """Build the `find` command. It passes over excluded folders, which may be huge."""
        tests = " -o ".join(
            f"-name {shlex.quote(name.rstrip('/'))}{' -type d' if name.endswith('/') else ''}"
            for name in self._in_source.plain_names
        )
        if not tests:
            return f'exec find -H "$@" {_PRINT}'
        return (
            f'find -H "$@" -maxdepth 0 {_PRINT}; status=$?\n'
            rf'find -H "$@" -mindepth 1 \( {tests} \) -prune -o {_PRINT} && exit $status'
        )


def _has_wildcard(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def _split(remote: str, *, at_wildcard: bool) -> tuple[str, str]:
    """Split a path into a folder and a name. Matches keep their path from the first wildcard on."""
    parts = (remote.rstrip("/") or remote).split("/")
    if remote.rstrip("/") == "~" or parts[-1] in ("", ".", ".."):
        return remote, "."
    wildcards = (index for index, part in enumerate(parts) if at_wildcard and _has_wildcard(part))
    first = next(wildcards, len(parts) - 1)
    return "".join(f"{part}/" for part in parts[:first]), "/".join(parts[first:])


def _parse(fields: list[bytes]) -> Iterable[tuple[str, ListedPath]]:
    for line, link in zip(fields[::2], fields[1::2], strict=False):
        kind, mode, size, identity, name = line.split(b" ", 4)
        if kind in _KINDS:
            entry = FileEntry.parse(_KINDS[kind] | int(mode, 8) & 0o777, size, identity)
            yield str(PurePosixPath(os.fsdecode(name))), ListedPath(entry, os.fsdecode(link))
