"""Exporting bookings as CSV and iCalendar."""

import csv
import io
from datetime import UTC, datetime, timedelta

import icalendar
import pytest

from hive.reserve.api.exports import as_csv, as_icalendar
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import CalendarName

NOW = datetime(2030, 5, 1, 10, tzinfo=UTC)
NAME = CalendarName(location="/srv/reserve.db", private=False)
TRICKY_TITLES = [
    'a, "b"; c\\d',
    "zażółć 模型 " * 15,
    "one\nEND:VEVENT\nBEGIN:VEVENT\nSUMMARY:two",
    "<script>[bold]",
]


def booking(title=None, **fields):
    holds = tuple(
        Hold(
            gpu=Gpu(id=f"GPU-{i}", node_id="a", node="a", index=i),
            start=NOW,
            end=NOW + timedelta(hours=hours),
        )
        for i, hours in enumerate([4, 0.5])
    )
    return Booking(id=7, user="ann", title=title, holds=holds, as_of=NOW, created_at=NOW, **fields)


def row_of(booking):
    (row,) = csv.DictReader(io.StringIO(as_csv([booking]), newline=""))
    return row


def event_of(booking, name=NAME):
    (event,) = icalendar.Calendar.from_ical(as_icalendar([booking], name)).walk("VEVENT")
    return event


def test_csv_counts_the_hours_of_each_gpu():
    row = row_of(booking())
    assert (row["id"], row["gpus"], row["gpu_hours"], row["devices"]) == (
        "7",
        "2",
        "4.5",
        "a/[0-1]",
    )
    assert datetime.fromisoformat(row["end"]) == NOW + timedelta(hours=4)


@pytest.mark.parametrize("title", TRICKY_TITLES)
def test_a_title_comes_back_as_it_was(title):
    assert row_of(booking(title))["title"] == title
    assert event_of(booking(title))["summary"] == f"ann: {title}"


@pytest.mark.parametrize("title", ["=1+1", "+1", "-lr 0.1", "@SUM(A1)", " =1", "\t1", "\uff1d1"])
def test_a_spreadsheet_finds_no_formula(title):
    row = row_of(booking(title, description=title))
    assert row["title"] == row["description"] == f"'{title}"


def test_neither_format_carries_control_characters():
    single = booking("a\x1b[2J\rb")
    assert row_of(single)["title"] == "a\ufffd[2J\nb"
    assert event_of(single)["summary"] == "ann: a\ufffd[2J\nb"


def test_icalendar_is_in_utc_with_folded_lines_and_a_uid_that_lasts():
    lines = as_icalendar([booking(TRICKY_TITLES[1])], NAME).split("\r\n")
    assert {"VERSION:2.0", "DTSTART:20300501T100000Z", "DTEND:20300501T140000Z"} <= set(lines)
    assert max(len(line.encode()) for line in lines) <= 75
    cancelled = event_of(booking("other", cancelled_at=NOW))
    assert cancelled["status"] == "CANCELLED"
    assert cancelled["uid"] == event_of(booking())["uid"]
    assert cancelled["uid"] != event_of(booking(), CalendarName(location="/b", private=True))["uid"]
