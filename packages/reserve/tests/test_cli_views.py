"""How the terminal draws the overview, the list of bookings and the timeline."""

import re
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive.reserve.cli.views.bookings import Schedule, draw_bookings, draw_timeline
from hive.reserve.cli.views.canvas import Viewport
from hive.reserve.cli.views.status import draw_screen, faults
from hive.reserve.domain.availability import Availability, Holder
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.requests import Overview
from hive.reserve.domain.rules import Hardware, Maintenance

NOW = datetime(2030, 5, 1, 10, tzinfo=UTC)  # A Wednesday, at noon in Warsaw.
HOUR = timedelta(hours=1)
VIEWPORT = Viewport(80, 40)


@pytest.fixture(autouse=True, scope="module")
def in_warsaw():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Warsaw")
        time.tzset()
        yield
    time.tzset()


def fleet(nodes, gpus_per_node):
    same = {"model": "NVIDIA A100-SXM4-80GB", "memory_total_mib": 81920}
    return [
        Gpu(id=f"{node}-{i}", node_id=f"n{node}", node=f"gpu{node:03}", index=i, **same)
        for node in range(nodes)
        for i in range(gpus_per_node)
    ]


def idle(gpu, **fields):
    gpu_status = GpuStatus(gpu=gpu, utilization_pct=0, memory_used_mib=0)
    return Availability(**{"sighting": gpu_status, "status": "free"} | fields)


def held(gpu, user, hours=6, users=()):
    gpu_status = GpuStatus(gpu=gpu, utilization_pct=90, memory_used_mib=40960, users=users)
    holder = Holder(booking=1, user=user, start=NOW, end=NOW + HOUR)
    return idle(
        gpu, sighting=gpu_status, status="booked", holder=holder, free_at=NOW + hours * HOUR
    )


def booking(number, user, gpus, start, end, title=None):
    holds = tuple(Hold(gpu=gpu, start=start, end=end) for gpu in gpus)
    return Booking(id=number, user=user, title=title, holds=holds, as_of=NOW, created_at=NOW)


def text_of(lines, viewport):
    assert max(line.cell_len for line in lines) <= viewport.width
    return "\n".join(line.plain.rstrip() for line in lines)


def screen(gpus, viewport=VIEWPORT, bookings=()):
    overview = Overview(gpus=tuple(gpus), unread={}, bookings=tuple(bookings), as_of=NOW)
    return text_of(draw_screen(overview, "ann", viewport), viewport)


def timeline(gpus, bookings, *, start=NOW, end=None, maintenance=(), viewport=VIEWPORT):
    schedule = Schedule(gpus=gpus, bookings=bookings, maintenance=maintenance, start=start, end=end)
    return text_of(draw_timeline(schedule, "ann", viewport), viewport)


def test_a_few_gpus_get_a_row_each_with_holder_and_next_free():
    one, two, three, four = fleet(1, 4)
    gpus = [
        held(one, "ann", users=("ann", "eve")),
        held(two, "bob", hours=21),
        idle(three, free_until=NOW + 240 * HOUR),
        idle(four, sighting=GpuStatus(gpu=four, condition="unknown"), status="unknown"),
    ]
    assert screen(gpus, Viewport(77, 40)).splitlines() == [
        "GPU       MODEL         LOAD     MEMORY  STATE    HOLDER     FREE",
        "gpu000/0  A100-SXM4-8…   90%  40/80 GiB  booked   ann (eve)  at 18:00",
        "gpu000/1  A100-SXM4-8…   90%  40/80 GiB  booked   bob        at Thu 09:00",
        "gpu000/2  A100-SXM4-8…    0%   0/80 GiB  free     -          until 2030-05-11",
        "gpu000/3  A100-SXM4-8…     ?   ?/80 GiB  unknown  -          -",
    ]


def test_more_gpus_get_a_row_for_each_node():
    gpus = [
        held(gpu, "bob", 2 + gpu.index) if gpu.node_id == "n1" else idle(gpu) for gpu in fleet(9, 8)
    ]
    rows = [line.split() for line in screen(gpus).splitlines()]
    assert rows[1][2:] == ["········", "8/8", "0%", "0%", "-", "now"]
    assert rows[2][2:] == ["■■■■■■■■", "0/8", "90%", "50%", "bob", "14:00"]


def test_a_thousand_gpus_all_show_on_one_screen():
    gpus = [held(gpu, "ann") if gpu.index == 0 else idle(gpu) for gpu in fleet(125, 8)]
    text = screen(gpus)
    assert len(text.splitlines()) <= 40
    assert len(re.findall(r"gpu\d+ ◆·······", text)) == 125
    assert text.splitlines()[1].split()[1:4] == ["125", "875/1,000", "7"]


def test_of_too_many_nodes_the_free_ones_are_shown():
    gpus = [idle(gpu) if gpu.node == "gpu987" else held(gpu, "bob") for gpu in fleet(1000, 1)]
    text = screen(gpus, Viewport(80, 10))
    assert "gpu987 ·" in text
    assert f"the {text.count('gpu')} freest of 1,000 nodes" in text


def test_nodes_with_the_same_fault_are_reported_once():
    unread = {f"gpu{number}": "Connection refused." for number in range(1, 200)}
    overview = Overview(gpus=(), unread=unread, bookings=(), as_of=NOW)
    assert faults(overview) == ["gpu[1-199] could not be read: Connection refused."]


@given(st.text(max_size=200))
def test_any_title_or_name_stays_text_within_its_line(text):
    (gpu,) = fleet(1, 1)
    mine = booking(1, text or "x", [gpu], NOW, NOW + 40 * HOUR, title=text)
    for drawn, lines in (
        (screen([held(gpu, text)], bookings=[mine]), 5),
        (timeline([gpu], [mine]), 5),
    ):
        assert len(drawn.split("\n")) == lines
        assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", drawn)


def test_a_list_is_shortened_only_on_a_terminal_that_it_does_not_fit():
    gpus = [replace(gpu, simulated=True) for gpu in fleet(1, 2)]
    bookings = [booking(1, "bob", gpus, NOW + 24 * HOUR, NOW + 240 * HOUR, title="a long title")]
    full = "gpu000/[0-1] (simulated)  2030-05-02 12:00  2030-05-11 12:00  a long title"
    assert draw_bookings(bookings, Viewport(80, 1, clips=False))[1].plain.endswith(full)
    short = text_of(draw_bookings(bookings, VIEWPORT), VIEWPORT)
    assert "*gpu000/[0-1]  Thu 12:00  11 May 12:00  a long title\n* Simulated." in short


def test_a_timeline_has_bookings_and_maintenance_at_their_hours():
    gpus = fleet(4, 2)
    bookings = [
        booking(1, "ann", gpus[:1], NOW - HOUR, NOW + 6 * HOUR),
        booking(2, "bob", gpus[:2], NOW + 12 * HOUR, NOW + 18 * HOUR),
    ]
    block = Maintenance(id=1, hardware=Hardware(nodes=("n1",)), start=NOW + 18 * HOUR, end=None)
    drawn = timeline(
        gpus, bookings, end=NOW + 24 * HOUR, maintenance=[block], viewport=Viewport(50, 40)
    )
    assert drawn.splitlines()[:6] == [
        "              Wed 1       Thu 2",
        "              12    18    0     6",
        "gpu000/0      ann═══······bob━━━······",
        "gpu000/1      ············bob━━━······",
        "gpu001        ············╎·····░░░░░░",
        "gpu[002-003]  ············╎···········",
    ]


@pytest.mark.parametrize(("day", "hours"), [("2030-03-31", 23), ("2030-10-27", 25)])
def test_a_timeline_follows_the_local_clock_across_a_change(day, hours):
    midnight, gpus = datetime.fromisoformat(day).astimezone(UTC), fleet(1, 1)
    monday = booking(1, "bob", gpus, midnight + hours * HOUR, midnight + (hours + 12) * HOUR)
    days, _, lane, *_ = timeline(gpus, [monday], start=midnight).splitlines()
    assert lane.index("bob" + 9 * "━" + "·") == days.index("Mon")


@given(st.integers(0, 999), st.integers(1, 10**8), st.integers(40, 200))
def test_no_booking_is_too_short_to_show_at_any_scale(per_mille, seconds, width):
    gpus, length = fleet(1, 1), timedelta(seconds=seconds)
    start = NOW + length * per_mille / 1000
    brief = booking(1, "bob", gpus, start, start + timedelta(seconds=1))
    drawn = timeline(gpus, [brief], end=NOW + length, viewport=Viewport(width, 40))
    assert re.search("gpu000 .*━", drawn)


def test_a_timeline_of_a_thousand_gpus_shows_the_share_that_is_taken():
    gpus = [replace(gpu, model="H100") if gpu.node < "gpu050" else gpu for gpu in fleet(125, 8)]
    bookings = [
        booking(i, "bob", [gpu], NOW, NOW + (2 if gpu.index % 2 else 4) * HOUR)
        for i, gpu in enumerate(gpus[:400])
    ]
    h100, a100 = timeline(gpus, bookings).splitlines()[2:4]
    assert h100.split()[1].startswith("██▄▄··")
    assert set(a100.split()[1]) == set("·╎")
