"""Runs commands as fabric does: output is shown unless hidden, and a failure raises.

These commands are not hive runs. A run ends whatever its program leaves behind, and ec2-cluster's
scripts start their jobs with `&`.
"""

import asyncio
import codecs
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from hive.core import Connections, HiveError, InputError, Node, TimedOutError

Hide = bool | Literal["out", "stdout", "err", "stderr", "both"] | None

_SHOWN: dict[Hide, tuple[str, ...]] = {
    **dict.fromkeys((None, False), ("stdout", "stderr")),
    **dict.fromkeys(("out", "stdout"), ("stderr",)),
    **dict.fromkeys(("err", "stderr"), ("stdout",)),
    **dict.fromkeys((True, "both"), ()),
}


class Options(TypedDict, total=False):
    """The options of fabric that `run_on_master` and `run_on_all` accept.

    Attributes:
        hide: The streams not to print: "stdout", "stderr", or True for both.
        warn: Whether to return a failed result instead of raising `CommandError`.
        env: Environment variables for the command.
        timeout: The time limit in seconds.
    """

    hide: Hide
    warn: bool
    env: Mapping[str, str]
    timeout: float | None


class Host(NamedTuple):
    """The node on which a command ran.

    Attributes:
        host: Its address.
        user: The login name.
    """

    host: str
    user: str | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of a command on one node. It is true if the command succeeded.

    Attributes:
        command: The shell line that ran.
        connection: The node's address and login name.
        exited: The exit status.
        stdout: The standard output, as text.
        stderr: The standard error, as text.
    """

    command: str
    connection: Host
    exited: int
    stdout: str
    stderr: str

    @property
    def return_code(self) -> int:
        """The exit status, under fabric's other name for it."""
        return self.exited

    @property
    def ok(self) -> bool:
        """Whether the exit status is 0."""
        return self.exited == 0

    @property
    def failed(self) -> bool:
        """Whether the exit status is not 0."""
        return not self.ok

    def __bool__(self) -> bool:
        return self.ok


class CommandError(HiveError):
    """A command exited with a status other than 0 on at least one node.

    Args:
        results: The result of every node, in node order.

    Attributes:
        results: The result of every node, in node order.
    """

    def __init__(self, results: list[Result]) -> None:
        first = next(result for result in results if result.failed)
        last_line = first.stderr.strip().rpartition("\n")[2]
        super().__init__(
            f"`{first.command}` exited with status {first.exited} on {first.connection.host}"
            + (f": {last_line}" if last_line else "."),
            remedy="Pass warn=True to get the results anyway.",
        )
        self.results = results


async def run(
    nodes: Sequence[Node],
    command: str,
    *,
    hide: Hide = None,
    warn: bool = False,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> list[Result]:
    """Run a command on all nodes at once, so that a collective job cannot deadlock."""
    if hide not in _SHOWN:
        raise InputError(f"hide={hide!r} is none of True, False, 'stdout', 'stderr' and 'both'.")
    variables = shlex.join(f"{name}={value}" for name, value in (env or {}).items())
    script = f'exec env -- {variables} "${{SHELL:-sh}}" -c {shlex.quote(command)}'
    async with Connections() as connections:
        work = (
            _run_on_node(connections, node, command, script, _SHOWN[hide], timeout)
            for node in nodes
        )
        outcomes = await asyncio.gather(*work, return_exceptions=True)
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    if not warn and not all(results):
        raise CommandError(results)
    return results


async def _run_on_node(
    connections: Connections,
    node: Node,
    command: str,
    script: str,
    shown: Sequence[str],
    timeout: float | None,
) -> Result:
    connection = await connections.to(node)
    stdout, stderr = (_StreamCapture(name, shown=name in shown) for name in ("stdout", "stderr"))
    try:
        async with asyncio.timeout(timeout), connection.stream(script) as process:
            async for stream, chunk in process:
                (stdout if stream == "stdout" else stderr).add(chunk)
    except TimeoutError:
        raise TimedOutError(f"`{command}` took over {timeout:g} s on {node.name}.") from None
    return Result(
        command=command,
        connection=Host(node.address or node.name, node.user),
        exited=process.exit_code or 0,
        stdout=stdout.finish(),
        stderr=stderr.finish(),
    )


class _StreamCapture:
    def __init__(self, stream: str, *, shown: bool) -> None:
        self._screen = getattr(sys, stream) if shown else None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pieces: list[str] = []

    def add(self, chunk: bytes) -> None:
        self._pieces.append(self._decoder.decode(chunk, final=not chunk))
        if self._screen:
            encoding = self._screen.encoding or "utf-8"
            self._screen.write(self._pieces[-1].encode(encoding, "replace").decode(encoding))
            self._screen.flush()

    def finish(self) -> str:
        self.add(b"")
        return "".join(self._pieces)
