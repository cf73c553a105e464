"""Maintenance and grants take only what overlaps, and holders are told who changed what."""

import random
from dataclasses import replace
from datetime import time, timedelta

import pytest

from hive.core import RefusedError
from hive.reserve import Grant, Quota, User, WeeklyHours
from hive.reserve.cli.runs.guard import BookingGuard
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.runs import BookedRun, RunRank
from hive.reserve.execution.targets import booking_targets
from hive.reserve.service.bookings.allocation import replace_gpus
from hive.reserve.service.jobs import scheduler
from hive.reserve.service.jobs.scheduler import SchedulingRound
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.settings import JobSettings

HOUR = timedelta(hours=1)


@pytest.fixture
def lab(lab):
    lab.add("a", 4)
    lab.calendar.rules.save("root", User(name="root", role="admin"))
    lab.states()
    lab.zero = lab.now
    return lab


def block(lab, on, first, last=None, **options):
    """Plan maintenance from hour `first` to hour `last` of the test, cancelling what it hits."""
    period = {"start": lab.zero + first * HOUR, "end": last and lab.zero + last * HOUR}
    hardware = lab.calendar.nodes.hardware("root", [on])
    return lab.calendar.maintenance.create("root", hardware, **period, cancel=True, **options)


def hours(lab, holds):
    return [
        (hold.gpu.name, (hold.start - lab.zero) / HOUR, (hold.end - lab.zero) / HOUR)
        for hold in holds
        if not hold.cancelled
    ]


def booked(lab):
    return [hours(lab, booking.holds) for booking in lab.calendar.bookings.list("ann", past=True)]


def notices(lab):
    return [posted.notice for posted in lab.calendar.notices.list("ann")]


def schedule(lab):
    graces = scheduler.Graces(usual=timedelta(), preempted=JobSettings().notice)
    with lab.database.transaction(write=True) as tx:
        scheduler.follow_bookings(tx, graces)
        scheduling_round = SchedulingRound(
            tx, sync_catalog(tx, lab.fleet.probe()), JobSettings(), {}
        )
        scheduler.apply_proposal(tx, scheduling_round.propose(), graces)


def test_a_running_booking_loses_only_the_gpus_and_hours_of_the_maintenance(lab):
    booking = lab.book(2, "48h", title="thesis")
    lab.wait("1h")
    preview = block(lab, "a/1", 31, 35, dry_run=True)
    assert (booked(lab), notices(lab)) == ([hours(lab, booking.holds)], [])
    made = block(lab, "a/1", 31, 35, reason="new fan")
    (cut,) = made.cuts
    assert hours(lab, cut.lost) == hours(lab, preview.cuts[0].lost) == [("a/1", 31, 35)]
    assert booked(lab) == [[("a/0", 0, 48), ("a/1", 0, 31)], [("a/1", 35, 48)]]
    assert (lab.reread(booking).state, cut.continued_as) == ("active", (2,))
    assert lab.calendar.bookings.get("ann", 2).title == "thesis"
    (notice,) = notices(lab)
    assert notice.title == "Your booking 1 (thesis) was interrupted by root"
    assert f"maintenance:{made.maintenance.id} (new fan)" in notice.text
    assert "Booking 2 is yours too: a/1 from" in notice.text


@pytest.mark.parametrize(
    ("on", "first", "last", "left"),
    [
        ("a", 1, 3, [[("a/0", 3, 6), ("a/1", 3, 6)]]),
        ("a", 5, None, [[("a/0", 2, 5), ("a/1", 2, 5)]]),
        ("a", 1, 7, [[]]),
        ("a", 1, 5.999, [[]]),
        ("a/0", 1, 7, [[("a/1", 2, 6)]]),
        ("a/0", 1, 3, [[("a/1", 2, 6)], [("a/0", 3, 6)]]),
        ("a", 6, 7, [[("a/0", 2, 6), ("a/1", 2, 6)]]),
    ],
)
def test_an_upcoming_booking_keeps_what_lies_outside(lab, on, first, last, left):
    lab.book(2, "4h", after="2h")
    block(lab, on, first, last)
    assert booked(lab) == left


def test_whatever_the_overlap_exactly_the_blocked_gpu_hours_are_lost(lab):
    rng = random.Random(1)

    def cells(holds):
        return {(gpu, n) for gpu, a, b in hours(lab, holds) for n in range(int(a), int(b))}

    def held():
        bookings = lab.calendar.bookings.list("ann", past=True, start=lab.zero)
        for booking in bookings:
            assert len({h.start for h in booking.holds if h.outlasts(lab.now)}) <= 1
        return cells(hold for booking in bookings for hold in booking.holds)

    for _ in range(20):
        lab.zero = lab.now = lab.later("2d")
        lab.book(rng.randint(1, 4), f"{rng.randint(3, 12)}h", start=lab.later("2h"))
        for now in sorted(rng.choices(range(6), k=3)):
            lab.now, before = lab.zero + now * HOUR, held()
            gpus, first = rng.sample("0123", rng.randint(1, 4)), now + rng.randrange(5)
            last = first + rng.randint(1, 4)
            cuts = block(lab, f"a/[{','.join(gpus)}]", first, last).cuts
            closed = {(f"a/{gpu}", hour) for gpu in gpus for hour in range(first, last)}
            assert held() == before - closed
            assert cells(hold for cut in cuts for hold in cut.lost) == before & closed


def test_a_narrower_grant_takes_only_what_it_no_longer_allows(lab):
    lab.book(2, "36h")
    nights = WeeklyHours(days=(1, 2, 3, 4, 5), start=time(18), end=time(8))
    lab.rule(Grant(name="all"))
    lab.rule(Grant(name="first", hardware=Hardware(devices=("GPU-a-0",))))
    asked = lab.rule(Grant(name="all", hours=(nights,)))
    assert hours(lab, asked.cuts[0].lost) == [("a/1", 0, 6), ("a/1", 20, 30)]
    assert lab.rule(Grant(name="all", hours=(nights,)), cancel=[1]).cuts[0].continued_as == (2, 3)
    assert booked(lab) == [[("a/0", 0, 36)], [("a/1", 6, 20)], [("a/1", 30, 36)]]
    (notice,) = notices(lab)
    assert ("by root" in notice.title, "grant:all" in notice.text) == (True, True)


def test_a_new_end_does_not_give_back_a_gpu_that_was_cut(lab):
    lab.book(2, "4h")
    block(lab, "a/1", 2)
    lab.rule(Quota(name="q", gpu_hours=8))
    lab.calendar.bookings.update("ann", 1, BookingChange(extend_by=2 * HOUR))
    assert booked(lab) == [[("a/0", 0, 6), ("a/1", 0, 2)]]
    with pytest.raises(RefusedError, match="quota 'q'"):
        lab.calendar.bookings.update("ann", 1, BookingChange(extend_by=HOUR))
    lab.calendar.bookings.update("ann", 1, BookingChange(duration=HOUR))
    assert booked(lab) == [[("a/0", 0, 1), ("a/1", 0, 1)]]


def test_replacing_a_failed_gpu_keeps_the_period_of_each(lab):
    booking = lab.book(2, "4h", after="1h")
    block(lab, "a/0", 2)
    with lab.database.transaction(write=True) as tx:
        gpu_snapshot, failed = sync_catalog(tx, lab.fleet.probe()), {"GPU-a-0", "GPU-a-1"}
        replace_gpus(tx, "root", tx.bookings.get(booking.id), failed, gpu_snapshot)
    assert booked(lab) == [[("a/2", 1, 2), ("a/3", 1, 5)]]


def test_a_running_job_goes_on_until_the_maintenance_and_holds_nothing_after_it(lab):
    lab.calendar.jobs.submit(
        "ann", JobRequest(work=CommandSpec(command="true"), count=2, duration=9 * HOUR)
    )
    schedule(lab)
    lab.wait("1h")
    block(lab, "a/1", 5, 6)
    schedule(lab)
    attempt = lab.calendar.jobs.get("ann", 1).attempt
    assert (attempt.stop, attempt.deadline) == (None, lab.zero + 5 * HOUR)
    assert booked(lab) == [[("a/0", 0, 5), ("a/1", 0, 5)]]
    assert [notice.title for notice in notices(lab)] == ["Job 1 was cut short by root"]


def test_a_queued_job_gets_its_whole_time_elsewhere(lab):
    request = JobRequest(
        work=CommandSpec(command="true"), count=4, duration=4 * HOUR, start=lab.later("1h")
    )
    lab.calendar.jobs.submit("ann", request)
    schedule(lab)
    block(lab, "a", 3, 4)
    schedule(lab)
    assert booked(lab) == [[]]
    assert lab.calendar.jobs.get("ann", 1).expected_start == lab.zero + 4 * HOUR
    assert "Its job stays in the queue" in notices(lab)[0].text


def test_a_run_that_loses_a_node_is_warned_and_its_other_nodes_are_not_extended(lab, capsys):
    lab.add("b", 1)
    booking = lab.book(1, "4h", nodes=2)
    ranks = (RunRank(rank=0, node_id="a"), RunRank(rank=1, node_id="b"))
    run = BookedRun(id="1", ranks=ranks, timer_end=booking.end, extension=HOUR, releases=True)
    lab.calendar.runs.save("ann", booking.id, run)
    block(lab, "b", 1, 2)
    lab.wait("57m")
    BookingGuard(lab.calendar, booking, run).refresh()
    assert booked(lab) == [[("a/0", 0, 4), ("b/0", 0, 1)]]
    assert "loses its GPUs on one of the run's nodes" in capsys.readouterr().err
    lab.calendar.runs.save("root", booking.id, replace(run, ended=True))
    assert len(notices(lab)) == 1, "the release after a run is no news"


CHANGES = {
    "cancelled": lambda lab, by, why: lab.calendar.bookings.cancel(by, 1, **why),
    "given fewer GPUs": lambda lab, by, why: lab.calendar.bookings.release(by, 1, count=1, **why),
    "shortened": lambda lab, by, why: lab.calendar.bookings.update(
        by, 1, BookingChange(duration=HOUR), **why
    ),
    "extended": lambda lab, by, why: lab.calendar.bookings.update(
        by, 1, BookingChange(extend_by=HOUR), **why
    ),
    "moved": lambda lab, by, why: lab.calendar.bookings.update(
        by, 1, BookingChange(start=lab.later("2d")), **why
    ),
    "moved ": lambda lab, by, why: lab.calendar.bookings.rebook(
        by, 1, lab.request(2, "2h", on="a/[2-3]", after="1d"), **why
    ),
}


@pytest.mark.parametrize("action", CHANGES)
@pytest.mark.parametrize("by", ["root", "ann"])
def test_a_holder_is_told_who_else_changed_their_booking_and_why(lab, action, by):
    lab.book(2, "2h", after="1d")
    lab.calendar.bookings.update("root", 1, BookingChange(description="texts are no news"))
    CHANGES[action](lab, by, {"reason": "a deadline"})
    received = [(n.kind, n.title, "Reason: a deadline" in n.text) for n in notices(lab)]
    assert received == [("reminder", f"Your booking 1 was {action.strip()} by root", True)] * (
        by != "ann"
    )
    assert lab.calendar.reports.audit("ann")[-1].detail.endswith("; a deadline")


@pytest.mark.parametrize(
    ("reason", "line"), [(" ", "No reason was given."), ("a\n course!", "Reason: a course!")]
)
def test_a_reason_takes_one_line_of_the_notice(lab, reason, line):
    lab.book(1)
    lab.calendar.bookings.cancel("root", 1, reason=reason)
    assert notices(lab)[0].text.splitlines()[1] == line


def test_a_run_on_a_bookings_selector_lasts_as_long_as_its_node_has_a_gpu(lab):
    lab.book(2, "9h")
    block(lab, "a/1", 2)
    (target,) = booking_targets(lab.calendar.bookings.get("ann", 1), lab.fleet.inventory())
    assert target.expires_at == lab.zero + 9 * HOUR


def test_a_holder_is_told_of_a_removed_node_and_a_lapsed_lease(lab):
    lab.book(1, leased=True)
    lab.book(1)
    lab.wait("5m")
    lab.calendar.nodes.update("root", added={}, removed=frozenset("a"))
    assert [(notice.title, notice.text.splitlines()[1]) for notice in notices(lab)] == [
        ("Your booking 1 was ended by hive:watcher", "Reason: its lease was not renewed."),
        ("Your booking 2 was ended by root", "Reason: its node was removed."),
    ]


@pytest.mark.usefixtures("connection_mode")
def test_the_commands_show_what_is_lost_and_pass_on_a_reason(reserve):
    reserve("users add ann --admin")
    reserve("2 --for 9h", user="bob")
    line = "maintenance add --on local/1 --at 'in 2h' --for 1h --cancel"
    assert "booking 1 of bob loses " in reserve(line, status=2).err
    assert "and goes on as booking:2" in reserve(f"{line} --yes").out
    assert "/[0-1], loses " in reserve("list", user="bob").out
    assert "/[0-1], loses " in reserve(user="bob").out
    assert "(but only " in reserve("extend 1 --by 1h").out
    reserve("cancel 2 --reason 'needed for a course'")
    assert "needed for a course" in reserve("notices", user="bob").out


def test_a_job_inside_a_booking_is_cut_short_only_if_it_is_on_the_blocked_gpu(lab):
    lab.book(2, "9h")
    for _ in range(2):
        lab.calendar.jobs.submit(
            "ann", JobRequest(work=CommandSpec(command="true"), count=1, inside=1)
        )
    schedule(lab)
    block(lab, "a/1", 5, 6)
    schedule(lab)
    attempts = [lab.calendar.jobs.get("ann", number).attempt for number in (1, 2)]
    assert {attempt.gpus: (attempt.deadline - lab.zero) / HOUR for attempt in attempts} == {
        "a/0": 9,
        "a/1": 5,
    }
    (notice,) = notices(lab)
    assert notice.title == "Job 2 was cut short by root"


def submit_inside(lab, count=1, hours=None, **options):
    request = JobRequest(
        work=CommandSpec(command="true"),
        count=count,
        duration=hours and hours * HOUR,
        inside=1,
        **options,
    )
    return lab.calendar.jobs.submit("ann", request)


def running(lab, *numbers):
    """Return each job's GPUs and the hour of its deadline, or None while it waits."""
    attempts = (lab.calendar.jobs.get("ann", number).attempt for number in numbers)
    return [
        attempt and (attempt.gpus, (attempt.deadline - lab.zero) / HOUR) for attempt in attempts
    ]


@pytest.mark.parametrize(("cut", "uncut"), [("a/0", "a/1"), ("a/1", "a/0")])
def test_jobs_in_a_booking_start_on_its_longest_gpus_and_end_with_their_own(lab, cut, uncut):
    lab.book(2, "9h")
    block(lab, cut, 5)
    for _ in range(3):
        submit_inside(lab)
    schedule(lab)
    assert running(lab, 1, 2, 3) == [(uncut, 9), (cut, 5), None]
    assert "may end before its turn" in lab.calendar.jobs.get("ann", 3).reason


def test_a_job_whose_limit_outlasts_a_cut_gpu_waits_for_another(lab):
    lab.book(2, "9h")
    block(lab, "a/0", 3)
    for hours in (4, 4, 3):
        submit_inside(lab, hours=hours)
    schedule(lab)
    assert running(lab, 1, 2, 3) == [("a/1", 4), None, ("a/0", 3)]
    waiting = lab.calendar.jobs.get("ann", 2)
    assert (waiting.expected_start, waiting.reason) == (lab.zero + 4 * HOUR, None)


def test_a_job_that_needs_a_cut_gpu_has_it_while_it_lasts_and_the_next_is_told_why_it_waits(lab):
    lab.book(2, "9h")
    block(lab, "a/0", 3)
    for _ in range(2):
        submit_inside(lab, count=2, hours=4)
    schedule(lab)
    assert running(lab, 1, 2) == [("a/[0-1]", 3), None]
    lab.wait("3h")
    schedule(lab)
    assert "too few GPUs left" in lab.calendar.jobs.get("ann", 2).reason
    with pytest.raises(RefusedError, match=r"It holds a/1\."):
        submit_inside(lab, count=2)


def test_a_sweeps_limit_counts_its_jobs_on_cut_and_uncut_gpus_together(lab):
    lab.book(4, "9h")
    block(lab, "a/0", 3)
    block(lab, "a/[1-2]", 5)
    submit_inside(lab, each={"seed": ("0", "1", "2", "3")}, max_running=2)
    schedule(lab)
    assert running(lab, 1, 2, 3, 4) == [("a/3", 9), ("a/1", 5), None, None]
