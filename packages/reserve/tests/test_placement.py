"""Which GPUs a booking gets, and what a refusal says."""

import pytest

from hive.core import InputError, format_time


def refusal(lab, count, **options):
    return str(lab.refusal(count, **options))


def test_a_booking_is_on_one_node_and_all_or_nothing(lab):
    lab.add("a", 4)
    lab.add("b", 4)
    assert [lab.place(3), lab.place(3)] == ["a/[0-2]", "b/[0-2]"]
    assert "No node has 2 free GPUs" in refusal(lab, 2)
    assert [lab.place(1), lab.place(1)] == ["a/3", "b/3"]


def test_a_partly_used_node_is_filled_before_a_free_one_is_broken_into(lab):
    lab.add("small", 2)
    lab.add("big", 8)
    lab.book(4, on="big")
    assert lab.place(1) == "big/4"
    assert lab.place(2) == "small/[0-1]"


def test_the_tightest_fit_wins(lab):
    lab.add("big", 8)
    lab.add("small", 4)
    assert lab.place(2) == "small/[0-1]"


def test_the_preferred_node_wins_while_it_has_room(lab):
    lab.add("a", 2)
    lab.add("here", 4)
    assert lab.place(2, prefer_node="here") == "here/[0-1]"
    lab.book(1, on="here")
    assert lab.place(2, prefer_node="here") == "a/[0-1]"


def test_on_and_except_narrow_the_choice(lab):
    lab.add("a", 4)
    lab.add("b", 4, labels=["fast"])
    assert lab.place(1, on="@fast") == "b/0"
    assert lab.place(2, on="a/[1,3]") == "a/[1,3]"
    assert lab.place(1, exclude="a") == "b/1"
    with pytest.raises(InputError, match="a has no device 9"):
        lab.book(1, on="a/9")


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (lambda lab: lab.change_gpu("a", 0, error="needs a reset"), "broken (needs a reset)"),
        (lambda lab: lab.change_gpu("a", 0, processes=None), "in an unknown state"),
        (lambda lab: lab.start_process("a", 0, user="bob"), "in use by bob"),
        (lambda lab: lab.start_process("a", 0), "in use by an unknown user"),
        (lambda lab: lab.start_process("a", 0, user="me", container=True), "in use by an"),
        (lambda lab: lab.change_gpu("a", 0, memory_used_mib=22_000), "in use by an unknown"),
    ],
)
def test_a_gpu_that_is_broken_unread_or_busy_is_avoided(lab, trouble, reason):
    lab.add("a", 2)
    trouble(lab)
    assert f"a/0 {reason}" in refusal(lab, 2)
    assert lab.place(1) == "a/1"


def test_a_gpu_with_only_my_own_processes_is_booked_last(lab):
    lab.add("a", 2)
    lab.start_process("a", 0, user="me")
    assert [lab.place(1), lab.place(1)] == ["a/1", "a/0"]


def test_processes_of_a_shared_login_are_not_mine(lab):
    lab.add("a", 1, shared_login=True)
    lab.start_process("a", 0, user="me")
    assert "an unknown user" in refusal(lab, 1)


def test_a_display_server_or_mere_load_does_not_make_a_gpu_busy(lab):
    lab.add("a", 2)
    lab.start_process("a", 0, user="root", command="/usr/lib/xorg/Xorg -core :0")
    lab.change_gpu("a", 1, utilization_pct=100)
    assert lab.place(2) == "a/[0-1]"


def test_a_refusal_says_who_holds_what_until_when(lab):
    lab.add("a", 4)
    late, early = lab.book(2, "30h", user="bob"), lab.book(1, "2h", user="cy")
    assert refusal(lab, 2).splitlines()[0] == (
        f"No node has 2 free GPUs: a/2 held by cy until {format_time(early.end)} (booking 2); "
        f"a/[0-1] held by bob until {format_time(late.end)} (booking 1)."
    )


def test_a_refusal_stays_short_in_a_large_lab(lab):
    lab.add("a", 16)
    for _ in range(16):
        lab.book(1)
    assert "and 10 more" in refusal(lab, 1)


def test_asking_for_more_than_any_node_has_says_so(lab):
    lab.add("a", 4)
    assert "the most is 4" in refusal(lab, 1000)


def test_with_no_gpu_the_refusal_says_how_to_get_some(lab):
    lab.add("laptop", 0)
    message = refusal(lab, 1)
    assert "`hive nodes add`" in message
    assert "`hive cluster up`" in message


def test_a_dead_node_is_not_free_and_does_not_hide_the_rest(lab):
    lab.add("a", 1)
    lab.add("b", 1)
    lab.states()
    lab.unplug("a")
    assert lab.states() == {"a/0": "unknown", "b/0": "free"}
    assert lab.place(1, on="a/0,b/0") == "b/0"
    assert "a could not be read (connection refused)" in refusal(lab, 1)


def test_simulated_gpus_are_picked_when_there_is_no_real_one(lab):
    lab.add("laptop", 0)
    lab.add_sandbox()
    assert lab.place(2) == "sandbox-0/[0-1]"


@pytest.mark.parametrize("selection", [{}, {"on": "all"}, {"on": "real,all"}, {"exclude": "real"}])
def test_simulated_gpus_do_not_stand_in_for_real_ones(lab, selection):
    lab.add("real", 1)
    lab.add_sandbox()
    lab.book(1)
    assert "--on 'sandbox-[0-1]'" in refusal(lab, 1, **selection)


@pytest.mark.parametrize("on", ["sandbox-0", "@sandbox", "sandbox-0/0", "all,sandbox-0"])
def test_simulated_gpus_are_picked_by_name(lab, on):
    lab.add("real", 1)
    lab.add_sandbox()
    assert lab.place(1, on="real,@sandbox") == "real/0"
    assert lab.place(1, on=on) == "sandbox-0/0"


def test_an_unreachable_node_still_counts_as_having_its_real_gpus(lab):
    lab.add("real", 1)
    lab.add_sandbox()
    refusal(lab, 2)
    lab.unplug("real")
    assert "real could not be read" in refusal(lab, 1)
    del lab.readings["real"]
    assert lab.place(1) == "sandbox-0/0"


def test_a_mig_slice_is_booked_by_name_or_when_there_is_no_whole_gpu(lab):
    lab.add("a", 1)
    lab.add("mig", 1)
    lab.split("mig", 0, 3)
    assert lab.place(1) == "a/0"
    assert "--on mig/0:0" in refusal(lab, 1)
    assert lab.place(1, on="mig/0:1") == "mig/0:1"
    assert lab.place(2, on="mig") == "mig/[0:0,0:2]"
    assert "split into MIG slices" in refusal(lab, 1, on="mig/0")


def test_a_booked_gpu_keeps_the_slices_that_it_is_split_into(lab):
    lab.add("a", 1)
    lab.book(1, user="bob")
    lab.split("a", 0, 2)
    assert "a/[0:0,0:1] held by bob" in refusal(lab, 1)


def test_a_booked_slice_keeps_the_gpu_that_it_is_merged_into(lab):
    lab.add("a", 1)
    lab.split("a", 0, 2)
    lab.book(1, user="bob")
    lab.add("a", 1)
    assert "a/0 held by bob" in refusal(lab, 1)


def test_a_machine_under_two_names_has_its_gpus_once(lab):
    lab.add("a", 1)
    lab.add("alias", 0)
    lab.change("alias", devices=lab.readings["a"].devices)
    lab.book(1)
    assert "held by ann" in refusal(lab, 1, on="alias")
    assert lab.states() == {"a/0": "booked"}
