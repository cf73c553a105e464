"""What runs on an instance: real OpenSSH, and stand-ins for cloud-init, systemd and sudo.

A machine's PATH has no way to this computer's own `shutdown`, `systemctl` or `sudo`.
"""

import configparser
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from hive_testing import needs
from hive_testing.openssh import make_key
from hive_testing.processes import eventually

HOST_CONTROL_PROGRAMS = {
    "shutdown",
    "systemctl",
    "sudo",
    "poweroff",
    "halt",
    "reboot",
    "cloud-init",
}


def gather_tools(folder):
    """Link the usual programs into `folder`, except those that could act on this computer."""
    folder.mkdir()
    for program in [*Path("/usr/bin").iterdir(), *Path("/bin").iterdir()]:
        if program.name not in HOST_CONTROL_PROGRAMS and not (folder / program.name).is_symlink():
            (folder / program.name).symlink_to(program)
    return folder


class Machine:
    def __init__(self, root, *, tools, port, user_data, key_pair):
        self.root, self.home, self.bin = root, root / "home", root / "bin"
        self._port, self._server = port, None
        self.sshd_flags = []
        self._variables = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{Path(sys.executable).parent}:{tools}",
            "HIVE_ROOT": str(root),
            "HIVE_WATCH_SECONDS": "1",
        }
        for folder in ("home/.ssh", "bin", "etc/ssh", "proc", "run"):
            (root / folder).mkdir(parents=True)
        self._install_stand_ins()
        self.uptime = 30
        self._first_boot(user_data, key_pair)

    def _install_stand_ins(self):
        config = self.root / "ssh_config"
        config.write_text(
            f"Include {self.home}/.ssh/config\nMatch host !127.*,*\nProxyCommand false\n"
        )
        self.install("ssh", f'exec {needs.program("ssh")} -F {config} "$@"')
        self.install("sudo", '[ "$1" = -n ] && shift && exec "$@"')
        for name in ("shutdown", "systemctl"):
            self.install(name, f'echo "$*" >>{self.root}/{name}.log')
        with (self.bin / "systemctl").open("a") as script:
            script.write(f'[ "$1" != reload ] || kill -HUP "$(cat {self.root}/sshd.pid)"\n')
        self.install("sshd", f'exec {needs.program("sshd")} -f {self.root}/sshd_config "$@"')

    def install(self, name, line):
        (self.bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.bin / name).chmod(0o755)

    def _first_boot(self, user_data, key_pair):
        assert not user_data or user_data.startswith("#cloud-config\n")
        config = YAML(typ="safe", pure=True).load(user_data) or {}
        host_key = self.root / "etc/ssh/ssh_host_ed25519_key"
        config.pop("ssh_deletekeys", None)  # This image comes with no keys.
        if "ssh_keys" in config:
            host_key.touch(0o600)
            host_key.write_text(config.pop("ssh_keys")["ed25519_private"])
        else:
            make_key(host_key)
        keys = [*config.pop("ssh_authorized_keys", ()), *filter(None, [key_pair])]
        (self.home / ".ssh/authorized_keys").write_text("".join(f"{key}\n" for key in keys))
        for command in config.pop("runcmd", ()):
            subprocess.run(command, env=self._variables, check=False)
        assert not config, f"This stand-in for cloud-init does not know {list(config)}"

    def listen_on(self, addresses):
        self._stop_server()
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        lines = [
            *(f"ListenAddress {address}:{self._port}" for address in addresses),
            *(f"HostKey {self.root}/etc/ssh/ssh_host_{kind}_key" for kind in ("ecdsa", "ed25519")),
            f"PidFile {self.root}/sshd.pid",
            f"AuthorizedKeysFile {self.home}/.ssh/authorized_keys",
            "SetEnv " + " ".join(f'"{key}={value}"' for key, value in self._variables.items()),
            *("UsePAM no", "StrictModes no", "PasswordAuthentication no"),
            "Subsystem sftp internal-sftp",
        ]
        config, log = self.root / "sshd_config", self.root / "sshd.log"
        config.write_text("\n".join(lines) + "\n")
        options = ["-D", "-f", config, "-E", log, *self.sshd_flags]
        self._server = subprocess.Popen([needs.program("sshd"), *options])
        eventually(lambda: all(map(self._answers, addresses)))

    def _answers(self, address):
        assert self._server.poll() is None, (self.root / "sshd.log").read_text()
        with socket.socket() as client:
            return client.connect_ex((address, self._port)) == 0

    def _stop_server(self):
        if self._server:
            self._server.terminate()
            self._server.wait()
            self._server = None

    def power_off(self):
        if not self._server:
            return
        children = psutil.Process(self._server.pid).children(recursive=True)
        self._stop_server()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process in children or process.environ().get("HIVE_ROOT") == str(self.root):
                    process.kill()
        self.reboot()
        (self.root / "shutdown.log").unlink(missing_ok=True)

    def reboot(self):
        for file in (self.root / "run").iterdir():
            file.unlink()
        self.uptime = 30

    def _set_uptime(self, seconds):
        (self.root / "proc/uptime").write_text(f"{seconds}.25 1.00\n")

    uptime = property(fset=_set_uptime)

    @property
    def has_shut_down(self):
        return (self.root / "shutdown.log").exists()

    @property
    def deadline(self):
        file = self.root / "var/lib/hive/deadline"
        return int(file.read_text()) if file.exists() else None

    def tick(self, at):
        """Fire the timers that are enabled, as systemd would when the clock says `at`."""
        log = self.root / "systemctl.log"
        calls = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        self.install("date", f"echo {int(at.timestamp())}")
        for timer in {call[-1] for call in calls if call[0] == "enable"}:
            units = configparser.ConfigParser()
            path = self.root / "etc/systemd/system" / timer
            units.read([path, path.with_suffix(".service")])
            assert units["Install"]["WantedBy"] == "timers.target"
            command = shlex.split(units["Service"]["ExecStart"])
            subprocess.run(command, env=self._variables, check=True)
        (self.bin / "date").unlink()
