"""Measures how long `hive reserve` takes to book and submit while one of three nodes is silent.

The whole commands are timed, against `hive reserve serve` with default settings. The node goes
silent when all processes of its sshd are stopped, so that it neither answers nor refuses. A second
server with three healthy nodes gives the usual times, and the two take turns. Needs Linux and
Debian's openssh-server.
"""

import argparse
import getpass
import itertools
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress

import httpx
import psutil
from loopback_hosts import HIVE, Hosts, loopback_hosts

TARGET_RATIO = 1.5
PASSWORD = "only for a benchmark"
FIRST_SECONDS = 30
"""For this long, the watcher's last reading of the silent node may still count as fresh."""
POLLS_PER_SECOND = 2

COMMANDS = {
    "book on a named node": "1 --for 1m --on node2",
    "book anywhere": "1 --for 1m",
    "submit to a named node": "submit 1 --for 1m --on node2 -- true",
    "submit anywhere": "submit 1 --for 1m -- true",
}
NVIDIA_SMI = """#!/bin/sh
set -- "$*" $SSH_CONNECTION
case $1 in *query-gpu*)
    for gpu in $(seq 0 63); do
        echo "$gpu, GPU-$4-$gpu, 00000000:$((10 + gpu)):00.0, Simulated GPU, 81559, 0, 30, 50.0, 0"
    done
esac
"""

Times = dict[str, list[tuple[float, float]]]
"""For each command, pairs of its seconds with a silent node and without one."""


class Team:
    """A server, and one member who is logged in to it from a folder that the nodes share."""

    def __init__(self, hosts: Hosts, url: str, setup_token: str) -> None:
        self.hosts = hosts
        account = {"name": getpass.getuser(), "password": PASSWORD}
        self.api = httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)
        self.api.post("setup", json=account | {"token": setup_token}).raise_for_status()
        token = self.api.post("login", json=account | {"label": "benchmark"}).json()["secret"]
        self.api.headers["Authorization"] = f"Bearer {token}"
        self._home = str(hosts.folder / "member")
        subprocess.run(
            [HIVE, "reserve", "login", url, "--user", account["name"], "--password-stdin"],
            env={"PATH": os.environ["PATH"], "HOME": self._home, "HIVE_HOME": self._home},
            input=PASSWORD.encode(),
            capture_output=True,
            check=True,
        )

    def reserve(self, arguments: str) -> float:
        """Run `hive reserve` with these arguments as the member, and return the seconds taken."""
        return self.hosts.time([HIVE, "reserve", *arguments.split()], HIVE_HOME=self._home).seconds

    def warm_up(self) -> None:
        """Run job 1 on node1, whose log is then polled, and let the server log in everywhere."""
        wait_until(lambda: not any(n["stale"] for n in self.api.get("readings").json()["items"]))
        self.reserve("submit 1 --for 1h --on node1 -- echo a log")
        wait_until(lambda: self.api.get("jobs/1").json()["state"] == "succeeded")
        self.reserve(COMMANDS["submit anywhere"])


def wait_until(condition: Callable[[], object]) -> None:
    """Wait until `condition()` is true, or exit after two minutes."""
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The server did not get ready within two minutes.")
        time.sleep(0.2)


@contextmanager
def serving(hosts: Hosts) -> Iterator[Team]:
    """Give the hosts simulated GPUs, start a server for them, and yield its team."""
    (tool := hosts.home / "bin/nvidia-smi").parent.mkdir()
    tool.write_text(NVIDIA_SMI)
    tool.chmod(0o755)
    homes = {"HOME": str(hosts.folder / "client"), "HIVE_HOME": str(hosts.folder)}
    command, log = [HIVE, "reserve", "serve", "--port", "0"], hosts.folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=homes | {"PATH": os.environ["PATH"]}, stderr=output
        ) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or "Watching " in log.read_text())
            link = re.search(r"(\S+)/#/setup/(\w+)", log.read_text()) or sys.exit(log.read_text())
            yield Team(hosts, link[1], link[2])
        finally:
            server.terminate()


@contextmanager
def suspended(pid: int) -> Iterator[None]:
    """Suspend a process and all its descendants until the block ends."""
    (daemon := psutil.Process(pid)).suspend()
    processes = [daemon, *daemon.children(recursive=True)]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def polling(team: Team, path: str) -> Iterator[None]:
    """Request `path` twice a second in the background, like a script with a 5 s timeout."""
    done = threading.Event()

    def poll() -> None:
        with suppress(httpx.TransportError):
            team.api.get(path, timeout=5)

    def keep_polling() -> None:
        while not done.wait(1 / POLLS_PER_SECOND):
            threading.Thread(target=poll, daemon=True).start()

    threading.Thread(target=keep_polling, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def take_turns(affected: Team, healthy: Team, seconds: float) -> Times:
    """Time rounds of all commands on both servers for about `seconds`.

    Each round starts with the command that depends on every node.
    """
    times: Times = defaultdict(list)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, arguments in reversed(COMMANDS.items()):
            times[name].append((affected.reserve(arguments), healthy.reserve(arguments)))
    return times


def measure(later_seconds: float) -> dict[str, Times]:
    """Return the times of each phase of the silence."""
    with ExitStack() as stack:
        affected, healthy = teams = [
            stack.enter_context(serving(stack.enter_context(loopback_hosts(3, per_daemon=1))))
            for _ in range(2)
        ]
        (project := healthy.hosts.folder / "project").mkdir()
        stack.enter_context(chdir(project))
        for team in teams:
            team.warm_up()
            stack.enter_context(polling(team, "jobs/1/log"))
        with suspended(affected.hosts.daemon_pids[0]):
            return {
                f"the first {FIRST_SECONDS} s": take_turns(affected, healthy, FIRST_SECONDS),
                "later": take_turns(affected, healthy, later_seconds),
            }


def main() -> int:
    """Run the benchmark, and return 1 if a ratio misses the target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=35, help="How long the later phase lasts.")
    phases = measure(parser.parse_args().seconds)
    print(f"Mean seconds of the whole command. The target is a ratio of at most {TARGET_RATIO}.")
    print(f"{'':24}{'silence':16}{'runs':>5}{'usual':>8}{'silent':>8}{'longest':>9}{'ratio':>7}")
    ratios = []
    for name, (phase, times) in itertools.product(COMMANDS, phases.items()):
        silent, usual = zip(*times[name], strict=True)
        ratios.append(statistics.mean(silent) / statistics.mean(usual))
        print(
            f"{name:24}{phase:16}{len(silent):5}{statistics.mean(usual):8.2f}"
            f"{statistics.mean(silent):8.2f}{max(silent):9.2f}{ratios[-1]:7.2f}"
            f"{'  MISS' * (ratios[-1] > TARGET_RATIO)}"
        )
    return int(max(ratios) > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
