"""Reading waits for no writer and changes no booking, and still gives the right answers."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from hive.core import RefusedError
from hive.reserve.domain.rules import Grant, Quota, User
from hive.reserve.store.database import Database

HOUR = timedelta(hours=1)


@contextmanager
def write_lock(lab):
    """Holds the lock as another process would. A call that waited for it would fail."""
    other = Database(lab.location)
    try:
        with other.transaction(write=True):
            yield
    finally:
        other.close()


def audit_log(lab):
    return [(entry.action, entry.subject) for entry in lab.calendar.reports.audit("ann")]


def test_every_read_is_answered_while_another_process_holds_the_write_lock(lab):
    lab.add("a", 2)
    booking, calendar = lab.book(1), lab.calendar
    with write_lock(lab):
        assert lab.states() == {"a/0": "booked", "a/1": "free"}
        assert calendar.bookings.preview("bob", lab.request(1)).holds[0].gpu.name == "a/1"
        assert calendar.nodes.hardware("ann", ["a/1"]).devices == ("GPU-a-1",)
        assert calendar.bookings.list("ann") == [calendar.bookings.get("ann", booking.id)]
        assert len(calendar.bookings.timeline("ann", lab.now, lab.now + HOUR).spans) == 1
        assert len(calendar.nodes.gpus("ann")) == 2
        assert calendar.reports.usage("ann", start=lab.now - HOUR).rows == ()
        assert calendar.rules.get("ann").grants == ()
        assert calendar.watcher.permits("ann", ["a"]) == []
        assert calendar.jobs.list("ann") == calendar.maintenance.list("ann") == []


def test_reading_unchanged_hardware_opens_no_write_transaction(lab, monkeypatch):
    lab.add("a", 2)
    lab.book(1, leased=True)
    lab.wait("10m")
    writes, transaction = [], lab.database.transaction

    def counted(*, write, **options):
        writes.append(write)
        return transaction(write=write, **options)

    monkeypatch.setattr(lab.database, "transaction", counted)
    lab.states()
    lab.calendar.bookings.preview("bob", lab.request(1))
    lab.calendar.nodes.hardware("ann", ["a"])
    assert set(writes) == {False}


def test_a_token_is_recognised_while_another_process_holds_the_write_lock(lab):
    lab.calendar.rules.save("root", User(name="ann"))
    secret = lab.calendar.accounts.add_token("ann", "laptop").secret
    with write_lock(lab):
        assert lab.calendar.accounts.identify("api", secret).user == "ann"
    lab.calendar.accounts.identify("api", secret)
    assert lab.calendar.accounts.tokens("ann")[0].last_used_at == lab.now


def test_a_lapsed_booking_counts_as_ended_before_a_writer_has_ended_it(lab):
    lab.add("a", 1)
    lab.rule(Quota(name="one", gpus=1, gpu_hours=5))
    lab.book(1, "4h", leased=True)
    later = lab.book(1, "30m", after="4h", user="bob")
    lab.wait("10m")
    before = audit_log(lab)
    (gpu,) = lab.calendar.nodes.overview("ann").gpus
    assert (gpu.status, gpu.holder, gpu.free_until) == ("free", None, later.start)
    offered = lab.calendar.bookings.preview("ann", lab.request(1, "3h"))
    assert audit_log(lab) == before
    assert offered.holds == lab.book(1, "3h").holds


def test_new_gpus_are_shown_and_can_be_granted_although_they_could_not_be_stored(lab):
    lab.add("a", 2)
    with write_lock(lab):
        assert lab.states() == {"a/0": "free", "a/1": "free"}
        assert lab.calendar.bookings.preview("ann", lab.request(2)).id == 0
        hardware = lab.calendar.nodes.hardware("root", ["a/1"])
    assert lab.calendar.nodes.gpus("ann") == []
    lab.rule(Grant(name="one", hardware=hardware))
    assert lab.place(1) == "a/1"


def test_new_gpus_are_stored_by_a_read_when_nobody_is_writing(lab):
    lab.add("a", 2)
    lab.states()
    assert [gpu.name for gpu in lab.calendar.nodes.gpus("ann")] == ["a/0", "a/1"]


def test_a_replaced_gpu_shows_as_booked_but_only_a_writer_moves_the_booking(lab):
    lab.add("a", 1, cluster="train")
    booking = lab.book(1)
    lab.change_gpu("a", 0, id="GPU-new")
    assert lab.states() == {"a/0": "booked"}
    with pytest.raises(RefusedError, match="held by ann"):
        lab.calendar.bookings.preview("bob", lab.request(1))
    assert lab.reread(booking) == booking
    lab.refusal(1, user="bob")
    assert lab.reread(booking).holds[0].gpu.id == "GPU-new"
