"""The pages with a GPU that has a warning, or that its booking loses early."""

import pytest
from playwright.sync_api import expect

from hive_testing.web import Grid, press, visit

pytestmark = pytest.mark.slow


def test_a_devices_warning_is_shown_wherever_its_state_is(lab, open_page, make_rounds):
    for number in (1, 2):
        lab.change_gpu("gpu01", number, warning="<b>infoROM</b> is corrupted")
    make_rounds(lab).after()
    page = open_page()
    expect(page.get_by_title("<b>infoROM</b> is corrupted")).to_have_count(2)
    for route in ("nodes", "nodes/gpu01"):
        visit(page, route)
        expect(page.get_by_text("gpu01/[1-2]: <b>infoROM</b> is corrupted")).to_be_visible()


def test_a_gpu_can_be_removed_from_an_upcoming_booking_with_an_early_end(lab, open_page):
    lab.book(3, "6h", on="gpu01", after="1h")
    hardware = lab.calendar.nodes.hardware("root", ["gpu01/0"])
    lab.calendar.maintenance.create("root", hardware, start=lab.later("3h"), end=None, cancel=True)
    grid = Grid(open_page("calendar?booking=1"))
    grid.panel.get_by_label("2", exact=True).uncheck()
    press(grid.panel, "Save")
    grid.expect_toast("Changed to")
    holds = [hold for hold in lab.calendar.bookings.get("ann", 1).holds if not hold.cancelled]
    assert {h.gpu.name: h.end for h in holds} == {
        "gpu01/0": lab.later("3h"),
        "gpu01/1": lab.later("7h"),
    }


def test_another_member_sees_which_gpu_of_a_booking_ends_early(lab, open_page):
    lab.book(2, "6h", on="gpu01", user="bob")
    hardware = lab.calendar.nodes.hardware("root", ["gpu01/0"])
    lab.calendar.maintenance.create("root", hardware, start=lab.later("3h"), end=None, cancel=True)
    expect(Grid(open_page("calendar?booking=1")).panel).to_contain_text("Ends earlygpu01/0, 12:00")
