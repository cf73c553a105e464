"""Booking several nodes, a GPU model or a later window, and waiting for or changing a booking."""

from datetime import timedelta

import pytest

from hive.core import HiveError, InputError, RefusedError, format_time
from hive.reserve import NoRoomError
from hive.reserve.client.wait import wait_for
from hive.reserve.domain.bookings import remaining
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.requests import BookingChange

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def four_gpus(lab):
    lab.add("a", 4)


def held(booking):
    return fold_gpus(hold.gpu for hold in remaining(booking))


def change(lab, booking, **fields):
    return lab.calendar.bookings.update("ann", booking.id, BookingChange(**fields))


def wait(lab, request, meanwhile=lambda: None):
    def sleep(seconds):
        lab.wait(timedelta(seconds=seconds))
        meanwhile()

    return wait_for(lab.calendar, "ann", request, sleep=sleep)


def test_several_nodes_are_booked_together_and_of_one_model(lab):
    lab.add("t4", 2, model="Tesla T4")
    lab.add("b", 4)
    assert lab.place(2, nodes=2) == "a/[0-1],b/[0-1]"
    assert "No 2 nodes have 3 free GPUs each" in str(lab.refusal(3, nodes=2))
    assert "only 2 do" in str(lab.refusal(3, nodes=3))
    assert lab.place(2, nodes=3) == "a/[2-3],b/[2-3],t4/[0-1]"


def test_a_model_is_matched_by_whole_numbers_and_memory_as_it_is_sold(lab):
    for name, model, mib in [("a10", "NVIDIA A10", 23028), ("rtx", "GeForce RTX 4090", 24564)]:
        lab.add(name, 1, model=model)
        lab.change_gpu(name, 0, memory_total_mib=mib)
    assert "There is GeForce RTX 4090 (24 GiB), NVIDIA A10" in str(lab.refusal(1, model="h100"))
    assert "No GPU with 32 GiB" in str(lab.refusal(1, min_memory_mib=32 * 1024))
    assert lab.place(1, model="rtx4090") == "rtx/0"
    assert lab.place(1, min_memory_mib=24 * 1024) == "a10/0"
    assert "a10/0 held by ann" in str(lab.refusal(1, model="A10"))
    assert "No GPU of the model" in str(lab.refusal(1, model="(["))


def test_exact_gpus_are_booked_all_or_none(lab):
    lab.add("b", 2)
    assert lab.place(None, on="a/[1,3],b") == "a/[1,3],b/[0-1]"
    assert "a/1 held by ann" in str(lab.refusal(None, on="a/[0-1]"))
    lab.add("new", 1)
    lab.unplug("new")
    assert "new could not be read" in str(lab.refusal(None, on="a/0,new/0"))


def test_a_future_booking_avoids_broken_gpus_but_not_busy_or_unread_ones(lab):
    lab.change_gpu("a", 0, error="needs a reset")
    lab.start_process("a", 1, user="bob")
    assert "in use by bob" in str(lab.refusal(3, after="1m"))
    assert lab.place(3, after="1d") == "a/[1-3]"
    lab.add("b", 1)
    lab.states()
    lab.unplug("b")
    assert lab.place(1, on="b", after="1d") == "b/0"


def test_a_start_in_the_past_is_refused_unless_it_is_just_now(lab):
    assert lab.book(1, start=lab.now - timedelta(seconds=50)).start == lab.now
    with pytest.raises(InputError, match="in the past"):
        lab.book(1, start=lab.now - HOUR)
    with pytest.raises(InputError, match="in the past"):
        lab.book(1, None, end=lab.now - HOUR)
    with pytest.raises(InputError, match="with a zone"):
        lab.book(1, start=lab.now.replace(tzinfo=None))


def test_a_refusal_names_the_window_that_earliest_then_books(lab):
    lab.book(2, "2h", user="bob")
    lab.book(4, "20d", user="cy", after="3h")
    refusal, free = lab.refusal(3, "2h"), lab.later("20d3h")
    assert f"It would fit from {format_time(free)}" in refusal.remedy
    assert lab.book(3, "2h", earliest=True).start == refusal.fits_at == free
    assert lab.book(3, "1h", earliest=True).start == lab.later("2h")


def test_the_earliest_window_does_not_count_on_unbooked_work_ending(lab):
    booking = lab.book(3, user="bob")
    for number in range(4):
        lab.start_process("a", number, user="bob")
    refusal = lab.refusal(4, earliest=True)
    assert (type(refusal), refusal.fits_at) == (NoRoomError, None)
    assert lab.book(3, earliest=True).start == booking.end


def test_a_booking_cannot_outlast_its_node(lab):
    lab.add("a", 4, expires_at=lab.later("2h"))
    refusal = lab.refusal(1, "3h", earliest=True)
    assert type(refusal) is RefusedError
    assert f"expires at {format_time(lab.later('2h'))}" in refusal.message
    booking = lab.book(1, "2h")
    with pytest.raises(RefusedError, match="expires"):
        change(lab, booking, extend_by=HOUR)


def test_the_overview_says_when_each_gpu_is_next_free_and_for_how_long(lab):
    for after in (None, "1h", "5h"):
        lab.book(1, on="a/0", after=after)
    lab.book(1, on="a/1", after="3h")
    first, second = lab.calendar.nodes.overview("ann", on=["a/[0-1]"]).gpus
    assert (first.free_at, first.free_until) == (lab.later("2h"), lab.later("5h"))
    assert (second.status, second.free_at, second.free_until) == ("free", None, lab.later("3h"))


def test_an_extension_stops_at_the_next_booking_and_says_where(lab):
    booking = lab.book(2)
    lab.book(4, user="bob", after="3h")
    lab.start_process("a", 0, user="docker")
    with pytest.raises(RefusedError, match=r"a/\[0-1\] held by bob from") as caught:
        change(lab, booking, extend_by=3 * HOUR)
    assert caught.value.remedy == f"It can last until {format_time(lab.later('3h'))}."
    assert change(lab, booking, extend_by=2 * HOUR).end == lab.later("3h")
    assert change(lab, booking, duration=HOUR, title="less").end == lab.later("1h")
    assert (lab.reread(booking).end, lab.reread(booking).title) == (lab.later("1h"), "less")


def test_only_an_upcoming_booking_moves_and_it_is_not_in_its_own_way(lab):
    booking = lab.book(4, "4h", after="1h")
    assert change(lab, booking, start=lab.later("2h")).end == lab.later("6h")
    lab.start_process("a", 3, user="bob")
    with pytest.raises(RefusedError, match="a/3 in use by bob"):
        change(lab, booking, start=lab.now)
    lab.wait("3h")
    with pytest.raises(InputError, match="has started"):
        change(lab, booking, start=lab.later("1h"))
    lab.wait("3h")
    with pytest.raises(InputError, match="already ended"):
        change(lab, booking, extend_by=HOUR)


def test_a_booking_moves_to_other_gpus_or_stays_as_it_was(lab):
    lab.add("b", 2)
    booking = lab.book(2, on="a", after="1h", title="kept")
    with pytest.raises(RefusedError):
        lab.calendar.bookings.rebook("ann", booking.id, lab.request(3, on="b"))
    assert lab.reread(booking) == booking
    moved = lab.calendar.bookings.rebook("ann", booking.id, lab.request(2, on="b", after="1h"))
    assert (lab.reread(booking), held(moved), moved.title) == (moved, "b/[0-1]", "kept")


def test_part_of_a_booking_is_released_and_stays_so_when_the_rest_is_extended(lab):
    booking = lab.book(4, "2h")
    lab.wait("1h")
    assert held(lab.calendar.bookings.release("ann", booking.id, on=["a/1"])) == "a/[0,2-3]"
    assert held(lab.calendar.bookings.release("ann", booking.id, count=1)) == "a/[0,2]"
    for wrong in ({"on": ["a/[0-1]"]}, {"count": 3}):
        with pytest.raises(InputError, match=r"a/\[0,2\]"):
            lab.calendar.bookings.release("ann", booking.id, **wrong)
    assert lab.place(2, user="bob") == "a/[1,3]"
    ends = [hold.end for hold in change(lab, booking, extend_by=HOUR).holds]
    assert ends == [lab.later("2h"), lab.now] * 2


def test_bookings_are_listed_by_period(lab):
    start = lab.now
    for after in (None, "2h", "4h"):
        lab.book(1, after=after)
    lab.wait("1d")
    bookings = lab.calendar.bookings.list("ann", start=start + HOUR, end=start + 4 * HOUR)
    assert [booking.id for booking in bookings] == [2]


def test_waiting_holds_the_window_and_ends_when_it_starts(lab):
    before = lab.book(4, "5m", user="bob")

    def nobody_overtakes():
        assert lab.refusal(1, user="cy").fits_at == before.end + HOUR

    booking = wait(lab, lab.request(4), nobody_overtakes)
    assert (booking.state, booking.start, lab.now) == ("active", before.end, before.end)


def test_waiting_takes_gpus_that_are_given_back_or_fall_idle(lab):
    other = lab.book(4, "9h", user="bob")
    booking = wait(lab, lab.request(2), lambda: lab.calendar.bookings.release("bob", other.id))
    assert (booking.start, booking.end) == (lab.now, lab.later("1h"))
    lab.start_process("a", 3, user="bob")
    booking = wait(lab, lab.request(None, on="a/3"), lambda: lab.add("a", 4))
    assert (booking.state, held(booking)) == ("active", "a/3")


def test_a_wait_that_ends_sooner_keeps_a_new_title(lab):
    other = lab.book(4, "9h", user="bob")

    def retitle():
        lab.calendar.bookings.update("ann", other.id + 1, BookingChange(title="new"))
        lab.calendar.bookings.release("bob", other.id)

    booking = wait(lab, lab.request(2, title="old"), retitle)
    assert (booking.title, booking.start) == ("new", lab.now)
    assert booking.start < other.end


@pytest.mark.parametrize("how", ["extend", "move", "release"])
def test_waiting_leaves_a_booking_as_it_was_changed_meanwhile(lab, how):
    other, changed = lab.book(4, "1m", user="bob"), []
    edit = {
        "extend": lambda id_: lab.calendar.bookings.update(
            "ann", id_, BookingChange(extend_by=HOUR)
        ),
        "move": lambda id_: lab.calendar.bookings.update(
            "ann", id_, BookingChange(start=lab.later("2m"))
        ),
        "release": lambda id_: lab.calendar.bookings.release("ann", id_, count=1),
    }[how]

    def meanwhile():
        if not changed:
            changed.append(edit(other.id + 1))
            lab.calendar.bookings.release("bob", other.id)

    assert wait(lab, lab.request(2), meanwhile).holds == changed[0].holds


def test_a_change_made_while_the_nodes_are_read_is_not_undone(lab):
    placed = lab.book(2, after="1h")
    change(lab, placed, extend_by=HOUR)
    with pytest.raises(RefusedError, match="changed meanwhile"):
        lab.calendar.bookings.rebook("ann", placed.id, lab.request(2), placed=placed)


@pytest.mark.parametrize("obstacle", ["booking", "process"])
def test_waiting_outlasts_an_outage_of_the_calendar(lab, monkeypatch, caplog, obstacle):
    def unreachable(*, write):
        raise HiveError("Cannot use the calendar.")

    def meanwhile():
        lab.add("a", 4)
        monkeypatch.setattr(lab.database, "transaction", next(outage, working))

    working, outage = lab.database.transaction, iter([unreachable] * 2)
    if obstacle == "booking":
        lab.book(4, "1m", user="bob")
    else:
        lab.start_process("a", 0, user="bob")
    assert wait(lab, lab.request(4), meanwhile).state == "active"
    assert "Still waiting" in caplog.text


def test_moving_to_the_same_start_for_longer_is_an_extension(lab):
    booking = lab.book(4, after="1h")
    lab.change_gpu("a", 0, error="fell off the bus")
    assert change(lab, booking, start=booking.start, duration=2 * HOUR).end == booking.end + HOUR


def test_an_interrupted_wait_cancels_its_booking_and_a_hopeless_one_never_begins(lab):
    def interrupt():
        raise KeyboardInterrupt

    lab.book(4, user="bob")
    with pytest.raises(KeyboardInterrupt):
        wait(lab, lab.request(1), interrupt)
    assert lab.calendar.bookings.list("ann") == []
    with pytest.raises(RefusedError, match="the most is 4"):
        wait(lab, lab.request(5), interrupt)
