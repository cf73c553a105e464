"""How typed times and weekly hours are parsed, also around clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive.core import InputError
from hive.reserve.client import clock
from hive.reserve.domain.times import (
    format_weekly,
    parse_past_time,
    parse_time,
    parse_weekly,
    parse_zone,
)

WARSAW = ZoneInfo("Europe/Warsaw")
WEDNESDAY_NOON = datetime(2030, 5, 1, 12, 0, 30, tzinfo=WARSAW)
CLOCK_CHANGES = [
    ("Europe/Warsaw", "2030-03-31"),
    ("Europe/Warsaw", "2030-10-27"),
    ("America/New_York", "2030-03-10"),
    ("America/New_York", "2030-11-03"),
    ("America/Santiago", "2024-09-08"),  # At midnight.
    ("America/Santiago", "2024-04-07"),
    ("Australia/Lord_Howe", "2030-04-07"),  # By half an hour.
    ("Australia/Lord_Howe", "2030-10-06"),
]


def in_warsaw(moment):
    assert moment.tzinfo is UTC
    return f"{moment.astimezone(WARSAW):%Y-%m-%d %H:%M}"


def parse(text, now=WEDNESDAY_NOON, **options):
    return parse_time(text, now=now, zone=WARSAW, **options)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    {
        "2030-05-01 12:00": ["now", "NOW", "noon", "12pm", "12:00", "wed 12:00"],
        "2030-05-01 13:30": ["in 90m", "+1h30m", "now + 1.5 hours", "1:30pm", "1.30 P.M."],
        "2030-05-01 09:00": ["today 9am", "1 may 9:00", "May 1st at 9am"],
        "2030-05-02 00:00": ["tomorrow", "midnight", "12am", "24:00", "2030-05-01T24:00", "thu"],
        "2030-05-02 09:00": ["9am", "09:00", " Tomorrow\u00a0 9:00", "9 am tomorrow", "7:00 UTC"],
        "2030-05-03 14:00": ["fri 14:00", "Friday at 2pm", "fri 3 may 2pm", "this fri, 14:00"],
        "2030-05-08 09:00": ["wed 9am", "8.5.2030 9:00", "2030/5/8 9:00", "May 8, 2030 9am"],
        "2030-05-25 00:00": ["25/05", "5/25", "05/25/2030", "25th of may", "2030-05-25"],
        "2031-03-04 09:00": [
            *("4 mar 9am", "2031-03-04T09:00", "2031-03-04 9:00", "2031-03-04t08:00:00.000z"),
            *("2031-03-04 03:00 -05:00", "20310304T080000Z", "4 mar 3am america/new_york"),
            *(datetime(2031, 3, 4, 8, tzinfo=UTC), datetime.fromisoformat("2031-03-04T09:00")),
        ],
    }.items(),
)
def test_a_time_is_read_however_people_spell_it(expected, spellings):
    assert {text: in_warsaw(parse(text)) for text in spellings} == dict.fromkeys(
        spellings, expected
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("11pm", "2030-05-03 23:00"),
        ("6am", "2030-05-04 06:00"),
        ("22:00", "2030-05-04 22:00"),
        ("thu 9:00", "2030-05-09 09:00"),
        ("fri", "2030-05-04 00:00"),
        ("2030-06-30", "2030-07-01 00:00"),
    ],
)
def test_an_end_follows_its_start_and_includes_a_whole_day(text, expected):
    assert in_warsaw(parse(text, after=parse("fri 22:00"))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7d", "2030-04-24 12:00"),
        ("90 minutes ago", "2030-05-01 10:30"),
        ("2pm", "2030-04-30 14:00"),
        ("mon", "2030-04-29 00:00"),
        ("today", "2030-05-01 00:00"),
        ("3 may", "2029-05-03 00:00"),
        ("2030-04-02", "2030-04-02 00:00"),
    ],
)
def test_looking_back_takes_the_last_such_time(text, expected):
    assert in_warsaw(parse_past_time(text, now=WEDNESDAY_NOON, zone=WARSAW)) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("03/04", "could be 3 April or 4 March"),
        ("03/04/2031 9am", "could be 3 April or 4 March"),
        ("9", "before or after noon"),
        ("tomorrow 9", "before or after noon"),
        ("next fri 9am", "a week later"),
        ("2h", "in 2h"),
        ("2031-03-30 2:30", "no 02:30 on 2031-03-30 in Europe/Warsaw"),
        ("2030-10-27T02:30", r"2030-10-27T02:30\+02:00 for the first"),
        ("mon 3 may", "is a Friday"),
        ("30 feb", "not a date"),
        ("2030-13-01T09:00", "month"),
        ("25:00", "not a time of day"),
        ("13pm", "not a time of day"),
        ("9am Europe/Warsow", "Did you mean 'Europe/Warsaw'"),
        ("9999-12-31T23:59-10:00", "outside the limits"),
        ("9am 10am", "not a time"),
        ("", "not a time"),
        ("9" * 10_000, "at most 100 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_the_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        parse(text)


@st.composite
def near_a_clock_change(draw):
    name, day = draw(st.sampled_from(CLOCK_CHANGES))
    quarters = draw(st.integers(-130, 60))
    return ZoneInfo(name), datetime.fromisoformat(f"{day}T00:00Z") + quarters * timedelta(
        minutes=15
    )


def quarter_hours(start, zone):
    """Return each quarter hour of the four days around `start`, with its local time."""
    moments = (start + count * timedelta(minutes=15) for count in range(-96, 288))
    return [(moment, moment.astimezone(zone).replace(tzinfo=None)) for moment in moments]


@given(near_a_clock_change(), st.sampled_from([23, 0, 1, 2, 3, 9]), st.sampled_from([0, 15, 45]))
def test_tomorrow_is_what_the_wall_clock_will_show_or_else_refused(zone_and_now, hour, minute):
    zone, now = zone_and_now
    wall = now.astimezone(zone).replace(tzinfo=None, hour=hour, minute=minute) + timedelta(days=1)
    moments = [moment for moment, wall_time in quarter_hours(now, zone) if wall_time == wall]
    text = f"tomorrow {hour}:{minute:02}"
    if len(moments) == 1:
        assert [parse_time(text, now=now, zone=zone)] == moments
    else:
        with pytest.raises(InputError, match="twice" if moments else "go forward"):
            parse_time(text, now=now, zone=zone)


@given(near_a_clock_change())
def test_a_day_begins_at_its_first_moment_and_an_hour_is_always_an_hour(zone_and_now):
    zone, now = zone_and_now
    today = now.astimezone(zone).date()
    first = next(
        moment for moment, wall_time in quarter_hours(now, zone) if wall_time.date() > today
    )
    nine = next(
        m for m, wall_time in quarter_hours(now, zone) if m >= now and f"{wall_time:%R}" == "09:00"
    )
    local = now.astimezone(zone)
    assert parse_time("tomorrow", now=local, zone=zone) == first
    assert parse_time("9am", now=local, zone=zone) == nine
    assert parse_time("in 1d", now=local, zone=zone) - now == timedelta(hours=24)
    assert parse_time(local.isoformat(), now=now, zone=WARSAW) == now


WORDS = [
    *"0129:/-.+T, ",
    "12",
    "31",
    "2030",
    "am",
    "fri",
    "feb",
    "in ",
    "h",
    "utc",
    "noon",
    "²",
    "٣",
]


@given(st.lists(st.sampled_from(WORDS), max_size=8).map("".join))
def test_any_text_is_a_time_or_a_clear_error(text):
    for parser in (parse_time, parse_past_time):
        try:
            outcome = parser(text, now=WEDNESDAY_NOON, zone=WARSAW).tzinfo
        except InputError as error:
            outcome = error.code
        assert outcome in (UTC, "bad-input")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mon-Fri 6pm - 8am", "mon-fri 18:00-08:00"),
        ("weekends", "sat,sun"),
        ("fri-mon, wed 9:00 to midnight", "mon,wed,fri-sun 09:00-24:00"),
        ("22:00\u201306:00", "mon-sun 22:00-06:00"),
    ],
)
def test_weekly_hours_are_read_however_people_spell_them(text, expected):
    assert format_weekly(*parse_weekly(text)) == expected


@pytest.mark.parametrize("text", ["", "mon 9-17", "mon-fry", "mon 9:00", "mon 9:00-25:00"])
def test_unclear_weekly_hours_are_refused(text):
    with pytest.raises(InputError):
        parse_weekly(text)


@given(st.frozensets(st.integers(0, 6), min_size=1), st.integers(0, 1439), st.integers(1, 1440))
def test_weekly_hours_read_back_as_they_are_shown(days, start, end):
    assert parse_weekly(format_weekly(days, start, end)) == (days, start, end)


def test_local_time_follows_tz(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert clock.read_time("2030-05-01 9am") == datetime(2030, 5, 1, tzinfo=UTC)
    assert parse_zone(clock.local_zone_name()) == ZoneInfo("Asia/Tokyo")
    monkeypatch.setenv("TZ", "Mars/Olympus")
    with pytest.raises(InputError, match="TZ=Mars/Olympus"):
        clock.read_time("9am")
