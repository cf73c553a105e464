"""Expands and folds sets of names that are written with ranges, such as `gpu[01-04,7],big`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hive.core.errors import InputError

MAX_NAMES = 100_000

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


class _Span(NamedTuple):
    numbers: range
    width: int


def split_list(text: str) -> list[str]:
    """Split at the commas and spaces that are outside brackets."""
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise InputError(f"The brackets in '{text}' do not pair up.")
    return re.findall(r"(?:\[[^\]]*\]|[^\s,\[])+", text)


def expand_names(text: str) -> list[str]:
    """Return each name once, in the order written. The size limit is checked beforehand."""
    patterns = [_BRACKETS.split(term) for term in split_list(text)]
    parsed = [(parts[::2], [_spans(inner, text) for inner in parts[1::2]]) for parts in patterns]
    count = sum(
        math.prod(sum(len(span.numbers) for span in spans) for spans in brackets)
        for _, brackets in parsed
    )
    if count > MAX_NAMES:
        raise InputError(f"'{text[:80]}' has more names than the limit of {MAX_NAMES:,}.")
    return list(dict.fromkeys(name for pattern in parsed for name in _names(*pattern)))


def _spans(inner: str, text: str) -> list[_Span]:
    spans = []
    for item in inner.split(","):
        if not (match := _SPAN.fullmatch(item.strip())):
            raise InputError(
                f"'[{inner}]' in '{text}' is not a range.", remedy="Write it like [01-04,07]."
            )
        first, last = match[1], match[2] or match[1]
        if int(last) < int(first):
            raise InputError(f"The range {item} in '{text}' runs backwards.")
        if str(int(last)).zfill(len(first)) != last:
            raise InputError(f"The two ends of {item} in '{text}' are padded differently.")
        spans.append(_Span(range(int(first), int(last) + 1, int(match[3] or 1)), len(first)))
    return spans


def _names(literals: list[str], brackets: list[list[_Span]]) -> Iterator[str]:
    choices = [
        [str(number).zfill(span.width) for span in spans for number in span.numbers]
        for spans in brackets
    ]
    for numbers in itertools.product(*choices):
        yield "".join(itertools.chain(*zip(literals, (*numbers, ""), strict=True)))


def fold_names(names: Iterable[str]) -> str:
    """Abbreviate a set of names with ranges, such as `gpu[01-04],big`.

    Args:
        names: The names. Duplicates are ignored.

    Returns:
        A selector that expands to exactly these names.
    """
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in dict.fromkeys(names):
        if match := _LAST_NUMBER.fullmatch(name):
            groups.setdefault((match[1], match[3]), []).append(match[2])
        else:
            groups[name, None] = []
    return ",".join(
        f"{prefix}{_fold_numbers(numbers)}{suffix or ''}"
        for (prefix, suffix), numbers in groups.items()
    )


def _fold_numbers(numbers: list[str]) -> str:
    if len(numbers) < 2:
        return "".join(numbers)
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return "[" + ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "]"
