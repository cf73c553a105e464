"""The report's page, in Chromium."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from hive.profiler import analyze, read, write_html
from hive_testing import needs
from hive_testing.browser import PHONE

EXAMPLE = needs.REPOSITORY / "examples/input_bound.pt.trace.json.gz"
HOSTILE = [
    '<img src=x onerror="document.title=1">',
    "</script><script>document.title=2</script><!--",
    '" autofocus onfocus="document.title=3" data-x="',
    "{{ 7 * 7 }} &lt;b&gt; ${name} \\ ' é 漢",
]
# The middle of the first lane, which lies under the name of its group.
FIRST_LANE = 35


@pytest.fixture
def show(browser):
    def show(*paths, **options):
        profile, file = read(*paths), Path("report.html").resolve()
        write_html(profile, analyze(profile, top=None), file)
        page = browser.open(file.as_uri(), **options)
        if any(len(trace.name) for trace in profile.traces):
            expect(page.locator("#viewer")).to_be_visible()
        return page

    yield show
    assert all(url.endswith("/report.html") for url in browser.requests)


@pytest.fixture
def training(trace_file):
    """Four steps of 250 us, each with a kernel `gemm` and then a kernel `relu`."""
    step = [
        ("user_annotation", "ProfilerStep#{}", 0, 250),
        ("cpu_op", "aten::mm", 10, 20),
        ("kernel", "gemm", 25, 100, 7),
        ("kernel", "relu", 150, 50, 7),
    ]
    return trace_file(
        *(
            (kind, name.format(number), 1000 + 250 * number + start, *rest)
            for number in range(4)
            for kind, name, start, *rest in step
        )
    )


def point_at(page, share):
    canvas = page.locator("#boxes")
    canvas.hover(position={"x": canvas.bounding_box()["width"] * share, "y": FIRST_LANE})


def expect_in_view(page, time):
    expect(page.locator("#range")).to_have_text(f"{time} in view")


def colour_at(page, share):
    return page.locator("#boxes").evaluate(
        """(canvas, [share, y]) => {
            const copy = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
            copy.drawImage(canvas, -Math.round(canvas.width * share), -y);
            return [...copy.getImageData(0, 0, 1, 1).data];
        }""",
        [share, FIRST_LANE - 7],
    )


def test_the_example_opens_with_its_finding_and_all_but_the_timeline_needs_no_script(hive, browser):
    hive("profile", "report", EXAMPLE, "--html", "report.html")
    page = browser.open(Path("report.html").resolve().as_uri(), java_script_enabled=False)
    expect(page.locator(".finding").first).to_contain_text("input-bound")
    expect(page.locator(".finding").first).to_be_in_viewport()
    report = analyze(read(EXAMPLE))
    expect(page.locator("#summary")).to_have_text(report.summary)
    expect(page.locator("#steps .column")).to_have_count(len(report.steps))
    expect(page.locator("#ops .name").first).to_contain_text("DataLoader")
    expect(page.locator("#timeline-status")).to_contain_text("needs JavaScript")


def test_kernels_are_drawn_where_they_ran(show, training):
    page = show(training)
    compute, nothing = [0x6A, 0xA5, 0xF7, 255], [0, 0, 0, 0]
    assert [colour_at(page, x) for x in (0.07, 0.14, 0.93)] == [compute, nothing, compute]
    point_at(page, 0.42)
    expect(page.locator("#tooltip")).to_contain_text(re.compile(r"^relu50\.0 us, from 400 us"))
    expect(page.locator("#devices tbody td")).to_have_text(
        ["GPU 0", "600 us", "0 us", "\u2013", "0 us", "325 us", "35%"]
    )


def test_buttons_and_keys_zoom_and_step(show, training):
    page = show(training)
    expect_in_view(page, "1.00 ms")
    page.get_by_label("Zoom in").click()
    expect_in_view(page, "500 us")
    page.locator("#boxes").press("+")
    expect_in_view(page, "313 us")
    page.locator("#boxes").press("0")
    expect_in_view(page, "1.00 ms")
    for key, number in zip("]]][", (0, 1, 2, 1), strict=True):
        page.locator("#boxes").press(key)
        expect(page.locator("#selection b")).to_have_text(f"ProfilerStep#{number}")
    expect_in_view(page, "266 us")


def test_the_wheel_zooms_around_the_pointer_and_a_drag_moves(show, training):
    page = show(training)
    point_at(page, 0.42)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -60)
    page.keyboard.up("Control")
    expect_in_view(page, "449 us")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#selection")).to_contain_text("relu50.0 us, from 400 us")
    page.mouse.down()
    point_at(page, 0.42 + 250 / 449)
    page.mouse.up()
    point_at(page, 0.42)
    expect(page.locator("#tooltip")).to_contain_text("relu50.0 us, from 150 us")


def test_a_search_counts_its_matches_and_goes_through_them(show, training):
    page = show(training)
    search, matches = page.get_by_label("Search events"), page.locator("#matches")
    search.fill("MM")
    expect(matches).to_have_text("8 matches, 480 us in all")
    search.fill('"gemm"')
    for _ in range(2):
        search.press("Enter")
    expect(matches).to_have_text("2 of 4 matches, 400 us in all")
    expect(page.locator("#selection")).to_contain_text("from 275 us")
    search.fill(".*")
    expect(matches).to_have_text("No match")
    expect(page.get_by_label("Next match")).to_be_disabled()


def test_charts_and_tables_lead_to_the_timeline(show, training):
    page = show(training)
    page.locator("#steps .column").nth(2).click()
    expect(page.locator("#selection b")).to_have_text("ProfilerStep#2")
    page.locator("#ops").get_by_role("button", name="relu").click()
    expect(page.locator("#selection b")).to_have_text("relu")
    expect(page.locator("#boxes")).to_be_in_viewport()


def test_a_table_is_sorted_by_number_and_filtered(show, trace_file):
    times = {"nine": 9, "long": 2000, "eighty": 80}
    page = show(trace_file(*(("cpu_op", name, 10 * us, us) for name, us in times.items())))
    names = page.locator("#ops .name:visible")
    expect(names).to_have_text(["long", "eighty", "nine"])
    page.locator("#ops").get_by_role("button", name="Self").click()
    expect(names).to_have_text(["nine", "eighty", "long"])
    page.locator("#ops .filter").fill("G")
    expect(names).to_have_text(["eighty", "long"])


def test_hostile_names_stay_text(show, trace_file):
    events = [("cpu_op", name, 1000 + 100 * n, 90 - n) for n, name in enumerate(HOSTILE)]
    events += [("cpu_op", "\x1b[31m\u202ered", 1, 1)]
    events += [("user_annotation", f"enumerate(DataLoader)#{HOSTILE[0]}", 2000, 5000)]
    file = trace_file(*events, path=f"{HOSTILE[0]}.json")
    document = json.loads(file.read_text())
    named = {"ph": "M", "name": "thread_name", "pid": 0, "tid": 1, "args": {"name": HOSTILE[0]}}
    file.write_text(json.dumps({"traceEvents": [named, *document["traceEvents"]]}))

    page = show(file)
    expect(page.locator(".finding")).to_contain_text(HOSTILE[0])
    expect(page.locator("#labels .track")).to_contain_text(HOSTILE[0])
    expect(page.locator("#ops .name").last).to_have_text(r"\x1b[31m\u202ered")
    for place, name in enumerate(HOSTILE, 1):
        page.locator("#ops .name button").nth(place).click()
        expect(page.locator("#selection b")).to_have_text(name)
        point_at(page, 0.5)
        expect(page.locator("#tooltip b")).to_have_text(name)
    expect(page.locator("img, [onerror], [onfocus]")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)
    expect(page).to_have_title(f"{file.name} · hive profile")


def test_ranks_share_a_clock_and_fold(show, trace_file):
    for rank in (0, 1):
        header = {"distributedInfo": {"rank": rank}}
        trace_file(("kernel", f"on {rank}", 1000 + 50 * rank, 50), path=f"r/{rank}.json", **header)
    page = show("r")
    expect_in_view(page, "100 us")
    expect(page.locator("#labels .group")).to_have_text(["Rank 0 · GPU 0", "Rank 1 · GPU 0"])
    page.locator("#labels .group").last.click()
    expect(page.locator("#labels .track:visible")).to_have_count(1)
    page.locator("#ops").get_by_role("button", name="on 1").click()
    expect(page.locator("#labels .track:visible")).to_have_count(2)
    expect(page.locator("#selection")).to_contain_text("from 50 us")


def test_a_long_recording_is_drawn_in_blocks_and_says_so(show, trace_file, monkeypatch):
    monkeypatch.setattr("hive.profiler.report.page.timeline.MAX_BOXES", 103)
    page = show(trace_file(*(("kernel", "tiny", 1000 + 10 * n, 5) for n in range(1000))))
    expect(page.locator("#timeline .note")).to_contain_text("has 1,000 events")
    expect(page.locator("#ops tbody")).to_contain_text("1,000")
    point_at(page, 0.1)
    expect(page.locator("#tooltip b")).to_have_text("34 short events")
    page.get_by_role("button", name="Full detail").click()
    expect_in_view(page, "400 us")
    point_at(page, 0.5)
    expect(page.locator("#tooltip b")).to_have_text("tiny")


def test_an_empty_recording_says_what_to_do(show, trace_file):
    expect(show(trace_file()).locator("#findings")).to_contain_text("holds no events")


def test_the_page_names_no_folder_of_its_writer(show, trace_file, tmp_path):
    file = trace_file(("cpu_op", "a", 1, 1), ("cpu_op", "b", 2, 1))
    file.write_bytes(file.read_bytes()[:-10])
    expect(show(file.resolve()).locator(".warnings")).to_contain_text(file.name)
    assert str(tmp_path) not in Path("report.html").read_text()


def test_it_follows_a_dark_theme(show, training):
    page = show(training, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


@pytest.mark.parametrize(
    ("trace", "sections"),
    [
        ("kineto/two_rank_sampled", "Findings Steps Devices Host Ranks Timeline Ops"),
        ("xplane/tpu_inference", "Findings Devices Host Memory Timeline Ops"),
    ],
)
def test_real_traces_fit_a_phone(show, trace, sections):
    page = show(needs.shared(f"data/traces/{trace}"), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    links = page.locator("nav a")
    expect(links).to_have_text(sections.split())
    expect(links.last).to_be_in_viewport(ratio=1)
    links.last.tap()
    expect(page.locator("#ops h2")).to_be_in_viewport()
