"""Jobs to and from their rows. Definitions and attempts are kept as JSON."""

import json
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache

import sqlalchemy as sa
from pydantic import TypeAdapter

from hive.reserve.domain.jobs import UNFINISHED, Attempt, Definition, Job, JobState
from hive.reserve.store.job_schema import jobs, submissions
from hive.reserve.store.session import LARGEST_ID, Row, Session

_ROWS = sa.select(jobs, submissions.c.definition).join_from(jobs, submissions)
_IS_UNFINISHED = jobs.c.state.in_(UNFINISHED)
_DEVICES = '"devices": ["'
"""Spares reading every submission that was ever made."""


class JobRecords:
    """Every list is in the order of submission."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection

    def get(self, job_id: int) -> Job | None:
        found = self._load(jobs.c.id == job_id) if 0 < job_id <= LARGEST_ID else []
        return found[0] if found else None

    def in_state(self, *states: JobState) -> list[Job]:
        return self._load(jobs.c.state.in_(states))

    def of_submission(self, number: int) -> list[Job]:
        return self._load(jobs.c.submission_id == number) if 0 < number <= LARGEST_ID else []

    def find(self, *, user: str | None, since: datetime | None, limit: int) -> list[Job]:
        """The unfinished ones, and the last `limit` of those that have ended since then."""
        own = sa.true() if user is None else jobs.c.user_name == user
        ended = jobs.c.ended_at.is_not(None) if since is None else jobs.c.ended_at >= since
        last = sa.select(jobs.c.id).where(own, ended).order_by(jobs.c.ended_at.desc()).limit(limit)
        return self._load(sa.or_(own & _IS_UNFINISHED, jobs.c.id.in_(last.correlate(None))))

    def booking_ids(self) -> set[int]:
        """The bookings that the queue has made for unfinished jobs."""
        found = self._connection.scalars(sa.select(jobs.c.booking_id).where(_IS_UNFINISHED))
        return set(filter(None, found))

    def bookings_in_use(self) -> set[int]:
        """Those, and the ones that unfinished jobs were submitted into."""
        inside = sa.select(submissions.c.inside).join_from(jobs, submissions).where(_IS_UNFINISHED)
        return self.booking_ids().union(filter(None, self._connection.scalars(inside)))

    def add(self, drafts: Collection[Job]) -> list[Job]:
        """Store jobs that have one definition, each under a new id."""
        (definition,) = {id(draft.definition): draft.definition for draft in drafts}.values()
        submission = self._insert(
            submissions,
            {
                "definition": _text_of(definition),
                "snapshot": definition.work.snapshot,
                "inside": definition.inside,
            },
        )
        return [self._add(replace(draft, submission=submission)) for draft in drafts]

    def save(self, job: Job) -> Job:
        self._connection.execute(jobs.update().where(jobs.c.id == job.id), _changeable(job))
        return job

    def naming_devices(self) -> dict[int, Definition]:
        """By their submission, the definitions whose `where` has single GPUs."""
        query = sa.select(submissions.c.id, submissions.c.definition)
        rows = self._connection.execute(query.where(submissions.c.definition.contains(_DEVICES)))
        return {number: _definition_from(text) for number, text in rows}

    def redefine(self, submission: int, definition: Definition) -> None:
        update = submissions.update().where(submissions.c.id == submission)
        self._connection.execute(update.values(definition=_text_of(definition)))

    def reassign(self, user: str, to: str) -> None:
        self._connection.execute(jobs.update().filter_by(user_name=user).values(user_name=to))

    def _add(self, job: Job) -> Job:
        lasting = {
            "submission_id": job.submission,
            "user_name": job.user,
            "own_values": json.dumps(dict(job.values)),
            "folder": job.folder,
            "submitted_at": job.submitted_at,
        }
        return replace(job, id=self._insert(jobs, lasting | _changeable(job)))

    def _insert(self, table: sa.Table, values: dict[str, object]) -> int:
        key = self._connection.execute(table.insert(), values).inserted_primary_key
        assert key
        return int(key[0])

    def _load(self, which: sa.ColumnElement[bool]) -> list[Job]:
        rows = self._connection.execute(_ROWS.where(which).order_by(jobs.c.id))
        return [_job_from(row) for row in rows]


def _changeable(job: Job) -> dict[str, object]:
    return {
        "state": job.state,
        "exit_code": job.exit_code,
        "reason": job.reason,
        "queued_at": job.queued_at,
        "expected_start": job.expected_start,
        "ended_at": job.ended_at,
        "booking_id": job.booking,
        "attempts": _attempts().dump_json(job.attempts).decode(),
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
        attempts=_attempts().validate_json(row.attempts),
    )


def _text_of(definition: Definition) -> str:
    return json.dumps(_definitions().dump_python(definition, mode="json"))


@lru_cache(256)
def _definition_from(text: str) -> Definition:
    return _definitions().validate_json(text)


@cache
def _definitions() -> TypeAdapter[Definition]:
    return TypeAdapter(Definition)


@cache
def _attempts() -> TypeAdapter[tuple[Attempt, ...]]:
    return TypeAdapter(tuple[Attempt, ...])
