"""A run whose booking loses some of its GPUs, or one of its nodes."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from hive.core import DeviceProcess
from hive.reserve import Grant, User
from hive.reserve.cli.runs.guard import BookingGuard
from hive.reserve.domain.bookings import moved
from hive.reserve.domain.rules import Audience, Hardware
from hive.reserve.domain.runs import BookedRun, RunRank
from hive.reserve.store.database import Database
from hive_testing.processes import eventually, is_alive
from hive_testing.watcher import watcher

HOUR = timedelta(hours=1)


@pytest.fixture
def lab(open_lab, tmp_path):
    """Ann's run is on both GPUs of her booking 1."""
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 2)
    for name in ("ann", "bob"):
        lab.calendar.rules.save("root", User(name=name))
    booking = lab.book(2, "9h")
    run = BookedRun(id="ab", ranks=(RunRank(rank=0, node_id="a"),), timer_end=booking.end)
    lab.calendar.runs.save("ann", 1, run)
    lab.guard = BookingGuard(lab.calendar, booking, run)
    process = DeviceProcess(pid=7, user="ann", command="python", program="python", start_ticks=1)
    for number in range(2):
        lab.change_gpu("a", number, processes=(process,))
    lab.rule(Grant(name="all"))
    lab.wait("1h")
    return lab


def narrow_the_grant(lab, end=None):
    """From `end` on, or else at once, only bob may have a/1."""
    lab.rule(Grant(name="first", hardware=Hardware(devices=("GPU-a-0",))))
    lab.rule(Grant(name="bobs", audience=Audience(users=("bob",))))
    if end:
        lab.rule(Grant(name="all", end=end), cancel=[1])
    else:
        lab.calendar.rules.remove("root", "grant", "all", cancel=[1])


def notices_of(lab, user):
    return [posted.notice for posted in lab.calendar.notices.list(user)]


def test_the_holder_hears_that_the_run_goes_on_in_a_notice_and_once_on_its_terminal(lab, capsys):
    narrow_the_grant(lab)
    (notice,) = notices_of(lab, "ann")
    assert "run:ab goes on when the booking loses a/1 at" in notice.text
    assert "counts as an intruder" in notice.text
    for _ in range(2):
        lab.guard.refresh()
    assert capsys.readouterr().err.count("Booking 1 loses a/1 at") == 1
    assert lab.guard.time_left == 8 * HOUR


def test_a_later_run_is_not_warned_of_a_gpu_that_it_never_had(lab, capsys):
    narrow_the_grant(lab)
    BookingGuard(lab.calendar, lab.calendar.bookings.get("ann", 1), lab.guard.run).refresh()
    assert capsys.readouterr().err == ""


def test_the_holder_hears_when_the_run_ends_if_it_loses_every_gpu(lab):
    lab.rule(Grant(name="all", end=lab.later("2h")), cancel=[1])
    (notice,) = notices_of(lab, "ann")
    assert ("run:ab is ended at" in notice.text, "goes on" in notice.text) == (True, False)


def test_the_holder_is_reminded_once_shortly_before_a_gpu_is_lost(lab, make_rounds):
    narrow_the_grant(lab, lab.later("2h"))
    rounds = make_rounds(lab)
    rounds.after("100m")
    assert len(notices_of(lab, "ann")) == 1
    rounds.after("6m")
    rounds.after("1m")
    _, reminder = notices_of(lab, "ann")
    assert reminder.title.startswith("Your booking 1 loses a/1 at")


@pytest.mark.parametrize("how", ["cut", "given back"])
def test_the_watcher_protects_the_next_holder_of_a_gpu_that_the_run_lost(lab, make_rounds, how):
    if how == "cut":
        narrow_the_grant(lab)
    else:
        lab.calendar.bookings.release("ann", 1, count=1)
    rounds = make_rounds(lab, protect={"kill": True, "tolerance": "1m", "grace": "5m"})
    assert lab.states("bob")["a/1"] == "busy"
    assert "ann" in lab.refusal(1, user="bob", on="a/1").message
    lab.book(1, user="bob", on="a/1", after="1h")
    assert rounds.after("50m") == []
    assert [(n.user, "on a/1" in n.text) for n in rounds.notices("ahead")] == [("ann", True)]
    assert rounds.after("10m") == rounds.after("2m") == []
    assert {notice.user: notice.title for notice in rounds.notices("trespass")} == {
        "ann": "You are using a GPU on a that you have not booked",
        "bob": "ann is using a GPU of bob's on a",
    }
    assert rounds.after("6m") == [("TERM", 7)]


@pytest.fixture
def detached(openssh, hive_home, two_t4s, nvidia_smi, hive, tmp_path):
    """Start a run on box0 and box1 in booking 1, with no client, and return its ranks' pids."""
    config = '[reserve.watch]\ninterval = "0.2s"\n'
    for number in range(2):
        server, uuid = openssh(), f"GPU-0000000{number + 1}"
        (server.bin / "nvidia-smi").write_text(nvidia_smi.read_text().replace("GPU-00000000", uuid))
        (server.bin / "nvidia-smi").chmod(0o755)
        config += server.config(f"box{number}")
    (hive_home / "hive.toml").write_text(config)
    flags = "--nodes", 2, "--for", "1h", "--detach"
    hive("reserve", "run", 1, *flags, "--", "echo $$ >pid$RANK; exec sleep 300")
    files = [tmp_path / f"pid{rank}" for rank in range(2)]
    return [int(eventually(lambda f=file: f.exists() and f.read_text())) for file in files]


@pytest.mark.slow
def test_the_watcher_extends_no_booking_for_a_run_that_loses_a_node_and_ends_every_rank(
    detached, client, reserve, hive_home
):
    # A run is not near its end before half of its booking has passed.
    with closing(Database(hive_home / "state/reserve.db")) as db, db.transaction(write=True) as tx:
        before = tx.bookings.get(1)
        tx.bookings.save(moved(before, before.start - HOUR, before.end))
    reserve("users add root --admin", user="root")
    start = (datetime.now(UTC) + timedelta(minutes=4)).isoformat(timespec="seconds")
    reserve(f"maintenance add --on box1 --at {start} --for 1h --cancel --yes", user="root")
    with watcher():
        eventually(lambda: "Your booking 1 loses a node at" in reserve("notices").out)
        assert (client.booking(1).end, *map(is_alive, detached)) == (before.end, True, True)
        reserve("maintenance add --on box1 --for 1h --cancel --yes", user="root")
        eventually(lambda: not any(map(is_alive, detached)))
        eventually(lambda: client.booking(1).state == "ended")
