"""Acting as someone else on a node that real accounts share."""

import asyncio
import pwd
import shlex

import pytest

from hive.core import (
    InputError,
    NodeError,
    Program,
    Target,
    block,
    load_inventory,
    probe,
    probe_node,
    run,
)
from hive.core.remote import shell
from hive_testing.accounts import SharedNodes


@pytest.fixture(scope="module")
def shared():
    with SharedNodes() as shared:
        yield shared


@pytest.fixture
def node(shared, config):
    config.write_text(shared.config().partition("[reserve")[0])
    yield load_inventory().get("gpu1")
    shared.nodes[0].end_processes()


def test_sudo_runs_commands_as_the_account_in_its_home(shared, node, connections):
    other = block(connections.to(node)).through_sudo(shared.a)
    result = block(other.run('id -un; pwd; echo "$SSH_CONNECTION"; cat', stdin=b"it's $in"))
    name, folder, peers, given = result.stdout.decode().splitlines()
    assert (name, folder, given) == (shared.a, pwd.getpwnam(shared.a).pw_dir, "it's $in")
    assert peers.endswith(f" {node.port}")
    assert len(block(probe_node(other)).devices) == 2


def test_sudo_that_wants_a_password_fails_at_once_and_says_so(shared, node, connections):
    other = block(connections.to(node, login=shared.a)).through_sudo(shared.b)
    with pytest.raises(NodeError, match="sudo: a password is required"):
        block(other.run("true"))


@pytest.mark.parametrize("name", ["#0", "-i", "a'b", "a\nb", ""])
def test_sudo_refuses_an_invalid_account_name(node, connections, name):
    with pytest.raises(InputError):
        block(connections.to(node)).through_sudo(name)


def test_the_probe_reads_the_holder_from_a_process_environment(shared, node):
    for user in (shared.server, shared.a):
        shared.nodes[0].use_gpu(user, 0, env={"HIVE_HOLDER": "j.doe@lab", "HIVE_RUN_ID": "ab"})
    (reading,) = probe([node])
    process = {p.user: (p.holder, p.run) for p in reading.devices[0].processes}
    assert process == {shared.server: ("j.doe@lab", "ab"), shared.a: (None, None)}
    assert 0 < reading.cpu_ticks[0] <= reading.cpu_ticks[1]


def test_a_run_names_the_holder_of_its_target(node):
    result = run([Target(node, holder="ann")], Program("echo $HIVE_HOLDER"))
    assert result.ranks[0].stdout == b"ann\n"


def test_idle_connections_are_closed_and_reopened_on_use(shared, node, connections):
    async def logins_after(rounds):
        async with (await connections.to(node)).stream("sleep 60"):
            await (await connections.to(node, login=shared.a)).run("true")
            for _ in range(rounds):
                connections.close_idle()
            await asyncio.gather(connections.to(node), connections.to(node, login=shared.a))
        return shared.nodes[0].sshd.logins

    first = block(logins_after(1))
    assert block(logins_after(1)) == first
    assert block(logins_after(2)) == first + 1


def test_a_containers_label_is_read_from_docker(tmp_path, script, local_machine, connections):
    """With a made-up /proc and `docker`, since a test cannot count on starting a container."""
    labelled, plain = "a" * 64, "b" * 64
    cgroups = {"self": "/user", 7: f"/system.slice/docker-{labelled}.scope", 8: f"/docker/{plain}"}
    for pid, cgroup in cgroups.items():
        (folder := tmp_path / "proc" / str(pid)).mkdir(parents=True)
        (folder / "cgroup").write_text(f"0::{cgroup}\n")
        (folder / "status").write_text("Name:\tpython\nUid:\t0\t0\t0\t0\n")
        (folder / "stat").write_text(f"{pid} (a) b) S {'1 ' * 18}555 0\n")
    script("docker", f'case "$*" in *hive.holder*{labelled}) echo ann ;; *) echo ;; esac')
    gpu = "0, GPU-0, 00000000:01:00.0, T4, 100, 9, 30, 50, 1"
    script(
        "nvidia-smi", f'case "$*" in *gpu=*) echo {gpu} ;; *) printf "GPU-0, %s, 1\\n" 7 8; esac'
    )
    text = shell.script("hive.core.devices", "probe.sh").replace('"/proc/', f'"{tmp_path}/proc/')
    connection = block(connections.to(local_machine.node))
    stream = connection.stream
    connection.stream = lambda _: stream(f"eval {shlex.quote(text)}")
    processes = block(probe_node(connection)).devices[0].processes
    assert [(p.container, p.user, p.holder, p.start_ticks) for p in processes] == [
        (True, None, "ann", 555),
        (True, None, None, 555),
    ]
