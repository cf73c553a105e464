"""Constraints on estimators' parameters, which can be combined with `|`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from hive.ml.errors import BadValueError


@dataclass(frozen=True)
class Constraint:
    """A test of a parameter's value, and the words that describe it in an error message."""

    description: str
    allows: Callable[[Any], object]

    def __or__(self, other: "Constraint") -> "Constraint":
        """Return a constraint that allows whatever either one allows."""
        return Constraint(
            f"{self.description} or {other.description}",
            lambda value: self.allows(value) or other.allows(value),
        )

    def check(self, name: str, value: object) -> None:
        """Raise `BadValueError` unless the value is allowed."""
        if not self.allows(value):
            raise BadValueError(f"{name} must be {self.description}, and is {value!r:.60}.")


def integer(least: int | None = None) -> Constraint:
    """Allow a whole number, which must be at least `least` if that is given."""
    return Constraint(
        "a whole number" + ("" if least is None else f" of at least {least}"),
        lambda value: _is_instance(value, Integral) and (least is None or value >= least),
    )


def real(
    low: float, high: float | None = None, *, above: bool = False, below: bool = False
) -> Constraint:
    """Allow a finite number in a range. `above` and `below` exclude the range's ends."""
    description = f"a number {'above' if above else 'of at least'} {low}"
    if high is not None:
        description += f" and {'below' if below else 'at most'} {high}"

    def allows(value: Any) -> bool:
        return (
            _is_instance(value, Real)
            and math.isfinite(value)
            and (value > low if above else value >= low)
            and (high is None or (value < high if below else value <= high))
        )

    return Constraint(description, allows)


def one_of(*words: str) -> Constraint:
    """Allow any one of these strings."""
    return Constraint(
        " or ".join(map(repr, words)), lambda value: _is_instance(value, str) and value in words
    )


def _is_instance(value: object, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


NONE = Constraint("None", lambda value: value is None)
BOOLEAN = Constraint("True or False", lambda value: isinstance(value, bool | np.bool_))
FUNCTION = Constraint("a function", callable)
DICT = Constraint("a dict", lambda value: isinstance(value, Mapping))
ARRAY = Constraint(
    "an array",
    lambda value: hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping),
)
SEED = NONE | Constraint(
    "a RandomState or a whole number from 0 to 2**32 - 1",
    lambda value: (
        _is_instance(value, np.random.RandomState)
        or (_is_instance(value, Integral) and 0 <= value < 2**32)
    ),
)
VERBOSITY = integer(0) | BOOLEAN
