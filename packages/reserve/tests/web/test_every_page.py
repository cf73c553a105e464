"""What holds for all pages: they fit, say what is unknown or simulated, and survive trouble."""

import re

import httpx
import pytest
from playwright.sync_api import Error, expect

from hive.reserve.domain.rules import Grant, Quota
from hive_testing.browser import PHONE
from hive_testing.web import Grid, ignore_http_errors, log_in, press, row, visit

ADMIN_TABS = ["users", "groups", "grants", "quotas", "limits", "maintenance", "audit"]
ROUTES = [
    *("calendar", "calendar?view=week", "nodes", "nodes/gpu01", "jobs", "usage", "account"),
    *(f"admin/{tab}" for tab in ADMIN_TABS),
]


def test_the_page_names_only_its_own_files_and_they_are_all_served(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        page = client.get("/")
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        files = re.findall(r'(?:href|src)="([^"]+)"', page.text)
        assert len(files) > 10
        assert all(name.startswith("static/") for name in files)
        assert {client.get(name).status_code for name in files} == {200}
        assert client.get(files[0].replace("icon.svg", "%2e%2e/routes.py")).status_code == 404


@pytest.mark.slow
def test_every_page_fits_a_phone_even_with_long_words(lab, open_page, make_rounds):
    lab.book(2, "3h", on="gpu01", user="root", title="W" * 100)
    lab.start_process("gpu01", 0, user="u" * 32, command="/very/long" * 20)
    lab.rule(Grant(name="g" * 60))
    lab.rule(Quota(name="q" * 60, gpus=4))
    rounds = make_rounds(lab)
    rounds.after()
    rounds.after("1h")
    page = open_page("account", user="root", **PHONE)
    for route in ROUTES:
        visit(page, route)
        expect(page.locator("h1")).to_be_attached()
        expect(page.locator(".loading, [aria-busy=true]")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, route
        assert not re.search(r"undefined|null|NaN|\[object", page.inner_text("body")), route


@pytest.mark.slow
def test_stale_and_simulated_figures_are_marked(lab, open_page, make_rounds):
    lab.add("sandbox-0", 1, model="Simulated GPU")
    lab.book(1, "9h", on="gpu01/0")
    lab.book(1, "9h", on="sandbox-0")
    lab.start_process("gpu01", 0, user="ann", command="python train.py")
    lab.start_process("gpu02", 0, user="bob", command="python old.py")
    rounds = make_rounds(lab)
    rounds.after()
    for _ in range(3):
        rounds.after("1h", silent=["gpu02"])
    page = open_page()
    expect(page.locator("[data-node=gpu02]")).to_contain_text("stale since 12:00")
    expect(page.locator("[data-node=sandbox-0]")).to_contain_text("simulated")

    visit(page, "nodes/gpu02")
    expect(page.locator(".notice")).to_contain_text("from 12:00, is stale")
    expect(page.get_by_role("table", name="Processes")).to_have_count(0)
    visit(page, "nodes/gpu01")
    expect(row(page, "python train.py")).to_contain_text("ann")

    visit(page, "usage")
    expect(page.locator(".tile", has_text="booked")).to_have_text(
        ["3GPU-hours booked", "3simulated GPU-hours booked"]
    )
    real, simulated = page.get_by_role("table", name="Usage by user").all()
    expect(real).to_contain_text("100%")
    expect(simulated).not_to_contain_text("100%")
    expect(page.locator("main")).not_to_contain_text("$")


@pytest.mark.slow
def test_usage_has_the_cost_of_idle_hours_where_it_is_known(lab, open_page, make_rounds):
    lab.add("train-0", 4, hourly_price=10)
    lab.book(2, "9h", on="train-0")
    lab.book(1, "9h", on="gpu01", user="root")
    rounds = make_rounds(lab)
    rounds.after()
    rounds.after("1h")
    page = open_page("usage")
    expect(page.locator(".tile", has_text="$")).to_have_text(
        "$10.00or more for idle and free hours"
    )
    expect(row(page, "ann").locator("[data-label='Idle cost']")).to_have_text("$5.00")
    expect(row(page, "root").locator("[data-label='Idle cost']")).to_have_text("\N{EN DASH}")


@pytest.mark.slow
def test_the_page_recovers_from_a_lost_connection_and_an_expired_login(lab, open_page, browser):
    lab.book(1, on="gpu01")
    page = open_page()
    block = Grid(page).block(1)
    expect(block).to_be_visible()
    page.route("**/api/**", lambda route: route.abort())
    expect(page.get_by_text("may be out of date").first).to_be_visible()
    expect(block).to_be_visible()
    visit(page, "nodes")
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer.")

    page.context.clear_cookies()
    page.unroute("**/api/**")
    log_in(page, "ann")
    expect(page.get_by_role("heading", name="gpu01")).to_be_visible()
    ignore_http_errors(browser, page, 401, None)


@pytest.mark.slow
def test_the_theme_is_the_systems_until_it_is_switched(open_page):
    page = open_page(color_scheme="dark")
    root, dark, light = page.locator("html"), "rgb(19, 21, 25)", "rgb(246, 246, 244)"
    expect(root).to_have_css("background-color", dark)
    press(page, "Switch between light and dark")
    page.reload()
    expect(root).to_have_css("background-color", light)


@pytest.mark.slow
def test_the_browser_refuses_to_read_any_text_as_markup(server, browser):
    page = browser.open(server.url)
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    browser.errors[:] = [error for error in browser.errors if "TrustedHTML" not in error]
