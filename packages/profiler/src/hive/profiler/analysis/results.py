"""What a report holds. The fields are the keys of its JSON."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str
    message: str
    evidence: tuple[str, ...]
    advice: tuple[str, ...]
    at_stake_us: float
    at_stake_pct: float
    """Of the time that was examined, on the rank where it is worst."""
    ranks: tuple[int | None, ...]


@dataclass(frozen=True, kw_only=True)
class Activity:
    """Some time, and what the host did in it."""

    name: str
    """One of input, compile, sync, communication, ops, other, untraced and queued."""
    time_us: float


@dataclass(frozen=True, kw_only=True)
class DeviceTotals:
    name: str
    rank: int | None
    file: Path
    events: int
    span_us: float
    idle_us: float
    compute_us: float
    comm_us: float
    exposed_comm_us: float
    """Communication that no compute hid."""
    copy_us: float
    overlap_pct: float | None
    """The share of communication that compute hid. None without communication."""
    idle_activities: tuple[Activity, ...]
    """They add up to `idle_us`, largest first."""
    idle_cost_per_hour: float | None = None
    """In US dollars, for each hour that the run goes on like this. None if the price is unknown."""


@dataclass(frozen=True, kw_only=True)
class HostTotals:
    """The time of the threads that drive the job in one file."""

    rank: int | None
    file: Path
    span_us: float
    activities: tuple[Activity, ...]
    """They add up to `span_us`, largest first."""


@dataclass(frozen=True, kw_only=True)
class Step:
    rank: int | None
    name: str
    duration_us: float


@dataclass(frozen=True, kw_only=True)
class StepTimes:
    count: int
    min_us: float
    median_us: float
    mean_us: float
    p95_us: float
    max_us: float
    stdev_us: float


@dataclass(frozen=True, kw_only=True)
class RankTotals:
    rank: int | None
    steps: StepTimes | None
    own_us: float
    """Its time outside exposed communication: in a median step, or in all if steps are lacking."""
    waiting_us: float
    """Its exposed communication in the same time."""


@dataclass(frozen=True, kw_only=True)
class OpTotals:
    name: str
    total_us: float
    self_us: float
    calls: int | None
    """None for a sampled function, whose calls are not seen."""


@dataclass(frozen=True, kw_only=True)
class PeakMemory:
    rank: int | None
    device: str
    allocated_bytes: int
    reserved_bytes: int | None
    growth_only: bool
    """Whether what was allocated before the recording began is left out."""


@dataclass(frozen=True, kw_only=True)
class Report:
    summary: str
    """Where the time went, in words. Empty if nothing that takes time was recorded."""
    findings: tuple[Finding, ...]
    """By the share of time at stake."""
    devices: tuple[DeviceTotals, ...]
    hosts: tuple[HostTotals, ...]
    steps: tuple[Step, ...]
    ranks: tuple[RankTotals, ...]
    slowest_rank: int | None
    """The one with the largest `own_us`. None if no two ranks differ."""
    top_ops: tuple[OpTotals, ...]
    """By total time over all devices, or over the host if there are none."""
    host_ops: tuple[OpTotals, ...]
    """By self time over the host."""
    idle_ops: tuple[OpTotals, ...]
    """As `host_ops`, but only the time in which every device of the trace was idle."""
    memory: tuple[PeakMemory, ...]
    sampled: bool
    """Whether any of the times are estimates from stack samples."""
    warnings: tuple[str, ...]
