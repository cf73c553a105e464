"""A change that names a version is made only to that version."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from hive.reserve import ConflictError, Grant, Group, Limit, Quota, User
from hive.reserve.cli import admin_changes
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import EVERYTHING, subject_of
from hive_testing.server import ThreadServer

HOUR = timedelta(hours=1)
RECORDS = {
    "user": (User(name="x", role="admin"), {"role": "user"}),
    "group": (Group(name="x"), {"default": True}),
    "grant": (Grant(name="x"), {"hours": ()}),
    "limit": (Limit(name="x", max_ahead=HOUR), {"max_ahead": 2 * HOUR}),
    "quota": (Quota(name="x", gpus=1), {"gpus": 2}),
}
local_and_server = pytest.mark.usefixtures("connection_mode")


@pytest.fixture
def lab(lab):
    lab.add("a", 4)
    lab.calendar.rules.save("root", User(name="root", role="admin"))
    return lab


@local_and_server
def test_a_user_group_or_rule_is_changed_only_at_the_version_that_was_read(client):
    admin = client.admin
    for kind, (record, change) in RECORDS.items():
        read = admin.save(record, version=0).version
        assert read == admin.rules().versions[subject_of(record)]
        newer = admin.save(replace(record, **change), version=read).version
        before = admin.rules(), admin.audit()
        with pytest.raises(ConflictError, match="has changed since"):
            admin.save(record, version=read)
        with pytest.raises(ConflictError, match="has changed since"):
            admin.remove(kind, "x", version=read)
        with pytest.raises(ConflictError, match=f"There is a {kind} 'x' already"):
            admin.save(record, version=0)
        assert (admin.rules(), admin.audit()) == before

        admin.remove(kind, "x", version=newer)
        with pytest.raises(ConflictError, match="has been removed"):
            admin.save(record, version=newer)
        assert subject_of(record) not in admin.rules().versions
        assert admin.save(record).version > newer, "a namesake never has an earlier one's version"
        assert admin.remove(kind, "x").applied


@local_and_server
def test_the_library_changes_a_booking_only_at_the_version_that_was_read(client):
    read = client.book(2, duration="1h", at="in 1d")
    moved = client.move(read.id, at="in 2d", version=read.version)
    for stale in (
        lambda: client.move(read.id, at="in 1d", version=read.version),
        lambda: client.extend(read.id, by="1h", version=read.version),
        lambda: client.retitle(read.id, "t", version=read.version),
        lambda: client.release(read.id, count=1, version=read.version),
        lambda: client.cancel(read.id, version=read.version),
    ):
        with pytest.raises(ConflictError, match="version 2, not 1"):
            stale()
    assert client.booking(read.id).holds == moved.holds
    assert client.cancel(read.id, version=moved.version).state == "cancelled"
    assert client.cancel(read.id, version=moved.version).version == 3, "it can be repeated"


@local_and_server
def test_the_commands_print_a_version_and_take_one(reserve):
    assert reserve.json("1 --for 1h --at 'in 1d'")["version"] == 1
    assert reserve.json("retitle 1 t --if-version 1")["version"] == 2
    assert reserve.json("quotas add q --gpus 4")["version"] == 1
    reserve("groups add g")
    reserve("maintenance add --on local --at 'in 9d'")
    for line in (
        *("retitle 1 u", "extend 1 --by 1h", "move 1 --for 2h", "move 1 --earliest"),
        *("release 1", "cancel 1", "quotas set q --gpus 1", "quotas remove q"),
        *("users set ann --email a@b", "users remove ann", "groups set g --default"),
        *("groups remove g", "maintenance end 1"),
    ):
        assert "has changed since" in reserve(f"{line} --if-version 7", status=3).err, line
    for command in ("quotas", "users", "groups", "maintenance"):
        assert [item["version"] for item in reserve.json(command)] == [1]


@local_and_server
def test_a_command_does_not_undo_a_change_made_during_its_question(reserve, client, monkeypatch):
    reserve("groups add staff")
    reserve("users add bob --admin --group staff")
    reserve("grants add staff --group staff")
    reserve("1 --for 1h", user="bob")
    demoted = User(name="bob", groups=("staff",))
    monkeypatch.setattr(admin_changes, "confirm", lambda *_, yes: client.admin.save(demoted))
    reserve("users set bob --leave staff", status=3)
    assert demoted in client.admin.rules().users


def test_only_what_a_user_can_change_makes_a_new_version_of_a_booking(lab):
    booking = lab.book(1, leased=True, title="t")
    lab.wait("1m")
    lab.calendar.bookings.renew("ann", booking.id)
    lab.calendar.bookings.update("ann", booking.id, BookingChange(title="t"))
    assert (lab.reread(booking).version, lab.reread(booking).changed_at) == (1, None)
    changed = lab.calendar.bookings.update("ann", booking.id, BookingChange(description="d"))
    assert (changed.version, changed.changed_at, changed) == (2, lab.now, lab.reread(booking))
    assert lab.calendar.bookings.timeline("ann", lab.now, lab.later("1h")).spans[0]["version"] == 2


def test_removing_a_group_makes_a_new_version_of_its_members(lab):
    lab.calendar.rules.save("root", Group(name="g"))
    read = lab.calendar.rules.save("root", User(name="bob", groups=("g",))).version
    lab.calendar.rules.remove("root", "group", "g")
    assert lab.calendar.rules.get("root").versions == {"user:root": 1, "user:bob": read + 1}


def test_of_simultaneous_edits_of_one_version_exactly_one_is_made(lab, open_lab):
    booking = lab.book(1)
    calendars = [open_lab(lab.location).calendar for _ in range(4)]
    together = threading.Barrier(len(calendars))

    def winners(edit):
        def attempt(number):
            calendars[number].rules.get("root")  # Each has the old version in its cache.
            together.wait()
            try:
                edit(calendars[number], number)
            except ConflictError:
                return []
            return [number]

        with ThreadPoolExecutor(len(calendars)) as pool:
            return [n for won in pool.map(attempt, range(len(calendars))) for n in won]

    for version in (0, 1):
        (won,) = winners(
            lambda c, n, v=version: c.rules.save("root", Quota(name="q", gpus=n), version=v)
        )
        assert lab.calendar.rules.get("root").quotas[0].gpus == won
    (won,) = winners(
        lambda c, n: c.bookings.update("ann", booking.id, BookingChange(title=str(n)), version=1)
    )
    assert lab.reread(booking).title == str(won)


def test_over_http_a_conflict_is_409_and_a_repeat_with_its_key_is_no_conflict(lab):
    lab.book(2, after="1d")
    lab.calendar.maintenance.create("root", EVERYTHING, start=lab.later("9d"))
    placement = {"count": 2, "duration": 60, "start": lab.later("2d").isoformat()}
    with ThreadServer(lab.calendar) as server:
        api = server.client("root")
        for number, (method, path, body) in enumerate(
            [
                ("PATCH", "bookings/1?version=1", {"extend_by": 60}),
                ("PUT", "bookings/1?version=2", placement),
                ("POST", "bookings/1/release?version=3", {"count": 1}),
                ("POST", "invitations?version=0", {"name": "bob"}),
                ("PUT", "users/bob?version=1", {"name": "bob", "email": "b@lab"}),
                ("DELETE", "users/bob?version=2", None),
            ]
        ):
            for _ in range(2):
                key = {"Idempotency-Key": str(number)}
                api.request(method, path, json=body, headers=key).raise_for_status()
            stale = api.request(method, path, json=body)
            assert (stale.status_code, stale.json()["error"]["reason"]) == (409, "conflict"), path
        assert api.post("invitations?version=2", json={"name": "bob"}).status_code == 409
        assert api.delete("maintenance/1?version=2").status_code == 409
        assert api.delete("bookings/1?version=-1").status_code == 400
        assert api.get("rules").json()["versions"] == {"user:root": 1}
        assert api.get("bookings/1").json()["version"] == 4
