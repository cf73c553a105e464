"""A report covers exactly its period, and its parts add up to the whole in any time zone."""

import asyncio
import csv
import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest

from hive.core import InputError
from hive.reserve.domain.reports import FIGURES, split_period
from hive.reserve.domain.spans import moment, span
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.watcher.monitor import age
from hive_testing.server import ThreadServer

HOUR = timedelta(hours=1)
NUMBERS = (*FIGURES, "free", "idle_cost")
PRICE = 3  # Of a GPU-hour.
# Each history lasts about three days from this date, on the second of which most zones change.
ZONES = {
    "Europe/Berlin": "2030-10-26",
    "America/Santiago": "2030-09-07",  # Its clocks skip midnight.
    "America/St_Johns": "2030-03-09",
    "Australia/Lord_Howe": "2030-04-05",  # Its clocks go back by half an hour.
    "Pacific/Chatham": "2030-09-27",
    "Asia/Kolkata": "2030-05-30",
    "Asia/Kathmandu": "2030-12-30",
}


@pytest.fixture
def lab(open_lab, tmp_path):
    return open_lab(tmp_path / "lab.db")


def simulate_usage(lab, rounds, rng):
    """Book, use and release three GPUs at random. Return what each did in each interval."""
    ledger, bookings = [], {}
    rounds.after(timedelta())
    for _ in range(50):
        start, length = lab.now, timedelta(seconds=rng.randrange(1, 7000))
        is_watched = rng.random() > 0.1
        length += timedelta() if is_watched else 3 * HOUR
        for gpu in range(3):
            if rng.random() < 0.3:
                if booking := bookings.pop(gpu, None):
                    lab.calendar.bookings.release(booking.user, booking.id)
                else:
                    lab.change_gpu("a", gpu, processes=())
                    user = rng.choice(["ann", "bob"])
                    bookings[gpu] = lab.book(None, "9d", on=f"a/{gpu}", user=user)
            holder, is_busy = gpu in bookings and bookings[gpu].user, rng.random() < 0.5
            lab.change_gpu("a", gpu, processes=())
            if is_busy:
                lab.start_process("a", gpu, user=holder or "cy")
            states = ("idle", "used") if holder else ("free", "unbooked")
            if is_watched or holder:
                ledger.append(
                    (start, start + length, states[is_busy] if is_watched else "unwatched")
                )
        rounds.after(length)
    for booking in bookings.values():
        lab.calendar.bookings.release(booking.user, booking.id)
    return ledger


def expected_hours(ledger, period):
    hours = Counter()
    for start, end, state in ledger:
        hours[state] += max((min(end, period.end) - max(start, period.start)) / HOUR, 0)
    hours["booked"] = hours["used"] + hours["idle"] + hours["unwatched"]
    hours["idle_cost"] = PRICE * (hours["idle"] + hours["free"])
    return {name: hours[name] for name in NUMBERS}


def total(*periods, name=...):
    rows = [row for period in periods for row in period.rows if name in (..., row.name)]
    return {number: sum(getattr(row, number) or 0 for row in rows) for number in NUMBERS}


def close_to(expected):
    return pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("zone", "day"), ZONES.items())
def test_the_parts_add_up_to_the_whole_also_after_the_history_is_merged(
    lab, make_rounds, zone, day
):
    rng = random.Random(zone)
    lab.now = began = datetime.fromisoformat(day).replace(tzinfo=UTC)
    lab.add("a", 3, hourly_price=3 * PRICE)
    ledger = simulate_usage(lab, rounds := make_rounds(lab), rng)
    length, start = lab.now - began, began - 30 * HOUR

    def report(**options):
        return lab.calendar.reports.usage("ann", zone=zone, **options)

    for wait in ("1s", "9d", "29d", "3d", "30d"):  # After 41 days, only some hours are merged.
        lab.wait(wait)
        asyncio.run(age(rounds.watch))
        for per in ("day", "week", "month"):
            whole = report(start=start, by="node", per=per)
            assert total(whole) == close_to(expected_hours(ledger, whole))
            assert total(*whole.parts) == close_to(total(report(start=start, by="node")))
            for part in whole.parts:
                reported, expected = total(part), expected_hours(ledger, part)
                assert reported["booked"] == close_to(expected["booked"])
                assert reported["used"] + reported["idle"] + reported["unwatched"] == close_to(
                    reported["booked"]
                )
                assert min(reported.values()) >= 0
                if wait == "1s":
                    assert reported == close_to(expected)
        cuts = sorted(began + length * rng.random() for _ in range(5))
        whole = report(start=cuts[0], end=cuts[-1])
        pieces = [report(start=first, end=last) for first, last in pairwise(cuts)]
        assert (whole.start, whole.end) == (cuts[0], cuts[-1])
        for user in ("ann", "bob", "cy"):
            assert total(*pieces, name=user) == close_to(total(whole, name=user))


def test_every_zones_days_weeks_and_months_begin_at_its_own_midnights():
    year = span(datetime(2011, 2, 3, 4, 5, tzinfo=UTC), datetime(2012, 2, 1, 7, tzinfo=UTC))
    labels = {"day": "%F", "week": "%G-%V", "month": "%Y-%m"}
    others = random.Random(0).sample(sorted(available_timezones()), 30)
    # Apia left out a whole day in this year, and Havana's clocks repeated midnight.
    for zone in map(ZoneInfo, [*ZONES, "Pacific/Apia", "America/Havana", *others]):
        for per, label in labels.items():
            parts = split_period(year, per, zone)
            assert (parts[0][0], parts[-1][1]) == year
            assert all(earlier[1] == other[0] for earlier, other in pairwise(parts))
            firsts = [format(moment(start).astimezone(zone), label) for start, _ in parts]
            lasts = [format(moment(end - 1).astimezone(zone), label) for _, end in parts]
            assert firsts == lasts == sorted(set(firsts)), (zone, per)


def test_merged_use_stays_within_the_hours_that_were_booked(lab, make_rounds):
    lab.add("a", 1)
    rounds = make_rounds(lab)
    rounds.after("10h30m")  # In Berlin, it is now half past midnight.
    booking = lab.book(1, "2h")
    lab.start_process("a", 0, user="ann")
    rounds.after("1h")
    lab.calendar.bookings.release("ann", booking.id)
    lab.wait("60d")
    asyncio.run(age(rounds.watch))
    start = datetime(2030, 5, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    parts = lab.calendar.reports.usage("ann", start=start, per="day", zone="Europe/Berlin").parts
    assert [[(row.booked, row.used) for row in part.rows] for part in parts[:2]] == [[], [(1, 1)]]


def test_a_gpu_that_is_booked_whole_counts_once_when_it_is_split(lab, make_rounds):
    lab.add("a", 1, hourly_price=8)
    start, rounds = lab.now, make_rounds(lab)
    lab.book(1, "4h")
    lab.split("a", 0, 4)
    lab.start_process("a", "0:1", user="ann")
    rounds.after(timedelta())
    rounds.after("1h")
    (row,) = lab.calendar.reports.usage("ann", start=start, by="node").rows
    assert (row.booked, row.used, row.idle, row.free, row.idle_cost) == (1, 0.25, 0.75, 0, 6)


def test_a_booking_that_ended_between_two_readings_is_not_free_time(lab, make_rounds):
    lab.add("a", 1)
    start, rounds = lab.now, make_rounds(lab)
    rounds.after(timedelta())
    lab.book(1, "15m")
    rounds.after("1h")
    (row,) = lab.calendar.reports.usage("ann", start=start, by="node").rows
    assert (row.booked, row.unwatched, row.free) == (0.25, 0.25, 0.75)


@pytest.fixture
def rented(lab, make_rounds, monkeypatch):
    """Nobody has touched a node at $98 an hour for 13 hours. `reserve` acts on its lab."""
    lab.add("p5", 8, hourly_price=98)
    rounds = make_rounds(lab)
    for hours in (0, *[1] * 13):
        rounds.after(hours * HOUR)
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    calendar = LocalCalendar(lab.database, lab.fleet)
    monkeypatch.setattr("hive.reserve.wiring.open_calendar", lambda _: calendar)


def test_a_node_that_nobody_booked_costs_its_price(rented, reserve):
    line = "report --since 2030-05-01"
    table = [" ".join(row.split()) for row in reserve(f"{line} --by node").out.splitlines()]
    assert table == [
        "NODE BOOKED USED IDLE UNWATCHED UNBOOKED FREE IDLE COST",
        "p5 0.0 0.0 0.0 0.0 0.0 104.0 $1,274.00",
    ]
    assert reserve.json(line)["rows"] == reserve.json(f"{line} --by group")["rows"] == []


def test_the_cost_of_a_node_that_was_never_read_is_unknown(lab):
    lab.add("p5", 8, hourly_price=98)
    start = lab.book(1, "4h").start
    lab.wait("1h")
    (row,) = lab.calendar.reports.usage("ann", start=start, by="node").rows
    assert (row.unwatched, row.idle_cost) == (1, None)


def test_the_command_the_library_and_the_api_split_alike(lab, rented, reserve, client):
    line, costs = "report --since 2030-05-01 --by node --per day", [6.5 * 98, 6.5 * 98]
    assert [part["rows"][0]["idle_cost"] for part in reserve.json(line)["parts"]] == costs
    rows = list(csv.DictReader(io.StringIO(reserve(f"{line} --format csv").out)))
    assert [(float(row["idle_cost"]), row["free_gpu_hours"]) for row in rows] == [(637, "52.0")] * 2
    assert datetime.fromisoformat(rows[1]["start"]) == datetime(2030, 5, 1, 18, 30, tzinfo=UTC)
    assert reserve(line).out.split()[:2] == ["FROM", "NODE"]
    parts = client.report(since="2030-05-01", by="node", per="day").parts
    assert [part.rows[0].idle_cost for part in parts] == costs
    assert sum(sample.readings for sample in client.history("p5", since="2030-05-01")) >= 13
    with ThreadServer(lab.calendar) as server:
        query = {"start": "2030-05-01T00:00Z", "by": "node", "per": "day", "zone": "Asia/Kolkata"}
        parts = server.client("ann").get("reports/usage", params=query).json()["parts"]
    assert [part["rows"][0]["idle_cost"] for part in parts] == costs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "day"}, "more than the limit of 400 days"),
        ({"per": "year"}, "Choose day, week or month"),
        ({"per": "month", "zone": "Europe/Berln"}, "Europe/Berlin"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(lab, options, message):
    with pytest.raises(InputError, match=message):
        lab.calendar.reports.usage("ann", start=lab.now - timedelta(days=500), **options)
