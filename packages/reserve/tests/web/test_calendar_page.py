"""Booking in the calendar, by mouse, keyboard and finger."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from hive.reserve.domain.bookings import remaining
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.rules import Limit
from hive_testing.browser import PHONE
from hive_testing.web import Grid, dialog, ignore_http_errors, press, type_in, visit

pytestmark = pytest.mark.slow


def held(lab, number):
    """Return a booking's GPUs and its times in UTC, as text."""
    booking = lab.calendar.bookings.get("ann", number)
    gpus = fold_gpus(hold.gpu for hold in remaining(booking))
    return f"{gpus} {booking.start:%d %H:%M} to {booking.end:%d %H:%M}"


def test_a_booking_is_dragged_to_other_times_and_gpus_and_back(lab, open_page):
    lab.book(2, "2h", on="gpu01", after="2h", title="mine")
    lab.book(1, "1h", on="gpu01/3", after="9h", user="bob")
    grid = Grid(open_page())
    grid.drag(("gpu01/0", 15), ("gpu01/2", 17))
    grid.expect_toast("Changed to gpu01/[2-3], 16:00 – 18:00")  # noqa: RUF001
    assert held(lab, 1) == "gpu01/[2-3] 01 16:00 to 01 18:00"
    press(grid.page, "Undo")
    grid.expect_toast("Back to")
    assert held(lab, 1) == "gpu01/[0-1] 01 14:00 to 01 16:00"
    assert lab.calendar.bookings.get("ann", 1).title == "mine"

    grid.drag(("gpu01/0", 14.05), ("gpu01/0", 13))
    grid.expect_toast("(3h)")
    grid.drag(("gpu01/0", 14), ("gpu01/2", 21))
    expect(grid.panel).to_contain_text("gpu01/3 is booked by bob")
    assert held(lab, 1) == "gpu01/[0-1] 01 13:00 to 01 16:00"
    press(grid.panel, "End at 21:00")
    press(grid.panel, "Save")
    grid.expect_toast("(1h)")
    assert held(lab, 1) == "gpu01/[2-3] 01 20:00 to 01 21:00"


def test_a_running_booking_is_extended_narrowed_and_released(lab, open_page):
    lab.book(3, "2h", on="gpu01")
    lab.book(1, "2h", on="gpu02", user="bob", title="theirs")
    lab.wait("10m")
    grid = Grid(open_page())
    grid.click("gpu02/0", 13)
    expect(grid.panel).to_contain_text("theirs")
    expect(grid.panel.get_by_role("button")).to_have_count(1)
    grid.page.keyboard.press("Escape")

    grid.click("gpu01/0", 13)
    expect(grid.panel.get_by_label("From")).to_be_disabled()
    press(grid.panel, "+4h")
    grid.panel.get_by_role("checkbox", name="2").uncheck()
    press(grid.panel, "Save")
    grid.expect_toast("Changed to")
    assert held(lab, 1) == "gpu01/[0-1] 01 12:00 to 01 18:00"

    grid.page.get_by_role("group", name="My bookings").get_by_role("button").click()
    press(grid.panel, "Release")
    press(grid.page, "Release it")
    grid.expect_toast("given back")
    assert lab.calendar.bookings.get("ann", 1).state == "ended"


def test_the_keyboard_books_and_opens(lab, open_page):
    page = open_page("calendar?date=2030-05-02&view=week")
    grid = Grid(page, hours=7 * 24)
    grid.point("gpu01/0", 0)
    grid.element.focus()
    for key in ["ArrowDown", "ArrowRight", "Shift+ArrowDown", *["Shift+ArrowRight"] * 2]:
        page.keyboard.press(key)
    expect(page.locator("[aria-live=polite]")).to_contain_text("(3h): free")
    page.keyboard.press("Enter")
    page.keyboard.type("by keys\n")
    grid.expect_toast("Booked")
    assert held(lab, 1) == "gpu01/[1-2] 02 01:00 to 02 04:00"

    expect(grid.element).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[aria-live=polite]")).to_contain_text("ann: by keys")
    page.keyboard.press("Enter")
    expect(dialog(page, "Booking 1").get_by_label("Title")).to_be_focused()
    type_in(grid.panel, {"From": "2030-05-20T08:00"})
    page.keyboard.press("Enter")
    expect(page.get_by_label("First day")).to_have_value("2030-05-20")
    assert held(lab, 1) == "gpu01/[1-2] 20 08:00 to 20 11:00"


def test_a_finger_taps_or_holds_and_drags(lab, open_page):
    grid = Grid(open_page("calendar?date=2030-05-02", **PHONE))
    grid.page.touchscreen.tap(**grid.point("gpu02/0", 1.1))
    press(grid.panel, "Book")
    grid.expect_toast("Booked gpu02/0")
    assert held(lab, 1) == "gpu02/0 02 01:00 to 02 02:00"
    grid.drag_with_a_finger(("gpu01/0", 2.1), ("gpu01/2", 5.9))
    press(grid.panel, "Book")
    grid.expect_toast("Booked gpu01")
    assert held(lab, 2) == "gpu01/[0-2] 02 02:00 to 02 06:00"


def test_gpus_are_found_and_filtered_by_model(lab, open_page):
    # It ends within a millisecond, which is finer than a browser counts.
    lab.book(2, "15h", on="gpu02", user="bob", start=lab.now + timedelta(microseconds=400))
    page = open_page()
    grid = Grid(page)
    page.get_by_label("Model").select_option("NVIDIA T4")
    expect(page.locator("[data-node]")).to_have_count(1)
    press(page, "Find GPUs")
    type_in(dialog(page, "Find GPUs"), {"GPUs": "2", "For": "1h 30 min"})
    press(page, "Find")
    expect(page.get_by_label("First day")).to_have_value("2030-05-02")
    assert lab.calendar.bookings.list("ann") == []
    press(grid.panel, "Book")
    grid.expect_toast("Booked")
    assert held(lab, 2) == "gpu02/[0-1] 02 03:00 to 02 04:30"

    type_in(page, {"Node or label": "fast"})
    press(page, "Clear the filters")
    expect(page.locator("[data-node]")).to_have_count(2)


def test_a_refusal_is_explained_in_the_form_and_a_retry_books_once(lab, open_page, browser):
    lab.rule(Limit(name="short", max_duration=timedelta(hours=3)))
    lab.calendar.maintenance.create(
        "root", lab.calendar.nodes.hardware("root", ["gpu01"]), end=lab.later("3h"), reason="fans"
    )
    grid = Grid(open_page())
    grid.drag(("gpu01/0", 14.1), ("gpu01/0", 17.9))
    expect(grid.panel).to_contain_text("gpu01/0 is closed (Maintenance: fans)")
    type_in(grid.panel, {"From": "2030-05-01T15:00", "Title": "kept"})
    press(grid.panel, "Book")
    expect(grid.panel.get_by_role("alert")).to_contain_text("The limit 'short' allows")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    grid.page.route("**/bookings", lose_the_answer, times=1)
    type_in(grid.panel, {"Until": "2030-05-01T18:00"})
    press(grid.panel, "Book")
    expect(grid.panel.get_by_role("alert")).to_contain_text("did not answer")
    press(grid.panel, "Book")
    grid.expect_toast("Booked")
    assert [booking.title for booking in lab.calendar.bookings.list("ann")] == ["kept"]

    grid.drag(("gpu01/0", 19.9), ("gpu01/0", 17.1))
    press(grid.panel, "Next free time")
    expect(grid.panel.get_by_label("From")).to_have_value("2030-05-01T18:00")
    ignore_http_errors(browser, grid.page, 409, None)


def test_days_on_which_the_clocks_change_have_their_true_hours(lab, open_page):
    page = open_page("calendar?date=2030-10-27", timezone_id="Europe/Berlin")
    grid = Grid(page, hours=25)
    expect(page.locator(".ruler .hour").filter(has_text="02")).to_have_count(2)
    grid.drag(("gpu01/0", 3.1), ("gpu01/0", 4.9))  # From the second 02:00.
    press(grid.panel, "Book")
    grid.expect_toast("02:00 CET")
    assert held(lab, 1) == "gpu01/0 27 01:00 to 27 03:00"

    visit(page, "calendar?date=2031-03-30")
    expect(page.locator(".ruler .hour")).to_have_count(23)
    Grid(page, hours=23).drag(("gpu01/0", 1.1), ("gpu01/0", 2.9))
    expect(grid.panel.get_by_label("Until")).to_have_value("2031-03-30T04:00")
    type_in(grid.panel, {"Until": "2031-03-30T02:30"})
    expect(grid.panel).to_contain_text("The clocks skip 2031-03-30 02:30")
    type_in(grid.panel, {"Until": "2031-03-30T03:00"})
    press(grid.panel, "Book")
    grid.expect_toast("(1h)")
    assert lab.calendar.bookings.get("ann", 2).end == datetime(2031, 3, 30, 1, tzinfo=UTC)


def test_only_the_nodes_in_sight_are_drawn_and_fetched(lab, open_page, browser):
    for number in range(3, 61):
        lab.add(f"gpu{number:02}", 8)
    booking = lab.book(1, on="gpu60", after="3d")
    page = open_page(f"calendar?booking={booking.id}")
    expect(Grid(page).block(booking.id)).to_be_in_viewport()
    expect(dialog(page, "Booking 1")).to_be_visible()
    assert page.locator("[data-node]").count() < 8
    assert not [url for url in browser.requests if "timeline" in url and "gpu30" in url]


def test_a_booking_of_minutes_shows_in_a_week_and_can_be_opened(lab, open_page):
    lab.book(2, "90m", on="gpu01", after="1d", user="bob", title="brief")
    grid = Grid(open_page("calendar?view=week"), hours=7 * 24)
    middle, sliver = grid.point("gpu01/1", 36.75), grid.page.locator(".slivers path").bounding_box()
    assert sliver["x"] < middle["x"] < sliver["x"] + sliver["width"]
    assert sliver["y"] < middle["y"] < sliver["y"] + sliver["height"]
    grid.click("gpu01/1", 36.75)
    expect(grid.panel).to_contain_text("brief")
