"""Jobs as the queue sees them, and what it decides about each."""

from dataclasses import dataclass
from typing import Literal

from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.spans import Span


@dataclass(frozen=True)
class Slot:
    gpus: tuple[Gpu, ...]
    start: int
    end: int

    @property
    def span(self) -> Span:
        return self.start, self.end


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: int
    user: str
    pool: Pool
    shape: Shape
    length: int
    submitted_at: int
    waiting_since: int
    not_before: int = 0
    shortest: int | None = None
    """The shortest gap that it would borrow. None borrows none."""
    sweep: int = 0
    max_running: int | None = None
    """Of the jobs of its sweep."""
    booked: Slot | None = None
    """What the calendar holds for it already."""
    avoid: frozenset[str] = frozenset()
    """GPUs that it cannot use for now."""
    prefer_node: str | None = None


@dataclass(frozen=True, kw_only=True)
class PreemptibleRun:
    """A preemptible job that runs. The calendar shows only the first minutes of what it has."""

    entry: Entry
    gpus: tuple[Gpu, ...]
    held_until: int
    deadline: int
    limit: int
    """The deadline that it would like."""


@dataclass(frozen=True)
class Decision:
    action: Literal["start", "book", "wait"]
    """`book` is to wait with the slot held in the calendar, and `wait` with nothing held."""
    slot: Slot | None
    """None if no start can be foreseen."""


@dataclass(frozen=True)
class Plan:
    decisions: dict[int, Decision]
    """By job. Each counts on those before it having been carried out."""
    deadlines: dict[int, int]
    """By job, for the loans."""
