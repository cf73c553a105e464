"""The requests to a server for jobs."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import timedelta

import httpx

from hive.reserve.api import LOG_MORE, LOG_OFFSET
from hive.reserve.api.documents.jobs import JobDocument, read_job
from hive.reserve.api.responses import SharedFolder, SnapshotDigest
from hive.reserve.client.http.transport import Transport, for_server
from hive.reserve.domain.errors import ServerError
from hive.reserve.domain.jobs import Job, JobRequest, LogPiece, UnfetchedResults
from hive.reserve.domain.validation import check_count
from hive.reserve.execution import folders


class HttpJobs:
    """Implements `api.protocol.Jobs` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def shared_folder(
        self, user: str, wanted: JobRequest, marker: folders.MarkerFile
    ) -> folders.FolderSharing | None:
        """Return the user's folder if the nodes that the job may get share it, or else None."""
        body = {"submission": _for_server(wanted), "sign": marker}
        sharing = self._server.call(SharedFolder, "POST", "shared-folders/search", body).sharing
        return sharing if sharing and sharing.cwd in marker.paths else None

    def keep_snapshot(self, user: str, packed: bytes) -> str:
        """Store a gzipped tar, and return the digest by which the user's jobs can name it."""
        return self._server.call(SnapshotDigest, "POST", "snapshots", packed).digest

    def submit(self, user: str, wanted: JobRequest) -> list[Job]:
        """Queue all the jobs of a submission, or else raise an error and queue none."""
        return _read_jobs(self._server.items(JobDocument, "POST", "jobs", _for_server(wanted)))

    def rerun(
        self, user: str, job_ids: Sequence[int], *, duration: timedelta | None = None
    ) -> list[Job]:
        """Queue new jobs like these, which are of one submission."""
        body = {"jobs": job_ids, "duration": duration}
        return _read_jobs(self._server.items(JobDocument, "POST", "jobs/reruns", body))

    def get(self, user: str, job_id: int) -> Job:
        """Return anyone's job as it is now."""
        return read_job(self._server.get(JobDocument, f"jobs/{job_id}"))

    def sweep(self, user: str, sweep_id: int) -> list[Job]:
        """Return all the jobs of a sweep."""
        return _read_jobs(self._server.pages(JobDocument, f"sweeps/{sweep_id}/jobs"))

    def kill(self, user: str, job_id: int, *, force: bool = False) -> Job:
        """End a job. A running one stays so until its nodes confirm, unless `force` is set."""
        return read_job(
            self._server.call(JobDocument, "POST", f"jobs/{job_id}/kill", {"force": force})
        )

    def kill_many(
        self,
        user: str,
        *,
        job_ids: Sequence[int] = (),
        sweep_ids: Sequence[int] = (),
        force: bool = False,
    ) -> list[Job]:
        """End these jobs and all the jobs of these sweeps. If one is refused, none is ended."""
        body = {"jobs": job_ids, "sweeps": sweep_ids, "force": force}
        return _read_jobs(self._server.items(JobDocument, "POST", "jobs/kills", body))

    def log(
        self,
        user: str,
        job_id: int,
        *,
        rank: int = 0,
        attempt: int | None = None,
        offset: int = 0,
        tail: int | None = None,
    ) -> LogPiece:
        """Return a piece of one rank's log, from byte `offset` or from the last `tail` lines on."""
        answer = self._server.send(
            "GET", f"jobs/{job_id}/log", rank=rank, attempt=attempt, offset=offset, tail=tail
        )
        # A response and its stream refer to each other, so hundreds of pieces would pile up in
        # memory before the garbage collector came by.
        answer.stream = httpx.ByteStream(b"")
        following, more = (answer.headers.get(name, "") for name in (LOG_OFFSET, LOG_MORE))
        if not following.isdecimal():
            raise ServerError(f"{self._server.url} sent a log without saying where it goes on.")
        return LogPiece(data=answer.content, offset=int(following), more=more == "true")

    def results(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> Generator[bytes, None, None]:
        """Yield a gzipped tar of paths in the job's folder, or of all that the job wrote."""
        path = f"jobs/{job_id}/results"
        return self._server.download(path, rank=rank, attempt=attempt, path=list(paths))

    def mark_fetched(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> None:
        """Record that the user has saved what `results` gave for the same arguments."""
        body = {"rank": rank, "attempt": attempt, "paths": paths}
        self._server.send("POST", f"jobs/{job_id}/results/fetched", body)

    def unfetched(self, user: str, node_ids: Sequence[str]) -> list[UnfetchedResults]:
        """Return everyone's jobs whose results on these nodes were never fetched."""
        body = {"nodes": node_ids}
        return self._server.items(UnfetchedResults, "POST", "unfetched-results/search", body)

    def list(
        self, user: str, *, everyone: bool = False, past: bool = False, limit: int = 1000
    ) -> list[Job]:
        """Return the unfinished jobs, and the last `limit` to end: within a day, unless `past`."""
        check_count(limit, "jobs", least=0)
        return _read_jobs(
            self._server.pages(JobDocument, "jobs", everyone=everyone, past=past, ended=limit)
        )


def _read_jobs(documents: list[JobDocument]) -> list[Job]:
    return [read_job(document) for document in documents]


def _for_server(wanted: JobRequest) -> JobRequest:
    return replace(wanted, on=for_server(wanted.on), exclude=for_server(wanted.exclude))
