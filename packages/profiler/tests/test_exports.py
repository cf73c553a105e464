"""Perfetto's trace JSON, and CSV."""

import csv
import gzip
import itertools
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive.core import HiveError, InputError
from hive.profiler import analyze, read, write_csv, write_html, write_perfetto
from hive_testing import needs


def exported(*paths, **options):
    warnings = write_perfetto(read(*paths), "out.json.gz", **options)
    return json.loads(gzip.decompress(Path("out.json.gz").read_bytes()))["traceEvents"], warnings


def spans_in(events):
    return [event for event in events if event["ph"] == "X"]


def read_csv(name):
    with Path("csv", f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_ranks_become_named_processes_on_one_clock(trace_file):
    name = 'a "quoted" \\ 漢\n'
    for rank in (0, 1):
        events = [("cpu_op", name, 1000 + rank, 5), ("kernel", "gemm", 1002.5 + rank, 0.25, 7)]
        trace_file(*events, path=f"runs/{rank}.json", distributedInfo={"rank": rank})
    events, warnings = exported("runs")
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert [(processes[e["pid"]], e["name"], e["ts"], e["dur"]) for e in spans_in(events)] == [
        ("Rank 0 · GPU 0", "gemm", 2.5, 0.25),
        ("Rank 0 · Host", name, 0, 5),
        ("Rank 1 · GPU 0", "gemm", 3.5, 0.25),
        ("Rank 1 · Host", name, 1, 5),
    ]
    assert warnings == ()


def test_recordings_from_different_days_each_start_at_zero(trace_file):
    files = [trace_file(("cpu_op", "a", 1 + day * 1e11, 5), path=f"{day}.json") for day in (0, 1)]
    events, (warning,) = exported(*files)
    assert [span["ts"] for span in spans_in(events)] == [0, 0]
    assert "far apart" in warning


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 12)), min_size=1, max_size=10))
def test_every_event_is_kept_and_none_half_overlaps_another_of_its_thread(trace_file, times):
    spans = spans_in(exported(trace_file(*(("kernel", "k", *time) for time in times)))[0])
    first = min(start for start, _ in times)
    assert Counter((span["ts"] + first, span["dur"]) for span in spans) == Counter(times)
    for a, b in itertools.permutations(spans, 2):
        crosses = a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]
        assert not (crosses and a["tid"] == b["tid"])


def test_too_many_events_give_the_steps_the_longest_and_one_stretch_in_full(trace_file):
    steps = [("user_annotation", f"ProfilerStep#{n}", 1000 * (n + 1), 1000) for n in range(10)]
    tiny = [("cpu_op", "tiny", 1000 + 10 * n, 5) for n in range(1000)]
    file = trace_file(*steps, *tiny, ("kernel", "long", 10_500, 400, 7))
    events, (warning,) = exported(file, max_events=200)
    assert len(events) <= 200
    names = Counter(span["name"] for span in spans_in(events))
    assert names.keys() == {"tiny", "long", *(step[1] for step in steps)}
    starts = [span["ts"] for span in spans_in(events) if span["name"] == "tiny"]
    assert starts == [5000 + 10 * n for n in range(len(starts))]
    assert len(starts) >= 100
    assert "within 200 events" in warning
    with pytest.raises(InputError, match="cannot be 0"):
        exported(file, max_events=0)


def test_an_xspace_is_exported_with_the_times_and_peaks_of_its_report():
    folder = needs.shared("data/traces/xplane/tpu_inference")
    report, (events, _) = analyze(read(folder)), exported(folder)
    top = report.top_ops[0]
    times = [span["dur"] for span in spans_in(events) if span["name"] == top.name]
    assert (len(times), sum(times)) == (top.calls, pytest.approx(top.total_us))
    for peak in report.memory:
        sizes = [e["args"]["bytes"] for e in events if (e["ph"], e["name"]) == ("C", peak.device)]
        assert max(sizes) == peak.allocated_bytes


def test_csv_holds_the_numbers_of_the_report_and_every_op(hive):
    example = needs.REPOSITORY / "examples/input_bound.pt.trace.json.gz"
    hive("profile", "report", example, "--top", "1", "--csv", "csv")
    report = analyze(read(example), top=None)
    assert [(row["name"], float(row["self_us"])) for row in read_csv("host_ops")] == [
        (op.name, op.self_us) for op in report.host_ops
    ]
    assert float(read_csv("ranks")[0]["step_median_us"]) == report.ranks[0].steps.median_us
    assert float(read_csv("hosts")[0]["input_us"]) == report.hosts[0].activities[0].time_us
    assert tuple(read_csv("findings")[0]["advice"].splitlines()) == report.findings[0].advice


def test_a_later_report_leaves_no_row_of_an_earlier_one(trace_file):
    write_csv(analyze(read(trace_file(("kernel", "k", 1, 5), ("kernel", "k", 9, 1)))), "csv")
    (device,) = read_csv("devices")
    assert (device["idle_us"], device["overlap_pct"]) == ("3.0", "")
    write_csv(analyze(read(trace_file(("cpu_op", "a", 1, 5)))), "csv")
    assert read_csv("devices") == read_csv("device_ops") == []


def test_a_name_is_never_a_formula_nor_two_cells(trace_file):
    names = ["=1+1", "@SUM(A1)", 'a,b;"c"\nd', "\x1b[31m"]
    file = trace_file(*(("cpu_op", name, 100 * n, 10 - n) for n, name in enumerate(names, 1)))
    write_csv(analyze(read(file)), "csv")
    assert [row["name"] for row in read_csv("host_ops")] == [
        "'=1+1",
        "'@SUM(A1)",
        'a,b;"c"\nd',
        "\ufffd[31m",
    ]


def test_a_file_whose_name_is_not_utf_8_is_exported(trace_file):
    files = [trace_file(("kernel", "k", 1, 5), path=f"caf\udce9{n}.json") for n in (0, 1)]
    profile = read(*files)
    write_html(profile, analyze(profile), "report.html")
    write_csv(analyze(profile), "csv")
    write_perfetto(profile, "caf\udce9漢.json.gz")
    assert len(read_csv("devices")) == 2
    assert len(spans_in(exported(*files)[0])) == 2


@pytest.mark.parametrize("place", ["trace.json/below", "folder"])
def test_a_place_that_cannot_be_written_is_named(trace_file, place):
    Path("folder/steps.csv").mkdir(parents=True)
    profile = read(trace_file(("cpu_op", "a", 1, 5)))
    report = analyze(profile)
    for write in (
        lambda: write_html(profile, report, place),
        lambda: write_perfetto(profile, place),
        lambda: write_csv(report, place),
    ):
        with pytest.raises(HiveError, match=place):
            write()
