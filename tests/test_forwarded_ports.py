"""`-L` between separate hosts, where two users want the same port of a node."""

import signal
import sys

import pytest

from hive_testing.processes import eventually

pytestmark = pytest.mark.lab

# As Jupyter does, it takes the next port if its own is taken. It answers with its user's name.
SERVER = """
import getpass, itertools, socket, sys
host = sys.argv[1]
for port in itertools.count(8888):
    try:
        server = socket.create_server((host, port), family=socket.getaddrinfo(host, 0)[0][0])
        break
    except OSError:
        pass
print("serving at", port, flush=True)
while True:
    with server.accept()[0] as client:
        if request := client.recv(99):
            print("got", request, flush=True)
            client.sendall(getpass.getuser().encode())
"""


def ask(lab, port):
    script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo TOKEN >&3; timeout 20 cat <&3"
    return lab.laptop.start("bob", "bash", "-c", script).wait(None).stdout


@pytest.fixture
def anns_server(lab):
    lab.list_nodes(lab.laptop, "bob")
    (lab.ledger / "server.py").write_text(SERVER)
    return lab.n1.start("ann", sys.executable, "/mnt/server.py", "127.0.0.1").wait_for("at 8888")


def test_a_tunnel_leads_only_to_the_runs_own_port(lab, anns_server):
    flags = ["--on", "n1", "--for", "5m", "--cwd", "/", "-L", "8888", "-L", "9000:8889"]
    command = ["--", sys.executable, "/mnt/server.py", "127.0.0.1"]
    run = lab.start("bob", "reserve", "run", "1", *flags, *command).wait_for("at 8889")
    assert [ask(lab, port) for port in (8888, 8888, 9000)] == ["", "", "bob"]
    assert "TOKEN" not in anns_server.stdout
    told = "Port 8888 of n1 belongs to a program outside this run. This run listens on 8889."
    assert run.stderr.count(told) == 1


def test_a_login_never_leads_to_another_users_port(lab, anns_server):
    lab.n1.start("bob", sys.executable, "/mnt/server.py", "0.0.0.0").wait_for("at 8889")
    flags = ["-N", "-L", "8888", "-L", "auto", "-L", "2222:22"]
    login = lab.start("bob", "cluster", "ssh", "n1", *flags).wait_for("127.0.0.1:8889 to")
    assert [ask(lab, 8888), ask(lab, 8889), ask(lab, 2222)[:4]] == ["", "bob", "SSH-"]
    assert "TOKEN" not in anns_server.stdout
    assert "belongs to another user. Your account listens on 8889." in login.stderr

    lab.n1.sh("root", "kill $(pgrep -u bob sshd)")
    assert eventually(lambda: ask(lab, 8889)) == "bob"
    login.signal(signal.SIGINT)
    login.wait(130)


def test_auto_finds_the_runs_port_where_another_has_the_same_number(lab, anns_server):
    lab.laptop.start("ann", sys.executable, "/mnt/server.py", "127.0.0.1").wait_for("at 8888")
    command = ["--", sys.executable, "/mnt/server.py", "::1"]
    run = lab.start("bob", "cluster", "ssh", "n1", "-L", "auto", *command)
    run.wait_for("at 8888").wait_for("to localhost:8888 on n1")
    assert "Port 8888 of this machine is not free" in run.stderr
    assert ask(lab, run.stderr.partition("127.0.0.1:")[2].split()[0]) == "bob"
    assert "TOKEN" not in anns_server.stdout


def test_a_login_to_a_run_leads_only_to_that_runs_ports(lab, anns_server):
    lab.n1.start("bob", sys.executable, "/mnt/server.py", "127.0.0.1").wait_for("at 8889")
    command = ["--", sys.executable, "/mnt/server.py", "127.0.0.1"]
    started = lab.hive("bob", "cluster", "run", "--on", "n1", "--detach", *command)
    run = f"run:{started.stdout.strip()}"
    login = lab.start("bob", "cluster", "ssh", "--on", run, "-N", "-L", "auto", "-L", "8889")
    login.wait_for("127.0.0.1:8890 to")
    assert [ask(lab, port) for port in (8889, 8890)] == ["", "bob"]
