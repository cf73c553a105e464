"""Detached runs whose caller, such as a job queue, chooses the id and keeps track of them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from hive.core.config.sections import RunSettings
from hive.core.domain.nodes import Target
from hive.core.domain.runs import Program, RunRecord
from hive.core.errors import HiveError, NodeError, NotStartedError
from hive.core.launch import folder, records
from hive.core.launch.device_visibility import chosen_variables
from hive.core.launch.plan import LaunchPlan, preparations_for, with_defaults
from hive.core.launch.rank import Rank
from hive.core.launch.start_barrier import StartBarrier
from hive.core.launch.streams import OutputSink
from hive.core.remote.pool import Connections

_LOST_MESSAGES = {
    b"rebooted": "{} was rebooted.",
    b"vanished": "Its processes on {} are gone, and left no status.",
}


@dataclass(frozen=True, kw_only=True)
class RankState:
    """The state of one rank of a `NamedRun`.

    Attributes:
        target: The rank.
        phase: How far it has got. A `lost` rank is known to be dead, but left no exit status. An
            `unreachable` one may be in any other phase.
        exit_code: The exit status, once it has ended.
        stopped: Whether `NamedRun.stop` ended it.
        timed_out: Whether its time limit ended it.
        error: What went wrong outside the program.
        has_client: Whether a client is attached to it.
        has_timer: Whether the timer that enforces its time limit is running.
        ended_at: When a detached rank ended, to the second, converted to this machine's clock.
    """

    target: Target
    phase: Literal["unstarted", "running", "ended", "lost", "unreachable"]
    exit_code: int | None = None
    stopped: bool = False
    timed_out: bool = False
    error: str | None = None
    has_client: bool = False
    has_timer: bool = False
    ended_at: datetime | None = None


class NamedRun:
    """A stateless handle on a detached run whose id the caller chooses.

    Every method is idempotent, so this process or a later one can repeat a call.

    Args:
        connections: The pool to connect through.
        run_id: Up to 32 lower-case hexadecimal digits.
        targets: One target for each rank. A target that is already part of this run keeps its rank,
            so a caller can address some ranks without the rest.

    Raises:
        InputError: The id is invalid.
    """

    def __init__(self, connections: Connections, run_id: str, targets: Iterable[Target]) -> None:
        self.id = records.checked_id(run_id)
        self.targets = tuple(
            target if target.run == run_id else replace(target, run=run_id, rank=rank)
            for rank, target in enumerate(targets)
        )
        self._connections = connections

    async def start(
        self,
        program: Program,
        *,
        timeout: timedelta,
        grace: timedelta,
        parameter_servers: int = 0,
        log_limit: int | None = None,
    ) -> None:
        """Start the ranks that have been neither started nor stopped.

        Several ranks get each other's addresses, and none starts unless all are ready. If this call
        fails or is cancelled, some ranks may be running anyway. The defaults in `[run]` do not
        apply.

        Args:
            program: What to run.
            timeout: How long each rank may run.
            grace: How long a rank has between SIGTERM and SIGKILL.
            parameter_servers: How many of the last ranks are TensorFlow parameter servers.
            log_limit: The most bytes that a node keeps of a rank's log.

        Raises:
            InputError: The program is too large, or sets a variable that selects devices.
            NotStartedError: A rank could not be started.
        """
        defaults = RunSettings()
        program = with_defaults(program, defaults, list(self.targets))
        plan = LaunchPlan(
            record=self._record(program),
            program=program,
            preparations=preparations_for(self.id, program),
            grace=grace,
            timeout=timeout,
            input=None,
            log_limit=log_limit or defaults.log_limit,
            device_variables=chosen_variables(program.env, defaults),
            named=True,
        )
        barrier = StartBarrier(self.targets if plan.record.distributed else (), parameter_servers)
        failures: list[str] = []

        async def launch(rank: Rank) -> None:
            try:
                await rank.launch(plan, barrier, OutputSink(None, ranks=1), None)
            except HiveError as error:
                failures.append(f"{rank.target.node.name}: {error.one_line}")
                barrier.abort(failures[0])

        await asyncio.gather(*map(launch, self._ranks()))
        if failures:
            raise NotStartedError(failures[0])

    async def states(self) -> list[RankState]:
        """Read the state of every rank from its node.

        Returns:
            One state for each target. A node that cannot be read gives the phase `unreachable`.
        """
        return await asyncio.gather(*map(self._state, self.targets))

    async def stop(self, *, grace: timedelta) -> None:
        """Stop every rank, and prevent those that have not started from ever starting.

        Args:
            grace: How long to wait between SIGTERM, which is sent only once, and SIGKILL.

        Raises:
            NodeError: A node cannot be reached. The other ranks are still stopped.
            HiveError: A process survived SIGKILL.
        """
        await self._on_all_ranks(lambda rank: rank.stop("stopped", grace), grace)

    async def set_timeout(self, timeout: timedelta) -> None:
        """Move the time limit of the running ranks.

        Args:
            timeout: The time that they have left, from now.

        Raises:
            NodeError: A node cannot be reached. The other ranks are still updated.
            HiveError: A rank has no time limit, or the new one cannot be written.
        """
        await self._on_all_ranks(lambda rank: rank.set_timeout(timeout), timedelta())

    async def set_expiry(self, left: timedelta) -> None:
        """Move the expiry of ranks that were started on targets with an `expires_at`.

        Args:
            left: The time that they have left, from now.

        Raises:
            NodeError: A node cannot be reached. The other ranks are still updated.
            HiveError: A rank has no expiry, or the new one cannot be written.
        """
        await self._on_all_ranks(lambda rank: rank.set_expiry(left), timedelta())

    def _record(self, program: Program) -> RunRecord:
        return RunRecord(
            id=self.id,
            command=program.line,
            started_at=datetime.now(UTC),
            detached=True,
            distributed=len(self.targets) > 1,
            targets=self.targets,
        )

    def _ranks(self) -> list[Rank]:
        # The caller limits the run with `timeout`, so no expiry timer is started.
        return [Rank(self._connections, replace(t, expires_at=None)) for t in self.targets]

    async def _state(self, target: Target) -> RankState:
        script = folder.functions_for(target) + folder.scripts("print_phase")
        try:
            connection = await self._connections.to(target.node, login=target.login)
            result = await connection.run(script, timeout=folder.COMMAND_TIMEOUT, check=True)
        except HiveError as error:
            return RankState(target=target, phase="unreachable", error=error.one_line)
        phase, client, timer, seconds_ago, *_ = *result.stdout.splitlines(), *[b""] * 4
        ago = timedelta(seconds=int(seconds_ago)) if seconds_ago.isdigit() else None
        return replace(
            _parse(target, phase),
            has_client=client == b"yes",
            has_timer=timer == b"yes",
            ended_at=None if ago is None else datetime.now(UTC) - ago,
        )

    async def _on_all_ranks(
        self, action: Callable[[Rank], Awaitable[None]], duration: timedelta
    ) -> None:
        """Apply an action to every reachable rank, and only then raise the first error."""

        async def apply(rank: Rank) -> HiveError | None:
            try:
                async with asyncio.timeout((duration + folder.COMMAND_TIMEOUT).total_seconds()):
                    await action(rank)
            except TimeoutError:
                return NodeError(f"{rank.target.node.name} does not answer.")
            except HiveError as error:
                return error
            return None

        for error in filter(None, await asyncio.gather(*map(apply, self._ranks()))):
            raise error


def _parse(target: Target, line: bytes) -> RankState:
    word, _, status = line.strip().partition(b" ")
    if word in _LOST_MESSAGES:
        return RankState(
            target=target, phase="lost", error=_LOST_MESSAGES[word].format(target.node.name)
        )
    if word == b"ended" and (result := folder.parse_state(target, status)):
        reason = status.split()[1:2]
        return RankState(
            target=target,
            phase="ended",
            exit_code=result.exit_code,
            stopped=reason == [b"stopped"],
            timed_out=reason == [b"timeout"],
            error=result.error,
        )
    return RankState(target=target, phase="unstarted" if word == b"unstarted" else "running")
