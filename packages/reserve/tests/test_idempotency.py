"""A retry with the same idempotency key takes effect once, also across an upgrade."""

import hashlib
from dataclasses import field, make_dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hive.core import InputError
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.service.idempotency import fingerprint

JOB = JobRequest(work=CommandSpec(command="true"), count=1, duration=timedelta(hours=1))


def store_as_first_release(lab, user, key, ids):
    with lab.database.transaction(write=True) as tx:
        tx.idempotency_keys.add(user, key, hashlib.sha256(b"some repr").hexdigest(), ids)


def test_a_fingerprint_depends_on_values_and_not_on_how_they_are_declared():
    old = make_dataclass("Old", ["count", "start"])
    new = make_dataclass("New", ["start", "count", ("added", dict, field(default_factory=dict))])
    noon = datetime(2030, 5, 1, 12, tzinfo=UTC)
    same = new(noon.astimezone(ZoneInfo("Asia/Tokyo")), 2)
    assert fingerprint(["book", old(2, noon)]) == fingerprint(["book", same])
    assert fingerprint(["book", old(2, noon)]) != fingerprint(["book", old(3, noon)])


def test_the_text_that_a_fingerprint_hashes_stays_the_same():
    text = b'["submit", {"count": 1, "duration": 3600.0, "work": {"command": "true"}}]'
    assert fingerprint(["submit", JOB]) == f"json:{hashlib.sha256(text).hexdigest()}"


def test_a_retry_across_the_upgrade_gets_its_booking_and_its_jobs_again(lab):
    lab.add("a", 2)
    booking, (job,) = lab.book(1), lab.calendar.jobs.submit("ann", JOB)
    store_as_first_release(lab, "ann", "book", [booking.id])
    store_as_first_release(lab, "ann", "submit", [job.submission])
    assert lab.calendar.bookings.create("ann", lab.request(1), key="book") == booking
    assert lab.calendar.jobs.submit("ann", JOB, key="submit") == [job]
    assert (lab.calendar.bookings.list("ann"), lab.calendar.jobs.list("ann")) == ([booking], [job])


def test_an_old_key_that_is_reused_for_a_job_does_not_reveal_another_users(lab):
    lab.add("a", 2)
    booking, (job,) = lab.book(1, user="bob"), lab.calendar.jobs.submit("ann", JOB)
    assert booking.id == job.submission
    store_as_first_release(lab, "bob", "key", [booking.id])
    with pytest.raises(InputError, match="used for another request"):
        lab.calendar.jobs.submit("bob", JOB, key="key")
