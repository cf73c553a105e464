"""Polling and retries, for EC2's eventual consistency and for its lack of capacity."""

import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TypeVar

from hive.cluster.providers.ec2.aws import CAPACITY, AwsError, remedy_for
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.settings import settings
from hive.core import RefusedError, format_duration

T = TypeVar("T")

POLLS_TO_APPEAR = 12
"""How many polls a new resource may take to appear in a search: a minute, by default."""
POLLS_TO_CHANGE_STATE = 360
"""How many polls an instance may take to start or end: half an hour, by default."""

_POLLS_BETWEEN_CAPACITY_RETRIES = 3
_TRANSIENT_REASONS = (*CAPACITY, "InternalError", "SpotInstanceTermination")


def poll_interval_s() -> float:
    """Return the configured pause between two polls, in seconds."""
    return settings().poll_interval.total_seconds()


def pause(count: int = 1) -> None:
    """Sleep for `count` poll intervals."""
    time.sleep(count * poll_interval_s())


def polls(count: int) -> Iterator[int]:
    """Yield 0 at once, and then the numbers up to `count` with a pause before each."""
    for number in range(count + 1):
        if number:
            pause()
        yield number


def retry_not_found(call: Callable[[], T], *new_resources: str) -> T:
    """Make `call`, and retry it while EC2 does not know one of the `new_resources` yet."""
    import tenacity

    def is_not_found(error: BaseException) -> bool:
        return (
            isinstance(error, AwsError)
            and error.is_missing
            and any(name in error.message for name in new_resources)
        )

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_not_found),
        wait=lambda _: poll_interval_s(),
        stop=tenacity.stop_after_attempt(POLLS_TO_APPEAR + 2),
        reraise=True,
    )
    return retrying(call)


def retry_for_capacity(
    call: Callable[[], None],
    *,
    cluster: str,
    timeout: timedelta | None,
    report: Callable[[str], None],
) -> None:
    """Make `call`, and retry it while EC2 lacks capacity, for `timeout` or else for ever.

    Raises:
        RefusedError: There was still no capacity at the end of `timeout`.
    """
    import tenacity

    first_refusal: float | None = None

    def is_out_of_time(_: object) -> bool:
        # The time counts from the first refusal, since `call` may wait for a Capacity Block.
        nonlocal first_refusal
        first_refusal = first_refusal or time.monotonic()
        return bool(timeout and time.monotonic() - first_refusal >= timeout.total_seconds())

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_temporary_shortage),
        wait=lambda _: _POLLS_BETWEEN_CAPACITY_RETRIES * poll_interval_s(),
        stop=is_out_of_time,
        before_sleep=lambda _: report(f"No capacity for {cluster} yet; trying again"),
        reraise=True,
    )
    try:
        retrying(call)
    except AwsError as error:
        if not (timeout and is_temporary_shortage(error)):
            raise
        raise RefusedError(
            f"EC2 had no capacity for {cluster} within {format_duration(timeout)}"
            f" ({error.reason}).",
            remedy="Try later, or allow more instance types or zones, or a longer `timeout`.",
        ) from error


def is_capacity_error(error: AwsError) -> bool:
    """Return whether another zone, instance type or market might accept the refused request."""
    return error.reason in CAPACITY


def is_temporary_shortage(error: BaseException) -> bool:
    """Return whether EC2 might accept the same request later."""
    return isinstance(error, AwsError) and error.reason in CAPACITY - {"Unsupported"}


def startup_error(instance: Instance) -> AwsError:
    """Return the error that explains why an instance that EC2 had accepted did not come up."""
    message = instance.fields.get("StateReason", {}).get("Message") or "EC2 gave no reason."
    source, _, reason = instance.state_reason.rpartition(".")
    if source == "Server" and reason in _TRANSIENT_REASONS:
        reason = "InsufficientInstanceCapacity"
    return AwsError(
        f"{instance.id} ended while it was starting: {message}",
        reason=reason,
        refused=True,
        remedy=remedy_for(reason, "ec2:RunInstances"),
    )
