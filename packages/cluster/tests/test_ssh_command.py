"""hive cluster ssh."""

import os
import re
import signal
import socket

import pytest

from hive_testing.fleet import three_nodes
from hive_testing.processes import free_port, is_alive

fleet = pytest.fixture(three_nodes)


def test_a_login_is_a_shell_in_a_terminal_and_gives_its_status(hive, fleet):
    with hive.in_terminal("cluster", "ssh", "gpu2") as terminal:
        terminal.type('test -t 0 && echo "at $HOME"; exit 7\n')
        terminal.expect(f"at {fleet.homes[1]}")
        assert terminal.wait() == 7


@pytest.mark.slow
def test_what_a_login_leaves_in_the_background_lives_on(hive, fleet):
    line = "trap '' HUP; sleep 60 >/dev/null 2>&1 & echo $! >~/pid; echo started"
    with hive.in_terminal("cluster", "ssh", "gpu1", "--", line) as terminal:
        terminal.expect("started")
        assert terminal.wait() == 0
    pid = int((fleet.homes[0] / "pid").read_text())
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_login_takes_a_folder_and_variables(hive, fleet, tmp_path):
    flags = ["-w", "gpu1", "--cwd", tmp_path, "--env", "WHO=me"]
    with hive.in_terminal("cluster", "ssh", *flags) as terminal:
        terminal.type('echo "$WHO in $PWD"; exit\n')
        terminal.expect(f"me in {tmp_path}")


def test_without_a_terminal_a_command_is_piped(hive, fleet):
    done = hive("cluster", "ssh", "gpu3", "--", "rev; exit 3", input="abc\n", status=3)
    assert done.stdout == "cba\n"


@pytest.mark.slow
def test_a_clusters_name_means_its_first_node(hive, sandbox):
    assert hive("cluster", "ssh", "sandbox", "--", "echo $HIVE_NODE").stdout == "sandbox-0\n"


def test_ports_are_forwarded_until_ctrl_c(hive, fleet):
    with socket.create_server(("127.0.0.1", 0)) as server:
        chosen, far = free_port(), server.getsockname()[1]
        flags = ["-L", f"{chosen}:{far}", "-L", f"0:127.0.0.1:{far}", "-N"]
        forwarding = hive.start("cluster", "ssh", "gpu1", *flags)
        ports = [int(re.search(r":(\d+) ", forwarding.stderr.readline())[1]) for _ in range(2)]
        assert ports[0] == chosen
        for port in ports:
            with socket.create_connection(("127.0.0.1", port)) as near, server.accept()[0] as peer:
                peer.sendall(b"hello")
                assert near.recv(5) == b"hello"
    forwarding.send_signal(signal.SIGINT)
    assert forwarding.wait() == 130


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gpu1", "-L", "0.0.0.0:80:localhost:80"], "not a port"),
        (["gpu1", "-L", "70000"], "not a port"),
        (["gpu1", "-N"], "only forwards"),
        ([], "one node"),
    ],
)
def test_a_wrong_login_is_refused(hive, hive_home, arguments, message):
    (hive_home / "hive.toml").write_text('[nodes."gpu[1-2]"]\naddress = "127.0.0.1"\nport = 1\n')
    assert message in hive("cluster", "ssh", *arguments, status=2).stderr
