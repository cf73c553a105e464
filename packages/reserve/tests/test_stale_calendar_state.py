"""Answers stay right while a GPU remap is pending, and while keys of version 0.1 are stored."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from hive.core import InputError, RefusedError
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.requests import ABSENT, BookingChange
from hive.reserve.domain.rules import Grant, Group, Quota, User

HOUR = timedelta(hours=1)
JOB = JobRequest(work=CommandSpec(command="true"), count=1, duration=HOUR)
OPERATIONS = [
    *("book", "rebook", "extend", "release", "submit", "rerun", "block"),
    *("save_user", "save_group", "save_quota", "remove", "invite"),
]


def test_a_dry_run_applies_a_grant_that_names_a_replaced_gpu(lab):
    lab.add("a", 2, cluster="train")
    lab.rule(Grant(name="second", hardware=lab.calendar.nodes.hardware("root", ["a/1"])))
    lab.change_gpu("a", 0, id="GPU-new-0")
    lab.change_gpu("a", 1, id="GPU-new-1")
    offered = lab.calendar.bookings.preview("ann", lab.request(1))
    with pytest.raises(RefusedError, match="a/0 in no grant"):
        lab.calendar.bookings.preview("ann", lab.request(2))
    assert lab.calendar.rules.get("root").grants[0].hardware.devices == ("GPU-a-1",)
    assert offered.holds == lab.book(1).holds


def test_a_dry_run_respects_maintenance_of_a_replaced_gpu(lab):
    lab.add("a", 1, cluster="train")
    lab.calendar.maintenance.create("root", lab.calendar.nodes.hardware("root", ["a/0"]))
    lab.change_gpu("a", 0, id="GPU-new")
    with pytest.raises(RefusedError, match="in maintenance"):
        lab.calendar.bookings.preview("ann", lab.request(1))


def test_the_slices_of_a_replaced_gpu_show_as_they_will_after_the_remap(lab):
    lab.add("a", 1, cluster="train")
    lab.book(1)
    lab.change_gpu("a", 0, id="GPU-new")
    lab.split("a", 0, 2)
    before_remap = lab.states()
    lab.calendar.nodes.sync("ann")
    assert before_remap == lab.states()
    assert "free" not in before_remap.values()


@pytest.fixture
def calls(lab):
    """Return a call of each operation that takes a key, on a calendar where all can succeed."""
    lab.add("a", 8)
    calendar = lab.calendar
    calendar.rules.save("ann", Group(name="old"))
    (job,) = calendar.jobs.submit("ann", replace(JOB, work=CommandSpec(command="false")))
    lab.wait("25h")
    booking = lab.book(2, after="2h")
    lab.book(1, user="bob")
    bookings, rules = calendar.bookings, calendar.rules
    hardware = calendar.nodes.hardware("ann", ["a/7"])
    return {
        "book": partial(bookings.create, "ann", lab.request(1)),
        "book_more": partial(bookings.create, "ann", lab.request(3)),
        "book_longer": partial(bookings.create, "ann", lab.request(1, "9h")),
        "rebook": partial(bookings.rebook, "ann", booking.id, lab.request(4, after="5h")),
        "extend": partial(bookings.update, "ann", booking.id, BookingChange(extend_by=HOUR)),
        "release": partial(bookings.release, "ann", booking.id, count=1),
        "submit": partial(calendar.jobs.submit, "ann", JOB),
        "submit_longer": partial(calendar.jobs.submit, "ann", replace(JOB, duration=2 * HOUR)),
        "rerun": partial(calendar.jobs.rerun, "ann", [job.id]),
        "block": partial(calendar.maintenance.create, "ann", hardware),
        "block_for_fans": partial(calendar.maintenance.create, "ann", hardware, reason="fans"),
        "save_user": partial(rules.save, "ann", User(name="cy")),
        "save_group": partial(rules.save, "ann", Group(name="new")),
        "save_quota": partial(rules.save, "ann", Quota(name="most", gpus=7)),
        "save_lower_quota": partial(rules.save, "ann", Quota(name="most", gpus=6)),
        "remove": partial(rules.remove, "ann", "group", "old"),
        "invite": partial(calendar.accounts.invite, "ann", User(name="di"), version=ABSENT),
    }


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_key_of_the_first_release_answers_only_its_own_request(lab, calls, operation):
    calls[operation](key="new")
    with lab.database.transaction(write=True) as tx:
        _, ids = tx.idempotency_keys.find("ann", "new")
        tx.idempotency_keys.add("ann", "old", "0" * 64, ids)
    audit_log = lab.calendar.reports.audit("ann")
    for other in calls.keys() - {operation}:
        with pytest.raises(InputError, match="used for another request"):
            calls[other](key="old")
    calls[operation](key="old")
    added = lab.calendar.reports.audit("ann")[len(audit_log) :]
    assert [entry.action for entry in added] == (["invite"] if operation == "invite" else [])
