"""What goes into the job calls and comes out of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hive.core import InputError, Program
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.jobs import CommandSpec
from hive.reserve.domain.requests import check_duration, check_wording
from hive.reserve.domain.sweeps import check_each, check_placeholders, substituted
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_count, check_text, check_times

MAX_WORK_LENGTH = 50_000
MAX_PARAMETER_SERVERS = 64

_MOST_WITNESSES = 10_000
_LONGEST_WITNESS = 400
_SET_BY_HIVE = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER")


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """One job, or with `each` a sweep, on `count` GPUs of each of `nodes` nodes."""

    work: CommandSpec
    count: int | None
    """None is all that the booking which it is `inside` has."""
    nodes: int = 1
    duration: timedelta | None = None
    start: datetime | None = None
    """Books the GPUs for that time."""
    inside: int | None = None
    on: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    model: str | None = None
    min_memory_mib: int | None = None
    preemptible: bool = False
    parameter_servers: int = 0
    each: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    max_running: int | None = None
    title: str | None = None

    def __post_init__(self) -> None:
        check_count(self.count, "GPUs")
        check_count(self.nodes, "nodes")
        check_count(self.min_memory_mib, "MiB of memory", most=2**40)
        check_count(self.max_running, "jobs at once")
        check_count(
            self.parameter_servers, "parameter servers", least=0, most=MAX_PARAMETER_SERVERS
        )
        check_text(self.model, "model", MAX_NAME_LENGTH)
        check_wording(self.title, None)
        check_times(self.start)
        check_each(self.each)
        check_wording(self.title and substituted(self.title, _longest(self.each)), None)
        check_work(self.work, self.each)
        if self.duration is not None:
            check_duration(self.duration)
        self._check_together()

    def _check_together(self) -> None:
        if self.inside is None and self.count is None:
            raise InputError("Say how many GPUs the job needs.", remedy="Put it first: submit 2.")
        if self.inside is None and self.duration is None:
            raise InputError("Say how long the job may run.", remedy="Add --for 4h.")
        if self.inside is not None and self.preemptible:
            raise InputError("A job in your own booking cannot be preemptible.")
        if self.count is None and self.nodes != 1:
            raise InputError("--nodes needs a number of GPUs for each node.")
        if self.max_running and not self.each:
            raise InputError("--max-running is for a sweep.", remedy="Add --each NAME=VALUES.")


def check_work(work: CommandSpec, each: Mapping[str, Sequence[str]] = {}) -> None:
    variables = {**work.env, **dict.fromkeys(each, "")}
    program = Program(work.command, env=variables, cwd=work.cwd, setup=work.setup)
    parts = [program.line, work.cwd or "", work.setup or "", *variables, *variables.values()]
    check_text("".join(parts), "command, with its setup and variables,", MAX_WORK_LENGTH)
    check_text(work.snapshot, "snapshot's digest", MAX_NAME_LENGTH)
    longest = _longest(each)
    filled = (substituted(text, longest) for text in [work.cwd or "", *work.env.values()])
    check_text("".join(filled), "folder, with the variables and their values,", MAX_WORK_LENGTH)
    for command in filter(None, [work.command, work.setup]):
        check_placeholders(command, each)
    _check_witnesses(work)
    if name := next(filter(_SET_BY_HIVE.fullmatch, variables), None):
        raise InputError(f"{name} cannot be set on a job, since hive sets it.")


def _longest(each: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {name: max(values, key=len) for name, values in each.items()}


def _check_witnesses(work: CommandSpec) -> None:
    if work.witnesses is None:
        return
    if not (work.witnesses and work.cwd) or work.snapshot:
        raise InputError(
            "A job with witnesses needs at least one, a folder in `cwd`, and no snapshot.",
            remedy="Send `cwd` and `witnesses` as the search for a shared folder gave them.",
        )
    check_count(len(work.witnesses), "witnesses", most=_MOST_WITNESSES)
    for node_id, location in work.witnesses.items():
        check_text(node_id + location, "witness", _LONGEST_WITNESS)


@dataclass(frozen=True, kw_only=True)
class LogPiece:
    data: bytes
    offset: int
    """Where the next piece begins."""
    more: bool
    """Whether the log went on after it."""


def parse_job_reference(text: str) -> tuple[str, int]:
    """Read `7`, `job:7` or `sweep:3`, as the kind and the number."""
    if not (found := re.fullmatch(r"(?:(job|sweep):)?([0-9]{1,30})", text.strip())):
        raise InputError(
            f"'{text[:80]}' is not a job's number.", remedy="`hive reserve jobs` shows yours."
        )
    return found[1] or "job", int(found[2])


def parse_job_id(text: str) -> int:
    kind, number = parse_job_reference(text)
    if kind == "sweep":
        raise InputError(
            f"{text} is many jobs.", remedy=f"Name one of those in `hive reserve jobs {text}`."
        )
    return number


def no_such(kind: str, number: int) -> NotFoundError:
    return NotFoundError(
        f"There is no {kind} {number}.", remedy="`hive reserve jobs --all` shows every one."
    )
