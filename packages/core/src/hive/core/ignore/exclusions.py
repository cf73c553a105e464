"""Matches paths against the patterns of `--exclude`."""

import posixpath
import re
from collections.abc import Iterable

from hive.core.errors import InputError
from hive.core.ignore.patterns import parse_rule

_PLAIN_NAME = re.compile(r"[\w.*+ -]+/?")


class ExcludePatterns:
    """The patterns that leave paths inside one source folder out of a copy.

    The syntax is that of .gitignore, except that a pattern with a slash inside matches at any
    depth. A pattern that starts with `/`, `./` or the source's own path matches only from the top
    of the source.

    Args:
        patterns: The patterns.
        *sources: The spellings of the source's path, such as the relative and the absolute one.

    Raises:
        InputError: A pattern is empty, or contains a NUL character.
    """

    def __init__(self, patterns: Iterable[str], *sources: str) -> None:
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        if not all(pattern.strip("!/") and "\0" not in pattern for pattern in self.patterns):
            raise InputError(
                "A pattern to exclude cannot be empty, or hold a NUL character.",
                remedy="Write a name such as data, or a quoted glob such as '*.pt'.",
            )
        self._rules = [
            parse_rule(line) for pattern in self.patterns for line in _lines(pattern, sources)
        ]
        self._folders: dict[str, bool] = {"": False}

    def matches(self, name: str, *, is_folder: bool) -> bool:
        """Return whether a path is excluded.

        Args:
            name: The path, relative to the source.
            is_folder: Whether the path is a folder.

        Returns:
            True if the patterns exclude the path, or a folder that contains it.
        """
        if not self._rules:
            return False
        parent = name.rpartition("/")[0]
        if parent not in self._folders:
            self._folders[parent] = self.matches(parent, is_folder=True)
        matching = (r for r in reversed(self._rules) if r.applies_to(name, is_folder=is_folder))
        return self._folders[parent] or next((rule.ignores for rule in matching), False)

    @property
    def plain_names(self) -> list[str]:
        """The patterns that `find -name` reads in the same way, apart from a final slash."""
        if any(pattern.startswith("!") for pattern in self.patterns):
            return []
        return [pattern for pattern in self.patterns if _PLAIN_NAME.fullmatch(pattern)]


def _lines(pattern: str, sources: Iterable[str]) -> list[str]:
    """Translate a pattern into lines of an ignore file at the top of the source."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    paths = [posixpath.normpath(source) for source in sources]
    prefixes = {f"{path}/" for path in (*paths, *map(posixpath.basename, paths))}
    relative = body.removeprefix("./")
    lines = [
        f"/{relative.removeprefix(prefix)}" for prefix in prefixes if relative.startswith(prefix)
    ]
    lines.append(f"/{relative.lstrip('/')}" if body.startswith(("/", "./")) else f"**/{body}")
    return [sign + line for line in lines if line != "/"]
