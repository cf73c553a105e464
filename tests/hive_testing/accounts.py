"""OpenSSH nodes with simulated GPUs, which real unprivileged accounts share.

`.ci/run` makes the accounts. They may be unable to read this Python, so their programs are `sh`.
"""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from hive_testing import needs
from hive_testing.openssh import OpenSsh, make_key
from hive_testing.processes import eventually

NVIDIA_SMI = """#!/bin/sh
[ ! -e {folder}/hang ] || exec sleep 600
for index in {indices}; do
    uuid=GPU-{serial}-$index
    case "$*" in
    *--query-gpu=*)
        used=0
        [ ! -e {folder}/broken-$index ] || used='[GPU requires reset]'
        echo "$index, $uuid, 00000000:0$index:00.0, Simulated GPU, 16384, $used, 30, 50.0, 0" ;;
    *--query-compute-apps=*)
        for entry in {folder}/processes/"$uuid".*; do
            read -r pid _ state _ <"/proc/${{entry##*.}}/stat" && [ "$state" != Z ] || continue
            echo "$uuid, $pid, 512"
        done 2>/dev/null ;;
    esac
done
exit 0
"""
ON_GPU = """#!/bin/sh
for uuid in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do : >{folder}/processes/"$uuid.$$"; done
exec "$@"
"""


def accounts():
    """Return the names of two users and of the server's account, which can sudo to both."""
    names = os.environ.get("HIVE_TEST_ACCOUNTS", "").split()
    needs.need(len(names) == 3, "HIVE_TEST_ACCOUNTS does not name the accounts that .ci/run makes")
    needs.need(os.getuid() == 0, "only root can run an sshd for several accounts")
    needs.program("sudo")
    return names


class SharedNode:
    """An OpenSSH node with simulated GPUs, on which several accounts can log in.

    On the node, `on-gpu COMMAND...` appears as a process on each GPU in CUDA_VISIBLE_DEVICES.
    """

    def __init__(self, name, folder, gpus, users, key):
        self.name, self.folder = name, folder
        self._serial = secrets.token_hex(8)
        self._started = []
        (folder / "processes").mkdir(parents=True)
        (folder / "processes").chmod(0o1777)
        homes = []
        for user in users:
            self.home(user).mkdir(mode=0o700)
            shutil.chown(self.home(user), user)
            path = f"{folder}/bin:/usr/bin:/bin"
            homes += [f"Match User {user}", f"SetEnv HOME={self.home(user)} PATH={path}"]
        (folder / "bin").mkdir()
        indices = " ".join(map(str, range(gpus)))
        for program, text in {"nvidia-smi": NVIDIA_SMI, "on-gpu": ON_GPU}.items():
            script = text.format(folder=folder, indices=indices, serial=self._serial)
            (folder / "bin" / program).write_text(script)
            (folder / "bin" / program).chmod(0o755)
        keys = f"AuthorizedKeysFile {key}.pub {folder}/%u/.ssh/authorized_keys"
        self._settings = [keys, f"AllowUsers {' '.join(users)}"]
        self._homes = homes
        self.sshd = None
        self.start()

    def home(self, user):
        """Return the user's home folder over SSH. Through sudo, the user has their real home."""
        return self.folder / user

    def uuid(self, index):
        return f"GPU-{self._serial}-{index}"

    def start(self):
        """Start the node's sshd. After `stop`, it keeps the same port and host key."""
        previous = self.sshd
        self.sshd = OpenSsh(
            self.folder / f"sshd-{secrets.token_hex(4)}",
            *([f"HostKey {self._host_key}"] if previous else []),
            *self._settings,
            port=previous and previous.port,
            matches=self._homes,
        )
        self._host_key = self._host_key if previous else self.sshd.host_key

    def stop(self):
        """Make the node unreachable, and leave its processes running."""
        self.sshd.stop()

    def hang(self, hanging=True):
        """Make the node's nvidia-smi hang, or with False answer again."""
        self._set_marker("hang", hanging)

    def break_gpu(self, index, broken=True):
        self._set_marker(f"broken-{index}", broken)

    def _set_marker(self, name, present):
        (self.folder / name).touch() if present else (self.folder / name).unlink(missing_ok=True)

    def use_gpu(self, user, index, *command, env=(), **options):
        """Start a process of this account on a GPU, without hive, and return its `Popen`."""
        variables = {"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": self.uuid(index), **dict(env)}
        process = subprocess.Popen(
            [self.folder / "bin" / "on-gpu", *(command or ("sleep", "600"))],
            user=user,
            group=pwd.getpwnam(user).pw_gid,
            extra_groups=[],
            env=variables,
            cwd="/",
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        eventually((self.folder / "processes" / f"{self.uuid(index)}.{process.pid}").exists)
        return process

    def end_processes(self):
        """Kill the processes that `use_gpu` started."""
        while self._started:
            with self._started.pop() as process:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


class SharedNodes:
    """Several shared nodes, for use in a `with` block in a fixture of module scope.

    `nodes` are gpu1, gpu2 and so on. `a` and `b` are users, and hive logs in as `server`. `key`
    logs in to all three accounts, as each user's own key would. It is not the key that `hive
    reserve authorize` installs.
    """

    def __init__(self, count=1, *, gpus=2):
        self.a, self.b, self.server = users = accounts()
        # The accounts cannot enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="hive-shared-"))
        self.folder.chmod(0o755)
        self.key = make_key(self.folder / "key")
        names = (f"gpu{number}" for number in range(1, count + 1))
        self.nodes = [SharedNode(name, self.folder / name, gpus, users, self.key) for name in names]

    def config(self, *, sudo=True):
        """Return a hive.toml with these nodes and a watcher that polls five times a second."""
        tables = (
            f'[nodes.{node.name}]\naddress = "127.0.0.1"\nport = {node.sshd.port}\n'
            for node in self.nodes
        )
        return (
            f'[ssh]\nuser = "{self.server}"\nkey = "{self.key}"\n{"".join(tables)}'
            f'[reserve.watch]\ninterval = "0.2s"\n'
            f"[reserve.access]\nsudo = {['all'] if sudo else []}\n"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.end_processes()
            node.stop()
        self._kill_login_processes()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _kill_login_processes(self):
        """Kill the processes started through these nodes, which have the nodes' folder on PATH."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if str(self.folder) in process.environ().get("PATH", ""):
                    process.kill()
