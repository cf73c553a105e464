"""The library, on real sandboxes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hive import core
from hive.cluster import Cluster, list_clusters
from hive.cluster.providers.local.node_environment import NodeFolder
from hive.cluster.providers.local.processes import is_serving
from hive.core import HiveError, InputError, NodeError, RefusedError, load_inventory
from hive_testing.processes import eventually, is_alive

pytestmark = pytest.mark.integration


def folder_of(node):
    return Path(node.key).parent / str(node.rank)


def pid_of(node):
    return int((folder_of(node) / "server.pid").read_text())


def crash(*nodes):
    for node in nodes:
        os.kill(pid_of(node), signal.SIGKILL)
    eventually(lambda: not any(is_serving(NodeFolder(folder_of(node))) for node in nodes))


def up(cluster):
    cluster.up(wait=False)
    return cluster


@pytest.fixture
def announced(monkeypatch):
    changes = []

    def listen(*, added=(), removed=()):
        changes.extend(
            [*(f"+{node.name}" for node in added), *(f"-{node.name}" for node in removed)]
        )

    monkeypatch.setattr(core, "announce_nodes", listen)
    return changes


def test_a_with_block_runs_in_node_order_and_leaves_nothing(spec_file, files_left):
    with Cluster.from_file(spec_file(nodes=3)) as cluster:
        result = cluster.shell().run(
            "sleep 0.$((2 - HIVE_RANK)); echo $HIVE_NODE $X", env={"X": "y"}
        )
        servers = [pid_of(node) for node in cluster.nodes]

    assert [rank.stdout for rank in result.ranks] == [b"lab-0 y\n", b"lab-1 y\n", b"lab-2 y\n"]
    assert files_left() == []
    assert eventually(lambda: not any(map(is_alive, servers)))


def test_a_with_block_removes_only_what_it_created(lab, announced):
    existing = up(lab(nodes=1)).nodes

    with lab(nodes=1):
        pass
    with pytest.raises(ZeroDivisionError), lab(nodes=3):
        raise ZeroDivisionError

    assert Cluster.named("lab").refresh() == existing
    assert not Cluster.named("lab").plan()
    assert announced == ["+lab-0"] * 3 + ["+lab-1", "+lab-2", "-lab-1", "-lab-2"]


def test_a_with_block_spares_a_cluster_recreated_under_its_name(lab):
    with lab() as cluster:
        first = cluster.down()
        second = up(lab()).nodes

    assert first[0].id != second[0].id
    assert lab().refresh() == second


def test_nodes_join_the_inventory_and_a_second_up_changes_nothing(lab, announced):
    nodes = up(lab(nodes=2)).nodes
    servers = [pid_of(node) for node in nodes]

    assert not lab(nodes=2).up()

    joined = load_inventory().groups["lab"]
    assert [(n.name, n.rank, n.state) for n in joined] == [
        ("lab-0", 0, "running"),
        ("lab-1", 1, "running"),
    ]
    assert [(n.id, n.port) for n in joined] == [(n.id, n.port) for n in nodes]
    assert [pid_of(node) for node in nodes] == servers
    assert announced == ["+lab-0", "+lab-1"] * 2


def test_up_revives_dead_nodes_with_their_files_and_gpus(lab, ssh_to):
    cluster = up(lab(nodes=2, simulated_gpus=1))
    nodes = cluster.nodes
    ssh = ssh_to(nodes)
    gpus = ssh.text("lab-0", "nvidia-smi -L | tee saved")
    crash(*nodes)
    assert [node.state for node in cluster.refresh()] == ["stopped", "stopped"]

    with socket.create_server(("127.0.0.1", nodes[1].port)):
        cluster.up()

    assert cluster.nodes[0] == nodes[0]
    assert (cluster.nodes[1].id, cluster.nodes[1].state) == (nodes[1].id, "running")
    assert cluster.nodes[1].port != nodes[1].port
    assert ssh.text("lab-0", "nvidia-smi -L; cat saved") == f"{gpus}\n{gpus}"


def test_a_process_that_has_a_dead_servers_pid_is_spared(lab):
    cluster = up(lab())
    crash(*cluster.nodes)
    with subprocess.Popen(["sleep", "60"]) as bystander:
        (folder_of(cluster.nodes[0]) / "server.pid").write_text(f"{bystander.pid}\n")
        assert cluster.plan().start
        cluster.down()
        alive = is_alive(bystander.pid)
        bystander.kill()

    assert alive


def test_a_lost_node_is_replaced_at_its_rank(lab, announced):
    cluster = up(lab(nodes=2))
    kept, lost = cluster.nodes
    server = pid_of(lost)
    shutil.rmtree(folder_of(lost))

    assert [node.state for node in cluster.refresh()] == ["running", "lost"]
    assert cluster.up().launch == (1,)
    assert cluster.nodes[0] == kept
    assert cluster.nodes[1].id != lost.id
    assert announced[2:] == ["+lab-0", "+lab-1", "-lab-1"]
    assert eventually(lambda: not is_alive(server))


def test_a_node_with_a_damaged_record_is_replaced_and_keeps_its_home(lab):
    cluster = up(lab())
    folder = folder_of(cluster.nodes[0])
    (folder / "home" / "results").write_text("kept")
    (folder / "node.json").write_text("{")

    assert cluster.up().launch == (0,)
    assert (folder / "home" / "results").read_text() == "kept"


def test_shrinking_needs_consent_for_each_node(lab, ssh_to):
    nodes = up(lab(nodes=3)).nodes
    ssh = ssh_to(nodes)
    pids = [ssh.text(node.name, "sleep 60 >/dev/null 2>&1 & echo $!") for node in nodes]
    smaller = lab(nodes=1)

    with pytest.raises(RefusedError, match="would remove lab-1"):
        smaller.up(removing=nodes[2:])
    assert smaller.refresh() == nodes

    smaller.up(removing=smaller.plan().remove)
    assert smaller.nodes == nodes[:1]
    assert [is_alive(pid) for pid in pids] == [True, False, False]


def test_the_gpu_count_of_an_existing_sandbox_cannot_change(lab):
    up(lab(simulated_gpus=1))

    with pytest.raises(InputError, match="hive cluster down lab"):
        lab(simulated_gpus=2).up()


@pytest.mark.parametrize("failure", [NodeError("no login"), KeyboardInterrupt()])
def test_a_failed_up_undoes_its_own_steps_and_no_others(lab, monkeypatch, files_left, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr("hive.cluster.cluster.wait_for_ssh", fail)
    with pytest.raises(type(failure)):
        lab(nodes=2).up()
    assert files_left() == []

    cluster = up(lab(nodes=2))
    crash(cluster.nodes[1])
    before = cluster.refresh(), files_left()
    with pytest.raises(type(failure)):
        lab(nodes=4).up()
    assert (cluster.refresh(), sorted(files_left())) == (before[0], sorted(before[1]))


def test_a_server_that_cannot_start_is_explained(lab, tmp_path, monkeypatch, files_left):
    (tmp_path / "asyncssh.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    with pytest.raises(HiveError, match="did not start: ImportError: a broken install"):
        lab().up()
    assert files_left() == []


def test_down_ends_every_process_on_its_nodes_and_spares_other_clusters(lab, ssh_to, files_left):
    doomed, other = up(lab(nodes=2)), up(lab(name="lab-0"))
    ssh = ssh_to(doomed.nodes + other.nodes)
    quiet = ">/dev/null 2>&1 & echo $!"
    detach = f"{sys.executable} -c 'import os, time; os.setsid(); time.sleep(60)'"
    pids = [
        ssh.text("lab-0", f"trap '' TERM; {detach} {quiet}"),
        ssh.text("lab-0", f"(env -i sleep 60 {quiet}; exec sleep 60 >&- 2>&-) &"),
        ssh.text("lab-1", f"mkdir -p a/b && chmod 0 a/b a; sleep 60 {quiet}"),
    ]
    spared = ssh.text("lab-0-0", f"sleep 60 {quiet}")
    crash(doomed.nodes[1])

    doomed.down()

    assert not any(map(is_alive, pids))
    assert is_alive(spared)
    assert [cluster.name for cluster in list_clusters()] == ["lab-0"]
    other.down()
    assert files_left() == []


@pytest.mark.parametrize(
    "damage",
    [b"", b"[]", b"\xff\x00", b'{"version": 1}', b'{"version": 1, "spec": {}, "nodes": [{}]}'],
)
def test_a_damaged_cache_file_hides_no_other_cluster(lab, hive_home, nodes, damage, caplog):
    folder = hive_home / "cache" / "clusters"
    shutil.copytree(Path(nodes[0].key).parents[3] / "cache" / "clusters", folder)
    (folder / "a.json").write_bytes(damage)

    groups = load_inventory().groups

    shutil.rmtree(folder)
    assert list(groups) == ["n"]
    assert "a.json is damaged" in caplog.text


def test_a_sandbox_is_found_again_without_its_cache(lab, hive_home):
    cluster = up(lab(nodes=2, simulated_gpus=3))
    nodes = cluster.nodes
    (hive_home / "cache" / "clusters" / "lab.json").write_text("{")

    [discovered] = list_clusters()

    assert (discovered.spec, discovered.refresh()) == (cluster.spec, nodes)
    assert len(load_inventory().groups["lab"]) == 2


@pytest.mark.parametrize("file", ["cache/clusters/lab.json", "state/sandboxes/lab/0/node.json"])
def test_files_of_a_newer_version_are_refused_and_kept(lab, hive_home, file):
    cluster = up(lab())
    path = hive_home / file
    current = path.read_text()
    path.write_text(current.replace('"version": 1', '"version": 2'))

    for change in (cluster.up, cluster.down):
        with pytest.raises(HiveError, match="newer version of hive"):
            change()

    assert '"version": 2' in path.read_text()
    path.write_text(current)


def test_reading_the_inventory_imports_nothing_heavy(lab):
    up(lab())
    code = "import sys, hive.cluster.plugin as p; assert p.hive_nodes(); print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"asyncssh", "psutil", "ruamel.yaml", "pydantic", "cryptography"} & set(modules)


def test_a_shell_needs_a_cluster_that_is_up(lab):
    with pytest.raises(HiveError, match="lab is not up"):
        lab().shell()
