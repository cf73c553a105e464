"""Jobs: what is submitted, what is stored, the attempts, and where results are left."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta
from typing import Literal

from hive.core import InputError, Program
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import (
    GpuRequest,
    NodeSelectors,
    check_duration,
    check_title_and_description,
)
from hive.reserve.domain.sweeps import (
    check_placeholders,
    check_sweep,
    display_command,
    fill_command,
    substitute,
)
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_count, check_text, check_times

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
UNFINISHED: tuple[JobState, ...] = ("queued", "running")

Phase = Literal["preparing", "starting", "running", "over"]
"""How far an attempt has got.

While it is `preparing`, no node has been told to start. While it is `starting`, any may have been.
"""
Stop = Literal["killed", "released", "preempted", "overdue", "late", "unstartable"]
"""Why an attempt is being stopped. It is stored before any node is told."""


@dataclass(frozen=True, kw_only=True)
class CommandSpec:
    """A job's command, with its environment and folder. The server's config adds nothing."""

    command: str | tuple[str, ...]
    """A shell line, or a list of arguments that reach the program unchanged."""
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None
    cwd: str | None = None
    """The working folder on the nodes. Without this or a snapshot, it is the home folder."""
    snapshot: str | None = None
    """The digest of a snapshot of the submitter's folder, which the calendar stores."""
    witnesses: Mapping[str, str] | None = field(default=None, repr=False)
    """The nodes that are proven to share `cwd`, if that is the submitter's own folder.

    It maps each node's id to a checksum of where the folder was mounted there. An empty checksum
    means unknown.
    """

    def with_values(self, values: Mapping[str, str]) -> "CommandSpec":
        """Return the command of one job of a sweep, with each `{name}` replaced by its value."""
        if not values:
            return self
        env = {name: substitute(text, values) for name, text in self.env.items()}
        return replace(
            self,
            command=fill_command(self.command, values),
            env={**env, **values},
            setup=self.setup and str(fill_command(self.setup, values)),
            cwd=self.cwd_for(values),
        )

    def cwd_for(self, values: Mapping[str, str]) -> str | None:
        """Return `cwd` with a sweep's values filled in.

        The submitter's own folder is left unchanged, because braces there are part of its name.
        """
        return substitute(self.cwd, values) if self.cwd and self.witnesses is None else self.cwd


@dataclass(frozen=True, kw_only=True)
class NodeConstraint:
    """The ids of the nodes and GPUs that a job's selectors matched when it was submitted."""

    nodes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    def node_ids(self, present: Iterable[Gpu]) -> set[str]:
        """Return the ids of the nodes on which the constraint allows one of these GPUs."""
        nodes, devices = set(self.nodes), set(self.devices)
        return {gpu.node_id for gpu in present if gpu.node_id in nodes or gpu.id in devices}


@dataclass(frozen=True, kw_only=True)
class JobOptions(GpuRequest):
    """What a user chooses about a job, and the calendar stores unchanged.

    A field that is declared here is accepted over HTTP and stored with the job. It needs a default,
    so that stored jobs can still be read. Other members see it only if it is in `PUBLIC_OPTIONS`.
    """

    work: CommandSpec
    inside: int | None = None
    """The id of one of the user's bookings, if the job is to run inside it."""
    preemptible: bool = False
    parameter_servers: int = 0
    max_running: int | None = None
    title: str | None = None


PUBLIC_OPTIONS = (
    *("count", "nodes", "start", "duration", "model", "min_memory_mib"),
    *("inside", "preemptible", "parameter_servers", "max_running"),
)
"""The fields of `JobOptions` that every member may see unchanged."""


@dataclass(frozen=True, kw_only=True)
class JobSpec(JobOptions):
    """The stored definition that the jobs of one submission share."""

    count: int
    """The number of GPUs on each node."""
    where: NodeConstraint | None = None
    """The nodes and GPUs that it may use. None allows any, including nodes added later."""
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
    """One try at running a job, with its GPUs and deadlines."""

    run: str
    """The id of the run that the attempt starts on the nodes."""
    places: tuple[Place, ...]
    gpus: str
    """The attempt's GPUs, written as a selector."""
    simulated: bool
    started_at: datetime
    limit: datetime
    """When the duration that the job asked for is used up."""
    deadline: datetime
    """When it must have ended. This is before `limit` if it runs in a gap between bookings."""
    held_until: datetime
    """The end that the queue last gave its booking."""
    grace: timedelta
    """How long before the deadline it gets SIGTERM."""
    armed_for: datetime | None = None
    """The deadline that the timers on its nodes are known to be set to."""
    phase: Phase = "preparing"
    stop: Stop | None = None

    @property
    def devices(self) -> list[str]:
        """The ids of its GPUs on all nodes."""
        return [gpu_id for place in self.places for gpu_id in place.devices]

    @property
    def warned_at(self) -> datetime:
        """The time at which it gets SIGTERM, ahead of its deadline."""
        return self.deadline - self.grace


@dataclass(frozen=True, kw_only=True)
class Job:
    """A command that was submitted to the queue, with its state and its attempts.

    Attributes:
        id: The job's number.
        user: The user who submitted it.
        submission: The number of its submission, which the jobs of a sweep share.
        definition: The command and the options that were submitted.
        values: The job's values of the sweep's variables. It is empty outside a sweep.
        folder: Where its snapshot is unpacked, relative to the home folder.
        state: `queued`, `running`, `succeeded`, `failed`, `cancelled` or `lost`.
        exit_code: Its exit code, if it has ended with one.
        reason: Why it is waiting or what ended it, if its state does not say.
        submitted_at: When it was submitted.
        queued_at: When it last entered the queue.
        expected_start: When the queue expects it to start, if that can be foreseen.
        ended_at: When it finished.
        booking: The id of the booking that the queue made for it.
        attempts: Its attempts, oldest first.
    """

    id: int
    user: str
    submission: int
    definition: JobSpec
    values: Mapping[str, str] = field(default_factory=dict)
    """The job's values of the sweep's variables. It is empty outside a sweep."""
    folder: str
    """Where its snapshot is unpacked, relative to the home folder."""
    state: JobState = "queued"
    exit_code: int | None = None
    reason: str | None = None
    """Why it is waiting or what ended it, if its state does not say."""
    submitted_at: datetime
    queued_at: datetime
    expected_start: datetime | None = None
    ended_at: datetime | None = None
    booking: int | None = None
    """The id of the booking that the queue made for it."""
    attempts: tuple[Attempt, ...] = ()

    @property
    def sweep(self) -> int | None:
        """The number of its sweep, or None if it is a single job."""
        return self.submission if self.values else None

    @property
    def title(self) -> str | None:
        """The job's title, with the sweep's values filled in."""
        return self.definition.title and substitute(self.definition.title, self.values)

    @property
    def finished(self) -> bool:
        """Whether it has ended for good, and so is neither queued nor running."""
        return self.state not in UNFINISHED

    @property
    def attempt(self) -> Attempt | None:
        """The attempt that is running or that ended the job, or None while the job is queued."""
        return self.attempts[-1] if self.attempts and self.state != "queued" else None

    @property
    def started(self) -> list[Attempt]:
        """The attempts whose nodes have been told to start."""
        return [attempt for attempt in self.attempts if attempt.phase != "preparing"]

    @property
    def started_at(self) -> datetime | None:
        """The time at which `attempt` started, or None if there is no such attempt."""
        return self.attempt.started_at if self.attempt else None

    @property
    def work(self) -> CommandSpec:
        """The job's command, environment and folder, with the sweep's values filled in."""
        return self.definition.work.with_values(self.values)

    @property
    def command(self) -> str:
        """The job's command as a person would type it, with the sweep's values filled in."""
        return display_command(self.definition.work.command, self.values)

    @property
    def cwd(self) -> str:
        """The job's working folder on the nodes, in which `~` is the home folder."""
        work = self.definition.work
        return f"~/{self.folder}" if work.snapshot else work.cwd_for(self.values) or "~"


@dataclass(frozen=True, kw_only=True)
class UnfetchedResults:
    """One user's jobs that may have left results on a node, which were never fetched."""

    node_id: str
    user: str
    jobs: tuple[int, ...]


def with_attempt(job: Job, attempt: Attempt) -> Job:
    """Return the job with its last attempt replaced."""
    return replace(job, attempts=(*job.attempts[:-1], attempt))


def stranded(
    jobs: Iterable[Job], present: Sequence[Gpu], leaving: Set[str]
) -> Iterator[tuple[Job, set[str]]]:
    """Yield the queued jobs that could never start once the nodes in `leaving` are gone.

    Each job comes with the ids of the leaving nodes that it names.
    """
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
    """The attempt's number, counted from 1."""
    rank: int
    is_earlier: bool
    """Whether the job has since run on other nodes."""
    is_over: bool
    """Whether the attempt has ended."""
    subfolder: str
    """Where its files go in a download of all the job's results."""


def result_sources(job: Job) -> list[ResultSource]:
    """Return one source for each node of any attempt, starting with those of the last attempt.

    A job in the submitter's shared folder needs only the last attempt's nodes, because they see
    what the others wrote.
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


MAX_WORK_LENGTH = 50_000
MAX_PARAMETER_SERVERS = 64

_MAX_WITNESSES = 10_000
_MAX_WITNESS_LENGTH = 400
_SET_BY_HIVE = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER")


@dataclass(frozen=True, kw_only=True)
class JobRequest(NodeSelectors, JobOptions):
    """A request for one job, or with `each` for a sweep, on `count` GPUs per node."""

    each: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_gpus()
        check_count(self.max_running, "jobs at once")
        check_count(
            self.parameter_servers, "parameter servers", least=0, most=MAX_PARAMETER_SERVERS
        )
        check_title_and_description(self.title, None)
        check_times(self.start)
        check_sweep(self.each)
        check_title_and_description(
            self.title and substitute(self.title, _longest_values(self.each)), None
        )
        check_work(self.work, self.each)
        if self.duration is not None:
            check_duration(self.duration)
        self._check_combination()

    def to_spec(self) -> JobSpec:
        """Return the options to store. A count of 0 stands for all the GPUs of the booking."""
        options = {option.name: getattr(self, option.name) for option in fields(JobOptions)}
        options.update(count=self.count or 0, title=self.title or None)
        return JobSpec(**options)

    def _check_combination(self) -> None:
        if self.inside is None and self.count is None:
            raise InputError(
                "Say how many GPUs the job needs.", remedy="Put the number first, as in `submit 2`."
            )
        if self.inside is None and self.duration is None:
            raise InputError("Say how long the job may run.", remedy="Add --for 4h.")
        if self.inside is not None and self.preemptible:
            raise InputError("A job in your own booking cannot be preemptible.")
        if self.count is None and self.nodes != 1:
            raise InputError("--nodes needs a number of GPUs for each node.")
        if self.max_running and not self.each:
            raise InputError("--max-running is for a sweep.", remedy="Add --each NAME=VALUES.")


def check_work(work: CommandSpec, each: Mapping[str, Sequence[str]] = {}) -> None:
    """Raise `InputError` if a command is invalid or too long with the sweep's values."""
    variables = {**work.env, **dict.fromkeys(each, "")}
    program = Program(work.command, env=variables, cwd=work.cwd, setup=work.setup)
    parts = [program.line, work.cwd or "", work.setup or "", *variables, *variables.values()]
    check_text("".join(parts), "command, with its setup and variables,", MAX_WORK_LENGTH)
    check_text(work.snapshot, "snapshot's digest", MAX_NAME_LENGTH)
    longest = _longest_values(each)
    filled = (substitute(text, longest) for text in [work.cwd or "", *work.env.values()])
    check_text("".join(filled), "folder, with the variables and their values,", MAX_WORK_LENGTH)
    for command in filter(None, [work.command, work.setup]):
        check_placeholders(command, each)
    _check_witnesses(work)
    if name := next(filter(_SET_BY_HIVE.fullmatch, variables), None):
        raise InputError(f"{name} cannot be set on a job, since hive sets it.")


def _longest_values(each: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {name: max(values, key=len) for name, values in each.items()}


def _check_witnesses(work: CommandSpec) -> None:
    if work.witnesses is None:
        return
    if not (work.witnesses and work.cwd) or work.snapshot:
        raise InputError(
            "A job with witnesses needs at least one, a folder in `cwd`, and no snapshot.",
            remedy="Send `cwd` and `witnesses` as the search for a shared folder gave them.",
        )
    check_count(len(work.witnesses), "witnesses", most=_MAX_WITNESSES)
    for node_id, location in work.witnesses.items():
        check_text(node_id + location, "witness", _MAX_WITNESS_LENGTH)


@dataclass(frozen=True, kw_only=True)
class LogPiece:
    """A chunk of a job's log."""

    data: bytes
    offset: int
    """The byte offset at which the next chunk begins."""
    more: bool
    """Whether the log already continued past this chunk."""


def parse_job_reference(text: str) -> tuple[str, int]:
    """Parse `7`, `job:7` or `sweep:3` into the kind and the number."""
    if not (match := re.fullmatch(r"(?:(job|sweep):)?([0-9]{1,30})", text.strip())):
        raise InputError(
            f"'{text[:80]}' is not a job's number.", remedy="`hive reserve jobs` shows yours."
        )
    return match[1] or "job", int(match[2])


def parse_job_id(text: str) -> int:
    """Parse `7` or `job:7` into a job's number, and refuse a sweep."""
    kind, number = parse_job_reference(text)
    if kind == "sweep":
        raise InputError(
            f"{text} is a sweep, not a single job.",
            remedy=f"Name one of the jobs that `hive reserve jobs {text}` lists.",
        )
    return number


def no_such(kind: str, number: int) -> NotFoundError:
    """Return the error for a job or sweep that does not exist."""
    return NotFoundError(
        f"There is no {kind} {number}.", remedy="`hive reserve jobs --all` lists all jobs."
    )
