"""Starts the nodes' SSH servers in the background."""

import fcntl
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from hive.cluster.providers.local import environment
from hive.cluster.providers.local.folders import NodeFolder
from hive.core import HiveError

ADDRESS = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Listen on `port` if it is free, and else on any."""
    with suppress(OSError):
        return socket.create_server((ADDRESS, port), backlog=socket.SOMAXCONN)
    return socket.create_server((ADDRESS, 0), backlog=socket.SOMAXCONN)


def start_servers(listeners: Mapping[NodeFolder, socket.socket]) -> None:
    """Hand each node's socket and locked pid file to a server.

    Both are ready before the server is, so nobody ever sees a node that is half started.
    """
    with ExitStack() as opened:
        arguments: list[str] = []
        descriptors: list[int] = []
        for folder, listener in listeners.items():
            pid_file = opened.enter_context(folder.pid_file.open("w"))
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            arguments += [str(folder.path), str(listener.fileno()), str(pid_file.fileno())]
            descriptors += [listener.fileno(), pid_file.fileno()]
        log = next(iter(listeners)).log
        output = opened.enter_context(log.open("ab"))
        launcher = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-m", f"{__package__}.sshd", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment.for_server(),
            pass_fds=descriptors,
            start_new_session=True,
            check=False,
        )
    if launcher.returncode:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        reason = last_line or f"status {launcher.returncode}"
        raise HiveError(f"The sandbox's SSH server did not start: {reason}")
