"""Runs the node's side of a copy, writing its input and reading its output concurrently."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from hive.core.domain.nodes import Node
from hive.core.remote.process import CommandResult, Process

_MAX_STDERR_BYTES = 4000


class CommandRunner(Protocol):
    """The part of a `Connection` that a transfer uses."""

    node: Node

    async def run(self, command: str, *, stdin: bytes | None = None) -> CommandResult:
        """Run a script on the node, and wait for its result."""

    def stream(
        self, command: str, *, stdin: bool = False, on_abort: str = ""
    ) -> AbstractAsyncContextManager[Process]:
        """Start a script on the node, and end it when the block is left."""


async def run_with_input(
    connection: CommandRunner,
    script: str,
    stdin: AsyncIterable[bytes],
    on_stdout: Callable[[bytes], Awaitable[object]] | None = None,
    *,
    on_abort: str = "",
) -> tuple[int, str]:
    """Run a script with streamed input, and return its status and the first line of stderr.

    An exception from `stdin` is raised only after the script has ended.
    """
    stderr = b""
    async with connection.stream(script, stdin=True, on_abort=on_abort) as process:
        feeding = asyncio.create_task(_feed(process, stdin))
        try:
            async for stream, chunk in process:
                if stream == "stderr":
                    stderr = (stderr + chunk)[:_MAX_STDERR_BYTES]
                elif on_stdout:
                    await on_stdout(chunk)
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
    if not feeding.cancelled():
        feeding.result()
    return process.exit_code or 0, first_line(stderr)


def first_line(stderr: bytes) -> str:
    """Decode the first line of a command's error output."""
    return stderr.decode(errors="replace").strip().partition("\n")[0]


async def _feed(process: Process, stdin: AsyncIterable[bytes]) -> None:
    try:
        async for chunk in stdin:
            if not await process.write(chunk):
                break
    finally:
        process.close_stdin()
