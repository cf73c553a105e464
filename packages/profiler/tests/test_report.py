import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive.profiler import analyze, read
from hive_testing import needs

intervals = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 15)), min_size=1, max_size=6)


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


@pytest.mark.frameworks
def test_a_fresh_pytorch_trace_is_read():
    needs.module("torch")
    script = """
import torch
with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=3),
        on_trace_ready=torch.profiler.tensorboard_trace_handler("runs", use_gzip=True)) as profile:
    for _ in range(4):
        torch.ones(64, 64) @ torch.ones(64, 64)
        profile.step()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    report = analyze(read("runs"))
    assert len(report.steps) == 3
    assert {op.name: op.calls for op in report.top_ops}["aten::mm"] == 3
