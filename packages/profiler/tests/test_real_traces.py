"""Traces from real GPUs and TPUs, against totals that were computed apart from hive."""

import functools
import gzip
import json
import re

import pytest

from hive.profiler import analyze, compare, read
from hive_testing import needs

KINETO = [
    "alexnet",
    "cpu_only",
    "df_index",
    "diff_control",
    "diff_test",
    "gpu_only_mi210",
    "mi250_toy",
    "nccl",
    "qwen_h100",
    "resnet50_workers0",
    "resnet50_workers4",
    "two_rank_sampled",
    "vllm_graph_decode",
]
XPLANE = ["gpu_tf_training", "jax_conv_mi300", "tpu_inference"]
FINDINGS = {
    "cpu_only": ["exposed-communication"],
    "df_index": ["launch-bound", "exposed-communication"],
    "diff_control": ["exposed-communication"],
    "nccl": ["launch-bound"],
    "resnet50_workers0": ["input-bound"],
    "two_rank_sampled": ["exposed-communication"],
}

profile_of = functools.cache(read)


@pytest.fixture
def traces():
    return needs.shared("data/traces")


@pytest.fixture
def expected(traces):
    return json.loads((traces / "expected.json").read_text())


def near(microseconds):
    return pytest.approx(microseconds, abs=1)


def assert_top_ops(report, top5):
    actual = [(op.name, op.total_us, op.calls) for op in report.top_ops[:5]]
    assert actual == [(op["name"], near(op["total_us"]), op["calls"]) for op in top5]


def test_no_trace_is_left_out(expected):
    assert sorted(expected["kineto"]) == [f"kineto/{name}" for name in KINETO]
    assert sorted(expected["xplane"]) == [f"xplane/{name}" for name in XPLANE]


@pytest.mark.parametrize("name", KINETO)
def test_kineto_totals_are_right(traces, expected, name):
    for rank, want in expected["kineto"][f"kineto/{name}"].items():
        report = analyze(profile_of(traces / "kineto" / name / want["file"]))
        assert all(re.search("no trace of|lack their launch", text) for text in report.warnings)
        assert [finding.code for finding in report.findings] == FINDINGS.get(name, [])
        assert [(step.rank, step.name, step.duration_us) for step in report.steps] == [
            (int(rank), step, near(duration)) for step, duration in want["steps_us"]
        ]
        if not want["gpu_events"]:
            assert report.devices == ()
            assert report.top_ops[0].name == "gloo:all_reduce"
            continue
        (device,) = report.devices
        assert (device.rank, device.name) == (int(rank), f"GPU {want['devices'][0]}")
        assert device.events == want["gpu_events"]
        assert device.span_us == near(want["kernel_time_us"])
        assert device.idle_us == near(want["idle_time_us"])
        assert device.compute_us == near(want["compute_time_us"])
        assert sum(part.time_us for part in device.idle_activities) == near(device.idle_us)
        assert device.comm_us == near(want["comm_time_us"])
        assert device.overlap_pct == pytest.approx(want["comp_comm_overlap_pctg"], abs=0.01)
        assert_top_ops(report, want["top5"])


@pytest.mark.parametrize("name", XPLANE)
def test_xspace_totals_are_right(traces, expected, name):
    want = expected["xplane"][f"xplane/{name}"]
    report = analyze(read(traces / "xplane" / name))
    assert {d.name: (d.events, d.span_us, d.idle_us) for d in report.devices} == {
        name: (device["events"], near(device["span_us"]), near(device["idle_us"]))
        for name, device in want["devices"].items()
    }
    assert_top_ops(report, want["top5"])
    assert report.findings == report.warnings == ()


def test_the_diff_of_the_resnet_runs_points_at_the_data_loader(traces):
    files = (next((traces / f"kineto/resnet50_workers{n}").iterdir()) for n in (0, 4))
    change = compare(*map(profile_of, files))
    assert "28.2% shorter" in change.summary
    assert "waiting for the data loader" in change.summary
    assert "DataLoader" in change.host_ops[0].name
    assert ([finding.code for finding in change.gone_findings], change.new_findings) == (
        ["input-bound"],
        (),
    )


def test_peak_memory_is_the_largest_record(traces):
    file = next((traces / "kineto/qwen_h100").iterdir())
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    records = [event["args"] for event in events if event.get("name") == "[memory]"]
    peak = analyze(profile_of(file)).memory[-1]
    assert (peak.device, peak.allocated_bytes, peak.reserved_bytes) == (
        "GPU 0",
        max(record["Total Allocated"] for record in records),
        max(record["Total Reserved"] for record in records),
    )


def test_an_xspace_gives_the_memory_of_each_device(traces):
    report = analyze(read(traces / "xplane/tpu_inference"))
    assert [peak.device for peak in report.memory] == [device.name for device in report.devices]
    assert report.memory[0].allocated_bytes == pytest.approx(16106341504, rel=1e-4)


def test_a_step_that_every_device_repeats_counts_once(traces):
    report = analyze(read(traces / "xplane/gpu_tf_training"))
    assert [step.duration_us for step in report.steps] == [near(19865.491)]


def test_tpu_ops_are_split_by_category(traces):
    for device in analyze(read(traces / "xplane/tpu_inference")).devices:
        assert 0 < device.comm_us < device.compute_us < device.copy_us
        parts = device.compute_us + device.comm_us + device.copy_us + device.idle_us
        assert parts == near(device.span_us)


def test_the_command_sums_the_ranks_of_a_folder(hive, traces):
    folder = traces / "kineto/two_rank_sampled"
    report = hive.json("profile", "report", folder)
    assert [(d["rank"], d["span_us"]) for d in report["devices"]] == [(0, 1222847), (1, 1231186)]
    assert (report["top_ops"][0]["total_us"], report["top_ops"][0]["calls"]) == (775252, 20)
    assert "675.2 ms (55%)" in hive("profile", "report", folder).stdout
