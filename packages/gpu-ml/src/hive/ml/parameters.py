"""Rules for estimators' parameters, which `|` joins."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from hive.ml.errors import BadValueError


@dataclass(frozen=True)
class Rule:
    wording: str
    allows: Callable[[Any], object]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording} or {other.wording}",
            lambda value: self.allows(value) or other.allows(value),
        )

    def check(self, name: str, value: object) -> None:
        if not self.allows(value):
            raise BadValueError(f"{name} must be {self.wording}, and is {value!r:.60}.")


def whole(least: int | None = None) -> Rule:
    return Rule(
        "a whole number" + ("" if least is None else f" of at least {least}"),
        lambda value: _is(value, Integral) and (least is None or value >= least),
    )


def real(
    low: float, high: float | None = None, *, above: bool = False, below: bool = False
) -> Rule:
    """A finite number. `above` and `below` leave out the ends of the range."""
    wording = f"a number {'above' if above else 'of at least'} {low}"
    if high is not None:
        wording += f" and {'below' if below else 'at most'} {high}"

    def allows(value: Any) -> bool:
        return (
            _is(value, Real)
            and math.isfinite(value)
            and (value > low if above else value >= low)
            and (high is None or (value < high if below else value <= high))
        )

    return Rule(wording, allows)


def one_of(*words: str) -> Rule:
    return Rule(" or ".join(map(repr, words)), lambda value: _is(value, str) and value in words)


def _is(value: object, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
FUNCTION = Rule("a function", callable)
DICT = Rule("a dict", lambda value: isinstance(value, Mapping))
ARRAY = Rule(
    "an array",
    lambda value: hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping),
)
SEED = NONE | Rule(
    "a RandomState or a whole number from 0 to 2**32 - 1",
    lambda value: (
        _is(value, np.random.RandomState) or (_is(value, Integral) and 0 <= value < 2**32)
    ),
)
VERBOSITY = whole(0) | BOOLEAN
