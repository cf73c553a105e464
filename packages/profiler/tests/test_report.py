import json
import operator
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hive.core import InputError
from hive.core.cli.main import main
from hive.profiler import analyze, compare, read
from hive.profiler.analysis import call_tree
from hive.profiler.analysis.intervals import Intervals
from hive_testing import needs

intervals = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 15)), min_size=1, max_size=6)


@pytest.fixture
def in_process(capsys, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["hive", "profile", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            sys.exit(main())
        return ended.value.code or 0, capsys.readouterr().out

    return run


def instants(spans):
    return {moment for start, length in spans for moment in range(start, start + length)}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(compute=intervals, comm=intervals, copies=intervals)
def test_device_totals_equal_a_count_of_microseconds(trace_file, compute, comm, copies):
    file = trace_file(
        *(("kernel", "gemm", *span) for span in compute),
        *(("kernel", "ncclDevKernel_AllReduce", *span) for span in comm),
        *(("gpu_memcpy", "Memcpy HtoD", *span) for span in copies),
    )
    (device,) = analyze(read(file)).devices
    compute, comm, copies = map(instants, (compute, comm, copies))
    busy = compute | comm | copies
    assert device.span_us == max(busy) + 1 - min(busy)
    assert device.idle_us == device.span_us - len(busy)
    assert (device.compute_us, device.comm_us) == (len(compute), len(comm))
    assert device.copy_us == len(copies)
    assert device.overlap_pct == pytest.approx(100 * len(compute & comm) / len(comm))


def test_self_time_leaves_out_callees_and_recursion_counts_once(trace_file):
    file = trace_file(
        ("cpu_op", "leaf", 3, 5),
        ("cpu_op", "walk", 2, 7),
        ("cpu_op", "walk", 1, 9),
        ("cpu_op", "other thread", 2, 1, 2),
        ("user_annotation", "ProfilerStep#1", 1, 20),
    )
    report = analyze(read(file))
    assert [(op.name, op.total_us, op.self_us, op.calls) for op in report.host_ops] == [
        ("leaf", 5, 5, 1),
        ("walk", 9, 4, 2),
        ("other thread", 1, 1, 1),
    ]
    assert [op.name for op in report.top_ops] == ["walk", "leaf", "other thread"]


def test_the_json_has_the_fixed_keys(hive, trace_file):
    file = trace_file(("kernel", "gemm", 1, 2), ("user_annotation", "ProfilerStep#1", 1, 3))
    report = hive.json("profile", "report", file)
    fixed = {"name", "rank", "span_us", "idle_us", "compute_us", "comm_us", "overlap_pct"}
    assert report["devices"][0].keys() >= fixed
    assert report["devices"][0]["overlap_pct"] is None
    assert report["steps"] == [{"rank": 0, "name": "ProfilerStep#1", "duration_us": 3}]
    assert report["top_ops"] == [{"name": "gemm", "total_us": 2, "self_us": 2, "calls": 1}]
    assert report["findings"] == report["warnings"] == []


def test_a_name_stays_text_in_the_terminal(hive, trace_file):
    output = hive("profile", "report", trace_file(("cpu_op", "\x1b[2J[bold]op", 1, 2))).stdout
    assert r"\x1b[2J[bold]op" in output


def test_a_file_that_is_no_trace_is_bad_input(hive, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    error = hive.json("profile", "report", "notes.txt", status=2)["error"]
    assert "notes.txt: it is not a trace" in error["message"]


def test_help_imports_nothing_heavy():
    script = "import sys, hive.profiler.plugin, hive.profiler.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"grpc", "google.protobuf", "numpy", "msgspec", "asyncssh"} & set(loaded)


def steps_of(milliseconds, count=3, op="gemm"):
    length = milliseconds * 1000
    for step in range(count):
        yield "user_annotation", f"ProfilerStep#{step}", 1 + step * length, length
        yield "kernel", op, 1 + step * length, length


def test_step_statistics_are_computed(trace_file):
    steps = [("user_annotation", f"ProfilerStep#{n}", 100 * n, 10 * n) for n in (1, 2, 6)]
    times = analyze(read(trace_file(*steps))).ranks[0].steps
    assert (times.count, times.min_us, times.median_us, times.max_us) == (3, 10, 20, 60)
    assert (times.mean_us, times.p95_us, times.stdev_us) == (30, 56, pytest.approx(21.602))


def test_a_diff_compares_per_step_so_recordings_may_differ_in_length(trace_file):
    before = read(trace_file(*steps_of(10, count=2), path="a.json"))
    after = read(trace_file(*steps_of(12, count=5), path="b.json"))
    change = compare(before, after)
    assert (change.overall.change_pct, change.warnings) == (20, ())
    assert [(op.name, op.change_us) for op in change.device_ops] == [("gemm", 2000)]
    assert "devices' compute" in change.summary
    assert "about the same" in compare(before, before).summary


def test_a_diff_without_steps_says_what_it_compares(trace_file):
    before = read(trace_file(("kernel", "old", 1, 10), path="a.json"))
    change = compare(before, read(trace_file(("kernel", "new", 1, 30), path="b.json")))
    assert (change.per_step, change.overall.change_pct) == (False, 200)
    assert [(op.name, op.change_pct) for op in change.device_ops] == [("new", None), ("old", -100)]
    assert "whole recordings" in change.warnings[0]


def test_an_empty_trace_cannot_pass_a_diff(trace_file):
    with pytest.raises(InputError, match="nothing to compare"):
        compare(read(trace_file(*steps_of(1), path="a.json")), read(trace_file(path="b.json")))


@pytest.mark.parametrize(
    ("files", "limit", "status"),
    [("ab", "5%", 1), ("ab", "10%", 0), ("ba", "5%", 0), ("ab", "0.05", 2), ("ab", "-5%", 2)],
)
def test_fail_over_sets_the_exit_code_of_a_diff(trace_file, in_process, files, limit, status):
    trace_file(*steps_of(10), path="a"), trace_file(*steps_of(11), path="b")
    code, output = in_process("diff", *files, f"--fail-over={limit}", "--json")
    assert code == status
    assert json.loads(output).get("failed", "refused") == [False, True, "refused"][status]


def test_a_name_stays_text_in_a_diff(trace_file, in_process):
    trace_file(*steps_of(10), path="a"), trace_file(*steps_of(20, op="\x1b[2J\nop"), path="b")
    _, output = in_process("diff", "a", "b")
    assert r"\x1b[2J op" in output
    assert "\x1b" not in output


def test_the_example_opens_with_its_finding(in_process):
    _, output = in_process("report", needs.REPOSITORY / "examples/input_bound.pt.trace.json.gz")
    assert output.startswith("Findings\n1. input-bound: ")


def test_exports_do_not_change_the_next_report_of_their_folder(trace_file, in_process):
    trace_file(*steps_of(1), *steps_of(1, op="other"), path="runs/a.json")
    flags = ["--html", "runs/r.html", "--perfetto", "runs/p.json", "--csv", "runs/csv"]
    first = json.loads(in_process("report", "runs", "--top", "1", "--json", *flags)[1])
    again = json.loads(in_process("report", "runs", "--top", "1", "--json")[1])
    assert all(Path(file).stat().st_size for file in first["written"])
    assert first | {"written": []} == again


def test_an_export_never_replaces_a_trace(trace_file, in_process):
    file = trace_file(*steps_of(1))
    saved = file.read_bytes()
    assert in_process("report", file, "--perfetto", file)[0] == 2
    assert file.read_bytes() == saved


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=12), st.integers(0, 3))
@example([(0, 1), (0, 1), (1, 0), (1, 1)], 1)
@example([(0, 1), (0, 1), (1, 0), (1, 1)], 3)
def test_an_events_parent_is_the_innermost_enclosing_event(spans, passes):
    ends = [start + length for start, length in sorted(spans, key=lambda s: (s[0], -s[1]))]
    around = [[i for i in range(row) if ends[i] >= end] for row, end in enumerate(ends)]
    with mock.patch.object(call_tree, "_MAX_PASSES", passes):
        parents = call_tree.parents(np.array(ends, np.int64))
    assert parents.tolist() == [max(rows, default=-1) for rows in around]


@given(first=intervals, second=intervals)
def test_intervals_behave_as_sets(first, second):
    def spans(pairs):
        start, length = np.array(pairs).T
        return Intervals.covering(start, start + length)

    for operation in (operator.and_, operator.or_, operator.sub):
        result = operation(spans(first), spans(second))
        pairs = zip(result.start.tolist(), result.lengths.tolist(), strict=True)
        assert instants(pairs) == operation(instants(first), instants(second))
        assert result.total == len(operation(instants(first), instants(second)))
    start, length = np.array(second).T
    shared = [len(instants(first) & instants([pair])) for pair in second]
    assert spans(first).overlap_with_each(start, start + length).tolist() == shared
    assert spans(first).overlap_ns(spans(second)) == len(instants(first) & instants(second))


def test_an_idle_device_is_explained_though_no_known_fault_fits(trace_file, in_process):
    file = trace_file(
        ("kernel", "gemm", 1, 1000),
        ("cuda_runtime", "cudaFree", 1001, 8000),
        ("python_function", "threading.py(359): wait", 1, 10_000, 2),
        ("", "a thread of the runtime", 1001, 100, 3),
        ("kernel", "gemm", 9001, 1000),
    )
    report = analyze(read(file))
    assert report.summary == (
        "The device is idle 80% of the time and computing 20%. For 100% of the idle time, the host "
        "was running or launching ops. The host's costliest op in idle time is cudaFree (8.0 ms)."
    )
    assert [op.name for op in report.idle_ops] == ["cudaFree", "a thread of the runtime"]
    assert "idle 80% of the time" in in_process("report", file)[1]
