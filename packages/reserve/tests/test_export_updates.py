"""An export that is made again updates what a calendar program has from the earlier one."""

import csv
import io
import shutil
from pathlib import Path

import icalendar
import pytest

from hive.reserve.api.exports import as_csv, as_icalendar
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import tick
from hive.reserve.server.routes import feeds_and_metrics
from hive_testing.server import ThreadServer


@pytest.fixture
def lab(lab):
    lab.add("a", 4)
    return lab


def events(lab):
    bookings = lab.calendar.bookings.list("ann", everyone=True, past=True)
    return icalendar.Calendar.from_ical(as_icalendar(bookings, lab.calendar.name())).walk("VEVENT")


def test_sequence_starts_at_zero_and_rises_with_each_change_and_with_nothing_else(lab):
    lab.book(3, "4h", after="1d")
    (first,) = events(lab)
    assert (first["sequence"], first["dtstamp"].dt) == (0, lab.now)
    changes = [
        lambda: lab.calendar.bookings.update("ann", 1, BookingChange(start=lab.later("2d"))),
        lambda: lab.calendar.bookings.rebook("ann", 1, lab.request(4, "4h", after="3d")),
        lambda: lab.calendar.bookings.release("ann", 1, count=1),
        lambda: lab.calendar.maintenance.create(
            "root", Hardware(devices=("GPU-a-0",)), cancel=True
        ),
        lambda: lab.calendar.bookings.cancel("ann", 1),
    ]
    for number, change in enumerate(changes, start=1):
        before = events(lab)[0].to_ical()
        lab.wait("1h")
        assert events(lab)[0].to_ical() == before
        change()
        (event,) = events(lab)
        assert (event["uid"], event["sequence"]) == (first["uid"], number)
        assert event["dtstamp"].dt == lab.now


def test_a_gpu_that_was_given_back_is_not_listed(lab):
    booking = lab.book(3, "4h")
    lab.wait("1h")
    lab.calendar.bookings.release("ann", booking.id, on=["a/2"])
    (event,) = events(lab)
    assert (event["summary"], event["location"]) == ("ann: a/[0-1]", "a/[0-1]")
    assert "a/2" not in event["description"]
    (row,) = csv.DictReader(io.StringIO(as_csv([lab.reread(booking)])))
    assert (row["gpus"], row["devices"], row["gpu_hours"]) == ("2", "a/[0-1]", "9.0")

    lab.calendar.maintenance.create(
        "root", Hardware(devices=("GPU-a-1",)), start=lab.later("1h"), cancel=True
    )
    (event,) = events(lab)
    assert event["location"] == "a/0"
    assert "a/1 from 2030-05-01T12:00:00Z until 2030-05-01T14:00:00Z" in event["description"]
    lab.wait("1d")
    assert events(lab)[0].to_ical() == event.to_ical()


def test_a_booking_changed_under_the_released_format_has_a_higher_sequence(
    lab, tmp_path, raw_connection
):
    old = shutil.copy(Path(__file__).with_name("formats") / "0005.db", tmp_path / "old.db")
    for action, after in (("extend", "1m"), ("warn", "2m"), ("move", "3m")):
        raw_connection(old).execute(
            "INSERT INTO audit (at, user_name, action, subject, detail) "
            "VALUES (?, 'ann', ?, 'booking:1', '')",
            (tick(lab.later(after)), action),
        )
    lab.calendar.restore("root", str(old))
    stamps = [(event["sequence"], event["dtstamp"].dt) for event in events(lab)]
    assert stamps == [(2, lab.later("3m")), (1, lab.now)]


def test_a_full_feed_leaves_out_ended_bookings_and_not_coming_ones(lab, monkeypatch):
    monkeypatch.setattr(feeds_and_metrics, "FEED_LIMIT", 3)
    for title in ("old", "old", "old", "now"):
        lab.wait("2h")
        lab.book(1, title=title)
    lab.book(1, after="1d", title="next")
    secret = lab.calendar.accounts.add_token("ann", "feed", kind="feed").secret
    with ThreadServer(lab.calendar) as server:
        feed = icalendar.Calendar.from_ical(
            server.api().get(f"{server.url}/feeds/{secret}.ics").text
        )
    assert [event["summary"][5:] for event in feed.walk("VEVENT")] == ["now", "next", "old"]
