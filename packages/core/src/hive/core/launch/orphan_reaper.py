"""Ends an attached run if its client dies.

A node cannot tell a killed client from one that has lost its network, so the stop request must come
from the client's machine. The reaper is a shell there that waits on a pipe which only the client
holds. If the pipe closes without a dismissal, as it does after SIGKILL, the shell runs this module.
"""

import asyncio
import base64
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from hive.core import terminal
from hive.core.domain.nodes import Node
from hive.core.domain.runs import RunRecord
from hive.core.errors import HiveError, NodeError
from hive.core.inventory.loader import load_inventory
from hive.core.launch.plan import inherited_markers
from hive.core.launch.rank import Rank
from hive.core.remote.pool import Connections

RECONNECT_TIMEOUT = timedelta(days=7)
"""How long the reaper keeps trying to reach a node."""

# The shell forks to leave the client's process tree, and its command line names neither hive nor
# Python. So killing the client by its tree or its name does not kill the reaper.
_WAIT = """
exec 3<&0
{
    request=$(tail -n 1 <&3)
    [ "${request:-dismissed}" = dismissed ] ||
        echo "$request" | "$REAPER_PROGRAM" -P -m "$REAPER_MODULE"
} &
"""


class OrphanReaper:
    """The client's handle on the background shell that ends the run if the client dies."""

    def __init__(self, record: RunRecord, grace: timedelta) -> None:
        inherited = inherited_markers()
        variables = {name: value for name, value in os.environ.items() if name not in inherited}
        reader, writer = os.pipe()
        self._pipe = os.fdopen(writer, "wb")
        try:
            subprocess.run(
                ["/bin/sh", "-c", _WAIT],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=variables | {"REAPER_PROGRAM": sys.executable, "REAPER_MODULE": __name__},
                start_new_session=True,
                check=False,
            )
        finally:
            os.close(reader)
        self._run = record, grace
        self._passphrases: dict[str, str] | None = None
        self.update()

    def update(self) -> None:
        """Send the reaper the run and the passphrases typed so far, since it cannot prompt."""
        if self._passphrases != terminal.passphrases:
            self._passphrases = dict(terminal.passphrases)
            self._send(base64.b64encode(pickle.dumps((*self._run, self._passphrases))))

    def trigger(self) -> None:
        """Make the reaper end the run now."""
        with suppress(OSError):
            self._pipe.close()

    def dismiss(self) -> None:
        """Make the reaper exit without ending the run."""
        self._send(b"dismissed")
        self.trigger()

    def _send(self, line: bytes) -> None:
        with suppress(OSError, ValueError):  # The reaper was killed, or already triggered.
            self._pipe.write(line + b"\n")
            self._pipe.flush()


def _was_removed(node: Node) -> bool:
    """Return whether the node has left the inventory, after which its address may be another's."""
    try:
        return bool(node.source) and not load_inventory().by_id(node.id)
    except HiveError:
        return False


async def _end(record: RunRecord, grace: timedelta) -> None:
    async def stop_rank(rank: Rank) -> None:
        try:
            await rank.stop_for_client(grace)
        except NodeError:
            if not _was_removed(rank.target.node):
                raise

    async def end(rank: Rank) -> None:
        with suppress(HiveError):
            await rank.reconnection.retry(lambda: stop_rank(rank))

    async with Connections() as connections:
        targets = (replace(target, expires_at=None) for target in record.targets)
        await asyncio.gather(
            *(end(Rank(connections, t, reconnect_timeout=RECONNECT_TIMEOUT)) for t in targets)
        )


if __name__ == "__main__":
    run, run_grace, passphrases = pickle.loads(base64.b64decode(sys.stdin.read()))
    terminal.passphrases.update(passphrases)
    asyncio.run(_end(run, run_grace))
