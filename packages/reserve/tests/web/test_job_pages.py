"""Submitting jobs in the browser. No watcher runs here, so they stay in the queue."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive_testing.web import Grid, dialog, ignore_http_errors, log_in, press, row, type_in, visit

pytestmark = pytest.mark.slow


def test_a_sweep_is_submitted_as_typed_and_one_of_its_jobs_is_rerun(lab, open_page):
    page = open_page("jobs")
    press(page, "Submit a job")
    page.get_by_text("More", exact=True).click()
    type_in(page, {"Command": "echo $LR", "Folder": "~/my work", "Variables": "oops"})
    type_in(page, {"GPUs": "2", "For at most": "1,5", "Sweep": "LR=0.1, 0.01", "Only on": "@fast"})
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("Write it as NAME=value.")
    type_in(page, {"Variables": "A=b=c\n\n"})
    press(page, "Submit")
    expect(row(page, "queued")).to_have_count(2)
    first, second = lab.calendar.jobs.list("ann")
    assert second.work == CommandSpec(
        command="echo $LR", cwd="~/my work", env={"A": "b=c", "LR": "0.01"}
    )
    assert (first.definition.count, first.definition.duration) == (2, timedelta(minutes=90))

    visit(page, "jobs/1")
    press(page, "Kill")
    press(page, "Kill it")
    press(page, "Run again")
    press(page, "Submit")
    expect(page.get_by_role("heading", name="Job 3")).to_contain_text("queued")
    assert lab.calendar.jobs.get("ann", 3).work == first.work


def test_a_job_runs_in_a_booking_and_another_users_job_stays_private(lab, open_page):
    booking = lab.book(2, "3h", on="gpu01", after="1h")
    secret = JobRequest(
        work=CommandSpec(command="echo secret"), count=1, duration=timedelta(hours=1)
    )
    lab.calendar.jobs.submit("bob", secret)
    page = open_page(f"calendar?booking={booking.id}")
    Grid(page).panel.get_by_role("link", name="Run a job").click()
    type_in(dialog(page, "Submit a job"), {"Command": "true"})
    press(page, "Submit")
    expect(page.get_by_role("heading", name="Job 2")).to_be_visible()
    assert lab.calendar.jobs.get("ann", 2).definition.inside == booking.id

    visit(page, "jobs/1")
    expect(page.get_by_text("Only bob and the admins can read the log.")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_the_forms_sweep_has_ranges_and_refuses_a_repeated_name(lab, open_page, browser):
    page = open_page("jobs")
    press(page, "Submit a job")
    page.get_by_text("More", exact=True).click()
    type_in(page, {"Command": "echo {seed}", "Sweep": "seed=0..2\n\nseed=7"})
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("The sweep has 'seed' twice.")
    type_in(page, {"Sweep": "seed=0..2,7\n"})
    press(page, "Submit")
    expect(row(page, "queued")).to_have_count(4)
    assert [job.command[-1] for job in lab.calendar.jobs.list("ann")] == list("0127")
    ignore_http_errors(browser, page, 400)


def test_a_login_in_one_tab_reaches_the_others(server, open_page, browser):
    first = open_page("jobs")
    expect(first.get_by_role("link", name="My account: ann")).to_be_visible()
    second = first.context.new_page()
    second.goto(f"{server.url}/#/account")
    press(second, "Log out")
    log_in(second, "root")
    expect(first.get_by_role("link", name="My account: root")).to_be_visible()
    # A request that either tab had already sent is refused after the logout. Leaving the pages
    # first makes sure that no such answer arrives later.
    for page in (first, second):
        page.goto("about:blank")
    ignore_http_errors(browser, second, 401)
