"""How the watcher deals with intruders, idle bookings and failed GPUs, on a fake clock."""

from dataclasses import replace

import pytest

from hive.core import Device, DeviceProcess, parse_duration
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Grant, Hardware


@pytest.fixture
def lab(open_lab, tmp_path):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 2)
    return lab


@pytest.fixture
def protect(lab, make_rounds):
    return lambda **settings: make_rounds(lab, protect=settings)


def set_processes(lab, number, *processes, node="a"):
    """Set a GPU's processes, each given as a user's name or as a dict of fields."""
    usual = {"command": "python train.py", "program": "python", "start_ticks": 1}
    fields = ({"user": process} if isinstance(process, str) else process for process in processes)
    device_processes = (
        DeviceProcess(**{"pid": pid} | usual | process) for pid, process in enumerate(fields, 100)
    )
    lab.change_gpu(node, number, processes=tuple(device_processes))


def signals_within_an_hour(rounds, **options):
    return [signal for _ in range(6) for signal in rounds.after("10m", **options)]


def gpus(lab, booking):
    return fold_gpus(hold.gpu for hold in lab.reread(booking).holds)


def test_by_default_an_intruder_is_only_warned_and_the_holder_and_admins_are_told(lab, protect):
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, "ann", "bob")
    rounds = protect()
    rounds.after()
    rounds.after("29s")
    assert rounds.notices() == []
    rounds.after("1s")
    warning, report = rounds.notices()
    assert (warning.user, warning.node_id, warning.admins) == ("bob", "a", False)
    assert "pid 101 (python) on a/0: ann holds it" in warning.text
    assert (report.user, report.admins) == ("ann", True)
    rounds.after("9m")
    assert len(rounds.notices()) == 2
    assert signals_within_an_hour(rounds) == []
    assert [notice.user for notice in rounds.notices()].count("bob") == 7
    assert rounds.actions() == [("warn", "booking:1")]


def test_an_intruder_is_ended_a_whole_grace_period_after_the_warning(lab, protect):
    lab.book(2, "9h")
    for number in (0, 1):
        set_processes(lab, number, "ann", "bob")
    rounds = protect(kill=True)
    assert rounds.after() == rounds.after("30s") == rounds.after("299s") == []
    assert "Otherwise it is ended at" in rounds.notices()[0].text
    assert rounds.after("1s") == [("TERM", 101)]
    assert rounds.after("1m") == []
    assert rounds.actions() == [("warn", "booking:1"), ("terminate", "booking:1")]


def test_a_later_process_gets_its_own_warning_and_grace_even_with_the_same_pid(lab, protect):
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, "bob")
    rounds = protect(kill=True)
    rounds.after()
    rounds.after("30s")
    set_processes(lab, 0, {"user": "bob", "start_ticks": 2})
    assert [rounds.after("1m") for _ in range(9)] == [[]] * 9
    assert [notice.user for notice in rounds.notices()].count("bob") == 2
    assert rounds.after("1m") == [("TERM", 100)]


def test_a_process_is_ended_only_on_a_reading_taken_after_its_deadline(lab, protect):
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, "bob")
    rounds = protect(kill=True)
    rounds.after()
    rounds.after("30s")
    assert rounds.after("6m", silent=["a"]) == []
    assert rounds.after() == [("TERM", 100)]


@pytest.mark.parametrize("gap", [{"error": "refused"}, {"stale_at": None}])
def test_nothing_is_done_on_a_stale_reading(lab, protect, gap):
    booking = lab.book(1, "9h", on="a/1")
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, "bob")
    rounds = protect(kill=True, release_idle=True, idle_after="1m", idle_grace="1m")
    rounds.after()
    rounds.watch.latest["a"] = replace(rounds.watch.latest["a"], **gap)
    assert signals_within_an_hour(rounds, silent=["a"]) == []
    assert rounds.notices("trespass", "idle") == []
    assert lab.reread(booking).state == "active"


@pytest.mark.parametrize(
    ("process", "notified"),
    [
        ({"user": None, "container": True}, ["ann"]),
        ({"user": "bob", "container": True}, ["ann"]),
        ({"user": "me"}, ["ann"]),
        ({"user": "me", "holder": "ann"}, []),
        ({"user": None, "container": True, "holder": "ann"}, []),
        ({"user": "gdm", "command": "/usr/lib/xorg/Xorg :0", "program": "Xorg"}, []),
        ({"user": "bob", "command": None, "program": None}, ["bob", "ann"]),
        ({"user": "bob", "start_ticks": None}, ["bob", "ann"]),
    ],
)
def test_what_is_not_surely_an_intruder_is_never_ended(lab, protect, process, notified):
    lab.add("a", 2, shared_login=True)
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, process)
    rounds = protect(kill=True, strict=True)
    assert signals_within_an_hour(rounds) == []
    notices = rounds.notices("trespass")
    assert list(dict.fromkeys(notice.user for notice in notices)) == notified
    assert all(notice.admins for notice in notices if notice.user == "ann")


@pytest.mark.parametrize(
    ("process", "account", "terminals"),
    [
        ({"user": "me"}, "me", "me"),
        ({"container": True}, "root", "bob"),
        ({"user": "has-uid-1000", "container": True}, "has-uid-1000", "bob"),
    ],
)
def test_a_marked_process_is_its_holders_on_a_shared_login_or_in_a_container(
    lab, protect, process, account, terminals
):
    lab.add("a", 2, shared_login=True)
    lab.book(1, "9h", on="a/0")
    set_processes(lab, 0, process | {"holder": "bob"})
    rounds = protect(kill=True)
    assert [rounds.after("5m") for _ in range(3)] == [[], [], [("TERM", 100)]]
    warning = rounds.notices()[0]
    assert (rounds.cases[0].account, warning.user, warning.account) == (account, "bob", terminals)


@pytest.mark.parametrize("strict", [False, True])
def test_unbooked_use_counts_only_in_strict_mode_and_outside_maintenance(lab, protect, strict):
    lab.calendar.maintenance.create("root", lab.calendar.nodes.hardware("root", ["a/1"]))
    set_processes(lab, 0, "bob")
    set_processes(lab, 1, {"user": "root", "pid": 7})
    rounds = protect(kill=True, strict=strict)
    assert set(signals_within_an_hour(rounds)) == ({("TERM", 100)} if strict else set())
    assert {subject for _, subject in rounds.actions()} == ({"node:a"} if strict else set())


def test_an_intruder_who_books_the_gpu_in_time_is_left_alone(lab, protect):
    set_processes(lab, 0, "bob")
    rounds = protect(kill=True, strict=True)
    rounds.after()
    rounds.after("1m")
    lab.book(1, "9h", on="a/0", user="bob")
    assert signals_within_an_hour(rounds) == []


def test_a_slice_is_protected_from_its_own_processes_only(lab, protect):
    lab.split("a", 0, 2)
    lab.book(1, "9h", on="a/0:0")
    set_processes(lab, 0, "bob")
    set_processes(lab, "0:1", "bob")
    rounds = protect(kill=True)
    assert signals_within_an_hour(rounds) == []
    set_processes(lab, "0:0", "bob")
    assert ("TERM", 100) in signals_within_an_hour(rounds)


def test_each_step_can_be_switched_off(lab, make_rounds):
    lab.book(1, "2h", on="a/0")
    lab.book(1, "2h", on="a/1")
    lab.book(1, "1h", on="a/0", after="2h")
    set_processes(lab, 0, "bob")
    steps = dict.fromkeys(["warn", "warn_ahead", "warn_idle", "warn_failed"], False)
    rounds = make_rounds(lab, protect=steps, notices={"reminders": False})
    signals_within_an_hour(rounds)
    signals_within_an_hour(rounds)
    lab.change_gpu("a", 0, error="GPU is lost")
    signals_within_an_hour(rounds)
    assert rounds.notices() == rounds.actions() == []


def test_whoever_is_on_a_gpu_is_warned_once_before_another_booking_starts(lab, protect):
    lab.book(2, after="1h", user="ann")
    set_processes(lab, 0, "bob", "ann")
    set_processes(lab, 1, {"user": None, "pid": 7})
    rounds = protect()
    rounds.after("44m")
    assert rounds.notices() == []
    rounds.after("2m")
    rounds.after("2m")
    assert [(n.user, n.admins, n.node_id) for n in rounds.notices("ahead")] == [
        ("bob", False, "a"),
        ("ann", True, None),
    ]


def test_reminders_come_once_before_the_start_and_before_each_end(lab, make_rounds):
    booking = lab.book(1, "1h", after="1h", title="thesis")
    lab.book(1, "10m", user="bob")
    rounds = make_rounds(lab)
    for _ in range(22):
        rounds.after("5m")
    rounds = make_rounds(lab)
    lab.calendar.bookings.update("ann", booking.id, BookingChange(extend_by=parse_duration("1h")))
    signals_within_an_hour(rounds)
    titles = [notice.title.partition(" at ")[0] for notice in rounds.notices("reminder")]
    assert titles == [f"Your booking 1 (thesis) {verb}" for verb in ("starts", "ends", "ends")]


@pytest.mark.parametrize("release", [False, True])
def test_an_idle_booking_is_warned_and_if_switched_on_released(lab, protect, release):
    booking = lab.book(2, "9h")
    set_processes(lab, 0, {"user": "gdm", "command": "Xorg", "program": "Xorg"})
    lab.change_gpu("a", 1, utilization_pct=100)
    rounds = protect(release_idle=release)
    rounds.after()
    rounds.after("59m")
    assert rounds.notices() == []
    rounds.after("1m")
    (warning,) = rounds.notices()
    assert ("it is released at" in warning.text) == release
    rounds.after("29m")
    assert lab.reread(booking).state == "active"
    rounds.after("1m")
    assert lab.reread(booking).state == ("ended" if release else "active")
    assert [action for action, _ in rounds.actions()] == ["warn", "release"][: 1 + release]
    assert len(rounds.notices()) == 1 + release


@pytest.mark.parametrize(
    "fields",
    [
        {"processes": (DeviceProcess(pid=1, user="ann"),), "utilization_pct": 0},
        {"processes": (DeviceProcess(pid=1, user="bob"),)},
        {"processes": None},
        {"memory_used_mib": 30_000},
        {"error": "GPU is lost"},
    ],
)
def test_a_booking_is_not_idle_if_one_gpu_may_be_in_use_now_and_then(lab, protect, fields):
    booking, empty = lab.book(2, "9h"), lab.readings["a"]
    rounds = protect(release_idle=True)
    for _ in range(3):
        rounds.after("1m")
        rounds.after("70m")
        lab.change_gpu("a", 1, **fields)
        rounds.after("40m")
        lab.readings["a"] = empty
    assert lab.reread(booking).state == "active"


def fail_gpu(lab, rounds, number=0, node="a"):
    lab.change_gpu(node, number, error="GPU requires reset")
    rounds.after()
    rounds.after("5m")


def test_the_holders_of_a_failed_gpu_are_told_once_and_a_brief_fault_is_passed_over(lab, protect):
    lab.book(1, "9h", on="a/0")
    later = lab.book(1, on="a/0", after="2d", user="bob")
    rounds, healthy = protect(), lab.readings["a"]
    for _ in range(2):
        lab.change_gpu("a", 0, error="Unknown Error")
        rounds.after("4m")
        lab.readings["a"] = healthy
        rounds.after("4m")
    assert rounds.notices() == []
    fail_gpu(lab, rounds)
    signals_within_an_hour(rounds)
    assert [notice.user for notice in rounds.notices("failure")] == [None, "ann", "bob"]
    assert gpus(lab, later) == "a/0"


def test_future_bookings_move_to_an_equal_gpu_on_the_same_node_or_all_together(lab, protect):
    lab.add("a", 3)
    lab.add("older", 4, model="NVIDIA V100")
    lab.add("b", 3)
    active = lab.book(1, "9h", on="a/0")
    pair, three = lab.book(2, on="a/[0-1]", after="1d"), lab.book(3, on="a", after="2d")
    crowded = lab.book(3, on="a", after="3d")
    lab.book(1, on="b", after="3d", user="bob")
    rounds = protect(move_bookings=True)
    fail_gpu(lab, rounds)
    placed = [gpus(lab, booking) for booking in (active, pair, three, crowded)]
    assert placed == ["a/0", "a/[1-2]", "b/[0-2]", "a/[0-2]"]
    assert (lab.reread(three).start, lab.reread(three).end) == (three.start, three.end)
    assert [action for action, _ in rounds.actions()] == ["report", "move", "move", "report"]
    lab.calendar.bookings.cancel("bob", 5)
    rounds.after("1m")
    assert gpus(lab, crowded) == "b/[0-2]"


def test_a_booking_moves_only_within_its_holders_grants(lab, protect):
    lab.add("b", 2)
    booking = lab.book(2, on="a", after="1d")
    lab.rule(Grant(name="only-a", hardware=Hardware(nodes=("a",))))
    fail_gpu(lab, protect(move_bookings=True))
    assert gpus(lab, booking) == "a/[0-1]"


@pytest.mark.parametrize("left", [(), (Device(id="a/0", index=0, vendor="nvidia", error="lost"),)])
def test_a_gpu_that_has_vanished_has_failed(lab, protect, left):
    booking = lab.book(1, on="a/0", after="1d")
    lab.change("a", devices=(*left, lab.readings["a"].devices[1]))
    signals_within_an_hour(protect(move_bookings=True))
    assert gpus(lab, booking) == "a/1"


def test_a_node_that_cannot_be_read_is_reported_and_keeps_its_bookings(lab, protect):
    lab.add("b", 2)
    booking = lab.book(1, on="a/0", after="1d")
    lab.unplug("a")
    signals_within_an_hour(rounds := protect(move_bookings=True))
    (notice,) = rounds.notices()
    assert (notice.admins, notice.text, gpus(lab, booking)) == (True, "connection refused", "a/0")
