"""The SSH configs that systems and tools write lead to real OpenSSH servers, as they do for ssh."""

import hmac
import subprocess
import sys
import tempfile
from pathlib import Path

import asyncssh
import pytest

from hive.core import Connections, HostKeyError, Node, block
from hive.core.remote.ssh.known_hosts import KnownHosts, line_for
from hive.core.ssh_config import evaluation, syntax
from hive_testing import needs
from hive_testing.openssh import USER, OpenSsh, make_key
from hive_testing.processes import eventually

RELAY = """
import os, select, socket, sys
far = socket.create_connection(("127.0.0.1", int(sys.argv[1].rpartition(":")[2])))
other = {0: far.fileno(), far.fileno(): 1}
while data := os.read(ready := select.select(list(other), [], [])[0][0], 65536):
    os.write(other[ready], data)
"""
BOX = "Host box\n  HostName 127.0.0.1\n  Port {port}\n  IdentityFile {key}\n"
SYSTEM_CONFIGS = {
    "debian": """Host *
    SendEnv LANG LC_*
    HashKnownHosts yes
    GSSAPIAuthentication yes
Host unix/* vsock/*
    ProxyCommand /usr/lib/systemd/systemd-ssh-proxy %h %p
    ProxyUseFdpass yes
""",
    "fedora": """Match final all
\tGSSAPIAuthentication yes
\tForwardX11Trusted yes
\tCiphers aes256-gcm@openssh.com,aes128-gcm@openssh.com
\tGSSAPIKexAlgorithms gss-curve25519-sha256-
\tHostKeyAlgorithms ecdsa-sha2-nistp256,ssh-ed25519,ssh-ed25519-cert-v01@openssh.com,rsa-sha2-256
\tPubkeyAcceptedAlgorithms ssh-ed25519,rsa-sha2-256
\tCASignatureAlgorithms ssh-ed25519,sk-ssh-ed25519@openssh.com,rsa-sha2-256
\tRequiredRSASize 2048
""",
}
USER_CONFIGS = {
    "macos": "Include ~/.orbstack/ssh/config\nIgnoreUnknown UseKeychain,AddKeysToAgent\n"
    f"{BOX}Host *\n  UseKeychain yes\n  AddKeysToAgent yes # Ann's laptop\n",
    "windows": f"\ufeff{BOX}Host pc\n  IdentityFile C:\\Users\\ann\\id\n".replace("\n", "\r\n"),
    "gcloud": f"{BOX}  UserKnownHostsFile=~/.ssh/google_compute_known_hosts\n"
    "  HostKeyAlias=compute.123\n  IdentitiesOnly=yes\n  CheckHostIP=no\n",
    "vscode": f"{BOX}  ConnectTimeout=0\n  StrictHostKeyChecking=no\n  LogLevel ERROR\n"
    "  UserKnownHostsFile=/dev/null\n  RemoteCommand bash -l\n  RequestTTY force\n",
    "hardened": f"{BOX}Host *\n  Protocol 2\n  UseRoaming no\n  VerifyHostKeyDNS ask\n",
}


def ask(node):
    async def once():
        async with Connections() as connections:
            return (await (await connections.to(node)).run("echo in")).stdout.decode().strip()

    return block(once())


def public(key):
    return key.with_suffix(".pub").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = OpenSsh(tmp_path_factory.mktemp("sshd"))
    yield started
    started.stop()


@pytest.fixture
def dot_ssh(monkeypatch):
    """The user's folder, which also holds the system's config, as `system`."""
    (folder := Path.home() / ".ssh").mkdir()
    for module in (syntax, evaluation):
        monkeypatch.setattr(module, "SYSTEM_FILE", folder / "system")
    return folder


@pytest.mark.parametrize("system", SYSTEM_CONFIGS)
@pytest.mark.parametrize("user", USER_CONFIGS)
def test_the_usual_configs_lead_to_the_node(server, dot_ssh, system, user):
    (dot_ssh / "system").write_text("Include system.d/*.conf\n")
    (dot_ssh / "system.d").mkdir()
    (dot_ssh / "system.d/50.conf").write_text(SYSTEM_CONFIGS[system])
    (dot_ssh / "config").write_text(USER_CONFIGS[user].format(port=server.port, key=server.key))
    (dot_ssh / "config").chmod(0o664)
    assert ask(Node(name="box")) == ask(Node(name="box")) == "in"


def test_a_password_managers_agent_is_used_with_the_public_key_that_is_named(server, dot_ssh):
    (dot_ssh / "work.pub").write_text(public(server.key))
    with tempfile.TemporaryDirectory(prefix="Group Containers", dir="/tmp") as folder:
        path = Path(folder, "agent.sock")
        command = [needs.program("ssh-agent"), "-D", "-a", path]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as agent:
            try:
                add = [needs.program("ssh-add"), "-q", server.key]
                eventually(lambda: not subprocess.call(add, env={"SSH_AUTH_SOCK": str(path)}))
                (dot_ssh / "config").write_text(
                    BOX.format(port=server.port, key="~/.ssh/work.pub")
                    + '  IdentitiesOnly yes\nMatch host * exec "test -z $NO_SUCH_TTY"\n'
                    + f'  IdentityAgent "{path}"\n'
                )
                assert ask(Node(name="box")) == "in"
            finally:
                agent.terminate()


def test_a_teleport_block_logs_in_by_certificates_through_its_proxy(openssh, dot_ssh, tmp_path):
    authority, host, user = (make_key(tmp_path / name) for name in ("ca", "host", "user"))
    for key, flags in ((host, ["-hn", "gpu1.lab.test"]), (user, ["-n", USER])):
        subprocess.run(["ssh-keygen", "-qs", authority, "-I", "t", *flags, key], check=True)
    (tmp_path / "user-cert.pub").rename(tmp_path / "lab-cert.pub")
    server = openssh(
        f"HostKey {host}", f"HostCertificate {host}-cert.pub", f"TrustedUserCAKeys {authority}.pub"
    )
    trust = f"@cert-authority lab.test,*.lab.test {public(authority).strip()} type=host\n"
    (dot_ssh / "tsh_hosts").write_text(trust)
    (tmp_path / "tsh.py").write_text(RELAY)
    (dot_ssh / "config").write_text(f"""Host *.lab.test lab.test
    UserKnownHostsFile "{dot_ssh}/tsh_hosts"
    IdentityFile "{user}"
    CertificateFile "{tmp_path}/lab-cert.pub"
    HostKeyAlgorithms ssh-ed25519-cert-v01@openssh.com,rsa-sha2-512-cert-v01@openssh.com
Host *.lab.test !lab.test
    Port {server.port}
    ProxyCommand "{sys.executable}" {tmp_path}/tsh.py %r@%h:%p
""")
    assert ask(Node(name="gpu1.lab.test")) == "in"
    assert (dot_ssh / "tsh_hosts").read_text() == trust


def test_none_is_an_ordinary_argument_of_a_known_hosts_command(server, dot_ssh, script):
    command = script("keys", f'[ "$1" = none ] && echo $2 {public(server.host_key)}')
    (dot_ssh / "config").write_text(f"KnownHostsCommand {command} none %H")
    assert ask(server.node()) == "in"


def test_a_new_key_under_verify_host_key_dns_is_pinned_and_reported_once(server, dot_ssh, caplog):
    (dot_ssh / "config").write_text("VerifyHostKeyDNS yes")
    assert ask(server.node()) == ask(server.node()) == "in"
    assert caplog.text.count("does not compare it with DNS") == 1


def test_a_nodes_own_host_key_is_accepted_despite_host_key_algorithms(server, dot_ssh):
    (dot_ssh / "config").write_text("Host *\nHostKeyAlgorithms rsa-sha2-512")
    assert ask(server.node(address="localhost", host_key=public(server.host_key))) == "in"


@pytest.mark.parametrize("setting", ["yes", "no"])
def test_a_pinned_key_is_hashed_on_request_and_enforced_either_way(openssh, dot_ssh, setting):
    (dot_ssh / "system").write_text(f"HashKnownHosts {setting}")
    first, pins = openssh(), dot_ssh / "known_hosts"
    assert ask(first.node()) == ask(first.node()) == "in"
    (line,) = pins.read_text().splitlines()
    assert ("127.0.0.1" in line) == (setting == "no")
    lookup = ["ssh-keygen", "-f", pins, "-F", f"[127.0.0.1]:{first.port}"]
    assert public(first.host_key).split()[1] in subprocess.check_output(lookup, text=True)
    first.stop()
    with pytest.raises(HostKeyError, match="has changed"):
        ask(openssh(port=first.port).node())


def test_each_hashed_line_is_tried_once_for_a_host_and_damaged_ones_are_skipped(monkeypatch):
    keys = [asyncssh.generate_private_key("ssh-ed25519").convert_to_public() for _ in range(3)]
    lines = [line_for(name, key, hashed=True) for name, key in zip("aba", keys, strict=True)]
    known = KnownHosts(f"|1|cut\n|1|x|y z\n{lines[0][:80]}\n{lines[0]}{lines[1]}")
    tries, copy = [], hmac.HMAC.copy
    monkeypatch.setattr(hmac.HMAC, "copy", lambda self: tries.append(self) or copy(self))
    assert known.keys("a") == keys[:1]
    known.add(lines[2])
    assert known.keys("a") == keys[::2]
    assert len(tries) == 4
