"""Another account on a node, reached through `sudo` from the one that is logged in."""

import os
import re

from hive.core.errors import InputError
from hive.core.remote import tunnels
from hive.core.remote.connection import Connection
from hive.core.remote.interactive import FarTerminal
from hive.core.remote.process import Channel

# sudo clears the environment. A run needs its node's address, and perhaps tools from beyond
# sudo's own search path.
_CARRY_OVER = 'export SSH_CONNECTION="$1" PATH="$PATH:$2"; set --; '


class SudoConnection(Connection):
    def __init__(self, outer: Connection, account: str) -> None:
        # sudo reads "#0" as a number, and no quoting gets ' and ! past every login shell.
        if not account.isprintable() or re.search(r"^$|^[#-]|['!]", account):
            raise InputError(f"{account!r} cannot be an account's name.")
        super().__init__(outer.node)
        self._outer = outer
        self._account = account

    async def _open_channel(self, line: str) -> Channel:
        shell = f'sh -c {_quoted(_CARRY_OVER + line)} sh "$SSH_CONNECTION" "$PATH"'
        return await self._outer._open_channel(
            f"exec sudo -n -H -u {_quoted(self._account)} -- {shell}"
        )

    async def _open_socket(self, host: str, port_or_path: int | str) -> tunnels.Socket:
        return await self._outer._open_socket(host, port_or_path)

    async def _open_terminal(self, line: str | None, size: os.terminal_size) -> FarTerminal:
        raise InputError(f"There is no terminal through sudo. Log in as {self._account}.")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'
