"""Jobs, with their snapshots, logs and results."""

from collections.abc import Generator
from itertools import chain
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hive.reserve.api import LOG_MORE, LOG_OFFSET, requests
from hive.reserve.api.requests import Fetch, NewJobs
from hive.reserve.api.responses import JobDocument, Page, SharedFolder, SnapshotDigest
from hive.reserve.domain.jobs import Job, UnfetchedResults
from hive.reserve.server.auth import BODY_LIMIT, MEMBERS, OWNER, OWNER_OR_ADMINS, authorized_router
from hive.reserve.server.context import Context, Key, check_selectors
from hive.reserve.server.pagination import Paged, whole

router = authorized_router("Jobs")

_BYTES, _GZIP = "application/octet-stream", "application/gzip"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_LOG_HEADERS: dict[str, Any] = {
    LOG_OFFSET: {"description": "Where the next piece begins.", "schema": {"type": "integer"}},
    LOG_MORE: {"description": "Whether the log went on after it.", "schema": {"type": "boolean"}},
}


@router.get("/jobs", openapi_extra=MEMBERS)
def list_jobs(
    context: Context, pager: Paged, everyone: bool = False, past: bool = False, ended: int = 1000
) -> Page[JobDocument]:
    """Your unfinished jobs, and the last `ended` to have ended: within a day, unless `past`."""
    found = context.calendar.jobs.list(
        context.user,
        everyone=everyone,
        past=past,
        limit=ended,
        after=pager.after,
        most=pager.wanted,
    )
    return pager.cut(found)


@router.post("/jobs", status_code=201, openapi_extra=MEMBERS)
def submit(context: Context, body: NewJobs, key: Key = None) -> Page[JobDocument]:
    """All the jobs of the submission, or none. They run under your Unix name."""
    check_selectors(body.on, body.exclude)
    return whole(context.calendar.jobs.submit(context.user, body, key=key))


@router.post("/jobs/reruns", status_code=201, openapi_extra=OWNER)
def rerun(context: Context, body: requests.Rerun, key: Key = None) -> Page[JobDocument]:
    """New jobs like these, in the same snapshot."""
    return whole(
        context.calendar.jobs.rerun(context.user, body.jobs, duration=body.duration, key=key)
    )


@router.post("/jobs/kills", openapi_extra=OWNER_OR_ADMINS)
def kill_jobs(context: Context, body: requests.Kills) -> Page[JobDocument]:
    """Kill jobs and whole sweeps in one transaction. If one of them is refused, none is killed."""
    kill = context.calendar.jobs.kill_many
    return whole(kill(context.user, job_ids=body.jobs, sweep_ids=body.sweeps, force=body.force))


@router.get("/jobs/{job_id}", response_model=JobDocument, openapi_extra=MEMBERS)
def get_job(context: Context, job_id: int) -> Job:
    return context.calendar.jobs.get(context.user, job_id)


@router.get("/sweeps/{sweep_id}/jobs", openapi_extra=MEMBERS)
def list_sweep(context: Context, pager: Paged, sweep_id: int) -> Page[JobDocument]:
    jobs = context.calendar.jobs
    return pager.cut(jobs.sweep(context.user, sweep_id, after=pager.after, most=pager.wanted))


@router.post("/jobs/{job_id}/kill", response_model=JobDocument, openapi_extra=OWNER_OR_ADMINS)
def kill_job(context: Context, job_id: int, body: requests.Kill) -> Job:
    """A running job stays so until its nodes confirm."""
    return context.calendar.jobs.kill(context.user, job_id, force=body.force)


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
    """Up to 1 MiB from byte `offset` on, or from the last `tail` lines on. Poll it to follow."""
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
    """A gzipped tar of paths in the job's folder, or of all that it wrote in its snapshot.

    It has the files of all its nodes, in the folders that `hive reserve get` makes. With `rank`,
    it has those of that rank's node in `attempt`, which is by default the last.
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
    return whole(context.calendar.jobs.unfetched(context.user, body.nodes))


@router.post(
    "/snapshots",
    status_code=201,
    openapi_extra=MEMBERS
    | {BODY_LIMIT: "snapshot_limit", "requestBody": {"content": {_BYTES: _BINARY}}},
)
async def keep_snapshot(context: Context) -> SnapshotDigest:
    """Store a folder, as a gzipped tar, for your own jobs to run in. Your oldest make room."""
    packed, quota = await context.request.body(), context.app_state.settings.snapshot_quota
    keep = context.calendar.jobs.keep_snapshot
    digest = await run_in_threadpool(keep, context.user, packed, quota_mib=quota)
    return SnapshotDigest(digest=digest)


@router.post("/shared-folders/search", response_model_exclude_unset=True, openapi_extra=MEMBERS)
def find_shared_folder(context: Context, body: requests.FolderSearch) -> SharedFolder:
    """The path at which the nodes that a job may get all see a file that you have just written."""
    wanted, jobs = body.submission, context.calendar.jobs
    check_selectors(wanted.on, wanted.exclude)
    if not (sharing := jobs.shared_folder(context.user, wanted, body.sign, only_permitted=True)):
        return SharedFolder(path=None)
    return SharedFolder(path=sharing.cwd if sharing.complete else None, sharing=sharing)


class _Download(StreamingResponse):
    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        """A failure before the first chunk can still be answered with its status."""
        super().__init__(chain([next(chunks, b"")], chunks), media_type=_GZIP)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Closing one that was dropped waits for its node, so it is kept off the event loop."""
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self._chunks.close)
