"""Parses SSH config files: directives, blocks, quoting, `Include`, `Match` and jump hosts."""

import functools
import glob
import os
import re
import stat
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hive.core.errors import InputError
from hive.core.files import read_text

SYSTEM_FILE = Path("/etc/ssh/ssh_config")

_MAX_INCLUDE_DEPTH = 16
_DIRECTIVE = re.compile(r"\s*([^\s=#][^\s=]*)\s*=?\s*(.*)")
_ESCAPED = r"""\\(["'\\])"""
_QUOTED = r""""((?:\\.|[^"\\])*+)"|'((?:\\.|[^'\\])*+)\'"""
_WORD = re.compile(rf"""\s*((?:{_QUOTED}|\\["'\\ ]|[^\s"'])++)""")
_PART_OF_WORD = re.compile(rf"""{_QUOTED}|\\(["'\\ ])""")
_WITHOUT_ARGUMENT = ("all", "canonical", "final")
_HOP = re.compile(r"(ssh://)?(?:(.+)@)?(?:\[([^\]]+)\]|([^:@\s/-][^:@\s/]*))(?::([0-9]{1,5}))?/?")


@dataclass(frozen=True)
class Directive:
    """One line of a config file."""

    spelling: str
    """The keyword as it was written."""
    text: str
    """All that follows the keyword, with its quotes and any comment."""
    location: str

    @cached_property
    def keyword(self) -> str:
        """The keyword in lower case."""
        return self.spelling.lower()

    @cached_property
    def words(self) -> list[str]:
        """The arguments without their quotes, up to a comment. There is at least one."""
        words, position = [], 0
        while (word := _WORD.match(self.text, position)) and not word[1].startswith("#"):
            words.append(_PART_OF_WORD.sub(_unquoted, word[1]))
            position = word.end()
        rest = self.text[position:].strip()
        if rest and not rest.startswith("#"):
            raise self.error(f"{self.spelling} has a quote that is not closed.")
        if not words:
            raise self.error(f"{self.spelling} has no value.")
        return words

    def error(self, reason: str, *, remedy: str | None = None) -> InputError:
        """Build an error whose message starts with this line's file and number."""
        return InputError(f"{self.location}: {reason}", remedy=remedy)


def _unquoted(part: re.Match[str]) -> str:
    return part[3] or re.sub(_ESCAPED, r"\1", part[1] or part[2] or "")


@dataclass
class Block:
    """A `Host` or `Match` line and the directives below it. A file's first block has no header."""

    header: Directive | None
    directives: list[Directive] = field(default_factory=list)

    @cached_property
    def includes(self) -> list[Directive]:
        """The block's `Include` directives."""
        return [directive for directive in self.directives if directive.keyword == "include"]


class ConfigFiles:
    """Reads each file, and expands each `Include` pattern, once."""

    def __init__(self) -> None:
        self._blocks: dict[Path, list[Block]] = {}
        self._included: dict[tuple[str, bool], list[Path]] = {}

    def blocks(self, path: Path) -> list[Block]:
        """Return the parsed blocks of a file."""
        if path not in self._blocks:
            self._blocks[path] = _read_blocks(path)
        return self._blocks[path]

    def included(self, pattern: str, *, by_system_file: bool) -> list[Path]:
        """Return the files that an `Include` pattern names, in the order in which they are read."""
        key = pattern, by_system_file
        if key not in self._included:
            folder = (SYSTEM_FILE if by_system_file else user_file()).parent
            full_pattern = Path(glob.escape(str(folder)), os.path.expanduser(pattern))  # noqa: PTH111
            names = sorted(glob.glob(str(full_pattern)))  # noqa: PTH207
            self._included[key] = [path for path in map(Path, names) if path.is_file()]
        return self._included[key]


def user_file() -> Path:
    """Return the path of the user's SSH config."""
    return Path.home() / ".ssh" / "config"


def default_files() -> list[Path]:
    """Return those of the user's and the system's files that can be read."""
    files = [path for path in (user_file(), SYSTEM_FILE) if os.access(path, os.R_OK)]
    if user_file() in files:
        _check_not_world_writable(user_file())
    return files


def check_include_depth(include: Directive, depth: int) -> None:
    """Raise `InputError` if `Include` is nested so deeply that it must be a loop."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise include.error(f"'Include {include.text}' includes itself.")


def _check_not_world_writable(path: Path) -> None:
    """Refuse the user's config if anyone can change it, since it can name commands to run."""
    mode = path.stat().st_mode
    if stat.S_ISREG(mode) and mode & stat.S_IWOTH:
        raise InputError(
            f"Every user can write to {path}, so neither ssh nor hive uses it.",
            remedy=f"Run `chmod go-w {path}`.",
        )


def _read_blocks(path: Path) -> list[Block]:
    blocks = [Block(None)]
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (parts := _DIRECTIVE.match(line)):
            continue
        directive = Directive(parts[1].strip('"'), parts[2].strip(), f"{path} line {number}")
        if directive.keyword in ("host", "match"):
            blocks.append(Block(directive))
        else:
            blocks[-1].directives.append(directive)
    return blocks


class Criterion(NamedTuple):
    """One condition of a `Match` line, such as `!host *.lab`."""

    name: str
    argument: str
    negated: bool


@functools.lru_cache(maxsize=4096)
def criteria_of(line: Directive) -> list[Criterion]:
    """Split a `Match` line into its criteria. An argument may follow a space, `=`, or both."""
    criteria, words = [], iter(line.words)
    for word in words:
        spelling, equals, attached = word.partition("=")
        name = spelling.lower().removeprefix("!")
        argument: str | None = attached
        if name not in _WITHOUT_ARGUMENT and not attached:
            argument = next(words, "" if equals else None)
            if argument and not equals and argument.startswith("="):
                argument = argument[1:] or next(words, None)
        if argument is None:
            raise line.error(f"Match {spelling} has no value.")
        criteria.append(Criterion(name, argument, spelling.startswith("!")))
    return criteria


class Hop(NamedTuple):
    """One jump host of a `ProxyJump`, or of a node's `jump`."""

    user: str | None
    host: str
    port: int | None


def parse_hop(text: str) -> Hop:
    """Parse `[USER@]HOST[:PORT]`, or the same as an `ssh://` URI."""
    parts = _HOP.fullmatch(text.strip())
    if not parts or not 0 < int(parts[5] or 22) < 2**16:
        raise InputError(f"'{text}' is not a jump host.", remedy="Write [USER@]HOST[:PORT].")
    user = unquote(parts[2]) if parts[1] and parts[2] else parts[2]
    return Hop(user, parts[3] or parts[4], int(parts[5]) if parts[5] else None)
