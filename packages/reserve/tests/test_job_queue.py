"""The queue through the calendar, round by round, with fake nodes and no watcher."""

import runpy
from dataclasses import replace
from datetime import time, timedelta
from pathlib import Path

import pytest

from hive.core import InputError, RefusedError, parse_duration
from hive.reserve.domain.job_outcomes import PREEMPTED, JobOutcome
from hive.reserve.domain.jobs import CommandSpec, JobRequest, with_attempt
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Grant, Limit, Quota, User, WeeklyHours
from hive.reserve.domain.scheduler import planner
from hive.reserve.domain.watcher import Permit
from hive.reserve.hooks.claims import claims_in
from hive.reserve.service.jobs import lifecycle, scheduler
from hive.reserve.service.jobs.scheduler import SchedulingRound
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.settings import JobSettings

GRACES = scheduler.Graces(usual=timedelta(seconds=10), preempted=JobSettings().notice)


class Queue:
    def __init__(self, lab):
        self.lab, self.jobs = lab, lab.calendar.jobs

    def sweep(self, count=1, duration="1h", *, user="ann", after=None, work=None, **options):
        request = JobRequest(
            work=work or CommandSpec(command="true"),
            count=count,
            duration=duration and parse_duration(duration),
            start=after and self.lab.later(after),
            **options,
        )
        return self.jobs.submit(user, request)

    def submit(self, *arguments, **options):
        return self.sweep(*arguments, **options)[0]

    def propose(self, trouble=None):
        with self.lab.database.transaction(write=True) as tx:
            scheduler.follow_bookings(tx, GRACES)
            gpu_snapshot = sync_catalog(tx, self.lab.fleet.probe())
            return SchedulingRound(tx, gpu_snapshot, JobSettings(), trouble or {}).propose()

    def apply_proposal(self, proposal):
        """Apply a proposal, and mark the jobs that it starts as running at once."""
        with self.lab.database.transaction(write=True) as tx:
            scheduler.apply_proposal(tx, proposal, GRACES)
            for job in tx.jobs.in_state("running"):
                tx.jobs.save(with_attempt(job, replace(job.attempt, phase="running")))

    def round(self, after=None, **options):
        self.lab.wait(after or timedelta())
        self.apply_proposal(self.propose(**options))

    def end(self, job, verdict=None):
        with self.lab.database.transaction(write=True) as tx:
            lifecycle.conclude(tx, tx.jobs.get(job.id), verdict or JobOutcome("succeeded", 0))

    def __getitem__(self, job):
        return self.jobs.get(job.user, job.id)

    def states(self, *jobs):
        return " ".join(self[job].state for job in jobs)

    def booking(self, job):
        return self.lab.calendar.bookings.get("ann", self[job].booking)


@pytest.fixture
def queue(open_lab, tmp_path):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("gpu01", 4)
    return Queue(lab)


def test_a_job_holds_its_gpus_as_a_booking_until_it_ends(lab):
    lab.add("gpu01", 4)
    queue = Queue(lab)
    first, second = queue.submit(3, "2h"), queue.submit(2)
    queue.round()
    assert queue.states(first, second) == "running queued"
    assert queue[second].expected_start == lab.later("2h")
    assert "held by ann" in lab.refusal(2, user="bob").message
    lab.wait("10m")
    queue.end(first)
    assert queue.booking(first).end == lab.now
    queue.round()
    assert queue.states(first, second) == "succeeded running"


def test_jobs_claim_their_nodes_by_their_own_names(queue):
    lab = queue.lab
    lab.add("spare", 1)
    booking = lab.book(2, "3h", on="gpu01")
    queue.submit(1, None, inside=booking.id)
    queue.submit(1, on=("gpu01",), user="bob")
    queue.submit(1, on=("gpu01",), user="cy", after="5h")
    queue.submit(1, on=("spare",))
    queue.round()
    claims = claims_in(lab.calendar, "di", [lab.readings["gpu01"].node])
    assert sorted((claim.what, claim.holder, claim.until) for claim in claims) == [
        ("booking:1", "ann", booking.end),
        ("job:1", "ann", booking.end),
        ("job:2", "bob", lab.later("1h")),
        ("job:3", "cy", lab.later("6h")),
    ]


def test_a_removed_users_job_does_not_come_back_after_a_preemption(queue):
    queue.lab.calendar.rules.save("root", User(name="ann"))
    job = queue.submit()
    queue.round()
    with queue.lab.database.transaction(write=True) as tx:
        lifecycle.order_stop(tx, tx.jobs.get(job.id), "preempted")
    queue.lab.calendar.rules.remove("root", "user", "ann")
    queue.round()
    assert (queue[job].user, queue[job].attempt.stop) == ("ann (removed)", "killed")


def test_a_gap_is_filled_only_by_what_ends_before_the_booking(queue):
    queue.lab.book(4, "5h", user="bob", after="2h")
    long, short = queue.submit(1, "121m"), queue.submit(1, "2h")
    queue.round()
    assert queue.states(long, short) == "queued running"
    assert queue[long].expected_start == queue.lab.later("7h")


def test_a_booking_made_while_the_queue_planned_wins(queue):
    job = queue.submit(4)
    proposal = queue.propose()
    queue.lab.book(1, user="bob", after="30m")
    queue.apply_proposal(proposal)
    assert queue.states(job) == "queued"


def test_a_small_job_passes_a_large_one_only_if_that_loses_nothing(queue):
    queue.submit(2, "3h")
    large, long, short = queue.submit(4), queue.submit(1, "4h"), queue.submit(1, "3h")
    queue.round()
    assert queue.states(large, long, short) == "queued queued running"


def test_whoever_has_had_less_goes_first_and_users_take_turns(queue):
    queue.lab.book(4, "3h")
    queue.lab.wait("3h")
    anns = queue.submit(4)
    bobs, cats = ([queue.submit(4, user=user) for _ in range(2)] for user in ("bob", "cat"))
    queue.round()
    starts = [queue[job].expected_start for job in (cats[0], bobs[1], cats[1], anns)]
    assert queue.states(bobs[0]) == "running"
    assert starts == [queue.lab.later(f"{hours}h") for hours in (1, 2, 3, 4)]


def test_a_job_that_has_waited_long_gets_a_booking_which_only_moves_forward(queue):
    blocker = queue.lab.book(1, "20h", user="bob")
    large, other = queue.submit(4), queue.submit(4)
    queue.round()
    assert queue[large].booking is None
    queue.round("6h")
    assert (queue.booking(large).start, queue[other].booking) == (blocker.end, None)
    queue.lab.refusal(1, user="bob", start=blocker.end)
    sooner = queue.lab.calendar.bookings.update(
        "bob", blocker.id, BookingChange(end=queue.lab.later("2h"))
    )
    queue.round()
    assert queue.booking(large).start == sooner.end
    queue.round("121m")
    assert queue[large].attempt.deadline == queue.lab.later("1h")


def test_jobs_too_far_back_for_a_forecast_still_fill_gaps(queue, monkeypatch):
    monkeypatch.setattr(planner, "MAX_PLANNED_JOBS", 2)
    queue.submit(3, "2h")
    _, third, small = queue.submit(4), queue.submit(4), queue.submit(1)
    queue.round()
    assert (queue[third].expected_start, queue.states(small)) == (None, "running")


@pytest.mark.parametrize("quota", [{"gpus": 2}, {"gpu_hours": 3}, {"gpus": 2, "pooled": True}])
def test_a_job_over_its_quota_waits_and_says_so(queue, quota):
    queue.lab.rule(Quota(name="fair", **quota))
    first, second = queue.submit(2), queue.submit(2, user="bob" if "pooled" in quota else "ann")
    queue.round()
    queue.round()
    assert queue.states(first, second) == "running queued"
    assert queue[second].reason == "The quota 'fair' is used up."
    queue.lab.now = queue[second].expected_start
    queue.end(first)
    queue.round()
    assert queue.states(second) == "running"


def test_grants_and_maintenance_decide_when_a_job_starts(queue):
    nights = WeeklyHours(days=tuple(range(1, 8)), start=time(18), end=time(8))
    queue.lab.rule(Grant(name="nights", hours=(nights,)))
    everything = queue.lab.calendar.nodes.hardware("root", ["all"])
    queue.lab.calendar.maintenance.create("root", everything, end=queue.lab.later("10h"))
    short, long = queue.submit(1, "2h"), queue.submit(1, "12h")
    queue.round()
    assert queue[short].expected_start == queue.lab.later("10h")
    assert queue[long].expected_start == queue.lab.later("30h")


@pytest.mark.parametrize(
    ("rule", "count", "message"),
    [
        (None, 5, "No node has 5 GPUs"),
        (Quota(name="few", gpus=1), 2, "quota 'few'"),
        (Limit(name="brief", max_duration=timedelta(minutes=5)), 1, "limit 'brief'"),
    ],
)
def test_what_would_wait_for_ever_is_refused(queue, rule, count, message):
    if rule:
        queue.lab.rule(rule)
    with pytest.raises(RefusedError, match=message):
        queue.submit(count)
    assert queue.jobs.list("ann") == []


def test_a_limit_that_came_later_holds_a_job_back_but_not_the_next(queue):
    long, short = queue.submit(4, "2h"), queue.submit(4)
    queue.lab.rule(Limit(name="brief", max_duration=timedelta(hours=1)))
    queue.round()
    assert (queue.states(long, short), "'brief'" in queue[long].reason) == ("queued running", True)


def test_nothing_starts_on_a_gpu_that_is_in_use_or_unread(queue):
    queue.lab.add("gpu02", 4)
    job = queue.submit(4)
    queue.lab.start_process("gpu01", 0, user="bob")
    queue.lab.unplug("gpu02")
    queue.round()
    assert (queue[job].expected_start, "in use without" in queue[job].reason) == (None, True)
    queue.lab.add("gpu03", 4)
    queue.round()
    assert queue[job].attempt.gpus == "gpu03/[0-3]"


def test_a_process_that_is_just_leaving_does_not_cost_a_large_job_its_turn(queue):
    first = queue.submit(1)
    queue.round()
    large, small = queue.submit(4), queue.submit(1, "5h")
    queue.lab.start_process("gpu01", 0, user="ann")
    queue.lab.wait("1m")
    queue.end(first)
    queue.round()
    assert queue.states(large, small) == "queued queued"


def test_the_gpus_of_a_job_that_was_not_seen_to_end_are_not_given_out(queue):
    silent, waiting = queue.submit(4), queue.submit(1)
    queue.round()
    queue.round("2h")
    assert queue.states(silent, waiting) == "running queued"


def test_a_job_keeps_to_its_selection_and_off_nodes_that_refused_its_user(queue):
    queue.lab.add("gpu02", 4)
    pinned, refused = queue.submit(1, on=("gpu02/3",)), queue.submit(1, on=("gpu01",))
    queue.round(trouble={("ann", "gpu01"): "No key."})
    assert (queue[pinned].attempt.gpus, queue[refused].reason) == ("gpu02/3", "No key.")


def test_submit_leaves_out_nodes_without_the_right_and_refuses_if_none_is_left(queue, monkeypatch):
    queue.lab.add("gpu02", 4)
    denied = Permit(node_id="gpu01", node="gpu01", user="ann", problem="Authorize it.")
    monkeypatch.setattr(queue.lab.calendar.watcher, "permits", lambda *_, **options: [denied])
    job = queue.submit()
    queue.round()
    assert queue[job].attempt.gpus == "gpu02/0"
    with pytest.raises(RefusedError, match="Authorize it"):
        queue.submit(nodes=2)


def test_at_books_the_time_or_is_refused(queue):
    job = queue.submit(4, after="3h")
    with pytest.raises(RefusedError, match="Without --at"):
        queue.submit(1, after="210m")
    assert len(queue.jobs.list("ann")) == 1
    queue.round("179m")
    assert queue.states(job) == "queued"
    following = queue.lab.book(4, user="bob", after="61m")
    queue.round("62s")
    assert queue[job].attempt.deadline == following.start


def test_a_job_whose_booked_gpus_are_occupied_waits_a_little_and_then_goes_elsewhere(queue):
    queue.lab.add("gpu02", 4)
    job = queue.submit(4, after="1h")
    other = queue.lab.book(4, "3h", user="bob", on="gpu02")
    queue.lab.start_process("gpu01", 0, user="eve")
    queue.round("61m")
    assert (queue.states(job), queue.booking(job).state) == ("queued", "active")
    queue.round("5m")
    assert queue.booking(job).start == other.end


def test_a_sweep_runs_at_most_max_running_jobs_at_a_time(queue):
    jobs = queue.sweep(each={"a": ("1", "2"), "b": ("x", "y")}, max_running=2)
    queue.round()
    queue.round()
    assert queue.states(*jobs) == "running running queued queued"
    assert queue[jobs[2]].reason == "Its sweep runs 2 jobs at a time."
    assert queue[jobs[3]].expected_start == queue.lab.later("1h")
    queue.lab.wait("1m")
    queue.end(jobs[0])
    queue.round()
    assert queue.states(*jobs) == "succeeded running running queued"


def test_jobs_in_a_booking_share_its_gpus_and_end_with_it(queue):
    booking = queue.lab.book(2, "2h", after="1h")
    jobs = queue.sweep(1, None, inside=booking.id, each={"n": ("1", "2", "3")})
    queue.round()
    assert queue[jobs[0]].expected_start == booking.start
    queue.round("1h")
    assert queue.states(*jobs) == "running running queued"
    assert len(queue.lab.calendar.bookings.list("ann")) == 1
    longer = queue.lab.calendar.bookings.update(
        "ann", booking.id, BookingChange(extend_by=timedelta(hours=1))
    )
    queue.round("1m")
    assert queue[jobs[0]].attempt.deadline == longer.end
    queue.lab.calendar.bookings.cancel("ann", booking.id)
    queue.round()
    assert (queue[jobs[0]].attempt.stop, queue.states(jobs[2])) == ("released", "cancelled")


def test_a_job_goes_only_into_a_booking_of_ones_own_that_is_large_enough(queue):
    booking = queue.lab.book(2)
    assert queue.submit(None, None, inside=booking.id).definition.count == 2
    with pytest.raises(RefusedError, match="is ann's"):
        queue.submit(inside=booking.id, user="bob")
    with pytest.raises(RefusedError, match="does not have 3"):
        queue.submit(3, inside=booking.id)


def test_a_preemptible_job_borrows_a_gap_and_keeps_it_if_the_booking_goes(queue):
    booking = queue.lab.book(4, user="bob", after="1h")
    job = queue.submit(4, "5h", preemptible=True)
    queue.round()
    assert queue[job].attempt.warned_at == booking.start - JobSettings().notice
    queue.lab.calendar.bookings.cancel("bob", booking.id)
    queue.round()
    assert queue[job].attempt.deadline == queue.lab.later("5h")


def test_a_preemptible_job_yields_to_a_new_booking_but_not_to_the_queue(queue):
    job = queue.submit(4, "5h", preemptible=True)
    queue.round()
    other = queue.submit(4, user="bob")
    for _ in range(3):
        queue.round("1m")
    assert queue[other].expected_start == queue[job].attempt.limit
    booking = queue.lab.book(1, user="cat", earliest=True)
    assert booking.start == queue.lab.later("2m")
    queue.round()
    assert queue[job].attempt.deadline == booking.start
    queue.lab.wait("100s")
    queue.end(job, PREEMPTED)
    queue.round()
    assert (queue.states(job), queue[job].booking) == ("queued", None)
    assert "preempted" in queue.lab.calendar.notices.list("ann")[0].notice.title


def test_a_preemptible_job_is_preempted_at_its_quota(queue):
    job = queue.submit(1, "5h", preemptible=True)
    queue.round()
    queue.lab.rule(Quota(name="fair", gpu_hours=0.1))
    for _ in range(12):
        queue.round("30s")
    assert queue[job].attempt.stop == "preempted"


@pytest.mark.parametrize("taken", [False, True])
def test_a_preemptible_job_outlives_a_pause_of_the_watcher_unless_its_gpus_were_booked(
    queue, taken
):
    job = queue.submit(4, "5h", preemptible=True)
    queue.round()
    queue.lab.wait("1h")
    if taken:
        queue.lab.book(1, user="bob")
    queue.round()
    expected = ("preempted", "ended") if taken else (None, "active")
    assert (queue[job].attempt.stop, queue.booking(job).state) == expected


def test_whoever_is_in_a_jobs_way_is_warned_ahead_but_a_job_needs_no_warning(queue, make_rounds):
    queue.submit(1, "1h", on=("gpu01/0",))
    queue.round()
    queue.submit(4, user="bob", after="1h")
    queue.lab.start_process("gpu01", 0, user="ann")
    queue.lab.start_process("gpu01", 1, user="eve")
    rounds = make_rounds(queue.lab)
    rounds.after("50m")
    assert [(notice.kind, notice.user) for notice in rounds.notices()] == [("ahead", "eve")]


def test_parameter_servers_are_extra_ranks_without_gpus(queue):
    queue.lab.add("gpu02", 4)
    job = queue.submit(2, nodes=2, parameter_servers=1)
    queue.round()
    ranks = [(place.node, len(place.devices)) for place in queue[job].attempt.places]
    assert ranks == [("gpu01", 2), ("gpu02", 2), ("gpu01", 0)]


def test_others_see_a_job_but_cannot_read_its_details_or_change_it(queue):
    queue.lab.rule(Limit(name="any", max_ahead=timedelta(days=9)))
    work = CommandSpec(command="train --key secret", env={"TOKEN": "secret"}, setup="secret")
    job = queue.submit(work=work, each={"x": ("secret",)}, after="1h")
    assert "secret" not in repr(queue.jobs.list("bob", everyone=True))
    assert queue.jobs.get("root", job.id).work.env == {"x": "secret"}
    for call in (queue.jobs.kill, queue.jobs.log, queue.jobs.results):
        with pytest.raises(RefusedError, match="is ann's"):
            call("bob", job.id)
    with pytest.raises(RefusedError, match="Only its user can"):
        queue.jobs.rerun("root", [job.id])
    assert queue.jobs.kill("root", job.id).state == queue.booking(job).state == "cancelled"
    (stored,) = queue.lab.calendar.notices.list("ann")
    assert stored.notice.title == "Job 1 was killed by root"


def test_snapshots_are_their_users_own_and_survive_a_backup_until_nothing_needs_them(
    lab, open_lab, new_location, tmp_path
):
    lab.add("gpu01", 1)
    packed = bytes(range(256)) * 1000
    digest = lab.calendar.jobs.keep_snapshot("ann", packed)
    assert lab.calendar.jobs.keep_snapshot("ann", packed) == digest
    work = CommandSpec(command=("echo", "é"), snapshot=digest)
    job = Queue(lab).submit(work=work)
    with pytest.raises(InputError, match="no longer kept"):
        Queue(lab).submit(work=work, user="bob")
    lab.calendar.backup("ann", tmp_path / "backup.db")
    queue = Queue(open_lab(new_location()))
    queue.lab.calendar.restore("ann", tmp_path / "backup.db")
    queue.lab.add("gpu01", 1)
    assert queue[job] == job
    assert queue.submit().id == job.id + 1

    def kept_after(duration):
        queue.lab.wait(duration)
        with queue.lab.database.transaction(write=True) as tx:
            tx.snapshots.forget_one(tx.now - JobSettings().keep_snapshots)
            return tx.snapshots.read(digest, 0)

    assert kept_after("40d") == packed
    queue.jobs.kill("ann", job.id)
    assert (kept_after("29d"), kept_after("2d")) == (packed, b"")


def test_jobs_that_name_gpus_get_a_cluster_nodes_new_ones_also_when_rerun(lab):
    lab.add("b", 2, cluster="train")
    queue = Queue(lab)
    done, waiting = (queue.submit(on=("b/1",)) for _ in range(2))
    queue.round()
    queue.end(done)
    for number in range(2):
        lab.change_gpu("b", number, id=f"GPU-new-{number}")
    queue.round("5m")
    assert queue[waiting].attempt.devices == ["GPU-new-1"]
    queue.end(waiting)
    (again,) = queue.jobs.rerun("ann", [done.id])
    queue.round("5m")
    assert queue[again].attempt.devices == ["GPU-new-1"]
    assert queue[done].attempt.devices == ["GPU-b-1"]


def test_the_queue_goes_on_when_a_running_jobs_booking_has_passed_to_new_gpus(queue):
    queue.lab.add("b", 1, cluster="train")
    running = queue.submit(on=("b",))
    queue.round()
    queue.lab.change_gpu("b", 0, id="GPU-new")
    other = queue.submit()
    queue.round("1m")
    assert queue.states(running, other) == "running running"  # Until its node tells of its loss.


def test_queued_jobs_that_need_a_node_claim_it_and_go_with_it(queue):
    lab = queue.lab
    lab.add("b", 2)
    lab.add("c", 2)
    lab.calendar.rules.save("root", User(name="root", role="admin"))
    booking = lab.book(1, on="b", after="1d")
    jobs = [
        queue.submit(on=("b/1",), user="bob"),
        queue.submit(on=("b,c",), nodes=2),
        queue.submit(1, None, inside=booking.id),
        queue.submit(on=("b,c",)),
        queue.submit(),
    ]
    claims = claims_in(lab.calendar, "root", [lab.readings["b"].node])
    assert [claim.what for claim in claims] == ["booking:1", "job:1", "job:2", "job:3"]
    del lab.readings["b"]
    lab.calendar.nodes.update("root", added={}, removed=frozenset({"b"}))
    queue.round()
    assert queue.states(*jobs) == "cancelled cancelled cancelled running running"
    assert queue[jobs[0]].reason == "It needs b, which was removed."
    (stored,) = lab.calendar.notices.list("bob")
    assert stored.notice.title == "Job 1 was cancelled"


def populate(queue):
    """`formats/queued.db` is a backup of this."""
    digest = queue.jobs.keep_snapshot("ann", b"packed")
    work = CommandSpec(command=("echo", "{n}"), env={"A": "é"}, setup="true", snapshot=digest)
    done, *_ = queue.sweep(4, work=work, each={"n": ("1", "2", "3")}, on=("gpu01",), title="t")
    queue.round()
    queue.lab.wait("5m")
    queue.end(done, JobOutcome("failed", 3))
    queue.round()


def test_jobs_that_an_earlier_release_stored_go_on(queue, open_lab, new_location):
    def facts(job_queue):
        jobs = job_queue.jobs.list("ann")
        return [(j.definition, j.command, j.state, j.exit_code, j.started_at) for j in jobs]

    old = Queue(open_lab(new_location()))
    old.lab.calendar.restore("ann", Path(__file__).with_name("formats") / "queued.db")
    old.lab.add("gpu01", 4)
    old.lab.wait("5m")
    populate(queue)
    assert facts(old) == facts(queue)
    _, second, third = old.jobs.list("ann")
    old.lab.wait("5m")
    old.end(second)
    old.round()
    assert old.states(third) == "running"


def test_a_simulated_lab_has_no_overlap_starves_nobody_and_beats_first_come():
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "job_queue.py"))
    lab = script["make_lab"](users=20, nodes=4, days=4, load=85, seed=1)
    fair_share, first_come = (
        script["Simulation"](lab, script[n]).run() for n in ("fair_share", "first_come")
    )
    assert (fair_share.overlaps, script["starved"](lab, fair_share)) == (0, 0)
    assert sum(fair_share.waits.values()) < sum(first_come.waits.values())
