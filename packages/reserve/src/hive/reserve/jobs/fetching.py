"""Bringing a job's output and results to this machine."""

import io
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hive.core import HiveError, NodeError
from hive.reserve.domain.jobs import Job
from hive.reserve.interface import AnyJobs
from hive.reserve.remote.errors import ServerError
from hive.reserve.targets import last_started
from hive.reserve.waiting import outlasting_an_outage

POLL_S = 0.5


@dataclass
class Fetched:
    files: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Devices, and links that lead out of the folder."""


def fetch(jobs: AnyJobs, user: str, job_id: int, paths: Sequence[str], into: Path) -> Fetched:
    """With several nodes, each gets a folder of its own."""
    places = last_started(jobs.job(user, job_id)).places
    workers = {rank: place.node for rank, place in enumerate(places) if place.devices}
    fetched = Fetched()
    for rank, node in workers.items():
        folder = into / node.replace("/", "_").lstrip(".") if len(workers) > 1 else into
        with io.BufferedReader(_Stream(jobs.results(user, job_id, rank=rank, paths=paths))) as tar:
            try:
                if tar.peek(1):
                    _extract(tar, folder, fetched)
            except (tarfile.TarError, zlib.error) as error:
                raise HiveError(f"What {node} sent was cut short: {error}.") from error
            except OSError as error:
                raise HiveError(
                    f"Cannot write {error.filename or into}: {error.strerror}."
                ) from error
    return fetched


def _extract(tar: io.BufferedIOBase, folder: Path, fetched: Fetched) -> None:
    def if_harmless(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        try:
            harmless = tarfile.data_filter(member, path)
        except tarfile.FilterError:
            fetched.left_out.append(member.name)
            return None
        if not member.isdir():
            fetched.files.append(folder / harmless.name)
        return harmless

    with tarfile.open(fileobj=tar, mode="r|gz") as archive:
        archive.extractall(folder, filter=if_harmless)
    tar.read()  # Only its end tells whether the node could read everything.


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count


class LogReader:
    """Hands on what is new in each rank's log."""

    def __init__(
        self,
        jobs: AnyJobs,
        user: str,
        job_id: int,
        write: Callable[[Job, int, int, bytes], object],
        *,
        tail: int | None = None,
    ) -> None:
        """`write` takes the job, the attempt's number, the rank and the bytes."""
        self._jobs, self._user, self._job_id, self._write = jobs, user, job_id, write
        self._tail = tail
        self._offsets: dict[tuple[int, int], int] = {}

    def read(self, job: Job, attempt: int) -> list[NodeError]:
        """All that there is now. A node that does not answer holds back no other's."""
        errors = []
        for rank in range(len(job.started[attempt - 1].places)):
            try:
                self._read_rank(job, attempt, rank)
            except NodeError as error:
                errors.append(error)
        return errors

    def follow(self, on_change: Callable[[Job], object]) -> tuple[Job, list[NodeError]]:
        """From the queue, through every further attempt, to the end."""
        attempt, state = 0, None
        while True:
            with outlasting_an_outage(ServerError):
                job, errors = self._jobs.job(self._user, self._job_id), []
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
            piece = self._jobs.log(
                self._user,
                job.id,
                rank=rank,
                attempt=attempt,
                offset=offset or 0,
                tail=self._tail if offset is None else None,
            )
            self._offsets[attempt, rank], more = piece.offset, piece.more
            if piece.data:
                self._write(job, attempt, rank, piece.data)
