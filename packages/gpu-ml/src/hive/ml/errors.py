"""Errors that both hive and scikit-learn recognise."""

from collections.abc import Iterator
from contextlib import contextmanager

from hive.core import InputError


class BadValueError(InputError, ValueError):
    """The data or a parameter is wrong. Code written for scikit-learn catches ValueError."""


@contextmanager
def as_bad_value() -> Iterator[None]:
    """Around scikit-learn's own checks, whose messages already name the cause."""
    try:
        yield
    except ValueError as error:
        raise BadValueError(str(error)) from error
