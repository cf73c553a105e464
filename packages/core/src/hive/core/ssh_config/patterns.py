"""Matches OpenSSH's patterns, which have `*`, `?` and a leading `!`, and its algorithm lists."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def matches(text: str, patterns: Iterable[str]) -> bool:
    """Return whether the text matches one of the patterns and none of the negated ones."""
    matched = False
    for pattern in patterns:
        if pattern.startswith("!"):
            if _matches_one(text, pattern[1:]):
                return False
        elif not matched:
            matched = _matches_one(text, pattern)
    return matched


def matches_ignoring_case(text: str, pattern_list: str) -> bool:
    """Return whether the text matches a list of patterns that are separated by commas."""
    return matches(text.lower(), pattern_list.lower().split(","))


def _matches_one(text: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return text == pattern
    # OpenSSH has no character classes, so a bracket stands for itself.
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def allowed_algorithms(supported: Sequence[str], setting: str | None) -> list[str]:
    """Return the supported algorithms that an option such as `HostKeyAlgorithms` leaves."""
    if not setting or setting[0] in "+^":
        return list(supported)
    patterns, removing = setting.removeprefix("-").split(","), setting[0] == "-"
    return [name for name in supported if matches(name, patterns) != removing]
