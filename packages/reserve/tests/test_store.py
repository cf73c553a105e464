"""What the database itself guarantees, and how it is opened, migrated and backed up."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import time, timedelta
from pathlib import Path
from types import SimpleNamespace

import psutil
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given, settings
from hypothesis import strategies as st

from hive.core import HiveError, InputError, RefusedError
from hive.reserve import Audience, Grant, Group, Limit, Quota, User, WeeklyHours
from hive.reserve.domain.rules import Hardware
from hive.reserve.store import upgrade
from hive.reserve.store.backend import Timeouts
from hive.reserve.store.database import Database
from hive.reserve.store.tables import bookings as schema
from hive.reserve.store.upgrade import REVISIONS

WHOLE, SLICE, SIBLING, OTHER = "GPU-a-0", "MIG-GPU-a-0-0", "MIG-GPU-a-0-1", "GPU-a-1"
FORMATS = Path(__file__).with_name("formats")
INTEGRITY_ERRORS = (sqlite3.IntegrityError, psycopg.IntegrityError)

only_sqlite = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
only_postgresql = pytest.mark.parametrize(
    "new_location", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True
)


@pytest.fixture
def use_templates():
    """Overrides the shared fixture, so that every calendar here is created by the migrations."""
    return False


@pytest.fixture
def sql(lab, raw_connection):
    """A plain connection to a calendar that knows two GPUs, of which one is split."""
    lab.add("a", 2)
    lab.split("a", 0, 2)
    lab.states()
    return raw_connection(lab.location)


def insert_hold(sql, device, start, end):
    sql.execute("INSERT INTO bookings (user_name, created_at) VALUES ('x', 0)")
    sql.execute(
        "INSERT INTO holds (booking_id, device_id, node_id, user_name, starts_at, ends_at) "
        f"SELECT max(id), '{device}', 'a', 'x', {start!r}, {end!r} FROM bookings"
    )


def drop_overlap_constraint(lab, sql):
    on_sqlite = isinstance(lab.location, Path)
    sql.execute(
        "DROP TRIGGER no_overlap_on_insert"
        if on_sqlite
        else "ALTER TABLE holds DROP CONSTRAINT no_overlap"
    )


def contents(calendar):
    return (
        calendar.bookings.list("root", everyone=True, past=True),
        calendar.rules.get("root"),
        calendar.maintenance.list("root"),
        calendar.nodes.gpus("root"),
    )


def populate(lab):
    """Store some of each kind of record. The numbered files in `formats` were made with this."""
    lab.add("a", 2)
    lab.split("a", 0, 2)
    lab.calendar.rules.save("root", Group(name="students", default=True))
    lab.calendar.rules.save("root", User(name="ann", email="ann@lab.example"))
    nights = WeeklyHours(days=(1, 5), start=time(18), end=time(8), zone="Europe/Warsaw")
    lab.rule(
        Grant(name="a", audience=Audience(groups=("students",)), hardware=Hardware(nodes=("a",)))
    )
    lab.rule(Grant(name="nights", hours=(nights,), end=lab.later("30d")))
    lab.rule(Limit(name="short", max_duration=timedelta(days=2)))
    lab.rule(Quota(name="fair", gpus=4, gpu_hours=99.5, exempt_same_day=True))
    lab.book(1, title="zażółć 模型")
    lab.calendar.bookings.cancel("bob", lab.book(1, on="a/0:1", after="1d", user="bob").id)
    lab.calendar.maintenance.create(
        "root", Hardware(devices=(OTHER,)), start=lab.later("9d"), reason="fan"
    )


def test_raw_sql_is_refused_exactly_when_it_overlaps(sql):
    periods = st.tuples(st.integers(0, 20), st.integers(1, 8))

    @settings(max_examples=50)
    @given(st.lists(st.tuples(st.sampled_from([WHOLE, SLICE, SIBLING, OTHER]), periods)))
    def check(attempts):
        sql.execute("DELETE FROM holds")
        accepted = []
        for device, (start, length) in attempts:
            moments = set(range(start, start + length))
            conflicts = {WHOLE: [SLICE, SIBLING], SLICE: [WHOLE], SIBLING: [WHOLE], OTHER: []}
            if any(d in (device, *conflicts[device]) and moments & m for d, m in accepted):
                with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
                    insert_hold(sql, device, start, start + length)
            else:
                insert_hold(sql, device, start, start + length)
                accepted.append((device, moments))

    check()


@pytest.mark.parametrize("conflicting", [SLICE, WHOLE])
@pytest.mark.parametrize(
    "change", ["ends_at = 21", "starts_at = 25, ends_at = 26", "starts_at = 1, ends_at = 99"]
)
def test_a_raw_update_cannot_make_an_overlap(sql, conflicting, change):
    insert_hold(sql, SLICE, 10, 20)
    insert_hold(sql, conflicting, 20, 30)
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        sql.execute(f"UPDATE holds SET {change} WHERE starts_at = 10")


def test_a_cancelled_hold_blocks_nothing_and_cannot_return_over_another(sql):
    insert_hold(sql, OTHER, 10, 20)
    sql.execute("UPDATE holds SET cancelled_at = 1")
    insert_hold(sql, OTHER, 10, 20)
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        sql.execute("UPDATE holds SET cancelled_at = NULL")


@pytest.mark.parametrize("period", [(20, 10), (10, 10), ("2030-01-01", "2030-01-02")])
def test_a_period_that_could_hide_an_overlap_is_refused(sql, period):
    with pytest.raises((*INTEGRITY_ERRORS, psycopg.DataError), match=r"(?i)check|bigint"):
        insert_hold(sql, OTHER, *period)


@only_postgresql
def test_concurrent_raw_inserts_of_a_slice_and_its_gpu_cannot_overlap(lab, sql, raw_connection):
    sql.execute("BEGIN")
    insert_hold(sql, SLICE, 10, 20)
    observer = raw_connection(lab.location)
    with ThreadPoolExecutor() as threads:
        second = threads.submit(insert_hold, raw_connection(lab.location), WHOLE, 10, 20)
        while not (
            second.done() or observer.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount
        ):
            pass
        sql.execute("COMMIT")
    assert "no_overlap" in str(second.exception())


def test_a_lost_rule_against_overlaps_is_restored_on_opening(lab, sql, caplog):
    insert_hold(sql, OTHER, 10, 20)
    drop_overlap_constraint(lab, sql)
    Database(lab.location).close()
    assert "lost its rule against overlaps" in caplog.text
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        insert_hold(sql, OTHER, 10, 20)


def test_a_calendar_with_an_overlap_is_refused(lab, sql):
    drop_overlap_constraint(lab, sql)
    insert_hold(sql, OTHER, 10, 50)
    insert_hold(sql, OTHER, 20, 30)
    with pytest.raises(HiveError, match="has overlapping bookings"):
        Database(lab.location)


def test_the_migrations_give_the_schema_that_the_code_uses(lab):
    scripts = ScriptDirectory(str(upgrade.MIGRATIONS)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == REVISIONS
    with lab.database.backend.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@pytest.mark.slow
def test_the_template_of_the_other_tests_gives_what_the_migrations_give(
    postgres, postgres_template
):
    Database(migrated := postgres.create()).close()
    postgres.fill_if_empty(copied := postgres.create(), postgres_template)

    def statements(url):
        return [line for line in postgres.dump(url).splitlines() if not line.startswith("--")]

    assert statements(copied) == statements(migrated)


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_calendar_of_each_format_keeps_its_contents_and_refuses_overlaps(
    revision, open_lab, new_location, raw_connection
):
    old, fresh = open_lab(new_location()), open_lab(new_location())
    old.calendar.restore("root", str(FORMATS / f"{revision}.db"))
    populate(fresh)
    assert contents(old.calendar) == contents(fresh.calendar)
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        insert_hold(raw_connection(old.location), OTHER, 0, 2**57)


REBUILD_HOLDS = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", {!r}

def upgrade():
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    with op.batch_alter_table("holds", recreate="always" if on_sqlite else "auto") as holds:
        holds.add_column(sa.Column("note", sa.Text))
    {}
"""


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Return a function that adds a migration which makes Alembic drop SQLite's triggers."""

    def install(last_line="pass"):
        folder = shutil.copytree(upgrade.MIGRATIONS, tmp_path / "migrations")
        script = REBUILD_HOLDS.format(REVISIONS[-1], last_line)
        (folder / "versions" / "next.py").write_text(script)
        monkeypatch.setattr(upgrade, "MIGRATIONS", folder)
        monkeypatch.setattr(upgrade, "REVISIONS", (*REVISIONS, "next"))

    return install


def test_a_migration_runs_by_itself_and_keeps_the_rule_against_overlaps(
    lab, open_lab, next_release, raw_connection
):
    populate(lab)
    before = contents(lab.calendar)
    next_release()
    assert contents(open_lab(lab.location).calendar) == before
    sql = raw_connection(lab.location)
    assert sql.execute("SELECT count(note) FROM holds").fetchall() == [(0,)]
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        insert_hold(sql, OTHER, 0, 2**57)
    with pytest.raises(INTEGRITY_ERRORS, match="start_before_end"):
        insert_hold(sql, OTHER, 20, 10)


@only_sqlite
def test_a_file_is_backed_up_before_it_is_migrated(lab, next_release, raw_connection, caplog):
    populate(lab)
    next_release()
    Database(lab.location).close()
    (backup,) = lab.location.parent.glob("*.backup")
    query = "SELECT version_num, (SELECT count(*) FROM bookings) FROM alembic_version"
    assert raw_connection(backup).execute(query).fetchall() == [(REVISIONS[-1], 2)]
    assert str(backup) in caplog.text


def test_a_migration_that_fails_changes_nothing(lab, sql, next_release):
    insert_hold(sql, OTHER, 10, 20)
    next_release("op.execute('SELECT nonsense')")
    with pytest.raises(HiveError, match="nonsense"):
        Database(lab.location)
    assert sql.execute("SELECT * FROM alembic_version").fetchall() == [(REVISIONS[-1],)]
    with pytest.raises(INTEGRITY_ERRORS, match="no_overlap"):
        insert_hold(sql, OTHER, 10, 20)


@only_sqlite
def test_a_current_calendar_opens_without_alembic(lab, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(lab.location))
    script = (
        "import sys, hive.reserve as r; r.connect().bookings(); print('alembic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_newer_calendar_is_refused_even_if_it_is_already_open(lab, sql):
    sql.execute("UPDATE alembic_version SET version_num = '9999'")
    for use in (lambda: Database(lab.location), lambda: lab.book(1)):
        with pytest.raises(HiveError, match="from a newer hive: its format is 9999"):
            use()


def test_a_calendar_older_than_the_baseline_is_refused_and_left_alone(lab, sql):
    sql.execute("UPDATE alembic_version SET version_num = '0004'")
    with pytest.raises(HiveError, match="has format 0004, which is too old") as caught:
        Database(lab.location)
    assert "newer" not in caught.value.one_line
    assert sql.execute("SELECT * FROM alembic_version").fetchall() == [("0004",)]


def test_another_programs_database_is_refused(new_location, raw_connection):
    raw_connection(location := new_location()).execute("CREATE TABLE reservations (id integer)")
    with pytest.raises(HiveError, match="another program's database"):
        Database(location)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "other.db").write_text("some notes\n" * 99)
    with pytest.raises(HiveError, match="not a database"):
        Database(path)
    assert path.read_text() == "some notes\n" * 99


def test_a_lock_that_is_never_released_is_a_clear_error(lab, sql, monkeypatch):
    monkeypatch.setattr(Timeouts, "lock_s", 0.01)
    database = Database(lab.location)
    with lab.database.transaction(write=True):
        with pytest.raises(HiveError, match="keeps it locked"), database.transaction(write=True):
            pass
        with database.transaction(write=False) as reader:
            assert len(reader.nodes.catalog().gpus) == 4


@only_sqlite
@pytest.mark.parametrize(
    ("kind", "journal"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete")]
)
def test_wal_is_used_only_on_a_local_file_system(
    lab, tmp_path, monkeypatch, raw_connection, kind, journal
):
    lab.calendar.close()
    table = [("/", "xfs"), (tmp_path, "autofs"), (tmp_path, kind), (f"{tmp_path}/lab", "xfs")]
    mounts = [SimpleNamespace(mountpoint=str(folder), fstype=name) for folder, name in table]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    Database(lab.location).close()
    assert raw_connection(lab.location).execute("PRAGMA journal_mode").fetchall() == [(journal,)]


def test_a_change_of_rules_reaches_a_calendar_that_is_already_open(lab, open_lab):
    lab.add("a", 4)
    lab.book(1)
    open_lab(lab.location).rule(Quota(name="one", gpus=1))
    assert "quota 'one'" in str(lab.refusal(1))


def test_a_backup_restores_everything_and_new_ids_follow_the_restored_ones(
    lab, open_lab, new_location, tmp_path
):
    populate(lab)
    lab.calendar.backup("root", "copy.db")
    assert [path.name for path in tmp_path.glob("*copy*")] == ["copy.db"]
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600
    other = open_lab(new_location())
    other.add("b", 1)
    other.states()
    other.calendar.restore("root", "copy.db")
    assert contents(other.calendar) == contents(lab.calendar)
    assert other.calendar.reports.audit("root")[:-1] == lab.calendar.reports.audit("root")
    other.add("a", 2)
    assert other.book(1, after="2h").id == 3


def test_a_backup_taken_during_bookings_is_consistent(lab, open_lab, tmp_path):
    lab.add("a", 4)
    lab.book(4)
    finished = threading.Event()

    def keep_booking():
        while not finished.is_set():
            lab.book(4, "1m", earliest=True)

    with ThreadPoolExecutor() as threads:
        booker = threads.submit(keep_booking)
        try:
            for number in range(3):
                lab.calendar.backup("ann", f"{number}.db")
        finally:
            finished.set()
    booker.result()
    for number in range(3):
        copy = open_lab(tmp_path / f"{number}.db").calendar
        bookings = copy.bookings.list("ann")
        assert {len(booking.holds) for booking in bookings} == {4}
        assert len(bookings) == len(copy.reports.audit("ann", limit=10**6))


def test_a_backup_and_a_restore_overwrite_nothing(lab, tmp_path):
    populate(lab)
    lab.calendar.backup("root", "copy.db")
    with pytest.raises(InputError, match="already exists"):
        lab.calendar.backup("root", "copy.db")
    with pytest.raises(InputError, match="is not empty"):
        lab.calendar.restore("root", "copy.db")
    with pytest.raises(RefusedError, match="Only an admin"):
        lab.calendar.backup("ann", "hashes.db")
    assert not (tmp_path / "hashes.db").exists()


@pytest.mark.parametrize("content", [None, b"", b"notes\n" * 99, 5000])
def test_a_missing_or_damaged_backup_is_refused(lab, tmp_path, content):
    if isinstance(content, int):
        content = (FORMATS / "0005.db").read_bytes()[:content]
    if content is not None:
        (tmp_path / "bad.db").write_bytes(content)
    with pytest.raises(HiveError, match=r"bad\.db"):
        lab.calendar.restore("root", "bad.db")
    assert lab.calendar.reports.audit("root") == []


@pytest.mark.slow
def test_the_owner_of_a_database_needs_no_other_right(postgres, open_lab):
    postgres.execute("CREATE ROLE lab LOGIN")
    postgres.execute("CREATE DATABASE gpus OWNER lab")
    lab = open_lab(postgres.url("gpus", user="lab:hunter2") + "&password=hunter2")
    lab.add("a", 1)
    assert lab.book(1).id == 1
    name = lab.calendar.name()
    assert (name.private, "hunter2" in name.location, "/gpus" in name.location) == (
        False,
        False,
        True,
    )


@only_postgresql
def test_a_calendar_outlives_a_restart_of_its_server(lab, postgres):
    lab.add("a", 2)
    lab.book(1)
    postgres.stop()
    try:
        with pytest.raises(HiveError, match="Check that the server is running"):
            lab.book(1)
    finally:
        postgres.start()
    assert lab.book(1).id == 2


@only_postgresql
def test_a_client_that_stalls_with_the_lock_loses_it(lab, monkeypatch):
    monkeypatch.setattr(Timeouts, "idle_s", 0.3)
    lab.add("a", 1)
    with suppress(HiveError), Database(lab.location).transaction(write=True):
        lab.book(1)
    assert len(lab.calendar.bookings.list("ann")) == 1


@pytest.mark.parametrize("rest", ["ann:hunter2@localhost:port/a", "ann:x@hunter2@localhost:x/a"])
def test_a_malformed_url_is_refused_without_showing_its_password(rest):
    with pytest.raises(InputError, match="not a PostgreSQL URL") as caught:
        Database(f"postgresql://{rest}")
    assert "hunter2" not in str(caught.value)


def test_a_missing_driver_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(HiveError, match=r"pip install 'psycopg\[binary\]'"):
        Database(f"postgresql:///hive?host={tmp_path}")
