"""The commands that submit, list, inspect, kill and rerun jobs."""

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
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.jobs import job_document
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
JobIds = Annotated[
    list[str], argument("ID...", "The jobs' numbers. Write sweep:3 for every job of that sweep.")
]


@app.command()
def submit(
    words: Annotated[
        list[str],
        argument("N -- COMMAND...", "The number of GPUs, and the command to run on them."),
    ],
    duration: For = None,
    at: At = None,
    inside: Annotated[
        str | None,
        option("--in", "BOOKING", "Run the job in this booking of yours. N may then be left out."),
    ] = None,
    nodes: Annotated[
        int, option("--nodes", "COUNT", "The number of nodes. The job gets N GPUs on each.")
    ] = 1,
    servers: Annotated[
        int,
        option(
            "--parameter-servers",
            "COUNT",
            "The number of extra ranks to start as TensorFlow parameter servers.",
        ),
    ] = 0,
    preemptible: Annotated[
        bool,
        option(
            "--preemptible",
            None,
            "Let the job run in gaps between bookings, and stop when one needs its GPUs.",
        ),
    ] = False,
    sweep_values: Annotated[
        list[str] | None,
        option(
            "--each",
            "NAME=VALUES",
            "Queue one job for each value, as in lr=1e-3,1e-4 or seed=0..9. The value replaces "
            "{NAME} in the command.",
        ),
    ] = None,
    max_running: Annotated[
        int | None,
        option("--max-running", "COUNT", "The most jobs of the sweep that may run at once."),
    ] = None,
    model: Model = None,
    min_memory: Memory = None,
    on: On = None,
    exclude: Except = None,
    title: Annotated[
        str | None, option("--title", "TEXT", "A short title that says what the job is for.")
    ] = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    as_json: Json = False,
) -> None:
    """Queue a job, which runs as soon as GPUs are free.

    The job runs in this folder. If the nodes do not share the folder, it runs in a snapshot that is
    taken now. `hive reserve serve` starts the job, and ends it when the time given with --for is
    up.

    Example: hive reserve submit 2 --for 4h -- python train.py
    """
    from hive.reserve.client.submit import command_spec

    count = int(words.pop(0)) if re.fullmatch(r"[0-9]{1,9}", words[0]) else None
    if at and words and re.fullmatch(r"[0-9][0-9:]*([ap]m)?", words[0].lower()):
        raise InputError(
            f"'{words[0]}' would be run as the program.",
            remedy='Put quotes around a time that has a space, as in "fri 9:00".',
        )
    request = JobRequest(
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
        each=parse_sweep(sweep_values or ()),
        max_running=max_running,
        title=title,
    )
    _submit(request, as_json=as_json)


@app.command("jobs")
def list_jobs(
    ids: Annotated[
        list[str] | None, argument("[ID]...", "List only these jobs, or a sweep such as sweep:3.")
    ] = None,
    everything: Annotated[
        bool,
        option("--all -a", None, "Include everyone's jobs, and those that ended over a day ago."),
    ] = False,
    limit: Annotated[
        int, option("--limit", "COUNT", "The most ended jobs to list. The newest are shown.")
    ] = 1000,
    as_json: Json = False,
) -> None:
    """List your jobs, with when each is expected to start.

    Example: hive reserve jobs --all
    """
    _list_jobs(ids or [], everything=everything, limit=limit, as_json=as_json)


@app.command()
def logs(
    job: JobId,
    follow: Follow = False,
    tail: Tail = None,
    attempt: Annotated[
        int | None,
        option("--attempt", "NUMBER", "Show the output of this attempt. The first is 1."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what a job has printed.

    Example: hive reserve logs -f 7
    """
    from hive.reserve.cli import job_output

    if follow and attempt is not None:
        raise InputError(
            "--follow always starts from the last attempt.", remedy="Leave out --attempt."
        )
    job_output.logs(job, follow=follow, tail=tail, attempt=attempt, as_json=as_json)


@app.command()
def get(
    job: JobId,
    paths: Annotated[
        list[str] | None,
        argument(
            "[PATH]...", "Paths in the job's folder. The default is everything that the job wrote."
        ),
    ] = None,
    into: Annotated[
        Path | None, option("--output -o", "DIR", "The folder to copy into. The default is job-ID.")
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace your own files and links that are in the way.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Download a job's results to this machine.

    Nothing is saved until all of a node's results have arrived. If a local file differs from the
    job's, it is kept and reported, and the exit status is 1.

    Example: hive reserve get 7 checkpoints -o results
    """
    from hive.reserve.cli import job_output

    job_output.get(job, paths or [], into, overwrite=overwrite, as_json=as_json)


@app.command()
def kill(
    ids: JobIds,
    force: Annotated[
        bool, option("--force", None, "Mark a job as lost if its node does not answer.")
    ] = False,
    as_json: Json = False,
) -> None:
    """End jobs, or take them out of the queue.

    Example: hive reserve kill 7 sweep:3
    """
    kill_jobs(ids, force=force, as_json=as_json)


@app.command()
def rerun(
    job: Annotated[str, argument("ID", "The job's number, or a sweep such as sweep:3.")],
    duration: For = None,
    failed: Annotated[
        bool, option("--failed", None, "Rerun only the jobs that ended without success.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Queue a job again, with the same command and snapshot.

    Example: hive reserve rerun sweep:3 --failed
    """
    _rerun(job, duration_from(duration), failed=failed, as_json=as_json)


_FORECAST_TIMEOUT_S = 2.0
_KILL_TIMEOUT_S = 20.0
_POLL_S = 0.1


def _submit(request: JobRequest, *, as_json: bool) -> None:
    from hive.reserve.client.submit import submit_job

    calendar, user = opened()
    with progress("Submitting"):
        receipt = submit_job(calendar.jobs, user, request)
    first = receipt.jobs[0]
    if snapshot := receipt.snapshot:
        size = f"{plural(len(snapshot.files), 'file')}, {format_size(snapshot.size)}"
        note(f"The job runs in a snapshot of this folder ({size}).")
        if snapshot.left_out_notice:
            note(snapshot.left_out_notice)
    elif first.definition.work.cwd is None:
        note("Your home folder is never uploaded, so the job runs in your home folder on its node.")
    work = request.work
    elsewhere = str([work.setup, work.cwd, *work.env.values()])
    unused = [n for n in request.each if n not in str(work.command) and f"{{{n}}}" not in elsewhere]
    if unused:
        note(
            f"The command has no {{{unused[0]}}}, so the job gets that value only "
            "as an environment variable."
        )
    _report_queued(receipt.jobs, as_json=as_json)


def _rerun(reference: str, duration: timedelta | None, *, failed: bool, as_json: bool) -> None:
    calendar, user = opened()
    old = [
        j
        for j in _resolve_jobs([reference])
        if not failed or (j.finished and j.state != "succeeded")
    ]
    if not old:
        raise InputError(f"No job in {reference} has ended without success.")
    with progress("Submitting"):
        jobs = calendar.jobs.rerun(user, [job.id for job in old], duration=duration)
    _report_queued(jobs, as_json=as_json)


def _list_jobs(references: Sequence[str], *, everything: bool, limit: int, as_json: bool) -> None:
    calendar, user = opened()
    jobs = _resolve_jobs(references)
    if not references:
        jobs = calendar.jobs.list(user, everyone=everything, past=everything, limit=limit)
    if as_json:
        print_json(for_cli([job_document(job) for job in jobs]))
    elif references:
        job_views.print_jobs(jobs)
    elif jobs:
        job_views.print_folded(jobs)
    else:
        message = "There are no jobs." if everything else "You have no recent jobs."
        note(f"{message} Queue one with `hive reserve submit 1 --for 4h -- COMMAND`.")
    if not all(job.finished for job in jobs):
        warn_if_unwatched("no job starts, and these states may be out of date")


def kill_jobs(references: Sequence[str], *, force: bool, as_json: bool) -> None:
    """Kill the named jobs and sweeps, wait for them to end, and print their states."""
    calendar, user = opened()
    named = list(map(parse_job_reference, references))
    job_ids, sweep_ids = (
        [n for kind, n in named if kind == wanted_kind] for wanted_kind in ("job", "sweep")
    )
    with progress("Ending"):
        jobs = calendar.jobs.kill_many(user, job_ids=job_ids, sweep_ids=sweep_ids, force=force)
        if graces := [job.attempt.grace for job in jobs if job.attempt and not job.finished]:
            watched = calendar.watcher.get(user)
            deadline = time.monotonic() + (
                _KILL_TIMEOUT_S + max(graces).total_seconds() if watched else 0
            )
            jobs = [
                j if j.finished else _wait_until(j, lambda job: job.finished, deadline)
                for j in jobs
            ]
    if unfinished := [str(job.id) for job in jobs if not job.finished]:
        raise HiveError(
            f"Job {', '.join(unfinished)} has not ended yet, and is ended when its node answers.",
            remedy="Add --force to mark it as lost.",
        )
    if as_json:
        print_json(for_cli([job_document(job) for job in jobs]))
    elif len(jobs) == 1:
        print_line(f"Job {jobs[0].id}: {job_views.outcome(jobs[0])}")
    else:
        counts = Counter(job.state for job in jobs).items()
        print_line(f"{len(jobs)} jobs: {', '.join(f'{n} {state}' for state, n in counts)}")


def warn_if_unwatched(consequence: str) -> bool:
    """Warn of `consequence` if no watcher is running, and return whether it warned."""
    calendar, user = opened()
    if unwatched := calendar.watcher.get(user) is None:
        warn(f"No watcher is running, so {consequence}. Start one with `hive reserve serve`.")
    return unwatched


def _report_queued(jobs: list[Job], *, as_json: bool) -> None:
    first, sweep = jobs[0], jobs[0].sweep
    unwatched = warn_if_unwatched("no job starts")
    if as_json:
        documents = for_cli([job_document(job) for job in jobs])
        print_json(documents if sweep else documents[0])
        return
    if not unwatched:
        first = _wait_until(first, _is_planned, time.monotonic() + _FORECAST_TIMEOUT_S)
    queued = f"job:{first.id}"
    if sweep:
        queued = f"{plural(len(jobs), 'job')} as sweep:{sweep}, starting with {queued}"
    print_line(f"Queued {queued}")
    if outlook := job_views.outlook(first):
        note(outlook)
    note(f"Next: `hive reserve logs -f {first.id}` and `hive reserve jobs`.")


def _is_planned(job: Job) -> bool:
    return job.state != "queued" or bool(job.expected_start or job.reason)


def _wait_until(job: Job, condition: Callable[[Job], bool], deadline: float) -> Job:
    """Poll a job until the condition holds or the deadline passes, and return it."""
    calendar, user = opened()
    while not condition(job := calendar.jobs.get(user, job.id)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return job


def _resolve_jobs(references: Sequence[str]) -> list[Job]:
    calendar, user = opened()
    jobs: list[Job] = []
    for kind, number in map(parse_job_reference, references):
        is_sweep = kind == "sweep"
        jobs += calendar.jobs.sweep(user, number) if is_sweep else [calendar.jobs.get(user, number)]
    return list({job.id: job for job in jobs}.values())
