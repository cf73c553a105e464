"""Starts, finds and ends a sandbox's servers and the processes on its nodes."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress

import psutil

from hive.cluster.providers.local import node_environment
from hive.cluster.providers.local.node_environment import MARKER, NodeFolder
from hive.core import HiveError

GRACE_S = 3.0
GIVE_UP_S = 20.0
POLL_S = 0.02
ADDRESS = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Listen on `port` if it is free, and otherwise on any free port."""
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
            env=node_environment.for_server(),
            pass_fds=descriptors,
            start_new_session=True,
            check=False,
        )
    if launcher.returncode:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        reason = last_line or f"status {launcher.returncode}"
        raise HiveError(f"The sandbox's SSH server did not start: {reason}")


def is_serving(folder: NodeFolder) -> bool:
    """Return whether the node's server is alive, which its locked pid file shows."""
    try:
        with folder.pid_file.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def stop_servers(folders: Collection[NodeFolder]) -> None:
    """Kill the nodes' servers, and wait until they are gone."""
    deadline = time.monotonic() + GIVE_UP_S
    while folders := [folder for folder in folders if is_serving(folder)]:
        if time.monotonic() > deadline:
            raise HiveError(f"The server of {folders[0].name} does not end.")
        _signal(_servers(folders), signal.SIGKILL)
        time.sleep(POLL_S)


def stop_nodes(folders: Collection[NodeFolder]) -> None:
    """End the nodes' servers and processes, and give the processes a moment to clean up."""
    servers = _servers(folders)
    remaining = _with_descendants(servers | _marked_processes(folders)) - servers
    stop_servers(folders)
    _signal(remaining, signal.SIGTERM)
    started = time.monotonic()
    while remaining := _with_descendants(remaining | _marked_processes(folders)):
        if time.monotonic() > started + GIVE_UP_S:
            pids = ", ".join(str(process.pid) for process in remaining)
            raise HiveError(f"Cannot end the processes {pids}.", remedy="End them, and try again.")
        if time.monotonic() > started + GRACE_S:
            _signal(remaining, signal.SIGKILL)
        time.sleep(POLL_S)


def _servers(folders: Iterable[NodeFolder]) -> set[psutil.Process]:
    servers = set()
    for folder in folders:
        # The file is empty while its server starts.
        with suppress(OSError, ValueError, psutil.Error):
            server = psutil.Process(int(folder.pid_file.read_text()))
            if is_serving(folder):
                servers.add(server)
    return servers


def _marked_processes(folders: Iterable[NodeFolder]) -> set[psutil.Process]:
    marks = {str(folder.path) for folder in folders}
    processes = set()
    for process in _all_processes():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARKER) in marks:
                processes.add(process)
    return processes


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Return the live processes and their descendants, except for this process.

    Descendants are included because they may have cleared their environment.
    """
    children = defaultdict(list)
    for process in _all_processes():
        with suppress(psutil.Error):
            children[process.ppid()].append(process)
    family = list(filter(_is_alive, processes))
    for parent in family:
        family += children.pop(parent.pid, [])
    return {process for process in family if process.pid != os.getpid() and _is_alive(process)}


def _all_processes() -> Iterator[psutil.Process]:
    """Yield every process. `psutil.process_iter` may have cached an earlier owner of a pid."""
    for pid in psutil.pids():
        with suppress(psutil.Error):
            yield psutil.Process(pid)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        # psutil compares start times first, so a pid that was reused meanwhile is spared.
        with suppress(psutil.Error):
            process.send_signal(number)
