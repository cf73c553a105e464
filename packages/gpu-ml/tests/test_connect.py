"""Tests of where workers are placed, which environment they need, and how they stop."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from cryptography import x509

from hive.core import (
    Connections,
    Device,
    HiveError,
    InputError,
    Node,
    NodeReading,
    Program,
    Target,
    block,
    select,
)
from hive.ml import connect
from hive.ml.workers import dask_run, lease, lifecycle, placement, serve, versions
from hive.ml.workers.certificates import new_credentials
from hive.ml.workers.environments import prepare_nodes
from hive_testing.processes import eventually

NOW = datetime.now(UTC)
GUARD_ENV = {"PYTHONPATH": os.environ["PYTHONPATH"]}


def gpu(index, **fields):
    return Device(**{"id": f"GPU-{index}", "index": index, "vendor": "nvidia"} | fields)


def planned_slots(monkeypatch, *nodes):
    """Plan workers for nodes, each given as its selected devices and its reading's fields."""
    targets = [Target(Node(name=f"n{i}"), devices=devices) for i, (devices, _) in enumerate(nodes)]
    pairs = zip(targets, nodes, strict=True)
    readings = [NodeReading(node=t.node, taken_at=NOW, **fields) for t, (_, fields) in pairs]
    monkeypatch.setattr(placement, "probe", lambda _: readings)
    return [
        (s.name, s.target.devices, s.share, s.has_cuda) for s in placement.plan_workers(targets)
    ]


def test_each_gpu_or_slice_gets_a_worker_with_its_share_of_the_node(monkeypatch):
    slices = [gpu(1, id=f"MIG-{i}", parent="GPU-1", mig_index=i) for i in range(2)]
    node = {"devices": (gpu(0), gpu(1, mig_enabled=True), *slices, gpu(2))}
    assert planned_slots(monkeypatch, (("1", "GPU-2"), node), (None, {})) == [
        ("n0/1:0", ("MIG-0",), 0.25, True),
        ("n0/1:1", ("MIG-1",), 0.25, True),
        ("n0/2", ("GPU-2",), 0.25, True),
        ("n1", None, 1.0, False),
    ]


def test_broken_nodes_and_gpus_are_skipped_and_gpus_without_cuda_are_reported(monkeypatch, caplog):
    dead = (None, {"error": "No route."})
    node = {"devices": (gpu(0, error="It fell off the bus."), gpu(1, vendor="amd"))}
    assert planned_slots(monkeypatch, dead, (None, node)) == [("n1/1", ("GPU-1",), 0.5, False)]
    for message in ("n0: No route", "n1/0 is broken", "n1 are not NVIDIA's"):
        assert message in caplog.text
    with pytest.raises(HiveError, match="n0: No route"):
        planned_slots(monkeypatch, dead)


def test_a_certificate_is_valid_on_a_node_whose_clock_lags():
    credentials = new_credentials()
    certificate = x509.load_pem_x509_certificate(credentials.certificate.encode())
    assert certificate.not_valid_before_utc < NOW - timedelta(days=1)
    assert "PRIVATE" not in repr(credentials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "lots"}, "not a size"),
        ({"memory_limit": "600MB"}, "at least"),
        ({"threads": 0}, "at least"),
    ],
)
def test_limits_that_no_worker_can_run_in_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        connect("local", **options)


def test_connecting_again_ends_the_earlier_workers_of_those_gpus(monkeypatch, caplog):
    reading = NodeReading(node=select("local")[0].node, taken_at=NOW, devices=(gpu(0), gpu(1)))
    monkeypatch.setattr(placement, "probe", lambda _: [reading])
    monkeypatch.setattr(lifecycle.Workers, "_start", lambda *_: None)
    monkeypatch.setattr(lifecycle.Workers, "_monitor", lambda *_: None)
    first, neighbor = connect("local/0"), connect("local/1")
    with neighbor, connect("local") as again:
        assert ["closed" in repr(workers) for workers in (first, neighbor, again)] == [
            True,
            False,
            False,
        ]
    assert caplog.text.count("replace the earlier ones") == 1
    with connect("local/0") as first:
        apart = connect("local/1")
        connect("local/0").close()
        assert "closed" not in repr((first, apart))
        apart.close()


def test_a_lease_follows_its_booking(monkeypatch):
    def calendar(*_, **__):
        if isinstance(answer, Exception):
            raise answer
        return [Target(Node(name="n"), devices=answer[0], expires_at=NOW + timedelta(answer[1]))]

    monkeypatch.setattr(lease, "select", calendar)
    for answer, reason in [
        (("ab", 2), None),
        (HiveError("The server is away."), None),
        (("a", 1), "Some of the workers' GPUs have been released."),
        (InputError("It was cancelled."), "It was cancelled."),
        (("ab", -1), "The time of booking:1 ran out"),
    ]:
        later, answer = answer, ("ab", 1)
        current = lease.Lease("booking:1", None)
        answer = later
        current.refresh()
        assert (current.end_reason and current.end_reason[: len(reason)]) == reason
        if answer == ("ab", 2):
            assert current.time_left > timedelta(1)


@pytest.fixture
def box(openssh, hive_home):
    server = openssh()
    (hive_home / "hive.toml").write_text(server.config())
    return server


def test_a_version_mismatch_is_named_with_the_command_that_fixes_it(box, tmp_path):
    (tmp_path / "dask-1.0.dist-info").mkdir()
    (tmp_path / "dask-1.0.dist-info/METADATA").write_text("Name: dask\nVersion: 1.0\n")
    version = versions.version_of("dask")
    cause = rf"box: .* has dask 1.0 \(here {version}\).\n.*--install.*pip install dask=={version}"
    with pytest.raises(HiveError, match=cause):
        connect("box", python=sys.executable, setup=f"echo hello; export PYTHONPATH={tmp_path}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"python": "/no/such/python"}, r"box: no Python 3.11 or later.*\n.*--install"),
        ({"setup": "echo no such env >&2; false"}, "on box: .*no such env"),
        ({"python": "/bin/false", "install": True, "env": {"PATH": "/none"}}, "Cannot .* on box"),
    ],
)
def test_a_node_without_a_python_is_named(box, options, cause):
    with pytest.raises(HiveError, match=cause):
        connect("box", **options)


@pytest.mark.slow
def test_installing_gives_a_node_the_clients_own_code(box):
    # With no index to ask, the real pip is satisfied by this environment's packages.
    packages = f"{GUARD_ENV['PYTHONPATH']}:{sysconfig.get_path('purelib')}"
    env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": packages, "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}

    async def prepare(install):
        options = {"python": sys._base_executable, "install": install, "with_cuda": ()}
        async with Connections() as connections:
            return await prepare_nodes(
                connections, select("box"), Program("true", env=env), **options
            )

    with pytest.raises(HiveError, match="no hivectl-gpu-ml"):
        block(prepare(install=False))
    (node,) = block(prepare(install=True))
    assert Path(node.environment.path).is_relative_to(box.home)
    line = f"{node.environment.command} -c 'import hive.ml.workers.serve as s; print(s.__file__)'"
    shipped = subprocess.check_output(
        line, shell=True, env=env | {"HOME": str(box.home)}, text=True
    )
    assert Path(shipped).is_relative_to(box.home)


def test_a_stop_during_the_removal_of_scratch_files_does_not_interrupt_it(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    stopped_rm = tmp_path / "rm"
    stopped_rm.write_text(f'#!/bin/sh\nkill -TERM $PPID $$\nexec {shutil.which("rm")} "$@"')
    stopped_rm.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(scratch)}
    subprocess.run(
        ["sh", "-c", f'{dask_run._SCRATCH_SCRIPT}touch "${serve.SCRATCH_VARIABLE}/a"'],
        env=env,
        check=True,
    )
    assert list(scratch.iterdir()) == []


def processes_under(scratch):
    processes = psutil.process_iter(["environ"])
    return [p for p in processes if (p.info["environ"] or {}).get("TMPDIR") == str(scratch)]


@pytest.mark.slow
def test_a_bookings_workers_see_one_gpu_each_and_end_with_it(hive, sandbox, caplog, monkeypatch):
    booking = hive.json("reserve", 2, "--for", "1h", "--on", "sandbox-1")
    monkeypatch.setattr(lifecycle, "LEASE_REFRESH_S", 0.5)
    scratch = Path("scratch").absolute()
    scratch.mkdir()

    async def in_a_notebook():
        workers = connect("booking:1", env=GUARD_ENV | {"TMPDIR": str(scratch)})
        return workers, workers.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")

    workers, seen = asyncio.run(in_a_notebook())
    with workers:
        assert sorted(seen.values()) == sorted(gpu["uuid"] for gpu in booking["devices"])
        assert "simulated, so its workers compute on the CPU" in caplog.text
        # The nodes keep the time themselves, in case the client is suspended.
        limits = [float(path.read_text()) for path in Path(os.environ["HIVE_HOME"]).rglob("limit")]
        assert sum(3000 < limit <= 3660 for limit in limits) == 3
        hive("reserve", "cancel", 1)
        eventually(lambda: not processes_under(scratch), timeout=90)
    assert "Booking 1 " in caplog.text
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
def test_a_killed_client_leaves_nothing_on_its_node(hive, box):
    scratch = Path("scratch").absolute()
    scratch.mkdir()
    Path("a.csv").write_text("x\n" + "".join(f"{n}\n" for n in range(100)))
    env = [f"--env={name}={value}" for name, value in (GUARD_ENV | {"TMPDIR": scratch}).items()]
    endless = ["--set", "init=random", "--set", "n_init=1000000", "-o", "m.npz"]
    client = hive.start("ml", "fit", "kmeans", "a.csv", *endless, "--on", "box", "--upload", *env)
    eventually(lambda: client.poll() is not None or list(scratch.glob("*/uploads/*")), timeout=150)
    assert len(processes_under(scratch)) >= 3, client.stderr.read()
    client.kill()
    eventually(lambda: not processes_under(scratch), timeout=60)
    assert list(scratch.iterdir()) == []
    assert not Path("m.npz").exists()


def test_a_rank_decodes_the_config_that_the_client_encoded():
    ranks = [serve.RankConfig(host="127.0.0.1"), serve.RankConfig(host="::1", name="a", threads=2)]
    config = serve.RunConfig(credentials=new_credentials(), port=1, timeout=2.5, ranks=ranks)
    assert serve.RunConfig.decode(config.encode().decode()) == config


def test_a_worker_says_so_when_it_cannot_reach_the_scheduler():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        config = serve.RunConfig(
            credentials=new_credentials(),
            port=closed_port.getsockname()[1],
            timeout=0.2,
            ranks=[serve.RankConfig(host="127.0.0.1")] * 2,
        )
        with pytest.raises(SystemExit, match="cannot reach the scheduler"):
            asyncio.run(serve._serve(config, 1))
