"""Forks one server for each FOLDER SOCKET PID_FILE in the arguments, and exits.

Forking shares the time and memory that importing asyncssh costs. Each node has its own process, so
it can be added, removed or lost without affecting the others.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
from pathlib import Path

from hive.cluster.providers.local.node_environment import NodeFolder
from hive.cluster.providers.local.sshd.server import serve


def main(arguments: list[str]) -> None:
    """Fork the servers. Only the parent returns at once."""
    _reset_signals()
    # The collector would otherwise touch, and so copy, every shared page.
    gc.freeze()
    nodes = list(
        zip(arguments[::3], map(int, arguments[1::3]), map(int, arguments[2::3]), strict=True)
    )
    while nodes:
        path, listener, pid_file = nodes.pop()
        server = os.fork()
        # Both processes write the pid: the parent may be killed now, and the server may be slower
        # than the parent's caller.
        os.pwrite(pid_file, f"{server or os.getpid()}\n".encode(), 0)
        if not server:
            for _, *descriptors in nodes:
                _close(*descriptors)
            _become_server(NodeFolder(Path(path)), listener, pid_file)
            return
        _close(listener, pid_file)


def _reset_signals() -> None:
    """Restore the signals that `nohup` or `&` made the caller ignore."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two for itself, and subprocess restores them for a child.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _become_server(folder: NodeFolder, listener: int, pid_descriptor: int) -> None:
    os.setsid()
    with os.fdopen(pid_descriptor, "w") as pid_file:
        # SFTP's relative paths start here.
        os.chdir(folder.home)
        asyncio.run(serve(folder, socket.socket(fileno=listener), pid_file))


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


if __name__ == "__main__":
    main(sys.argv[1:])
