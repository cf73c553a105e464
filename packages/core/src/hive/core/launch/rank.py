"""Starts one rank, controls it, and reads how it ended."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hive.core.devices.probe import probe_node
from hive.core.domain.nodes import Target
from hive.core.domain.runs import LOST, NEVER_STARTED, RankResult
from hive.core.errors import HiveError, NodeError
from hive.core.launch import folder
from hive.core.launch.attachment import Attachment
from hive.core.launch.device_visibility import device_variables
from hive.core.launch.heartbeat import Heartbeat
from hive.core.launch.plan import LaunchPlan, Variables, go_line, tenths
from hive.core.launch.reconnection import Reconnection
from hive.core.launch.start_barrier import StartBarrier
from hive.core.launch.streams import InputSource, OutputSink
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections
from hive.core.remote.process import Process
from hive.core.units import format_size

_UNTIL_ENDED = """
while hive_find_phase; [ "$hive_phase" = running ]; do
    { read -r hive_code <"$hive_dir/failed" && hive_put_mark "-$hive_code"; } 2>/dev/null
    sleep 0.5
done"""


class Rank:
    """The client's handle on one rank of a run.

    `on_failing` is called as soon as the program has failed, before its full result is known.
    `reconnect_timeout` is how long to keep trying to reach the node after losing it.
    """

    def __init__(
        self,
        connections: Connections,
        target: Target,
        on_failing: Callable[["Rank"], object] = lambda _: None,
        *,
        reconnect_timeout: timedelta = timedelta(),
    ) -> None:
        self._on_failing = on_failing
        self.target = target
        self.result: RankResult | None = None
        self.started = False
        self.lost_bytes = 0
        """The bytes of its stdout that could not be delivered."""
        self.reconnection = Reconnection(target, reconnect_timeout)
        self._connections = connections

    async def connection(self) -> Connection:
        """Connect to the rank's node as the rank's login."""
        return await self._connections.to(self.target.node, login=self.target.login)

    async def launch(
        self,
        plan: LaunchPlan,
        barrier: StartBarrier,
        output: OutputSink,
        stdin: InputSource | None,
        on_start: Callable[[], object] = lambda: None,
    ) -> RankResult | None:
        """Start the program. For an attached run, also stream its output and return its result."""
        connection = await barrier.unless_aborted(self.connection)
        devices: Variables = {}
        if self.target.devices is not None:
            reading = await barrier.unless_aborted(lambda: probe_node(connection))
            devices = device_variables(reading, self.target.devices, names=plan.device_variables)
        async with connection.stream(plan.script(self.target, devices), stdin=True) as process:
            process._on_notice = lambda _: self._on_failing(self)
            facts = await _wait_until_ready(process)
            try:
                peers = await barrier.wait(self.target, facts)
            except HiveError:
                process.close_stdin()
                await _read_error(process)
                raise
            self.started = True
            on_start()
            # From here on, only a stop request ends the rank, even if this task is cancelled.
            process._outlives_client = True
            await process.write(go_line(peers))
            if plan.heartbeat:
                attachment = self._attachment(plan.heartbeat, output)
                return await self._await_attachment(
                    attachment.run_as_owner(process, plan.input, stdin), attachment
                )
            message = await _read_error(process)
        if process.exit_code:
            raise HiveError(message)
        return None

    async def view(
        self, heartbeat: Heartbeat, output: OutputSink, *, detached: bool, tail: int | None
    ) -> RankResult:
        """Stream the output of a rank that another client started, until the rank ends."""
        attachment = self._attachment(heartbeat, output)
        return output.added_to(await attachment.view(detached=detached, tail=tail))

    def _attachment(self, heartbeat: Heartbeat, output: OutputSink) -> Attachment:
        return Attachment(
            self.target,
            self.connection,
            self.reconnection,
            heartbeat,
            output,
            lambda: self._on_failing(self),
        )

    async def _await_attachment(
        self, streaming: Awaitable[RankResult], attachment: Attachment
    ) -> RankResult:
        try:
            return await streaming
        except NodeError:
            raise
        # The client cannot handle the rank's input or output, so the rank must not run on unseen.
        except HiveError:
            await self.stop("stopped", timedelta(seconds=1))
            raise
        finally:
            self.lost_bytes = attachment.lost_bytes

    async def state(self) -> RankResult | None:
        """Return the rank's result, or None while it is running."""
        return folder.parse_phase(self.target, await self._call(folder.PRINT_PHASE))

    async def wait(self) -> RankResult:
        """Wait for a detached rank to end, reconnecting if the connection is lost."""

        async def until_ended() -> RankResult:
            while not (result := await self.state()):
                self.reconnection.succeeded()
                await self._until_ended()
            return result

        return await self.reconnection.retry(until_ended)

    async def _until_ended(self) -> None:
        connection = await self.connection()
        async with connection.stream(folder.functions_for(self.target) + _UNTIL_ENDED) as process:
            process._on_notice = lambda _: self._on_failing(self)
            async for _ in process:
                pass

    async def interrupt(self) -> None:
        """Send SIGINT to the program's process group, as Ctrl-C would."""
        await self._call("hive_interrupt")

    async def stop(self, reason: str, grace: timedelta) -> None:
        """Record the reason, send SIGTERM, and send SIGKILL to whatever is left after `grace`."""
        # Once the reason is written, it also prevents a start that is still in transit.
        stop = f"hive_stop {reason} {tenths(grace)} || echo $hive_left"
        survivors = await self._call(f'mkdir -p -m 700 "$hive_dir"\n{stop}')
        if pids := survivors.decode(errors="replace").split():
            raise HiveError(f"{self.target.node.name}: {folder.survivors_message(pids)}")

    async def stop_for_client(self, grace: timedelta) -> None:
        """End the rank because its client has died, if it has started and not ended."""
        is_live = '[ -d "$hive_dir" ] && [ ! -s "$hive_dir/status" ]'
        await self._call(f"{is_live} && hive_stop client {tenths(grace)}")

    async def set_timeout(self, timeout: timedelta) -> None:
        """Restart the timer of the rank's time limit with this duration."""
        await self._set_timer("limit timer", timeout)

    async def set_expiry(self, remaining: timedelta) -> None:
        """Restart the timer of the target's expiry with this duration."""
        self.reconnection.expires_at = datetime.now(UTC) + remaining
        await self._set_timer("expiry expiry-timer", remaining)

    async def _set_timer(self, files: str, remaining: timedelta) -> None:
        seconds, node = max(remaining.total_seconds(), 0), self.target.node.name
        async with _deadline(node):
            failure = (await self._call(f"hive_set_timer {files} {seconds:.3f}")).strip()
        if failure == b"absent":
            raise HiveError(f"The run on {node} has no time limit to move.")
        if failure:
            raise HiveError(f"The run's new time limit cannot be written on {node}.")

    async def _call(self, script: str) -> bytes:
        connection = await self.connection()
        return (await connection.run(folder.functions_for(self.target) + script)).stdout


@asynccontextmanager
async def _deadline(node: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(folder.COMMAND_TIMEOUT.total_seconds()):
            yield
    except TimeoutError:
        raise NodeError(f"{node} does not answer.") from None


async def _wait_until_ready(process: Process) -> str:
    output = {"stdout": b"", "stderr": b""}
    async for stream, chunk in process:
        output[stream] += chunk
        if output["stdout"].endswith(b"\n"):
            return output["stdout"].decode(errors="replace").removeprefix("ready")
    raise HiveError(_first_line(output["stderr"]))


async def _read_error(process: Process) -> str:
    return _first_line(b"".join([chunk async for _, chunk in process]))


def _first_line(output: bytes) -> str:
    return (
        output.decode(errors="replace").strip().partition("\n")[0]
        or "The node could not prepare the run."
    )


def failure_result(target: Target, error: HiveError) -> RankResult:
    """Return the result of a rank that could not be started or reached."""
    code = LOST if isinstance(error, NodeError) else NEVER_STARTED
    return RankResult(target=target, exit_code=code, error=error.one_line)


def with_lost_output(result: RankResult, lost_bytes: int) -> RankResult:
    """Mark a result whose stdout has a gap as failed, since that output may have been data."""
    if not lost_bytes:
        return result
    loss = f"{format_size(lost_bytes)} of its output was lost while it had no client."
    if not result.exit_code:
        loss = f"It exited with status 0, but {loss}"
    error = " ".join(filter(None, [result.error, loss]))
    return replace(result, exit_code=result.exit_code or LOST, truncated=True, error=error)
