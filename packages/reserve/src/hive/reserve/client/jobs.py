"""The job queue as a library: `connect().jobs`."""

import codecs
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypedDict, Unpack

from hive.core import (
    CopyResult,
    InputError,
    PartialCopyError,
    Program,
    TimedOutError,
    parse_duration,
)
from hive.reserve.api.protocol import Jobs
from hive.reserve.client.arguments import (
    Duration,
    Selectors,
    Time,
    as_duration,
    as_selectors,
    as_time,
)
from hive.reserve.client.downloads import POLL_S, fetch
from hive.reserve.client.submit import command_spec, submit_job
from hive.reserve.domain.jobs import Job, JobRequest
from hive.reserve.domain.sweeps import MAX_JOBS, parse_values
from hive.reserve.domain.validation import parse_memory

Command = str | Sequence[str] | Program

_KEPT_NAMED = 10


class Options(TypedDict, total=False):
    duration: Duration | None
    at: Time | None
    booking: int | None
    nodes: int
    parameter_servers: int
    preemptible: bool
    on: Selectors | None
    exclude: Selectors | None
    gpu_model: str | None
    min_memory: str | int | None
    title: str | None


class Queue:
    """One user's jobs."""

    def __init__(self, jobs: Jobs, user: str) -> None:
        self._jobs, self._user = jobs, user

    def submit(self, count: int | None, command: Command, **options: Unpack[Options]) -> Job:
        """Queue a job on `count` GPUs of each node, in the current folder or a snapshot of it."""
        return submit_job(self._jobs, self._user, _submission(count, command, options)).jobs[0]

    def sweep(
        self,
        count: int | None,
        command: Command,
        *,
        each: Mapping[str, str | Iterable[object]],
        max_running: int | None = None,
        **options: Unpack[Options],
    ) -> list[Job]:
        """Queue a job for each combination of values, which stand in for `{name}`."""
        if not each:
            raise InputError("A sweep needs values.", remedy="Pass each={'seed': range(10)}.")
        values = {name: _values(name, own) for name, own in each.items()}
        wanted = replace(_submission(count, command, options), each=values, max_running=max_running)
        return submit_job(self._jobs, self._user, wanted).jobs

    def job(self, job_id: int) -> Job:
        """Anyone's, as it is now. Only your own have their command."""
        return self._jobs.get(self._user, job_id)

    def recent(self, *, everyone: bool = False, past: bool = False) -> list[Job]:
        """The unfinished, and those that ended within a day, or with `past` the last 1,000."""
        return self._jobs.list(self._user, everyone=everyone, past=past)

    def wait(self, job_id: int, *, timeout: Duration | None = None) -> Job:
        """The job once it has ended, however it did. `TimedOutError` leaves it as it is."""
        patience = float("inf") if timeout is None else parse_duration(timeout).total_seconds()
        deadline = time.monotonic() + patience
        while not (job := self.job(job_id)).finished:
            if time.monotonic() >= deadline:
                raise TimedOutError(f"Job {job_id} is still {job.state}.", remedy=job.reason)
            time.sleep(POLL_S)
        return job

    def log(self, job_id: int, *, rank: int = 0, tail: int | None = None) -> str:
        """What one rank of its last attempt has printed so far, or the last `tail` lines of it."""
        return "".join(self.stream_log(job_id, rank=rank, tail=tail))

    def stream_log(self, job_id: int, *, rank: int = 0, tail: int | None = None) -> Iterator[str]:
        """Yield the text of `log` in pieces, so that a large log need not fit in memory."""

        def pieces() -> Iterator[bytes]:
            yield (piece := self._jobs.log(self._user, job_id, rank=rank, tail=tail)).data
            while piece.more:
                piece = self._jobs.log(self._user, job_id, rank=rank, offset=piece.offset)
                yield piece.data

        return codecs.iterdecode(pieces(), "utf-8", "replace")

    def fetch(
        self,
        job_id: int,
        into: str | os.PathLike[str],
        *,
        paths: Sequence[str] = (),
        overwrite: bool = False,
    ) -> list[Path]:
        """Copy these paths of its folder, or all that it wrote in its snapshot. Return the files.

        Unless `overwrite` is set, your own files and links in `into` are kept. Everything else is
        copied, and then a `PartialCopyError` names them.
        """
        wanted = as_selectors(paths)
        fetched = fetch(self._jobs, self._user, job_id, wanted, Path(into), overwrite=overwrite)
        if kept := fetched.kept:
            more = f" and {len(kept) - _KEPT_NAMED:,} more" if kept[_KEPT_NAMED:] else ""
            names = ", ".join(map(str, kept[:_KEPT_NAMED])) + more
            raise PartialCopyError(
                f"Kept {names}, which job {job_id} has in another version.",
                CopyResult(files=len(fetched.files), kept=tuple(map(str, kept))),
                remedy="Fetch into another folder, or pass overwrite=True to replace files.",
            )
        return fetched.files

    def kill(self, job_id: int, *, force: bool = False) -> Job:
        """A running job takes a moment to end, which `wait` waits for."""
        return self._jobs.kill(self._user, job_id, force=force)

    def kill_many(
        self, job_ids: Iterable[int] = (), *, sweeps: Iterable[int] = (), force: bool = False
    ) -> list[Job]:
        """Kill these jobs and whole sweeps in one request. If one is refused, none is killed."""
        return self._jobs.kill_many(
            self._user, job_ids=list(job_ids), sweep_ids=list(sweeps), force=force
        )

    def rerun(self, job_id: int, *, duration: Duration | None = None) -> Job:
        return self._jobs.rerun(self._user, [job_id], duration=as_duration(duration))[0]


def _values(name: str, given: str | Iterable[object]) -> tuple[str, ...]:
    if isinstance(given, str):
        return parse_values(name, given)
    return tuple(map(str, islice(given, MAX_JOBS + 1)))


def _submission(count: int | None, command: Command, options: Options) -> JobRequest:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    memory = options.get("min_memory")
    return JobRequest(
        work=command_spec(command if isinstance(command, Program) else Program(command)),
        count=count,
        nodes=options.get("nodes", 1),
        duration=as_duration(options.get("duration")),
        start=as_time(options.get("at")),
        inside=options.get("booking"),
        on=as_selectors(options.get("on")),
        exclude=as_selectors(options.get("exclude")),
        model=options.get("gpu_model"),
        min_memory_mib=None if memory is None else parse_memory(memory),
        preemptible=options.get("preemptible", False),
        parameter_servers=options.get("parameter_servers", 0),
        title=options.get("title"),
    )
