"""Jobs, and the attempts at them.

Where a job may have left results.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.sweeps import displayed, filled_in, substituted

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
UNFINISHED: tuple[JobState, ...] = ("queued", "running")

Phase = Literal["preparing", "starting", "running", "over"]
"""While `preparing`, no node has been told to start. While `starting`, any of them may have."""
Stop = Literal["killed", "released", "preempted", "overdue", "late", "unstartable"]
"""Why it is being ended, which is stored before any node is told."""


@dataclass(frozen=True, kw_only=True)
class CommandSpec:
    """A program and its surroundings. Nothing is added from the config of the server."""

    command: str | tuple[str, ...]
    """A shell line, or words that reach the program as they are."""
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None
    cwd: str | None = None
    """A folder on the nodes. With neither this nor a snapshot, it runs in the home folder."""
    snapshot: str | None = None
    """The digest of a folder that the calendar keeps."""
    witnesses: Mapping[str, str] | None = field(default=None, repr=False)
    """Set if `cwd` is the submitter's own folder, which a node must prove that it shares.

    It has the id of each node that has proved so, with a checksum of where the folder was mounted
    there. An empty checksum is unknown.
    """

    def with_values(self, values: Mapping[str, str]) -> "CommandSpec":
        """Return the work of one job of a sweep, in which each `{name}` stands for its value."""
        if not values:
            return self
        env = {name: substituted(text, values) for name, text in self.env.items()}
        return replace(
            self,
            command=filled_in(self.command, values),
            env={**env, **values},
            setup=self.setup and str(filled_in(self.setup, values)),
            cwd=self.cwd_for(values),
        )

    def cwd_for(self, values: Mapping[str, str]) -> str | None:
        """Return `cwd` with these values. Braces in the submitter's own folder are its name."""
        return substituted(self.cwd, values) if self.cwd and self.witnesses is None else self.cwd


@dataclass(frozen=True, kw_only=True)
class NodeConstraint:
    """What selectors came to when a job was submitted, as ids."""

    nodes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    def node_ids(self, present: Iterable[Gpu]) -> set[str]:
        nodes, devices = set(self.nodes), set(self.devices)
        return {gpu.node_id for gpu in present if gpu.node_id in nodes or gpu.id in devices}


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """What the jobs of one submission have in common."""

    work: CommandSpec
    count: int
    nodes: int = 1
    duration: timedelta | None
    """None lasts as long as the booking that it is `inside`."""
    start: datetime | None = None
    inside: int | None = None
    where: NodeConstraint | None = None
    """None is anywhere, also on nodes that are yet to come."""
    model: str | None = None
    min_memory_mib: int | None = None
    preemptible: bool = False
    parameter_servers: int = 0
    max_running: int | None = None
    title: str | None = None
    env_erased: bool = False
    """Whether `work.env` had values, which were erased when its jobs could no longer be rerun."""


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where one rank runs. A parameter server has no devices."""

    node_id: str
    node: str
    devices: tuple[str, ...]
    login: str | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    run: str
    places: tuple[Place, ...]
    gpus: str
    """As a selector."""
    simulated: bool
    started_at: datetime
    limit: datetime
    """When it has had the time that was asked for."""
    deadline: datetime
    """When it must be gone, which is before `limit` if it has borrowed a gap."""
    held_until: datetime
    """Where the queue last left the end of its booking."""
    grace: timedelta
    """How long before the deadline it gets SIGTERM."""
    armed_for: datetime | None = None
    """The deadline that the timers on its nodes are known to keep."""
    phase: Phase = "preparing"
    stop: Stop | None = None

    @property
    def devices(self) -> list[str]:
        return [gpu_id for place in self.places for gpu_id in place.devices]

    @property
    def warned_at(self) -> datetime:
        return self.deadline - self.grace


@dataclass(frozen=True, kw_only=True)
class Job:
    id: int
    user: str
    submission: int
    definition: JobSpec
    values: Mapping[str, str] = field(default_factory=dict)
    """Its own among those of its sweep."""
    folder: str
    """Where its snapshot is unpacked, relative to the home folder."""
    state: JobState = "queued"
    exit_code: int | None = None
    reason: str | None = None
    """Why it waits, or what ended it, where its state does not tell."""
    submitted_at: datetime
    queued_at: datetime
    expected_start: datetime | None = None
    ended_at: datetime | None = None
    booking: int | None = None
    """The one that the queue made for it."""
    attempts: tuple[Attempt, ...] = ()

    @property
    def sweep(self) -> int | None:
        return self.submission if self.values else None

    @property
    def title(self) -> str | None:
        return self.definition.title and substituted(self.definition.title, self.values)

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def attempt(self) -> Attempt | None:
        """The one that runs, or that ended the job."""
        return self.attempts[-1] if self.attempts and self.state != "queued" else None

    @property
    def started(self) -> list[Attempt]:
        """The attempts that their nodes have been told of."""
        return [attempt for attempt in self.attempts if attempt.phase != "preparing"]

    @property
    def started_at(self) -> datetime | None:
        return self.attempt.started_at if self.attempt else None

    @property
    def work(self) -> CommandSpec:
        """With its own values filled in."""
        return self.definition.work.with_values(self.values)

    @property
    def command(self) -> str:
        """The command as a person would type it, with its own values."""
        return displayed(self.definition.work.command, self.values)

    @property
    def cwd(self) -> str:
        work = self.definition.work
        return f"~/{self.folder}" if work.snapshot else work.cwd_for(self.values) or "~"


@dataclass(frozen=True, kw_only=True)
class UnfetchedResults:
    """One user's jobs that may have left results on a node, which were never fetched."""

    node_id: str
    user: str
    jobs: tuple[int, ...]


def with_attempt(job: Job, attempt: Attempt) -> Job:
    """The job with its last attempt changed."""
    return replace(job, attempts=(*job.attempts[:-1], attempt))


def stranded(
    jobs: Iterable[Job], present: Sequence[Gpu], leaving: Set[str]
) -> Iterator[tuple[Job, set[str]]]:
    """The queued jobs that could never start without these nodes, each with those that it names."""
    named: dict[NodeConstraint, set[str]] = {}
    for job in jobs:
        if job.state == "queued" and (where := job.definition.where):
            if where not in named:
                named[where] = where.node_ids(present)
            lost = named[where] & leaving
            if lost and len(named[where] - lost) < job.definition.nodes:
                yield job, lost


@dataclass(frozen=True, kw_only=True)
class ResultSource:
    """A node on which a job has run, with the last of its attempts and the first rank there."""

    place: Place
    attempt: int
    """It counts from 1."""
    rank: int
    is_earlier: bool
    """Whether the job has moved on to other nodes since."""
    is_over: bool
    """Whether the attempt has ended."""
    subfolder: str
    """Where its files go in a download of all the job's results."""


def result_sources(job: Job) -> list[ResultSource]:
    """Return one source for each node of any attempt, starting with those of the last attempt.

    In the submitter's shared folder, the nodes of the last attempt see what all the others wrote.
    """
    sources: dict[str, ResultSource] = {}
    for number, attempt in reversed(list(enumerate(job.started, 1))):
        workers = {rank: place for rank, place in enumerate(attempt.places) if place.devices}
        is_earlier = number < len(job.started)
        if is_earlier and job.definition.work.witnesses is not None:
            break
        for rank, place in workers.items():
            subfolder = place.node.replace("/", "_").lstrip(".")
            if is_earlier:
                subfolder = f"attempt-{number}-on-{subfolder}"
            source = ResultSource(
                place=place,
                attempt=number,
                rank=rank,
                is_earlier=is_earlier,
                is_over=job.finished or attempt.phase == "over",
                subfolder=subfolder if is_earlier or len(workers) > 1 else ".",
            )
            sources.setdefault(place.node_id, source)
    return list(sources.values())
