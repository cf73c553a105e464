"""Sends the heartbeats by which heartbeat.sh knows that a rank still has a client."""

import asyncio
from dataclasses import dataclass
from typing import Literal, Self

from hive.core.config.layers import load_settings
from hive.core.config.sections import SshSettings
from hive.core.launch import folder
from hive.core.remote import shell
from hive.core.remote.process import Process

Role = Literal["client", "viewer"]
"""The client started the run, and gets every byte. A viewer attached later."""

_BEATS_IN_TIMEOUT = 4


@dataclass(frozen=True)
class Heartbeat:
    """The timing of the heartbeats, which both the client and the node need to know."""

    timeout_s: float = 60.0
    """How long a node waits for a heartbeat before it goes on without the client."""

    @classmethod
    def from_config(cls) -> Self:
        """Take the timeout from `[ssh] keepalive_timeout`, if that is set."""
        timeout = load_settings("ssh", SshSettings).keepalive_timeout
        return cls(timeout.total_seconds()) if timeout else cls()

    def functions(self, role: Role) -> str:
        """Return the shell functions with which a session receives heartbeats."""
        settings = shell.assign(role=role, heartbeat_timeout=f"{self.timeout_s:.3f}")
        return settings + folder.scripts("heartbeat")

    async def send(self, process: Process) -> None:
        """Send heartbeats until the process closes its stdin."""
        while True:
            await asyncio.sleep(self.timeout_s / _BEATS_IN_TIMEOUT)
            if not await process.write(b"alive\n"):
                return
