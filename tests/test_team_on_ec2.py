"""Checks that an admin's EC2 cluster can be booked on the team's server from `up` until `down`."""

import os
from contextlib import contextmanager

import psutil
import pytest

from hive.cluster import Cluster
from hive.cluster.providers.local.node_tools import install_gpu_tools, new_uuids
from hive.core import RefusedError, claims_on, load_inventory
from hive.reserve import connect
from hive.reserve.client.logins import Login, keep_nodes, remember
from hive_testing.ec2.fixture import ec2  # noqa: F401
from hive_testing.openssh import USER
from hive_testing.processes import eventually
from hive_testing.server import ServerProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.fixture
def server(tmp_path_factory):
    """Start a server with a home of its own, and log this user in as its admin."""
    home = tmp_path_factory.mktemp("server")
    (home / "hive.toml").write_text('[reserve.watch]\ninterval = "1s"\n')
    with ServerProcess(os.environ | {"HIVE_HOME": str(home), "HOME": str(home)}) as server:
        token = server.set_up("ada")
        remember(Login(url=server.url, user="ada", token=token))
        api = server.api(token)
        server.get = lambda path: api.get(path).json()["items"]
        yield server


@pytest.fixture
def cloud(ec2, monkeypatch):  # noqa: F811
    """Give each fake EC2 machine two GPUs. While `cloud.booting`, new machines refuse logins."""
    boot, ec2.booting = ec2.new_machine, False

    def new_machine(request):
        machine = boot(request)
        install_gpu_tools(machine.bin, new_uuids(2))
        if ec2.booting:
            (machine.home / ".ssh").rename(machine.home / "later")
        return machine

    monkeypatch.setattr(ec2, "new_machine", new_machine)
    return ec2


@contextmanager
def down_on_exit(cluster):
    try:
        yield cluster
    finally:
        cluster.down()


def cluster_nodes(server):
    return {node["name"]: node for node in server.get("nodes") if node["cluster"]}


def processes_waiting_for(node):
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if node.id in (process.info["cmdline"] or ())]


def test_bookings_keep_within_the_lifetime_and_follow_a_stop_and_a_start(server, cloud, caplog):
    with Cluster.from_dict(cloud.values(max_lifetime="2h")) as cluster, connect() as team:
        (node,) = cluster.nodes
        assert f"train-0 can now be booked on {server.url}" in caplog.text
        registered = cluster_nodes(server)["train-0"]
        assert (registered["user"], registered["shared_login"]) == (USER, True)
        assert registered["hourly_price"] == node.hourly_price > 0

        with pytest.raises(RefusedError, match="train-0"):
            team.book(1, duration="3h", on="@train")
        booking = team.book(duration="1h", on="train-0/1")
        with pytest.raises(RefusedError, match="It can last until"):
            team.extend(booking.id, by="2h")
        cluster.extend(by="2h")
        team.extend(booking.id, by="2h")
        assert "holds it" not in caplog.text
        cluster.extend(lifetime="2h")
        assert "but ada holds it with booking:1 until" in caplog.text

        cluster.stop()
        install_gpu_tools(cloud.machine(node.id).bin, uuids := new_uuids(2))
        (started,) = cluster.start()
        assert cluster_nodes(server)["train-0"]["address"] == started.address != node.address
        eventually(lambda: team.booking(booking.id).holds[0].gpu.id == uuids[1], timeout=120)
        assert team.book(1, duration="1h", on="@train").holds[0].gpu.id == uuids[0]

        keep_nodes(server.url, [])  # Empty this client's cache of the server's nodes.
        assert [claim.what for claim in claims_on([started])] == ["booking:1", "booking:2"]

    assert cluster_nodes(server) == {}
    assert {item["state"] for item in server.get("bookings?past=true")} == {"ended"}
    assert not load_inventory().get("train-0")


def test_nodes_behind_rank_0_join_by_themselves_after_no_wait(server, cloud, hive_home, caplog):
    cloud.booting = True
    spec = cloud.values(nodes=2, instance_type="p4d.24xlarge")
    with down_on_exit(Cluster.from_dict(spec)) as cluster:
        cluster.up(wait=False)
        assert "train-[0-1] will be put on" in caplog.text
        assert cluster_nodes(server) == {}
        for node in cluster.nodes:
            home = cloud.machine(node.id).home
            (home / "later").rename(home / ".ssh")
        (log,) = hive_home.rglob("registering.log")
        eventually(lambda: len(cluster_nodes(server)) == 2, timeout=120)
        eventually(lambda: not processes_waiting_for(cluster.nodes[1]), timeout=120)
        assert "cannot" not in log.read_text()
        assert cluster_nodes(server)["train-1"]["jump"] == "train-0"
        eventually(
            lambda: (
                [reading["stale"] for reading in server.get("readings?on=@train")] == [False] * 2
            )
        )
        with connect() as team:
            assert len(team.book(2, nodes=2, duration="1h", on="@train").holds) == 4
