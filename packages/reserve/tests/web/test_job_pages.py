"""Submitting jobs in the browser. No watcher runs here, so they stay in the queue."""

from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from hive.reserve.domain.jobs import Attempt, Work
from hive.reserve.service.jobs.values import LogPiece, Submission
from hive_testing.web import Grid, dialog, log_in, press, row, type_in, visit

pytestmark = pytest.mark.slow


def test_a_sweep_is_submitted_as_typed_and_one_of_it_runs_again(lab, enter):
    page = enter("jobs")
    press(page, "Submit a job")
    page.get_by_text("More", exact=True).click()
    type_in(page, {"Command": "echo $LR", "Folder": "~/my work", "Variables": "oops"})
    type_in(page, {"GPUs": "2", "For at most": "1,5", "Sweep": "LR=0.1, 0.01", "Only on": "@fast"})
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("Write it as NAME=value.")
    type_in(page, {"Variables": "A=b=c\n\n"})
    press(page, "Submit")
    expect(row(page, "queued")).to_have_count(2)
    first, second = lab.calendar.jobs.listing("ann")
    assert second.work == Work(command="echo $LR", cwd="~/my work", env={"A": "b=c", "LR": "0.01"})
    assert (first.definition.count, first.definition.duration) == (2, timedelta(minutes=90))

    visit(page, "jobs/1")
    press(page, "Kill")
    press(page, "Kill it")
    press(page, "Run again")
    press(page, "Submit")
    expect(page.get_by_role("heading", name="Job 3")).to_contain_text("queued")
    assert lab.calendar.jobs.job("ann", 3).work == first.work


def test_a_job_goes_into_a_booking_and_anothers_stays_closed(lab, enter):
    booking = lab.book(2, "3h", on="gpu01", after="1h")
    secret = Submission(work=Work(command="echo secret"), count=1, duration=timedelta(hours=1))
    lab.calendar.jobs.submit("bob", secret)
    page = enter(f"calendar?booking={booking.id}")
    Grid(page).panel.get_by_role("link", name="Run a job").click()
    type_in(dialog(page, "Submit a job"), {"Command": "true"})
    press(page, "Submit")
    expect(page.get_by_role("heading", name="Job 2")).to_be_visible()
    assert lab.calendar.jobs.job("ann", 2).definition.inside == booking.id

    visit(page, "jobs/1")
    expect(page.get_by_text("Only bob and the admins can read it.")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_results_are_saved_whole_also_from_a_new_tab(lab, enter, monkeypatch):
    jobs, parts = lab.calendar.jobs, [bytes(range(256)) * 4096, b"end"]
    work = Work(command="true", snapshot=jobs.keep_snapshot("ann", b"packed"))
    (job,) = jobs.submit("ann", Submission(work=work, count=1, duration=timedelta(hours=1)))
    times = dict.fromkeys(("started_at", "limit", "deadline", "held_until"), lab.now)
    tried = Attempt(run="r", places=(), gpus="", simulated=False, grace=timedelta(), **times)
    with lab.database.transaction(write=True) as tx:
        tx.jobs.save(replace(job, state="succeeded", ended_at=lab.now, attempts=(tried,)))
    monkeypatch.setattr(jobs, "results", lambda *_, **__: (part for part in parts))
    monkeypatch.setattr(jobs, "log", lambda *_, **__: LogPiece(data=b"", offset=0, more=False))
    first = enter("jobs/1")
    expect(first.get_by_role("heading", name="Job 1")).to_be_visible()
    page = first.context.new_page()
    page.goto(first.url)
    with page.expect_download() as download:
        press(page, "Download results")
    assert download.value.suggested_filename == "job-1.tar.gz"
    assert download.value.path().read_bytes() == b"".join(parts)


def test_a_login_in_one_tab_reaches_the_others(server, enter):
    first = enter("jobs")
    expect(first.get_by_role("link", name="My account: ann")).to_be_visible()
    second = first.context.new_page()
    second.goto(f"{server.url}/#/account")
    press(second, "Log out")
    log_in(second, "root")
    expect(first.get_by_role("link", name="My account: root")).to_be_visible()
