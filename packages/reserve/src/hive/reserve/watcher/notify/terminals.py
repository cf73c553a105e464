"""Writes to a user's terminals on a node, as `write` would."""

import shlex
import textwrap

from hive.core import HiveError, Node
from hive.reserve.domain.notices import Notice
from hive.reserve.watcher.access import TIMEOUT, Access

# A terminal that was stopped with Ctrl-S takes nothing, and must not hold up the others.
_WRITE = """text=$(cat)
for terminal in $(find /dev/pts /dev -maxdepth 1 -type c -user {account} \\
    \\( -path '/dev/pts/[0-9]*' -o -name 'tty[0-9]*' \\)); do
    {{ printf '%s\\n' "$text" | timeout 3 dd of="$terminal" && echo written; }} &
done
wait"""


class NoTerminalError(HiveError):
    """The watcher may write to them, but there is none that takes it."""


async def write_to_terminals(access: Access, node: Node, account: str, notice: Notice) -> None:
    lines = (
        textwrap.fill(line, 78) for line in [f"hive: {notice.title}", *notice.text.split("\n")]
    )
    text = "\n".join(["\a", *lines, ""]).replace("\n", "\r\n")
    connection = await access.over(node, account)
    script = _WRITE.format(account=shlex.quote(account))
    if not (await connection.run(script, stdin=text.encode(), timeout=TIMEOUT)).stdout:
        raise NoTerminalError(f"{account} has no terminal open on {node.name}.")
