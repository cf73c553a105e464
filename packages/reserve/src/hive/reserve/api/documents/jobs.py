"""The JSON shapes of a job, its attempts and their ranks."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from typing_extensions import TypedDict

from hive.reserve.api.documents import from_keys, seconds
from hive.reserve.domain.jobs import Attempt, Job, JobSpec, JobState, Phase, Place, Stop


class RankDocument(TypedDict):
    """Where one rank of a job runs."""

    node: str
    node_id: str
    devices: tuple[str, ...]
    """The ids of its GPUs. A parameter server has none."""
    simulated: bool
    login: str | None
    """The rank runs under this Unix account. Null stands for the node's own login."""


class AttemptDocument(TypedDict):
    """One try at running a job."""

    run: str
    """The id of its run, as in `run:ID`."""
    phase: Phase
    """No node has been told to start while it is `preparing`. Any may have while `starting`."""
    stop: Stop | None
    """If hive is stopping the attempt or has stopped it, this says why."""
    selector: str
    """This selector names its GPUs."""
    ranks: list[RankDocument]
    started_at: datetime
    deadline: datetime
    """The attempt is killed if it still runs at this time."""
    grace_s: float
    """The seconds between SIGTERM and SIGKILL when the attempt is ended."""
    booked_until: datetime
    """The end of the attempt's booking when the queue last checked."""
    timer_end: datetime | None
    """The timers on its nodes are known to stop it at this time, even if they are cut off."""


def _attempt(attempt: Attempt) -> AttemptDocument:
    return {
        "run": attempt.run,
        "phase": attempt.phase,
        "stop": attempt.stop,
        "selector": attempt.gpus,
        "ranks": [
            {
                "node": place.node,
                "node_id": place.node_id,
                "devices": place.devices,
                "simulated": attempt.simulated,
                "login": place.login,
            }
            for place in attempt.places
        ],
        "started_at": attempt.started_at,
        "deadline": attempt.deadline,
        "grace_s": attempt.grace.total_seconds(),
        "booked_until": attempt.held_until,
        "timer_end": attempt.armed_for,
    }


def _read_attempt(document: AttemptDocument) -> Attempt:
    return from_keys(
        Attempt,
        document,
        places=tuple(from_keys(Place, rank) for rank in document["ranks"]),
        gpus=document["selector"],
        simulated=any(rank["simulated"] for rank in document["ranks"]),
        limit=document["deadline"],  # Only the scheduler tells the two apart.
        held_until=document["booked_until"],
        armed_for=document["timer_end"],
        grace=timedelta(seconds=document["grace_s"]),
    )


class JobDocument(TypedDict):
    """A program in the queue. Only its user and the admins see what it runs, and where."""

    id: int
    user: str
    state: JobState
    exit_code: int | None
    reason: str | None
    """This says why the job waits or what ended it, if its state does not tell."""
    title: str | None
    command: str | None
    cwd: str | None
    sweep: int | None
    values: Mapping[str, str] | None
    """The job's own values of its sweep's variables."""
    gpus: int
    """The job needs this many GPUs on each node."""
    nodes: int
    duration_s: float | None
    preemptible: bool
    submitted_at: datetime
    queued_at: datetime
    expected_start: datetime | None
    started_at: datetime | None
    deadline: datetime | None
    ended_at: datetime | None
    booking: int | None
    """The job runs in this booking, which its user named or the queue made."""
    attempts: int
    """The number of attempts so far. `history` lists them."""
    run: str | None
    ranks: list[RankDocument]
    """The ranks of the attempt that is running, or that ended the job."""
    simulated: bool | None
    history: list[AttemptDocument]
    """All the job's attempts, oldest first."""
    submission: int
    folder: str
    """The job's snapshot is unpacked in this folder, which is relative to the home folder."""
    definition: JobSpec
    """The options of its submission. Only its user gets `work.env`, and over HTTP."""


def job_document(job: Job, *, with_env: bool = False) -> JobDocument:
    """Return the document of a job, from which the service has removed what is private.

    Environment variables often hold secrets, and a command's output often ends up in a log. They
    are therefore left out unless `with_env` is set.
    """
    definition, attempt, command = job.definition, job.attempt, job.command
    if definition.work.env and not with_env:
        definition = replace(definition, work=replace(definition.work, env={}))
    history = [_attempt(past) for past in job.attempts]
    return {
        "id": job.id,
        "user": job.user,
        "state": job.state,
        "exit_code": job.exit_code,
        "reason": job.reason,
        "title": job.title,
        "command": command or None,
        "cwd": job.cwd if command else None,
        "sweep": job.sweep,
        "values": job.values if command else None,
        "gpus": definition.count,
        "nodes": definition.nodes,
        "duration_s": seconds(definition.duration),
        "preemptible": definition.preemptible,
        "submitted_at": job.submitted_at,
        "queued_at": job.queued_at,
        "expected_start": job.expected_start,
        "started_at": job.started_at,
        "deadline": attempt.deadline if attempt else None,
        "ended_at": job.ended_at,
        "booking": definition.inside or job.booking,
        "attempts": len(history),
        "run": attempt.run if attempt else None,
        "ranks": history[-1]["ranks"] if attempt else [],
        "simulated": attempt.simulated if attempt else None,
        "history": history,
        "submission": job.submission,
        "folder": job.folder,
        "definition": definition,
    }


def read_job(document: JobDocument) -> Job:
    """Return the job that a server's document describes."""
    # A job belongs to a sweep only if it has values, so hidden ones need a placeholder.
    hidden_values = {"(hidden)": ""} if document["sweep"] else {}
    return from_keys(
        Job,
        document,
        values=document["values"] or hidden_values,
        booking=None if document["definition"].inside else document["booking"],
        attempts=tuple(map(_read_attempt, document["history"])),
    )
