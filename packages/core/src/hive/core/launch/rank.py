"""One rank: starting it, giving it orders, and learning how it ended."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from hive.core.devices.probing import read_node
from hive.core.errors import HiveError, NodeError
from hive.core.inventory.node import Target
from hive.core.launch import environment, folder
from hive.core.launch.gate import Gate
from hive.core.launch.plan import Plan, Variables, go_line, tenths
from hive.core.launch.program import RankResult
from hive.core.launch.streams import Input, Output
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections
from hive.core.remote.process import Process

RECONNECTS = 35  # With their pauses, about ten minutes.
_LONGEST_PAUSE_S = 30
_STATE = 'hive_find_state; echo "$hive_state"'
_UNTIL_ENDED = f"""
while hive_find_state; [ "$hive_state" = running ]; do
    {{ read -r hive_code <"$hive_dir/failed" && hive_put_mark "-$hive_code"; }} 2>/dev/null
    sleep 0.5
done
{_STATE}"""


class Rank:
    """`on_failing` is called as soon as its program has failed, before its result is known."""

    def __init__(
        self, connections: Connections, target: Target, on_failing: Callable[["Rank"], object]
    ) -> None:
        self._on_failing = on_failing
        self.target = target
        self.result: RankResult | None = None
        self.started = False
        self._connections = connections
        self._supervisor: Process | None = None

    async def connection(self) -> Connection:
        return await self._connections.to(self.target.node, login=self.target.login)

    async def launch(
        self, plan: Plan, gate: Gate, output: Output, stdin: Input | None
    ) -> RankResult | None:
        """Start the program. For an attached run, stay with it and give its result."""
        connection = await gate.unless_closed(self.connection)
        devices: Variables = {}
        if self.target.devices is not None:
            reading = await gate.unless_closed(lambda: read_node(connection))
            devices = environment.device_variables(reading, self.target.devices)
        async with connection.stream(plan.script(self.target, devices), stdin=True) as process:
            process._on_notice = lambda _: self._on_failing(self)
            facts = await _ready(process)
            try:
                peers = await gate.pass_through(self.target, facts)
            except HiveError:
                process.close_stdin()
                await _complaint(process)
                raise
            self.started = True
            self._supervisor = None if plan.record.detached else process
            await process.write(go_line(peers))
            if not plan.record.detached:
                if plan.input == "terminal":
                    side = self._use_terminal(connection, process)
                else:
                    side = self._feed(connection, process, stdin)
                return await self._attend(process, output, side)
            complaint = await _complaint(process)
        if process.exit_code:
            raise HiveError(complaint)
        return None

    async def _attend(self, process: Process, output: Output, side: Awaitable[None]) -> RankResult:
        """`side` is the work that needs a session of its own: input, or the terminal."""
        beside = asyncio.ensure_future(side)
        beside.add_done_callback(functools.partial(_on_failure, process))
        try:
            async for stream, chunk in process:
                await output.add(self.target, stream, chunk)
        finally:
            self._supervisor = None
            beside.cancel()
            await asyncio.wait([beside])
        if not beside.cancelled():
            beside.result()
        result = RankResult(target=self.target, exit_code=process.exit_code or 0)
        with suppress(HiveError):
            recorded = await self.state() if result.exit_code else None
            if recorded and recorded.exit_code == result.exit_code:
                return recorded
        return result

    async def _feed(self, connection: Connection, supervisor: Process, stdin: Input | None) -> None:
        """The supervisor's own stdin must stay open, to show that the client lives."""
        if stdin is None:
            return
        chunks = stdin.chunks()
        if chunk := await anext(chunks, b""):
            # Opening it to read as well keeps this from waiting for a program that has ended.
            pipe = folder.in_folder(self.target, "stdin")
            script = f"[ -p {pipe} ] && exec cat 3<>{pipe} >{pipe} 3<&-"
            async with connection.stream(script, stdin=True) as feeder:
                pouring = asyncio.create_task(_pour(chunk, chunks, feeder))
                try:
                    await _complaint(feeder)
                finally:
                    pouring.cancel()
                    await asyncio.wait([pouring])
                if not pouring.cancelled():
                    pouring.result()
        await supervisor.write(b"eof\n")

    async def _use_terminal(self, connection: Connection, supervisor: Process) -> None:
        pipe = folder.in_folder(self.target, "terminal")
        code = await connection.terminal(["sh", "-c", f'eval "$(cat {pipe})"'])
        await supervisor.write(b"ended %d\n" % code)

    async def state(self) -> RankResult | None:
        """How it ended, or None while it runs."""
        return folder.parse_state(self.target, await self._call(_STATE))

    async def wait(self) -> RankResult:
        """Wait for a detached rank. It outlives a lost connection, so that is tried again."""
        failures = 0
        while True:
            try:
                result = await self.state()
                failures = 0
                result = result or folder.parse_state(self.target, await self._until_ended())
                if result:
                    return result
            except NodeError:
                failures += 1
                if failures > RECONNECTS:
                    raise
                await asyncio.sleep(min(failures, _LONGEST_PAUSE_S))

    async def _until_ended(self) -> bytes:
        connection = await self.connection()
        async with connection.stream(folder.functions_for(self.target) + _UNTIL_ENDED) as process:
            process._on_notice = lambda _: self._on_failing(self)
            return b"".join([chunk async for stream, chunk in process if stream == "stdout"])

    async def interrupt(self) -> None:
        if self._supervisor:
            await self._supervisor.write(b"interrupt\n")
        else:
            await self._call("hive_interrupt")

    async def stop(self, reason: str, grace: timedelta) -> None:
        if self._supervisor:
            await self._supervisor.write(f"{reason} {tenths(grace)}\n".encode())
            return
        # The reason, once written, also keeps a start that is still on its way from running.
        stop = f"hive_stop {reason} {tenths(grace)} || echo $hive_left"
        left = await self._call(f'mkdir -p -m 700 "$hive_dir"\n{stop}')
        if pids := left.decode(errors="replace").split():
            raise HiveError(f"{self.target.node.name}: {folder.survivors_message(pids)}")

    async def set_timeout(self, timeout: timedelta) -> None:
        if await self._call(f"hive_set_limit {timeout.total_seconds():.3f} || echo failed"):
            raise HiveError(f"The run on {self.target.node.name} has no time limit to move.")

    async def _call(self, script: str) -> bytes:
        connection = await self.connection()
        return (await connection.run(folder.functions_for(self.target) + script)).stdout


def _on_failure(supervisor: Process, side: asyncio.Future[None]) -> None:
    if not side.cancelled() and side.exception():
        supervisor.close_stdin()  # The program would wait for its input for ever.


async def _pour(first: bytes, rest: AsyncIterator[bytes], feeder: Process) -> None:
    try:
        chunk = first
        while chunk and await feeder.write(chunk):
            chunk = await anext(rest, b"")
    finally:
        feeder.close_stdin()


async def _ready(process: Process) -> str:
    said = {"stdout": b"", "stderr": b""}
    async for stream, chunk in process:
        said[stream] += chunk
        if said["stdout"].endswith(b"\n"):
            return said["stdout"].decode(errors="replace").removeprefix("ready")
    raise HiveError(_first_line(said["stderr"]))


async def _complaint(process: Process) -> str:
    return _first_line(b"".join([chunk async for _, chunk in process]))


def _first_line(said: bytes) -> str:
    return said.decode(errors="replace").strip().partition("\n")[0] or "It could not be prepared."
