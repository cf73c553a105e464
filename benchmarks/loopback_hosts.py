"""Starts OpenSSH hosts on loopback addresses, and times whole commands against them."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

HIVE = str(Path(sys.executable).with_name("hive"))
ADDRESSES_PER_DAEMON = 16  # One sshd cannot listen on more addresses than this.


@dataclass(frozen=True)
class Timing:
    """The time, memory and output of one command."""

    seconds: float
    cpu_seconds: float
    """The CPU time of the command and its children. It excludes the SSH servers."""
    peak_mb: float
    """The peak memory of the command's largest process."""
    output: str


@dataclass(frozen=True)
class Hosts:
    """A set of running loopback hosts, and the folder that holds their keys and config.

    hive knows the hosts as node1, node2 and so on. The other tools use their addresses.
    """

    folder: Path
    addresses: list[str]
    port: int
    daemon_pids: list[int] = field(default_factory=list)

    @property
    def ssh_config(self) -> Path:
        """The config file with which OpenSSH clients reach the hosts."""
        return self.folder / "ssh_config"

    @property
    def home(self) -> Path:
        """The home folder that logins to all the hosts share."""
        return self.folder / "home"

    def time(self, command: Sequence[str | Path], **variables: str) -> Timing:
        """Run a command and return its timing. Exit if the command fails."""
        homes = {"HOME": str(self.folder / "client"), "HIVE_HOME": str(self.folder)}
        environment = {"PATH": os.environ["PATH"], **homes, **variables}
        with tempfile.TemporaryFile("w+") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            text = output.read()
        if process.returncode:
            sys.exit(f"{command[0]} exited with status {process.returncode}:\n{text[-2000:]}")
        return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, text)


def program(name: str) -> str:
    """Return the path of an installed program, or exit if it is missing."""
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit(
        f"{name} is not installed."
    )


@contextmanager
def loopback_hosts(count: int, *, per_daemon: int = ADDRESSES_PER_DAEMON) -> Iterator[Hosts]:
    """Start `count` hosts, `per_daemon` on each sshd, and stop them when the block ends."""
    with tempfile.TemporaryDirectory(prefix="hive-hosts-") as folder, ExitStack() as daemons:
        addresses = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(count)]
        hosts = Hosts(Path(folder), addresses, free_port())
        _make_keys(hosts)
        _configure_clients(hosts)
        for first in range(0, count, per_daemon):
            daemon = _start_sshd(hosts, addresses[first : first + per_daemon])
            hosts.daemon_pids.append(daemon.pid)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)
        for address in addresses[::per_daemon]:
            _wait_for(address, hosts.port)
        yield hosts


def free_port() -> int:
    """Return a loopback TCP port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _make_keys(hosts: Hosts) -> None:
    for name in ("key", "host_key"):
        keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f"]
        subprocess.run([*keygen, hosts.folder / name], check=True)
    host_key = (hosts.folder / "host_key.pub").read_text()
    known_hosts = (f"[{address}]:{hosts.port} {host_key}" for address in hosts.addresses)
    (hosts.folder / "known_hosts").write_text("".join(known_hosts))


def _configure_clients(hosts: Hosts) -> None:
    """Write the config files of OpenSSH's client and of hive.

    OpenSSH is given hive's algorithms, since its default key exchange is four times slower.
    """
    folder = hosts.folder
    hosts.home.mkdir()
    (folder / "client").mkdir()
    hosts.ssh_config.write_text(
        f"Port {hosts.port}\nIdentityFile {folder}/key\nUserKnownHostsFile {folder}/known_hosts\n"
        "IdentitiesOnly yes\nBatchMode yes\nCheckHostIP no\nUpdateHostKeys no\n"
        "PreferredAuthentications publickey\n"
        "KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com\n"
    )
    nodes = (
        f'[nodes.node{number}]\naddress = "{address}"\n'
        for number, address in enumerate(hosts.addresses, 1)
    )
    (folder / "hive.toml").write_text(
        f'[ssh]\nuser = "{getpass.getuser()}"\nport = {hosts.port}\nkey = "{folder}/key"\n'
        f'known_hosts = "{folder}/known_hosts"\n{"".join(nodes)}'
    )


def _start_sshd(hosts: Hosts, addresses: Sequence[str]) -> subprocess.Popen[bytes]:
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    config = hosts.folder / f"sshd-{addresses[0]}"
    config.write_text(
        "".join(f"ListenAddress {address}:{hosts.port}\n" for address in addresses)
        + f"HostKey {hosts.folder}/host_key\nAuthorizedKeysFile {hosts.folder}/key.pub\n"
        + f"SetEnv HOME={hosts.home} PATH={hosts.home}/bin:/usr/local/bin:/usr/bin:/bin\n"
        + "Subsystem sftp internal-sftp\n"
        # One daemon stands for sixteen machines, which would each admit ten logins at once.
        + "MaxStartups 160\nUsePAM no\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"
    )
    return subprocess.Popen([program("sshd"), "-D", "-f", config, "-E", f"{config}.log"])


def _wait_for(address: str, port: int) -> None:
    for _ in range(200):
        with socket.socket() as client:
            if client.connect_ex((address, port)) == 0:
                return
        time.sleep(0.05)
    sys.exit(f"sshd did not start on {address}.")
