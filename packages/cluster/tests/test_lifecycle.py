"""Stopping, starting, files, setup and node-to-node SSH, on real sandboxes."""

from pathlib import Path

import pytest

from hive.cluster import Cluster
from hive.core import HiveError, InputError
from hive_testing import needs
from hive_testing.processes import is_alive

pytestmark = pytest.mark.integration


def outputs(cluster, line):
    return [rank.stdout.decode().strip() for rank in cluster.shell().run(line)]


def test_stop_ends_processes_and_start_brings_the_files_back(lab):
    cluster = lab()
    cluster.up()
    [pid] = outputs(cluster, "echo kept >file; cat $SANDBOX_NODE/server.pid")

    assert [node.name for node in cluster.stop()] == ["lab-0"]
    assert (cluster.stop(), is_alive(pid)) == ([], False)
    assert [node.state for node in cluster.start()] == ["running"]
    assert (cluster.start(), outputs(cluster, "cat file")) == ([], ["kept"])
    with pytest.raises(InputError, match="have no lifetime"):
        cluster.extend(lifetime="1h")


def test_a_cluster_that_is_not_up_cannot_be_started(lab):
    with pytest.raises(HiveError, match="lab has no nodes"):
        lab().start()


def test_files_and_setup_reach_each_node_once_and_again_when_the_steps_change():
    Path("project/data").mkdir(parents=True)
    Path("project/data/a b").write_text("x")
    spec = Path("project/c.yaml")
    spec.write_text(
        "name: lab\nprovider: local\nfiles:\n  ~/in: data\nsetup:\n  - cd in\n  - cat * >>~/log\n"
    )
    Cluster.from_file(spec).up()

    grown = Cluster.from_file(spec, overrides={"nodes": 2})
    grown.up()
    assert outputs(grown, "cat log") == ["x", "x"]

    Cluster.from_file(spec, overrides={"nodes": 2, "setup": "echo y >>log"}).up()
    assert outputs(grown, "cat log") == ["xy", "xy"]


def test_a_sandbox_node_logs_in_to_another_by_name(ssh):
    needs.program("ssh")

    assert ssh.text("n-0", "ssh n-1 'echo $SANDBOX_NODE'").endswith("/n/1")


@pytest.mark.slow
def test_flags_override_the_sandbox_and_a_dry_run_changes_nothing(hive):
    assert hive("cluster", "up", "--nodes", 3, "--dry-run").stdout == (
        "Plan for sandbox: launch sandbox-[0-2].\n"
    )
    assert hive.json("cluster", "ls") == []

    up = hive.json("cluster", "up", "--nodes=1", "--simulated-gpus", 0, "--no-wait")
    assert (len(up["nodes"]), up["spec"]["simulated_gpus"]) == (1, 0)
    assert hive.json("cluster", "stop", "-y")["stopped"] == ["sandbox-0"]
    assert hive.json("cluster", "start")["started"] == ["sandbox-0"]
    assert "one of --by and --for" in hive("cluster", "extend", status=2).stderr
