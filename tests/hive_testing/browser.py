"""Debian's Chromium, driven by Playwright. It reaches files and loopback only."""

import contextlib
import os
import tempfile

from playwright.sync_api import expect, sync_playwright

from hive_testing import needs

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
_DESKTOP = {"viewport": {"width": 1280, "height": 900}}
_TIMEOUT_MS = 60_000
# This covers addresses as well as names, and the browser's own requests.
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def chromium():
    program = needs.program("chromium")
    expect.set_options(timeout=_TIMEOUT_MS)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        env = os.environ | {"HOME": home}
        with playwright.chromium.launch(
            executable_path=program, args=[_LOOPBACK_ONLY], env=env
        ) as instance:
            yield instance


class Browser:
    """Opens pages that share no cookies, and records their errors and requests."""

    def __init__(self, instance):
        self._chromium = instance
        self._contexts = []
        self.errors = []
        """Uncaught exceptions, and the console's errors and warnings."""
        self.requests = []
        """Every URL that a page asked for."""

    def open(self, url, **options):
        """Open `url` in a new context, and return the page.

        The options are those of Playwright's `new_context`, such as `color_scheme="dark"`.
        """
        context = self._chromium.new_context(**_DESKTOP | options)
        self._contexts.append(context)
        context.set_default_timeout(_TIMEOUT_MS)
        context.on("console", self._record_console_message)
        context.on("weberror", lambda failure: self.errors.append(str(failure.error)))
        context.on("request", lambda request: self.requests.append(request.url))
        page = context.new_page()
        page.goto(url)
        return page

    def _record_console_message(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def close(self):
        for context in self._contexts:
            context.close()
