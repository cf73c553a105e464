"""A process of test_races.py, which makes random bookings and prints each one.

Usage: booking_worker.py DATABASE FILE_SYSTEM SEED ATTEMPTS CRASH_AT_BOOKING
"""

import itertools
import json
import os
import random
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hive.core import Device, Inventory, Node, NodeReading, RefusedError
from hive.reserve.domain.requests import BookingRequest
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.store import sqlite
from hive.reserve.store.database import Database
from hive.reserve.store.reports import AuditLog

NOW = datetime(2030, 5, 1, 12, tzinfo=UTC)


def read(node):
    gpus = (Device(id=f"{node.name}{i}", index=i, vendor="nvidia", processes=()) for i in range(4))
    return NodeReading(node=node, taken_at=NOW, devices=tuple(gpus))


def crash_during_booking(crash_at):
    """Crash on writing the audit log, when a booking's rows are written but not committed."""
    add, numbers = AuditLog.add, itertools.count(1)

    def add_or_crash(*arguments):
        if next(numbers) == crash_at:
            os.kill(os.getpid(), signal.SIGKILL)
        add(*arguments)

    AuditLog.add = add_or_crash


def race(calendar, rng, attempts):
    for _ in range(attempts):
        count, nodes = rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (2, 2)])
        request = BookingRequest(
            count=count,
            nodes=nodes,
            start=NOW + timedelta(hours=rng.randrange(4)),
            duration=timedelta(hours=rng.randint(1, 3)),
            earliest=rng.random() < 0.7,
            title=str(count * nodes),
        )
        with suppress(RefusedError):
            booking = calendar.bookings.create(rng.choice(["ann", "bob"]), request)
            line = json.dumps([booking.id, [hold.gpu.id for hold in booking.holds]])
            os.write(1, f"{line}\n".encode())


def main(location, file_system, seed, attempts, crash_at):
    sqlite.file_system_type = lambda _: file_system
    crash_during_booking(int(crash_at))
    inventory = Inventory([Node(name="a"), Node(name="b")])
    fleet = Fleet(inventory=lambda: inventory, read=lambda nodes: [*map(read, nodes)])
    os.write(1, b"ready\n")
    sys.stdin.read()
    database = Database(location if "://" in location else Path(location), clock=lambda: NOW)
    race(LocalCalendar(database, fleet), random.Random(seed), int(attempts))


if __name__ == "__main__":
    main(*sys.argv[1:])
