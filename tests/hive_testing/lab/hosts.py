"""Hosts on one private network, each with its own address, name, users, disk and processes.

Nothing is mounted or named outside the namespaces, and they all end with this process.
"""

import os
import signal
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from hive_testing import accounts, needs
from hive_testing.openssh import make_key
from hive_testing.processes import HIVE, eventually

ADDRESSES = {"server": 1, "n1": 11, "n2": 12, "laptop": 50}
USERS = {"ann": 7001, "bob": 7002, "adm": 7003, "hive": 7004}
"""`hive` is the server's account. Everyone's key opens their own account on every host."""

_SSHD_CONFIG = """\
HostKey /run/host_key
UsePAM no
StrictModes no
PidFile none
PasswordAuthentication no
Subsystem sftp internal-sftp
"""
_PATH = f"/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:{Path(sys.executable).parent}"


class Network:
    """The switch that joins the hosts. `ledger` is a folder that all of them have as /mnt."""

    def __init__(self, folder):
        needs.need(os.getuid() == 0, "only root can make separate hosts")
        for program in ("ip", "nsenter", "unshare", "setpriv", "sshd"):
            needs.program(program)
        self.folder, self.ledger, self.hosts = folder, folder / "ledger", []
        self.ledger.mkdir()
        self.ledger.chmod(0o777)
        self._write_system_files(folder / "etc")
        self.keys = {user: make_key(folder / "keys" / user) for user in USERS}
        self._switch = _start_piped("unshare", "--net", "--mount", "sh", "-c", "echo; exec cat")
        self._switch.stdout.readline()
        self.enter = ["nsenter", f"--target={self._switch.pid}", "--net", "--mount"]
        self.sh("ip link add switch up type bridge")

    def _write_system_files(self, folder):
        make_key(folder / "host_key")
        (folder / "sshd_config").write_text(_SSHD_CONFIG)
        own = {
            "passwd": [f"{user}:*:{n}:{n}::/home/{user}:/bin/bash" for user, n in USERS.items()],
            "group": [f"{user}:x:{n}:" for user, n in USERS.items()],
        }
        for name, lines in own.items():
            system = Path("/etc", name).read_text().splitlines()
            kept = [line for line in system if line.partition(":")[0] not in USERS]
            (folder / name).write_text("\n".join([*kept, *lines, ""]))

    def sh(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def outside(self, path):
        """Return the path by which this process reaches what is mounted beside the switch."""
        return Path(f"/proc/{self._switch.pid}/root{path}")

    def add_host(self, name, *, gpus=0):
        self.hosts.append(Host(self, name, gpus))
        return self.hosts[-1]

    def close(self):
        for host in self.hosts:
            host.power_off()
        self._switch.communicate()


class Host:
    """One machine. Its /home survives a reboot, and its /tmp and /run do not.

    `on-gpu COMMAND...` shows in its `nvidia-smi` as a process on each GPU in CUDA_VISIBLE_DEVICES.
    """

    def __init__(self, network, name, gpus):
        self.name, self.address = name, f"10.77.0.{ADDRESSES[name]}"
        self._network, self._folder = network, network.folder / name
        self._unshare, self._commands = None, []
        self.bin = self._folder / "bin"
        """Its /usr/local/bin."""
        for folder in (self.bin, self._folder / "home"):
            folder.mkdir(parents=True)
        (self._folder / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        network.sh(f"mount -t tmpfs -o size=512m,mode=755 home '{self._folder}/home'")
        self._disk = network.outside(self._folder / "home")
        for user, key in network.keys.items():
            self.write(user, ".ssh/id_ed25519", key.read_text()).chmod(0o600)
            self.write(user, ".ssh/authorized_keys", key.with_suffix(".pub").read_text())
            self.write(user, ".ssh/known_hosts", "")
        if gpus:
            self._install_gpus(gpus)
        self.boot()

    def _install_gpus(self, count):
        indices = " ".join(map(str, range(count)))
        for name, text in {"nvidia-smi": accounts.NVIDIA_SMI, "on-gpu": accounts.ON_GPU}.items():
            script = text.format(folder="/run/gpus", indices=indices, serial=self.name)
            (self.bin / name).write_text(script)
            (self.bin / name).chmod(0o755)

    def home(self, user):
        """Return the path by which a test reads the user's home folder."""
        return self._disk / user

    def write(self, user, name, text):
        """Write a file of the user's, relative to their home folder, and return its path."""
        path = self.home(user) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        for each in (path, *path.parents[: len(Path(name).parts)]):
            os.chown(each, USERS[user], USERS[user])
        return path

    def start(self, user, *words, cwd="~", env=(), stdin=subprocess.DEVNULL):
        """Start a command as the user, who may be root. `cwd` is a path on this host."""
        home = "/root" if user == "root" else f"/home/{user}"
        variables = {"PATH": _PATH, "HOME": home, "USER": user, "LANG": "C.UTF-8", "TZ": "UTC"}
        command = [
            *("nsenter", f"--target={self._init}", "--mount", "--net", "--pid", "--uts"),
            *("setsid", "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *("env", "-i", f"--chdir={cwd.replace('~', home, 1)}"),
            *(f"{name}={value}" for name, value in (variables | dict(env)).items()),
        ]
        self._commands.append(Command([*command, *map(str, words)], stdin))
        return self._commands[-1]

    def sh(self, user, script, *, status=0, **options):
        """Run a script to its end, and return its stdout."""
        return self.start(user, "sh", "-c", script, **options).wait(status).stdout

    def start_hive(self, user, *arguments, **options):
        return self.start(user, HIVE, *arguments, **options)

    def hive(self, user, *arguments, status=0, **options):
        """Run `hive` to its end, and check the exit status unless `status` is None."""
        return self.start_hive(user, *arguments, **options).wait(status)

    def gpu_processes(self):
        """Return the pair of GPU and pid for each process that is on one."""
        listing = self.sh("root", "nvidia-smi --query-compute-apps=gpu_uuid,pid")
        return [tuple(line.split(", ")[:2]) for line in listing.splitlines()]

    def cut(self):
        """Drop every packet to and from this host, without telling either end."""
        self._network.sh(f"ip link set {self.name} nomaster")

    def heal(self):
        self._network.sh(f"ip link set {self.name} master switch")

    def freeze(self):
        """Stop every process. With `cut`, that is a laptop whose lid is closed."""
        while running := [p for p in self._processes() if _is_running(p)]:
            _signal(running, signal.SIGSTOP)

    def thaw(self):
        _signal(self._processes(), signal.SIGCONT)
        for command in self._commands:
            command.nsenter.send_signal(signal.SIGCONT)  # It stops when its child does.

    def fill_disk(self):
        """Use up the space of /home. As on a real disk, empty files can still be made."""
        self.sh("root", "cat /dev/zero >>/home/filler", status=1)

    def free_disk(self):
        (self._disk / "filler").unlink()

    def step_clock(self, seconds):
        """Set how far the clock is ahead, for the programs that have clock.c preloaded."""
        with Path(f"/proc/{self._init}/root/run/clock").open("r+b") as file:
            file.write(struct.pack("q", seconds))

    def boot(self):
        network = self._network
        visible = sorted({sys.base_prefix, sys.prefix, str(needs.REPOSITORY.resolve())})
        self._unshare = _start_piped(
            *network.enter,
            *("unshare", "--mount", "--net", "--pid", "--uts", "--mount-proc", "--kill-child"),
            *("bash", Path(__file__).with_name("boot.sh"), self.name, self._folder),
            *(network.folder, *visible),
        )
        assert self._unshare.stdout.readline() == "mounted\n"
        self._init = psutil.Process(self._unshare.pid).children()[0].pid
        number = ADDRESSES[self.name]
        peer = f"eth0 address {_mac(number)} netns {self._init}"
        network.sh(f"ip link add {self.name} up master switch type veth peer name {peer}")
        # With fixed neighbours, a host that is cut off is silent and not "unreachable".
        lines = [f"address add {self.address}/24 dev eth0", "link set lo up", "link set eth0 up"]
        others = (n for n in ADDRESSES.values() if n != number)
        lines += [f"neighbour replace 10.77.0.{n} lladdr {_mac(n)} dev eth0" for n in others]
        configure = ["nsenter", f"--target={self._init}", "--net", "ip", "-batch", "-"]
        subprocess.run(configure, input="\n".join(lines), text=True, check=True)
        print(file=self._unshare.stdin, flush=True)
        assert self._unshare.stdout.readline() == "booted\n"

    def power_off(self):
        """End every process at once. No peer hears of it."""
        if self._unshare:
            self._network.sh(f"ip link delete {self.name}")
            self._unshare.kill()  # That kills the host's first process, and so all the others.
            for command in self._commands:
                command.nsenter.send_signal(signal.SIGCONT)
                command.nsenter.wait()
            self._unshare.communicate()
            self._unshare, self._commands = None, []

    def reboot(self):
        self.power_off()
        self.boot()

    def _processes(self):
        """Return this host's processes, except its first."""
        own, processes = Path(f"/proc/{self._init}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == own:
                    processes.append(process)
        return [process for process in processes if process.pid != self._init]


class Command:
    """A command on a host. `stdout` and `stderr` are what it has printed so far."""

    def __init__(self, words, stdin):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        stdout, stderr = self._files
        self.nsenter = subprocess.Popen(words, stdin=stdin, stdout=stdout, stderr=stderr)

    @property
    def stdout(self):
        return self._printed(0)

    @property
    def stderr(self):
        return self._printed(1)

    @property
    def status(self):
        """The exit status, or None while it runs."""
        return self.nsenter.poll()

    def wait(self, status=0, timeout=90):
        """Wait for its end, and check the exit status unless `status` is None."""
        with suppress(subprocess.TimeoutExpired):
            self.nsenter.wait(timeout)
        printed = f"status {self.status}\n{self.stdout[-2000:]}{self.stderr[-4000:]}"
        assert self.status is not None, printed
        assert status in (None, self.status), printed
        assert "Traceback" not in self.stderr, printed
        return self

    def wait_for(self, text, timeout=60):
        """Wait until it has printed the text on either stream."""
        with suppress(AssertionError):
            eventually(
                lambda: self.status is not None or text in self.stdout + self.stderr, timeout
            )
        assert text in (printed := self.stdout + self.stderr), printed[-4000:]
        return self

    def signal(self, number):
        _signal(psutil.Process(self.nsenter.pid).children(), number)

    def _printed(self, index):
        descriptor = self._files[index].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def __del__(self):
        for file in self._files:
            file.close()


def _start_piped(*words):
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _mac(number):
    return f"02:00:00:00:00:{number:02x}"


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING)
    return False


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
