"""Users, groups, grants, limits, quotas, maintenance, the audit log and imports in the service."""

import base64
import hashlib
from dataclasses import replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from pydantic import TypeAdapter

from hive.core import InputError, Node, RefusedError
from hive.reserve import Audience, Grant, Group, Limit, Quota, User, WeeklyHours
from hive.reserve.domain.imports import Archive, ArchivedBooking, ArchivedUser
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Hardware

HOUR = timedelta(hours=1)
WARSAW = ZoneInfo("Europe/Warsaw")
NIGHTS = WeeklyHours(days=(1, 2, 3, 4, 5), start=time(18), end=time(8), zone=WARSAW.key)
STUDENTS = Audience(groups=("students",))
DIGEST = base64.b64encode(hashlib.pbkdf2_hmac("sha256", b"correct-horse-1", b"\xfb\xef\xbe", 10))
HASH = f"$pbkdf2-sha256$10$....${DIGEST.decode().rstrip('=').replace('+', '.')}"


@pytest.fixture
def lab(lab):
    lab.add("a", 4)
    return lab


@pytest.fixture
def calendar(lab):
    return lab.calendar


def log(calendar, user="root", **filters):
    return [(e.user, e.action, e.subject) for e in calendar.reports.audit(user, **filters)]


@pytest.mark.parametrize(
    ("good", "wrong"),
    [
        (User(name="ann"), {"name": "two words"}),
        (User(name="ann"), {"name": "-rf"}),
        (User(name="ann"), {"name": "a\x1b[2J"}),
        (User(name="ann"), {"email": "nowhere"}),
        (Group(name="g"), {"name": ""}),
        (Limit(name="l", max_ahead=HOUR), {"max_ahead": None}),
        (Quota(name="q", gpus=1), {"gpu_hours": float("nan")}),
        (Quota(name="q", gpus=1), {"zone": "Mars/Olympus"}),
        (NIGHTS, {"days": (0,)}),
        (NIGHTS, {"zone": "Europe"}),
    ],
)
def test_a_wrong_rule_is_bad_input(good, wrong):
    with pytest.raises(InputError):
        replace(good, **wrong)


def test_the_first_to_set_rules_becomes_the_admin_and_one_always_remains(lab, calendar):
    for name in ("x", "j.doe@lab.example", "LAB\\jo", "1000"):
        calendar.rules.save("root", User(name=name))
    for action in (
        lambda: calendar.rules.save("x", User(name="x", role="admin")),
        lambda: calendar.maintenance.create("x", Hardware(everything=True)),
        lambda: calendar.import_archive("x", Archive(source="")),
        lambda: lab.book(1, user="x", holder="bob"),
    ):
        with pytest.raises(RefusedError, match="Only an admin"):
            action()
    with pytest.raises(RefusedError, match="no admin"):
        calendar.rules.remove("root", "user", "root")
    booking = lab.book(1, user="root", holder="x")
    assert (booking.user, calendar.bookings.cancel("root", booking.id).state) == ("x", "cancelled")


def test_only_an_admin_sees_mail_addresses_and_the_whole_log(lab, calendar):
    calendar.rules.save("root", User(name="bob", email="bob@lab.example"))
    lab.book(1)
    assert [calendar.rules.get(who).users[0].email for who in ("root", "ann")] == [
        "bob@lab.example",
        None,
    ]
    assert log(calendar, "ann") == [("ann", "book", "booking:1")]


def test_new_and_unknown_users_are_in_the_default_groups(lab, calendar):
    calendar.rules.save("root", User(name="old"))
    calendar.rules.save("root", Group(name="students", default=True))
    calendar.rules.save("root", User(name="new"))
    lab.rule(Grant(name="all", audience=STUDENTS))
    assert [lab.place(1, user=name) for name in ("new", "unknown")] == ["a/0", "a/1"]
    assert "in no grant of old's" in str(lab.refusal(1, user="old"))
    with pytest.raises(InputError, match="The grant 'all' is for the group"):
        calendar.rules.remove("root", "group", "students")
    with pytest.raises(InputError, match="Did you mean 'students'"):
        lab.rule(Grant(name="typo", audience=Audience(groups=("student",))))


def test_a_grant_opens_its_gpus_in_its_hours_and_grants_add_up(lab, calendar):
    lab.rule(
        Grant(name="nights", hardware=calendar.nodes.hardware("root", ["a/3"]), hours=(NIGHTS,))
    )
    refusal = lab.refusal(1, "14h")
    assert "a/3 outside ann's grant 'nights' (mon-fri 18:00-08:00 Europe/Warsaw)" in refusal.message
    assert refusal.fits_at == datetime(2030, 5, 1, 18, tzinfo=WARSAW)
    assert "not fit within a year" in lab.refusal(1, "15h").remedy
    lab.rule(
        Grant(name="today", hardware=calendar.nodes.hardware("root", ["a"]), end=refusal.fits_at)
    )
    assert lab.place(1, duration="18h") == "a/3"


def test_narrowing_a_grant_cancels_only_bookings_that_were_shown(lab, calendar):
    lab.rule(Grant(name="g"))
    kept, shown = lab.book(1, on="a/0"), lab.book(1, on="a/1")
    narrow = Grant(name="g", hardware=Hardware(devices=("GPU-a-0",)))
    before = calendar.rules.get("root"), log(calendar)
    outcome = lab.rule(narrow)
    assert (outcome.applied, outcome.cancels) == (False, (shown,))
    assert (calendar.rules.get("root"), log(calendar)) == before
    late = lab.book(1, on="a/2")
    assert not lab.rule(narrow, cancel=[shown.id]).applied
    assert lab.rule(narrow, cancel=[kept.id, shown.id, late.id]).applied
    assert calendar.bookings.list("ann") == [kept]


def test_leaving_a_group_narrows_its_grants_too(lab, calendar):
    calendar.rules.save("root", Group(name="students"))
    calendar.rules.save("root", User(name="ann", groups=("students",)))
    lab.rule(Grant(name="g", audience=STUDENTS))
    booking = lab.book(1)
    assert calendar.rules.save("root", User(name="ann")).cancels == (booking,)
    assert calendar.rules.remove("root", "user", "ann").cancels == (booking,)
    assert calendar.rules.remove("root", "grant", "g").applied, "with no grant, all is open again"


def test_limits_bound_length_and_lead_also_of_changes_and_windows(lab, calendar):
    lab.rule(Limit(name="near", max_duration=4 * HOUR, max_ahead=2 * HOUR))
    assert "limit 'near' allows ann bookings of at most 4h" in str(lab.refusal(1, "241m"))
    assert "limit 'near' lets ann book at most 2h ahead" in str(lab.refusal(1, after="121m"))
    booking = lab.book(4, "4h", after="2h")
    assert "but the limit 'near'" in lab.refusal(1, "3h", earliest=True).remedy
    for change in (BookingChange(extend_by=HOUR), BookingChange(start=lab.later("3h"))):
        with pytest.raises(RefusedError, match="limit 'near'"):
            calendar.bookings.update("ann", booking.id, change)


def test_a_quota_names_itself_and_when_it_has_room(lab):
    lab.rule(Quota(name="fair", gpus=2, gpu_hours=10, zone=WARSAW.key))
    first = lab.book(2, "4h")
    refusal = lab.refusal(1)
    assert "quota 'fair' allows ann 2 GPUs at once: this would add 1 to the 2" in refusal.message
    assert refusal.fits_at == first.end
    refusal = lab.refusal(1, "3h", after="1d")
    assert "10 GPU-hours a week: this would add 3 to the 8" in refusal.message
    assert refusal.fits_at == datetime(2030, 5, 5, 22, tzinfo=WARSAW)
    assert lab.place(2, user="bob") == "a/[2-3]"


def test_a_quota_can_be_pooled_and_can_exempt_the_same_day(lab):
    team = Audience(users=("ann", "bob"))
    for name in team.users:
        lab.calendar.rules.save("root", User(name=name))
    lab.rule(Quota(name="team", audience=team, gpus=1, pooled=True, exempt_same_day=True))
    lab.book(1, after="1d", user="cy")
    lab.book(1, after="1d", user="bob")
    assert "its members together 1 GPU" in str(lab.refusal(1, after="1d"))
    today = lab.book(2, "24h", on="a/[2-3]")
    with pytest.raises(RefusedError, match="quota 'team'"):
        lab.calendar.bookings.update("ann", today.id, BookingChange(extend_by=HOUR))


def test_maintenance_shows_whom_it_hits_and_keeps_others_out_until_it_is_ended(lab, calendar):
    lab.book(1, "1h", on="a/0")
    hit = lab.book(2, "3h", on="a/[1-2]")
    fans = {"hardware": calendar.nodes.hardware("root", ["a/[0-1]"]), "start": lab.later("1h")}
    assert calendar.maintenance.create("root", **fans, cancel=True, dry_run=True).hits == (hit,)
    assert (calendar.maintenance.list("root"), lab.reread(hit)) == ([], hit)
    outcome = calendar.maintenance.create("root", **fans, reason="fans")
    assert calendar.maintenance.list("ann") == [outcome]
    lab.wait("2h")
    assert "a/0 in maintenance (fans)" in str(lab.refusal(1, on="a/0", earliest=True))
    assert lab.states()["a/0"] == "maintenance"
    calendar.maintenance.end("root", outcome.maintenance.id)
    assert lab.place(1, on="a/0") == "a/0"
    assert len(calendar.maintenance.create("root", Hardware(nodes=("a",)), cancel=True).hits) == 2
    assert calendar.bookings.list("ann") == []


def test_rules_for_a_node_hold_under_another_name_for_it(lab, calendar):
    lab.readings["alias"] = replace(lab.readings["a"], node=Node(name="alias"))
    hit = lab.book(1, on="alias")
    hardware = calendar.nodes.hardware("root", ["a"])
    assert lab.rule(Grant(name="a", hardware=hardware)).applied
    assert lab.place(1, on="alias") == "alias/1"
    assert calendar.maintenance.create("root", hardware).hits[0].id == hit.id
    assert "in maintenance" in str(lab.refusal(1, on="alias"))


@pytest.mark.parametrize("has_admin", [True, False])
def test_a_member_who_removes_a_node_ends_only_their_own_bookings(lab, calendar, has_admin):
    if has_admin:
        calendar.rules.save("root", User(name="ann"))
    lab.book(1)
    other = lab.book(1, user="bob")
    calendar.nodes.update("ann", added={}, removed=frozenset("a"))
    assert calendar.bookings.list("ann", everyone=True) == [other]


def test_every_change_is_logged_with_who_and_when(lab, calendar):
    booking = lab.book(2, after="1h")
    for change in (
        BookingChange(title="t"),
        BookingChange(extend_by=HOUR),
        BookingChange(start=lab.later("2h")),
    ):
        calendar.bookings.update("ann", booking.id, change)
    calendar.bookings.release("ann", booking.id, count=1)
    lab.refusal(9)
    lab.wait("1m")
    lab.rule(Grant(name="none", audience=Audience()), cancel=[booking.id])
    calendar.rules.remove("root", "grant", "none")
    assert log(calendar) == [
        *(("ann", verb, "booking:1") for verb in ("book", "retitle", "extend", "move", "release")),
        ("root", "add", "grant:none"),
        ("root", "promote", "user:root"),
        ("root", "cancel", "booking:1"),
        ("root", "remove", "grant:none"),
    ]
    assert log(calendar, since=lab.now) == log(calendar, actor="root") == log(calendar, limit=4)
    assert calendar.reports.audit("root", subject="booking:1")[0].detail == (
        "a/[0-1] for ann from 2030-05-01T13:00:00Z until 2030-05-01T14:00:00Z"
    )


def archive(lab):
    def booking(key, gpus, first, last, **more):
        start, end = lab.now + first * HOUR, lab.now + last * HOUR
        records = {f"{key} {gpu}": gpu for gpu in gpus}
        return ArchivedBooking(user="alice", gpus=records, start=start, end=end, **more)

    return Archive(
        source="old",
        gpus=tuple(Gpu(id=f"GPU-a-{i}", node_id="a", node="a", index=1 - i) for i in range(2)),
        groups=(Group(name="students"),),
        users=(ArchivedUser(user=User(name="alice", role="admin"), password_hash=HASH),),
        grants=(Grant(name="nights", audience=STUDENTS, hours=(NIGHTS,)),),
        bookings=(
            booking("past", ("GPU-a-0", "GPU-a-1"), -9, -8),
            booking("live", ("GPU-a-0",), -1, 5),
            booking("cancelled", ("GPU-a-0",), 1, 2, cancelled=True),
            booking("overlap", ("GPU-a-1", "GPU-a-0"), 4, 6),
            booking("inverted", ("GPU-a-1",), 2, 1),
            booking("lost", ("GPU-z",), 1, 2),
        ),
    )


def test_an_import_brings_what_it_can_once_and_says_why_not_the_rest(lab, calendar):
    dry_run = calendar.import_archive("root", archive(lab), dry_run=True)
    assert (log(calendar), calendar.nodes.gpus("root"), calendar.rules.get("root").users) == (
        [],
        [],
        (),
    )
    report = calendar.import_archive("root", archive(lab))
    assert report == dry_run
    assert report.added == {"gpu": 2, "group": 1, "user": 1, "grant": 1, "booking": 3, "job": 0}
    reasons = [skipped.reason[:16] for skipped in report.skipped]
    assert reasons == ["It overlaps alic", "The booking woul", "No node is known"]
    states = [booking.state for booking in calendar.bookings.list("alice", past=True)]
    assert states == ["ended", "active", "cancelled"]
    assert calendar.accounts.log_in("alice", "correct-horse-1").user == "alice"

    calendar.rules.remove("root", "grant", "nights")
    again = calendar.import_archive("root", archive(lab))
    assert (again.present, again.skipped) == (report.added, report.skipped)
    assert calendar.rules.get("root").grants == ()
    assert lab.states()["a/0"] == "booked", "the first reading corrects the numbers"


def test_every_value_of_the_rules_survives_json(lab, calendar):
    values = [archive(lab), calendar.import_archive("root", archive(lab))]
    values += [
        calendar.maintenance.create("root", Hardware(nodes=("a",))),
        calendar.nodes.overview("ann"),
    ]
    values += [lab.rule(Limit(name="l", max_ahead=HOUR)), calendar.rules.get("root")]
    for value in (*values, calendar.reports.audit("root")[0], BookingChange(extend_by=HOUR)):
        adapter = TypeAdapter(type(value))
        assert adapter.validate_json(adapter.dump_json(value)) == value
