"""Asking EC2 again, since what it has done shows only after a while."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from hive.cluster.providers.ec2.aws import CAPACITY, AwsError, remedy_for
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.settings import settings
from hive.core import RefusedError, format_duration

T = TypeVar("T")

TO_SHOW = 12
"""How many polls a new resource may take to show: a minute, by default."""
TO_CHANGE = 360
"""How many polls an instance may take to start or end: half an hour, by default."""
_POLLS_BETWEEN_ROUNDS = 3
_PASSING = (*CAPACITY, "InternalError", "SpotInstanceTermination")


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


class Patience:
    """Counts from the first refusal. With no `timeout` it never runs out."""

    def __init__(self, timeout: timedelta | None, report: Callable[[str], None]) -> None:
        self._timeout = timeout
        self._report = report
        self._since: float | None = None

    def wait(self, what: str, refusals: Sequence[AwsError]) -> None:
        """Pause before another round, or raise if time is up or would not help."""
        refusal = refusals[-1]
        if all(each.reason == "Unsupported" for each in refusals):
            raise refusal
        self._since = self._since or time.monotonic()
        if self._timeout and time.monotonic() - self._since >= self._timeout.total_seconds():
            raise RefusedError(
                f"EC2 had no room for {what} within {format_duration(self._timeout)}"
                f" ({refusal.reason}).",
                remedy="Try later, or allow more instance types or zones, or a longer `timeout`.",
            ) from refusal
        self._report(f"No room for {what} yet; trying again")
        pause(_POLLS_BETWEEN_ROUNDS)


def is_lack_of_room(error: AwsError) -> bool:
    return error.reason in CAPACITY


def cause_of_death(instance: Instance) -> AwsError:
    """Why an instance that EC2 had accepted did not come up."""
    said = instance.fields.get("StateReason", {}).get("Message") or "EC2 gave no reason."
    source, _, reason = instance.state_reason.rpartition(".")
    if source == "Server" and reason in _PASSING:
        reason = "InsufficientInstanceCapacity"
    return AwsError(
        f"{instance.id} ended while it was starting: {said}",
        reason=reason,
        refused=True,
        remedy=remedy_for(reason, "ec2:RunInstances"),
    )
