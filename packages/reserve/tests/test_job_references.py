"""Jobs and bookings are numbered separately, and only what the user named is ended."""

from datetime import timedelta

import pytest

from hive.core import RefusedError
from hive.reserve.cli import session
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import EVERYTHING, Audience, Grant, User
from hive.reserve.service.jobs import scheduler
from hive.reserve.service.jobs.scheduler import SchedulingRound
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.settings import JobSettings
from hive_testing.processes import eventually
from hive_testing.watcher import watcher

pytestmark = pytest.mark.integration

HOUR = timedelta(hours=1)


def schedule(calendar):
    """Run one scheduling round, without a watcher to start anything on a node."""
    graces = scheduler.Graces(usual=timedelta(), preempted=JobSettings().notice)
    probe_result = calendar._uow.fleet.probe()
    with calendar._database.transaction(write=True) as tx:
        scheduler.follow_bookings(tx, graces)
        proposal = SchedulingRound(tx, sync_catalog(tx, probe_result), JobSettings(), {}).propose()
        scheduler.apply_proposal(tx, proposal, graces)


@pytest.fixture
def next_round(connection_mode, reserve):
    def next_round():
        schedule(connection_mode.server.calendar if connection_mode.server else session.opened()[0])

    return next_round


@pytest.fixture
def mismatched_numbers(reserve, next_round):
    """Booking 1 is over, job 1 runs in booking 2, and job 2 waits."""
    reserve("1 --for 1h")
    reserve("cancel 1")
    for _ in range(2):
        reserve("submit 2 --for 1h --cwd / true")
    next_round()
    assert [job["booking"] for job in reserve.json("jobs")] == [2, None]


def states(reserve):
    return [job["state"] for job in reserve.json("jobs")]


@pytest.mark.usefixtures("mismatched_numbers")
def test_a_bare_number_never_ends_a_job_through_its_booking(reserve, next_round):
    before = reserve.json("show 2")
    for line in ("cancel 2", "release 2", "release 2 --gpus 1", "move 2 --for 10m"):
        refusal = reserve(line, status=3).err
        assert all(part in refusal for part in ("booking:2", "ann's job 1", "job:2")), refusal
    assert reserve.json("show 2") == before
    reserve("move 2 --for 2h")
    assert reserve("cancel job:2").out == "Job 2: cancelled\n"
    next_round()
    assert states(reserve) == ["running", "cancelled"]
    assert reserve.json("cancel booking:2")["state"] == "cancelled"


def test_a_bare_number_spares_the_jobs_that_were_submitted_into_a_booking(reserve, next_round):
    reserve("2 --for 2h")
    reserve("submit 1 --in 1 --for 30m --cwd / true")
    assert "job 1" in reserve("cancel 1", status=3).err
    next_round()
    assert "job 1" in reserve("release 1 --on local/0", status=3).err
    assert "time limit of its own" in reserve("extend job:1 --by 1h", status=3).err
    # The job needs neither the other GPU nor the second hour.
    assert "Job 1 is still running" in reserve("release 1 --on local/1").err
    reserve("move 1 --for 1h")
    next_round()
    assert states(reserve) == ["running"]


def test_a_booking_with_waiting_jobs_is_not_rebooked_for_less_time(reserve):
    reserve("1 --for 2h --at +1h")
    reserve("submit --in 1 --cwd / true")
    before = reserve.json("show 1")
    assert "booking:1" in reserve("move 1 --for 1m --on local/1", status=3).err
    assert reserve.json("show 1") == before
    reserve("move 1 --on local/1")


@pytest.mark.usefixtures("mismatched_numbers")
def test_a_job_is_shown_and_extended_by_its_own_number(reserve, client, next_round):
    assert (reserve.json("show job:1")["id"], reserve.json("show job:2")) == (2, None)
    assert "Booking 2 of ann" in reserve("show job:1").out
    assert "queued" in reserve("show job:2").out
    deadline = client.jobs.job(1).attempt.deadline
    assert "booking 2 of job:1" in reserve("extend job:1 --by 1h").out
    assert client.extend("job:1", by="1h").end == client.booking("job:1").end
    next_round()
    assert client.jobs.job(1).attempt.deadline == deadline + 2 * HOUR
    assert "has not started yet" in reserve("extend job:2 --by 1h", status=3).err
    assert "has not started yet" in reserve("shell job:2", status=3).err
    assert "cancel job:1" in reserve("release job:1", status=2).err
    for end in (client.cancel, client.release):
        with pytest.raises(RefusedError, match="job 1"):
            end(2, spare_jobs=True)


@pytest.mark.slow
def test_a_shell_beside_a_job_has_its_gpus_and_folder(hive, hive_home, reserve, client, tmp_path):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.3s"\n')
    (folder := tmp_path / "of-the-job").mkdir()
    reserve("2 --for 1h")
    reserve("submit 1 --in 1 --on local/1 --cwd", folder, "--", "sleep", "600")
    with watcher():
        try:
            eventually(lambda: (at := client.jobs.job(1).attempt) and at.phase == "running", 60)
            with hive.in_terminal("reserve", "shell", "job:1") as terminal:
                terminal.type('echo "<$CUDA_VISIBLE_DEVICES ${PWD##*/}>"; exit\n')
                terminal.expect("<1 of-the-job>")
                assert terminal.wait() == 0
            assert states(reserve) == ["running"]
        finally:
            ended = reserve("cancel job:1").out
    assert (ended, client.booking(1).state) == ("Job 1: cancelled\n", "active")


WAYS_TO_END_A_JOB = {
    "cancel": lambda calendar, by: calendar.bookings.cancel(by, 1),
    "release": lambda calendar, by: calendar.bookings.release(by, 1),
    "release a part": lambda calendar, by: calendar.bookings.release(by, 1, count=1),
    "shorten": lambda calendar, by: calendar.bookings.update(
        by, 1, BookingChange(duration=HOUR / 2)
    ),
    "maintenance": lambda calendar, by: calendar.maintenance.create(by, EVERYTHING, cancel=True),
    "grant": lambda calendar, by: calendar.rules.save(
        by, Grant(name="only", audience=Audience()), cancel=[1]
    ),
    "node": lambda calendar, by: calendar.nodes.update(
        by, added={}, removed=frozenset(calendar.nodes.names(by))
    ),
}


@pytest.mark.parametrize("action", WAYS_TO_END_A_JOB)
@pytest.mark.parametrize(("by", "inside"), [("root", None), ("root", 1), ("ann", None)])
def test_a_user_hears_when_another_ends_their_job(
    open_lab, tmp_path, make_rounds, action, by, inside
):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("gpu01", 2)
    lab.calendar.rules.save(by, User(name=by, role="admin"))
    if inside:
        lab.book(2)
    request = JobRequest(work=CommandSpec(command="true"), count=2, duration=HOUR, inside=inside)
    lab.calendar.jobs.submit("ann", request)
    schedule(lab.calendar)
    lab.wait("1m")
    WAYS_TO_END_A_JOB[action](lab.calendar, by)
    received = [(n.user, n.title[:9], n.title[-7:]) for n in make_rounds(lab).notices("job")]
    assert received == [("ann", "Job 1 was", "by root")] * (by == "root")
