"""Checks whether systemd-logind lets a node's processes survive a logout."""

from hive.core.launch import folder
from hive.core.remote.connection import Connection

REMEDY = "Run `loginctl enable-linger` there."


async def logout_risk(connection: Connection) -> str | None:
    """Describe how a logout would harm a detached run on the node, or return None."""
    settings = (await connection.run(folder.scripts("logind"))).stdout
    if b"KillUserProcesses" in settings:
        return "systemd-logind ends detached runs when you log out."
    if b"RemoveIPC" in settings:
        return "systemd-logind removes shared memory when you log out, which crashes data loaders."
    return None
