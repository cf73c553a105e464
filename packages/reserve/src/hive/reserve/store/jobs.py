"""Storage of jobs, and of the snapshots of the folders that they run in.

Definitions and attempts are stored as JSON.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from itertools import groupby

import sqlalchemy as sa
from pydantic import TypeAdapter

from hive.reserve.domain.jobs import UNFINISHED, Attempt, Job, JobSpec, JobState, UnfetchedResults
from hive.reserve.store.session import MAX_ID, Row, Session
from hive.reserve.store.tables.jobs import jobs, pieces, snapshots, submissions, unfetched_results

_ROWS = sa.select(jobs, submissions.c.definition).join_from(jobs, submissions)
_IS_UNFINISHED = jobs.c.state.in_(UNFINISHED)
_SAVE = jobs.update().where(jobs.c.id == sa.bindparam("number"))
_REMOVED_SUFFIX = " (removed)"
"""The suffix of the name under which a removed user's jobs are kept."""
_ERASE_BATCH_SIZE = 500


class JobRecords:
    """The stored jobs. Every list is in the order of submission."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection

    def get(self, job_id: int) -> Job | None:
        """Return the job with this id, or None if there is none."""
        matches = self._load(jobs.c.id == job_id) if 0 < job_id <= MAX_ID else []
        return matches[0] if matches else None

    def in_state(self, *states: JobState) -> list[Job]:
        """Return the jobs of all users that are in one of these states."""
        return self._load(jobs.c.state.in_(states))

    def among(self, job_ids: Collection[int]) -> list[Job]:
        """Return the jobs that have these ids. Unknown ids are ignored."""
        return self._load(jobs.c.id.in_([n for n in job_ids if 0 < n <= MAX_ID]))

    def of_submission(self, number: int, *, after: int = 0, most: int | None = None) -> list[Job]:
        """Return the submission's jobs, or a page: the first `most` with an id above `after`."""
        if not 0 < number <= MAX_ID:
            return []
        return self._load((jobs.c.submission_id == number) & (jobs.c.id > after), most)

    def find(
        self,
        *,
        user: str | None,
        since: datetime | None,
        limit: int,
        after: int = 0,
        most: int | None = None,
    ) -> list[Job]:
        """Return the unfinished jobs, and the last `limit` jobs that ended after `since`.

        With `after` and `most` it returns a page of them, as `of_submission` does.
        """
        of_user = sa.true() if user is None else jobs.c.user_name == user
        ended = jobs.c.ended_at.is_not(None) if since is None else jobs.c.ended_at >= since
        # Jobs that are killed together end at the same time. The id makes all pages pick alike.
        newest_first = jobs.c.ended_at.desc(), jobs.c.id.desc()
        last = sa.select(jobs.c.id).where(of_user, ended).order_by(*newest_first).limit(limit)
        listed = sa.or_(of_user & _IS_UNFINISHED, jobs.c.id.in_(last.correlate(None)))
        return self._load(listed & (jobs.c.id > after), most)

    def count_unfinished(self, user: str) -> int:
        """Return how many of the user's jobs are queued or running."""
        query = sa.select(sa.func.count()).where(jobs.c.user_name == user, _IS_UNFINISHED)
        return self._connection.scalar(query) or 0

    def booking_ids(self) -> set[int]:
        """Return the ids of the bookings that the queue has made for unfinished jobs."""
        ids = self._connection.scalars(sa.select(jobs.c.booking_id).where(_IS_UNFINISHED))
        return set(filter(None, ids))

    def bookings_in_use(self) -> set[int]:
        """Return `booking_ids`, and the bookings that unfinished jobs were submitted into."""
        inside = sa.select(submissions.c.inside).join_from(jobs, submissions).where(_IS_UNFINISHED)
        return self.booking_ids().union(filter(None, self._connection.scalars(inside)))

    def add(self, drafts: Collection[Job]) -> list[Job]:
        """Store the jobs of one submission, which share a definition, and return them with ids."""
        (definition,) = {id(draft.definition): draft.definition for draft in drafts}.values()
        submission = self._insert(submissions, _submission_columns(definition))
        return [self._add(replace(draft, submission=submission)) for draft in drafts]

    def save(self, job: Job) -> Job:
        """Store a job's state, times, booking and attempts, and return the job."""
        self._connection.execute(_SAVE, _mutable_columns(job) | {"number": job.id})
        return job

    def naming_devices(self) -> dict[int, JobSpec]:
        """Return the definitions whose `where` names individual GPUs, by submission id."""
        query = sa.select(submissions.c.id, submissions.c.definition)
        rows = self._connection.execute(query.where(submissions.c.names_devices))
        return {number: _definition_from(text) for number, text in rows}

    def redefine(self, submission: int, definition: JobSpec) -> None:
        """Replace the definition that the jobs of a submission share."""
        update = submissions.update().where(submissions.c.id == submission)
        self._connection.execute(update.values(_submission_columns(definition)))

    def erase_env(self, *, ended_before: datetime | None = None) -> None:
        """Erase the environment variables of a batch of submissions that cannot be rerun.

        A submission qualifies if all of its jobs have ended and its snapshot or its user is gone.
        One that never had a snapshot qualifies if its last job ended before `ended_before`.
        """

        def has_job(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
            return sa.exists().where(jobs.c.submission_id == submissions.c.id, condition)

        snapshot = submissions.c.snapshot
        is_over = has_job(jobs.c.user_name.endswith(_REMOVED_SUFFIX)) | (
            snapshot.is_not(None) & ~sa.exists().where(snapshots.c.digest == snapshot)
        )
        if ended_before:
            is_over |= snapshot.is_(None) & ~has_job(jobs.c.ended_at >= ended_before)
        query = sa.select(submissions.c.id, submissions.c.definition)
        query = query.where(submissions.c.has_env, is_over, ~has_job(_IS_UNFINISHED))
        rows = self._connection.execute(query.limit(_ERASE_BATCH_SIZE)).all()
        for number, text in rows:
            old = _definition_from(text)
            self.redefine(number, replace(old, work=replace(old.work, env={}), env_erased=True))
        if rows:
            _definition_from.cache_clear()

    def add_unfetched(self, job_id: int, node_ids: Collection[str]) -> None:
        """Record that a job may have left results on these nodes."""
        known = sa.select(unfetched_results.c.node_id).filter_by(job_id=job_id)
        known = known.where(unfetched_results.c.node_id.in_(node_ids))
        new = set(node_ids).difference(self._connection.scalars(known))
        if rows := [{"job_id": job_id, "node_id": node_id} for node_id in new]:
            self._connection.execute(unfetched_results.insert(), rows)

    def forget_unfetched(self, job_id: int, node_id: str) -> None:
        """Record that a job has no results left to fetch from this node."""
        delete = unfetched_results.delete().filter_by(job_id=job_id, node_id=node_id)
        self._connection.execute(delete)

    def unfetched(self, node_ids: Collection[str]) -> list[UnfetchedResults]:
        """Return the jobs that may have unfetched results on these nodes, by node and user."""
        node_id = unfetched_results.c.node_id
        query = sa.select(node_id, jobs.c.user_name, jobs.c.id).join_from(unfetched_results, jobs)
        query = query.where(node_id.in_(node_ids)).order_by(node_id, jobs.c.user_name, jobs.c.id)
        return [
            UnfetchedResults(node_id=node, user=user, jobs=tuple(row.id for row in group))
            for (node, user), group in groupby(self._connection.execute(query), lambda row: row[:2])
        ]

    def reassign(self, user: str, to: str) -> None:
        """Move a removed user's jobs to another name, and erase their environment variables."""
        self._connection.execute(jobs.update().filter_by(user_name=user).values(user_name=to))
        self.erase_env()

    def _add(self, job: Job) -> Job:
        fixed_columns = {
            "submission_id": job.submission,
            "user_name": job.user,
            "own_values": json.dumps(dict(job.values)),
            "folder": job.folder,
            "submitted_at": job.submitted_at,
        }
        return replace(job, id=self._insert(jobs, fixed_columns | _mutable_columns(job)))

    def _insert(self, table: sa.Table, values: dict[str, object]) -> int:
        key = self._connection.execute(table.insert(), values).inserted_primary_key
        assert key
        return int(key[0])

    def _load(self, condition: sa.ColumnElement[bool], most: int | None = None) -> list[Job]:
        rows = self._connection.execute(_ROWS.where(condition).order_by(jobs.c.id).limit(most))
        return [_job_from(row) for row in rows]


def _mutable_columns(job: Job) -> dict[str, object]:
    return {
        "state": job.state,
        "exit_code": job.exit_code,
        "reason": job.reason,
        "queued_at": job.queued_at,
        "expected_start": job.expected_start,
        "ended_at": job.ended_at,
        "booking_id": job.booking,
        "attempts": _attempts_format().dump_json(job.attempts).decode(),
    }


def _job_from(row: Row) -> Job:
    return Job(
        id=row.id,
        user=row.user_name,
        submission=row.submission_id,
        definition=_definition_from(row.definition),
        values=json.loads(row.own_values),
        folder=row.folder,
        state=row.state,
        exit_code=row.exit_code,
        reason=row.reason,
        submitted_at=row.submitted_at,
        queued_at=row.queued_at,
        expected_start=row.expected_start,
        ended_at=row.ended_at,
        booking=row.booking_id,
        attempts=_attempts_format().validate_json(row.attempts),
    )


def _submission_columns(definition: JobSpec) -> dict[str, object]:
    """Return the definition as JSON, and the parts of it that queries need as columns."""
    return {
        "definition": json.dumps(_definition_format().dump_python(definition, mode="json")),
        "snapshot": definition.work.snapshot,
        "inside": definition.inside,
        "has_env": bool(definition.work.env),
        "names_devices": bool(definition.where and definition.where.devices),
    }


@lru_cache(256)
def _definition_from(text: str) -> JobSpec:
    return _definition_format().validate_json(text)


@cache
def _definition_format() -> TypeAdapter[JobSpec]:
    return TypeAdapter(JobSpec)


@cache
def _attempts_format() -> TypeAdapter[tuple[Attempt, ...]]:
    return TypeAdapter(tuple[Attempt, ...])


CHUNK_BYTES = 64 * 1024
CHUNKS_PER_READ = 64


class SnapshotRecords:
    """The stored snapshots of submitters' folders, each split into numbered chunks."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now
        self._jobs = JobRecords(session)

    def begin(self, user: str, digest: str, size: int) -> None:
        """Register a snapshot of `size` chunks. An existing one is kept, and counts as new."""
        row = {"user_name": user, "pieces": size, "used_at": self._now}
        if not self._connection.execute(snapshots.update().filter_by(digest=digest), row).rowcount:
            self._connection.execute(snapshots.insert(), row | {"digest": digest})

    def write(self, digest: str, data: Mapping[int, bytes]) -> None:
        """Store the numbered chunks that the database does not have yet."""
        known = sa.select(pieces.c.number).where(
            pieces.c.digest == digest, pieces.c.number.in_(data)
        )
        if new := sorted(data.keys() - set(self._connection.scalars(known))):
            rows = [{"digest": digest, "number": number, "data": data[number]} for number in new]
            self._connection.execute(pieces.insert(), rows)

    def has(self, digest: str) -> bool:
        """Return whether the snapshot is registered, even if some of its chunks are missing."""
        return bool(self._connection.scalar(sa.select(snapshots.c.pieces).filter_by(digest=digest)))

    def sizes(self, user: str) -> dict[str, int]:
        """Return the size in chunks of each of a user's snapshots, least recently used first."""
        query = sa.select(snapshots.c.digest, snapshots.c.pieces).filter_by(user_name=user)
        rows = self._connection.execute(query.order_by(snapshots.c.used_at))
        return {row.digest: row.pieces for row in rows}

    def of_unfinished_jobs(self, user: str) -> set[str]:
        """Return the digests of the snapshots that the user's unfinished jobs need."""
        query = sa.select(submissions.c.snapshot).join_from(jobs, submissions).distinct()
        unfinished = jobs.c.user_name == user, jobs.c.ended_at.is_(None)
        return set(filter(None, self._connection.scalars(query.where(*unfinished))))

    def is_complete(self, user: str, digest: str) -> bool:
        """Return whether the snapshot is this user's, and all of its chunks are stored."""
        count = sa.select(sa.func.count()).where(pieces.c.digest == digest).scalar_subquery()
        condition = snapshots.c.digest == digest, snapshots.c.user_name == user
        return bool(
            self._connection.scalar(sa.select(snapshots.c.pieces == count).where(*condition))
        )

    def read(self, digest: str, first: int) -> bytes:
        """Return up to `CHUNKS_PER_READ` chunks from `first` on, or no bytes past the end."""
        query = sa.select(pieces.c.data).where(pieces.c.digest == digest, pieces.c.number >= first)
        chunks = self._connection.scalars(query.order_by(pieces.c.number).limit(CHUNKS_PER_READ))
        return b"".join(chunks)

    def reassign(self, user: str, to: str) -> None:
        """Move a user's snapshots to another name."""
        self._connection.execute(snapshots.update().filter_by(user_name=user).values(user_name=to))

    def forget_one(self, unused_since: datetime) -> None:
        """Remove one snapshot that no job has needed since `unused_since`, if there is any."""
        needed = (
            sa.select(submissions.c.snapshot)
            .join_from(jobs, submissions)
            .where(sa.or_(jobs.c.ended_at.is_(None), jobs.c.ended_at >= unused_since))
            .where(submissions.c.snapshot.is_not(None))
        )
        old = snapshots.c.used_at < unused_since, snapshots.c.digest.not_in(needed)
        if digest := self._connection.scalar(sa.select(snapshots.c.digest).where(*old).limit(1)):
            self.forget(digest)

    def forget(self, digest: str) -> None:
        """Remove a snapshot, and erase the variables of the jobs that needed it for a rerun."""
        for table in (pieces, snapshots):
            self._connection.execute(table.delete().where(table.c.digest == digest))
        self._jobs.erase_env()
