"""Property tests that compare the window search, grants, quotas and bookings with brute force."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hive.core import RefusedError
from hive.reserve import Audience, Grant, Limit, Quota, User, WeeklyHours
from hive.reserve.domain.placement import all_of, at_least, avoiding
from hive.reserve.domain.policy import not_granted
from hive.reserve.domain.quotas import Allowance, Demand
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import HOUR, edges, moment, span, tick
from hive.reserve.service.bookings import planner


def spans(last, longest):
    starts_and_lengths = st.tuples(st.integers(0, last), st.integers(1, longest))
    return starts_and_lengths.map(lambda pair: (pair[0], sum(pair)))


@settings(max_examples=200)
@given(
    nodes=st.lists(
        st.lists(st.lists(spans(40, 9), max_size=5), max_size=4), min_size=1, max_size=3
    ),
    count=st.integers(1, 3),
    node_count=st.integers(1, 2),
    length=st.integers(1, 8),
    first=st.integers(0, 10),
)
def test_the_search_finds_the_first_start_that_fits(nodes, count, node_count, length, first):
    def fits(start):
        def is_free(gpu):
            return all(end <= start or start + length <= begin for begin, end in gpu)

        return sum(sum(map(is_free, node)) >= count for node in nodes) >= node_count

    node_fits = [
        at_least(count, [avoiding(edges(gpu), length) for gpu in node], latest=60) for node in nodes
    ]
    earliest = at_least(node_count, node_fits, latest=60)(first)
    assert min(earliest, 61) == next(filter(fits, range(first, 61)), 61)


# Each two days before a change of its clocks: by an hour, by half an hour, at midnight, by a day.
CLOCK_CHANGES = [
    ("Europe/Warsaw", datetime(2030, 3, 29, tzinfo=UTC)),
    ("Europe/Warsaw", datetime(2030, 10, 25, tzinfo=UTC)),
    ("America/New_York", datetime(2030, 11, 1, tzinfo=UTC)),
    ("Australia/Lord_Howe", datetime(2030, 4, 5, tzinfo=UTC)),
    ("America/Sao_Paulo", datetime(2017, 10, 13, tzinfo=UTC)),
    ("Pacific/Apia", datetime(2011, 12, 28, tzinfo=UTC)),
]
HALF_HOUR = timedelta(minutes=30)
CLOCKS = st.builds(time, st.integers(0, 3) | st.integers(0, 23), st.sampled_from([0, 30]))


def is_open(hours, when):
    local = when.astimezone(ZoneInfo(hours.zone))
    today, yesterday = (((local.weekday() - back) % 7 + 1) in hours.days for back in (0, 1))
    if hours.start < hours.end:
        return today and hours.start <= local.time() < hours.end
    return (today and local.time() >= hours.start) or (yesterday and local.time() < hours.end)


def is_granted(grant, when):
    valid = (grant.start or when) <= when and (not grant.end or when < grant.end)
    return valid and (not grant.hours or any(is_open(hours, when) for hours in grant.hours))


@pytest.mark.parametrize(("zone", "origin"), CLOCK_CHANGES)
@settings(max_examples=30)
@given(data=st.data())
def test_grants_cover_exactly_the_moments_that_the_wall_clock_says(zone, origin, data):
    slots = [origin + number * HALF_HOUR for number in range(4 * 48)]
    days = st.sets(st.integers(1, 7), min_size=1).map(tuple)
    hours = st.builds(WeeklyHours, days=days, start=CLOCKS, end=CLOCKS, zone=st.just(zone))
    grant = st.builds(
        Grant,
        name=st.just("g"),
        start=st.none() | st.sampled_from(slots[:90]),
        end=st.none() | st.sampled_from(slots[90:]),
        hours=st.lists(hours, min_size=1, max_size=2).map(tuple) | st.just(()),
    )
    grants = data.draw(st.lists(grant, min_size=1, max_size=3))
    closed = not_granted(grants, span(slots[0], slots[-1] + HALF_HOUR))
    assert {moment(at) for first, last in closed for at in range(first, last, HOUR // 2)} == {
        slot for slot in slots if not any(is_granted(grant, slot) for grant in grants)
    }


def within_quota(quota, booked, requested, *, now, clock):
    """Each use is a GPU's (start, end, made) in hours, and `clock` gives an hour's local time."""

    def counts(start, end, made):
        same_day = end - start <= 24 and clock(start).date() == clock(made).date()
        return not (quota.exempt_same_day and same_day)

    if not counts(*requested[0]):
        return True
    at_once = Counter(
        hour for use in booked + requested if counts(*use) for hour in range(*use[:2])
    )
    weekly = Counter(clock(hour).isocalendar()[:2] for hour in at_once.elements())
    return all(
        (quota.gpus is None or at_once[hour] <= quota.gpus)
        and (quota.gpu_hours is None or weekly[clock(hour).isocalendar()[:2]] <= quota.gpu_hours)
        for hour in range(max(requested[0][0], now), requested[0][1])
    )


def quotas(zone):
    return st.builds(
        Quota,
        name=st.just("q"),
        gpus=st.integers(1, 5),
        gpu_hours=st.none() | st.integers(6, 60),
        exempt_same_day=st.booleans(),
        zone=st.just(zone),
    )


@settings(max_examples=100)
@given(
    quota=quotas("Europe/Warsaw"),
    booked=st.lists(spans(70, 30), max_size=6),
    gpus=st.integers(1, 3),
    length=st.integers(1, 30),
    first=st.integers(0, 60),
)
def test_a_quota_allows_exactly_the_starts_that_counting_does(quota, booked, gpus, length, first):
    origin = tick(datetime(2030, 3, 30, 10, tzinfo=UTC))  # The next day is a Sunday of 23 hours.

    def at(hour):
        return origin + hour * HOUR

    def clock(hour):
        return moment(at(hour)).astimezone(ZoneInfo(quota.zone))

    uses, hours = [(start, end, 0) for start, end in booked], range(first, first + 40)
    demand = Demand(gpus=gpus, length=length * HOUR, made_at=origin)
    allowance = Allowance(quota, [tuple(map(at, use)) for use in uses], demand, now=origin)
    allowed = [
        hour
        for hour in hours
        if within_quota(quota, uses, [(hour, hour + length, 0)] * gpus, now=0, clock=clock)
    ]
    assert [hour for hour in hours if not allowance.excess(at(hour))] == allowed
    earliest = all_of([allowance.fit, lambda start: start], latest=at(hours[-1]))(at(first))
    assert all(at(hour) >= earliest for hour in allowed)
    assert earliest > at(hours[-1]) or not allowance.excess(earliest)


GPUS = {"a": ["GPU-a-0", "GPU-a-1"], "b": ["GPU-b-0", "GPU-b-1", "GPU-b-2"]}
USERS = st.sampled_from(["ann", "bob"])
PICK, HOURS = st.integers(0, 99), st.integers(1, 9)
LONGEST, EXPIRY, REACH = 12, 70, 48


@dataclass
class Entry:
    id: int
    user: str
    made: int
    periods: dict[str, tuple[int, int]]

    def held(self, now):
        return [gpu for gpu, (_, end) in self.periods.items() if end > now]

    def give_back(self, gpus, now):
        for gpu in gpus:
            start, _ = self.periods.pop(gpu)
            if start < now:
                self.periods[gpu] = start, now


class CalendarModel(RuleBasedStateMachine):
    """Compares a calendar with a plain list of who holds which GPU in which hour."""

    def __init__(self, lab, seen):
        super().__init__()
        self.lab, self.calendar, self.seen = lab, lab.calendar, seen
        self.origin = lab.now = datetime(2030, 5, 5, 6, tzinfo=UTC)  # A Sunday.
        self.now, self.entries, self.blocks = 0, [], []
        lab.add("a", 2, expires_at=self.clock(EXPIRY))
        lab.add("b", 3)
        lab.states()  # Maintenance may name only GPUs that the calendar has seen.

    def teardown(self):
        self.calendar.close()

    def clock(self, hour):
        return self.origin + timedelta(hours=hour)

    @initialize(quota=quotas("UTC"), opens=st.integers(0, 23))
    def set_rules(self, quota, opens):
        """Ann has a quota. Bob has node a, and node b for sixteen hours a day."""
        self.quota = replace(quota, audience=Audience(users=("ann",)))
        self.hours = WeeklyHours(
            days=(*range(1, 8),), start=time(opens), end=time((opens + 16) % 24)
        )
        self.calendar.rules.save("root", User(name="ann"))
        for new_rule in (
            self.quota,
            Limit(name="short", max_duration=timedelta(hours=LONGEST)),
            Grant(name="ann", audience=Audience(users=("ann",))),
            Grant(name="a", hardware=Hardware(nodes=("a",))),
            Grant(name="b", hardware=Hardware(nodes=("b",)), hours=(self.hours,)),
        ):
            self.lab.rule(new_rule)

    def live(self):
        return [entry for entry in self.entries if entry.held(self.now)]

    def pick(self, number):
        entry = self.live()[number % len(self.live())]
        return entry, entry.held(self.now), *entry.periods[entry.held(self.now)[0]]

    def periods(self, ignoring):
        for entry in self.entries:
            for gpu, (start, end) in entry.periods.items():
                if entry is not ignoring or end <= self.now:
                    yield entry, gpu, start, end

    def is_free(self, user, gpu, start, end, ignoring=None):
        closed = [(s, e) for _, g, s, e in self.periods(ignoring) if g == gpu]
        closed += [(s, e) for g, s, e in self.blocks if g == gpu]
        if any(s < end and start < e for s, e in closed):
            return False
        if gpu in GPUS["a"]:
            return end <= EXPIRY
        return user == "ann" or all(is_open(self.hours, self.clock(h)) for h in range(start, end))

    def is_allowed(self, user, gpus, start, end, made, ignoring=None):
        booked = [
            (s, e, booked_entry.made)
            for booked_entry, _, s, e in self.periods(ignoring)
            if booked_entry.user == user
        ]
        requested = [(start, end, made)] * gpus
        return end - start <= LONGEST and (
            user != "ann"
            or within_quota(self.quota, booked, requested, now=self.now, clock=self.clock)
        )

    def fits(self, user, count, nodes, start, end):
        free = (sum(self.is_free(user, gpu, start, end) for gpu in own) for own in GPUS.values())
        roomy = sum(number >= count for number in free)
        return roomy >= nodes and self.is_allowed(user, count * nodes, start, end, self.now)

    @rule(
        user=USERS,
        count=st.integers(1, 3),
        nodes=st.sampled_from([1, 1, 2]),
        delay=st.integers(0, 12),
        hours=HOURS,
        earliest=st.booleans(),
    )
    def book(self, user, count, nodes, delay, hours, earliest):
        asked = self.now + delay
        starts = range(asked, asked + REACH + 1)
        first = next((s for s in starts if self.fits(user, count, nodes, s, s + hours)), None)
        options = {"nodes": nodes, "start": self.clock(asked), "user": user}
        if first is None or first > asked:
            fits_at = getattr(self.lab.refusal(count, f"{hours}h", **options), "fits_at", None)
            self.seen["refused"] += 1
            if fits_at and fits_at.minute:
                # What is left of a week's allowance is not always a whole number of hours.
                assert self.quota.gpu_hours
                assert first is None or fits_at < self.clock(first)
                return
            assert fits_at == (first and self.clock(first))
            if first is None or not earliest:
                return
        booking = self.lab.book(count, f"{hours}h", earliest=earliest, **options)
        gpus = [hold.gpu for hold in booking.holds]
        assert list(Counter(gpu.node for gpu in gpus).values()) == [count] * nodes
        assert all(self.is_free(user, gpu.id, first, first + hours) for gpu in gpus)
        periods = {gpu.id: (first, first + hours) for gpu in gpus}
        self.entries.append(Entry(booking.id, user, self.now, periods))
        self.seen["delayed" if first > asked else "booked"] += 1

    @rule(user=USERS, hours=HOURS)
    def book_one_soon(self, user, hours):
        self.book(user, 1, 1, 0, hours, True)

    @precondition(live)
    @rule(number=PICK, hours=HOURS)
    def extend(self, number, hours):
        entry, _, start, end = self.pick(number)
        self.change(
            entry, BookingChange(extend_by=timedelta(hours=hours)), start, end + hours, since=end
        )

    @precondition(live)
    @rule(number=PICK, delay=st.integers(0, 20))
    def move(self, number, delay):
        entry, _, start, end = self.pick(number)
        if self.now < start != (new := self.now + delay):
            self.change(
                entry, BookingChange(start=self.clock(new)), new, new + end - start, since=new
            )

    def change(self, entry, change, start, end, *, since):
        gpus = entry.held(self.now)
        free = all(self.is_free(entry.user, gpu, since, end, entry) for gpu in gpus)
        if free and self.is_allowed(entry.user, len(gpus), start, end, entry.made, entry):
            self.calendar.bookings.update(entry.user, entry.id, change)
            entry.periods |= dict.fromkeys(gpus, (start, end))
            self.seen["changed"] += 1
        else:
            with pytest.raises(RefusedError):
                self.calendar.bookings.update(entry.user, entry.id, change)
            self.seen["unchanged"] += 1

    @precondition(live)
    @rule(number=PICK, how=st.sampled_from(["cancel", "release", "one"]))
    def give_back(self, number, how):
        entry, gpus, *_ = self.pick(number)
        if how == "one":
            self.calendar.bookings.release(entry.user, entry.id, count=1)
        else:
            getattr(self.calendar.bookings, how)(entry.user, entry.id)
        entry.give_back([max(gpus)] if how == "one" else gpus, self.now)

    @rule(gpu=st.sampled_from([*itertools.chain(*GPUS.values())]), delay=HOURS, hours=HOURS)
    def block(self, gpu, delay, hours):
        start, end = self.now + delay, self.now + delay + hours
        outcome = self.calendar.maintenance.create(
            "root", Hardware(devices=(gpu,)), start=self.clock(start), end=self.clock(end)
        )
        hit = [
            entry.id for entry, g, s, e in self.periods(None) if g == gpu and s < end and start < e
        ]
        assert [booking.id for booking in outcome.hits] == hit
        self.blocks.append((gpu, start, end))

    @rule(hours=HOURS)
    def wait(self, hours):
        self.now += hours
        self.lab.now = self.clock(self.now)

    @invariant()
    def holds_agree(self):
        stored = self.calendar.bookings.list("ann", everyone=True, past=True)
        assert {
            (b.id, h.gpu.id, h.start, h.end) for b in stored for h in b.holds if not h.cancelled
        } == {
            (entry.id, gpu, self.clock(s), self.clock(e)) for entry, gpu, s, e in self.periods(None)
        }


@pytest.mark.slow
def test_a_calendar_agrees_with_a_brute_force_model(open_lab, new_location, monkeypatch):
    monkeypatch.setattr(planner, "SEARCH_REACH", REACH * HOUR)
    monkeypatch.setattr(planner, "FIRST_SLICE", HOUR)
    seen = Counter()
    run_state_machine_as_test(
        lambda: CalendarModel(open_lab(new_location()), seen),
        settings=settings(max_examples=30, stateful_step_count=40),
    )
    assert seen.keys() == {"booked", "delayed", "refused", "changed", "unchanged"}
