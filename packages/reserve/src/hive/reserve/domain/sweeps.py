"""One submission that stands for many jobs: `--each lr=1e-3,1e-4 --each seed=0..9`."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from hive.core import InputError
from hive.reserve.domain.checks import MAX_TITLE_LENGTH, check_text

MAX_JOBS = 1000

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_NUMBERS_AND_DOTS = re.compile(r"[-+.0-9e]*[0-9]\.\.+[-+.0-9e]*")
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME})\}}")  # ${name} is the shell's.
_QUOTING = re.compile(r"""\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|[^\\'"]+|\\""", re.DOTALL)


def parse_each(texts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    each: dict[str, tuple[str, ...]] = {}
    for text in texts:
        name, equals, listed = text.partition("=")
        if not equals:
            raise InputError(
                f"'{text[:80]}' gives no values.", remedy="Write lr=1e-3,1e-4 or seed=0..9."
            )
        if name in each:
            raise InputError(f"The sweep has '{name}' twice.", remedy="List its values together.")
        each[name] = parse_values(name, listed)
    return each


def parse_values(name: str, listed: str) -> tuple[str, ...]:
    values: list[str] = []
    for item in re.split(r"(?<!\\),", listed):
        values += _expanded(name, item.strip().replace("\\,", ","))
        _check_size(len(values))
    return tuple(values)


def _expanded(name: str, item: str) -> list[str]:
    if not item:
        raise InputError(f"One of the values of '{name[:80]}' is empty.")
    if not _NUMBERS_AND_DOTS.fullmatch(item):
        return [item]
    if not (found := _RANGE.fullmatch(item)) or int(found[1]) > int(found[2]):
        raise InputError(
            f"'{item[:80]}' is not a range.",
            remedy="Give two whole numbers, the smaller first, or list the values with commas.",
        )
    numbers = range(int(found[1]), int(found[2]) + 1)
    _check_size(len(numbers))
    width = len(found[1]) if found[1].startswith("0") else 0
    return [f"{number:0{width}}" for number in numbers]


def check_each(each: Mapping[str, Sequence[str]]) -> None:
    for name, values in each.items():
        if not re.fullmatch(_NAME, name):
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
            f"The sweep has more than the limit of {MAX_JOBS:,} jobs.", remedy="Split it up."
        )


def combinations(each: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """The last name changes fastest. No names at all give one job."""
    return [dict(zip(each, values, strict=True)) for values in product(*each.values())]


def filled_in(command: str | tuple[str, ...], values: Mapping[str, str]) -> str | tuple[str, ...]:
    """Each `{name}` becomes its value, which in a shell line stays text in any kind of quotes."""

    def fill(text: str, quote: str | None) -> str:
        def value(found: re.Match[str]) -> str:
            if (own := values.get(found[1])) is None:
                return found[0]
            if quote is None or shlex.quote(own) == own:
                return own
            return f"{quote}{shlex.quote(own)}{quote}"

        return _PLACEHOLDER.sub(value, text)

    if not isinstance(command, str):
        return tuple(fill(word, None) for word in command)
    parts = _QUOTING.findall(command)
    return "".join(fill(part, part[0] if part[0] in "'\"" else "") for part in parts)
