"""Signing up in the browser, with a real Unix account."""

import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from hive_testing.accounts import accounts
from hive_testing.server import PASSWORD
from hive_testing.web import ignore_http_errors, press, type_in

pytestmark = pytest.mark.slow


def test_someone_signs_up_by_running_a_line_on_a_node(lab, server, browser):
    name = accounts()[0]
    lab.add("here", 1, local=True)
    page = browser.open(server.url)
    page.get_by_role("link", name="Sign up").click()
    expect(page.get_by_role("heading", name="Sign up")).to_be_visible()
    type_in(page, {"User name": name})
    press(page, "Continue")
    command = page.locator(".copyable code").inner_text()
    type_in(page, {"Node": "here", "Password": PASSWORD})
    press(page, "I have run it")
    expect(page.get_by_role("alert")).to_contain_text(f"no proof that you are {name}")

    subprocess.run(command, shell=True, user=name, cwd="/", check=True)
    try:
        press(page, "I have run it")
        expect(page.get_by_role("application", name="GPUs by time")).to_be_visible()
    finally:
        Path(command.split()[-1]).unlink(missing_ok=True)
    ignore_http_errors(browser, page, 401)
