"""The host key in the user data is replaced after the first login, with nobody locked out."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from hive.cluster import Cluster, Shell, compat, peer_ssh
from hive.cluster.providers.ec2 import host_keys, launch_request
from hive.cluster.remote import on_each
from hive.core import HostKeyError, Target, load_inventory
from hive_testing.openssh import make_key

pytestmark = pytest.mark.slow

PEERS_TRUST = "ssh train-0 true && ssh train-1 'cat ~/.ssh/hive/known_hosts'"


def key_file(ec2, node):
    return ec2.machine(node.id).root / "etc/ssh/ssh_host_ecdsa_key"


def own_key(ec2, node):
    return " ".join(key_file(ec2, node).with_suffix(".pub").read_text().split()[:2])


def run(nodes, line):
    return [rank.stdout.decode() for rank in Shell(map(Target, nodes)).run(line)]


def restart_sshd(ec2, node, *flags):
    machine = ec2.machine(node.id)
    machine.sshd_flags = flags
    machine.listen_on([node.address, node.peer_address])


@pytest.fixture(autouse=True)
def _login_key_that_teammates_have_too(hive_home):
    make_key(Path.home() / ".ssh/id_ed25519")


@pytest.fixture
def as_released(monkeypatch):
    """Launches nodes whose user data makes no key of their own, as version 0.1.0 did."""
    monkeypatch.setattr(launch_request, "key_command", lambda: ["true"])


def test_each_node_gets_its_own_key_which_teammates_and_peers_trust_alone(
    ec2, monkeypatch, tmp_path
):
    cluster = Cluster.from_dict(ec2.values(nodes=2, instance_type="p4d.24xlarge"))
    cluster.up()

    keys = [own_key(ec2, node) for node in cluster.nodes]
    assert [node.host_key for node in cluster.nodes] == keys
    assert keys[0] != keys[1]
    assert [load_inventory().by_id(node.id).host_key for node in cluster.nodes] == keys
    for known_hosts in run(cluster.nodes, PEERS_TRUST):
        assert known_hosts == peer_ssh.known_hosts(cluster.nodes)

    cluster.stop()
    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "teammate"))
    (Path.home() / ".ssh/config").write_text("HostKeyAlgorithms ssh-ed25519\n")
    started = Cluster.named("train").start()
    assert [node.host_key for node in started] == keys


def test_a_machine_that_has_only_the_launch_key_is_refused(ec2):
    cluster = Cluster.from_dict(ec2.values())
    cluster.up()
    [node] = cluster.nodes

    key_file(ec2, node).unlink()
    restart_sshd(ec2, node)

    [failure] = on_each([node], lambda connection: connection.run("true")).values()
    assert isinstance(failure, HostKeyError)

    # The manual's way back in.
    cleared = [{"Key": "hive:own-host-key", "Value": ""}]
    ec2.in_region().moto.create_tags(Resources=[node.id], Tags=cleared)
    cluster.up()
    assert node.host_key != cluster.nodes[0].host_key == own_key(ec2, node)


@pytest.mark.usefixtures("as_released")
def test_a_released_cluster_gets_new_host_keys_and_stale_clients_keep_access(ec2, train):
    cluster = train(nodes=2)
    stale = cluster.nodes
    peer_ssh.connect(stale)
    # Without re-execution, an older sshd reads its keys once, as OpenSSH does since 9.8.
    restart_sshd(ec2, stale[1], "-r")
    with (ec2.machine(stale[0].id).home / ".ssh/config").open("a") as config:
        config.write(
            "Host *\nHostKeyAlgorithms ssh-ed25519,ecdsa-sha2-nistp256\nUpdateHostKeys yes\n"
        )

    cluster.up()

    assert [node.host_key for node in cluster.nodes] == [own_key(ec2, node) for node in stale]
    assert "reload" in (ec2.machine(stale[1].id).root / "systemctl.log").read_text()
    for known_hosts in run(stale, PEERS_TRUST):
        assert known_hosts == peer_ssh.known_hosts(cluster.nodes)


@pytest.mark.usefixtures("as_released")
@pytest.mark.parametrize("step", ["_verify_login", "tag", "wait", "connect"])
def test_a_client_that_dies_at_any_step_locks_nobody_out(ec2, train, monkeypatch, tmp_path, step):
    cluster = train(nodes=2)
    stale = cluster.nodes
    peer_ssh.connect(stale)
    holder = {"_verify_login": host_keys, "connect": peer_ssh}.get(step, host_keys.InstanceControl)
    real, calls = getattr(holder, step), []

    def die(*arguments):
        calls.append(arguments)
        if step == "tag" and len(calls) == 1:
            return real(*arguments)
        raise SystemError

    with monkeypatch.context() as dying:
        dying.setattr(holder, step, die)
        with pytest.raises(SystemError):
            cluster.up()

    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "teammate"))
    teammates = Cluster.named("train")
    for nodes in (stale, teammates.refresh()):
        assert run(nodes, "ssh train-0 true && ssh train-1 echo in") == ["in\n"] * 2
    teammates.up()
    assert [node.host_key for node in teammates.nodes] == [own_key(ec2, node) for node in stale]


def test_a_node_without_sudo_has_its_key_from_cloud_init(ec2, train):
    cluster = train(max_lifetime="none")
    [node] = cluster.nodes
    ec2.machine(node.id).install("sudo", "exit 1")

    cluster.up()

    assert cluster.nodes == [replace(node, host_key=own_key(ec2, node))]


@pytest.mark.usefixtures("as_released")
@pytest.mark.parametrize("cause", ["password", "AMI", "leaves that key out", "CreateTags"])
def test_a_node_whose_key_cannot_be_replaced_is_named_and_stays_usable(
    ec2, train, caplog, monkeypatch, cause
):
    cluster = train(max_lifetime="none")
    [node] = cluster.nodes
    if cause == "password":
        ec2.machine(node.id).install("sudo", "echo a password is required >&2; exit 1")
    elif cause == "AMI":
        run([node], 'ssh-keygen -t ecdsa -N "" -f $HIVE_ROOT/etc/ssh/ssh_host_ecdsa_key')
        os.utime(key_file(ec2, node), (10**9, 10**9))
    elif cause == "CreateTags":
        ec2.fail("ec2:CreateTags", "UnauthorizedOperation")
    else:
        restart_sshd(ec2, node, "-oHostKeyAlgorithms=ssh-ed25519")
        monkeypatch.setattr(host_keys, "RETRY_S", 0.1)

    cluster.up()

    [warning] = [text for text in caplog.messages if text.startswith("train-0: still checked")]
    assert cause in warning
    assert (cluster.nodes, run([node], "echo in")) == ([node], ["in\n"])


def test_an_ec2_cluster_script_replaces_host_keys_at_its_first_shell(ec2):
    with compat.infra.ConfigCluster(ec2.legacy_spec()) as cluster:
        shell = cluster.get_shell(use_bastion=True)

        assert [result.stdout for result in shell.run_on_all("echo in", hide=True)] == ["in\n"] * 2
        nodes = [node for node in load_inventory() if node.cluster]
        assert [node.host_key for node in nodes] == [own_key(ec2, node) for node in nodes]


def test_concurrent_key_scripts_agree_on_one_host_key():
    for folder in ("etc/ssh", "run"):
        Path(folder).mkdir(parents=True)
    variables = {"HIVE_ROOT": ".", "PATH": os.environ["PATH"]}
    key = Path("etc/ssh/ssh_host_ecdsa_key")
    for name in (".new", ".new.pub"):
        Path(f"{key}{name}").write_text("left by a crash")

    line = ["sh", "-c", f'"$@" && cat {key}.pub', "sh", *host_keys.key_command()]
    makers = [subprocess.Popen(line, env=variables, stdout=subprocess.PIPE) for _ in range(10)]

    outputs = {maker.communicate()[0] for maker in makers}
    assert outputs == {subprocess.check_output(["ssh-keygen", "-yf", key])}
    assert key.stat().st_mode & 0o777 == 0o600
