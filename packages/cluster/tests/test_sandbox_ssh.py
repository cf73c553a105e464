"""A sandbox node, as OpenSSH's own clients see it."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import threading
from pathlib import Path

import asyncssh
import psutil
import pytest

from hive.cluster.providers.local.node_environment import NodeFolder
from hive.cluster.providers.local.sshd.server import Server
from hive.cluster.ssh_keys import write_key_pair
from hive_testing.processes import eventually, is_alive

pytestmark = pytest.mark.integration

NOISE = random.Random(0).randbytes(5_000_000)


def folder_of(node):
    return Path(node.key).parent / str(node.rank)


def server_of(node):
    return psutil.Process(int((folder_of(node) / "server.pid").read_text()))


def with_asyncssh(node, work):
    async def main():
        async with asyncssh.connect(
            node.address,
            node.port,
            username=node.user,
            client_keys=[node.key],
            known_hosts=([asyncssh.import_public_key(node.host_key)], [], []),
            config=None,
        ) as connection:
            return await work(connection)

    return asyncio.run(main())


def test_each_node_has_its_own_home_and_commands_start_there(ssh, nodes):
    for node in nodes:
        assert ssh.text(node.name, "pwd; echo $HOME").split() == [str(folder_of(node) / "home")] * 2


def test_servers_listen_on_loopback_only(nodes):
    for node in nodes:
        listening = [c.laddr for c in server_of(node).net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", node.port)]


def test_only_authorized_keys_and_the_own_account_log_in(ssh, ssh_to, nodes, tmp_path):
    write_key_pair(tmp_path / "other")
    stranger = ssh_to(nodes)
    config = stranger.config.read_text()
    stranger.config.write_text(config.replace(nodes[0].key, str(tmp_path / "other")))

    assert b"Permission denied (publickey)" in stranger("n-0", "true", status=255).stderr
    assert b"Permission denied" in ssh("-l", "someone-else", "n-0", "true", status=255).stderr

    key = (tmp_path / "other.pub").read_text().strip()
    for options, status in {"restrict": 0, 'command="true"': 255}.items():
        ssh("n-0", f"mkdir -p .ssh; echo '{options} {key}' >.ssh/authorized_keys")
        stranger("n-0", "true", status=status)


def test_streams_are_binary_clean_and_apart_and_the_status_is_reported(ssh):
    done = ssh("n-0", r"cat; printf '\377' >&2; exit 7", stdin=NOISE, status=7)

    assert (done.stdout, done.stderr) == (NOISE, b"\xff")


def test_a_program_may_ignore_its_input(ssh):
    assert ssh("n-0", "exec <&-; echo done", stdin=NOISE).stdout == b"done\n"


def test_the_environment_is_small_and_hides_real_gpus(ssh, nodes):
    variables = dict(line.split("=", 1) for line in ssh.text("n-0", "env").splitlines())

    assert not [name for name in variables if name.startswith(("HIVE_", "API_", "PYTHON"))]
    assert variables["PATH"] == f"{folder_of(nodes[0]) / 'bin'}:{os.environ['PATH']}"
    assert variables["SSH_CONNECTION"].split()[2:] == ["127.0.0.1", str(nodes[0].port)]
    assert (variables["USER"], variables["LC_TIME"]) == (nodes[0].user, "C")
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["ROCR_VISIBLE_DEVICES"]) == ("", "-1")
    assert ssh.text("n-0", "rocm-smi --json && amd-smi list") == ""


@pytest.mark.parametrize("name", ["INT", "HUP", "PIPE", "KILL"])
def test_signals_have_their_default_action_and_are_reported(nodes, name):
    done = with_asyncssh(nodes[0], lambda c: c.run(f"kill -{name} $$; echo survived"))

    assert (done.stdout, done.returncode) == ("", -signal.Signals[f"SIG{name}"])


def test_a_signal_from_the_client_arrives_after_the_end_of_input(nodes):
    async def work(connection):
        process = await connection.create_process("cat; echo ready; exec sleep 60")
        process.stdin.write_eof()
        await process.stdout.readline()
        process.terminate()
        return (await process.wait()).returncode

    assert with_asyncssh(nodes[0], work) == -signal.SIGTERM


def test_when_the_client_vanishes_the_program_lives_on_with_closed_pipes(ssh, tmp_path):
    writing = "(while echo lost; do :; done)"
    script = f"echo $$; cat; {writing}; echo $? > {tmp_path}/status; exec sleep 60"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(ssh.line("n-0", script), **pipes) as client:
        pid = int(client.stdout.readline())
        client.kill()
        client.wait()

    eventually(lambda: psutil.Process(pid).name() == "sleep")
    assert os.getsid(pid) == pid
    assert int((tmp_path / "status").read_text()) == 128 + signal.SIGPIPE


def test_output_of_a_background_job_is_waited_for_unless_it_is_redirected(ssh):
    assert ssh.text("n-0", "(sleep 0.2; echo late) &") == "late"
    assert is_alive(ssh.text("n-0", "sleep 60 >/dev/null 2>&1 & echo $!"))


def test_a_slow_reader_holds_the_writer_back(ssh, nodes, tmp_path):
    script = f"echo $$; head -c 60000000 /dev/zero; touch {tmp_path}/written"
    with subprocess.Popen(ssh.line("-n", "n-1", script), stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        ssh("n-1", "sleep 1")
        assert not (tmp_path / "written").exists()
        assert len(client.stdout.read()) == 60_000_000


def test_finished_sessions_leave_no_descriptor_open(ssh, nodes):
    server = server_of(nodes[1])
    before = server.num_fds()
    ssh("n-1", "true")
    ssh("-tt", "n-1", "true")

    assert eventually(lambda: server.num_fds() <= before)


def test_an_interactive_shell_has_a_terminal(ssh):
    done = ssh("-tt", "n-0", stdin=b"test -t 0 </dev/tty && echo $((6 * 7))\nexit 4\n", status=4)

    assert b"42\r\n" in done.stdout
    assert b"n-0 $ " in done.stdout


def test_a_terminal_follows_the_clients_modes_size_and_ctrl_c(nodes):
    async def work(connection):
        process = await connection.create_process(
            "stty size; read line; stty size; exec sleep 60",
            term_type="xterm",
            term_size=(80, 24),
            term_modes={asyncssh.PTY_ECHO: 0, asyncssh.PTY_VINTR: ord("!")},
        )
        before = await process.stdout.readline()
        process.change_terminal_size(120, 40)
        process.stdin.write("not echoed\n")
        after = await process.stdout.readline()
        process.stdin.write("!")
        return before, after, (await process.wait()).returncode

    assert with_asyncssh(nodes[0], work) == ("24 80\r\n", "40 120\r\n", -signal.SIGINT)


def test_a_terminal_hangs_up_when_its_client_vanishes(ssh):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(ssh.line("-tt", "n-0", "echo $$; exec sleep 60"), **pipes) as client:
        pid = int(client.stdout.readline())
        client.kill()

    assert eventually(lambda: not is_alive(pid))


def test_a_terminal_does_not_wait_for_background_jobs(ssh):
    assert ssh.text("-tt", "n-0", "trap '' HUP; sleep 600 & echo done") == "done"


@pytest.mark.parametrize("protocol", [[], ["-O"]], ids=["sftp", "legacy"])
def test_scp_copies_to_and_from_the_home(ssh, nodes, protocol):
    Path("sent").write_bytes(NOISE)
    name = f"copy{len(protocol)}"

    ssh(*protocol, "sent", f"n-1:{name}", program="scp")
    ssh(*protocol, f"n-1:{name}", "back", program="scp")

    assert (folder_of(nodes[1]) / "home" / name).read_bytes() == Path("back").read_bytes() == NOISE


def test_sftp_starts_in_the_home(ssh, nodes):
    done = ssh("-b", "-", "n-1", program="sftp", stdin=b"pwd\n")

    assert done.stdout.decode().split()[-1] == str(folder_of(nodes[1]) / "home")


def test_a_node_can_be_a_jump_host(ssh, nodes):
    assert ssh.text("-J", "n-0", "n-1", "pwd") == str(folder_of(nodes[1]) / "home")


def test_a_node_forwards_to_a_unix_socket(nodes, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")

    async def work(connection):
        reader, _ = await connection.open_unix_connection(path)
        return await reader.read()

    def greet(listener):
        with listener.accept()[0] as peer:
            peer.sendall(b"hello")

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=greet, args=[listener], daemon=True).start()
        assert with_asyncssh(nodes[0], work) == b"hello"


@pytest.mark.parametrize("host", ["192.0.2.1", "gpu01.invalid", "127.0.0.1.invalid"])
def test_forwarding_is_refused_beyond_loopback(host, tmp_path):
    """This asks the server's rule directly, so that nothing is dialled even if it is wrong."""
    server = Server(NodeFolder(tmp_path))

    assert server.connection_requested("localhost", 22, "", 0)
    with pytest.raises(asyncssh.ChannelOpenError, match="loopback only"):
        server.connection_requested(host, 22, "", 0)
