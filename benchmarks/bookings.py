"""Measures how fast the calendar books and searches, with 1,000 GPUs and 100,000 bookings.

    python benchmarks/bookings.py [--database postgresql://HOST/NAME]

Every call goes through the service, with grants, a limit and a quota in force, and is committed to
disk. The nodes' readings come from memory, and are renewed every second. On PostgreSQL the
benchmark creates its own schemas in the database, and drops them afterwards.
"""

import argparse
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from datetime import time as clock
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import psycopg
import sqlalchemy as sa

from hive.core import Device, Inventory, Node, NodeReading, RefusedError
from hive.reserve import Audience, Grant, Group, Limit, Quota, User, WeeklyHours
from hive.reserve.domain.requests import BookingRequest
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import DAY, HOUR, moment, tick
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Database
from hive.reserve.store.tables import bookings as schema

NODES = [f"gpu{number:03}" for number in range(125)]
USERS = [f"user{number}" for number in range(200)]
BOOKINGS = 100_000
ROUNDS, PER_ROUND = 10, 200
GPU_GROUPS = [(0,), (1,), (2, 3), (4, 5, 6, 7)]
"""The groups of a node's GPUs that are booked together."""

Location = Path | str


class BookingRow(NamedTuple):
    """A booking to insert directly into the database, with its times in ticks."""

    node: str
    gpus: tuple[int, ...]
    start: int
    end: int


class FakeNodes:
    """An inventory of idle nodes whose readings come from memory."""

    def __init__(self) -> None:
        self.inventory = Inventory(Node(name=name) for name in NODES)
        self._readings = {node.name: self._first_reading(node) for node in self.inventory}
        self._read_at = time.monotonic()

    def read(self, nodes: Sequence[Node]) -> list[NodeReading]:
        """Return the nodes' readings, whose timestamps are renewed once a second."""
        if time.monotonic() - self._read_at > 1:
            self._read_at, now = time.monotonic(), datetime.now(UTC)
            self._readings = {n: replace(r, taken_at=now) for n, r in self._readings.items()}
        return [self._readings[node.name] for node in nodes]

    def _first_reading(self, node: Node) -> NodeReading:
        gpus = (
            Device(id=gpu_id(node.name, i), index=i, vendor="nvidia", model="H100", processes=())
            for i in range(8)
        )
        return NodeReading(node=node, taken_at=datetime.now(UTC), devices=tuple(gpus))


def gpu_id(node: str, index: int) -> str:
    """Return a stable UUID for a GPU of a fake node."""
    return f"GPU-{node[3:]:0>7}{index}-aaaa-bbbb-cccc-000000000000"


def fleet() -> Fleet:
    """Return a fleet that reads fake nodes instead of connecting to real ones."""
    watcher = FakeNodes()
    ignored = ReserveSettings().ignored_processes
    return Fleet(ignored_processes=ignored, inventory=lambda: watcher.inventory, read=watcher.read)


def set_rules(calendar: LocalCalendar) -> None:
    """Save five teams with their users and grants, a limit and a quota.

    Each team may use four fifths of the nodes by day, and all of them at night.
    """
    for team in range(5):
        calendar.rules.save("admin", Group(name=f"team{team}"))
        nodes = Hardware(nodes=tuple(n for i, n in enumerate(NODES) if i % 5 != team))
        members = Audience(groups=(f"team{team}",))
        calendar.rules.save("admin", Grant(name=f"team{team}", audience=members, hardware=nodes))
    for number, name in enumerate(USERS):
        calendar.rules.save("admin", User(name=name, groups=(f"team{number % 5}",)))
    nights = WeeklyHours(days=(1, 2, 3, 4, 5), start=clock(18), end=clock(8), zone="Europe/Warsaw")
    week, year = timedelta(weeks=1), timedelta(days=365)
    calendar.rules.save("admin", Grant(name="nights", hours=(nights,)))
    calendar.rules.save("admin", Limit(name="length", max_duration=week, max_ahead=year))
    calendar.rules.save("admin", Quota(name="fair", gpus=64, gpu_hours=3000, exempt_same_day=True))


def back_to_back(origin: int, direction: int, *, pause_h: int) -> Iterator[BookingRow]:
    """Yield bookings for every group of GPUs, ever further from `origin`.

    A `direction` of 1 goes into the future, and -1 into the past. The gap between two bookings is
    at most `pause_h` hours. One booking in fifty lasts for days.
    """
    rng = random.Random(direction)
    reached = dict.fromkeys(((node, group) for node in NODES for group in GPU_GROUPS), 0)
    for frontier in count(step=HOUR):
        for (node, group), distance in reached.items():
            if distance <= frontier:
                near = distance + rng.randint(0, pause_h * HOUR)
                hours = rng.randint(30, 72) if rng.random() < 0.02 else rng.randint(1, 12)
                far = reached[node, group] = near + hours * HOUR
                yield BookingRow(
                    node, group, *sorted(origin + direction * at for at in (near, far))
                )


def fill(location: Location, *, past: int, ahead: int, pause_h: int) -> None:
    """Fill a new database with the rules, `past` earlier bookings and `ahead` future ones.

    The rows are written directly, since booking them through the service would take minutes.
    """
    database = Database(location)
    with closing(LocalCalendar(database, fleet())) as calendar:
        calendar.nodes.overview("admin")
        set_rules(calendar)
        now = tick(datetime.now(UTC))
        earlier = list(islice(back_to_back(now, -1, pause_h=4), past))[::-1]
        later = islice(back_to_back(now, 1, pause_h=pause_h), ahead)
        with database.transaction(write=True) as tx:
            insert(tx.session.connection, [*earlier, *later], now)
            database.backend.reset_id_sequence(tx.session.connection, schema.bookings)
            if isinstance(location, str):  # Autovacuum would have analysed a real database.
                tx.session.connection.exec_driver_sql("ANALYZE bookings, holds, devices")
    if isinstance(location, str):
        with psycopg.connect(location, autocommit=True) as connection:
            connection.execute("VACUUM holds")


def insert(connection: sa.Connection, booked: list[BookingRow], now: int) -> None:
    """Insert the bookings with their holds and audit entries, giving them to the users in turn."""
    bookings, holds, audit = [], [], []
    for number, row in enumerate(booked, 1):
        user, created_at = (
            {"user_name": USERS[number % len(USERS)]},
            moment(min(row.start - DAY, now)),
        )
        period = {"booking_id": number, "starts_at": row.start, "ends_at": row.end}
        bookings.append(user | {"id": number, "created_at": created_at})
        audit.append(user | {"at": created_at, "action": "book", "subject": f"booking:{number}"})
        holds += [
            user | period | {"node_id": row.node, "device_id": gpu_id(row.node, index)}
            for index in row.gpus
        ]
    connection.execute(schema.bookings.insert(), bookings)
    connection.execute(schema.holds.insert(), holds)
    connection.execute(schema.audit.insert().values(detail=""), audit)


def book_a_round(calendar: LocalCalendar, seed: int) -> tuple[int, float]:
    """Make a round of random requests, and return the number booked and the seconds taken.

    The seconds include the requests that were refused.
    """
    rng, now, booked = random.Random(seed), datetime.now(UTC), 0
    began = time.perf_counter()
    for _ in range(PER_ROUND):
        request = BookingRequest(
            count=rng.choice([1, 1, 2, 4]),
            duration=timedelta(hours=rng.uniform(1, 4)),
            start=None if rng.random() < 0.05 else now + timedelta(days=rng.uniform(0, 7)),
        )
        with suppress(RefusedError):
            calendar.bookings.create(rng.choice(USERS), request)
            booked += 1
    return booked, time.perf_counter() - began


def booking_rates(locations: Sequence[Location]) -> list[float]:
    """Return the bookings per second that each database achieves.

    Rounds alternate between the databases, so that a busy period of the machine slows them all.
    """
    with ExitStack() as stack:
        calendars = [
            stack.enter_context(closing(LocalCalendar(Database(p), fleet()))) for p in locations
        ]
        rounds = [
            [book_a_round(calendar, seed) for calendar in calendars] for seed in range(ROUNDS)
        ]
    return [
        sum(n for n, _ in results) / sum(s for _, s in results)
        for results in zip(*rounds, strict=True)
    ]


def search_once(location: Location) -> tuple[float, float]:
    """Book the earliest day on two whole nodes, and then cancel the booking.

    Return the milliseconds from opening the calendar to holding the booking, and the number of days
    until the booking starts.
    """
    request = BookingRequest(count=8, nodes=2, duration=timedelta(hours=24), earliest=True)
    nodes = fleet()
    began = time.perf_counter()
    with closing(LocalCalendar(Database(location), nodes)) as calendar:
        booking = calendar.bookings.create(USERS[0], request)
        elapsed = time.perf_counter() - began
        calendar.bookings.cancel(USERS[0], booking.id)
    return elapsed * 1000, (booking.start - booking.as_of) / timedelta(days=1)


def search_from_cold(location: Location) -> tuple[float, float]:
    """Run `search_once` in five new processes, and return the median time and the days ahead."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        results = processes.map(search_once, [location] * 5, chunksize=1)
    return statistics.median(ms for ms, _ in results), results[0][1]


@contextmanager
def temporary_database(url: str | None) -> Iterator[Location]:
    """Yield a temporary SQLite path, or with `url` the URL of a temporary PostgreSQL schema."""
    with tempfile.TemporaryDirectory(prefix="hive_benchmark_") as folder:
        if url is None:
            yield Path(folder, "calendar.db")
            return
        name = Path(folder).name
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS btree_gist")
            connection.execute(f"CREATE SCHEMA {name}")
            try:
                yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
            finally:
                connection.execute(f"DROP SCHEMA {name} CASCADE")


def report(label: str, figure: str, target: str, *, met: bool) -> bool:
    """Print a figure beside its target, and return `met`."""
    print(f"{label:<62}{figure:>10}   target {target:<9}{'' if met else 'MISSED'}")
    return met


def report_search(label: str, location: Location) -> bool:
    """Time the search for the earliest window, and return whether it met its target."""
    ms, days = search_from_cold(location)
    label = f"earliest window, {label} (found {days:.0f} days on)"
    return report(label, f"{ms:.0f} ms", "300 ms", met=ms <= 300)


def prepare(short_history: Location, long_history: Location, packed: Location) -> None:
    """Fill three databases: with a short history, a long history, and future bookings only."""
    ahead = BOOKINGS // 25
    fill(short_history, past=(BOOKINGS - ahead) // 10, ahead=ahead, pause_h=24)
    fill(long_history, past=BOOKINGS - ahead, ahead=ahead, pause_h=24)
    fill(packed, past=0, ahead=BOOKINGS, pause_h=2)


def measure(short_history: Location, long_history: Location, packed: Location) -> bool:
    """Print every figure, and return whether all targets were met."""
    searches = [
        report_search("4,000 bookings ahead", long_history),
        report_search("all ahead", packed),
    ]
    short_history_rate, rate = booking_rates([short_history, long_history])
    growth = short_history_rate / rate
    return all(
        [
            *searches,
            report("bookings a second", f"{rate:.0f}", "300", met=rate >= 300),
            report("cost with ten times the history", f"{growth:.2f}x", "1.5x", met=growth <= 1.5),
        ]
    )


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--database", metavar="URL", help="PostgreSQL, in place of SQLite")
    url = parser.parse_args().database
    with (
        temporary_database(url) as short_history,
        temporary_database(url) as long_history,
        temporary_database(url) as packed,
    ):
        prepare(short_history, long_history, packed)
        return 0 if measure(short_history, long_history, packed) else 1


if __name__ == "__main__":
    sys.exit(main())
