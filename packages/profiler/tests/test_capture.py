"""Captures from a fake profiler server, which fails on demand and needs no JAX."""

import itertools
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import fsspec
import grpc
import pytest

from hive.core import HiveError, InputError
from hive.profiler import analyze, capture, protos, read
from hive.profiler.captures.sources import resolve
from hive.profiler.cli import tpu_command
from hive.profiler.monitor import Monitor
from hive_testing import needs
from hive_testing.processes import eventually, free_port

UNAVAILABLE = (grpc.StatusCode.UNAVAILABLE, "Starting up.")
BUSY = (grpc.StatusCode.INTERNAL, "Another profiling session active.")
MOMENT = timedelta(milliseconds=1)


class FakeProfilerServer:
    """A fake gRPC profiler service. Each call takes the next reply, and the last one repeats."""

    def __init__(self, *replies, service="tensorflow.ProfilerService", waits=False, monitor=None):
        self.replies, self.waits, self.monitor = list(replies or [b"trace"]), waits, monitor
        self.requests, self.times, self.terminated = [], [], []
        self.ended = threading.Event()
        methods = {"Profile": self.profile, "Terminate": self.terminate}
        methods |= {"Monitor": self.report} if monitor else {}
        handlers = {name: grpc.unary_unary_rpc_method_handler(m) for name, m in methods.items()}
        self.server = grpc.server(
            ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, handlers)]
        )
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self.server.start()

    def profile(self, request, context):
        self.requests.append(protos.decode("ProfileRequest", request))
        self.times.append(time.monotonic())
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        if isinstance(reply, tuple):
            context.abort(*reply)
        if self.waits:
            self.ended.wait()
        return protos.encode("ProfileResponse", xspace=reply, empty_trace=not reply)

    def terminate(self, request, _):
        self.terminated.append(protos.decode("TerminateRequest", request).session_id)
        self.ended.set()
        return b""

    def report(self, request, _):
        self.requests.append(protos.decode("MonitorRequest", request))
        return protos.encode("MonitorResponse", **self.monitor)


class OldProfilerServer(FakeProfilerServer):
    """A server that saves the trace on its host, as that of JAX 0.4.30 does."""

    def profile(self, request, context):
        reply = protos.decode("ProfileResponse", super().profile(request, context))
        request = self.requests[-1]
        self.folder = Path(request.repository_root, request.session_id)
        if reply.xspace != b"on another host":
            self.folder.mkdir()
            (self.folder / f"{request.host_name}.xplane.pb").write_bytes(reply.xspace)
        return protos.encode("ProfileResponse", empty_trace=reply.empty_trace)


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr("hive.profiler.captures.xla._FIRST_PAUSE_S", 0.05)
    started = []

    def start(*replies, server_class=FakeProfilerServer, **options):
        started.append(server_class(*replies, **options))
        return started[-1]

    yield start
    for profiler in started:
        profiler.ended.set()
        profiler.server.stop(None).wait()


def test_a_large_reply_is_saved_where_tensorboard_looks(serve):
    profiler = serve(b"x" * 6_000_000)
    captured = capture(f"grpc://{profiler.address}", logdir="runs")
    assert captured.folder.parent == Path("runs/plugins/profile")
    assert captured.files == (captured.folder / f"127.0.0.1_{profiler.port}.xplane.pb",)
    assert captured.files[0].read_bytes() == b"x" * 6_000_000


def test_what_an_old_server_saves_on_its_host_is_fetched_or_else_named(serve):
    near, idle, far = (
        serve(r, server_class=OldProfilerServer) for r in (b"trace", b"", b"on another host")
    )
    captured = capture(near.address, idle.address, far.address)
    assert [file.read_bytes() for file in captured.files] == [b"trace"]
    assert not near.folder.exists()
    assert not idle.folder.exists()
    assert "was idle" in captured.missing[idle.address]
    assert f"on its host as {far.folder}/" in captured.missing[far.address]
    assert len(far.requests) == 1


def test_hosts_get_one_start_time(serve):
    server, other_server = serve(), serve()
    capture(f"{server.address},{other_server.address}", server.address, duration="1.5s")
    (first,), (second,) = server.requests, other_server.requests
    assert first.opts == second.opts
    assert first.opts.start_timestamp_ns > 0
    assert first.opts.duration_ms == 1500


def test_retries_pause_for_longer_each_time(serve):
    profiler = serve(UNAVAILABLE, BUSY, b"", b"at last")
    assert capture(profiler.address, attempts=4).files[0].read_bytes() == b"at last"
    pauses = [later - earlier for earlier, later in itertools.pairwise(profiler.times)]
    assert all(pause >= 0.045 * 2**place for place, pause in enumerate(pauses))
    assert len({request.session_id for request in profiler.requests}) == 4


@pytest.mark.parametrize(
    ("reply", "code", "calls"),
    [
        (UNAVAILABLE, "no-server", 3),
        (b"", "idle", 3),
        (BUSY, "busy", 3),
        ((grpc.StatusCode.INVALID_ARGUMENT, "No."), "failed", 1),
    ],
)
def test_each_failure_has_its_code_and_only_temporary_ones_are_retried(serve, reply, code, calls):
    profiler = serve(reply)
    with pytest.raises(HiveError) as failure:
        capture(profiler.address)
    assert (failure.value.code, len(profiler.requests)) == (code, calls)


def test_an_idle_host_is_not_retried_once_another_has_given_a_trace(serve, monkeypatch):
    monkeypatch.setattr("hive.profiler.captures.xla._FIRST_PAUSE_S", 2)
    working, idle = serve(), serve(b"")
    assert "was idle" in capture(working.address, idle.address).missing[idle.address]
    assert len(idle.requests) == 1


def test_ctrl_c_ends_the_retries(hive, serve):
    server = serve(BUSY)
    client = hive.start("profile", server.address, "--attempts", "100", "--json")
    eventually(lambda: len(server.requests) >= 3)
    client.send_signal(signal.SIGINT)
    assert client.wait(60) != 0
    assert json.load(client.stdout)["error"]["code"] in ("busy", "interrupted")


def test_a_partial_capture_keeps_what_came_and_names_the_rest(hive, serve):
    good, idle, dead = serve().address, serve(b"").address, f"127.0.0.1:{free_port()}"
    done = hive("profile", good, idle, dead, "--attempts", "1")
    assert Path(done.stdout.strip()).read_bytes() == b"trace"
    assert f"The job at {idle} was idle" in done.stderr
    assert f"No profiler server answers at {dead}" in done.stderr


def test_no_trace_is_a_failure_and_leaves_no_folder(hive):
    flags = ["--logdir", "a/b", "--attempts", "1"]
    error = hive.json("profile", f"localhost:{free_port()}", *flags, status=1)["error"]
    assert error["code"] == "no-server"
    assert not Path("a").exists()


def test_ctrl_c_ends_every_server_early_and_keeps_the_data(hive, serve):
    server, other_server = serve(b"so far", waits=True), serve(b"", waits=True)
    client = hive.start(
        "profile", server.address, other_server.address, "--duration", "1h", "--json"
    )
    eventually(lambda: server.requests and other_server.requests)
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 0
    captured = json.load(client.stdout)
    assert captured["interrupted"]
    assert [Path(file).read_bytes() for file in captured["files"]] == [b"so far"]
    assert "was interrupted" in captured["missing"][0]["error"]
    assert server.terminated == [server.requests[0].session_id]


def test_another_grpc_service_is_not_taken_for_a_profiler(serve):
    with pytest.raises(HiveError, match="another service is there"):
        capture(serve(service="other.Service").address)


def test_proxy_variables_are_ignored(serve, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert len(capture(serve().address).files) == 1


@pytest.mark.parametrize("logdir", ["runs", "memory://bucket/again"])
def test_captures_in_one_second_get_a_folder_each(serve, logdir):
    address = serve().address
    assert len({capture(address, logdir=logdir).folder for _ in range(3)}) == 3


def test_a_url_gets_the_same_layout_and_no_copy_stays_here(serve, hive_home):
    profiler = serve()
    captured = capture(profiler.address, logdir="memory://bucket/runs/")
    assert captured.folder.startswith("memory://bucket/runs/plugins/profile/2")
    assert captured.files == (f"{captured.folder}/127.0.0.1_{profiler.port}.xplane.pb",)
    store = fsspec.filesystem("memory")
    assert list(map(store.cat_file, store.find("/bucket/runs"))) == [b"trace"]
    assert not list(hive_home.rglob("*.pb"))


def test_a_mistyped_bucket_is_refused_and_not_created(monkeypatch):
    made = []

    class Buckets(fsspec.AbstractFileSystem):
        """As in s3fs, making a folder makes its bucket."""

        protocol = "s3"

        def makedirs(self, path, exist_ok):
            made.append(path)

        def _open(self, path, **_):
            raise FileNotFoundError("The specified bucket does not exist")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "s3", Buckets)
    with pytest.raises(InputError, match="bucket does not exist"):
        capture(f"127.0.0.1:{free_port()}", logdir="s3://typo/runs")
    assert not made


def test_a_trace_that_cannot_be_uploaded_is_kept(serve, hive_home, monkeypatch):
    def refuse(*_):
        raise PermissionError("over quota")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "put_file", refuse)
    with pytest.raises(HiveError, match="over quota") as failure:
        capture(serve().address, logdir="memory://bucket/full")
    (kept,) = hive_home.rglob("*.pb")
    assert str(kept.parent) in failure.value.remedy


def test_nodes_are_reached_through_tunnels(sandbox, serve):
    port, old = serve().port, serve(b"saved", server_class=OldProfilerServer).port
    captured = capture(f"sandbox-[0-1]:{port}", f"sandbox-1:{old}", f"sandbox-0:{free_port()}")
    assert {file.name: file.read_bytes() for file in captured.files} == {
        f"sandbox-0_{port}.xplane.pb": b"trace",
        f"sandbox-1_{port}.xplane.pb": b"trace",
        f"sandbox-1_{old}.xplane.pb": b"saved",
    }
    (reason,) = captured.missing.values()
    assert reason.startswith("No profiler server answers at sandbox-0:")


def test_the_address_of_a_node_stands_for_it_unless_it_is_loopback(hive_home):
    nodes = '[nodes.far]\naddress = "far.invalid"\n[nodes.near]\naddress = "127.0.0.1"\n'
    (hive_home / "hive.toml").write_text(nodes)
    far, near = resolve(["far.invalid:9012", "127.0.0.1:9012"])
    assert (far.node.name, near.node) == ("far", None)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (" ", {}, "nothing to profile"),
        ("localhost", {}, "neither a port nor a run"),
        ("localhost:99999", {}, "no valid port"),
        ("http://localhost:9012", {}, "not a host name"),
        ("run:123456", {}, "123456"),
        ("pid:0", {}, "names no process"),
        ("pid:1;id", {}, "names no process"),
        ("localhost:9012", {"duration": "2"}, "not a duration"),
        ("localhost:9012", {"duration": "2h"}, "limit of one hour"),
        ("localhost:9012", {"duration": "2s", "steps": 2}, "not both"),
        ("localhost:9012", {"steps": 0}, "must be from 1"),
        ("localhost:9012", {"steps": 2}, "only in a run of PyTorch"),
        ("localhost:9012", {"stacks": True}, "does not sample"),
        ("localhost:9012", {"attempts": 0}, "must be from 1"),
        ("localhost:9012", {"logdir": "bucket://runs"}, "not a known kind of storage"),
    ],
)
def test_bad_input_is_refused_before_anything_is_recorded(source, options, cause):
    with pytest.raises(InputError, match=cause):
        capture(source, **options)
    assert not list(Path().iterdir())


def test_a_store_without_its_package_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(InputError, match="pip install s3fs"):
        capture("localhost:9012", logdir="s3://bucket")


def test_the_monitor_call_is_used_where_it_exists(hive, serve):
    full = serve(monitor={"result": {"detail": 3, "idle_pct": 12.5, "step_ms": 80}})
    bare = serve(monitor={"result": {"detail": 1, "matrix_pct": 40}})
    flags = ["--count", "2", "--every", "1ms", "--json"]
    lines = hive("profile", "monitor", full.address, bare.address, *flags).stdout.splitlines()
    keys = ("source", "step_ms", "idle_pct", "matrix_unit_pct")
    assert len(lines) == 4
    assert {tuple(json.loads(line)[key] for key in keys) for line in lines} == {
        (full.address, 80, 12.5, 0),
        (bare.address, None, None, 40),
    }


def test_without_a_monitor_call_short_captures_give_the_figures(serve):
    (recorded,) = needs.shared("data/traces/xplane/tpu_inference").glob("*.xplane.pb")
    profiler = serve(b"", recorded.read_bytes())
    (idle,), (busy,) = Monitor(resolve([profiler.address]), MOMENT).rounds(every=MOMENT, count=2)
    assert "was idle" in idle.error
    (device, *others) = analyze(read(recorded)).devices
    shares = [100 * totals.idle_us / totals.span_us for totals in (device, *others)]
    assert min(shares) - 1e-6 <= busy.idle_pct <= max(shares) + 1e-6


def test_the_monitor_gives_up_after_three_failed_rounds(serve):
    rounds = Monitor(resolve([serve(b"", UNAVAILABLE).address]), MOMENT).rounds(
        every=MOMENT, count=None
    )
    assert len(list(itertools.islice(rounds, 3))) == 3
    with pytest.raises(HiveError, match="No profiler server"):
        next(rounds)


@pytest.fixture
def capture_tpu_profile(monkeypatch, capsys):
    def run(*flags, status=0):
        monkeypatch.delenv("TPU_NAME", raising=False)
        monkeypatch.setattr(sys, "argv", ["capture_tpu_profile", *flags])
        with pytest.raises(SystemExit) as ended:
            tpu_command.main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def test_capture_tpu_profile_keeps_the_meaning_of_its_flags(
    capture_tpu_profile, serve, monkeypatch
):
    master, worker = serve(), serve()
    monkeypatch.setenv("RUNS", "old")
    printed = capture_tpu_profile(
        f"--service_addr=grpc://{master.address}",
        *("--tpu", "ignored", "--tpu_zone=z", "--gcp_project=p", "-logdir=$RUNS/logs"),
        f"--workers_list=127.0.0.1,{worker.address}",
        *("--duration_ms=250", "--noinclude_dataset_ops", "--host_tracer_level=3"),
    )
    assert "--tpu is ignored" in printed.err
    assert len(list(Path("old/logs/plugins/profile").glob("*/*.xplane.pb"))) == 2
    options = worker.requests[0].opts
    assert (options.duration_ms, options.include_dataset_ops, options.host_tracer_level) == (
        250,
        False,
        3,
    )


def test_capture_tpu_profile_has_its_defaults_and_fails_without_a_trace(capture_tpu_profile, serve):
    idle = serve(b"")
    flags = (f"--service_addr={idle.address}", "--logdir=logs", "--num_tracing_attempts=2")
    assert "was idle" in capture_tpu_profile(*flags, status=1).err
    options = [
        (request.opts.duration_ms, request.opts.include_dataset_ops) for request in idle.requests
    ]
    assert options == [(2000, True)] * 2


def test_capture_tpu_profile_monitors(capture_tpu_profile, serve):
    profiler = serve(monitor={"text": "Matrix units: 40%"})
    flags = ("--monitoring_level=1", "--num_queries=2", "--display_timestamp=false")
    printed = capture_tpu_profile(f"--service_addr={profiler.address}", "--duration_ms=1", *flags)
    assert printed.out.count("Matrix units: 40%") == 2
    assert [(request.level, request.timestamp) for request in profiler.requests] == [(1, False)] * 2


def test_capture_tpu_profile_maps_the_worker_port_to_the_profiler_port():
    assert tpu_command._address("grpc://127.0.0.1:8470", "1") == "127.0.0.1:8466"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--logdir=logs"], "--tpu or --service_addr"),
        (["--service_addr=localhost:1"], "--logdir"),
        (["--monitoring_level=3"], "0, 1 or 2"),
        (["--duration_ms=-1"], "whole number"),
        (["--duration_ms=999999999999"], "one hour"),
        (["--include_dataset_ops=maybe"], "neither true nor false"),
    ],
)
def test_capture_tpu_profile_refuses_bad_flags(capture_tpu_profile, flags, cause):
    assert cause in capture_tpu_profile(*flags, status=2).err
