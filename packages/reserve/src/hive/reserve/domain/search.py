"""The earliest start that suits many GPUs, nodes and rules at once."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence

from hive.reserve.domain.spans import NEVER, Span, merged

Fit = Callable[[int], int]
"""Gives back a start that suits. For any other it gives a later one, and skips none that suits."""


def avoiding(spans: Iterable[Span], length: int) -> Fit:
    """Suits the starts from which `length` passes without touching any of the spans."""
    barred = merged([(start - length + 1, end) for start, end in spans])
    firsts = [first for first, _ in barred]

    def fit(start: int) -> int:
        before = bisect_right(firsts, start)
        return max(start, barred[before - 1][1]) if before else start

    return fit


def at_least(count: int, fits: Sequence[Fit], *, latest: int) -> Fit:
    """Suits the starts that suit `count` of the fits. It stops looking once it is past `latest`.

    No start before the `count`-th smallest answer can suit, so it jumps there until that stops
    moving. It must be asked about starts in rising order, since it remembers the answers.
    """
    answers = [0] * len(fits)

    def fit(start: int) -> int:
        if count > len(fits):
            return NEVER
        while start <= latest:
            answers[:] = [a if a > start else f(start) for a, f in zip(answers, fits, strict=True)]
            if (later := sorted(answers)[count - 1]) == start:
                break
            start = later
        return start

    return fit


def all_of(fits: Sequence[Fit], *, latest: int) -> Fit:
    return fits[0] if len(fits) == 1 else at_least(len(fits), fits, latest=latest)
