"""Times as people type them. What could mean two moments is refused, never guessed.

Every result is in UTC, where adding hours is right across a clock change.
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
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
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
    """The moment meant. `9am` and `fri 14:00` are the next ones.

    For the end of a period, pass its start as `after`. They are then the next ones after that,
    and a day with no time of day is included whole.
    """
    if isinstance(value, datetime):
        return _exact(value, zone)
    text = _tidy(value)
    if found := re.fullmatch(r"(?:in |\+|now ?\+ ?)(.+)", text, re.IGNORECASE):
        return now.astimezone(UTC) + parse_duration(found[1])
    if moment := _absolute(text, now, zone):
        return moment
    phrase = _phrase(text, zone, whole_day=after is not None)
    # 9am is still today's during the minute that the clock shows it.
    return phrase.first_after(after or now - timedelta(minutes=1), now)


def parse_past_time(value: str | datetime, *, now: datetime, zone: tzinfo) -> datetime:
    """As `parse_time`, but `9am` and `mon` are the last ones, and `7d` is that long ago."""
    if isinstance(value, datetime):
        return _exact(value, zone)
    text = _tidy(value)
    if found := re.fullmatch(r"((?:[\d.]+ ?(?:mi|[wdhms])[a-z]* ?)+?)( ago)?", text.lower()):
        try:
            return now.astimezone(UTC) - parse_duration(found[1])
        except InputError:
            pass  # Such as "3 may".
    return _absolute(text, now, zone) or _phrase(text, zone, whole_day=False).last_before(now)


def parse_zone(name: str) -> ZoneInfo:
    names = {known.lower(): known for known in available_timezones() - {"localtime"}}
    if found := names.get(name.strip().lower()):
        return ZoneInfo(found)
    raise InputError(
        f"'{name[:MAX_LENGTH]}' is not a time zone.",
        remedy=did_you_mean(name[:MAX_LENGTH], names.values()) or "Name one like Europe/Warsaw.",
    )


def parse_weekly(text: str) -> tuple[frozenset[int], int, int]:
    """Read `mon-fri 18:00-08:00` as weekdays from 0, and two minutes of the day.

    Without days it is every day, and without hours the whole day.
    """
    words = re.sub(r" ?(?:[-\u2013]| to ) ?", "-", _tidy(text).lower())
    found = re.fullmatch(r"(.*?)[ ,]*(?:((?:\d|noon|midnight)[^-]*)-([^-]+))?", words)
    assert found
    days = parse_weekdays(found[1] or "daily") if words else frozenset()
    if not days:
        raise InputError("No hours were given.", remedy="Write them like 'mon-fri 18:00-08:00'.")
    if not found[2]:
        return days, 0, 24 * 60
    return days, parse_clock(found[2]) % (24 * 60), parse_clock(found[3]) or 24 * 60


def parse_weekdays(text: str) -> frozenset[int]:
    """Read `mon-fri,sun` or `fri-mon`. Monday is 0."""
    days: set[int] = set()
    for item in re.findall(r"[^, ]+", text.lower()):
        ends = [_named(word, _WEEKDAYS) for word in _DAY_SETS.get(item, item).split("-", 1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None:
            raise InputError(
                f"'{item}' is not a weekday or a range of them.",
                remedy="Write weekly hours like 'mon-fri 18:00-08:00' or 'sat,sun'.",
            )
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def parse_clock(text: str) -> int:
    """Read `18:00` or `6pm` as minutes since midnight. `24:00` and `midnight` end the day."""
    return _clock(text.strip().lower()) // timedelta(minutes=1)


def format_weekly(days: frozenset[int], start_minute: int, end_minute: int) -> str:
    """What `parse_weekly` reads."""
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
    names_clock: bool

    def first_after(self, moment: datetime, now: datetime) -> datetime:
        days = list(self._days(moment, now, step=1))
        # A date has come when its day has: "1 may 9:00" at noon is past, not next year's.
        recurs = not self.day or _named(self.day, _WEEKDAYS) is not None
        fits = (day for day in days if not recurs or max(_moments(*self._on(day))) > moment)
        return self._resolve(next(fits))

    def last_before(self, now: datetime) -> datetime:
        days = list(self._days(now, now, step=-1))
        return self._resolve(next((d for d in days if min(_moments(*self._on(d))) <= now), days[0]))

    def _days(self, origin: datetime, now: datetime, *, step: int) -> Iterator[date]:
        """The dates that it could mean, the nearest to `origin` first."""
        first = origin.astimezone(self.zone).date()
        weekday = _named(self.day, _WEEKDAYS)
        if self.day in _NEAR_DAYS:
            yield now.astimezone(self.zone).date() + _NEAR_DAYS[self.day] * DAY
        elif not self.day or weekday is not None:
            days = (first + step * count * DAY for count in range(15))
            yield from (day for day in days if weekday in (None, day.weekday()))
        else:
            yield _date(self.day, self.text, first, step)

    def _on(self, day: date) -> tuple[datetime, tzinfo]:
        return datetime.combine(day, time()) + self.clock, self.zone

    def _resolve(self, day: date) -> datetime:
        # A day begins once, even where the clocks change at midnight.
        return _exact(*self._on(day)) if self.names_clock else _moments(*self._on(day))[0]


def _tidy(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A time has at most {MAX_LENGTH} characters.", remedy=_EXAMPLES)
    return " ".join(text.split())


def _absolute(text: str, now: datetime, zone: tzinfo) -> datetime | None:
    if text.lower() == "now":
        return now.astimezone(UTC)
    if not re.fullmatch(_ISO, text.upper()) or re.search("[Tt ]24:00$", text):
        return None
    try:
        return _exact(datetime.fromisoformat(re.sub(" (?=[Z+-])", "", text.upper())), zone)
    except ValueError as error:
        raise InputError(f"'{text}' is not a time: {error}.") from None


def _phrase(text: str, zone: tzinfo, *, whole_day: bool) -> _Phrase:
    words = text
    if found := _ZONE.fullmatch(text):
        words, zone = found[1], parse_zone(found[2])
    words = re.sub(r"(?<=\d)t(?=\d)|,", " ", words.lower())
    clock = _CLOCK.search(words)
    rest = _CLOCK.sub(" ", words, count=1).split()
    day = " ".join(word for word in rest if word not in ("at", "on", "this", "of"))
    if not (day or clock):
        raise InputError(f"'{text}' is not a time.", remedy=_EXAMPLES)
    since_midnight = _clock(clock[0]) if clock else whole_day * DAY
    return _Phrase(text, day, since_midnight, zone, names_clock=bool(clock))


def _clock(text: str) -> timedelta:
    text = {"noon": "12:00", "midnight": "24:00"}.get(text, text)
    found = re.fullmatch(r"(\d\d?)(?:[:.]([0-5]\d))?(?::([0-5]\d))? ?(?:([ap])\.?m\.?)?", text)
    if found and (found[2] or found[4]):
        hour, minute, second = (int(part or 0) for part in found.groups()[:3])
        rest = timedelta(minutes=minute, seconds=second)
        if found[4] and 1 <= hour <= 12:
            return timedelta(hours=hour % 12 + 12 * (found[4] == "p")) + rest
        if not found[4] and timedelta(hours=hour) + rest <= DAY:
            return timedelta(hours=hour) + rest
    raise InputError(f"'{text}' is not a time of day.", remedy="Write it like 9:00, 14:30 or 2pm.")


def _named(word: str, names: tuple[str, ...]) -> int | None:
    word = word.rstrip(".")
    return next((i for i, name in enumerate(names) if word[2:] and name.startswith(word)), None)


def _date(words: str, text: str, origin: date, step: int) -> date:
    first, _, rest = words.partition(" ")
    weekday = _named(first, _WEEKDAYS) if not re.fullmatch(r"\d\d?", rest) else None
    year, month, day = _date_parts(words if weekday is None else rest, text)
    if year is None:
        passed = (month, day) != (origin.month, origin.day) and (
            ((month, day) < (origin.month, origin.day)) == (step > 0)
        )
        year = origin.year + step * passed
    try:
        found = date(_checked_year(year), month, day)
    except ValueError:
        raise InputError(f"'{text}' is not a date in {year}.") from None
    if weekday not in (None, found.weekday()):
        raise InputError(f"'{text}' cannot be: {found} is a {_WEEKDAYS[found.weekday()].title()}.")
    return found


def _date_parts(words: str, text: str) -> tuple[int | None, int, int]:
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", words):
        return int(found[1]), int(found[2]), int(found[3])
    if found := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", words):
        return int(found[3]), int(found[2]), int(found[1])
    if found := re.fullmatch(r"(\d\d?)/(\d\d?)(?:/(\d{4}))?", words):
        return int(found[3]) if found[3] else None, *_month_and_day(found[1], found[2], text)
    named = re.sub(r"^([a-z.]+) (\d\d?)", r"\2 \1", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", words))
    found = re.fullmatch(r"(\d\d?) ?([a-z.]+)(?: (\d{4}))?", named)
    if found and (month := _named(found[2], _MONTHS)) is not None:
        return int(found[3]) if found[3] else None, month + 1, int(found[1])
    raise _not_understood(words, text)


def _month_and_day(first: str, second: str, text: str) -> tuple[int, int]:
    low, high = sorted((int(first), int(second)))
    if 0 < low < high <= 12:
        one, other = (f"{d} {_MONTHS[m - 1].title()}" for d, m in ((low, high), (high, low)))
        raise InputError(
            f"'{text}' could be {one} or {other}.",
            remedy=f"Name the month, as in '{one}', or write YYYY-MM-DD.",
        )
    return low, high


def _not_understood(words: str, text: str) -> InputError:
    if found := re.fullmatch(r"(?:[a-z]+ )?(\d\d?)", words):
        return InputError(
            f"In '{text}', {found[1]} could be an hour before or after noon, or a day.",
            remedy="Write an hour like 9:00, 9am or 21:00.",
        )
    if re.fullmatch(r"next [a-z]+", words) and _named(words[5:], _WEEKDAYS) is not None:
        return InputError(
            f"'{text}' could be the coming one or the one a week later.",
            remedy=f"Write '{words[5:]}' for the coming one, or give the date.",
        )
    if re.fullmatch(r"([\d.]+ ?[wdhm][a-z]* ?)+", words):
        return InputError(f"'{text}' is a length of time.", remedy=f"Write 'in {text}'.")
    return InputError(f"'{text}' is not a time.", remedy=_EXAMPLES)


def _checked_year(year: int) -> int:
    if year not in YEARS:
        raise InputError(f"The year {year} is outside the limits of {YEARS[0]} to {YEARS[-1]}.")
    return year


def _moments(wall: datetime, zone: tzinfo) -> list[datetime]:
    """By the offsets before and after a clock change. They are equal at any other time."""
    return [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _exact(value: datetime, zone: tzinfo) -> datetime:
    _checked_year(value.year)
    if value.tzinfo:
        return value.astimezone(UTC)
    first, second = _moments(value, zone)
    when = f"{value:%H:%M} on {value:%Y-%m-%d}"
    if first > second:
        raise InputError(
            f"There is no {when} in {zone}: the clocks go forward over it.",
            remedy=f"Choose another time, such as {first.astimezone(zone):%H:%M}.",
        )
    if first < second:
        one, other = (m.astimezone(zone).isoformat(timespec="minutes") for m in (first, second))
        raise InputError(
            f"{when} comes twice in {zone}, because the clocks go back.",
            remedy=f"Write {one} for the first, or {other} for the second.",
        )
    return first
