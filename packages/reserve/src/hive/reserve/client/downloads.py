"""Downloads a job's logs and results to this machine."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hive.core import (
    CopyResult,
    HiveError,
    NodeError,
    PartialCopyError,
    extract_archive,
    fold_names,
    plural,
)
from hive.reserve.api.protocol import Jobs
from hive.reserve.client.wait import retry_after_outage
from hive.reserve.domain.errors import ServerError
from hive.reserve.domain.jobs import Job, ResultSource, result_sources
from hive.reserve.execution.targets import last_started_attempt

POLL_S = 0.5


@dataclass
class Fetched:
    """What a download of a job's results copied, skipped and kept."""

    files: list[Path] = field(default_factory=list)
    """The local files and links that match those on the node after the download."""
    left_out: list[str] = field(default_factory=list)
    """The entries that were skipped: devices, and links that lead out of the folder."""
    kept: list[Path] = field(default_factory=list)
    """The existing local files that differ from the job's, and were therefore not replaced."""


def fetch(
    jobs: Jobs,
    user: str,
    job_id: int,
    paths: Sequence[str],
    into: Path,
    *,
    overwrite: bool = False,
) -> Fetched:
    """Copy a job's results into a folder, with a subfolder for each node if there are several.

    An existing file that differs is kept, unless `overwrite` is set or it is an unchanged earlier
    download from this job. A file never replaces a folder, nor a folder a file. If some nodes fail,
    the others are still copied, and a `PartialCopyError` then names the failed ones.
    """
    job, fetched = jobs.get(user, job_id), Fetched()
    last_started_attempt(job)

    def fetch_from(source: ResultSource) -> None:
        rank, attempt = source.rank, source.attempt
        with closing(jobs.results(user, job_id, rank=rank, attempt=attempt, paths=paths)) as chunks:
            copied = extract_archive(
                chunks,
                into,
                origin=f"{job.started[0].run}/{source.subfolder if source.is_earlier else rank}",
                subfolder=source.subfolder,
                overwrite=overwrite,
                may_shrink=job.state == "succeeded",
                on_file=fetched.files.append,
                on_left_out=fetched.left_out.append,
            )
        fetched.kept += map(Path, copied.kept)
        if source.is_over and not copied.kept:
            with suppress(HiveError):  # At worst the results are still listed as unfetched.
                jobs.mark_fetched(user, job_id, rank=rank, attempt=attempt, paths=paths)

    sources, errors = result_sources(job), {}
    for source in sources:
        try:
            fetch_from(source)
        except HiveError as error:
            errors[source.place.node] = error
    if not errors:
        return fetched
    first = next(iter(errors.values()))
    if len(errors) == len(sources):
        raise first
    raise PartialCopyError(
        f"Job {job_id}'s results on {fold_names(errors)} were not copied. {first.message}",
        CopyResult(files=len(fetched.files), kept=tuple(map(str, fetched.kept))),
        remedy=f"From its other nodes, {plural(len(fetched.files), 'file')} went to {into}.",
    ) from first


class LogReader:
    """Reads each rank's log incrementally, and passes the new bytes to `write`.

    `write` is called with the job, the attempt's number, the rank and the bytes.
    """

    def __init__(
        self,
        jobs: Jobs,
        user: str,
        job_id: int,
        write: Callable[[Job, int, int, bytes], object],
        *,
        tail: int | None = None,
    ) -> None:
        self._jobs, self._user, self._job_id, self._write = jobs, user, job_id, write
        self._tail = tail
        self._offsets: dict[tuple[int, int], int] = {}

    def read(self, job: Job, attempt: int) -> list[NodeError]:
        """Read the new output of every rank, and return the errors of the nodes that failed."""
        errors = []
        for rank in range(len(job.started[attempt - 1].places)):
            try:
                self._read_rank(job, attempt, rank)
            except NodeError as error:
                errors.append(error)
        return errors

    def follow(self, on_change: Callable[[Job], object]) -> tuple[Job, list[NodeError]]:
        """Read the logs through every attempt until the job ends. Return it and the last errors.

        `on_change` is called whenever the state of the unfinished job, or its reason, changes.
        """
        attempt, state = 0, None
        while True:
            with retry_after_outage(ServerError):
                job, errors = self._jobs.get(self._user, self._job_id), []
                first = attempt or len(job.started)
                for attempt in range(max(first, 1), len(job.started) + 1):
                    errors = self.read(job, attempt)
                if job.finished:
                    return job, errors
                if state != (state := (job.state, job.reason)):
                    on_change(job)
            time.sleep(POLL_S)

    def _read_rank(self, job: Job, attempt: int, rank: int) -> None:
        more = True
        while more:
            offset = self._offsets.get((attempt, rank))
            chunk = self._jobs.log(
                self._user,
                job.id,
                rank=rank,
                attempt=attempt,
                offset=offset or 0,
                tail=self._tail if offset is None else None,
            )
            self._offsets[attempt, rank], more = chunk.offset, chunk.more
            if chunk.data:
                self._write(job, attempt, rank, chunk.data)
