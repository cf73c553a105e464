"""What to record."""

from dataclasses import dataclass
from datetime import timedelta

from hive.core import InputError, format_duration, parse_duration

DEFAULT_DURATION = timedelta(seconds=2)
MAX_DURATION = timedelta(hours=1)
MAX_STEPS = 100_000
MAX_ATTEMPTS = 100


@dataclass(frozen=True, kw_only=True)
class Options:
    duration: timedelta | None = None
    steps: int | None = None
    skip: int = 0
    """Steps that PyTorch must have taken since it started."""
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
        """How long to record whatever is not counted in steps."""
        return (self.duration or DEFAULT_DURATION).total_seconds()


def duration_of(value: str | timedelta | None) -> timedelta | None:
    return None if value is None else parse_duration(value)


def _check_range(what: str, value: int | None, lowest: int, highest: int) -> None:
    if value is not None and not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest} to {highest:,}, not {value}.")
