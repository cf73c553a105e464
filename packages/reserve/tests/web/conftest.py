"""The web app in Chromium, on a lab whose clock says Wednesday, 1 May 2030, 12:00 UTC."""

import pytest

from hive.reserve.domain.rules import User
from hive_testing.server import PASSWORD, ThreadServer
from hive_testing.web import log_in


@pytest.fixture
def lab(open_lab, tmp_path):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("gpu01", 4, labels=("fast",))
    lab.add("gpu02", 2, model="NVIDIA T4")
    lab.calendar.nodes.overview("root")
    return lab


@pytest.fixture
def server(lab, fast_password_hashing):
    """A server with the admin root and the member ann."""
    accounts = lab.calendar.accounts
    accounts.set_up(accounts.setup_token(), "root", PASSWORD)
    accounts.accept(accounts.invite("root", User(name="ann")).secret, PASSWORD)
    with ThreadServer(lab.calendar) as started:
        yield started


@pytest.fixture
def open_page(server, browser):
    """A function that opens a route in the browser, and logs in."""

    def open_page(route="calendar", *, user="ann", **options):
        viewer = {"timezone_id": "UTC", "locale": "en-GB"} | options
        page = browser.open(f"{server.url}/#/{route}", **viewer)
        log_in(page, user)
        return page

    return open_page
