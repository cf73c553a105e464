"""What a booking costs `hive reserve serve`, with 1,000 GPUs and 100,000 bookings in SQLite.

The server is the real command, with 125 nodes in its config, and is called over loopback with
tokens and idempotency keys. This process stands in for the watcher: it holds the lease and stores
new readings at the watcher's pace. benchmarks/watching.py measures what the real one costs.
"""

import os
import random
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import cycle, groupby, pairwise
from pathlib import Path
from typing import Any

import bookings
import httpx
import psutil
from loopback_hosts import HIVE, free_port

from hive.reserve.domain.watcher import LatestReading, Watcher
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.store.database import Database

INTERVAL = timedelta(seconds=5)
PASSWORD = "correct horse battery"
ROUNDS, PER_ROUND = 5, 200
CLIENTS, PER_CLIENT = 50, 30
TARGET_MS = 10


@dataclass(frozen=True)
class ServedLab:
    url: str
    user: str
    """An admin."""
    password: str
    calendar: LocalCalendar
    process: psutil.Process

    def client(self, user: str) -> httpx.Client:
        token = self.calendar.accounts.add_token(user, "benchmark").secret
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=120, trust_env=False
        )

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


@contextmanager
def served_lab(folder: Path, *, ahead: int = bookings.BOOKINGS // 25) -> Iterator[ServedLab]:
    """Of its bookings, so many are still to come."""
    place = folder / "reserve.db"
    bookings.fill(place, past=bookings.BOOKINGS - ahead, ahead=ahead, pause_h=24)
    place.chmod(0o600)
    (folder / "hive.toml").write_text(
        f'[reserve]\ndatabase = "{place}"\n[nodes."gpu[000-124]"]\naddress = "127.0.0.1"\n'
        f"port = {free_port()}\n"
    )
    database = Database(place)
    with closing(LocalCalendar(database, bookings.fleet())) as calendar, watched(database):
        calendar.accounts.accept(calendar.accounts.recover("admin", "admin").secret, PASSWORD)
        with serving(folder) as (url, process):
            yield ServedLab(url, "admin", PASSWORD, calendar, process)


@contextmanager
def watched(database: Database) -> Iterator[None]:
    """Half of the nodes have a new reading in each half of the interval."""
    source, stopped = bookings.Watcher(), threading.Event()
    nodes = list(source.inventory)

    def store(part: slice) -> None:
        with database.transaction(write=True) as tx:
            facts: dict[str, Any] = {"user": "hive", "host": "here", "public_key": ""}
            tx.lease.take(
                "token", Watcher(pid=os.getpid(), since=tx.now, interval=INTERVAL, **facts)
            )
            stale_at = tx.now + 6 * INTERVAL
            readings = source.read(nodes[part])
            tx.readings.save(
                {r.node.id: LatestReading(reading=r, stale_at=stale_at) for r in readings}
            )

    def keep_storing() -> None:
        halves = cycle([slice(0, None, 2), slice(1, None, 2)])
        while not stopped.wait(INTERVAL.total_seconds() / 2):
            store(next(halves))

    store(slice(None))
    with ThreadPoolExecutor(1) as thread:
        storing = thread.submit(keep_storing)
        try:
            yield
        finally:
            stopped.set()
        storing.result()


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "HIVE_HOME": str(folder)}
    command, log = [HIVE, "reserve", "serve", "--port", "0"], folder / "serve.log"
    with ExitStack() as stack:
        said = stack.enter_context(log.open("w"))
        server = stack.enter_context(subprocess.Popen(command, env=variables, stderr=said))
        stack.callback(server.terminate)
        while "Standing by" not in log.read_text():
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        yield re.findall(r"http://\S+", log.read_text())[0], psutil.Process(server.pid)


def book(client: httpx.Client, body: dict[str, object]) -> httpx.Response:
    return client.post("bookings", json=body, headers={"Idempotency-Key": str(uuid.uuid4())})


def any_request(chance: random.Random) -> dict[str, object]:
    start = datetime.now(UTC) + timedelta(days=chance.uniform(0, 7))
    hours = chance.uniform(1, 4)
    return {"count": chance.choice([1, 1, 2, 4]), "duration": hours * 3600, "start": str(start)}


def contested_request(chance: random.Random, first: datetime) -> dict[str, object]:
    """For one of two nodes, in the same few days."""
    start = first + timedelta(hours=chance.randrange(72))
    on = [chance.choice(["gpu001", "gpu002"])]
    return {"count": chance.choice([1, 2, 4]), "duration": 4 * 3600, "start": str(start), "on": on}


def cpu_ms(lab: ServedLab, clients: list[httpx.Client]) -> tuple[float, float]:
    """Of the server for each booking, with that of any refusals; and of the service called here."""
    served, direct, booked = 0.0, 0.0, Counter[str]()
    for seed in range(ROUNDS):
        chance, before = random.Random(-1 - seed), lab.cpu_seconds()
        answers = [book(chance.choice(clients), any_request(chance)) for _ in range(PER_ROUND)]
        served += lab.cpu_seconds() - before
        booked["served"] += sum(answer.status_code == 201 for answer in answers)
        before = time.thread_time()
        booked["direct"] += bookings.book_a_round(lab.calendar, seed)[0]
        direct += time.thread_time() - before
    return 1000 * served / booked["served"], 1000 * direct / booked["direct"]


def crowd(clients: list[httpx.Client]) -> list[httpx.Response]:
    """Every other request fights for the same GPUs as the other clients' do."""
    together, first = threading.Barrier(len(clients)), datetime.now(UTC) + timedelta(days=30)

    def visit(seed: int) -> list[httpx.Response]:
        chance, client = random.Random(seed), clients[seed]
        together.wait()
        return [
            book(client, contested_request(chance, first) if turn % 2 else any_request(chance))
            for turn in range(PER_CLIENT)
        ]

    with ThreadPoolExecutor(len(clients)) as threads:
        return [answer for own in threads.map(visit, range(len(clients))) for answer in own]


def overlaps(place: Path) -> int:
    query = (
        "SELECT device_id, starts_at, ends_at FROM holds WHERE cancelled_at IS NULL ORDER BY 1, 2"
    )
    with closing(sqlite3.connect(place)) as connection:
        by_gpu = groupby(connection.execute(query), lambda row: row[0])
        return sum(later[1] < earlier[2] for _, own in by_gpu for earlier, later in pairwise(own))


def report_crowd(lab: ServedLab, clients: list[httpx.Client]) -> bool:
    place, admin = Path(lab.calendar.name().location), lab.user
    last = lab.calendar.reports.audit(admin, limit=1)[0].id
    began = time.perf_counter()
    answers = crowd(clients)
    rate = len(answers) / (time.perf_counter() - began)
    statuses = Counter(answer.status_code for answer in answers)
    waits = sorted(answer.elapsed.total_seconds() for answer in answers)
    print(
        f"{CLIENTS} clients: {statuses[201]} booked, {statuses[409]} refused, {rate:.0f} a second, "
        f"median {statistics.median(waits):.2f} s, longest {waits[-1]:.2f} s"
    )
    stored = lab.calendar.reports.audit(admin, limit=1)[0].id - last
    faults = {
        "errors": len(answers) - statuses[201] - statuses[409],
        "overlaps": overlaps(place),
        "bookings stored but not answered, or the reverse": abs(stored - statuses[201]),
    }
    met = [bookings.report(f"  {what}", str(n), "0", met=not n) for what, n in faults.items()]
    return all(met)


def report_week(client: httpx.Client) -> None:
    now = datetime.now(UTC)
    week = {"start": str(now), "end": str(now + timedelta(weeks=1))}
    answers = [client.get("timeline", params=week).raise_for_status() for _ in range(5)]
    ms = 1000 * statistics.median(answer.elapsed.total_seconds() for answer in answers)
    spans, kb = len(answers[0].json()["spans"]), answers[0].num_bytes_downloaded / 1000
    print(f"the week's timeline: {spans:,} bookings in {kb:.0f} kB and {ms:.0f} ms")


def main() -> int:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hive_benchmark_"))
        lab = stack.enter_context(served_lab(Path(folder)))
        clients = [stack.enter_context(lab.client(user)) for user in bookings.USERS[:CLIENTS]]
        report_week(clients[0])
        served, direct = cpu_ms(lab, clients)
        what = (
            f"server CPU for a booking ({served / direct:.1f} times the service's {direct:.1f} ms)"
        )
        is_cheap = bookings.report(
            what, f"{served:.1f} ms", f"{TARGET_MS} ms", met=served < TARGET_MS
        )
        return 0 if report_crowd(lab, clients) and is_cheap else 1


if __name__ == "__main__":
    sys.exit(main())
