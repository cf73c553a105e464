"""Sweeps, in which one submission makes many jobs: `--each lr=1e-3,1e-4 --each seed=0..9`."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product

from hive.core import InputError
from hive.reserve.domain import shell_commands
from hive.reserve.domain.shell_commands import Restriction
from hive.reserve.domain.shell_syntax import NAME, PLACEHOLDER, Template, scan
from hive.reserve.domain.validation import MAX_TITLE_LENGTH, check_text

MAX_JOBS = 1000

_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_NUMBERS_AND_DOTS = re.compile(r"[-+.0-9e]*[0-9]\.\.+[-+.0-9e]*")
_VARIABLE = "HIVE_EACH_{}"
"""The variable that carries a value. It has a prefix because the line may assign to `NAME`."""
_REFERENCES = {"none": '"{}"', "double": "{}", "single": "'\"{}\"'", "ansi": "'\"{}\"$'"}
_ALLOWED = {"words": re.compile(r"[\w@%+=:,./-]+"), "numbers": re.compile(r"-?[0-9]+")}


def parse_sweep(texts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parse texts such as `lr=1e-3,1e-4` into the values of each name."""
    each: dict[str, tuple[str, ...]] = {}
    for text in texts:
        name, equals, listed = text.partition("=")
        if not equals:
            raise InputError(
                f"'{text[:80]}' gives no values.", remedy="Write lr=1e-3,1e-4 or seed=0..9."
            )
        if (name := name.strip()) in each:
            raise InputError(
                f"The sweep has '{name[:80]}' twice.", remedy="List its values together."
            )
        each[name] = parse_values(name, listed)
        _check_size(math.prod(map(len, each.values())))
    return each


def parse_values(name: str, listed: str) -> tuple[str, ...]:
    """Split a comma-separated list into values, and expand ranges such as `0..9`."""
    values: list[str] = []
    for item in re.split(r"(?<!\\),", listed):
        values += _expand_range(name, item.strip().replace("\\,", ","))
        _check_size(len(values))
    return tuple(values)


def _expand_range(name: str, item: str) -> list[str]:
    if not item:
        raise InputError(f"One of the values of '{name[:80]}' is empty.")
    if not _NUMBERS_AND_DOTS.fullmatch(item):
        return [item]
    if not (match := _RANGE.fullmatch(item)) or int(match[1]) > int(match[2]):
        raise InputError(
            f"'{item[:80]}' is not a range.",
            remedy="Give two whole numbers, the smaller first, or list the values with commas.",
        )
    numbers = range(int(match[1]), int(match[2]) + 1)
    _check_size(len(numbers))
    width = len(match[1]) if match[1].startswith("0") else 0
    return [f"{number:0{width}}" for number in numbers]


def check_sweep(each: Mapping[str, Sequence[str]]) -> None:
    """Refuse a sweep that has an invalid name or value, or that makes too many jobs."""
    for name, values in each.items():
        if not re.fullmatch(NAME, name):
            raise InputError(
                f"'{name[:80]}' cannot be the name of a sweep's value.",
                remedy="Use letters, digits and '_', as for a variable.",
            )
        if not values:
            raise InputError(f"The sweep has no value for '{name}'.")
        for value in values:
            check_text(value, f"value of '{name}'", MAX_TITLE_LENGTH)
    _check_size(math.prod(map(len, each.values())))


def _check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise InputError(
            f"The sweep has more than the limit of {MAX_JOBS:,} jobs.",
            remedy="Split it into smaller sweeps.",
        )


def combinations(each: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Return the values of each job of a sweep, with the last name changing fastest.

    A sweep with no names gives one job.
    """
    return [dict(zip(each, values, strict=True)) for values in product(*each.values())]


def substitute(text: str, values: Mapping[str, str]) -> str:
    """Replace each `{name}` with its value, in a text that no shell will read."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def check_placeholders(command: str | tuple[str, ...], each: Mapping[str, Sequence[str]]) -> None:
    """Refuse a command in which the shell might run one of a placeholder's values as code."""
    for name, restriction in dict.fromkeys(_restrictions(command, frozenset(each))):
        allowed = _ALLOWED.get(restriction.allows)
        for value in each[name]:
            if not (allowed and allowed.fullmatch(value)):
                which = f"its value {value[:80]!r}" if allowed else "a value"
                raise InputError(
                    f"{{{name}}} is {restriction.where}, so {which} might not stay text.",
                    remedy=restriction.remedy.replace("NAME", name),
                )


def fill_command(
    command: str | tuple[str, ...], values: Mapping[str, str]
) -> str | tuple[str, ...]:
    """Return the command to run for these values.

    In a shell line, and in the script of `sh -c` given as words, each `{name}` becomes a reference
    to a variable that is set at the start of the line. The shell therefore never parses a value.
    A stored command that `check_placeholders` would refuse becomes a line that says why, and fails.
    """
    if not values:
        return command
    try:
        check_placeholders(command, {name: (value,) for name, value in values.items()})
    except InputError as error:
        return f"printf '%s\\n' {shlex.quote(error.one_line)} >&2; exit 125"
    if isinstance(command, str):
        return _with_references(command, values)
    script = _script_index(command)
    return tuple(
        _with_references(word, values) if index == script else substitute(word, values)
        for index, word in enumerate(command)
    )


def display_command(command: str | tuple[str, ...], values: Mapping[str, str]) -> str:
    """Return the command as a person would type it with these values, for display only."""
    if not isinstance(command, str):
        return shlex.join(substitute(word, values) for word in command)
    edits = []
    for slot in _template(command, frozenset(values)).slots if values else ():
        value = values[slot.name]
        if not _ALLOWED["words"].fullmatch(value):
            quote = {"none": "", "double": '"'}.get(slot.quoting, "'")
            value = f"{quote}{shlex.quote(value)}{quote}"
        edits.append((slot.start, slot.end, value))
    return _apply_edits(command, edits)


@lru_cache(256)
def _template(line: str, names: frozenset[str]) -> Template:
    return scan(line, names)


def _script_index(words: Sequence[str]) -> int | None:
    """Return the index of the word that is a shell line, unless a value is that whole line."""
    index = shell_commands.posix_script(words)
    return None if index is None or PLACEHOLDER.fullmatch(words[index]) else index


def _restrictions(
    command: str | tuple[str, ...], names: frozenset[str]
) -> list[tuple[str, Restriction]]:
    if not names:
        return []
    if isinstance(command, str):
        slots = _template(command, names).slots
        return [(slot.name, restriction) for slot in slots for restriction in slot.restrictions]
    script = _script_index(command)
    restrictions = [] if script is None else _restrictions(command[script], names)
    for index, restriction in shell_commands.restricted_arguments(command):
        used = () if index == script else PLACEHOLDER.findall(command[index])
        restrictions += [(name, restriction) for name in used if name in names]
    return restrictions


def _with_references(line: str, values: Mapping[str, str]) -> str:
    template = _template(line, frozenset(values))
    edits, assignments = list(template.edits), {}
    for slot in template.slots:
        variable, text = _VARIABLE.format(slot.name), values[slot.name]
        if slot.quoting != "range":  # Bash expands a range before variables, and these are digits.
            assignments[variable] = f"export {variable}={shlex.quote(text)}; "
            text = _REFERENCES[slot.quoting].format(f"${{{variable}}}")
        edits.append((slot.start, slot.end, text))
    return "".join(assignments.values()) + _apply_edits(line, edits)


def _apply_edits(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]
