"""The earliest start that suits many GPUs, nodes and rules at once."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from hive.reserve.domain.spans import NEVER, Edges

Fit = Callable[[int], int]
"""Gives back a start that suits. For any other it gives a later one, and skips none that suits."""


def avoiding(taken: Edges, length: int) -> Fit:
    """Suits the starts from which `length` passes without touching any of the spans.

    With the starts and the ends each in order, a gap lies between the n-th end and the next start,
    even if the spans overlap.
    """
    between = zip([0, *sorted(taken[1::2])], [*sorted(taken[::2]), NEVER], strict=True)
    windows = [(closes - length, opens) for opens, closes in between if closes - opens >= length]

    def fit(start: int) -> int:
        following = bisect_left(windows, (start,))
        return max(start, windows[following][1]) if following < len(windows) else NEVER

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
