"""How long `hive reserve` takes to book and to submit while one of three nodes is silent.

The whole commands are timed, against `hive reserve serve` with default settings. The node goes
silent when all processes of its sshd are stopped, so that it neither answers nor refuses. Needs
Linux and Debian's openssh-server.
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
from contextlib import chdir, contextmanager, suppress

import httpx
import psutil
from loopback_hosts import HIVE, Hosts, loopback_hosts

TARGET_RATIO = 1.5
PASSWORD = "only for a benchmark"
FIRST_SECONDS = 30
"""Until then the watcher's last reading of the silent node may still count as fresh."""
POLLS_A_SECOND = 2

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

Times = dict[str, list[float]]


class Team:
    """A server, and one member who is logged in to it from a folder that the nodes share."""

    def __init__(self, hosts: Hosts, url: str, setup_token: str) -> None:
        self._hosts, self._url = hosts, url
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
        return self._hosts.time([HIVE, "reserve", *arguments.split()], HIVE_HOME=self._home).seconds

    def measure(self, times: Times, seconds: float) -> None:
        """Add whole rounds of the commands. The one that depends on every node comes first."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for name, arguments in reversed(COMMANDS.items()):
                times[name].append(self.reserve(arguments))

    def wait_for_readings(self) -> None:
        wait_until(lambda: not any(n["stale"] for n in self.api.get("readings").json()["items"]))


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The server did not get ready within two minutes.")
        time.sleep(0.2)


@contextmanager
def serving(hosts: Hosts) -> Iterator[Team]:
    (tool := hosts.home / "bin/nvidia-smi").parent.mkdir()
    tool.write_text(NVIDIA_SMI)
    tool.chmod(0o755)
    own = {"HOME": str(hosts.folder / "client"), "HIVE_HOME": str(hosts.folder)}
    command, log = [HIVE, "reserve", "serve", "--port", "0"], hosts.folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=own | {"PATH": os.environ["PATH"]}, stderr=output) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or "Watching " in log.read_text())
            link = re.search(r"(\S+)/#/setup/(\w+)", log.read_text()) or sys.exit(log.read_text())
            yield Team(hosts, link[1], link[2])
        finally:
            server.terminate()


@contextmanager
def stopped(pid: int) -> Iterator[None]:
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
    """Ask for the path again and again, as a script would that gives up on each after 5 s."""
    done = threading.Event()

    def ask() -> None:
        with suppress(httpx.TimeoutException):
            team.api.get(path, timeout=5)

    def keep_asking() -> None:
        while not done.wait(1 / POLLS_A_SECOND):
            threading.Thread(target=ask, daemon=True).start()

    threading.Thread(target=keep_asking, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def measure(later_seconds: float, usual_seconds: float) -> tuple[Times, dict[str, Times]]:
    """Return the usual times, from before and after the silence, and those of its two phases."""
    usual: Times = defaultdict(list)
    first: Times = defaultdict(list)
    later: Times = defaultdict(list)
    with loopback_hosts(3, per_daemon=1) as hosts, serving(hosts) as team:
        (project := hosts.home / "project").mkdir()
        with chdir(project):
            team.wait_for_readings()
            team.reserve("submit 1 --for 1h --on node1 -- echo a log")
            wait_until(lambda: team.api.get("jobs/1").json()["state"] == "succeeded")
            team.reserve(COMMANDS["submit anywhere"])  # This logs the server in to every node.
            with polling(team, "jobs/1/log"):
                team.measure(usual, usual_seconds / 2)
                with stopped(hosts.daemon_pids[0]):
                    team.measure(first, FIRST_SECONDS)
                    team.measure(later, later_seconds)
                team.wait_for_readings()
                team.measure(usual, usual_seconds / 2)
    return usual, {f"the first {FIRST_SECONDS} s": first, "later": later}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of the later silence")
    parser.add_argument("--usual-seconds", type=float, default=24, help="with every node healthy")
    options = parser.parse_args()
    usual, phases = measure(options.seconds, options.usual_seconds)
    print(f"Mean seconds of the whole command. The target is a ratio of at most {TARGET_RATIO}.")
    print(f"{'':24}{'silence':16}{'runs':>5}{'usual':>8}{'silent':>8}{'longest':>9}{'ratio':>7}")
    ratios = []
    for name, (phase, times) in itertools.product(COMMANDS, phases.items()):
        before, during = statistics.mean(usual[name]), statistics.mean(times[name])
        ratios.append(during / before)
        print(
            f"{name:24}{phase:16}{len(times[name]):5}{before:8.2f}{during:8.2f}"
            f"{max(times[name]):9.2f}{ratios[-1]:7.2f}{'  MISS' * (ratios[-1] > TARGET_RATIO)}"
        )
    return int(max(ratios) > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
