"""One process of test_races.py: booking_worker.py DATABASE FILE_SYSTEM SEED ATTEMPTS FATAL_BOOKING"""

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


def die_amid_booking(fatal):
    """The log is written after a booking's rows, and before they are committed."""
    add, numbers = AuditLog.add, itertools.count(1)

    def add_or_die(*arguments):
        if next(numbers) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        add(*arguments)

    AuditLog.add = add_or_die


def race(calendar, chance, attempts):
    for _ in range(attempts):
        count, nodes = chance.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (2, 2)])
        request = BookingRequest(
            count=count,
            nodes=nodes,
            start=NOW + timedelta(hours=chance.randrange(4)),
            duration=timedelta(hours=chance.randint(1, 3)),
            earliest=chance.random() < 0.7,
            title=str(count * nodes),
        )
        with suppress(RefusedError):
            booking = calendar.bookings.create(chance.choice(["ann", "bob"]), request)
            line = json.dumps([booking.id, [hold.gpu.id for hold in booking.holds]])
            os.write(1, f"{line}\n".encode())


def main(place, file_system, seed, attempts, fatal):
    sqlite.file_system_type = lambda _: file_system
    die_amid_booking(int(fatal))
    inventory = Inventory([Node(name="a"), Node(name="b")])
    fleet = Fleet(inventory=lambda: inventory, read=lambda nodes: [*map(read, nodes)])
    os.write(1, b"ready\n")
    sys.stdin.read()
    database = Database(place if "://" in place else Path(place), clock=lambda: NOW)
    race(LocalCalendar(database, fleet), random.Random(seed), int(attempts))


if __name__ == "__main__":
    main(*sys.argv[1:])
