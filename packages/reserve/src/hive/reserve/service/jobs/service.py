"""The use cases for jobs."""

import asyncio
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from hive.core import Connection, Connections, HiveError, InputError, RankState, Target, block
from hive.reserve.domain import job_outcomes
from hive.reserve.domain.jobs import (
    Attempt,
    Job,
    JobRequest,
    LogPiece,
    ResultSource,
    UnfetchedResults,
    check_work,
    no_such,
)
from hive.reserve.domain.sweeps import combinations
from hive.reserve.domain.validation import check_count, check_text
from hive.reserve.execution import folders, job_files
from hive.reserve.execution.ranks import AttemptRanks
from hive.reserve.execution.targets import last_started_attempt, started_target
from hive.reserve.service import permissions
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.jobs import lifecycle, submission
from hive.reserve.service.jobs.results import MAX_PATH_LENGTH, JobResults
from hive.reserve.service.jobs.submission import Draft
from hive.reserve.service.nodes.catalog import retired_node_ids, sync_catalog
from hive.reserve.service.nodes.fleet import ProbeResult
from hive.reserve.service.nodes.readings import wait_for_answering
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.service.watcher.service import WatcherService
from hive.reserve.store.database import Transaction

RECENT = timedelta(days=1)
MAX_KILLED = 10_000
"""The most jobs that one call can kill."""
_SLOWEST_ANSWER_S = 10
"""How long a submission waits for the other nodes after the first one has answered."""


class JobService:
    """Submits, lists and kills jobs, and reads their output.

    Every method takes the acting user. Nodes are reached under the login that the job has.
    """

    def __init__(
        self, uow: UnitOfWork, watcher: WatcherService, connections: Connections | None = None
    ) -> None:
        self._uow, self._watcher = uow, watcher
        self._connections = connections or Connections()
        self._has_connected = False

    def shared_folder(
        self,
        user: str,
        wanted: JobRequest,
        marker: folders.MarkerFile,
        *,
        only_permitted: bool = False,
    ) -> folders.FolderSharing | None:
        """Return the user's folder, if every answering node that the job may get shares it.

        A node that is silent now must prove that it shares the folder before a job starts there.
        This refuses whatever `submit` would, so that no snapshot is made in vain. With
        `only_permitted`, it checks only the nodes where the user may run jobs, since on a server a
        node's default login is not the user's.
        """
        for text in (marker.name, *marker.paths):
            check_text(text, "folder's name", MAX_PATH_LENGTH)
        probe_result = self._uow.fleet.probe(wanted.on, wanted.exclude)
        with self._uow.write_with_gpus(probe_result) as (tx, gpu_snapshot):
            draft = submission.make_draft(tx, user, wanted, gpu_snapshot)
        permits = self._watcher.permits(user, draft.answering_node_ids, skip_silent=True)
        draft = submission.without_denied_nodes(draft, permits)
        logins, inventory = (
            {permit.node_id: permit.login for permit in permits},
            self._uow.fleet.inventory(),
        )
        ids = [
            node_id
            for node_id in draft.answering_node_ids
            if node_id in logins or not only_permitted
        ]
        targets = [
            Target(node, login=logins.get(node.id)) for node in map(inventory.by_id, ids) if node
        ]
        seen = block(self._locations(targets, marker))
        if not seen or not (
            path := folders.common_path(marker, [set(locations) for locations in seen.values()])
        ):
            return None
        witnesses = {node_id: locations[path] for node_id, locations in seen.items()}
        complete = witnesses.keys() >= set(draft.node_ids)
        return folders.FolderSharing(cwd=path, witnesses=witnesses, complete=complete)

    def keep_snapshot(self, user: str, packed: bytes, *, quota_mib: int | None = None) -> str:
        """Store a gzipped tar, and return the digest by which this user's jobs can refer to it."""
        return submission.store_snapshot(self._uow, user, packed, quota_mib)

    def submit(self, user: str, wanted: JobRequest, *, key: str | None = None) -> list[Job]:
        """Queue all the jobs of a submission and return them, or else raise and queue none."""
        call = IdempotentCall(user, key, ("submit", wanted))
        with self._uow.read() as tx:
            if earlier := call.earlier_jobs(tx):
                return earlier
        probe_result = self._uow.fleet.probe(wanted.on, wanted.exclude)
        with self._uow.write_with_gpus(probe_result) as (tx, gpu_snapshot):
            draft = submission.make_draft(tx, user, wanted, gpu_snapshot)
        return self._enqueue(call, draft, probe_result, combinations(wanted.each))

    def rerun(
        self,
        user: str,
        job_ids: Sequence[int],
        *,
        duration: timedelta | None = None,
        key: str | None = None,
    ) -> list[Job]:
        """Queue copies of jobs that belong to one submission. They run in the same snapshot."""
        call = IdempotentCall(user, key, ("rerun", job_ids, duration))
        with self._uow.read() as tx:
            if earlier := call.earlier_jobs(tx):
                return earlier
            originals = [
                permissions.own_job(tx, user, job_id, or_admin=False) for job_id in job_ids
            ]
            if len({job.submission for job in originals}) != 1:
                raise InputError("Name one job, or jobs of one sweep.")
            definition = submission.rerun_spec(tx, originals[0], duration)
        # A stored job may have placeholders in positions that are no longer accepted.
        check_work(
            definition.work,
            {name: [job.values[name] for job in originals] for name in originals[0].values},
        )
        probe_result = self._uow.fleet.probe()
        with self._uow.write_with_gpus(probe_result) as (tx, gpu_snapshot):
            draft = submission.check_spec(tx, user, definition, gpu_snapshot)
        return self._enqueue(call, draft, probe_result, [job.values for job in originals])

    def get(self, user: str, job_id: int) -> Job:
        """Return a job, without the details that this user may not see."""
        with self._uow.read() as tx:
            return permissions.seen_by(tx, user, permissions.any_job(tx, job_id))

    def sweep(
        self, user: str, sweep_id: int, *, after: int = 0, most: int | None = None
    ) -> list[Job]:
        """Return a sweep's jobs, or a page of them: the first `most` with an id above `after`."""
        with self._uow.read() as tx:
            _require_sweep(tx, sweep_id)
            jobs = tx.jobs.of_submission(sweep_id, after=after, most=most)
            return [permissions.seen_by(tx, user, job) for job in jobs]

    def kill(self, user: str, job_id: int, *, force: bool = False) -> Job:
        """Kill a job and return it.

        A running job stays running until its nodes confirm. `force` gives up on nodes that do not.
        """
        return self.kill_many(user, job_ids=[job_id], force=force)[0]

    def kill_many(
        self,
        user: str,
        *,
        job_ids: Sequence[int] = (),
        sweep_ids: Sequence[int] = (),
        force: bool = False,
    ) -> list[Job]:
        """Kill these jobs and all the jobs of these sweeps, and return them in the order of ids.

        It is one transaction, so a refusal kills none, and none starts on the GPUs that another
        frees.
        """
        with self._uow.write() as tx:
            named = _jobs_to_kill(tx, job_ids, sweep_ids)
            for job in named:
                permissions.require_own(tx, user, job)
            killed = lifecycle.kill(tx, user, named)
            has_no_watcher = tx.lease.holder() is None
        running = [job for job in killed if not job.finished]
        if running and (force or has_no_watcher):
            self._end(running, force=force)
        with self._uow.read() as tx:
            latest = {job.id: job for job in tx.jobs.among([job.id for job in running])}
            return [permissions.seen_by(tx, user, latest.get(job.id, job)) for job in killed]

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
        """Return a rank's output from byte `offset`, or its last `tail` lines.

        Attempts are numbered from 1, and the default is the last.
        """
        check_count(offset, "bytes", least=0, most=2**60)
        check_count(tail, "lines", least=0)
        with self._uow.read() as tx:
            job = permissions.own_job(tx, user, job_id)
        target = self._target(job, rank, attempt)
        return block(job_files.read_log(self._connect(target), target, offset, tail))

    def results(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> Generator[bytes, None, None]:
        """Yield a gzipped tar of paths in the job's folder, or of all it wrote in its snapshot.

        It has the files of every node, or with `rank` those of that rank's node in `attempt`, which
        is by default the last. Admins get none, since a job's folder may be its user's whole home.
        """
        with self._uow.read() as tx:
            job = permissions.own_job(tx, user, job_id, or_admin=False)
        node_id, results = _node_of(job, rank, attempt), self._results(job, paths)
        return results.of_all_nodes() if node_id is None else results.of_node(node_id)

    def mark_fetched(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> None:
        """Record that the user has saved what `results` gave for the same arguments.

        Paths in a snapshot count only if the job wrote no other file there. Nothing is recorded for
        a node on which the job still runs, or has run again since that attempt.
        """
        with self._uow.read() as tx:
            job = permissions.own_job(tx, user, job_id, or_admin=False)
        if not job.started:
            return
        node_id, results = _node_of(job, rank, attempt), self._results(job, paths)
        for source in results.sources:
            is_meant = node_id in (None, source.place.node_id) and attempt in (None, source.attempt)
            if is_meant and source.is_over and results.covers_everything_on(source):
                with self._uow.write() as tx:
                    tx.jobs.forget_unfetched(job_id, source.place.node_id)

    def unfetched(self, user: str, node_ids: Sequence[str]) -> list[UnfetchedResults]:
        """Return everyone's jobs whose results on these nodes were never fetched."""
        for node_id in node_ids:
            check_text(node_id, "node's id", MAX_PATH_LENGTH)
        with self._uow.read() as tx:
            return tx.jobs.unfetched(node_ids)

    def close(self) -> None:
        """Close the connections to the nodes, if any were opened."""
        if self._has_connected:
            block(self._connections.__aexit__())

    def _enqueue(
        self,
        call: IdempotentCall,
        draft: Draft,
        probe_result: ProbeResult,
        values: Sequence[Mapping[str, str]],
    ) -> list[Job]:
        permits = self._watcher.permits(call.user, draft.answering_node_ids, skip_silent=True)
        draft = submission.without_denied_nodes(draft, permits)
        with self._uow.write() as tx:
            if earlier := call.earlier_jobs(tx):  # A retry finished before this call.
                return earlier
            jobs = submission.enqueue(tx, call.user, draft, values, sync_catalog(tx, probe_result))
            call.record(tx, [jobs[0].submission])
            return jobs

    def _end(self, jobs: Sequence[Job], *, force: bool) -> None:
        """End running jobs on their nodes, all at once, and record how they ended."""
        with self._uow.read() as tx:
            now, removed = tx.now, tx.nodes.catalog().retired_nodes
        pool, inventory = self._pool(), self._uow.fleet.inventory()
        ends = block(
            _end_on_nodes([AttemptRanks(pool, job, inventory, removed) for job in jobs], now)
        )
        with self._uow.write() as tx:
            for job, states in zip(jobs, ends, strict=True):
                if not (running := lifecycle.running_attempt(tx, job.id, job.attempts[-1].run)):
                    continue
                if states:
                    lifecycle.conclude_from(tx, replace(running[0], reason=None), states)
                elif force:
                    reason = "It was given up because its node did not answer. It may still run."
                    lifecycle.conclude(
                        tx, running[0], job_outcomes.JobOutcome("lost", reason=reason)
                    )

    def _target(self, job: Job, rank: int, attempt: int | None) -> Target:
        return started_target(job, self._uow.fleet.inventory(), _attempt(job, rank, attempt), rank)

    def _results(self, job: Job, paths: Sequence[str]) -> JobResults:
        with self._uow.read() as tx:
            return JobResults(
                job, paths, partial(self._connect_to_source, job), retired_node_ids(tx)
            )

    def _connect_to_source(self, job: Job, source: ResultSource) -> Connection:
        return self._connect(self._target(job, source.rank, source.attempt))

    def _pool(self) -> Connections:
        self._has_connected = True
        return self._connections

    def _connect(self, target: Target) -> Connection:
        return block(self._pool().to(target.node, login=target.login))

    async def _locations(
        self, targets: Sequence[Target], marker: folders.MarkerFile
    ) -> dict[str, dict[str, str]]:
        """Return, by node id, the mount of each path at which the node sees the marker file."""
        seen: dict[str, dict[str, str]] = {}

        tasks = {
            asyncio.create_task(self._find_marker(target, marker, seen)): target.node
            for target in targets
        }
        await wait_for_answering(
            self._pool(), tasks, has_enough=lambda: bool(seen), slowest_s=_SLOWEST_ANSWER_S
        )
        return dict(seen)

    async def _find_marker(
        self, target: Target, marker: folders.MarkerFile, seen: dict[str, dict[str, str]]
    ) -> None:
        with suppress(HiveError):
            connection = await self._pool().to(target.node, login=target.login)
            paths = await folders.visible_paths(connection, marker)
            mounts = {path: await folders.mount_checksum(connection, path) for path in paths}
            seen[target.node.id] = {path: mount for path, mount in mounts.items() if mount}

    def list(
        self,
        user: str,
        *,
        everyone: bool = False,
        past: bool = False,
        limit: int = 1000,
        after: int = 0,
        most: int | None = None,
    ) -> list[Job]:
        """Return the unfinished jobs, and the last `limit` that ended within a day.

        `past` includes jobs that ended earlier. With `after` and `most` it returns a page of them,
        as `sweep` does.
        """
        check_count(limit, "jobs", least=0)
        with self._uow.read() as tx:
            of_user, since = None if everyone else user, None if past else tx.now - RECENT
            jobs = tx.jobs.find(user=of_user, since=since, limit=limit, after=after, most=most)
            return [permissions.seen_by(tx, user, job) for job in jobs]


async def _end_on_nodes(
    jobs: Sequence[AttemptRanks], now: datetime
) -> list[list[RankState] | None]:
    return await asyncio.gather(*(_end_ranks(ranks, now) for ranks in jobs))


async def _end_ranks(ranks: AttemptRanks, now: datetime) -> list[RankState] | None:
    return await ranks.end(await ranks.states(), now)


def _require_sweep(tx: Transaction, sweep_id: int) -> None:
    if not any(job.sweep for job in tx.jobs.of_submission(sweep_id, most=1)):
        raise no_such("sweep", sweep_id)


def _jobs_to_kill(tx: Transaction, job_ids: Sequence[int], sweep_ids: Sequence[int]) -> list[Job]:
    jobs = {job.id: job for job in tx.jobs.among(job_ids[:MAX_KILLED])}
    if absent := [job_id for job_id in job_ids[:MAX_KILLED] if job_id not in jobs]:
        raise no_such("job", absent[0])
    for sweep_id in dict.fromkeys(sweep_ids):
        if len(jobs) <= MAX_KILLED:
            _require_sweep(tx, sweep_id)
            jobs |= {job.id: job for job in tx.jobs.of_submission(sweep_id)}
    if max(len(jobs), len(job_ids)) > MAX_KILLED:
        raise InputError(
            f"That is more than the limit of {MAX_KILLED:,} jobs at once.",
            remedy="Name fewer jobs.",
        )
    return [jobs[job_id] for job_id in sorted(jobs)]


def _attempt(job: Job, rank: int, number: int | None) -> Attempt:
    """Return the attempt of this number, or else the last, provided that it has the rank."""
    if number is not None and not 0 < number <= len(job.started):
        raise InputError(f"Job {job.id} has no attempt {number}: it has had {len(job.started)}.")
    attempt = job.started[number - 1] if number else last_started_attempt(job)
    if not 0 <= rank < len(attempt.places):
        raise InputError(
            f"Job {job.id} has no rank {rank}: its last rank is {len(attempt.places) - 1}."
        )
    return attempt


def _node_of(job: Job, rank: int | None, attempt: int | None) -> str | None:
    """Return the id of the node on which this rank ran, or None if no rank is named."""
    if rank is not None:
        return _attempt(job, rank, attempt).places[rank].node_id
    if attempt is not None:
        raise InputError("The results of one attempt are fetched by rank.", remedy="Name a rank.")
    last_started_attempt(job)
    return None
