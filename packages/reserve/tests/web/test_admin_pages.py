"""The admin's tabs, and a member's account."""

from datetime import time, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from hive.reserve.domain.rules import Audience, Limit, Quota, User, WeeklyHours
from hive_testing.server import PASSWORD
from hive_testing.web import SCRIPT, dialog, ignore_http_errors, log_in, press, row, type_in, visit

pytestmark = pytest.mark.slow


def save(page, values=None):
    type_in(page.get_by_role("dialog"), values or {})
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_groups_quotas_and_limits_are_kept_as_typed(lab, open_page):
    for name in ("bob", "j.doe"):
        lab.calendar.rules.save("root", User(name=name))
    page = open_page("admin/groups", user="root")
    press(page, "Add a group")
    save(page, {"Name": "staff"})
    visit(page, "admin/users")
    press(page, "Edit ann")
    page.get_by_label("staff").check()
    save(page, {"Email": "ann@lab.example"})
    expect(row(page, "ann@lab.example")).to_contain_text("staff")

    visit(page, "admin/quotas")
    press(page, "Add a quota")
    page.get_by_label("staff").check()
    save(page, {"Name": "few", "GPUs at once": "0", "For the users": "bob, j.doe"})
    visit(page, "admin/limits")
    press(page, "Add a limit")
    type_in(page, {"Name": "fair", "Longest booking": "soon", "Furthest ahead": "400d"})
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("“soon” is not a length of time")
    save(page, {"Longest booking": "1d 90m"})
    press(page, "Edit fair")
    save(page)

    rules = lab.calendar.rules.get("root")
    audience = Audience(users=("bob", "j.doe"), groups=("staff",))
    assert rules.quotas == (Quota(name="few", audience=audience, gpus=0),)
    longest, ahead = timedelta(days=1, minutes=90), timedelta(days=400)
    assert rules.limits == (Limit(name="fair", max_duration=longest, max_ahead=ahead),)

    press(page, "Remove fair")
    press(page, "Remove")
    expect(page.get_by_role("heading", name="No limits")).to_be_visible()
    visit(page, "admin/audit")
    type_in(page, {"Subject": "limit:fair"})
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_contain_text(["remove", "change", "add"])


def test_bookings_are_cancelled_only_once_the_admin_has_seen_them(lab, open_page):
    outside = lab.book(1, on="gpu02", after="1d", title=SCRIPT)
    inside = lab.book(1, on="gpu01/0", after="22h")
    page = open_page("admin/grants", user="root", timezone_id="Europe/Berlin")
    press(page, "Add a grant")
    press(page, "Add weekly hours")
    type_in(page, {"Name": "days", "GPUs": "gpu01/[0-1]"})
    press(page, "Save")
    question = dialog(page, "Cancel this time of 1 booking?")
    expect(question).to_contain_text(SCRIPT)
    press(question, "Back")
    assert lab.calendar.rules.get("root").grants == ()
    press(page, "Save")
    press(question, "Cancel this time")
    expect(row(page, "days")).to_contain_text("gpu01/[0-1]")
    (grant,) = lab.calendar.rules.get("root").grants
    office = WeeklyHours(days=(1, 2, 3, 4, 5), start=time(9), end=time(17), zone="Europe/Berlin")
    assert grant.hours == (office,)
    assert (lab.reread(outside).state, lab.reread(inside).state) == ("cancelled", "upcoming")

    visit(page, "admin/maintenance")
    press(page, "Plan maintenance")
    page.get_by_label("Cancel the booked time").check()
    type_in(page, {"GPUs": "@fast", "Reason": SCRIPT})
    press(page, "Save")
    press(question, "Cancel this time")
    expect(row(page, SCRIPT)).to_contain_text("until further notice")
    assert lab.reread(inside).state == "cancelled"
    press(page, "End maintenance 1")
    press(page, "End it")
    expect(page.get_by_role("heading", name="No maintenance")).to_be_visible()


def test_a_member_makes_tokens_and_changes_their_password(server, open_page, browser):
    page = open_page("account")

    def make(kind):
        press(page, f"New {kind}")
        type_in(page, {"Label": f"my {kind}"})
        press(page, "Make it")
        secret = dialog(page, f"Your {kind}").locator("code").inner_text()
        press(page, "Close")
        return secret

    assert "BEGIN:VCALENDAR" in httpx.get(make("calendar feed"), timeout=60).text
    api = server.api(make("API token"))
    assert api.get("me").json()["name"] == "ann"
    press(page, "Revoke my API token")
    press(page, "Revoke")
    expect(row(page, "my API token")).to_have_count(0)
    assert api.get("me").status_code == 401

    press(page, "Change password")
    type_in(page, {"Current password": PASSWORD, "New password": "another long one"})
    press(page, "Change it")
    expect(page.locator(".toast")).to_contain_text("changed")
    press(page, "Log out")
    type_in(page, {"User name": "ann", "Password": PASSWORD})
    press(page, "Log in")
    expect(page.get_by_role("alert")).to_contain_text("The name or the password is wrong.")
    log_in(page, "ann", "another long one")
    ignore_http_errors(browser, page, 401)


def test_a_withdrawn_invitation_link_shows_an_error(open_page, browser):
    page = open_page("admin/users", user="root")
    press(page, "New link for ann")
    press(page, "Make the link")
    link = dialog(page, "Send this link to ann").locator("code").inner_text()
    press(page, "Close")
    press(page, "Withdraw link of ann")
    press(page, "Withdraw")
    expect(row(page, "invited")).to_have_count(0)
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("Ask an admin for a new one.")
    ignore_http_errors(browser, page, 401)
