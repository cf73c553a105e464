"""Each option of an SSH config that picks a machine, an account or a host key is honoured on real
OpenSSH servers, or refused by name."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from hive.core import Connections, HiveError, HostKeyError, Node, NodeError, block, probe
from hive.core.ssh_config import reader
from hive_testing import needs
from hive_testing.openssh import USER, OpenSsh, make_key
from hive_testing.processes import eventually


def ask(node, command="echo in"):
    async def once():
        async with Connections() as connections:
            return (await (await connections.to(node)).run(command)).stdout.decode().strip()

    return block(once())


def public(key):
    return key.with_suffix(".pub").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = OpenSsh(tmp_path_factory.mktemp("sshd"))
    yield started
    started.stop()


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """A public key that no server has."""
    return public(make_key(tmp_path_factory.mktemp("keys") / "stranger"))


@pytest.fixture
def write():
    """Writes a file of ~/.ssh, by default the config."""
    (Path.home() / ".ssh").mkdir()
    return lambda text, name="config": (Path.home() / ".ssh" / name).write_text(text)


def test_blocks_about_other_hosts_do_not_stop_a_login_on_a_machine_without_ssh(
    server, write, monkeypatch, tmp_path
):
    write(
        'Match exec="command -v helper && helper %h"\nUser nobody\n'
        "Match host office localnetwork 192.0.2.0/24\nUser nobody\n"
        f"Match originalhost box exec 'test %h = box'\nHostName 127.0.0.1\nPort {server.port}\n"
        f"Match final host 127.0.0.1\nIdentityFile {server.key}\n"
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ask(Node(name="box")) == "in"


def test_a_mistake_in_one_hosts_block_is_that_nodes_error(server, write):
    write("Host broken\nPort many\n")
    broken, working = probe([Node(name="broken"), server.node()])
    assert ("Port cannot be 'many'" in broken.error, working.error) == (True, None)


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ('RefuseConnection "it was retired"', "RefuseConnection forbids box: it was retired"),
        ("ProxyCommand true\nProxyUseFdpass yes", "ProxyUseFdpass"),
        ("BindInterface no-such0", "BindInterface, no-such0"),
        ("AddressFamily inet6", "Cannot reach box"),
        ("HostKeyAlgorithms ecdsa-*", "Cannot reach box"),
        ("HostKeyAlgorithms -ssh-ed25519", "Cannot reach box"),
        ("HostKeyAlgorithms ssh-dss", "HostKeyAlgorithms allows nothing"),
        ("RevokedHostKeys ~/missing", "RevokedHostKeys names: No such file"),
        ("KnownHostsCommand /bin/false", "KnownHostsCommand, /bin/false, ended with status 1"),
        ("KnownHostsCommand /no/such", "KnownHostsCommand cannot start /no/such"),
        ("KnownHostsCommand /bin/echo %K", "KnownHostsCommand with %f, %K or %t"),
    ],
)
def test_a_login_that_the_config_rules_out_is_not_made(server, write, text, error_text):
    write(text)
    before = server.logins
    with pytest.raises(HiveError, match=error_text):
        ask(server.node())
    assert server.logins == before


def test_a_config_that_breaks_between_two_dials_counts_as_an_outage(
    server, write, connections, monkeypatch
):
    monkeypatch.setattr(reader, "FILE_CACHE_S", 0)
    block(connections.to(server.node()))
    write("Port many")
    with pytest.raises(NodeError, match=r"Cannot reach box.*Port cannot be 'many'"):
        block(connections.to(server.node(), login=USER))
    write("")
    assert block(block(connections.to(server.node(), login=USER)).run("echo in")).stdout == b"in\n"


def test_a_config_that_anyone_can_change_is_refused(server, write):
    write("Match exec 'touch ran'")
    (Path.home() / ".ssh/config").chmod(0o666)
    with pytest.raises(HiveError, match="Every user can write"):
        ask(server.node())
    assert not Path("ran").exists()


def test_a_connection_comes_from_the_bind_address(server, write):
    write("BindAddress 127.0.0.77")
    assert ask(server.node(), "echo $SSH_CLIENT").split()[0] == "127.0.0.77"
    write("BindInterface lo")
    assert ask(server.node(), "echo $SSH_CLIENT").split()[0] == "127.0.0.1"


def test_a_known_hosts_command_is_asked_before_any_key_is_pinned(server, write, script, stranger):
    write(f"KnownHostsCommand {script('keys', f'echo $1 {stranger}')} %H")
    with pytest.raises(HostKeyError, match=r"has changed.*\n.*KnownHostsCommand"):
        ask(server.node())
    script("keys", f"echo $1 {public(server.host_key)}")
    assert ask(server.node()) == "in"
    assert not (Path.home() / ".ssh/known_hosts").exists()


def test_revoked_host_keys_are_refused(server, write, stranger):
    write("RevokedHostKeys ~/.ssh/revoked")
    write(f"# Stolen\n\n{stranger}", "revoked")
    assert ask(server.node()) == "in"
    write(stranger + public(server.host_key), "revoked")
    for node in (server.node(), server.node(address="localhost", host_key=public(server.host_key))):
        with pytest.raises(HostKeyError, match="revoked"):
            ask(node)
    krl = ["ssh-keygen", "-qkf", Path.home() / ".ssh/revoked", f"{server.host_key}.pub"]
    subprocess.run(krl, check=True)
    with pytest.raises(HostKeyError, match="key revocation list"):
        ask(server.node())


def test_a_key_in_known_hosts2_is_a_pin(server, write, stranger):
    write(f"[127.0.0.1]:{server.port} {stranger}", "known_hosts2")
    with pytest.raises(HostKeyError, match="has changed"):
        ask(server.node())


def test_strict_checking_accepts_the_key_of_port_22_on_another_port(server, write, stranger):
    write("StrictHostKeyChecking yes")
    write(f"127.0.0.1 {stranger}", "known_hosts")
    with pytest.raises(HostKeyError, match="unknown"):
        ask(server.node())
    write(f"127.0.0.1 {public(server.host_key)}", "known_hosts")
    assert ask(server.node()) == "in"


def test_check_host_ip_compares_the_key_of_the_address(server, write, stranger):
    write(f"[127.0.0.1]:{server.port} {stranger}", "known_hosts")
    write("CheckHostIP yes")
    with pytest.raises(HostKeyError, match="CheckHostIP"):
        ask(server.node(address="localhost"))
    write("CheckHostIP no")
    assert ask(server.node(address="localhost")) == "in"


def test_a_short_rsa_host_key_is_refused_and_not_pinned(openssh, write):
    short = openssh(host_key_kind="rsa")
    write("RequiredRSASize 4096")
    with pytest.raises(HostKeyError, match="RequiredRSASize"):
        ask(short.node())
    assert not (Path.home() / ".ssh/known_hosts").exists()
    write("RequiredRSASize 2048")
    assert ask(short.node()) == "in"


def test_a_certificate_must_name_the_alias_and_have_an_allowed_signature(openssh, write, tmp_path):
    authority, host = make_key(tmp_path / "ca"), make_key(tmp_path / "host")
    sign = ["ssh-keygen", "-qs", authority, "-I", "test", "-hn", "alias", f"{host}.pub"]
    subprocess.run(sign, check=True)
    node = openssh(f"HostKey {host}", f"HostCertificate {host}-cert.pub").node()
    write(f"@cert-authority * {public(authority)}", "known_hosts")
    write("HostKeyAlias alias")
    assert ask(node) == "in"
    for text in ("HostKeyAlias other", "HostKeyAlias alias\nCASignatureAlgorithms -ssh-ed25519"):
        write(text)
        with pytest.raises(HostKeyError, match="invalid"):
            ask(node)


def test_identity_file_none_disables_the_default_keys(server, write):
    server.authorize(make_key(Path.home() / ".ssh/id_ed25519"))
    assert ask(server.node(key=None)) == "in"
    write("IdentityFile none")
    with pytest.raises(NodeError, match="refused the login"):
        ask(server.node(key=None))


def test_only_the_agent_that_forward_agent_names_is_forwarded(server, write, monkeypatch, tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        sockets = {name: Path(folder, name) for name in ("private", "shared")}
        command = [needs.program("ssh-agent"), "-D", "-a"]
        agents = [
            subprocess.Popen([*command, s], stdout=subprocess.DEVNULL) for s in sockets.values()
        ]
        try:
            for name, path in sockets.items():
                monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
                add = ["ssh-add", "-q", make_key(tmp_path / name)]
                eventually(lambda add=add: subprocess.call(add) == 0)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(sockets["private"]))
            monkeypatch.setenv("SHARED", str(sockets["shared"]))
            for text, name in (
                (sockets["shared"], "shared"),
                ("$SHARED", "shared"),
                ("yes", "private"),
            ):
                write(f"ForwardAgent {text}")
                assert ask(server.node(), "ssh-add -L") == public(tmp_path / name).strip()
            write(f"ForwardAgent no\nForwardAgent {sockets['shared']}")
            assert ask(server.node(), "echo $SSH_AUTH_SOCK") == ""
        finally:
            for agent in agents:
                agent.terminate()
                agent.wait()


def test_proxy_jump_prefers_the_ssh_configs_host_to_a_node_of_that_name(
    server, openssh, write, config
):
    bastion = openssh()
    config.write_text('[nodes.bastion]\naddress = "127.0.0.2"\nport = 1\n')
    write(
        f"Host bastion\nHostName 127.0.0.1\nIdentityFile {bastion.key}\n"
        f"Host * !bastion\nProxyJump ssh://%r@bastion:{bastion.port}\n"
    )
    assert ask(server.node(user=USER)) == "in"
    assert bastion.logins == 1


def test_a_nodes_own_jump_of_none_overrules_the_configs_proxy(server, write):
    write("ProxyCommand false")
    assert ask(server.node(jump="none")) == "in"
