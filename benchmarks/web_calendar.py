"""Measures how soon Chromium shows the week's calendar, with 1,000 GPUs and 100,000 bookings.

Each load uses a new browser context that is logged in and has nothing cached. The time runs from
the start of navigation until every visible booking has been painted.
"""

import shutil
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import bookings
from playwright.sync_api import Browser, BrowserContext, sync_playwright
from server import ServedLab, served_lab

from hive.reserve.domain.spans import DAY, tick
from hive.reserve.store.database import Database
from hive.reserve.store.tables import bookings as schema

GPUS_PER_NODE = 8
LOADS = 5
TARGET_S = 2
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PAINTED = """async (scroll) => {
    const frame = () => new Promise(requestAnimationFrame);
    const has = (selector) => document.querySelector(selector);
    const began = scroll ? performance.now() : 0;
    if (scroll) {
        has(".grid").scrollBy(0, has(".grid").scrollHeight / 2);
        await frame();
    }
    do await frame(); while (!has(".block, .slivers") || has(".node[aria-busy=true]"));
    await frame();
    return (performance.now() - began) / 1000;
}"""


def logged_in(browser: Browser, lab: ServedLab) -> BrowserContext:
    """Return a new browser context that is logged in as the lab's admin."""
    context = browser.new_context(viewport={"width": 1920, "height": 1080})
    account = {"name": lab.user, "password": lab.password}
    response = context.request.post(
        f"{lab.url}/api/v1/session", data=account, fail_on_status_code=True
    )
    key = response.json()["session_key"]
    context.add_init_script(f"localStorage.setItem('hive.session-key:/', '{key}')")
    return context


def load(browser: Browser, lab: ServedLab) -> tuple[float, float]:
    """Return the seconds to open the calendar, and the seconds to scroll to other nodes."""
    with logged_in(browser, lab) as context:
        page = context.new_page()
        page.goto(f"{lab.url}/#/calendar?view=week", wait_until="commit")
        return page.evaluate(PAINTED, False), page.evaluate(PAINTED, True)


def measure(browser: Browser, lab: ServedLab, label: str) -> bool:
    """Print the times of several loads, and return whether the slowest met the target."""
    openings, jumps = zip(*(load(browser, lab) for _ in range(LOADS)), strict=True)
    print(label)
    print(f"  jumping to other nodes: {statistics.median(jumps):.2f} s")
    figure = f"{statistics.median(openings):.2f} s, at most {max(openings):.2f} s"
    return bookings.report("  opening", figure, f"{TARGET_S} s", met=max(openings) < TARGET_S)


def fill_the_week(lab: ServedLab) -> None:
    """Replace the bookings by as many of one GPU each, all within the next six days."""
    per_gpu = bookings.BOOKINGS // (len(bookings.NODES) * GPUS_PER_NODE)
    now, step = tick(lab.calendar.now()), 6 * DAY // per_gpu
    rows = [
        bookings.BookingRow(node, (gpu,), now + turn * step, now + (turn + 1) * step)
        for turn in range(per_gpu)
        for node in bookings.NODES
        for gpu in range(GPUS_PER_NODE)
    ]
    path = Path(lab.calendar.name().location)
    with closing(Database(path)) as database, database.transaction(write=True) as tx:
        for table in (schema.holds, schema.bookings):
            tx.session.connection.execute(table.delete())
        bookings.insert(tx.session.connection, rows, now)


def main() -> int:
    """Run the benchmark, and return 1 if a target was missed."""
    if not (program := shutil.which("chromium")):
        sys.exit("This needs Chromium: apt install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[LOOPBACK_ONLY]) as browser,
        tempfile.TemporaryDirectory(prefix="hive_benchmark_") as folder,
        served_lab(Path(folder)) as lab,
    ):
        met = [measure(browser, lab, "4,000 of the bookings in the week")]
        fill_the_week(lab)
        met.append(measure(browser, lab, "all of them in the week"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
