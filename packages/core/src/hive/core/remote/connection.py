"""What can be done on a node, written once for every way of reaching it."""

import abc
import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

from hive.core.domain.nodes import Node
from hive.core.errors import HiveError, InputError, TimedOutError
from hive.core.remote import interactive, tunnels
from hive.core.remote.process import Channel, CommandResult, Process, start
from hive.core.remote.transfer.entries import CopyResult, OnProgress
from hive.core.units import format_duration

MAX_OUTPUT_BYTES = 256 * 1024**2
_ENDING_TIMEOUT_S = 10
# sudo clears the environment. A run needs its node's address, and perhaps tools from beyond
# sudo's own search path.
_CARRY_OVER = 'export SSH_CONNECTION="$1" PATH="$PATH:$2"; set --; '


class Connection(abc.ABC):
    """One account on one node, from `Connections.to`.

    A command is a POSIX `sh` script, or a list of words that reach the program as they are. It
    starts in the home folder, as do relative paths. A user's own program belongs in a `Run`.
    """

    def __init__(self, node: Node) -> None:
        self.node = node

    @abc.abstractmethod
    async def _open_channel(self, line: str) -> Channel:
        """Start `sh -c line`, where `line` has no single quote."""

    @abc.abstractmethod
    async def _open_socket(self, host: str, port_or_path: int | str) -> tunnels.Socket: ...

    @abc.abstractmethod
    async def _open_terminal(
        self, line: str | None, size: os.terminal_size
    ) -> interactive.FarTerminal: ...

    def _wait_out_silence(self, patience: timedelta) -> None:  # noqa: B027 - only SSH can go silent
        """Keep the open connections for this long if they go silent."""

    def through_sudo(self, account: str) -> "Connection":
        """The same node as another account, if `sudo` allows that without a password."""

        return SudoConnection(self, account)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | None = None,
        timeout: timedelta | None = None,
        check: bool = False,
    ) -> CommandResult:
        """Run to the end. At `timeout` its processes are ended and `TimedOutError` is raised.

        With `check`, any status but 0 is an error.
        """
        try:
            async with asyncio.timeout(timeout.total_seconds() if timeout else None):
                async with self.stream(command, stdin=stdin is not None) as process:
                    result = await self._collect(process, stdin)
        except TimeoutError:
            limit = format_duration(timeout or timedelta())
            raise TimedOutError(f"A command on {self.node.name} took over {limit}.") from None
        if check and result.exit_code:
            said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise HiveError(f"{self.node.name}: {said or f'exit status {result.exit_code}'}")
        return result

    async def _collect(self, process: Process, stdin: bytes | None) -> CommandResult:
        async def feed(data: bytes) -> None:
            await process.write(data)
            process.close_stdin()

        feeding = asyncio.create_task(feed(stdin)) if stdin is not None else None
        output = {"stdout": bytearray(), "stderr": bytearray()}
        try:
            async for stream, chunk in process:
                output[stream] += chunk
                if len(output[stream]) > MAX_OUTPUT_BYTES:
                    limit = MAX_OUTPUT_BYTES // 1024**2
                    raise HiveError(f"A command on {self.node.name} printed over {limit} MiB.")
        finally:
            if feeding:
                feeding.cancel()
        assert process.exit_code is not None
        stdout, stderr = map(bytes, output.values())
        return CommandResult(exit_code=process.exit_code, stdout=stdout, stderr=stderr)

    @asynccontextmanager
    async def stream(
        self, command: str | Sequence[str], *, stdin: bool = False, on_abort: str = ""
    ) -> AsyncIterator[Process]:
        """Start a command. If it still runs when the block is left, its processes are ended.

        The script `on_abort` runs once they have been ended in that way. It can remove the
        command's temporary files, which a command that is being killed may have no time to do.

        If this client dies, a command that takes `stdin` sees the end of its input, and any other
        is ended. A lost connection raises `NodeError`.
        """
        script = command if isinstance(command, str) else f"exec {shlex.join(command)}"
        process = await start(self._open_channel, self.node.name, script, takes_input=stdin)
        try:
            yield process
        finally:
            try:
                await self._end(process, on_abort)
            finally:
                await process._close()

    async def _end(self, process: Process, on_abort: str) -> None:
        """End it from a second command: SSH's own signals reach one process, or none for root."""
        if not (script := process._ending_script()):
            return
        script += on_abort
        with suppress(HiveError, TimeoutError):
            async with asyncio.timeout(_ENDING_TIMEOUT_S):
                killer = await start(self._open_channel, self.node.name, script, takes_input=True)
                try:
                    await self._collect(killer, None)
                finally:
                    await killer._close()

    async def put(
        self,
        local: Path,
        remote: str,
        *,
        only: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        on_progress: OnProgress | None = None,
    ) -> CopyResult:
        """Copy a file or a tree to exactly the path `remote`, keeping modes and times.

        Of a tree, it copies `only` these relative paths if they are given, and leaves out what the
        patterns in `exclude` match (see `ExcludePatterns`). Unchanged files are skipped, and none
        is ever left half written. `on_progress` gets the bytes copied, and the bytes in all.
        """
        from hive.core.remote.transfer import upload

        return await upload.put(
            self, Path(local), remote, only=only, exclude=exclude, on_progress=on_progress
        )

    async def get(
        self,
        remote: str,
        local: Path,
        *,
        into: bool = False,
        exclude: Iterable[str] = (),
        overwrite: bool = False,
        on_progress: OnProgress | None = None,
    ) -> CopyResult:
        """Like `put`, to exactly the path `local`. Nothing is written outside it.

        With `into`, `local` is a folder that takes `remote` under its own name. `remote` may then
        be a glob, whose matches keep their path from the first wildcard on.

        Without `overwrite`, a file or link is replaced only if it is an unedited copy from the same
        path of the same node. Any other is kept, and `PartialCopyError` names it once the rest has
        been fetched.
        """
        from hive.core.remote.transfer import download

        return await download.get(
            self,
            remote,
            Path(local),
            into=into,
            exclude=exclude,
            overwrite=overwrite,
            on_progress=on_progress,
        )

    @asynccontextmanager
    async def tunnel(
        self, to: int | str, *, host: str = "127.0.0.1", port: int = 0
    ) -> AsyncIterator[int]:
        """Give a loopback port that leads to a port, or a Unix socket's path, as the node sees it.

        `port` picks it; by default any free one. On Linux, only this user and root are answered.
        """
        async with tunnels.forwarding(lambda: self._open_socket(host, to), port) as bound:
            yield bound

    async def terminal(self, command: str | Sequence[str] | None = None) -> int:
        """Use this process's terminal for a command, or a login shell, and give its status.

        As with `ssh -t`, the account's own shell reads the command.
        """
        line = command if isinstance(command, str | None) else f"exec {shlex.join(command)}"
        return await interactive.join(await self._open_terminal(line, interactive.own_size()))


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

    async def _open_terminal(
        self, line: str | None, size: os.terminal_size
    ) -> interactive.FarTerminal:
        raise InputError(f"There is no terminal through sudo. Log in as {self._account}.")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'
