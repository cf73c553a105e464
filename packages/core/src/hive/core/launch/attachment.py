"""Streams one rank's output to a client, and resumes it after a lost connection."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from hive.core.domain.nodes import Target
from hive.core.domain.runs import RankResult
from hive.core.errors import HiveError, NodeError
from hive.core.launch import folder, logs
from hive.core.launch.heartbeat import Heartbeat, Role
from hive.core.launch.reconnection import Reconnection
from hive.core.launch.stdin_forwarder import StdinForwarder
from hive.core.launch.streams import InputSource, OutputSink
from hive.core.remote.connection import Connection
from hive.core.remote.process import STREAMS, Process, Stream

_CUT_OFF = 256  # The notice by which supervise.sh says that it has stopped relaying to this client.
_TRIM_THRESHOLD_BYTES = 16 * 1024**2
_TRIM_SEGMENTS = """
for hive_name in stdout stderr; do
    set -- "$hive_dir/$hive_name".0*
    while [ $# -gt 2 ]; do rm -f "$1" && shift || break; done
done"""
# An attached run that 0.1.0 started has only its log.
_PRINT_LAYOUT = """
[ -d "$hive_dir" ] || exit 0
[ -e "$hive_dir/log" ] && [ ! -e "$hive_dir/stdout.writer" ] && echo log || echo streams"""


class Attachment:
    """Delivers a rank's output, either live from its supervisor or from the node's recording.

    It counts the bytes of each stream, so that none is lost or repeated after a reconnection.
    """

    def __init__(
        self,
        target: Target,
        connect: Callable[[], Awaitable[Connection]],
        reconnection: Reconnection,
        heartbeat: Heartbeat,
        output: OutputSink,
        on_failing: Callable[[], object],
    ) -> None:
        self.lost_bytes = 0
        """The bytes of stdout that the node discarded before the run's own client reconnected."""
        self._target, self._dial, self._reconnection = target, connect, reconnection
        self._heartbeat, self._output, self._on_failing = heartbeat, output, on_failing
        self._offsets: dict[str, int] = dict.fromkeys(STREAMS, 0)
        self._tails: dict[str, int] = {}

    async def run_as_owner(
        self,
        supervisor: Process,
        kind: Literal["stdin", "terminal"] | None,
        stdin: InputSource | None,
    ) -> RankResult:
        """Stream the input and output of a rank that this client started, and return its result."""
        if kind == "terminal":
            input_task = self._use_terminal(supervisor)
        elif stdin:
            input_task = StdinForwarder(self._target, self._connect, stdin).feed(self._reconnection)
        else:
            input_task = asyncio.sleep(0)
        output_task = self._read_to_end(supervisor, resumes=kind != "terminal")
        return await _unless_failed(
            _unless_failed(output_task, input_task), self._reconnection.until_given_up()
        )

    async def view(self, *, detached: bool, tail: int | None) -> RankResult:
        """Follow a rank that another client started, and return its result."""
        if not (layout := (await self._call(_PRINT_LAYOUT)).strip()):
            raise HiveError(f"{self._target.node.name} has no folder of run:{self._target.run}.")
        self._offsets = {"log": 0} if detached or layout == b"log" else self._offsets
        self._tails = {} if tail is None else dict.fromkeys(self._offsets, tail)
        return await self._follow("viewer")

    async def _read_to_end(self, supervisor: Process, *, resumes: bool) -> RankResult:
        result = None
        try:
            result = await self._read_live(supervisor)
        except NodeError as error:
            if not resumes:
                raise
            await self._reconnection.back_off_or_raise(error)
        result = result or await self._follow("client")
        if sum(self._offsets.values()) > _TRIM_THRESHOLD_BYTES:
            with suppress(HiveError):
                await self._call(_TRIM_SEGMENTS)
        return result

    async def _read_live(self, supervisor: Process) -> RankResult | None:
        """Read the supervisor's live output. Return None if it stops relaying before the end."""
        cut_off = asyncio.Event()
        supervisor._on_notice = lambda n: cut_off.set() if n == _CUT_OFF else self._on_failing()

        async def read_output() -> None:
            async for stream, chunk in supervisor:
                await self._output.add(self._target, stream, chunk)
                self._offsets[stream] += len(chunk)

        async with (
            _background_task(self._heartbeat.send(supervisor)),
            _background_task(read_output()) as reading,
        ):
            async with _background_task(cut_off.wait()) as waiting:
                await asyncio.wait([reading, waiting], return_when=asyncio.FIRST_COMPLETED)
            if cut_off.is_set():
                supervisor._stop_reading()
                with suppress(NodeError):
                    await reading
                return None
            await reading
        result = RankResult(target=self._target, exit_code=supervisor.exit_code or 0)
        with suppress(HiveError):
            if result.exit_code:
                phase = await self._call(folder.PRINT_PHASE)
                recorded = folder.parse_phase(self._target, phase)
                return recorded if recorded and recorded.exit_code == result.exit_code else result
        return result

    async def _follow(self, role: Role) -> RankResult:
        session = functools.partial(self._follow_once, role)
        while not (result := await self._reconnection.retry(session)):
            pass
        return result

    async def _follow_once(self, role: Role) -> RankResult | None:
        """Replay the recording in one session. Return None if the node missed our heartbeats."""
        script = logs.prelude(self._target) + folder.scripts("countdown")
        script += self._heartbeat.functions(role)
        script += folder.scripts("resume") + "echo here\n"
        for name, offset in self._offsets.items():
            tail = self._tails.get(name)
            script += (
                f"hive_next={offset}\n" if tail is None else f"hive_find_tail {name} {tail:d}\n"
            )
            script += f'set -- "$@" {name} "$hive_next"\n'
        script += f'hive_holds_back={"yes" if role == "client" else ""}\nhive_follow "$@"'
        connection, result = await self._connect(), None
        async with (
            connection.stream(script, stdin=True) as process,
            _background_task(self._heartbeat.send(process)),
        ):
            async for frame in logs.frames(process, NodeError):
                if isinstance(frame, logs.Chunk):
                    await self._deliver(frame, role)
                else:
                    result = self._handle_control_line(*frame) or result
        return result

    def _handle_control_line(self, word: bytes, *rest: bytes) -> RankResult | None:
        if word == b"here":
            self._reconnection.succeeded()
        elif word == b"failed":
            self._on_failing()
        elif word == b"from":
            self._offsets[rest[0].decode()] = int(rest[1])
            del self._tails[rest[0].decode()]
        return folder.parse_phase(self._target, b" ".join(rest)) if word == b"end" else None

    async def _deliver(self, chunk: logs.Chunk, role: Role) -> None:
        if gap := chunk.offset - self._offsets[chunk.name]:
            self.lost_bytes += gap if (role, chunk.name) == ("client", "stdout") else 0
            await self._output.add(self._target, "stderr", logs.gap_notice(gap))
        stream: Stream = "stderr" if chunk.name == "stderr" else "stdout"
        if chunk.data:
            await self._output.add(self._target, stream, chunk.data)
        self._offsets[chunk.name] = chunk.offset + len(chunk.data)

    async def _use_terminal(self, supervisor: Process) -> None:
        pipe = folder.in_folder(self._target, "terminal")
        connection = await self._connect()
        # A terminal cannot be resumed on another connection, so this one must last.
        connection._tolerate_silence(self._reconnection.reconnect_timeout)
        code = await connection.terminal(["sh", "-c", f'eval "$(cat {pipe})"'])
        await supervisor.write(b"ended %d\n" % code)

    async def _connect(self) -> Connection:
        """Connect again. Any failure counts as an outage, even a config that is being edited."""
        try:
            return await self._dial()
        except NodeError:
            raise
        except HiveError as error:
            raise NodeError(error.one_line) from error

    async def _call(self, script: str) -> bytes:
        connection = await self._connect()
        return (await connection.run(folder.functions_for(self._target) + script)).stdout


@asynccontextmanager
async def _background_task(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    """Run the work as a task, and cancel it when the block is left."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # A caller that needs the exception has awaited the task.


async def _unless_failed(
    main: Coroutine[Any, Any, RankResult], side: Coroutine[Any, Any, None]
) -> RankResult:
    """Return what `main` returns. If `side` fails before that, raise its error."""
    async with _background_task(main) as result, _background_task(side) as other:
        await asyncio.wait([result, other], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            other.result()
        ended: RankResult = await result
        return ended
