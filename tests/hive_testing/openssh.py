"""Real OpenSSH servers on loopback, as test nodes. They need no root."""

import os
import pwd
import socket
import subprocess
from contextlib import suppress

import psutil

from hive.core import Node
from hive_testing import needs
from hive_testing.processes import eventually, free_port

USER = pwd.getpwuid(os.getuid()).pw_name


def make_key(path, *, kind="ed25519", passphrase=""):
    keygen = needs.program("ssh-keygen")
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([keygen, "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


class OpenSsh:
    """An OpenSSH server with its own host key, home folder and `bin` folder.

    `settings` are lines of sshd_config, and `matches` are the `Match` blocks, which must come last.
    """

    def __init__(self, folder, *settings, port=None, host_key_kind="ed25519", matches=()):
        sshd = needs.program("sshd")
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103
        self.port = port or free_port()
        self.home, self.bin, self.log = folder / "home", folder / "bin", folder / "sshd.log"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        self.key = make_key(folder / "key")
        self.host_key = make_key(folder / "host_key", kind=host_key_kind)
        self._authorized = folder / "authorized_keys"
        self.authorize(self.key)
        lines = [
            *settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self._authorized}",
            f'SetEnv HOME={self.home} "PATH={self.bin}:{os.environ["PATH"]}"',
            *("UsePAM no", "StrictModes no", "PidFile none", "PasswordAuthentication no"),
            "Subsystem sftp internal-sftp",
            *matches,
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")
        self._process = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", self.log])
        eventually(self._listens)

    def _listens(self):
        assert self._process.poll() is None, self.log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def authorize(self, key):
        with self._authorized.open("a") as file:
            file.write(key.with_suffix(".pub").read_text())

    def node(self, name="box", **fields):
        defaults = {"address": "127.0.0.1", "port": self.port, "user": USER, "key": str(self.key)}
        return Node(name=name, **defaults | fields)

    def config(self, name="box"):
        """Return this server's `[nodes.NAME]` table for hive.toml."""
        return f'[nodes.{name}]\naddress = "127.0.0.1"\nport = {self.port}\nkey = "{self.key}"\n'

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def drop_connections(self):
        """Kill the server's side of every connection, and leave its commands running."""
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd"):
                    child.kill()

    def stop(self):
        if self._process.poll() is None:
            self.drop_connections()
            self.stop_listening()

    def stop_listening(self):
        """Refuse new connections and keep the open ones, as during an upgrade of sshd."""
        self._process.terminate()
        self._process.wait()
