"""Where a job may have left results."""

from dataclasses import dataclass

from hive.reserve.domain.jobs import Job, Place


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
