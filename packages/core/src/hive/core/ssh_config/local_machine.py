"""Runs the local commands and network checks that an SSH config can ask for."""

import asyncio
import functools
import ipaddress
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hive.core.errors import NodeError

COMMAND_TIMEOUT_S = 120.0
"""A command may wait for the user to sign in, as those do that fetch a certificate."""
RESULT_CACHE_S = 1.0

_Result = tuple[int, bytes]


class LocalCommands:
    """Runs the commands that a config names, without holding up the logins to other hosts.

    Hosts that need the same command at the same time share one run of it, so that a fan-out does
    not open a sign-in window for each.
    """

    def __init__(self) -> None:
        self._runs: dict[tuple[str, ...], asyncio.Task[_Result]] = {}
        self._ended_at: dict[tuple[str, ...], float] = {}

    async def run(self, words: Sequence[str], option: str, *, capture: bool = False) -> _Result:
        """Return the command's exit status and, with `capture`, its output."""
        key = tuple(words)
        ended_at = self._ended_at.get(key)
        if key not in self._runs or (ended_at and time.monotonic() - ended_at >= RESULT_CACHE_S):
            self._ended_at.pop(key, None)
            self._runs[key] = asyncio.create_task(_run(key, option, capture=capture))
            self._runs[key].add_done_callback(functools.partial(self._record_end, key))
        return await asyncio.shield(self._runs[key])

    def _record_end(self, key: tuple[str, ...], run: asyncio.Task[_Result]) -> None:
        self._ended_at[key] = time.monotonic()
        if not run.cancelled():
            run.exception()  # Everyone may have stopped waiting for it.

    async def close(self) -> None:
        """End the commands that are still running."""
        for run in self._runs.values():
            run.cancel()
        await asyncio.gather(*self._runs.values(), return_exceptions=True)
        self._runs.clear()


async def _run(words: tuple[str, ...], option: str, *, capture: bool) -> _Result:
    stdout = subprocess.PIPE if capture else subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=subprocess.DEVNULL, stdout=stdout
        )
    except OSError as error:
        message = f"The SSH config's {option} cannot start {words[0]}: {error.strerror}."
        raise NodeError(message) from error
    try:
        async with asyncio.timeout(COMMAND_TIMEOUT_S):
            output, _ = await process.communicate()
            return await process.wait(), output or b""
    except TimeoutError:
        message = f"The SSH config's {option} did not end within {COMMAND_TIMEOUT_S:g} s."
        raise NodeError(message) from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()


def in_user_shell(command: str) -> tuple[str, ...]:
    """Return the words that run a command in the user's shell, as OpenSSH does."""
    shell = os.environ.get("SHELL")
    # A server's account often has a shell that refuses all commands.
    if not shell or Path(shell).name in ("nologin", "false"):
        shell = "/bin/sh"
    return shell, "-c", command


def interface_addresses() -> dict[str, list[str]]:
    """Return the IP addresses of each network interface that is up."""
    import psutil  # Few configs need it, so the others are spared its import.

    states = psutil.net_if_stats()
    return {
        name: [a.address for a in addresses if a.family in (socket.AF_INET, socket.AF_INET6)]
        for name, addresses in psutil.net_if_addrs().items()
        if name in states and "up" in states[name].flags.split(",")
    }


def is_on_network(networks: str) -> bool:
    """Return whether this machine has an address in one of these networks, given in CIDR form."""
    parsed = [ipaddress.ip_network(network) for network in networks.split(",")]
    local_addresses = [
        address for addresses in interface_addresses().values() for address in addresses
    ]
    return any(
        ipaddress.ip_address(address) in network
        for address in local_addresses
        for network in parsed
    )
