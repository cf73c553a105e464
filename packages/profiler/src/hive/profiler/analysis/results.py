"""The data classes of a report. Their field names are the keys of its JSON."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A reason why the job is slow, with evidence and advice.

    Attributes:
        code: The kind of fault, such as `input-bound` or `straggler`.
        message: The fault, in one sentence.
        evidence: The measurements that show the fault.
        advice: What to try.
        at_stake_us: The time that a fix could save, on the rank where the fault is worst.
        at_stake_pct: The same time, as a percentage of the time that was examined.
        ranks: The ranks that have the fault.
    """

    code: str
    message: str
    evidence: tuple[str, ...]
    advice: tuple[str, ...]
    at_stake_us: float
    at_stake_pct: float
    ranks: tuple[int | None, ...]


@dataclass(frozen=True, kw_only=True)
class Activity:
    """The time that the host spent on one kind of work.

    Attributes:
        name: One of `input`, `compile`, `sync`, `communication`, `ops`, `other`, `untraced` and
            `queued`.
        time_us: The time spent.
    """

    name: str
    time_us: float


@dataclass(frozen=True, kw_only=True)
class DeviceTotals:
    """How one device spent its time in one trace.

    Attributes:
        name: The name of the device.
        rank: The rank of the trace.
        file: The trace file.
        events: The number of events on the device.
        span_us: The time from the start of its first event to the end of its last.
        idle_us: The part of the span in which nothing ran.
        compute_us: The time in which a compute kernel or op ran.
        comm_us: The time in which a communication kernel or op ran.
        exposed_comm_us: The communication time that did not overlap with compute.
        copy_us: The time in which a memory copy or fill ran.
        overlap_pct: The percentage of communication that overlapped with compute. It is None
            without communication, and for a TPU.
        idle_activities: What the host did while the device was idle, longest first. The times add
            up to `idle_us`.
        idle_cost_per_hour: What the idle time costs, in US dollars for each hour that the run goes
            on like this. It is None if the price is unknown.
    """

    name: str
    rank: int | None
    file: Path
    events: int
    span_us: float
    idle_us: float
    compute_us: float
    comm_us: float
    exposed_comm_us: float
    copy_us: float
    overlap_pct: float | None
    idle_activities: tuple[Activity, ...]
    idle_cost_per_hour: float | None = None


@dataclass(frozen=True, kw_only=True)
class HostTotals:
    """How the threads that drive the job spent their time in one trace.

    Attributes:
        rank: The rank of the trace.
        file: The trace file.
        span_us: The time that was examined.
        activities: What the host did, longest first. The times add up to `span_us`.
    """

    rank: int | None
    file: Path
    span_us: float
    activities: tuple[Activity, ...]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One training step on one rank.

    Attributes:
        rank: The rank that ran the step.
        name: The name of the step's mark, such as `ProfilerStep#3`.
        duration_us: How long the step took.
    """

    rank: int | None
    name: str
    duration_us: float


@dataclass(frozen=True, kw_only=True)
class StepTimes:
    """The statistics of one rank's step durations.

    Attributes:
        count: The number of steps.
        min_us: The shortest duration.
        median_us: The median duration.
        mean_us: The mean duration.
        p95_us: The 95th percentile.
        max_us: The longest duration.
        stdev_us: The population standard deviation.
    """

    count: int
    min_us: float
    median_us: float
    mean_us: float
    p95_us: float
    max_us: float
    stdev_us: float


@dataclass(frozen=True, kw_only=True)
class RankTotals:
    """One rank's time, split into its own work and waiting for other ranks.

    The times are for a median step. If any rank has no steps, they are for the length of the
    shortest recording.

    Attributes:
        rank: The number of the rank.
        steps: The statistics of its steps, or None if it has none.
        own_us: Its time outside exposed communication.
        waiting_us: Its time in exposed communication.
    """

    rank: int | None
    steps: StepTimes | None
    own_us: float
    waiting_us: float


@dataclass(frozen=True, kw_only=True)
class OpTotals:
    """The time of one op or function, summed over its calls.

    Attributes:
        name: The name of the op or function.
        total_us: Its time including what it called. A recursive call is counted once.
        self_us: Its time without what it called.
        calls: The number of calls, or None for a sampled function, whose calls are not seen.
    """

    name: str
    total_us: float
    self_us: float
    calls: int | None


@dataclass(frozen=True, kw_only=True)
class PeakMemory:
    """The most memory that was in use on one device.

    Attributes:
        rank: The rank of the trace.
        device: The name of the device.
        allocated_bytes: The most bytes that were in use.
        reserved_bytes: The most that the allocator held, in use or not, or None if unknown.
        growth_only: Whether memory that was allocated before the recording began is left out.
    """

    rank: int | None
    device: str
    allocated_bytes: int
    reserved_bytes: int | None
    growth_only: bool


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of analyzing a profile.

    Attributes:
        summary: Where the time went, in words. It is empty if nothing that takes time was recorded.
        findings: The faults that were found, with the largest share of time at stake first.
        devices: The totals of each device.
        hosts: The host's totals in each trace.
        steps: Every step of every rank.
        ranks: The totals of each rank.
        slowest_rank: The rank with the largest `own_us`, or None if no two ranks differ.
        top_ops: The device ops with the most total time, or the host ops if there is no device.
        host_ops: The host ops with the most self time.
        idle_ops: The same as `host_ops`, counting only the time in which every device of the trace
            was idle.
        memory: The peak memory of each device.
        sampled: Whether any of the times are estimated from stack samples.
        warnings: Problems with the traces that may affect the numbers.
    """

    summary: str
    findings: tuple[Finding, ...]
    devices: tuple[DeviceTotals, ...]
    hosts: tuple[HostTotals, ...]
    steps: tuple[Step, ...]
    ranks: tuple[RankTotals, ...]
    slowest_rank: int | None
    top_ops: tuple[OpTotals, ...]
    host_ops: tuple[OpTotals, ...]
    idle_ops: tuple[OpTotals, ...]
    memory: tuple[PeakMemory, ...]
    sampled: bool
    warnings: tuple[str, ...]
