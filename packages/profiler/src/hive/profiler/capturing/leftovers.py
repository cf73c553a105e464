"""An older profiler server cannot send its trace, and saves it on its own host instead."""

import contextlib
import secrets
from pathlib import Path

from hive.core import Connection, Connections, HiveError, Node
from hive.profiler.capturing.sources import Server

_ROOT, _STEM = "/tmp", "trace"


class Leftover:
    """The place for one request. A server that can send its trace writes nothing there."""

    def __init__(self, connections: Connections, server: Server) -> None:
        self._connections, self._server = connections, server
        self.session_id = f"hive-profile-{secrets.token_hex(8)}"
        self._folder = f"{_ROOT}/{self.session_id}"

    @property
    def request_fields(self) -> dict[str, str]:
        return {"repository_root": _ROOT, "session_id": self.session_id, "host_name": _STEM}

    async def move_to(self, file: Path) -> None:
        saved = f"{self._folder}/{_STEM}.xplane.pb"
        try:
            await (await self._host()).get(saved, file, overwrite=True)
        except HiveError as error:
            raise HiveError(
                f"The profiler at {self._server} is too old to send its trace, and saved it on its "
                f"host as {saved}.",
                remedy="Copy it from there. hive does that itself for a host in `hive nodes`.",
            ) from error
        await self.remove()

    async def remove(self) -> None:
        with contextlib.suppress(HiveError):
            await (await self._host()).run(["rm", "-rf", self._folder])

    async def _host(self) -> Connection:
        """A host that is no node can be read only if it is this machine."""
        node = self._server.node or Node(name="local", local=True)
        return await self._connections.to(node, login=self._server.login)
