"""The options of a capture, and their limits."""

from dataclasses import dataclass
from datetime import timedelta

from hive.core import InputError, format_duration, parse_duration

DEFAULT_DURATION = timedelta(seconds=2)
MAX_DURATION = timedelta(hours=1)
MAX_STEPS = 100_000
MAX_ATTEMPTS = 100


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """What to record and for how long. Invalid values raise `InputError`."""

    duration: timedelta | None = None
    steps: int | None = None
    skip: int = 0
    """The number of steps that PyTorch must have taken before tracing begins."""
    stacks: bool = False
    memory: bool = False
    attempts: int = 3
    host_level: int = 2
    dataset_ops: bool = True

    def __post_init__(self) -> None:
        if self.duration and self.steps is not None:
            raise InputError("Give a duration or a number of steps, not both.")
        if self.stacks and self.steps is not None:
            raise InputError("Stack samples have no steps.", remedy="Give a duration.")
        if self.duration and self.duration > MAX_DURATION:
            length = format_duration(self.duration)
            raise InputError(f"The duration {length} is longer than the limit of one hour.")
        _check_range("The number of steps", self.steps, 1, MAX_STEPS)
        _check_range("The number of attempts", self.attempts, 1, MAX_ATTEMPTS)
        _check_range("The host level", self.host_level, 0, 3)

    @property
    def seconds(self) -> float:
        """How long to record a source that is not recorded by steps."""
        return (self.duration or DEFAULT_DURATION).total_seconds()


def parse_optional_duration(value: str | timedelta | None) -> timedelta | None:
    """Parse a duration, passing None through."""
    return None if value is None else parse_duration(value)


def _check_range(what: str, value: int | None, lowest: int, highest: int) -> None:
    if value is not None and not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest} to {highest:,}, not {value}.")
