"""A lab's first hour in the browser, against `hive reserve serve` and the sandbox's nodes."""

import getpass
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from hive_testing.nginx import nginx
from hive_testing.server import PASSWORD, ServerProcess
from hive_testing.web import SCRIPT, Grid, invite, press, row, type_in, visit

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MEMBER = getpass.getuser()  # The sandbox's nodes run jobs under this account.
VIEWER = {"timezone_id": "UTC", "ignore_https_errors": True}


@pytest.fixture
def server(sandbox, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__WATCH__INTERVAL", "1s")
    monkeypatch.setenv("HIVE_RESERVE__ACCESS__SHARED_LOGIN", "@sandbox")  # It has only one.
    with ServerProcess() as started:
        yield started


@pytest.fixture(params=["directly", "behind nginx"])
def url(request, server, tmp_path):
    with ExitStack() as stack:
        direct = request.param == "directly"
        yield server.url if direct else stack.enter_context(nginx(tmp_path, server.url))


def test_from_the_setup_link_to_a_jobs_log(server, url, browser):
    admin = browser.open(server.setup_link.replace(server.url, url), **VIEWER)
    type_in(admin, {"User name": "ann", "Password": PASSWORD})
    press(admin, "Create the admin")
    link = invite(admin, MEMBER)
    assert link.startswith(f"{url}/#/invitation/")

    member = browser.open(link, **VIEWER)
    type_in(member, {"Password": PASSWORD})
    press(member, "Join")
    expect(member.get_by_role("link", name=f"My account: {MEMBER}")).to_be_visible()
    expect(member.get_by_role("link", name="Admin")).to_have_count(0)

    day = (datetime.now(UTC) + timedelta(days=2)).date()
    book_and_meet_a_conflict(admin, member, day)
    api = server.api()
    token = api.post("login", json={"name": "ann", "password": PASSWORD, "label": "test"}).json()
    bookings = server.api(token["secret"]).get("bookings?everyone=true").json()["items"]
    assert [(b["user"], b["title"], b["start"], b["end"], len(b["holds"])) for b in bookings] == [
        ("ann", SCRIPT, f"{day}T09:00:00Z", f"{day}T12:00:00Z", 2),
        (MEMBER, None, f"{day}T10:00:00Z", f"{day}T17:00:00Z", 2),
    ]

    run_a_job(admin, member)
    assert all(request.startswith((f"{url}/", "data:")) for request in browser.requests)


def book_and_meet_a_conflict(admin, member, day):
    visit(admin, f"calendar?date={day}")
    grid = Grid(admin)
    grid.drag(("sandbox-0/0", 9.1), ("sandbox-0/1", 11.9))
    expect(grid.panel).to_contain_text("simulated")
    type_in(grid.panel, {"Title": SCRIPT})
    press(grid.panel, "Book")
    expect(grid.block(1)).to_have_text(f"ann {SCRIPT}")

    visit(member, f"calendar?date={day}")
    grid = Grid(member)
    grid.drag(("sandbox-0/3", 10.1), ("sandbox-0/1", 13.9))
    conflict = grid.panel.get_by_role("alert")
    expect(conflict).to_contain_text(f"sandbox-0/1 is booked by ann for “{SCRIPT}”")
    expect(conflict).to_contain_text(re.compile("09:00.+12:00"))
    expect(grid.panel.get_by_role("button", name="Book", exact=True)).to_be_disabled()
    press(conflict, "Take the 2 free GPUs")
    press(grid.panel, "Book")
    grid.expect_toast("Booked sandbox-0/[2-3]")

    grid.drag(("sandbox-0/2", 13.95), ("sandbox-0/2", 17))
    grid.expect_toast("17:00 (7h)")


def run_a_job(admin, member):
    member.get_by_role("link", name="Jobs").click()
    press(member, "Submit a job")
    command = rf"printf '0%%\r100%%\n\033[1mbold\033[0m\n'; echo '{SCRIPT}'; exec sleep 600"
    type_in(member, {"Command": command, "Title": SCRIPT, "For at most": "20m"})
    press(member, "Submit")
    log = member.get_by_role("log")
    expect(log).to_have_text(f"100% bold {SCRIPT}")
    expect(member.get_by_role("heading", name=SCRIPT)).to_contain_text("running")

    visit(admin, "nodes")
    admin.locator(".node-card", has_text=f"{MEMBER} until").get_by_role("link").click()
    expect(admin.get_by_role("table", name="Processes")).to_contain_text(MEMBER)
    expect(admin.get_by_role("img", name="GPU utilisation")).to_be_visible()

    member.get_by_role("navigation").get_by_role("link", name="Jobs").click()
    press(member, "Kill job 1")
    press(member, "Kill it")
    expect(row(member, SCRIPT)).to_contain_text("cancelled")
    member.get_by_role("link", name=SCRIPT).click()
    expect(log).to_contain_text("100%")
