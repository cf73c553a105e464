"""Submitting, listing and killing jobs."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta

from hive.core import HiveError, InputError, format_size, plural
from hive.core.cli import note, print_json, print_line, progress, warn
from hive.reserve.cli import job_views
from hive.reserve.cli.session import opened
from hive.reserve.client.submit import hand_in
from hive.reserve.domain.job_requests import JobRequest, parse_job_reference
from hive.reserve.domain.jobs import Job

_FORECAST_S = 2.0
_ENDING_S = 20.0
_POLL_S = 0.1


def submit(wanted: JobRequest, *, as_json: bool) -> None:
    calendar, user = opened()
    with progress("Submitting"):
        receipt = hand_in(calendar.jobs, user, wanted)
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


def rerun(reference: str, duration: timedelta | None, *, failed: bool, as_json: bool) -> None:
    calendar, user = opened()
    old = [j for j in _named([reference]) if not failed or (j.finished and j.state != "succeeded")]
    if not old:
        raise InputError(f"Nothing of {reference} has ended without success.")
    with progress("Submitting"):
        jobs = calendar.jobs.rerun(user, [job.id for job in old], duration=duration)
    _confirm(jobs, as_json=as_json)


def show(references: Sequence[str], *, everything: bool, limit: int, as_json: bool) -> None:
    calendar, user = opened()
    jobs = _named(references)
    if not references:
        jobs = calendar.jobs.listing(user, everyone=everything, past=everything, limit=limit)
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


def kill(references: Sequence[str], *, force: bool, as_json: bool) -> None:
    calendar, user = opened()
    named = list(map(parse_job_reference, references))
    job_ids, sweep_ids = ([n for kind, n in named if kind == own] for own in ("job", "sweep"))
    with progress("Ending"):
        jobs = calendar.jobs.kill_many(user, job_ids=job_ids, sweep_ids=sweep_ids, force=force)
        if graces := [job.attempt.grace for job in jobs if job.attempt and not job.finished]:
            watched = calendar.watching.watcher(user)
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
    if unwatched := calendar.watching.watcher(user) is None:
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
    while not condition(job := calendar.jobs.job(user, job.id)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return job


def _named(references: Sequence[str]) -> list[Job]:
    calendar, user = opened()
    found: list[Job] = []
    for kind, number in map(parse_job_reference, references):
        is_sweep = kind == "sweep"
        found += (
            calendar.jobs.sweep(user, number) if is_sweep else [calendar.jobs.job(user, number)]
        )
    return list({job.id: job for job in found}.values())
