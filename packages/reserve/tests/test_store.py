import itertools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st

from hive.core import HiveError
from hive.reserve.store import schema, sqlite, upgrade
from hive.reserve.store.database import Database

WHOLE, SLICE, SIBLING, OTHER = "GPU-a-0", "MIG-GPU-a-0-0", "MIG-GPU-a-0-1", "GPU-a-1"


@pytest.fixture
def sql(lab):
    """A plain connection to a calendar that knows two GPUs, of which one is split."""
    lab.add("a", 2)
    lab.split("a", 0, 2)
    lab.states()
    with closing(sqlite3.connect(lab.path, isolation_level=None)) as connection:
        yield connection


def insert(sql, device, start, end):
    booking = sql.execute("INSERT INTO bookings (user_name, created_at) VALUES ('x', 0)").lastrowid
    return sql.execute(
        "INSERT INTO holds (booking_id, device_id, node_id, starts_at, ends_at) "
        "VALUES (?, ?, 'a', ?, ?)",
        (booking, device, start, end),
    ).lastrowid


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_raw_sql_is_refused_exactly_when_it_overlaps(sql):
    periods = st.tuples(st.integers(0, 20), st.integers(1, 8))

    @given(st.lists(st.tuples(st.sampled_from([WHOLE, SLICE, SIBLING, OTHER]), periods)))
    def check(attempts):
        sql.execute("BEGIN")
        accepted = []
        try:
            for device, (start, length) in attempts:
                moments = set(range(start, start + length))
                rivals = {WHOLE: [SLICE, SIBLING], SLICE: [WHOLE], SIBLING: [WHOLE], OTHER: []}
                if any(d in (device, *rivals[device]) and moments & m for d, m in accepted):
                    with pytest.raises(sqlite3.IntegrityError, match="no_overlap"):
                        insert(sql, device, start, start + length)
                else:
                    insert(sql, device, start, start + length)
                    accepted.append((device, moments))
        finally:
            sql.execute("ROLLBACK")

    check()


@pytest.mark.parametrize(
    "change", ["ends_at = 21", "starts_at = 25, ends_at = 26", "starts_at = 1, ends_at = 99"]
)
def test_a_raw_update_cannot_make_an_overlap(sql, change):
    first = insert(sql, SLICE, 10, 20)
    insert(sql, WHOLE, 20, 30)
    with pytest.raises(sqlite3.IntegrityError, match="no_overlap"):
        sql.execute(f"UPDATE holds SET {change} WHERE id = {first}")


def test_a_cancelled_hold_blocks_nothing_and_cannot_return_over_another(sql):
    insert(sql, OTHER, 10, 20)
    sql.execute("UPDATE holds SET cancelled_at = 1")
    insert(sql, OTHER, 10, 20)
    with pytest.raises(sqlite3.IntegrityError, match="no_overlap"):
        sql.execute("UPDATE holds SET cancelled_at = NULL")


@pytest.mark.parametrize("period", [(20, 10), (10, 10), ("2030-01-01", "2030-01-02")])
def test_a_period_that_could_hide_an_overlap_is_refused(sql, period):
    with pytest.raises(sqlite3.IntegrityError, match="CHECK"):
        insert(sql, OTHER, *period)


def test_a_lost_trigger_is_restored_on_opening(lab, sql, caplog):
    insert(sql, OTHER, 10, 20)
    sql.execute("DROP TRIGGER no_overlap_on_insert")
    Database(lab.path).close()
    assert "lost its rule against overlaps" in caplog.text
    with pytest.raises(sqlite3.IntegrityError, match="no_overlap"):
        insert(sql, OTHER, 10, 20)


def test_a_calendar_with_an_overlap_is_refused(lab, sql):
    sql.execute("DROP TRIGGER no_overlap_on_insert")
    insert(sql, OTHER, 10, 50)
    insert(sql, OTHER, 20, 30)
    with pytest.raises(HiveError, match="has overlapping bookings"):
        Database(lab.path)


def test_the_migrations_give_the_schema_that_the_code_uses(lab):
    scripts = ScriptDirectory(str(upgrade.MIGRATIONS)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == schema.REVISIONS
    engine = sa.create_engine(f"sqlite:///{lab.path}", poolclass=sa.NullPool)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_current_calendar_opens_without_alembic(lab, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(lab.path))
    script = (
        "import sys, hive.reserve as r; r.connect().bookings(); print('alembic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_newer_calendar_is_refused(lab):
    query(lab.path, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(HiveError, match="from a newer hive: its format is 9999"):
        Database(lab.path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: query(path, "CREATE TABLE reservations (id)"), "another program's database"),
        (lambda path: path.write_text("some notes\n" * 99), "not a database"),
    ],
)
def test_a_file_that_is_no_calendar_is_refused_and_left_alone(tmp_path, make, message):
    make(path := tmp_path / "other.db")
    before = path.read_bytes()
    with pytest.raises(HiveError, match=message):
        Database(path)
    assert path.read_bytes() == before


def test_a_lock_that_is_never_given_up_is_a_clear_error(lab, sql, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_S", 0.01)
    database = Database(lab.path)
    sql.execute("BEGIN IMMEDIATE")
    with pytest.raises(HiveError, match="keeps it locked"), database.transaction(write=True):
        pass


@pytest.mark.parametrize(
    ("kind", "journal"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete")]
)
def test_wal_is_used_only_on_a_local_file_system(lab, tmp_path, monkeypatch, kind, journal):
    lab.calendar.close()
    table = [("/", "xfs"), (tmp_path, "autofs"), (tmp_path, kind), (f"{tmp_path}/lab", "xfs")]
    mounts = [SimpleNamespace(mountpoint=str(folder), fstype=name) for folder, name in table]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    Database(lab.path).close()
    assert query(lab.path, "PRAGMA journal_mode") == [(journal,)]


RACER = """
import json, sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
import alembic.command
from hive.core import Device, Inventory, Node, NodeReading, RefusedError
from hive.reserve.service.calendar import Calendar
from hive.reserve.service.survey import Fleet
from hive.reserve.service.values import Request
from hive.reserve.store import sqlite
from hive.reserve.store.database import Database

sqlite.file_system_of = lambda path: sys.argv[2]
gpus = [Device(id=f"GPU-{i}", index=i, vendor="nvidia", processes=()) for i in range(60)]
reading = NodeReading(node=Node(name="a"), taken_at=datetime.now(UTC), devices=tuple(gpus))
fleet = Fleet(inventory=lambda: Inventory([reading.node]), read=lambda nodes: [reading])
print("ready", flush=True)
sys.stdin.read()
calendar = Calendar(Database(Path(sys.argv[1])), fleet)
won = []
try:
    while True:
        booking = calendar.book("ann", Request(count=2, duration=timedelta(hours=1)))
        won += [hold.gpu.index for hold in booking.holds]
except RefusedError:
    print(json.dumps(won))
"""


@pytest.mark.parametrize("file_system", ["ext4", "nfs"])
def test_racing_processes_create_one_calendar_and_book_each_gpu_once(tmp_path, file_system):
    command = [sys.executable, "-c", RACER, tmp_path / "race.db", file_system]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(command, **pipes) for _ in range(4)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
    for racer in racers:
        racer.stdin.close()
    won = []
    for racer in racers:
        with racer:
            won.append(json.loads(racer.stdout.read()))
    assert sorted(itertools.chain(*won)) == list(range(60))
