"""What a real profiler cannot be made to do, and what must hold where JAX is not installed."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from hive.core import HiveError, InputError
from hive.profiler import capture, protos
from hive_testing.processes import free_port


@pytest.fixture
def serve():
    """Starts a stand-in for the profiler service. Gives its address and the requests it gets."""
    servers = []

    def start(xspace=b"trace", service="tensorflow.ProfilerService"):
        requests = []

        def profile(request, _):
            requests.append(protos.decode("ProfileRequest", request))
            return protos.encode("ProfileResponse", xspace=xspace, empty_trace=not xspace)

        methods = {"Profile": grpc.unary_unary_rpc_method_handler(profile)}
        handlers = [grpc.method_handlers_generic_handler(service, methods)]
        servers.append(server := grpc.server(ThreadPoolExecutor(1), handlers))
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return f"127.0.0.1:{port}", requests

    yield start
    for server in servers:
        server.stop(None).wait()


def test_a_large_reply_is_saved_where_tensorboard_looks(serve):
    address, _ = serve(b"x" * 6_000_000)
    captured = capture(f"grpc://{address}", logdir="runs")
    assert captured.folder.parent == Path("runs/plugins/profile")
    assert captured.files == (captured.folder / f"{address.replace(':', '_')}.xplane.pb",)
    assert captured.files[0].read_bytes() == b"x" * 6_000_000


def test_hosts_get_one_start_time(serve):
    (one, first), (other, second) = serve(), serve()
    capture(f"{one},{other}", one, duration="1.5s")
    assert first == second
    assert first[0].opts.start_timestamp_ns > 0
    assert first[0].opts.duration_ms == 1500


def test_a_partial_capture_keeps_what_came_and_names_the_rest(hive, serve):
    (good, _), (idle, _), dead = serve(), serve(b""), f"127.0.0.1:{free_port()}"
    done = hive("profile", good, idle, dead)
    assert Path(done.stdout.strip()).read_bytes() == b"trace"
    assert f"The job at {idle} was idle" in done.stderr
    assert f"No profiler server answers at {dead}" in done.stderr


def test_no_trace_is_a_failure_and_leaves_no_folder(hive):
    error = hive.json("profile", f"localhost:{free_port()}", "--logdir", "a/b", status=1)["error"]
    assert error["code"] == "no-server"
    assert not Path("a").exists()


def test_another_grpc_service_is_no_profiler(serve):
    with pytest.raises(HiveError, match="another service is there"):
        capture(serve(service="other.Service")[0])


def test_proxy_variables_are_ignored(serve, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert len(capture(serve()[0]).files) == 1


def test_captures_in_one_second_get_a_folder_each(serve):
    address, _ = serve()
    assert len({capture(address).folder for _ in range(3)}) == 3


def test_nodes_are_reached_through_tunnels(sandbox, serve):
    port = serve()[0].partition(":")[2]
    captured = capture(f"sandbox-[0-1]:{port}", f"sandbox-0:{free_port()}")
    assert [file.name for file in captured.files] == [
        f"sandbox-{rank}_{port}.xplane.pb" for rank in (0, 1)
    ]
    (reason,) = captured.missing.values()
    assert reason.startswith("No profiler server answers at sandbox-0:")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (" ", {}, "nothing to profile"),
        ("localhost", {}, "neither a port nor a run"),
        ("localhost:99999", {}, "no valid port"),
        ("http://localhost:9012", {}, "not a host name"),
        ("run:123456", {}, "123456"),
        ("localhost:9012", {"duration": "2"}, "not a duration"),
        ("localhost:9012", {"duration": "2h"}, "limit of one hour"),
        ("localhost:9012", {"logdir": "gs://bucket"}, "not a local folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_recorded(source, options, cause):
    with pytest.raises(InputError, match=cause):
        capture(source, **options)
    assert not list(Path().iterdir())
