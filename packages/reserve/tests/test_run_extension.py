"""What happens as a run's booking nears its end."""

from dataclasses import replace
from datetime import timedelta

import pytest

from hive.reserve.cli.runs.guard import BookingGuard
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Limit
from hive.reserve.domain.runs import BookedRun, RunRank

MINUTE = timedelta(minutes=1)


@pytest.fixture
def make_guard(lab):
    lab.add("a", 1)
    booking = lab.book(1, "1h")

    def make_guard(**options):
        options = {"warning": 5 * MINUTE, "extension": 30 * MINUTE} | options
        ranks = (RunRank(rank=0, node_id="a"),)
        run = BookedRun(id="1", ranks=ranks, timer_end=booking.end, **options)
        return BookingGuard(lab.calendar, booking, run)

    return make_guard


def minutes_left(lab, guard, after):
    lab.wait(after)
    guard.refresh()
    return guard.time_left / MINUTE


def test_a_booking_is_extended_only_near_its_end(lab, make_guard, capsys):
    guard = make_guard()
    assert minutes_left(lab, guard, "54m") == 6
    assert capsys.readouterr().err == ""
    assert minutes_left(lab, guard, "1m") == 35
    assert "is extended until" in capsys.readouterr().err


def test_a_booking_is_extended_up_to_the_next_booking_and_then_warned_once(lab, make_guard, capsys):
    guard = make_guard()
    lab.book(1, user="bob", start=lab.now + 80 * MINUTE)
    assert 23 < minutes_left(lab, guard, "55m") <= 25
    guard.record(replace(guard.run, timer_end=guard.end))
    assert minutes_left(lab, guard, "21m") > minutes_left(lab, guard, "1m")
    (warning,) = capsys.readouterr().err.split("Warning: ")[1:]
    assert "SIGTERM" in warning
    assert "bob" in warning


def test_a_rule_that_forbids_more_is_named(lab, make_guard, capsys):
    lab.calendar.rules.save("ann", Limit(name="an-hour", max_duration=60 * MINUTE))
    assert minutes_left(lab, make_guard(), "56m") == 4
    assert "an-hour" in capsys.readouterr().err


def test_a_booking_is_extended_once_the_next_one_is_cancelled(lab, make_guard):
    guard = make_guard()
    next_booking = lab.book(1, user="bob", start=lab.now + 60 * MINUTE)
    assert minutes_left(lab, guard, "56m") == 4
    lab.calendar.bookings.cancel("bob", next_booking.id)
    assert minutes_left(lab, guard, "1m") == 33


def test_without_extensions_the_holders_own_changes_still_count(lab, make_guard, capsys):
    guard = make_guard(extension=None)
    assert minutes_left(lab, guard, "56m") == 4
    assert "hive reserve extend 1" in capsys.readouterr().err
    lab.calendar.bookings.update("ann", 1, BookingChange(extend_by=60 * MINUTE))
    assert minutes_left(lab, guard, "1m") == 63


def test_a_shell_is_extended_only_while_something_uses_its_gpus(lab, make_guard, capsys):
    guard = make_guard(only_in_use=True)
    assert minutes_left(lab, guard, "56m") == 4
    assert "Nothing is using its GPUs" in capsys.readouterr().err
    lab.start_process("a", 0, user="me")
    assert minutes_left(lab, guard, "1m") == 33


def test_a_booking_is_not_extended_again_for_a_node_that_never_took_the_last_extension(
    lab, make_guard
):
    guard = make_guard()
    assert minutes_left(lab, guard, "56m") == 34
    assert minutes_left(lab, guard, "30m") == 4
    guard.record(replace(guard.run, timer_end=guard.end))
    assert minutes_left(lab, guard, "1m") == 33
