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
def server(lab, quick_hashes):
    """Its admin is root, and ann is a member."""
    joining = lab.calendar.accounts
    joining.set_up(joining.setup_token(), "root", PASSWORD)
    joining.accept(joining.invite("root", User(name="ann")).secret, PASSWORD)
    with ThreadServer(lab.calendar) as started:
        yield started


@pytest.fixture
def enter(server, browser):
    """Opens a route, and logs in on the way to it."""

    def enter(route="calendar", *, user="ann", **options):
        viewer = {"timezone_id": "UTC", "locale": "en-GB"} | options
        page = browser.open(f"{server.url}/#/{route}", **viewer)
        log_in(page, user)
        return page

    return enter
