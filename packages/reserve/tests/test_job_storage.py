"""How long the calendar keeps a job's variables, and what it makes of the jobs of format 0005."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import InputError
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.rules import User
from hive.reserve.watcher.context import KeyedTasks
from hive.reserve.watcher.jobs.dispatcher import Dispatcher

SECRET = {"TOKEN": "hunter2-" * 1000}
MINUTE = 60 * 10**6


def submit(lab, user="ann", **work):
    request = JobRequest(
        work=CommandSpec(command="true", **work), count=1, duration=timedelta(hours=1)
    )
    return lab.calendar.jobs.submit(user, request)[0].id


@pytest.fixture
def clean_up(lab, make_rounds):
    """Lets time pass, and then has the watcher delete what is old."""
    lab.add("a", 1)
    rounds = make_rounds(lab)

    def clean_up(after):
        rounds.after(after)
        asyncio.run(Dispatcher(rounds.watch, KeyedTasks(rounds.watch)).prune())
        lab.wait("1h")  # Its lease runs out, so that no submission waits for this watcher.

    return clean_up


def stored_env(lab, *job_ids):
    with lab.database.transaction(write=False) as tx:
        return [bool(tx.jobs.get(number).definition.work.env) for number in job_ids]


def test_variables_are_kept_for_as_long_as_a_job_can_be_rerun(lab, clean_up):
    jobs = lab.calendar.jobs
    digest = jobs.keep_snapshot("ann", b"packed")
    in_snapshot, in_folder = submit(lab, env=SECRET, snapshot=digest), submit(lab, env=SECRET)
    plain, waiting = submit(lab), submit(lab, env={"A": "b"})
    for number in (in_snapshot, in_folder, plain):
        jobs.kill("ann", number)
    clean_up("29d")
    assert stored_env(lab, in_snapshot, in_folder, waiting) == [True, True, True]
    clean_up("2d")
    assert stored_env(lab, in_snapshot, in_folder, waiting) == [False, False, True]
    assert jobs.rerun("ann", [plain])[0].state == "queued"
    with pytest.raises(InputError, match="no longer kept"):
        jobs.rerun("ann", [in_snapshot])
    jobs.keep_snapshot("ann", b"packed")
    for number in (in_snapshot, in_folder):
        with pytest.raises(InputError, match="--env were erased"):
            jobs.rerun("ann", [number])
    if isinstance(lab.location, Path):
        lab.database.close()
        files = lab.location.parent.glob(f"{lab.location.name}*")
        assert not any(b"hunter2" in file.read_bytes() for file in files)


def test_variables_go_at_once_with_their_snapshot_or_their_user(lab):
    lab.add("a", 1)
    jobs = lab.calendar.jobs
    lab.calendar.rules.save("root", User(name="bob"))
    evicted = submit(lab, env=SECRET, snapshot=jobs.keep_snapshot("ann", bytes(2**20)))
    bobs = submit(lab, "bob", env=SECRET)
    jobs.kill("ann", evicted)
    jobs.keep_snapshot("ann", b"newer", quota_mib=1)
    assert stored_env(lab, evicted, bobs) == [False, True]
    lab.calendar.rules.remove("root", "user", "bob")
    assert stored_env(lab, bobs) == [False]


@pytest.fixture
def old_calendar(tmp_path):
    """A calendar from before format 0006, with a sweep of which job 1 has ended."""
    return shutil.copy(Path(__file__).with_name("formats") / "queued.db", tmp_path / "old.db")


def test_old_jobs_have_unfetched_results_and_variables_to_erase(lab, clean_up, old_calendar):
    lab.calendar.restore("ann", old_calendar)
    jobs = lab.calendar.jobs
    assert [(results.user, results.jobs) for results in jobs.unfetched("bob", ["gpu01"])] == [
        ("ann", (1,))
    ]
    with lab.database.transaction(write=True) as tx:
        for job in tx.jobs.in_state("queued", "running"):
            tx.jobs.save(replace(job, state="cancelled", ended_at=tx.now))
    clean_up("31d")
    assert stored_env(lab, 1) == [False]


def test_an_old_jobs_earlier_attempts_have_unfetched_results(open_lab, old_calendar):
    with closing(sqlite3.connect(old_calendar)) as sql, sql:
        (attempts,) = sql.execute("SELECT attempts FROM jobs WHERE id = 1").fetchone()
        both = json.loads(attempts.replace("gpu01", "gpu02")) + json.loads(attempts)
        sql.execute("UPDATE jobs SET attempts = ? WHERE id = 1", [json.dumps(both)])
    unfetched = open_lab(old_calendar).calendar.jobs.unfetched("bob", ["gpu01", "gpu02"])
    assert [(results.node_id, results.jobs) for results in unfetched] == [
        ("gpu01", (1,)),
        ("gpu02", (1,)),
    ]


@pytest.mark.parametrize(
    ("up", "witnesses"), [(["gpu01"], {"gpu01": ""}), (["gpu01", "gpu02"], None), ([], None)]
)
def test_a_node_that_was_down_when_an_old_job_was_submitted_is_no_witness(
    open_lab, old_calendar, up, witnesses
):
    with closing(sqlite3.connect(old_calendar)) as sql, sql:
        definition = json.loads(sql.execute("SELECT definition FROM submissions").fetchone()[0])
        definition["work"] |= {"cwd": "~/proj", "snapshot": None}
        definition["where"]["nodes"].append("gpu02")
        sql.execute("UPDATE submissions SET definition = ?", [json.dumps(definition)])
        (at,) = sql.execute("SELECT min(submitted_at) FROM jobs").fetchone()
        for node, time in [("gpu02", at - 2 * MINUTE), *((node, at) for node in up)]:
            sql.execute("INSERT INTO samples VALUES (?, ?, ?, '')", [node, MINUTE, time])
    job = open_lab(old_calendar).calendar.jobs.get("ann", 3)
    assert (job.state, job.cwd, job.definition.work.witnesses) == ("queued", "~/proj", witnesses)


def test_an_upgrade_marks_the_stored_submissions_that_name_single_gpus(
    open_lab, tmp_path, raw_connection
):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 2)
    for on in [("a/1",), ("a",), ()]:
        work, hour = CommandSpec(command='echo \'"devices": ["\''), timedelta(hours=1)
        lab.calendar.jobs.submit("ann", JobRequest(work=work, count=1, duration=hour, on=on))
    lab.calendar.close()
    sql = raw_connection(lab.location)
    sql.execute("ALTER TABLE submissions DROP COLUMN names_devices")
    sql.execute("UPDATE alembic_version SET version_num = '0008'")
    with open_lab(lab.location).database.transaction(write=False) as tx:
        assert list(tx.jobs.naming_devices()) == [1]
