"""The price of a node at capture time, and the cost of idle time in the report."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from hive.core import Device, Node, NodeReading
from hive.profiler import analyze, prices, read
from hive.profiler.captures.logdir import open_destination
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.session import CaptureSession

HALF_IDLE = ("kernel", "gemm", 0, 25), ("kernel", "gemm", 75, 25)


@pytest.fixture
def capture_on(trace_file, monkeypatch):
    """Each node has four GPUs, unless it is called `silent`."""

    def reading(node):
        gpus = range(0 if node.name == "silent" else 4)
        devices = tuple(Device(id=f"GPU-{i}", index=i, vendor="nvidia") for i in gpus)
        return NodeReading(node=node, taken_at=datetime.now(UTC), devices=devices)

    def capture_on(*nodes, logdir="profiles"):
        with open_destination(logdir) as destination:
            session = CaptureSession(CaptureOptions(), destination.folder)
            for rank, node in enumerate(nodes):
                path = session.trace_path(node.name, ".json")
                file = trace_file(*HALF_IDLE, path=path, distributedInfo={"rank": rank})
                session.files[file], session.nodes[file] = node.name, node
            return destination.finish(session).folder

    monkeypatch.setattr(prices, "probe", lambda nodes: list(map(reading, nodes)))
    return capture_on


def costs(report):
    return [device.idle_cost_per_hour for device in report.devices]


def test_idle_time_costs_the_gpus_share_of_its_node_wherever_the_folder_goes(capture_on):
    folder = capture_on(Node(name="a", hourly_price=32), Node(name="b", hourly_price=10))
    report = analyze(read(folder.rename("moved")))
    assert (costs(report), report.warnings) == ([4, 1.25], ())
    assert report.summary.endswith("Idle time costs $5.25 for each hour of the run.")
    assert costs(analyze(read("moved/b.json"))) == [1.25]


def test_prices_go_to_a_bucket_with_the_traces(capture_on, hive_home):
    url = capture_on(Node(name="a", hourly_price=32), logdir="memory://priced")
    assert costs(analyze(read(url))) == [4]
    assert not list(hive_home.rglob(prices.PRICES_FILE))


def test_a_free_node_costs_nothing_even_if_its_gpus_are_unknown(capture_on):
    assert costs(analyze(read(capture_on(Node(name="silent", hourly_price=0))))) == [0]


@pytest.mark.parametrize("other", [Node(name="b"), Node(name="silent", hourly_price=8)])
def test_an_unknown_price_is_not_zero_and_gives_no_sum(capture_on, other):
    report = analyze(read(capture_on(Node(name="a", hourly_price=32), other)))
    assert costs(report) == [4, None]
    assert "$" not in report.summary


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 2, "gpu_hourly_prices": {}}',
        '{"version": 1, "gpu_hourly_prices": {"trace.json": NaN}}',
    ],
)
def test_a_damaged_prices_file_gives_only_a_warning(trace_file, text):
    Path(prices.PRICES_FILE).write_text(text)
    report = analyze(read(trace_file(*HALF_IDLE)))
    assert costs(report) == [None]
    assert "idle time has no price" in report.warnings[0]
