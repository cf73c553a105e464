"""The library's access to the job queue: `connect().jobs`."""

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

_MAX_NAMES_SHOWN = 10


class Options(TypedDict, total=False):
    """The keyword options of `Queue.submit` and `Queue.sweep`.

    Attributes:
        duration: The job's time limit.
        at: The earliest time at which it may start.
        booking: The id of one of your bookings to run it in.
        nodes: The number of nodes. The job gets `count` GPUs on each.
        parameter_servers: The number of parameter servers for a TensorFlow job.
        preemptible: Whether it may be stopped and queued again when its GPUs are needed.
        on: Selectors of the nodes or GPUs that it may use.
        exclude: Selectors of the nodes or GPUs that it must not use.
        gpu_model: The GPU model, such as `"a100"`.
        min_memory: The least memory of each GPU, such as `"40G"` or a number of MiB.
        title: What the job is for.
    """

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
    """Submits and manages jobs as one user. Get it from `Client.jobs`.

    Every method raises `HiveError` if the calendar or its server cannot be reached.

    Args:
        jobs: The calendar's calls for jobs.
        user: The user to act as.
    """

    def __init__(self, jobs: Jobs, user: str) -> None:
        self._jobs, self._user = jobs, user

    def submit(self, count: int | None, command: Command, **options: Unpack[Options]) -> Job:
        """Queue a job that runs in the current folder, or in a snapshot of it.

        Args:
            count: The number of GPUs on each node, or None for all the GPUs of `booking`.
            command: A shell line, a list of words, or a `Program` with `env`, `cwd` and `setup`.
            **options: `duration`, `at`, `nodes`, `on`, `exclude`, `gpu_model`, `min_memory` and
                `title`, as for `Client.book`, and `booking`, `preemptible` and `parameter_servers`.

        Returns:
            The queued job.

        Raises:
            InputError: An argument is invalid.
            RefusedError: A rule forbids the job, or it can never fit.
            TypeError: An option is unknown.
        """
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
        """Queue one job for each combination of values.

        Args:
            count: The number of GPUs on each node, for each job.
            command: The command, in which each `{name}` is replaced by a value.
            each: The values for each name, as an iterable or as text in the form that `--each`
                takes.
            max_running: The most jobs of the sweep that may run at once.
            **options: The same options as for `submit`.

        Returns:
            The queued jobs. If any is refused, none is queued.

        Raises:
            InputError: An argument is invalid, or there are no values or too many.
            RefusedError: A rule forbids the jobs, or they can never fit.
            TypeError: An option is unknown.
        """
        if not each:
            raise InputError("A sweep needs values.", remedy="Pass each={'seed': range(10)}.")
        values = {name: _values(name, choices) for name, choices in each.items()}
        request = replace(
            _submission(count, command, options), each=values, max_running=max_running
        )
        return submit_job(self._jobs, self._user, request).jobs

    def job(self, job_id: int) -> Job:
        """Look up any user's job.

        Args:
            job_id: The job's id.

        Returns:
            The job as it is at this moment. Only its user and the admins see its command.

        Raises:
            InputError: There is no such job.
        """
        return self._jobs.get(self._user, job_id)

    def recent(self, *, everyone: bool = False, past: bool = False) -> list[Job]:
        """List the unfinished jobs, and those that ended within the last day.

        Args:
            everyone: Whether to include other users' jobs.
            past: Whether to include the last 1,000 jobs that ended, however long ago.

        Returns:
            The jobs as they are at this moment.
        """
        return self._jobs.list(self._user, everyone=everyone, past=past)

    def wait(self, job_id: int, *, timeout: Duration | None = None) -> Job:
        """Wait until a job has ended, whether or not it succeeded.

        Args:
            job_id: The job's id.
            timeout: The longest time to wait. By default there is no limit.

        Returns:
            The ended job.

        Raises:
            InputError: There is no such job.
            TimedOutError: The timeout has passed. The job itself is not affected.
        """
        timeout_s = float("inf") if timeout is None else parse_duration(timeout).total_seconds()
        deadline = time.monotonic() + timeout_s
        while not (job := self.job(job_id)).finished:
            if time.monotonic() >= deadline:
                raise TimedOutError(f"Job {job_id} is still {job.state}.", remedy=job.reason)
            time.sleep(POLL_S)
        return job

    def log(self, job_id: int, *, rank: int = 0, tail: int | None = None) -> str:
        """Read what one rank of a job's last attempt has printed so far.

        Args:
            job_id: The job's id.
            rank: The rank whose output to read.
            tail: The number of lines to read from the end. By default all are read.

        Returns:
            The output, with any invalid UTF-8 replaced.

        Raises:
            InputError: There is no such job or rank, or the job has not started.
            RefusedError: The job is someone else's, and you are not an admin.
            NodeError: The rank's node cannot be reached.
        """
        return "".join(self.stream_log(job_id, rank=rank, tail=tail))

    def stream_log(self, job_id: int, *, rank: int = 0, tail: int | None = None) -> Iterator[str]:
        """Read the same text as `log` in chunks, so that it need not fit in memory.

        The errors of `log` are raised during the iteration.

        Args:
            job_id: The job's id.
            rank: The rank whose output to read.
            tail: The number of lines to read from the end. By default all are read.

        Returns:
            An iterator over the chunks. It ends with what has been printed so far.
        """

        def chunks() -> Iterator[bytes]:
            yield (chunk := self._jobs.log(self._user, job_id, rank=rank, tail=tail)).data
            while chunk.more:
                chunk = self._jobs.log(self._user, job_id, rank=rank, offset=chunk.offset)
                yield chunk.data

        return codecs.iterdecode(chunks(), "utf-8", "replace")

    def fetch(
        self,
        job_id: int,
        into: str | os.PathLike[str],
        *,
        paths: Sequence[str] = (),
        overwrite: bool = False,
    ) -> list[Path]:
        """Copy a job's results into a local folder.

        Args:
            job_id: The job's id.
            into: The folder to copy into. With several nodes, each gets a subfolder.
            paths: Paths in the job's folder. The default is all that the job wrote in its snapshot.
            overwrite: Whether to replace your own files and links in `into` that differ.

        Returns:
            The paths of the copied files.

        Raises:
            InputError: There is no such job, or it has not started.
            RefusedError: You may not read this job's results.
            NodeError: None of the job's nodes can be reached.
            PartialCopyError: Some of your files were kept, or some nodes failed. Everything else
                was copied.
        """
        selected = as_selectors(paths)
        fetched = fetch(self._jobs, self._user, job_id, selected, Path(into), overwrite=overwrite)
        if kept := fetched.kept:
            more = f" and {len(kept) - _MAX_NAMES_SHOWN:,} more" if kept[_MAX_NAMES_SHOWN:] else ""
            names = ", ".join(map(str, kept[:_MAX_NAMES_SHOWN])) + more
            raise PartialCopyError(
                f"Kept {names}, which job {job_id} has in another version.",
                CopyResult(files=len(fetched.files), kept=tuple(map(str, kept))),
                remedy="Fetch into another folder, or pass overwrite=True to replace files.",
            )
        return fetched.files

    def kill(self, job_id: int, *, force: bool = False) -> Job:
        """End a job, or take it out of the queue.

        Args:
            job_id: The job's id.
            force: Whether to end it without waiting for its nodes to confirm.

        Returns:
            The job. A running one takes a moment to end, which `wait` can wait for.

        Raises:
            InputError: There is no such job.
            RefusedError: The job is someone else's, and you are not an admin.
        """
        return self._jobs.kill(self._user, job_id, force=force)

    def kill_many(
        self, job_ids: Iterable[int] = (), *, sweeps: Iterable[int] = (), force: bool = False
    ) -> list[Job]:
        """End several jobs and whole sweeps in one request. If one is refused, none is ended.

        Args:
            job_ids: The ids of the jobs.
            sweeps: The ids of the sweeps.
            force: Whether to end the jobs without waiting for their nodes to confirm.

        Returns:
            The jobs. Running ones take a moment to end.

        Raises:
            InputError: One of the jobs or sweeps does not exist.
            RefusedError: A job is someone else's, and you are not an admin.
        """
        return self._jobs.kill_many(
            self._user, job_ids=list(job_ids), sweep_ids=list(sweeps), force=force
        )

    def rerun(self, job_id: int, *, duration: Duration | None = None) -> Job:
        """Queue a new job with the same command, folder and options as an earlier one.

        Args:
            job_id: The earlier job's id.
            duration: Another time limit. The default is the earlier job's.

        Returns:
            The new job.

        Raises:
            InputError: There is no such job.
            HiveError: The job cannot be run again, as when a rule forbids it or its snapshot has
                expired.
        """
        return self._jobs.rerun(self._user, [job_id], duration=as_duration(duration))[0]


def _values(name: str, choices: str | Iterable[object]) -> tuple[str, ...]:
    if isinstance(choices, str):
        return parse_values(name, choices)
    return tuple(map(str, islice(choices, MAX_JOBS + 1)))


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
