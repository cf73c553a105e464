"""Formats jobs as a table and as sentences."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from hive.core import format_duration, format_time, shorten
from hive.core.cli import note, print_table
from hive.reserve.cli.views.sentences import brief_time
from hive.reserve.domain.jobs import Job

_LONGEST_COMMAND = 60
_MAX_REMARKS = 10
_SHOWN_OF_A_SWEEP = 10


def print_folded(jobs: Sequence[Job]) -> None:
    """Print the table of jobs, abridging large sweeps.

    For each state of a large sweep, it shows the last jobs that ended or the first that are queued.
    """
    ids_by_group = defaultdict(list)
    for job in jobs:
        if job.sweep and job.state != "running":
            ids_by_group[job.sweep, job.state].append(job.id)
    hidden = {
        key: ids[_SHOWN_OF_A_SWEEP:] if key[1] == "queued" else ids[:-_SHOWN_OF_A_SWEEP]
        for key, ids in ids_by_group.items()
        if len(ids) > 2 * _SHOWN_OF_A_SWEEP
    }
    left_out = set[int]().union(*hidden.values())
    print_jobs([job for job in jobs if job.id not in left_out])
    for (sweep, state), ids in hidden.items():
        note(f"`hive reserve jobs sweep:{sweep}` shows {len(ids):,} more: {state}.")


def print_jobs(jobs: Sequence[Job]) -> None:
    """Print a table of jobs, followed by the reasons that are recorded for their states."""
    now = datetime.now(UTC)
    columns = ["ID", "SWEEP", "USER", "STATE", "GPUS", "START", "END", "WHAT"]
    rows = [
        [job.id, job.sweep, job.user, outcome(job), _gpus(job), *_times(job, now), _summary(job)]
        for job in jobs
    ]
    shown = [n for n, name in enumerate(columns) if name != "SWEEP" or any(j.sweep for j in jobs)]
    print_table(
        [columns[n] for n in shown], ([row[n] for n in shown] for row in rows), right=["ID"]
    )
    remarks: dict[str, list[int]] = {}
    for job in reversed(jobs):
        if job.reason:
            remarks.setdefault(job.reason, []).insert(0, job.id)
    for reason, ids in list(remarks.items())[:_MAX_REMARKS][::-1]:
        more = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
        note(f"Job {ids[0]}{more}: {reason}")


def outcome(job: Job) -> str:
    """Return a job's state, with its exit code if it failed."""
    return f"failed ({job.exit_code})" if job.state == "failed" else job.state


def outlook(job: Job) -> str:
    """Describe where an unfinished job runs or when it should start, as far as is known."""
    forecast = None
    if job.attempt and not job.finished:
        forecast = f"It runs on {_gpus(job)}, until {format_time(job.attempt.deadline)} at most."
    elif job.expected_start:
        forecast = f"It is expected to start at {format_time(job.expected_start)}."
    return " ".join(filter(None, [job.reason, forecast]))


def _gpus(job: Job) -> str:
    if job.attempt:
        return job.attempt.gpus + (" (simulated)" if job.attempt.simulated else "")
    definition = job.definition
    return str(definition.count) + (f" on {definition.nodes} nodes" if definition.nodes > 1 else "")


def _times(job: Job, now: datetime) -> tuple[str | None, str | None]:
    def brief(moment: datetime | None, prefix: str = "") -> str | None:
        return prefix + brief_time(moment, now) if moment else None

    if job.finished:
        return brief(job.started_at), brief(job.ended_at)
    if job.attempt:
        return brief(job.started_at), brief(job.attempt.deadline, "by ")
    duration = job.definition.duration
    return brief(job.expected_start, "~") or "?", (
        duration and f"+{format_duration(duration)}"
    ) or None


def _summary(job: Job) -> str | None:
    template = job.definition.title or str(job.definition.work.command)
    given = {name: value for name, value in job.values.items() if value}
    unshown = [f"{name}={value}" for name, value in given.items() if f"{{{name}}}" not in template]
    parts = [job.title, *unshown] if job.title else [*unshown, job.command]
    text = " ".join(parts)
    return shorten(text, _LONGEST_COMMAND) or None
