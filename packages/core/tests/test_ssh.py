"""Logging in to real OpenSSH: keys, host keys, jump hosts and ~/.ssh/config."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hive.core import (
    Connections,
    HostKeyError,
    InputError,
    Node,
    NodeError,
    Program,
    Run,
    Target,
    block,
    probe,
)
from hive.core.remote.ssh import routes
from hive_testing import needs
from hive_testing.openssh import USER, make_key
from hive_testing.processes import eventually, free_port


def ask(node, command="echo in"):
    async def once():
        async with Connections() as connections:
            return (await (await connections.to(node)).run(command)).stdout.decode().strip()

    return block(once())


@pytest.fixture
def dot_ssh():
    (Path.home() / ".ssh").mkdir()
    return Path.home() / ".ssh"


@pytest.fixture
def agent(monkeypatch):
    """A real ssh-agent, and a function that adds keys to it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = Path(folder, "agent")
        command = [needs.program("ssh-agent"), "-D", "-a", path]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            eventually(path.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
            yield lambda *keys: subprocess.run(["ssh-add", "-q", *keys], check=True)
            process.terminate()


def test_a_new_host_key_is_pinned_where_openssh_finds_it(openssh, dot_ssh):
    server = openssh()
    (dot_ssh / "known_hosts").write_text("not a valid line\nbroken")
    assert ask(server.node()) == ask(server.node()) == "in"
    lookup = ["ssh-keygen", "-f", dot_ssh / "known_hosts", "-F", f"[127.0.0.1]:{server.port}"]
    public = server.host_key.with_suffix(".pub").read_text().split()[1]
    assert subprocess.check_output(lookup, text=True).count(public) == 1


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
@pytest.mark.parametrize("hashed", [False, True])
def test_a_changed_host_key_is_refused_until_the_remedy_is_run(openssh, dot_ssh, kind, hashed):
    first = openssh()
    ask(first.node())
    first.stop()
    if hashed:
        subprocess.run(["ssh-keygen", "-qHf", dot_ssh / "known_hosts"], check=True)
    second = openssh(port=first.port, host_key_kind=kind)
    with pytest.raises(HostKeyError, match="host key of box has changed") as refusal:
        ask(second.node())
    assert second.logins == 0
    subprocess.run(refusal.value.remedy.partition("run: ")[2], shell=True, check=True)
    assert ask(second.node()) == "in"


def test_a_revoked_host_key_is_refused(openssh, dot_ssh):
    server = openssh()
    public = server.host_key.with_suffix(".pub").read_text()
    (dot_ssh / "known_hosts").write_text(f"@revoked * {public}")
    with pytest.raises(HostKeyError, match="revoked"):
        ask(server.node())


def test_a_node_with_a_configured_host_key_must_present_that_key(openssh, dot_ssh):
    server = openssh()
    assert ask(server.node(host_key=server.host_key.with_suffix(".pub").read_text())) == "in"
    with pytest.raises(HostKeyError, match="has changed"):
        ask(server.node(host_key=server.key.with_suffix(".pub").read_text()))
    assert not (dot_ssh / "known_hosts").exists()


def test_certificates_work_for_the_host_and_the_user(openssh, dot_ssh, tmp_path):
    authority, host, user = (make_key(tmp_path / name) for name in ("ca", "host", "user"))
    sign = ["ssh-keygen", "-q", "-s", authority, "-I", "test"]
    subprocess.run([*sign, "-h", "-n", "127.0.0.1", f"{host}.pub"], check=True)
    subprocess.run([*sign, "-n", USER, f"{user}.pub"], check=True)
    server = openssh(
        f"HostKey {host}", f"HostCertificate {host}-cert.pub", f"TrustedUserCAKeys {authority}.pub"
    )
    trust = f"@cert-authority 127.0.0.* {authority.with_suffix('.pub').read_text()}"
    (dot_ssh / "known_hosts").write_text(trust)
    assert ask(server.node(key=str(user))) == "in"
    assert (dot_ssh / "known_hosts").read_text() == trust

    other = make_key(tmp_path / "other").with_suffix(".pub").read_text()
    (dot_ssh / "known_hosts").write_text(f"@cert-authority 127.0.0.* {other}")
    with pytest.raises(HostKeyError, match="revoked or invalid"):
        ask(server.node(key=str(user)))


def test_strict_checking_refuses_an_unknown_host(openssh, dot_ssh):
    (dot_ssh / "config").write_text("StrictHostKeyChecking yes\n")
    with pytest.raises(HostKeyError, match="unknown"):
        ask(openssh().node())


def test_keys_are_still_checked_when_the_ssh_config_discards_them(openssh, dot_ssh):
    (dot_ssh / "config").write_text("UserKnownHostsFile /dev/null\nStrictHostKeyChecking no\n")
    first = openssh()
    ask(first.node())
    first.stop()
    with pytest.raises(HostKeyError, match="has changed"):
        ask(openssh(port=first.port).node())


def test_clients_that_pin_at_once_write_one_line(openssh, config, tmp_path):
    config.write_text(f'[ssh]\nknown_hosts = "{tmp_path}/new/pins"\n')
    node = openssh().node()
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(ask, [node] * 6)) == {"in"}
    assert len((tmp_path / "new/pins").read_text().splitlines()) == 1


def test_the_ssh_config_is_read_as_people_write_it(openssh, dot_ssh):
    server = openssh()
    (dot_ssh / "conf.d").mkdir()
    (dot_ssh / "conf.d/10").write_text(f"Match originalhost box\n\tPort={server.port}\n")
    (dot_ssh / "conf.d/20").write_text("Host box\nPort 1\n")
    text = f"""Include conf.d/*
Host other box # Zoë's
  HostName 127.0.0.1  # it's local
  IdentityFile ~/.ssh/missing
  IdentityFile "{server.key}"
  UserKnownHostsFile ~/.ssh/no-such-file
  LocalCommand echo it's ignored
  RemoteCommand tmux
  RequestTTY force
  ControlMaster auto
"""
    (dot_ssh / "config").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert ask(Node(name="box")) == "in"


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ("\nPort many\n", "config line 2: Port cannot be 'many'"),
        ("Include config\n", "includes itself"),
    ],
)
def test_a_broken_ssh_config_is_named(dot_ssh, text, error_text):
    (dot_ssh / "config").write_text(text)
    with pytest.raises(InputError, match=error_text):
        ask(Node(name="box", address="127.0.0.1"))


def test_the_default_key_file_is_found(openssh, dot_ssh, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(dot_ssh / "stale"))
    server = openssh()
    server.authorize(make_key(dot_ssh / "id_rsa", kind="rsa"))
    assert ask(server.node(key=None)) == "in"


def test_the_agent_is_used(openssh, agent):
    server = openssh()
    agent(server.key)
    assert ask(server.node(key=None)) == "in"


def test_a_named_key_is_tried_before_a_crowded_agent(openssh, agent, tmp_path):
    server = openssh("MaxAuthTries 2")
    agent(*(make_key(tmp_path / f"other{n}") for n in range(4)), server.key)
    with pytest.raises(NodeError, match="refused the login"):
        ask(server.node(key=None))
    subprocess.run(["ssh-keygen", "-qp", "-N", "secret", "-f", server.key], check=True)
    assert ask(server.node()) == "in"


def test_an_encrypted_key_is_asked_for_once(openssh, script, tmp_path, monkeypatch):
    key = make_key(tmp_path / "locked", passphrase="sésame")
    servers = [openssh(), openssh()]
    for server in servers:
        server.authorize(key)
    wrong_at_first = f"echo >>{tmp_path}/asked; [ $(wc -l <{tmp_path}/asked) = 1 ] && echo no"
    monkeypatch.setenv("SSH_ASKPASS", str(script("askpass", f"{wrong_at_first} || echo sésame")))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    assert [ask(server.node(key=str(key))) for server in servers] == ["in", "in"]
    assert (tmp_path / "asked").read_text() == "\n\n"


def test_an_encrypted_key_is_asked_for_on_the_terminal(openssh, config, hive):
    server = openssh()
    subprocess.run(["ssh-keygen", "-qp", "-N", "secret", "-f", server.key], check=True)
    config.write_text(server.config())
    (reading,) = hive.json("nodes", "--probe", start_new_session=True)
    assert "encrypted; add it with ssh-add" in reading["error"]
    with hive.in_terminal("nodes", "--probe", "--json") as terminal:
        terminal.expect("Passphrase for")
        terminal.type("secret\n")
        terminal.expect('"error": null')
    with hive.in_terminal("cluster", "run", "--", "true") as terminal:
        terminal.expect("Passphrase for")
        terminal.type("\x03")
        assert terminal.wait() == 125
        assert terminal.has_normal_mode


def test_the_failure_monitor_of_a_detached_run_can_use_an_unlocked_key(
    openssh, connections, script, monkeypatch
):
    server = openssh()
    subprocess.run(["ssh-keygen", "-qp", "-N", "secret", "-f", server.key], check=True)
    monkeypatch.setenv("SSH_ASKPASS", str(script("askpass", 'rm "$0"; echo secret')))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    targets, program = [Target(server.node())] * 2, Program('[ "$RANK" = 0 ] && sleep 300')
    started = block(Run.start(connections, targets, program, detach=True, distributed=True))
    assert eventually(lambda: block(started.poll())[0]).exit_code == 143


def test_a_key_is_pinned_although_hives_own_folder_cannot_be_written(openssh, dot_ssh, monkeypatch):
    monkeypatch.setenv("HIVE_HOME", "/dev/null/hive")
    ask(openssh().node())
    assert "ssh-ed25519" in (dot_ssh / "known_hosts").read_text()


def test_slow_name_lookups_do_not_hold_up_a_live_node(openssh, config, monkeypatch):
    config.write_text('[ssh]\nconnect_timeout = "1h"\n')
    server, real = openssh(), socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host.startswith("slow") and not options:
            eventually(lambda: server.logins)
            raise socket.gaierror
        return real(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    *slow, live = probe(
        [*(Node(name=f"slow{n}") for n in range(40)), server.node(address="localhost")]
    )
    assert (live.error, "no such host name" in slow[0].error) == (None, True)


def test_a_refused_login_names_the_key_that_was_missing(openssh):
    with pytest.raises(NodeError, match=f"box refused the login of {USER}.\n.*/typo was not used"):
        ask(openssh().node(key="~/typo"))


def test_a_closed_port_and_a_silent_one_are_told_apart(config):
    config.write_text('[ssh]\nconnect_timeout = "300ms"\n')
    with pytest.raises(NodeError, match="connection refused"):
        ask(Node(name="box", address="127.0.0.1", port=free_port()))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node = Node(name="box", address="127.0.0.1", port=silent.getsockname()[1])
        with pytest.raises(NodeError, match=r"no answer within 0\.3 s"):
            ask(node)


def test_chained_jump_hosts_come_from_the_ssh_config(openssh, dot_ssh):
    servers = {name: openssh() for name in ("outer", "inner", "box")}
    blocks = (
        f"Host {name}\nHostName 127.0.0.1\nPort {server.port}\nIdentityFile {server.key}\n"
        for name, server in servers.items()
    )
    (dot_ssh / "config").write_text("".join(blocks) + "ProxyJump outer,inner\n")
    assert ask(Node(name="box"), "echo $HOME") == str(servers["box"].home)
    assert [server.logins for server in servers.values()] == [1, 1, 1]
    assert len((dot_ssh / "known_hosts").read_text().splitlines()) == 3


def test_a_jump_hosts_changed_key_is_refused(openssh, config):
    bastion, box = openssh(), openssh()
    config.write_text(bastion.config("bastion"))
    assert ask(box.node(jump="bastion")) == "in"
    bastion.stop()
    config.write_text(openssh(port=bastion.port).config("bastion"))
    with pytest.raises(HostKeyError, match=r"box through its jump host.*bastion has changed"):
        ask(box.node(jump="bastion"))


def test_a_pool_finds_a_jump_host_that_has_been_replaced(openssh, config, connections, monkeypatch):
    monkeypatch.setattr(routes, "INVENTORY_CACHE_S", 0)
    bastion, box = openssh(), openssh()
    config.write_text(bastion.config("bastion"))
    bastion.stop()
    with pytest.raises(NodeError, match="through its jump host"):
        block(connections.to(box.node(jump="bastion")))
    config.write_text(box.config("bastion"))
    block(connections.to(box.node(jump="bastion")))
    eventually(lambda: box.logins == 2)


def test_a_jump_host_is_offered_the_key_of_the_node_behind_it(openssh):
    bastion, box = openssh(), openssh()
    bastion.authorize(box.key)
    assert ask(box.node(jump=f"{USER}@127.0.0.1:{bastion.port}")) == "in"


def test_the_sandbox_can_be_a_jump_host(openssh, sandbox):
    assert ask(openssh().node(jump="sandbox-1")) == "in"


def test_a_loop_of_jump_hosts_is_an_error(config):
    config.write_text('[nodes.a]\njump = "b"\n[nodes.b]\njump = "a"\n')
    with pytest.raises(InputError, match="loop: a -> b"):
        ask(Node(name="a", jump="b"))


def test_many_logins_pass_one_daemon_and_share_one_jump_connection(openssh, config, connections):
    bastion, box = openssh(), openssh("MaxStartups 10:100:10")
    config.write_text(bastion.config("bastion"))

    async def all_at_once():
        await asyncio.gather(
            *(connections.to(box.node(f"n{n}", jump="bastion")) for n in range(40))
        )

    block(all_at_once())
    eventually(lambda: (bastion.logins, box.logins) == (1, 40))


def test_a_proxy_command_may_talk_on_stderr(openssh, dot_ssh):
    bastion, box = openssh(), openssh()
    ssh = f"{needs.program('ssh')} -v -F none -o StrictHostKeyChecking=no -i {bastion.key}"
    proxy = f"{ssh} -o UserKnownHostsFile=/dev/null -p {bastion.port} -W %h:%p 127.0.0.1"
    (dot_ssh / "config").write_text(f"ProxyCommand {proxy}\n")
    assert ask(box.node()) == "in"
    assert bastion.logins == 1


def test_a_jump_can_go_through_the_systems_ssh(openssh, config, script, tmp_path):
    bastion, box = openssh(), openssh()
    options = "-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    script("ssh", f'touch {tmp_path}/used; exec {needs.program("ssh")} {options} "$@"')
    config.write_text("[ssh]\nsystem_jump = true\n" + bastion.config("bastion"))
    assert ask(box.node(jump="bastion")) == "in"
    assert (tmp_path / "used").exists()
    assert bastion.logins == 1


def test_what_a_login_script_prints_is_not_output(openssh, connections, tmp_path):
    chat = "printf 'Welcome \\377'; echo quota >&2"
    server = openssh(f'ForceCommand {chat}; sh -c "$SSH_ORIGINAL_COMMAND"; echo bye')
    connection = block(connections.to(server.node()))
    result = block(connection.run("echo mine"))
    assert (result.stdout, result.stderr) == (b"mine\n", b"")
    (server.home / "file").write_text("whole")
    block(connection.get("file", tmp_path / "file"))
    assert (tmp_path / "file").read_text() == "whole"


def test_the_message_of_a_login_that_runs_no_commands_is_reported(openssh):
    with pytest.raises(NodeError, match="It said: Your password has expired"):
        ask(openssh("ForceCommand echo Your password has expired").node())


@pytest.mark.parametrize("shell", ["tcsh", "fish"])
def test_the_login_shell_need_not_be_posix(openssh, shell):
    server = openssh(f'ForceCommand exec {needs.program(shell)} -c "$SSH_ORIGINAL_COMMAND"')
    assert ask(server.node(), "x='a!\\b\nc'; printf %s \"$x\"") == "a!\\b\nc"


def test_a_dropped_connection_raises_and_the_next_call_reconnects(openssh, connections):
    server = openssh()

    async def dropped_midway():
        connection = await connections.to(server.node())
        with pytest.raises(NodeError, match="connection to box was lost"):
            await drop_and_read(connection)
        return await connection.run("echo back")

    async def drop_and_read(connection):
        async with connection.stream("echo up; sleep 300") as process:
            async for _ in process:
                server.drop_connections()

    assert block(dropped_midway()).stdout == b"back\n"


def test_a_server_that_allows_one_session_gets_more_connections(openssh, connections):
    server = openssh("MaxSessions 1")

    async def together():
        connection = await connections.to(server.node())
        return await asyncio.gather(*(connection.run("sleep 0.2; echo in") for _ in range(4)))

    assert [result.stdout for result in block(together())] == [b"in\n"] * 4


def test_importing_the_ssh_client_prints_nothing():
    command = [sys.executable, "-c", "import hive.core.remote.ssh.dialer"]
    assert subprocess.run(command, capture_output=True, env=os.environ, check=True).stderr == b""
