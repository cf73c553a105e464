"""How fast the calendar books and searches, with 1,000 GPUs and 100,000 bookings.

    python benchmarks/bookings.py [--database postgresql://HOST/NAME]

Every call goes through the service, with grants, a limit and a quota in force, and is committed to
disk. The nodes' readings come from memory, and are new every second. On PostgreSQL it makes its own
schemas in the database, and drops them afterwards.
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
LANES = [(0,), (1,), (2, 3), (4, 5, 6, 7)]
"""The GPUs of a node that are booked together."""

Place = Path | str


class Booked(NamedTuple):
    node: str
    gpus: tuple[int, ...]
    start: int
    end: int


class Watcher:
    """Stands in for the nodes."""

    def __init__(self) -> None:
        self.inventory = Inventory(Node(name=name) for name in NODES)
        self._readings = {node.name: self._first_reading(node) for node in self.inventory}
        self._read_at = time.monotonic()

    def read(self, nodes: Sequence[Node]) -> list[NodeReading]:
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
    return f"GPU-{node[3:]:0>7}{index}-aaaa-bbbb-cccc-000000000000"


def fleet() -> Fleet:
    watcher = Watcher()
    ignored = ReserveSettings().ignored_processes
    return Fleet(ignored_processes=ignored, inventory=lambda: watcher.inventory, read=watcher.read)


def set_rules(calendar: LocalCalendar) -> None:
    """Five teams, each with four fifths of the nodes, and with all of them at night."""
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


def back_to_back(origin: int, direction: int, *, pause_h: int) -> Iterator[Booked]:
    """Bookings of every lane, ever further from `origin`. One in fifty lasts for days."""
    chance = random.Random(direction)
    reached = dict.fromkeys(((node, lane) for node in NODES for lane in LANES), 0)
    for frontier in count(step=HOUR):
        for (node, lane), distance in reached.items():
            if distance <= frontier:
                near = distance + chance.randint(0, pause_h * HOUR)
                hours = chance.randint(30, 72) if chance.random() < 0.02 else chance.randint(1, 12)
                far = reached[node, lane] = near + hours * HOUR
                yield Booked(node, lane, *sorted(origin + direction * at for at in (near, far)))


def fill(place: Place, *, past: int, ahead: int, pause_h: int) -> None:
    """Writes rows directly, since booking them one by one would take minutes."""
    database = Database(place)
    with closing(LocalCalendar(database, fleet())) as calendar:
        calendar.nodes.overview("admin")
        set_rules(calendar)
        now = tick(datetime.now(UTC))
        earlier = list(islice(back_to_back(now, -1, pause_h=4), past))[::-1]
        later = islice(back_to_back(now, 1, pause_h=pause_h), ahead)
        with database.transaction(write=True) as tx:
            insert(tx.session.connection, [*earlier, *later], now)
            database.backend.reset_id_sequence(tx.session.connection, schema.bookings)
            if isinstance(place, str):  # As autovacuum would have done long since.
                tx.session.connection.exec_driver_sql("ANALYZE bookings, holds, devices")
    if isinstance(place, str):
        with psycopg.connect(place, autocommit=True) as connection:
            connection.execute("VACUUM holds")


def insert(connection: sa.Connection, booked: list[Booked], now: int) -> None:
    bookings, holds, audit = [], [], []
    for number, one in enumerate(booked, 1):
        user, made = {"user_name": USERS[number % len(USERS)]}, moment(min(one.start - DAY, now))
        period = {"booking_id": number, "starts_at": one.start, "ends_at": one.end}
        bookings.append(user | {"id": number, "created_at": made})
        audit.append(user | {"at": made, "action": "book", "subject": f"booking:{number}"})
        holds += [
            user | period | {"node_id": one.node, "device_id": gpu_id(one.node, index)}
            for index in one.gpus
        ]
    connection.execute(schema.bookings.insert(), bookings)
    connection.execute(schema.holds.insert(), holds)
    connection.execute(schema.audit.insert().values(detail=""), audit)


def book_a_round(calendar: LocalCalendar, seed: int) -> tuple[int, float]:
    """How many were booked, and the seconds that it took, with those of any refusals."""
    chance, now, booked = random.Random(seed), datetime.now(UTC), 0
    began = time.perf_counter()
    for _ in range(PER_ROUND):
        request = BookingRequest(
            count=chance.choice([1, 1, 2, 4]),
            duration=timedelta(hours=chance.uniform(1, 4)),
            start=None if chance.random() < 0.05 else now + timedelta(days=chance.uniform(0, 7)),
        )
        with suppress(RefusedError):
            calendar.bookings.create(chance.choice(USERS), request)
            booked += 1
    return booked, time.perf_counter() - began


def booking_rates(places: Sequence[Place]) -> list[float]:
    """Rounds alternate between the calendars, so that a slow spell of the machine hits them all."""
    with ExitStack() as stack:
        calendars = [
            stack.enter_context(closing(LocalCalendar(Database(p), fleet()))) for p in places
        ]
        rounds = [[book_a_round(one, seed) for one in calendars] for seed in range(ROUNDS)]
    return [sum(n for n, _ in own) / sum(s for _, s in own) for own in zip(*rounds, strict=True)]


def search_once(place: Place) -> tuple[float, float]:
    """The milliseconds from opening the calendar to holding the window, and the days until that."""
    request = BookingRequest(count=8, nodes=2, duration=timedelta(hours=24), earliest=True)
    nodes = fleet()
    began = time.perf_counter()
    with closing(LocalCalendar(Database(place), nodes)) as calendar:
        booking = calendar.bookings.create(USERS[0], request)
        elapsed = time.perf_counter() - began
        calendar.bookings.cancel(USERS[0], booking.id)
    return elapsed * 1000, (booking.start - booking.as_of) / timedelta(days=1)


def search_from_cold(place: Place) -> tuple[float, float]:
    """The median of five, each in a new process."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        results = processes.map(search_once, [place] * 5, chunksize=1)
    return statistics.median(ms for ms, _ in results), results[0][1]


@contextmanager
def new_place(url: str | None) -> Iterator[Place]:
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


def report(what: str, figure: str, target: str, *, met: bool) -> bool:
    print(f"{what:<62}{figure:>10}   target {target:<9}{'' if met else 'MISSED'}")
    return met


def report_search(what: str, place: Place) -> bool:
    ms, days = search_from_cold(place)
    what = f"earliest window, {what} (found {days:.0f} days on)"
    return report(what, f"{ms:.0f} ms", "300 ms", met=ms <= 300)


def prepare(young: Place, old: Place, packed: Place) -> None:
    ahead = BOOKINGS // 25
    fill(young, past=(BOOKINGS - ahead) // 10, ahead=ahead, pause_h=24)
    fill(old, past=BOOKINGS - ahead, ahead=ahead, pause_h=24)
    fill(packed, past=0, ahead=BOOKINGS, pause_h=2)


def measure(young: Place, old: Place, packed: Place) -> bool:
    searches = [report_search("4,000 bookings ahead", old), report_search("all ahead", packed)]
    young_rate, rate = booking_rates([young, old])
    growth = young_rate / rate
    return all(
        [
            *searches,
            report("bookings a second", f"{rate:.0f}", "300", met=rate >= 300),
            report("cost with ten times the history", f"{growth:.2f}x", "1.5x", met=growth <= 1.5),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--database", metavar="URL", help="PostgreSQL, in place of SQLite")
    url = parser.parse_args().database
    with new_place(url) as young, new_place(url) as old, new_place(url) as packed:
        prepare(young, old, packed)
        return 0 if measure(young, old, packed) else 1


if __name__ == "__main__":
    sys.exit(main())
