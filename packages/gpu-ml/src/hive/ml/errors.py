"""Errors that both hive and scikit-learn recognise."""

from collections.abc import Iterator
from contextlib import contextmanager

from hive.core import HiveError, InputError


class BadValueError(InputError, ValueError):
    """The data or a parameter is wrong. Code written for scikit-learn catches ValueError."""


class NoGpuError(HiveError):
    """A GPU was asked for, and there is none that CuPy can use."""

    code = "no-gpu"


@contextmanager
def as_bad_value() -> Iterator[None]:
    """Re-raise a `ValueError` from the block as `BadValueError`.

    Use it around scikit-learn's own checks, whose messages already name the cause.
    """
    try:
        yield
    except BadValueError:
        raise
    except ValueError as error:
        raise BadValueError(str(error)) from error
