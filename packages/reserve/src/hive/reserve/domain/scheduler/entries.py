"""The scheduler's input and output: queued jobs, and its decision about each."""

from dataclasses import dataclass
from typing import Literal

from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.spans import Span


@dataclass(frozen=True)
class Slot:
    """Specific GPUs for a specific period."""

    gpus: tuple[Gpu, ...]
    start: int
    end: int

    @property
    def span(self) -> Span:
        """The slot's start and end as a pair."""
        return self.start, self.end


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A queued job, reduced to what the scheduler needs to know."""

    id: int
    user: str
    pool: Pool
    shape: Shape
    length: int
    submitted_at: int
    waiting_since: int
    not_before: int = 0
    shortest: int | None = None
    """The shortest gap in which a preemptible job may start. None means that it uses no gaps."""
    sweep: int = 0
    max_running: int | None = None
    """The most jobs of its sweep that may run at once."""
    booked: Slot | None = None
    """The slot that the calendar has already booked for it."""
    avoid: frozenset[str] = frozenset()
    """The GPUs that it cannot use for now."""
    prefer_node: str | None = None


@dataclass(frozen=True, kw_only=True)
class PreemptibleRun:
    """A running preemptible job. The calendar books only its next few minutes."""

    entry: Entry
    gpus: tuple[Gpu, ...]
    held_until: int
    deadline: int
    limit: int
    """The deadline that would give it all the time it asked for."""


@dataclass(frozen=True)
class Decision:
    """What to do with one queued job in this round."""

    action: Literal["start", "book", "wait"]
    """`start` it now, `book` its slot in the calendar, or `wait` without a booking."""
    slot: Slot | None
    """The job's slot, or None if no start can be foreseen."""


@dataclass(frozen=True)
class Plan:
    """The result of one scheduling round."""

    decisions: dict[int, Decision]
    """The decisions by job id. Each assumes that those before it have been carried out."""
    deadlines: dict[int, int]
    """The new deadline of each running preemptible job, by job id."""
