"""Shared fixtures: a real calendar with fake nodes and a fake clock, servers, and the CLI."""

import functools
import io
import itertools
import json
import logging
import os
import shlex
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import argon2
import psycopg
import pytest
import typer

import hive.reserve
from hive.core import (
    Device,
    DeviceProcess,
    Inventory,
    Node,
    NodeReading,
    RefusedError,
    load_inventory,
    parse_duration,
)
from hive.core.cli.main import main
from hive.reserve.cli import session
from hive.reserve.cli.app import app as reserve_app
from hive.reserve.client.logins import Login, forget_nodes, remember
from hive.reserve.domain import passwords
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.requests import BookingRequest
from hive.reserve.domain.watcher import LatestReading, Watcher
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.watcher.enforcement import run_round
from hive.reserve.service.watcher.recorder import record_readings
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.store import sqlite
from hive.reserve.store.database import Database
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.enforce.loop import Enforcer
from hive.reserve.watcher.monitor import with_owners
from hive_testing.postgres import Postgres
from hive_testing.server import ThreadServer


class Lab:
    """A real calendar with fake nodes and a fake clock. Every user logs in to the nodes as `me`."""

    def __init__(self, location):
        self.location = location
        self.now = datetime(2030, 5, 1, 12, tzinfo=UTC)  # A Wednesday.
        self.readings = {}
        self.fleet = Fleet(
            ignored_processes=ReserveSettings().ignored_processes,
            inventory=lambda: Inventory(reading.node for reading in self.readings.values()),
            read=lambda nodes: [self.readings[node.name] for node in nodes],
        )
        self.database = Database(location, clock=lambda: self.now)
        self.calendar = LocalCalendar(self.database, self.fleet)

    def add(self, name, gpus, *, model="NVIDIA A100", **node):
        devices = [
            Device(id=f"GPU-{name}-{i}", index=i, vendor="nvidia", model=model, processes=())
            for i in range(gpus)
        ]
        self.readings[name] = NodeReading(
            node=Node(name=name, **node), taken_at=self.now, devices=tuple(devices), login="me"
        )

    def add_sandbox(self):
        for rank in range(2):
            self.add(f"sandbox-{rank}", 4, model="Simulated GPU", cluster="sandbox")

    def change(self, name, **fields):
        self.readings[name] = replace(self.readings[name], **fields)

    def change_gpu(self, name, number, **fields):
        devices = self.readings[name].devices
        changed = (replace(d, **fields) if d.name == str(number) else d for d in devices)
        self.change(name, devices=tuple(changed))

    def start_process(self, name, number, **process):
        program = Path((process.get("command") or "").partition(" ")[0]).name
        process.setdefault("program", program or None)
        self.change_gpu(name, number, processes=(DeviceProcess(pid=4242, **process),))

    def split(self, name, index, slices):
        whole = self.readings[name].devices[index]
        parts = [
            replace(whole, id=f"MIG-{whole.id}-{i}", parent=whole.id, mig_index=i)
            for i in range(slices)
        ]
        self.change_gpu(name, index, mig_enabled=True)
        self.change(name, devices=(*self.readings[name].devices, *parts))

    def unplug(self, name):
        self.change(name, devices=(), error="connection refused")

    def wait(self, duration):
        self.now += duration if isinstance(duration, timedelta) else parse_duration(duration)

    def later(self, duration):
        return self.now + parse_duration(duration)

    def request(self, count, duration="1h", *, on=None, exclude=None, after=None, **options):
        """Return a booking request, which starts `after` this long from now."""
        if after:
            options["start"] = self.later(after)
        return BookingRequest(
            count=count,
            duration=parse_duration(duration) if duration else None,
            on=(on,) if on else (),
            exclude=(exclude,) if exclude else (),
            **options,
        )

    def book(self, count, duration="1h", *, user="ann", **options):
        return self.calendar.bookings.create(user, self.request(count, duration, **options))

    def refusal(self, count, duration="1h", **options):
        with pytest.raises(RefusedError) as caught:
            self.book(count, duration, **options)
        assert len(str(caught.value).splitlines()) == 2
        return caught.value

    def rule(self, rule, **options):
        """Save a rule as root, who thereby becomes the admin."""
        return self.calendar.rules.save("root", rule, **options)

    def place(self, count, **options):
        """Book GPUs, and return them as a selector."""
        return fold_gpus(hold.gpu for hold in self.book(count, **options).holds)

    def reread(self, booking):
        return self.calendar.bookings.get("ann", booking.id)

    def states(self, user="ann"):
        return {
            availability.gpu.name: availability.status
            for availability in self.calendar.nodes.overview(user).gpus
        }


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """The bytes of a new SQLite calendar, on which the real migrations have run."""
    folder = tmp_path_factory.mktemp("template")
    Database(folder / "migrated.db").close()
    sqlite.copy_file(folder / "migrated.db", folder / "empty.db")
    return (folder / "empty.db").read_bytes()


@pytest.fixture
def use_templates():
    """Whether new calendars are copied from a template, as migrating costs more than most tests.

    Other processes always run the migrations, and so does a module that overrides this fixture.
    """
    return True


@pytest.fixture(autouse=True)
def _fill_new_sqlite_files(use_templates, sqlite_template, monkeypatch):
    """The real code still decides whether to create the file, and with which permissions."""
    create_file = sqlite._create_file

    def create_from_template(path, *, private):
        is_new = not os.path.lexists(path)
        create_file(path, private=private)
        if is_new:
            path.write_bytes(sqlite_template)

    if use_templates:
        monkeypatch.setattr(sqlite, "_create_file", create_from_template)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres("fsync=off")
    yield server
    server.close()


@pytest.fixture(scope="session")
def postgres_template(postgres):
    """The SQL dump of a new PostgreSQL calendar, on which the real migrations have run."""
    Database(url := postgres.create()).close()
    return postgres.dump(url)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def new_location(request, tmp_path):
    """A factory of new calendars' paths or URLs. Its tests run on each kind of database."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").create
    paths = (tmp_path / f"lab{number}.db" for number in itertools.count())
    return lambda: next(paths)


@pytest.fixture
def open_lab(request, use_templates):
    """A factory of labs, which takes the path or URL of the calendar."""
    with ExitStack() as calendars:

        def open_lab(location):
            if use_templates and isinstance(location, str):
                template = request.getfixturevalue("postgres_template")
                request.getfixturevalue("postgres").fill_if_empty(location, template)
            lab = Lab(location)
            calendars.callback(lab.calendar.close)
            return lab

        yield open_lab


@pytest.fixture
def lab(open_lab, new_location):
    return open_lab(new_location())


class WatcherRounds:
    """Runs the watcher's recording and enforcement on a lab's readings, one round at a time."""

    def __init__(self, lab, settings):
        self.lab, self._saved = lab, {}
        self.watch = WatcherContext(
            ReserveSettings(**settings), WatcherSession(lab.database), "hive", lab.fleet.inventory
        )
        self._enforcer = Enforcer()

    def after(self, duration="1s", *, silent=()):
        """Advance the clock, run a round, and return the signals that are due as (name, pid).

        The `silent` nodes are not read.
        """
        lab, watch = self.lab, self.watch
        lab.wait(duration)
        watch.reload_inventory()
        for name in lab.readings.keys() - set(silent):
            reading = with_owners(watch, replace(lab.readings[name], taken_at=lab.now, boot_id="b"))
            watch.latest[name] = LatestReading(reading=reading, stale_at=lab.later("2h"))
        with lab.database.transaction(write=True) as tx:
            facts = {"user": "hive", "host": "here", "pid": os.getpid(), "public_key": ""}
            tx.lease.take(watch.session.token, Watcher(since=tx.now, interval=timedelta(), **facts))
            watch.set_clock(tx.now)
            record_readings(tx, watch.fleet, self._saved, saved := dict(watch.latest))
            self._saved = saved
            self.cases = run_round(tx, self._enforcer.evaluate, watch.settings, watch.fleet, saved)
        return [(case.signal, case.occupant.process.pid) for case in self.cases]

    def notices(self, *kinds):
        with self.lab.database.transaction(write=False) as tx:
            newest = [posted.notice for posted in tx.notices.newest(1000, user=None)]
        return [notice for notice in newest if notice.kind in kinds or not kinds]

    def actions(self):
        return [
            (entry.action, entry.subject)
            for entry in self.lab.calendar.reports.audit("root", actor="hive:watcher")
        ]


@pytest.fixture
def make_rounds():
    """A factory of `WatcherRounds`, which takes a lab and tables of `[reserve]`."""
    return lambda lab, **settings: WatcherRounds(lab, settings)


@pytest.fixture
def raw_connection():
    """A factory of database connections that bypass hive, and commit each statement."""
    with ExitStack() as connections:

        def connect(location):
            if isinstance(location, str):
                connection = psycopg.connect(location, autocommit=True)
            else:
                connection = sqlite3.connect(
                    location, isolation_level=None, check_same_thread=False
                )
            connections.callback(connection.close)
            return connection

        yield connect


NVIDIA_SMI = r"""#!/bin/sh
fields=$(printf '%s\n' "$@" | sed -n 's/^--query-[a-z-]*=//p')
uuid=GPU-00000000-0000-0000-0000-00000000000
case "$*" in *noheader*) ;; *--query-*) echo "$fields" | sed 's/,/, /g' ;; esac
for i in 0 1; do
    case "$*" in
    -L) echo "GPU $i: NVIDIA T4 (UUID: $uuid$i)" ;;
    *--query-gpu=*) echo "$fields" | sed "s/,/, /g; s/index/$i/; s/uuid/$uuid$i/; s/name/NVIDIA T4/
        s/pci.bus_id/00000000:0$i:00.0/; s/memory.total/15360/; s/[a-z]*\.[a-z._]*/0/g" ;;
    esac
done
"""


@pytest.fixture
def nvidia_smi(tmp_path_factory, monkeypatch):
    """The path, first on PATH, at which a test can put a fake nvidia-smi."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("LOGNAME", "ann")
    return folder / "nvidia-smi"


@pytest.fixture
def two_t4s(nvidia_smi):
    """This machine has two idle GPUs, and the user is ann."""
    nvidia_smi.write_text(NVIDIA_SMI)
    nvidia_smi.chmod(0o755)


@pytest.fixture
def fast_password_hashing(monkeypatch):
    """Run Argon2 at a thousandth of its usual cost."""
    hasher = argon2.PasswordHasher(time_cost=1, memory_cost=64, parallelism=1)
    monkeypatch.setattr(passwords, "_hasher", lambda: hasher)
    monkeypatch.setattr(passwords, "_decoy", lambda: hasher.hash("decoy"))


class ConnectionMode:
    """How the user reaches their calendar: in their own process, or through `server`."""

    def __init__(self, monkeypatch, server=None):
        self._monkeypatch, self.server = monkeypatch, server

    def switch_user(self, user):
        self._monkeypatch.setenv("LOGNAME", user)
        if server := self.server:
            remember(Login(url=server.url, user=user, token=server.token(user)))
            forget_nodes(server.url)


@pytest.fixture
def open_server(two_t4s, tmp_path_factory):
    """A factory of in-process servers, which have the given nodes or the current inventory."""
    with ExitStack() as stack:

        def open_server(*nodes, **settings):
            inventory = Inventory(nodes) if nodes else load_inventory()
            database = Database(tmp_path_factory.mktemp("server") / "lab.db")
            calendar = stack.enter_context(
                closing(LocalCalendar(database, Fleet(inventory=lambda: inventory)))
            )
            return stack.enter_context(ThreadServer(calendar, ReserveSettings(**settings)))

        yield open_server


@pytest.fixture(params=["local", pytest.param("server", marks=pytest.mark.integration)])
def connection_mode(request, open_server, monkeypatch):
    """Run the test as ann twice: with a local calendar, and through a server."""
    connection_mode = ConnectionMode(
        monkeypatch, open_server() if request.param == "server" else None
    )
    connection_mode.switch_user("ann")
    return connection_mode


@pytest.fixture
def closed_port():
    """A loopback port that the test has bound, and that refuses every connection."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _connection_mode_of(request):
    if "connection_mode" in request.fixturenames:
        return request.getfixturevalue("connection_mode")
    return ConnectionMode(request.getfixturevalue("monkeypatch"))


@pytest.fixture
def client(request, two_t4s):
    _connection_mode_of(request)
    with hive.reserve.connect() as client:
        yield client


_build_command = typer.main.get_command
_build_command_once = functools.cache(_build_command)


def _get_command(app):
    """Build the commands of `hive reserve` only once, as that takes longer than running one."""
    return (_build_command_once if app is reserve_app else _build_command)(app)


class ReserveCli:
    """Runs `hive reserve` in this process, which spares each command a second of imports."""

    def __init__(self, connection_mode, monkeypatch, capsys):
        self._connection_mode, self._monkeypatch, self._capsys = (
            connection_mode,
            monkeypatch,
            capsys,
        )

    def __call__(self, line="", *words, status=0, user="ann", stdin=""):
        if user != "ann":
            self._connection_mode.switch_user(user)
        with self._monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["hive", "reserve", *shlex.split(line), *map(str, words)])
            patch.setattr(typer.main, "get_command", _get_command)
            patch.setattr(logging.getLogger("hive"), "handlers", [])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            with pytest.raises(SystemExit) as ended:
                main()
        if session.opened.cache_info().currsize:
            session.opened()[0].close()
        session.opened.cache_clear()
        if user != "ann":
            self._connection_mode.switch_user("ann")
        output = self._capsys.readouterr()
        assert ended.value.code == status, output
        return output

    def json(self, line="", *words, **options):
        return json.loads(self(line, *words, "--json", **options).out)


@pytest.fixture
def reserve(request, two_t4s, monkeypatch, capsys):
    return ReserveCli(_connection_mode_of(request), monkeypatch, capsys)
