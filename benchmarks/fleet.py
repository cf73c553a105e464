"""Times `hive cluster run -- hostname` against pdsh, clush, pssh and fabric over OpenSSH.

Each figure is the median over whole processes, and the tools take turns on loopback hosts. All use
curve25519, AES-GCM and a fan-out of 64. It needs Linux, Debian's openssh-server, pdsh, clustershell
and pssh, and fabric.
"""

import argparse
import socket
import statistics
import sys
from collections.abc import Callable, Sequence

from loopback_hosts import HIVE, Hosts, Timing, loopback_hosts, program

FANOUT = 64
TARGET_RATIOS = {64: 1.0, 256: 0.9}
TARGET_MB = 200

FABRIC = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
import fabric, paramiko

key, port, *addresses = sys.argv[1:]
paramiko.Transport._preferred_kex = ("curve25519-sha256@libssh.org",)
paramiko.Transport._preferred_ciphers = ("aes128-gcm@openssh.com",)
login = dict(pkey=paramiko.Ed25519Key(filename=key), look_for_keys=False, allow_agent=False)
config = fabric.Config(lazy=True)
hosts = [
    fabric.Connection(address, port=int(port), config=config, connect_kwargs=login)
    for address in addresses
]

def run(host):
    with host:
        return host.run("hostname", hide=True, in_stream=False).stdout

print(*ThreadPoolExecutor({FANOUT}).map(run, hosts), sep="")
"""


def hive(hosts: Hosts) -> Timing:
    """Time hive on the hosts."""
    return hosts.time([HIVE, "cluster", "run", "--fanout", str(FANOUT), "--", "hostname"])


def pdsh(hosts: Hosts) -> Timing:
    """Time pdsh on the hosts."""
    flags = ["-S", "-R", "ssh", "-f", str(FANOUT), "-w", ",".join(hosts.addresses)]
    ssh_flags = f"-F {hosts.ssh_config} %h"
    return hosts.time([program("pdsh"), *flags, "hostname"], PDSH_SSH_ARGS=ssh_flags)


def clush(hosts: Hosts) -> Timing:
    """Time ClusterShell's clush on the hosts."""
    flags = ["-S", "-n", "-f", str(FANOUT), "-o", f"-F {hosts.ssh_config}"]
    return hosts.time([program("clush"), *flags, "-w", ",".join(hosts.addresses), "hostname"])


def pssh(hosts: Hosts) -> Timing:
    """Time parallel-ssh on the hosts."""
    flags = ["-i", "-p", str(FANOUT), "-x", f"-F {hosts.ssh_config}"]
    return hosts.time(
        [program("parallel-ssh"), *flags, "-H", " ".join(hosts.addresses), "hostname"]
    )


def fabric(hosts: Hosts) -> Timing:
    """Time a threaded fabric script on the hosts."""
    key = hosts.folder / "key"
    return hosts.time([sys.executable, "-c", FABRIC, key, str(hosts.port), *hosts.addresses])


TOOLS: dict[str, Callable[[Hosts], Timing]] = {
    tool.__name__: tool for tool in (hive, pdsh, clush, pssh, fabric)
}


def measure(count: int, tools: Sequence[str], rounds: int) -> dict[str, list[Timing]]:
    """Time each tool `rounds` times on `count` hosts, and exit if a host's answer is missing."""
    timings: dict[str, list[Timing]] = {tool: [] for tool in tools}
    with loopback_hosts(count) as hosts:
        for tool in list(tools) * rounds:
            timing = TOOLS[tool](hosts)
            answers = timing.output.split().count(socket.gethostname())
            if answers != count:
                sys.exit(f"{tool} got {answers} of {count} answers:\n{timing.output[-2000:]}")
            timings[tool].append(timing)
    return timings


def report(count: int, timings: dict[str, list[Timing]]) -> bool:
    """Print the figures, and return whether hive met its targets."""
    medians = {tool: statistics.median(t.seconds for t in runs) for tool, runs in timings.items()}
    peaks = {tool: max(t.peak_mb for t in runs) for tool, runs in timings.items()}
    print(f"{count} hosts: median s, fastest s, client CPU s, peak MB of the largest process")
    for tool, runs in timings.items():
        fastest = min(timing.seconds for timing in runs)
        cpu = statistics.median(timing.cpu_seconds for timing in runs)
        print(f"  {tool:8}{medians[tool]:7.2f}{fastest:7.2f}{cpu:7.2f}{peaks[tool]:6.0f}")
    if "hive" not in medians:
        return True
    met = peaks["hive"] < TARGET_MB
    print(f"  hive's memory: {peaks['hive']:.0f} MB (target: under {TARGET_MB})")
    if peers := medians.keys() - {"hive"}:
        best = min(peers, key=medians.__getitem__)
        ratio, target = medians["hive"] / medians[best], TARGET_RATIOS[count]
        print(f"  hive / {best}: {ratio:.2f} (target: at most {target})")
        met &= ratio <= target
    return met


def main() -> int:
    """Run the benchmark, and return 1 if hive missed a target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", choices=TARGET_RATIOS, default=[64, 256])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    met = [report(count, measure(count, args.tools, args.rounds)) for count in args.hosts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
