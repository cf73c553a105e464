"""Runs one command, shell or SFTP session on a sandbox node."""

import asyncio
import os
import signal
from contextlib import closing, suppress

import asyncssh

from hive.cluster.providers.local.node_environment import SHELL, NodeFolder
from hive.cluster.providers.local.sshd.stdio import PipeEnd, Stdio, Terminal

SFTP_VERSION = 3
# asyncssh reopens the whole window at each read, so a smaller one would let its backlog grow.
WHOLE_BACKLOG = 2**26


class Sftp(asyncssh.SFTPServer):
    """An SFTP server that reports an exit status."""

    def exit(self) -> None:
        """Send status 0, because scp treats a missing status as a failure."""
        self.channel.exit(0)


class Session(asyncssh.SSHServerProcess[bytes]):
    """An SSH session that runs its command as a local process."""

    def __init__(self, folder: NodeFolder, variables: dict[str, str]) -> None:
        super().__init__(lambda _: self._run(), lambda _: Sftp(self.channel), SFTP_VERSION, False)
        self._folder = folder
        self._variables = variables
        self._stdio: Stdio | None = None
        self._child: asyncio.subprocess.Process | None = None

    def subsystem_requested(self, subsystem: str) -> bool:
        """Accept SFTP, and no other subsystem."""
        return subsystem == "sftp"

    def signal_received(self, name: str) -> None:
        """Forward a signal from the client to the command's process group."""
        if self._child and self._child.returncode is None:
            with suppress(KeyError, OSError):
                os.killpg(self._child.pid, signal.Signals[f"SIG{name}"])

    def break_received(self, msec: int) -> bool:
        """Refuse a break request."""
        return False

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        """Resize the session's terminal, if it has one."""
        if isinstance(self._stdio, Terminal):
            self._stdio.resize(width, height)

    async def _run(self) -> None:
        """Serve the command until it ends. If the client leaves, only its streams are closed."""
        try:
            with closing(self._open_stdio()) as stdio:
                command = [SHELL] if self.command is None else [SHELL, "-c", self.command]
                self._child = await stdio.spawn(command, self._variables)
                await self._relay_until_closed(self._child, stdio)
        except (OSError, ValueError) as error:
            with suppress(BrokenPipeError):
                self.stderr.write(os.fsencode(f"{self._folder.name}: {error}\n"))
            self.exit(1)

    def _open_stdio(self) -> Stdio:
        if self.term_type is None:
            self._stdio = Stdio()
        else:
            self._stdio = Terminal(self.term_modes)
            self._stdio.resize(*self.term_size[:2])
            self._variables |= {"TERM": self.term_type, "PS1": f"{self._folder.name} $ "}
        return self._stdio

    async def _relay_until_closed(self, child: asyncio.subprocess.Process, stdio: Stdio) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(self._feed(stdio.stdin)),
                group.create_task(self._report(child, stdio)),
            ]
            await self.channel.wait_closed()
            for task in tasks:
                task.cancel()

    async def _feed(self, stdin: PipeEnd) -> None:
        with closing(stdin), suppress(OSError, asyncssh.Error):
            while data := await self.stdin.read(WHOLE_BACKLOG):
                await stdin.write(data)

    async def _report(self, child: asyncio.subprocess.Process, stdio: Stdio) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._relay_outputs(stdio))
            status = await child.wait()
            stdio.program_ended()
        if status >= 0:
            self.exit(status)
        else:
            self.exit_with_signal(_signal_name(-status))

    async def _relay_outputs(self, stdio: Stdio) -> None:
        await asyncio.gather(*map(_relay, stdio.outputs, (self.stdout, self.stderr)))
        self.channel.write_eof()


async def _relay(output: PipeEnd, writer: asyncssh.SSHWriter[bytes]) -> None:
    try:
        while data := await output.read():
            writer.write(data)
            await writer.drain()
    except (OSError, asyncssh.Error):
        output.close()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name.removeprefix("SIG")
    except ValueError:
        return "SIG@openssh.com"
