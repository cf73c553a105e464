"""The life of a booking: ending, cancelling, leases, and following GPUs that change."""

from datetime import timedelta

import pytest
from pydantic import TypeAdapter

from hive.core import InputError, RefusedError
from hive.reserve import Grant, User
from hive.reserve.domain.bookings import LEASE
from hive.reserve.domain.requests import BookingRequest, Overview


@pytest.fixture(autouse=True)
def two_gpus(lab):
    lab.add("a", 2)


def test_a_gpu_is_free_at_the_very_moment_its_booking_ends(lab):
    booking = lab.book(2, "1h")
    lab.wait(timedelta(hours=1) - timedelta.resolution)
    assert lab.reread(booking).state == "active"
    with pytest.raises(RefusedError):
        lab.book(1)
    lab.wait(timedelta.resolution)
    assert lab.reread(booking).state == "ended"
    assert lab.book(2).start == booking.end


@pytest.mark.parametrize(("action", "state"), [("cancel", "cancelled"), ("release", "ended")])
def test_giving_back_frees_the_gpus_and_keeps_the_time_used(lab, action, state):
    booking = lab.book(2, "4h")
    lab.wait("1h")
    getattr(lab.calendar.bookings, action)("ann", booking.id)
    lab.book(2, user="bob")
    lab.wait("1m")
    getattr(lab.calendar.bookings, action)("ann", booking.id)
    after = lab.reread(booking)
    assert (after.state, after.end - after.start) == (state, timedelta(hours=1))


def test_releasing_before_any_time_has_passed_cancels(lab):
    assert lab.calendar.bookings.release("ann", lab.book(2).id).state == "cancelled"
    assert lab.place(2) == "a/[0-1]"


def test_an_ended_booking_cannot_be_cancelled(lab):
    booking = lab.book(1)
    lab.wait("2h")
    with pytest.raises(InputError, match="already ended"):
        lab.calendar.bookings.cancel("ann", booking.id)


@pytest.mark.parametrize("action", ["cancel", "release", "renew"])
def test_only_its_holder_changes_a_booking(lab, action):
    booking = lab.book(1)
    with pytest.raises(RefusedError, match="is ann's"):
        getattr(lab.calendar.bookings, action)("bob", booking.id)
    assert lab.reread(booking) == booking


@pytest.mark.parametrize("number", [0, 7, -1, 10**25])
def test_an_unknown_booking_is_bad_input(lab, number):
    with pytest.raises(InputError, match=f"no booking {number}"):
        lab.calendar.bookings.cancel("ann", number)


def test_a_list_has_my_live_bookings_unless_asked_for_more(lab):
    lab.book(1, "1m")
    lab.wait("1h")
    lab.book(1)
    lab.book(1, user="bob")

    def listed(**options):
        return [booking.id for booking in lab.calendar.bookings.list("ann", **options)]

    assert listed() == [2]
    assert listed(past=True) == [1, 2]
    assert listed(everyone=True) == [2, 3]


def test_a_leased_booking_lasts_while_it_is_renewed_and_then_lapses(lab):
    booking = lab.book(2, "4h", leased=True)
    for _ in range(20):
        lab.wait("1m")
        lease_end = lab.calendar.bookings.renew("ann", booking.id).lease_end
        assert set(lab.states().values()) == {"booked"}
    lab.wait(LEASE)
    assert lab.calendar.bookings.list("ann") == []
    assert (lab.reread(booking).state, lab.reread(booking).end) == ("ended", lease_end)
    lab.book(2, user="bob")
    assert lab.calendar.bookings.renew("ann", booking.id).state == "ended"


def test_a_lease_survives_a_laptops_sleep_if_nobody_looked(lab):
    booking = lab.book(2, "4h", leased=True)
    lab.wait("1h")
    assert lab.calendar.bookings.renew("ann", booking.id).state == "active"


def test_a_booking_follows_its_gpu_through_a_renumbering_and_a_renaming(lab):
    lab.add("old", 2, id="i-123")
    booking = lab.book(1, on="old/0")
    first, second = (device.id for device in lab.readings.pop("old").devices)
    lab.add("new", 2, id="i-123")
    lab.change_gpu("new", 0, id=second)
    lab.change_gpu("new", 1, id=first)
    assert lab.place(1, on="new") == "new/0"
    assert lab.reread(booking).holds[0].gpu.name == "new/1"


def restart(lab, name, host):
    for number in range(len(lab.readings[name].devices)):
        lab.change_gpu(name, number, id=f"GPU-{host}-{number}")
    states = lab.states()
    lab.calendar.nodes.sync("ann")
    assert lab.states() == states  # A reader had foreseen what the writer did.
    return states


def held(lab, booking):
    return [hold.gpu.id for hold in lab.reread(booking).holds]


def test_bookings_follow_a_cluster_nodes_new_gpus_by_index_and_the_past_stays(lab):
    lab.add("b", 3, cluster="train")
    past, active = lab.book(1, "10m", on="b/0"), lab.book(2, "2h", on="b/[1-2]")
    upcoming = lab.book(1, on="b/2", after="3h", user="bob")
    lab.wait("1h")
    for host in ("other", "b"):  # It may well come back to its first host.
        states = restart(lab, "b", host)
        assert [states[f"b/{number}"] for number in range(3)] == ["free", "booked", "booked"]
        assert held(lab, active) == [f"GPU-{host}-1", f"GPU-{host}-2"]
        assert (held(lab, upcoming), held(lab, past)) == ([f"GPU-{host}-2"], ["GPU-b-0"])
    assert (lab.reread(active).start, lab.reread(active).end) == (active.start, active.end)
    lab.refusal(1, on="b/2", after="2h")


def test_bookings_follow_though_the_node_first_came_up_without_its_gpus(lab):
    lab.add("b", 1, cluster="train")
    booking, devices = lab.book(1, on="b"), lab.readings["b"].devices
    lab.change("b", devices=())
    lab.states()
    lab.change("b", devices=devices)
    restart(lab, "b", "other")
    assert held(lab, booking) == ["GPU-other-0"]


def test_grants_and_maintenance_follow_a_cluster_nodes_new_gpus(lab):
    lab.add("b", 3, cluster="train")
    lab.rule(Grant(name="some", hardware=lab.calendar.nodes.hardware("root", ["a/0,b/[1-2]"])))
    lab.calendar.maintenance.create("root", lab.calendar.nodes.hardware("root", ["b/2"]))
    for host in ("other", "b"):
        restart(lab, "b", host)
        (grant,), (blocked,) = (
            lab.calendar.rules.get("root").grants,
            lab.calendar.maintenance.list("root"),
        )
        assert set(grant.hardware.devices) == {"GPU-a-0", f"GPU-{host}-1", f"GPU-{host}-2"}
        assert blocked.maintenance.hardware.devices == (f"GPU-{host}-2",)
    restart(lab, "b", "third")
    assert lab.place(1, on="b") == "b/1"
    lab.refusal(1, on="b")
    assert (
        lab.calendar.reports.audit("root", subject="grant:some")[-1].detail == "to the new b/[1-2]"
    )


def test_a_card_that_is_put_in_a_machine_of_ones_own_inherits_nothing(lab):
    booking = lab.book(1, on="a/0")
    restart(lab, "a", "other")
    assert held(lab, booking) == ["GPU-a-0"]


def test_removing_a_node_ends_its_bookings_and_keeps_their_history(lab):
    lab.add("b", 1)
    gone, kept = lab.book(2, on="a", user="bob"), lab.book(1, on="b")
    lab.wait("10m")
    lab.calendar.rules.save("ann", User(name="ann", role="admin"))
    lab.calendar.nodes.update("ann", added={}, removed=frozenset({"a"}))
    after = lab.reread(gone)
    assert (after.state, after.end, after.holds[0].gpu.name) == ("ended", lab.now, "a/0")
    assert lab.reread(kept).state == "active"
    assert lab.place(2) == "a/[0-1]", "a node that comes back can be booked again"


def test_absence_from_the_inventory_ends_nothing(lab):
    lab.add("b", 1)
    booking = lab.book(2, on="a")
    del lab.readings["a"]
    assert lab.states() == {"b/0": "free"}
    assert lab.reread(booking).state == "active"


def test_a_gpu_that_falls_off_the_bus_is_listed_once_with_its_holder(lab):
    lab.book(1, user="bob")
    lab.change_gpu("a", 0, id="a/0000:0C:00.0", model=None, error="GPU is lost")
    lost, other = lab.calendar.nodes.overview("ann").gpus
    assert (lost.status, lost.gpu.model, lost.holder.user) == ("broken", "NVIDIA A100", "bob")
    assert other.status == "free"


def test_a_gpu_that_was_taken_out_is_forgotten(lab):
    lab.states()
    lab.add("a", 1)
    lab.states()
    lab.unplug("a")
    assert lab.states() == {"a/0": "unknown"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"count": 0},
        {"count": 1.5},
        {"count": True},
        {"duration": "10ms"},
        {"title": "x" * 201},
        {"title": "a\0b"},
        {"title": "caf\udce9"},
    ],
)
def test_a_wrong_request_is_bad_input(lab, wrong):
    with pytest.raises(InputError):
        lab.book(**{"count": 1} | wrong)


def test_the_services_values_survive_json(lab):
    lab.book(1, title="'); DROP TABLE holds; -- ü")
    request = BookingRequest(count=1, duration=timedelta(hours=1), on=("a",))
    for kind, value in ((Overview, lab.calendar.nodes.overview("ann")), (BookingRequest, request)):
        adapter = TypeAdapter(kind)
        assert adapter.validate_json(adapter.dump_json(value)) == value
