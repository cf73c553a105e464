"""Forms and drags that were begun before someone else changed the same thing."""

from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.rules import Audience, Grant, Group, Limit, User
from hive_testing.web import Grid, dialog, ignore_http_errors, press, row, type_in, visit

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)


def user(lab, name):
    return next((user for user in lab.calendar.rules.get("root").users if user.name == name), None)


def refused(scope, button, text):
    press(scope, button)
    expect(scope.get_by_role("alert").last).to_contain_text(text)


def test_a_users_form_neither_promotes_a_demoted_admin_nor_revives_a_removed_one(
    lab, open_page, browser
):
    calendar = lab.calendar
    for name in ("old", "mine", "theirs"):
        calendar.rules.save("root", Group(name=name))
    calendar.rules.save("root", User(name="ann", role="admin", groups=("old",)))
    page = open_page("admin/users", user="root")
    press(page, "Edit ann")
    type_in(page, {"Email": "ann@lab.example"})
    page.get_by_label("mine").check()
    calendar.rules.save("root", User(name="ann", groups=("theirs",)))
    refused(page, "Save", "Someone has changed ann meanwhile")
    assert user(lab, "ann") == User(name="ann", groups=("theirs",))
    expect(dialog(page, "Edit ann").get_by_label("Admin")).not_to_be_checked()
    calendar.rules.save("root", User(name="ann"))
    refused(page, "Save", "none")
    press(page, "Save")
    expect(row(page, "ann@lab.example")).to_be_visible()
    assert user(lab, "ann") == User(name="ann", email="ann@lab.example", groups=("mine",))

    press(page, "Edit ann")
    type_in(page, {"Email": "typed@lab.example"})
    calendar.rules.remove("root", "user", "ann")
    refused(page, "Save", "Someone has removed the user “ann”")
    expect(page.get_by_label("Email")).to_have_value("typed@lab.example")
    assert user(lab, "ann") is None
    ignore_http_errors(browser, page, 409)


def test_an_invitation_uses_the_ticked_groups_and_refuses_a_changed_user(lab, open_page, browser):
    calendar = lab.calendar
    calendar.rules.save("root", Group(name="students", default=True))
    page = open_page("admin/users", user="root")
    press(page, "New link for ann")
    calendar.rules.remove("root", "user", "ann")
    refused(page, "Make the link", "changed or removed ann")
    press(page, "Cancel")
    expect(row(page, "ann")).to_have_count(0)

    press(page, "Invite someone")
    calendar.rules.save("root", User(name="bob"))
    type_in(page, {"User name": "bob"})
    page.get_by_label("students").uncheck()
    refused(page, "Make the link", "bob is a user already")
    type_in(page, {"User name": "guest"})
    press(page, "Make the link")
    expect(dialog(page, "Send this link to guest")).to_be_visible()
    assert (user(lab, "ann"), user(lab, "guest").groups) == (None, ())
    assert [invitation.user for invitation in calendar.accounts.invitations("root")] == ["guest"]
    ignore_http_errors(browser, page, 409)


def test_a_rule_form_never_overwrites_a_change_that_it_has_not_shown(lab, open_page, browser):
    page = open_page("admin/limits", user="root")
    press(page, "Add a limit")
    lab.rule(latest := Limit(name="fair", max_duration=HOUR))
    type_in(page, {"Name": "fair", "Longest booking": "3d"})
    refused(page, "Save", "There is a limit 'fair' already")
    type_in(page, {"Name": "other", "For the users": "annn"})
    refused(page, "Save", "Did you mean 'ann'?")
    press(page, "Cancel")

    press(page, "Edit fair")
    type_in(page, {"Furthest ahead": "2w"})
    lab.rule(latest := replace(latest, max_duration=5 * HOUR))
    refused(page, "Save", "5h")
    press(page, "Save")
    expect(row(page, "2w")).to_contain_text("5h")
    press(page, "Remove fair")
    lab.rule(latest)
    refused(page, "Remove", "Press Remove again")
    assert lab.calendar.rules.get("root").limits == (latest,)
    press(page, "Remove")
    expect(page.get_by_role("heading", name="No limits")).to_be_visible()

    lab.rule(closed := Grant(name="closed", audience=Audience()))
    visit(page, "admin/grants")
    press(page, "Edit closed")
    type_in(page, {"GPUs": "gpu02"})
    lab.rule(replace(closed, end=lab.later("9d")))
    refused(page, "Save", "until")
    press(page, "Save")
    expect(row(page, "gpu02")).to_contain_text("until")
    assert lab.calendar.rules.get("root").grants[0].audience == Audience()
    ignore_http_errors(browser, page, 400, 409)


def test_a_bookings_form_does_not_undo_an_admins_move(lab, open_page, browser):
    booking = lab.book(2, "2h", on="gpu01", after="2h")
    grid = Grid(open_page())
    grid.click("gpu01/0", 15)
    type_in(grid.panel, {"Title": "typed"})
    grid.panel.get_by_role("checkbox", name="2").check()
    moved = lab.calendar.bookings.update("root", booking.id, BookingChange(start=lab.later("6h")))
    refused(grid.panel, "Save", "This booking has changed meanwhile")
    assert lab.reread(booking) == moved
    press(grid.panel, "Save")
    grid.expect_toast("Changed to gpu01/[0-2], 18:00")
    assert lab.reread(booking).title == "typed"

    grid.click("gpu01/0", 19)
    press(grid.panel, "Cancel booking")
    lab.calendar.bookings.update("root", booking.id, BookingChange(extend_by=HOUR))
    refused(question := dialog(grid.page, "Cancel booking 1?"), "Cancel it", "(3h)")
    press(question, "Back")
    type_in(grid.panel, {"Title": "again"})
    lab.calendar.bookings.cancel("root", booking.id)
    refused(grid.panel, "Save", "has been cancelled meanwhile")
    expect(grid.panel.get_by_label("Title")).to_have_value("again")
    ignore_http_errors(browser, grid.page, 409)


def test_a_drag_or_an_undo_of_an_outdated_booking_changes_nothing(lab, open_page, browser):
    booking = lab.book(1, "2h", on="gpu01", after="2h")
    grid = Grid(open_page())
    mouse = grid.page.mouse
    mouse.move(**grid.point("gpu01/0", 15))
    mouse.down()
    mouse.move(**grid.point("gpu01/0", 16), steps=3)
    moved = lab.calendar.bookings.update("root", booking.id, BookingChange(start=lab.later("6h")))
    mouse.up()
    expect(grid.panel).to_contain_text("has changed meanwhile")
    assert lab.reread(booking) == moved

    grid.page.keyboard.press("Escape")
    grid.click("gpu01/0", 19)
    expect(dialog(grid.page, "Booking 1")).to_be_visible()
    grid.page.keyboard.press("Escape")
    grid.drag(("gpu01/0", 19), ("gpu01/0", 20))
    grid.expect_toast("Changed to")
    longer = lab.calendar.bookings.update("root", booking.id, BookingChange(extend_by=HOUR))
    press(grid.page, "Undo")
    expect(grid.panel).to_contain_text("has changed meanwhile")
    assert lab.reread(booking) == longer
    ignore_http_errors(browser, grid.page, 409)


def test_an_admin_sees_what_maintenance_takes_and_the_holder_sees_why(lab, open_page):
    booking = lab.book(2, "8h", on="gpu01", title="thesis")
    page = open_page("admin/maintenance", user="root")
    press(page, "Plan maintenance")
    page.get_by_label("Cancel the booked time").check()
    period = {"From": "2030-05-01T15:00", "Until": "2030-05-01T17:00"}
    type_in(page, {"GPUs": "gpu01/1", "Reason": "new fan"} | period)
    press(page, "Save")
    expect(dialog(page, "Cancel this time of 1 booking?")).to_contain_text("gpu01/1, 15:00")
    press(page, "Cancel this time")
    expect(row(page, "new fan")).to_be_visible()

    visit(page, "calendar")
    grid = Grid(page)
    grid.click("gpu01/0", 13)
    expect(grid.panel).to_contain_text("Ends early: gpu01/1")
    type_in(grid.panel, {"Reason": "to make up for it"})
    press(grid.panel, "+1h")
    press(grid.panel, "Save")
    grid.expect_toast("Changed to")
    assert [hold.end.hour for hold in lab.reread(booking).holds] == [21, 15]

    account = open_page("account")
    expect(row(account, "interrupted by root")).to_contain_text("new fan")
    expect(row(account, "extended by root")).to_contain_text("to make up for it")
