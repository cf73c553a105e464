"""Everything that can be done with jobs."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePosixPath

from hive.core import (
    Connection,
    Connections,
    HiveError,
    InputError,
    Target,
    block,
)
from hive.reserve import folders
from hive.reserve.domain import verdicts
from hive.reserve.domain.checks import check_count, check_text
from hive.reserve.domain.jobs import Definition, Job
from hive.reserve.domain.sweeps import combinations
from hive.reserve.domain.watching import Permit
from hive.reserve.service.desk import Desk
from hive.reserve.service.jobs import ending, permissions, snapshots, submitting, workplace
from hive.reserve.service.jobs.ranks import Ranks
from hive.reserve.service.jobs.submitting import Draft
from hive.reserve.service.jobs.values import LogPiece, Submission, no_such
from hive.reserve.service.retries import Call
from hive.reserve.service.stock import take_stock
from hive.reserve.service.survey import Survey
from hive.reserve.service.watching import Watching
from hive.reserve.store.database import Transaction
from hive.reserve.targets import started_ranks

RECENT = timedelta(days=1)
_LONGEST_PATH = 4096


class Jobs:
    """Every call takes the acting user. Nodes are reached under the login that the job has."""

    def __init__(
        self, desk: Desk, watching: Watching, connections: Connections | None = None
    ) -> None:
        self._desk, self._watching = desk, watching
        self._connections = connections or Connections()
        self._has_connected = False

    def shared_folder(
        self, user: str, wanted: Submission, sign: folders.Sign, *, only_permitted: bool = False
    ) -> str | None:
        """The path of a folder on the nodes that the job may get, if all that answer share it.

        It refuses what `submit` would, so that no snapshot is made in vain. With `only_permitted`
        it looks only where the user may run jobs, as a node's own login is not theirs on a server.
        """
        for text in (sign.name, *sign.paths):
            check_text(text, "folder's name", _LONGEST_PATH)
        found, permits = self._permitted(user, self._draft(user, wanted))
        logins, inventory = {p.node_id: p.login for p in permits}, self._desk.fleet.inventory()
        ids = [one for one in found.node_ids if one in logins or not only_permitted]
        nodes = filter(None, map(inventory.by_id, ids))
        seen = block(self._finding([Target(n, login=logins.get(n.id)) for n in nodes], sign))
        return folders.common_path(sign, seen) if seen else None

    def keep_snapshot(self, user: str, packed: bytes, *, quota_mib: int | None = None) -> str:
        """Store a gzipped tar, and give the digest by which this user's jobs can name it."""
        return snapshots.keep(self._desk, user, packed, quota_mib)

    def submit(self, user: str, wanted: Submission, *, key: str | None = None) -> list[Job]:
        """All the jobs of the submission, or else an error and none."""
        call = Call(user, key, ("submit", wanted))
        with self._desk.reading() as tx:
            if earlier := _recalled(tx, call):
                return earlier
        return self._enqueue(call, self._draft(user, wanted), combinations(wanted.each))

    def rerun(
        self,
        user: str,
        job_ids: Sequence[int],
        *,
        duration: timedelta | None = None,
        key: str | None = None,
    ) -> list[Job]:
        """New jobs like these, which are of one submission. They run in the same snapshot."""
        call = Call(user, key, ("rerun", job_ids, duration))
        with self._desk.reading() as tx:
            if earlier := _recalled(tx, call):
                return earlier
            old = [permissions.own_job(tx, user, number, or_admin=False) for number in job_ids]
            if len({job.submission for job in old}) != 1:
                raise InputError("Name one job, or jobs of one sweep.")
            definition = submitting.again(tx, old[0], duration)
        return self._enqueue(call, self._checked(user, definition), [job.values for job in old])

    def job(self, user: str, job_id: int) -> Job:
        with self._desk.reading() as tx:
            return permissions.seen_by(tx, user, permissions.any_job(tx, job_id))

    def sweep(self, user: str, sweep_id: int) -> list[Job]:
        with self._desk.reading() as tx:
            found = [job for job in tx.jobs.of_submission(sweep_id) if job.sweep]
            if not found:
                raise no_such("sweep", sweep_id)
            return [permissions.seen_by(tx, user, job) for job in found]

    def listing(
        self, user: str, *, everyone: bool = False, past: bool = False, limit: int = 1000
    ) -> list[Job]:
        """The unfinished, and the last `limit` to have ended: within a day, unless `past`."""
        check_count(limit, "jobs", least=0)
        with self._desk.reading() as tx:
            since = None if past else tx.now - RECENT
            found = tx.jobs.find(user=None if everyone else user, since=since, limit=limit)
            return [permissions.seen_by(tx, user, job) for job in found]

    def kill(self, user: str, job_id: int, *, force: bool = False) -> Job:
        """A running job stays so until its nodes confirm. `force` gives up on those that do not."""
        with self._desk.changing() as tx:
            job = ending.kill(tx, user, permissions.own_job(tx, user, job_id))
            unattended = tx.lease.holder() is None
        if not job.finished and (force or unattended):
            self._end(job, force=force)
        return self.job(user, job_id)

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
        """From byte `offset` on, or from the last `tail` lines on. Attempts count from 1."""
        check_count(offset, "bytes", least=0, most=2**60)
        check_count(tail, "lines", least=0)
        _, target = self._rank(user, job_id, rank, attempt)
        return block(workplace.read_log(self._connect(target), target, offset, tail))

    def results(
        self, user: str, job_id: int, *, rank: int = 0, paths: Sequence[str] = ()
    ) -> Generator[bytes, None, None]:
        """A gzipped tar of paths in the job's folder, or of all that it wrote in its snapshot.

        Not for admins, since a job's folder may be its user's whole home.
        """
        with self._desk.reading() as tx:
            permissions.own_job(tx, user, job_id, or_admin=False)
        job, target = self._rank(user, job_id, rank, None)
        _check_paths(job, paths)
        return _blocking(workplace.results(self._connect(target), job, paths))

    def close(self) -> None:
        if self._has_connected:
            block(self._connections.__aexit__())

    def _draft(self, user: str, wanted: Submission) -> tuple[Draft, Survey]:
        survey = self._desk.fleet.survey(wanted.on, wanted.exclude)
        found = self._desk.with_stock(survey, lambda tx, s: submitting.draft(tx, user, wanted, s))
        return found, survey

    def _checked(self, user: str, definition: Definition) -> tuple[Draft, Survey]:
        survey = self._desk.fleet.survey()
        found = self._desk.with_stock(
            survey, lambda tx, stock: submitting.checked(tx, user, definition, stock)
        )
        return found, survey

    def _permitted(self, user: str, drafted: tuple[Draft, Survey]) -> tuple[Draft, list[Permit]]:
        permits = self._watching.permits(user, drafted[0].node_ids)
        return submitting.permitted(drafted[0], permits), permits

    def _enqueue(
        self, call: Call, drafted: tuple[Draft, Survey], values: Sequence[Mapping[str, str]]
    ) -> list[Job]:
        found, _ = self._permitted(call.user, drafted)
        with self._desk.changing() as tx:
            if earlier := _recalled(tx, call):  # A retry has overtaken this call.
                return earlier
            jobs = submitting.enqueue(tx, call.user, found, values, take_stock(tx, drafted[1]))
            call.remember(tx, [jobs[0].submission])
            return jobs

    def _end(self, job: Job, *, force: bool) -> None:
        with self._desk.reading() as tx:
            now, removed = tx.now, tx.registry.catalog().retired_nodes
        ranks = Ranks(self._pool(), job, self._desk.fleet.inventory(), removed)
        states = block(ranks.end(block(ranks.states()), now))
        with self._desk.changing() as tx:
            if not (found := ending.current(tx, job.id, job.attempts[-1].run)):
                return
            if states:
                ending.conclude(tx, found[0], verdicts.verdict(found[1], states, None))
            elif force:
                reason = "It was given up while its node did not answer, and may still run."
                ending.conclude(tx, found[0], verdicts.Verdict("lost", reason=reason))

    def _rank(self, user: str, job_id: int, rank: int, attempt: int | None) -> tuple[Job, Target]:
        with self._desk.reading() as tx:
            job = permissions.own_job(tx, user, job_id)
        if attempt is not None and not 0 < attempt <= len(job.started):
            raise InputError(
                f"Job {job.id} has no attempt {attempt}: it has had {len(job.started)}."
            )
        chosen = job.started[attempt - 1] if attempt else None
        targets = started_ranks(job, self._desk.fleet.inventory(), chosen)
        if not 0 <= rank < len(targets):
            raise InputError(f"Job {job.id} has no rank {rank}: its last is {len(targets) - 1}.")
        return job, targets[rank]

    def _pool(self) -> Connections:
        self._has_connected = True
        return self._connections

    def _connect(self, target: Target) -> Connection:
        return block(self._pool().to(target.node, login=target.login))

    async def _finding(self, targets: Sequence[Target], sign: folders.Sign) -> list[set[str]]:
        async def look(target: Target) -> set[str] | None:
            with suppress(HiveError):
                connection = await self._pool().to(target.node, login=target.login)
                return await folders.finding(connection, sign)
            return None

        return [seen for seen in await asyncio.gather(*map(look, targets)) if seen is not None]


def _recalled(tx: Transaction, call: Call) -> list[Job]:
    return [job for number in call.recalled(tx) for job in tx.jobs.of_submission(number)]


def _check_paths(job: Job, paths: Sequence[str]) -> None:
    if not paths and not job.definition.work.snapshot:
        raise InputError(
            f"Job {job.id} ran in {job.cwd}, not in a snapshot, so its results are there.",
            remedy=f"To copy some here, name them: hive reserve get {job.id} PATH",
        )
    for path in paths:
        check_text(path, "path", _LONGEST_PATH)
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise InputError(f"'{path}' is not inside the job's folder, {job.cwd}.")


def _blocking(chunks: AsyncGenerator[bytes, None]) -> Generator[bytes, None, None]:
    async def take() -> bytes | None:
        return await anext(chunks, None)

    try:
        while (chunk := block(take())) is not None:
            yield chunk
    finally:
        block(chunks.aclose())
