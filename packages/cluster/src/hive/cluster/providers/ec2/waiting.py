"""Asking EC2 again, since what it has done shows only after a while."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from hive.cluster.providers.ec2.aws import AwsError
from hive.cluster.providers.ec2.settings import settings

T = TypeVar("T")

TO_SHOW = 12
"""How many polls a new resource may take to show: a minute, by default."""
TO_CHANGE = 360
"""How many polls an instance may take to start or end: half an hour, by default."""


def pause(count: int = 1) -> None:
    time.sleep(count * settings().poll_interval.total_seconds())


def polls(count: int) -> Iterator[int]:
    """Goes round at once, and then `count` more times with a pause before each."""
    for number in range(count + 1):
        if number:
            pause()
        yield number


def patiently(call: Callable[[], T], *new: str) -> T:
    """Make a call that names `new` resources, which EC2 may not know of yet."""
    for _ in polls(TO_SHOW):
        try:
            return call()
        except AwsError as error:
            if not (error.is_missing and any(name in error.message for name in new)):
                raise
    return call()
