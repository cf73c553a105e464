"""The operations on a node, written once for local, SSH and sudo connections."""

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
_KILL_TIMEOUT_S = 10
# sudo clears the environment. A run needs its node's address, and perhaps tools from beyond
# sudo's own search path.
_CARRY_OVER = 'export SSH_CONNECTION="$1" PATH="$PATH:$2"; set --; '


class Connection(abc.ABC):
    """A connection to one account on one node. Get one from `Connections.to`.

    A command is a POSIX `sh` script, or a list of words that reach the program unchanged. Commands
    and relative paths start in the home folder. Start a user's own program with `Run` instead.

    Args:
        node: The node that the connection leads to.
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
    ) -> interactive.RemoteTerminal: ...

    def _tolerate_silence(self, reconnect_timeout: timedelta) -> None:  # noqa: B027 - only SSH can go silent
        """Keep the open connections for this long if they go silent."""

    def through_sudo(self, account: str) -> "Connection":
        """Return a connection that acts as another account on the same node, through `sudo`.

        Args:
            account: The account, which `sudo` must allow without a password.

        Returns:
            The connection. It cannot open a terminal.

        Raises:
            InputError: The account's name is invalid.
        """
        return SudoConnection(self, account)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | None = None,
        timeout: timedelta | None = None,
        check: bool = False,
    ) -> CommandResult:
        """Run a command to completion, and collect its output.

        Args:
            command: A script, or a list of words.
            stdin: The command's input.
            timeout: How long it may take before its processes are ended.
            check: Whether an exit status other than 0 is an error.

        Returns:
            The exit status and the output.

        Raises:
            TimedOutError: The command exceeded `timeout`.
            NodeError: The connection was lost.
            HiveError: The command printed over 256 MiB, or failed while `check` was set.
        """
        try:
            async with asyncio.timeout(timeout.total_seconds() if timeout else None):
                async with self.stream(command, stdin=stdin is not None) as process:
                    result = await self._collect(process, stdin)
        except TimeoutError:
            limit = format_duration(timeout or timedelta())
            raise TimedOutError(f"A command on {self.node.name} took over {limit}.") from None
        if check and result.exit_code:
            message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise HiveError(f"{self.node.name}: {message or f'exit status {result.exit_code}'}")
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
        """Start a command, and end its processes if it is still running when the block is left.

        If this client dies, a command that takes `stdin` sees the end of its input, and any other
        command is ended.

        Args:
            command: A script, or a list of words.
            stdin: Whether the block will write to the command's input.
            on_abort: A script to run after the block has had to end the command. It can remove
                temporary files, which a command that is being killed may have no time to do.

        Yields:
            The process. Iterating over it gives `(stream, bytes)` pairs, and then sets `exit_code`.

        Raises:
            NodeError: The connection was lost.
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
        """End a process from a second command. An SSH signal reaches at most one process."""
        if not (script := process._ending_script()):
            return
        script += on_abort
        with suppress(HiveError, TimeoutError):
            async with asyncio.timeout(_KILL_TIMEOUT_S):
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
        """Copy a file or folder to the node, keeping modes and times.

        Unchanged files are skipped, and no file is ever left half written.

        Args:
            local: The file or folder to copy.
            remote: The exact path that it gets on the node.
            only: For a folder, the relative paths to copy. By default, all of it is copied.
            exclude: Patterns of paths to leave out. See `ExcludePatterns`.
            on_progress: Called with the bytes copied so far, and the total to copy.

        Returns:
            The counts of what was copied and skipped.

        Raises:
            InputError: A local path is missing or cannot be read.
            HiveError: The node cannot write the files, or the connection was lost.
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
        """Copy a file or folder from the node, keeping modes and times.

        Unchanged files are skipped, and nothing is written outside `local`.

        Args:
            remote: The file or folder on the node.
            local: The exact path that it gets on this machine.
            into: Whether `local` is instead a folder in which `remote` keeps its own name. `remote`
                may then be a glob, whose matches keep their path from the first wildcard on.
            exclude: Patterns of paths to leave out. See `ExcludePatterns`.
            overwrite: Whether to replace any local file. Otherwise, a file or link is replaced only
                if it is an unedited copy from the same path of the same node.
            on_progress: Called with the bytes copied so far, and the total to copy.

        Returns:
            The counts of what was copied and skipped.

        Raises:
            PartialCopyError: Some files were kept or could not be copied. The rest were fetched.
            HiveError: The source is missing, a file cannot be written, or the connection was lost.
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
        """Forward a loopback port of this machine through the node during the block.

        On Linux, the port accepts connections only from this user and root.

        Args:
            to: The port to reach, or the path of a Unix socket on the node.
            host: The host that has the port, as seen from the node.
            port: The local port. By default, any free one is used.

        Yields:
            The local port.

        Raises:
            HiveError: The local port is taken.
        """
        async with tunnels.forwarding(lambda: self._open_socket(host, to), port) as bound:
            yield bound

    async def terminal(self, command: str | Sequence[str] | None = None) -> int:
        """Run an interactive command in this process's terminal, as `ssh -t` does.

        Args:
            command: What the account's own shell should run. By default, it starts a login shell.

        Returns:
            The command's exit status.

        Raises:
            InputError: Stdin is not a terminal, or the connection is through `sudo`.
            NodeError: The connection was lost.
        """
        line = command if isinstance(command, str | None) else f"exec {shlex.join(command)}"
        return await interactive.join(await self._open_terminal(line, interactive.local_size()))


class SudoConnection(Connection):
    """A connection that runs every command of an outer one as another account, through `sudo`."""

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
    ) -> interactive.RemoteTerminal:
        raise InputError(f"There is no terminal through sudo. Log in as {self._account}.")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'
