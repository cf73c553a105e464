"""The usage page and a node's history give true hours and times in the viewer's zone."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from hive.core import block
from hive.reserve.domain.history import GpuSample, ProcessSample, Sample
from hive.reserve.domain.spans import HOUR, tick
from hive.reserve.store.session import pack
from hive.reserve.store.tables.watcher import samples
from hive.reserve.watcher.monitor import age
from hive_testing.web import press, row

pytestmark = pytest.mark.slow


def cell(page, name, column):
    return row(page, name).locator(f"[data-label='{column}']")


def charted(page, part):
    labels = [bar.get_attribute("aria-label") for bar in page.locator(".column .bar").all()]
    return [float(re.search(rf"{part}: ([\d.]+)", label)[1]) for label in labels]


@pytest.mark.parametrize(
    ("zone", "by_day"), [("Asia/Kolkata", [6.5, 5.5]), ("Europe/Berlin", [10, 2])]
)
def test_tiles_chart_and_table_count_each_hour_once(lab, open_page, make_rounds, zone, by_day):
    lab.book(1, "14h", on="gpu01/0")
    lab.start_process("gpu01", 0, user="ann")
    rounds = make_rounds(lab)
    for hours in (0, *[1] * 12):
        rounds.after(timedelta(hours=hours))
    lab.wait("3h")
    page = open_page("usage", timezone_id=zone)
    expect(page.locator(".tile").first).to_have_text("14GPU-hours booked")
    assert charted(page, "Booked and used") == [0] * 5 + by_day
    expect(cell(page, "ann", "Unwatched")).to_have_text("2")

    lab.wait("43d")
    block(age(rounds.watch))
    page = open_page("usage", timezone_id=zone)
    for period, columns in {"8 weeks": 8, "12 months": 12}.items():
        press(page, period)
        expect(page.locator(".column")).to_have_count(columns)
        expect(page.locator(".tile").first).to_have_text("14GPU-hours booked")
        assert sum(charted(page, "Booked and used")) == 12


def test_a_node_that_nobody_booked_shows_its_cost(lab, open_page, make_rounds):
    lab.add("p5", 8, hourly_price=98)
    rounds = make_rounds(lab)
    rounds.after()
    rounds.after("1h")
    page = open_page("usage")
    expect(page.locator(".tile", has_text="$")).to_contain_text("$98.00")
    press(page, "Node")
    expect(cell(page, "p5", "Free")).to_have_text("8")
    expect(cell(page, "p5", "Idle cost")).to_have_text("$98.00")


def test_a_program_was_last_seen_at_its_last_reading(lab, open_page, make_rounds):
    lab.start_process("gpu01", 0, user="bob", command="python train.py")
    rounds = make_rounds(lab)
    rounds.after("1h7m")
    rounds.after("4h34m")
    lab.change_gpu("gpu01", 0, processes=())
    rounds.after("1m")
    lab.wait("20d")
    block(age(rounds.watch))
    page = open_page("nodes/gpu01")
    press(page, "30 days")
    expect(cell(page, "python", "First seen")).to_have_text("Wed 1 May 13:07")
    expect(cell(page, "python", "Last seen")).to_have_text("Wed 1 May 17:41")


def test_a_sample_without_times_gives_only_its_bounds(lab, open_page):
    """Release 0.1.0 kept no time but the start of the six hours that it merged."""
    gpu = GpuSample(id="GPU-gpu01-0", processes=(ProcessSample(user="bob", program="python"),))
    packed = pack(Sample(at=lab.now, gpus=(gpu,)))
    with lab.database.transaction(write=True) as tx:
        old = {"node_id": "gpu01", "step": 6 * HOUR, "at": tick(lab.now), "packed": packed}
        tx.history._connection.execute(samples.insert(), old)
    lab.wait("20d")
    page = open_page("nodes/gpu01")
    press(page, "30 days")
    period = "Wed 1 May 12:00 \N{EN DASH} 18:00"
    expect(cell(page, "python", "Last seen")).to_have_text(f"within {period}")
    page.locator(".hit-area").first.hover()
    expect(page.locator(".tooltip")).to_contain_text(period)
