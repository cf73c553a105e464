"""Parsers for times as people type them. An ambiguous time is refused, never guessed.

Every result is in UTC, where adding hours stays correct across a clock change.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from hive.core import InputError, did_you_mean, parse_duration

MAX_LENGTH = 100
YEARS = range(1971, 2200)
DAY = timedelta(days=1)

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_RELATIVE_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY_SETS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
_EXAMPLES = 'Write it like 9am, 14:30, "tomorrow 9:00", "fri 14:00", "in 2h" or 2030-05-01T09:00.'

_ISO = r"\d{4}-?\d\d-?\d\d[T ]\d\d:?\d\d(:?\d\d([.,]\d+)?)? ?(Z|[+-]\d\d(:?\d\d)?)?"
_ZONE = re.compile(r"(.+) (utc|gmt|[a-z]+/[\w/+-]+)", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?<![\w:./-])(?:noon|midnight|\d\d?(?:[:.]\d\d)? ?[ap]\.?m\.?|\d\d?:\d\d(?::\d\d)?)(?![\w:])"
)


def parse_time(
    value: str | datetime, *, now: datetime, zone: tzinfo, after: datetime | None = None
) -> datetime:
    """Return the moment that a text or datetime means. `9am` and `fri 14:00` mean the next one.

    To parse the end of a period, pass its start as `after`. Such a time then means the next one
    after the start, and a day without a time of day means the end of that day.
    """
    if isinstance(value, datetime):
        return _to_utc(value, zone)
    text = _normalize(value)
    if match := re.fullmatch(r"(?:in |\+|now ?\+ ?)(.+)", text, re.IGNORECASE):
        return now.astimezone(UTC) + parse_duration(match[1])
    if moment := _parse_absolute(text, now, zone):
        return moment
    phrase = _parse_phrase(text, zone, whole_day=after is not None)
    # Until 9:01, "9am" still means today.
    return phrase.first_after(after or now - timedelta(minutes=1), now)


def parse_past_time(value: str | datetime, *, now: datetime, zone: tzinfo) -> datetime:
    """Parse a time in the past: `9am` and `mon` mean the latest one, and `7d` that long ago."""
    if isinstance(value, datetime):
        return _to_utc(value, zone)
    text = _normalize(value)
    if match := re.fullmatch(r"((?:[\d.]+ ?(?:mi|[wdhms])[a-z]* ?)+?)( ago)?", text.lower()):
        try:
            return now.astimezone(UTC) - parse_duration(match[1])
        except InputError:
            pass  # A date such as "3 may" matches the pattern too.
    return _parse_absolute(text, now, zone) or _parse_phrase(
        text, zone, whole_day=False
    ).last_before(now)


def parse_zone(name: str) -> ZoneInfo:
    """Return the time zone with this IANA name, ignoring case."""
    names = {known.lower(): known for known in available_timezones() - {"localtime"}}
    if canonical := names.get(name.strip().lower()):
        return ZoneInfo(canonical)
    raise InputError(
        f"'{name[:MAX_LENGTH]}' is not a time zone.",
        remedy=did_you_mean(name[:MAX_LENGTH], names.values()) or "Use a name like Europe/Warsaw.",
    )


def parse_weekly(text: str) -> tuple[frozenset[int], int, int]:
    """Parse `mon-fri 18:00-08:00` into weekdays (Monday is 0), a start minute and an end minute.

    A text without days means every day, and one without hours means the whole day.
    """
    words = re.sub(r" ?(?:[-\u2013]| to ) ?", "-", _normalize(text).lower())
    match = re.fullmatch(r"(.*?)[ ,]*(?:((?:\d|noon|midnight)[^-]*)-([^-]+))?", words)
    assert match
    days = parse_weekdays(match[1] or "daily") if words else frozenset()
    if not days:
        raise InputError("No hours were given.", remedy="Write them like 'mon-fri 18:00-08:00'.")
    if not match[2]:
        return days, 0, 24 * 60
    return days, parse_clock(match[2]) % (24 * 60), parse_clock(match[3]) or 24 * 60


def parse_weekdays(text: str) -> frozenset[int]:
    """Parse `mon-fri,sun` or `fri-mon` into weekday numbers. Monday is 0."""
    days: set[int] = set()
    for item in re.findall(r"[^, ]+", text.lower()):
        ends = [_name_index(word, _WEEKDAYS) for word in _DAY_SETS.get(item, item).split("-", 1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None:
            raise InputError(
                f"'{item}' is not a weekday or a range of them.",
                remedy="Write weekly hours like 'mon-fri 18:00-08:00' or 'sat,sun'.",
            )
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def parse_clock(text: str) -> int:
    """Parse `18:00` or `6pm` into minutes since midnight. `24:00` and `midnight` give 1440."""
    return _parse_time_of_day(text.strip().lower()) // timedelta(minutes=1)


def format_weekly(days: frozenset[int], start_minute: int, end_minute: int) -> str:
    """Format weekly hours as a text that `parse_weekly` accepts."""
    runs: list[list[str]] = []
    for day in sorted(days):
        if day - 1 not in days:
            runs.append([])
        runs[-1].append(_WEEKDAYS[day][:3])
    names = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
    if (start_minute, end_minute) == (0, 24 * 60):
        return names
    hours = (f"{minute // 60:02}:{minute % 60:02}" for minute in (start_minute, end_minute))
    return f"{names} {'-'.join(hours)}"


@dataclass(frozen=True)
class _Phrase:
    """A day and a time of day, which may fit more than one date."""

    text: str
    day: str
    clock: timedelta
    zone: tzinfo
    has_clock: bool

    def first_after(self, moment: datetime, now: datetime) -> datetime:
        days = list(self._days(moment, now, step=1))
        # Only the day decides a date's year: at noon on 1 May, "1 may 9:00" is in the past.
        recurs = not self.day or _name_index(self.day, _WEEKDAYS) is not None
        fits = (
            day
            for day in days
            if not recurs or max(_utc_candidates(*self._wall_time(day))) > moment
        )
        return self._resolve(next(fits))

    def last_before(self, now: datetime) -> datetime:
        days = list(self._days(now, now, step=-1))
        return self._resolve(
            next((d for d in days if min(_utc_candidates(*self._wall_time(d))) <= now), days[0])
        )

    def _days(self, origin: datetime, now: datetime, *, step: int) -> Iterator[date]:
        """Yield the dates that the phrase could mean, the nearest to `origin` first."""
        first = origin.astimezone(self.zone).date()
        weekday = _name_index(self.day, _WEEKDAYS)
        if self.day in _RELATIVE_DAYS:
            yield now.astimezone(self.zone).date() + _RELATIVE_DAYS[self.day] * DAY
        elif not self.day or weekday is not None:
            days = (first + step * count * DAY for count in range(15))
            yield from (day for day in days if weekday in (None, day.weekday()))
        else:
            yield _parse_date(self.day, self.text, first, step)

    def _wall_time(self, day: date) -> tuple[datetime, tzinfo]:
        return datetime.combine(day, time()) + self.clock, self.zone

    def _resolve(self, day: date) -> datetime:
        # The start of a day is never ambiguous, even where the clocks change at midnight.
        return (
            _to_utc(*self._wall_time(day))
            if self.has_clock
            else _utc_candidates(*self._wall_time(day))[0]
        )


def _normalize(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A time has at most {MAX_LENGTH} characters.", remedy=_EXAMPLES)
    return " ".join(text.split())


def _parse_absolute(text: str, now: datetime, zone: tzinfo) -> datetime | None:
    """Parse `now` or an ISO 8601 time. Return None for any other text."""
    if text.lower() == "now":
        return now.astimezone(UTC)
    if not re.fullmatch(_ISO, text.upper()) or re.search("[Tt ]24:00$", text):
        return None
    try:
        return _to_utc(datetime.fromisoformat(re.sub(" (?=[Z+-])", "", text.upper())), zone)
    except ValueError as error:
        raise InputError(f"'{text}' is not a time: {error}.") from None


def _parse_phrase(text: str, zone: tzinfo, *, whole_day: bool) -> _Phrase:
    words = text
    if match := _ZONE.fullmatch(text):
        words, zone = match[1], parse_zone(match[2])
    words = re.sub(r"(?<=\d)t(?=\d)|,", " ", words.lower())
    clock = _CLOCK.search(words)
    rest = _CLOCK.sub(" ", words, count=1).split()
    day = " ".join(word for word in rest if word not in ("at", "on", "this", "of"))
    if not (day or clock):
        raise InputError(f"'{text}' is not a time.", remedy=_EXAMPLES)
    since_midnight = _parse_time_of_day(clock[0]) if clock else whole_day * DAY
    return _Phrase(text, day, since_midnight, zone, has_clock=bool(clock))


def _parse_time_of_day(text: str) -> timedelta:
    text = {"noon": "12:00", "midnight": "24:00"}.get(text, text)
    match = re.fullmatch(r"(\d\d?)(?:[:.]([0-5]\d))?(?::([0-5]\d))? ?(?:([ap])\.?m\.?)?", text)
    if match and (match[2] or match[4]):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        rest = timedelta(minutes=minute, seconds=second)
        if match[4] and 1 <= hour <= 12:
            return timedelta(hours=hour % 12 + 12 * (match[4] == "p")) + rest
        if not match[4] and timedelta(hours=hour) + rest <= DAY:
            return timedelta(hours=hour) + rest
    raise InputError(f"'{text}' is not a time of day.", remedy="Write it like 9:00, 14:30 or 2pm.")


def _name_index(word: str, names: tuple[str, ...]) -> int | None:
    """Return the index of the name that `word` abbreviates with three or more letters, or None."""
    word = word.rstrip(".")
    return next((i for i, name in enumerate(names) if word[2:] and name.startswith(word)), None)


def _parse_date(words: str, text: str, origin: date, step: int) -> date:
    """Parse a date. One without a year is the nearest to `origin` in the direction of `step`."""
    first, _, rest = words.partition(" ")
    weekday = _name_index(first, _WEEKDAYS) if not re.fullmatch(r"\d\d?", rest) else None
    year, month, day = _date_parts(words if weekday is None else rest, text)
    if year is None:
        passed = (month, day) != (origin.month, origin.day) and (
            ((month, day) < (origin.month, origin.day)) == (step > 0)
        )
        year = origin.year + step * passed
    try:
        parsed = date(_checked_year(year), month, day)
    except ValueError:
        raise InputError(f"'{text}' is not a date in {year}.") from None
    if weekday not in (None, parsed.weekday()):
        actual = _WEEKDAYS[parsed.weekday()].title()
        raise InputError(f"'{text}' has the wrong weekday: {parsed} is a {actual}.")
    return parsed


def _date_parts(words: str, text: str) -> tuple[int | None, int, int]:
    if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", words):
        return int(match[1]), int(match[2]), int(match[3])
    if match := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", words):
        return int(match[3]), int(match[2]), int(match[1])
    if match := re.fullmatch(r"(\d\d?)/(\d\d?)(?:/(\d{4}))?", words):
        return int(match[3]) if match[3] else None, *_month_and_day(match[1], match[2], text)
    named = re.sub(r"^([a-z.]+) (\d\d?)", r"\2 \1", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", words))
    match = re.fullmatch(r"(\d\d?) ?([a-z.]+)(?: (\d{4}))?", named)
    if match and (month := _name_index(match[2], _MONTHS)) is not None:
        return int(match[3]) if match[3] else None, month + 1, int(match[1])
    raise _unrecognized_time_error(words, text)


def _month_and_day(first: str, second: str, text: str) -> tuple[int, int]:
    low, high = sorted((int(first), int(second)))
    if 0 < low < high <= 12:
        day_first, month_first = (
            f"{d} {_MONTHS[m - 1].title()}" for d, m in ((low, high), (high, low))
        )
        raise InputError(
            f"'{text}' could be {day_first} or {month_first}.",
            remedy=f"Name the month, as in '{day_first}', or write YYYY-MM-DD.",
        )
    return low, high


def _unrecognized_time_error(words: str, text: str) -> InputError:
    if match := re.fullmatch(r"(?:[a-z]+ )?(\d\d?)", words):
        return InputError(
            f"In '{text}', {match[1]} could be an hour before or after noon, or a day.",
            remedy="Write an hour like 9:00, 9am or 21:00.",
        )
    if re.fullmatch(r"next [a-z]+", words) and _name_index(words[5:], _WEEKDAYS) is not None:
        return InputError(
            f"'{text}' could mean the coming {words[5:]} or the one a week later.",
            remedy=f"Write '{words[5:]}' for the coming one, or give the date.",
        )
    if re.fullmatch(r"([\d.]+ ?[wdhm][a-z]* ?)+", words):
        return InputError(f"'{text}' is a length of time.", remedy=f"Write 'in {text}'.")
    return InputError(f"'{text}' is not a time.", remedy=_EXAMPLES)


def _checked_year(year: int) -> int:
    if year not in YEARS:
        raise InputError(f"The year {year} is outside the limits of {YEARS[0]} to {YEARS[-1]}.")
    return year


def _utc_candidates(wall: datetime, zone: tzinfo) -> list[datetime]:
    """Return a wall-clock time in UTC by both offsets, which differ only at a clock change."""
    return [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _to_utc(value: datetime, zone: tzinfo) -> datetime:
    """Convert to UTC, and refuse a wall-clock time that a clock change skips or repeats."""
    _checked_year(value.year)
    if value.tzinfo:
        return value.astimezone(UTC)
    first, second = _utc_candidates(value, zone)
    when = f"{value:%H:%M} on {value:%Y-%m-%d}"
    if first > second:
        raise InputError(
            f"There is no {when} in {zone}: the clocks go forward over it.",
            remedy=f"Choose another time, such as {first.astimezone(zone):%H:%M}.",
        )
    if first < second:
        earlier, later = (m.astimezone(zone).isoformat(timespec="minutes") for m in (first, second))
        raise InputError(
            f"{when} comes twice in {zone}, because the clocks go back.",
            remedy=f"Write {earlier} for the first, or {later} for the second.",
        )
    return first
