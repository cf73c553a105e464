"""The commands that submit, list and kill jobs."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from hive.core import HiveError, InputError, format_size, plural
from hive.core.cli import (
    Cwd,
    Env,
    Except,
    Follow,
    Json,
    On,
    Setup,
    Tail,
    new_app,
    note,
    print_json,
    print_line,
    program_from,
    progress,
    warn,
)
from hive.reserve.cli.options import (
    At,
    For,
    Memory,
    Model,
    argument,
    duration_from,
    option,
    time_from,
)
from hive.reserve.cli.session import opened
from hive.reserve.cli.views import jobs as job_views
from hive.reserve.domain.jobs import Job, JobRequest, parse_job_reference
from hive.reserve.domain.requests import parse_booking_id
from hive.reserve.domain.sweeps import parse_sweep
from hive.reserve.domain.validation import parse_memory

app = new_app()

JobId = Annotated[str, argument("ID", "The job's number.")]
JobIds = Annotated[list[str], argument("ID...", "Jobs' numbers, or sweep:3 for all of a sweep.")]


@app.command()
def submit(
    words: Annotated[
        list[str], argument("N -- COMMAND...", "How many GPUs, and what to run on them.")
    ],
    duration: For = None,
    at: At = None,
    inside: Annotated[
        str | None, option("--in", "BOOKING", "Run in this booking of yours; N may be left out.")
    ] = None,
    nodes: Annotated[int, option("--nodes", "COUNT", "Run on N GPUs of each of so many.")] = 1,
    servers: Annotated[
        int, option("--parameter-servers", "COUNT", "More ranks, as TensorFlow's ps tasks.")
    ] = 0,
    preemptible: Annotated[
        bool, option("--preemptible", None, "Borrow gaps too, and yield to bookings.")
    ] = False,
    each: Annotated[
        list[str] | None,
        option("--each", "NAME=VALUES", "A job for each of lr=1e-3,1e-4 or seed=0..9, as {NAME}."),
    ] = None,
    max_running: Annotated[
        int | None, option("--max-running", "COUNT", "Run at most so many of the sweep at once.")
    ] = None,
    model: Model = None,
    min_memory: Memory = None,
    on: On = None,
    exclude: Except = None,
    title: Annotated[str | None, option("--title", "TEXT", "What it is for.")] = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    as_json: Json = False,
) -> None:
    """Queue a job, which runs as soon as GPUs are free.

    It runs in this folder, or in a snapshot of it as it is now if the nodes do not share it.
    `hive reserve serve` starts it, and it is ended when the time of --for is up.

    Example: hive reserve submit 2 --for 4h -- python train.py
    """

    from hive.reserve.client.submit import command_spec

    count = int(words.pop(0)) if re.fullmatch(r"[0-9]{1,9}", words[0]) else None
    if at and words and re.fullmatch(r"[0-9][0-9:]*([ap]m)?", words[0].lower()):
        raise InputError(f"'{words[0]}' would be the program.", remedy='Quote a time: "fri 9:00".')
    wanted = JobRequest(
        work=command_spec(program_from(words, env=env, cwd=cwd, setup=setup)),
        count=count,
        nodes=nodes,
        duration=duration_from(duration),
        start=time_from(at),
        inside=None if inside is None else parse_booking_id(inside),
        on=tuple(on or ()),
        exclude=tuple(exclude or ()),
        model=model,
        min_memory_mib=None if min_memory is None else parse_memory(min_memory),
        preemptible=preemptible,
        parameter_servers=servers,
        each=parse_sweep(each or ()),
        max_running=max_running,
        title=title,
    )
    _submit(wanted, as_json=as_json)


@app.command("jobs")
def list_jobs(
    ids: Annotated[list[str] | None, argument("[ID]...", "Only these, or sweep:3.")] = None,
    everything: Annotated[
        bool, option("--all -a", None, "Everyone's, and those that ended over a day ago.")
    ] = False,
    limit: Annotated[
        int, option("--limit", "COUNT", "Of those that have ended, the newest so many.")
    ] = 1000,
    as_json: Json = False,
) -> None:
    """List your jobs, with when each is expected to start.

    Example: hive reserve jobs --all
    """

    _show(ids or [], everything=everything, limit=limit, as_json=as_json)


@app.command()
def logs(
    job: JobId,
    follow: Follow = False,
    tail: Tail = None,
    attempt: Annotated[
        int | None, option("--attempt", "NUMBER", "Of an earlier attempt, counted from 1.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what a job has printed.

    Example: hive reserve logs -f 7
    """
    from hive.reserve.cli import job_output

    if follow and attempt is not None:
        raise InputError("--follow goes on from the last attempt.", remedy="Leave out --attempt.")
    job_output.logs(job, follow=follow, tail=tail, attempt=attempt, as_json=as_json)


@app.command()
def get(
    job: JobId,
    paths: Annotated[
        list[str] | None, argument("[PATH]...", "In its folder. By default all that it wrote.")
    ] = None,
    into: Annotated[
        Path | None, option("--output -o", "DIR", "Where to. By default job-ID.")
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace your own files and links that are in the way.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Copy a job's results here.

    Nothing is saved until all of a node's results have arrived. A file of yours that differs is
    kept and named, and the exit status is then 1.

    Example: hive reserve get 7 checkpoints -o results
    """
    from hive.reserve.cli import job_output

    job_output.get(job, paths or [], into, overwrite=overwrite, as_json=as_json)


@app.command()
def kill(
    ids: JobIds,
    force: Annotated[
        bool, option("--force", None, "If its node does not answer, give it up as lost.")
    ] = False,
    as_json: Json = False,
) -> None:
    """End jobs, or take them out of the queue.

    Example: hive reserve kill 7 sweep:3
    """

    kill_jobs(ids, force=force, as_json=as_json)


@app.command()
def rerun(
    job: Annotated[str, argument("ID", "A job's number, or sweep:3.")],
    duration: For = None,
    failed: Annotated[
        bool, option("--failed", None, "Only those that ended without success.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Queue a job again, with the same command and snapshot.

    Example: hive reserve rerun sweep:3 --failed
    """

    _rerun(job, duration_from(duration), failed=failed, as_json=as_json)


_FORECAST_S = 2.0
_ENDING_S = 20.0
_POLL_S = 0.1


def _submit(wanted: JobRequest, *, as_json: bool) -> None:
    from hive.reserve.client.submit import submit_job

    calendar, user = opened()
    with progress("Submitting"):
        receipt = submit_job(calendar.jobs, user, wanted)
    first = receipt.jobs[0]
    if snapshot := receipt.snapshot:
        size = f"{plural(len(snapshot.files), 'file')}, {format_size(snapshot.size)}"
        note(f"It runs in a snapshot of this folder ({size}).")
        if snapshot.left_out_notice:
            note(snapshot.left_out_notice)
    elif first.definition.work.cwd is None:
        note("Your home folder is never uploaded, so it runs in the one on its node.")
    work = wanted.work
    elsewhere = str([work.setup, work.cwd, *work.env.values()])
    unused = [n for n in wanted.each if n not in str(work.command) and f"{{{n}}}" not in elsewhere]
    if unused:
        note(f"The command has no {{{unused[0]}}}, so it gets that only as a variable.")
    _confirm(receipt.jobs, as_json=as_json)


def _rerun(reference: str, duration: timedelta | None, *, failed: bool, as_json: bool) -> None:
    calendar, user = opened()
    old = [j for j in _named([reference]) if not failed or (j.finished and j.state != "succeeded")]
    if not old:
        raise InputError(f"Nothing of {reference} has ended without success.")
    with progress("Submitting"):
        jobs = calendar.jobs.rerun(user, [job.id for job in old], duration=duration)
    _confirm(jobs, as_json=as_json)


def _show(references: Sequence[str], *, everything: bool, limit: int, as_json: bool) -> None:
    calendar, user = opened()
    jobs = _named(references)
    if not references:
        jobs = calendar.jobs.list(user, everyone=everything, past=everything, limit=limit)
    if as_json:
        print_json([job_views.document(job) for job in jobs])
    elif references:
        job_views.print_jobs(jobs)
    elif jobs:
        job_views.print_folded(jobs)
    else:
        whose = "There are no jobs." if everything else "You have no recent jobs."
        note(f"{whose} Queue one with `hive reserve submit 1 --for 4h -- COMMAND`.")
    if not all(job.finished for job in jobs):
        warn_if_unwatched("no job starts, and these states may be out of date")


def kill_jobs(references: Sequence[str], *, force: bool, as_json: bool) -> None:
    calendar, user = opened()
    named = list(map(parse_job_reference, references))
    job_ids, sweep_ids = ([n for kind, n in named if kind == own] for own in ("job", "sweep"))
    with progress("Ending"):
        jobs = calendar.jobs.kill_many(user, job_ids=job_ids, sweep_ids=sweep_ids, force=force)
        if graces := [job.attempt.grace for job in jobs if job.attempt and not job.finished]:
            watched = calendar.watcher.get(user)
            deadline = time.monotonic() + (
                _ENDING_S + max(graces).total_seconds() if watched else 0
            )
            jobs = [j if j.finished else _once(j, lambda job: job.finished, deadline) for j in jobs]
    if left := [str(job.id) for job in jobs if not job.finished]:
        raise HiveError(
            f"Job {', '.join(left)} has not ended yet, and is ended when its node answers.",
            remedy="--force gives it up as lost.",
        )
    if as_json:
        print_json([job_views.document(job) for job in jobs])
    elif len(jobs) == 1:
        print_line(f"Job {jobs[0].id}: {job_views.outcome(jobs[0])}")
    else:
        counts = Counter(job.state for job in jobs).items()
        print_line(f"{len(jobs)} jobs: {', '.join(f'{n} {state}' for state, n in counts)}")


def warn_if_unwatched(consequence: str) -> bool:
    calendar, user = opened()
    if unwatched := calendar.watcher.get(user) is None:
        warn(f"No watcher is running, so {consequence}. Start one with `hive reserve serve`.")
    return unwatched


def _confirm(jobs: list[Job], *, as_json: bool) -> None:
    first, sweep = jobs[0], jobs[0].sweep
    unwatched = warn_if_unwatched("no job starts")
    if as_json:
        documents = [job_views.document(job) for job in jobs]
        print_json(documents if sweep else documents[0])
        return
    if not unwatched:
        first = _once(first, _is_planned, time.monotonic() + _FORECAST_S)
    what = f"job:{first.id}"
    if sweep:
        what = f"{plural(len(jobs), 'job')} as sweep:{sweep}, starting with {what}"
    print_line(f"Queued {what}")
    if outlook := job_views.outlook(first):
        note(outlook)
    note(f"Next: `hive reserve logs -f {first.id}` and `hive reserve jobs`.")


def _is_planned(job: Job) -> bool:
    return job.state != "queued" or bool(job.expected_start or job.reason)


def _once(job: Job, condition: Callable[[Job], bool], deadline: float) -> Job:
    """The job when the condition holds, or at the deadline."""
    calendar, user = opened()
    while not condition(job := calendar.jobs.get(user, job.id)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return job


def _named(references: Sequence[str]) -> list[Job]:
    calendar, user = opened()
    found: list[Job] = []
    for kind, number in map(parse_job_reference, references):
        is_sweep = kind == "sweep"
        found += (
            calendar.jobs.sweep(user, number) if is_sweep else [calendar.jobs.get(user, number)]
        )
    return list({job.id: job for job in found}.values())
