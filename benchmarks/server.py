"""Measures what a booking costs the server, with 1,000 GPUs and 100,000 bookings in SQLite.

The server is a real `hive reserve serve` with 125 nodes in its config, called over loopback with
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
    """A running server, with an admin's login and direct access to its calendar."""

    url: str
    user: str
    """The name of an admin."""
    password: str
    calendar: LocalCalendar
    process: psutil.Process

    def client(self, user: str) -> httpx.Client:
        """Return an HTTP client that has a new token of `user`."""
        token = self.calendar.accounts.add_token(user, "benchmark").secret
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=120, trust_env=False
        )

    def cpu_seconds(self) -> float:
        """Return the user and system CPU time that the server has used so far."""
        return float(sum(self.process.cpu_times()[:2]))


@contextmanager
def served_lab(folder: Path, *, ahead: int = bookings.BOOKINGS // 25) -> Iterator[ServedLab]:
    """Fill a database and serve it. `ahead` is the number of its bookings in the future."""
    path = folder / "reserve.db"
    bookings.fill(path, past=bookings.BOOKINGS - ahead, ahead=ahead, pause_h=24)
    path.chmod(0o600)
    (folder / "hive.toml").write_text(
        f'[reserve]\ndatabase = "{path}"\n[nodes."gpu[000-124]"]\naddress = "127.0.0.1"\n'
        f"port = {free_port()}\n"
    )
    database = Database(path)
    with closing(LocalCalendar(database, bookings.fleet())) as calendar, fake_watcher(database):
        calendar.accounts.accept(calendar.accounts.recover("admin", "admin").secret, PASSWORD)
        with serving(folder) as (url, process):
            yield ServedLab(url, "admin", PASSWORD, calendar, process)


@contextmanager
def fake_watcher(database: Database) -> Iterator[None]:
    """Hold the watcher's lease and store readings in a thread until the block ends.

    Half of the nodes get a new reading in each half of the interval.
    """
    fake_nodes, stopped = bookings.FakeNodes(), threading.Event()
    nodes = list(fake_nodes.inventory)

    def store(part: slice) -> None:
        with database.transaction(write=True) as tx:
            identity: dict[str, Any] = {"user": "hive", "host": "here", "public_key": ""}
            tx.lease.take(
                "token", Watcher(pid=os.getpid(), since=tx.now, interval=INTERVAL, **identity)
            )
            stale_at = tx.now + 6 * INTERVAL
            readings = fake_nodes.read(nodes[part])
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
    """Run `hive reserve serve` on the config in `folder`, and yield its URL and process."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "HIVE_HOME": str(folder)}
    command, log = [HIVE, "reserve", "serve", "--port", "0"], folder / "serve.log"
    with ExitStack() as stack:
        log_file = stack.enter_context(log.open("w"))
        server = stack.enter_context(subprocess.Popen(command, env=variables, stderr=log_file))
        stack.callback(server.terminate)
        while "Standing by" not in log.read_text():
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        yield re.findall(r"http://\S+", log.read_text())[0], psutil.Process(server.pid)


def book(client: httpx.Client, body: dict[str, object]) -> httpx.Response:
    """Post a booking request with a new idempotency key."""
    return client.post("bookings", json=body, headers={"Idempotency-Key": str(uuid.uuid4())})


def random_request(rng: random.Random) -> dict[str, object]:
    """Return a request for a few hours on any node, starting within a week."""
    start = datetime.now(UTC) + timedelta(days=rng.uniform(0, 7))
    hours = rng.uniform(1, 4)
    return {"count": rng.choice([1, 1, 2, 4]), "duration": hours * 3600, "start": str(start)}


def contested_request(rng: random.Random, first: datetime) -> dict[str, object]:
    """Return a request that is likely to conflict: on one of two nodes, within three days."""
    start = first + timedelta(hours=rng.randrange(72))
    on = [rng.choice(["gpu001", "gpu002"])]
    return {"count": rng.choice([1, 2, 4]), "duration": 4 * 3600, "start": str(start), "on": on}


def cpu_ms(lab: ServedLab, clients: list[httpx.Client]) -> tuple[float, float]:
    """Return the CPU milliseconds per booking through the server, and through direct calls.

    Both figures include the time spent on requests that were refused.
    """
    served, direct, booked = 0.0, 0.0, Counter[str]()
    for seed in range(ROUNDS):
        rng, before = random.Random(-1 - seed), lab.cpu_seconds()
        responses = [book(rng.choice(clients), random_request(rng)) for _ in range(PER_ROUND)]
        served += lab.cpu_seconds() - before
        booked["served"] += sum(response.status_code == 201 for response in responses)
        before = time.thread_time()
        booked["direct"] += bookings.book_a_round(lab.calendar, seed)[0]
        direct += time.thread_time() - before
    return 1000 * served / booked["served"], 1000 * direct / booked["direct"]


def book_concurrently(clients: list[httpx.Client]) -> list[httpx.Response]:
    """Send booking requests from all clients at once, and return the responses.

    Every second request competes with the other clients for the same GPUs.
    """
    barrier, first = threading.Barrier(len(clients)), datetime.now(UTC) + timedelta(days=30)

    def run_client(seed: int) -> list[httpx.Response]:
        rng, client = random.Random(seed), clients[seed]
        barrier.wait()
        return [
            book(client, contested_request(rng, first) if turn % 2 else random_request(rng))
            for turn in range(PER_CLIENT)
        ]

    with ThreadPoolExecutor(len(clients)) as threads:
        return [
            response for batch in threads.map(run_client, range(len(clients))) for response in batch
        ]


def overlaps(path: Path) -> int:
    """Return the number of holds that start before the previous hold on their GPU ends."""
    query = (
        "SELECT device_id, starts_at, ends_at FROM holds WHERE cancelled_at IS NULL ORDER BY 1, 2"
    )
    with closing(sqlite3.connect(path)) as connection:
        by_gpu = groupby(connection.execute(query), lambda row: row[0])
        return sum(
            later[1] < earlier[2] for _, holds in by_gpu for earlier, later in pairwise(holds)
        )


def report_concurrency(lab: ServedLab, clients: list[httpx.Client]) -> bool:
    """Print how concurrent clients fared, and return whether every request was handled right."""
    path, admin = Path(lab.calendar.name().location), lab.user
    last = lab.calendar.reports.audit(admin, limit=1)[0].id
    began = time.perf_counter()
    responses = book_concurrently(clients)
    rate = len(responses) / (time.perf_counter() - began)
    statuses = Counter(response.status_code for response in responses)
    waits = sorted(response.elapsed.total_seconds() for response in responses)
    print(
        f"{CLIENTS} clients: {statuses[201]} booked, {statuses[409]} refused, {rate:.0f} a second, "
        f"median {statistics.median(waits):.2f} s, longest {waits[-1]:.2f} s"
    )
    stored = lab.calendar.reports.audit(admin, limit=1)[0].id - last
    faults = {
        "errors": len(responses) - statuses[201] - statuses[409],
        "overlaps": overlaps(path),
        "bookings stored but not answered, or the reverse": abs(stored - statuses[201]),
    }
    met = [bookings.report(f"  {label}", str(n), "0", met=not n) for label, n in faults.items()]
    return all(met)


def report_week(client: httpx.Client) -> None:
    """Print the size of a week's timeline, and the median time to fetch it."""
    now = datetime.now(UTC)
    week = {"start": str(now), "end": str(now + timedelta(weeks=1))}
    responses = [client.get("timeline", params=week).raise_for_status() for _ in range(5)]
    ms = 1000 * statistics.median(response.elapsed.total_seconds() for response in responses)
    spans, kb = len(responses[0].json()["spans"]), responses[0].num_bytes_downloaded / 1000
    print(f"the week's timeline: {spans:,} bookings in {kb:.0f} kB and {ms:.0f} ms")


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hive_benchmark_"))
        lab = stack.enter_context(served_lab(Path(folder)))
        clients = [stack.enter_context(lab.client(user)) for user in bookings.USERS[:CLIENTS]]
        report_week(clients[0])
        served, direct = cpu_ms(lab, clients)
        label = (
            f"server CPU for a booking ({served / direct:.1f} times the service's {direct:.1f} ms)"
        )
        cpu_met = bookings.report(
            label, f"{served:.1f} ms", f"{TARGET_MS} ms", met=served < TARGET_MS
        )
        return 0 if report_concurrency(lab, clients) and cpu_met else 1


if __name__ == "__main__":
    sys.exit(main())
