"""The routes for jobs, and for their snapshots, logs and results."""

from collections.abc import Generator
from itertools import chain
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hive.reserve.api import LOG_MORE, LOG_OFFSET, requests
from hive.reserve.api.documents.jobs import JobDocument, job_document
from hive.reserve.api.requests import Fetch, NewJobs
from hive.reserve.api.responses import Page, SharedFolder, SnapshotDigest
from hive.reserve.domain.jobs import Job, UnfetchedResults
from hive.reserve.server.auth import (
    BODY_LIMIT,
    MEMBERS,
    MIN_CLIENT,
    OWNER,
    OWNER_OR_ADMINS,
    authorized_router,
)
from hive.reserve.server.context import Context, Key, Paged, check_selectors, single_page

router = authorized_router("Jobs")

_ANSWERS_JOBS = {MIN_CLIENT: 2}
_BYTES, _GZIP = "application/octet-stream", "application/gzip"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_LOG_HEADERS: dict[str, Any] = {
    LOG_OFFSET: {
        "description": "The next piece begins at this byte.",
        "schema": {"type": "integer"},
    },
    LOG_MORE: {
        "description": "This is true if more of the log follows.",
        "schema": {"type": "boolean"},
    },
}


@router.get("/jobs", openapi_extra=MEMBERS | _ANSWERS_JOBS)
def list_jobs(
    context: Context, pager: Paged, everyone: bool = False, past: bool = False, ended: int = 1000
) -> Page[JobDocument]:
    """List your unfinished jobs, and the last `ended` jobs to have ended.

    Jobs that ended more than a day ago are left out unless `past` is true.
    """
    jobs = context.calendar.jobs.list(
        context.user,
        everyone=everyone,
        past=past,
        limit=ended,
        after=pager.after,
        most=pager.wanted,
    )
    return pager.cut(jobs, _document)


@router.post("/jobs", status_code=201, openapi_extra=MEMBERS | _ANSWERS_JOBS)
def submit(context: Context, body: NewJobs, key: Key = None) -> Page[JobDocument]:
    """Queue all the jobs of a submission, or none.

    They run under your Unix name.
    """
    check_selectors(body.on, body.exclude)
    return single_page(map(_document, context.calendar.jobs.submit(context.user, body, key=key)))


@router.post("/jobs/reruns", status_code=201, openapi_extra=OWNER | _ANSWERS_JOBS)
def rerun(context: Context, body: requests.Rerun, key: Key = None) -> Page[JobDocument]:
    """Queue new copies of these jobs, which run in the same snapshot."""
    jobs = context.calendar.jobs.rerun(context.user, body.jobs, duration=body.duration, key=key)
    return single_page(map(_document, jobs))


@router.post("/jobs/kills", openapi_extra=OWNER_OR_ADMINS | _ANSWERS_JOBS)
def kill_jobs(context: Context, body: requests.Kills) -> Page[JobDocument]:
    """Kill jobs and whole sweeps in one transaction. If one of them is refused, none is killed."""
    jobs = context.calendar.jobs.kill_many(
        context.user, job_ids=body.jobs, sweep_ids=body.sweeps, force=body.force
    )
    return single_page(map(_document, jobs))


@router.get("/jobs/{job_id}", openapi_extra=MEMBERS | _ANSWERS_JOBS)
def get_job(context: Context, job_id: int) -> JobDocument:
    """Get any user's job by its id."""
    return _document(context.calendar.jobs.get(context.user, job_id))


@router.get("/sweeps/{sweep_id}/jobs", openapi_extra=MEMBERS | _ANSWERS_JOBS)
def list_sweep(context: Context, pager: Paged, sweep_id: int) -> Page[JobDocument]:
    """List the jobs of a sweep."""
    jobs = context.calendar.jobs.sweep(context.user, sweep_id, after=pager.after, most=pager.wanted)
    return pager.cut(jobs, _document)


@router.post("/jobs/{job_id}/kill", openapi_extra=OWNER_OR_ADMINS | _ANSWERS_JOBS)
def kill_job(context: Context, job_id: int, body: requests.Kill) -> JobDocument:
    """Kill a job.

    A running job keeps that state until its nodes confirm that it has ended.
    """
    return _document(context.calendar.jobs.kill(context.user, job_id, force=body.force))


@router.get(
    "/jobs/{job_id}/log",
    response_class=Response,
    responses={200: {"content": {_BYTES: _BINARY}, "headers": _LOG_HEADERS}},
    openapi_extra=OWNER_OR_ADMINS,
)
def get_log(
    context: Context,
    job_id: int,
    rank: int = 0,
    attempt: int | None = None,
    offset: int = 0,
    tail: int | None = None,
) -> Response:
    """Read up to 1 MiB of a job's log, from byte `offset` or from the last `tail` lines.

    To follow the log, repeat the request with the header Hive-Log-Offset as `offset`.
    """
    piece = context.calendar.jobs.log(
        context.user, job_id, rank=rank, attempt=attempt, offset=offset, tail=tail
    )
    headers = {LOG_OFFSET: str(piece.offset), LOG_MORE: str(piece.more).lower()}
    return Response(piece.data, media_type=_BYTES, headers=headers)


@router.get(
    "/jobs/{job_id}/results",
    response_class=Response,
    responses={200: {"content": {_GZIP: _BINARY}}},
    openapi_extra=OWNER,
)
def get_results(
    context: Context,
    job_id: int,
    rank: int | None = None,
    attempt: int | None = None,
    path: Annotated[tuple[str, ...], Query()] = (),
) -> Response:
    """Download paths in a job's folder, or all that it wrote in its snapshot, as a gzipped tar.

    The archive has the files of all the job's nodes, in the folders that `hive reserve get` makes.
    With `rank`, it has only those of that rank's node in `attempt`, which is by default the last.
    """
    results = context.calendar.jobs.results
    return _Download(results(context.user, job_id, rank=rank, attempt=attempt, paths=path))


@router.post("/jobs/{job_id}/results/fetched", status_code=204, openapi_extra=OWNER)
def mark_fetched(context: Context, job_id: int, body: Fetch) -> None:
    """Record that you have saved a job's results, so that nobody is warned of them."""
    context.calendar.jobs.mark_fetched(
        context.user, job_id, rank=body.rank, attempt=body.attempt, paths=body.paths
    )


@router.post("/unfetched-results/search", openapi_extra=MEMBERS)
def find_unfetched_results(context: Context, body: requests.ResultSearch) -> Page[UnfetchedResults]:
    """List everyone's jobs whose results on these nodes were never fetched."""
    return single_page(context.calendar.jobs.unfetched(context.user, body.nodes))


@router.post(
    "/snapshots",
    status_code=201,
    openapi_extra=MEMBERS
    | {BODY_LIMIT: "snapshot_limit", "requestBody": {"content": {_BYTES: _BINARY}}},
)
async def keep_snapshot(context: Context) -> SnapshotDigest:
    """Upload a folder as a gzipped tar, for your own jobs to run in.

    If your quota is full, your oldest snapshots are removed to make room.
    """
    packed, quota = await context.request.body(), context.app_state.settings.snapshot_quota
    keep = context.calendar.jobs.keep_snapshot
    digest = await run_in_threadpool(keep, context.user, packed, quota_mib=quota)
    return SnapshotDigest(digest=digest)


@router.post("/shared-folders/search", response_model_exclude_unset=True, openapi_extra=MEMBERS)
def find_shared_folder(context: Context, body: requests.FolderSearch) -> SharedFolder:
    """Find the path at which all of a job's possible nodes see a file that you just wrote."""
    request, jobs = body.submission, context.calendar.jobs
    check_selectors(request.on, request.exclude)
    if not (sharing := jobs.shared_folder(context.user, request, body.sign, only_permitted=True)):
        return SharedFolder(path=None)
    return SharedFolder(path=sharing.cwd if sharing.complete else None, sharing=sharing)


def _document(job: Job) -> JobDocument:
    """Include the variables, which the service gives only to the job's own user."""
    return job_document(job, with_env=True)


class _Download(StreamingResponse):
    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        """Fetch the first chunk at once, so that an early failure still gets its own status."""
        super().__init__(chain([next(chunks, b"")], chunks), media_type=_GZIP)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the answer, and close the download in a thread, since that waits for its node."""
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self._chunks.close)
