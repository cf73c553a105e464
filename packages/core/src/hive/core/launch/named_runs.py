"""Detached runs whose caller chooses the id and keeps track of them, as a queue does."""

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
from hive.core.launch.plan import Plan, preparations_for, with_defaults
from hive.core.launch.rank import Rank
from hive.core.launch.start_barrier import Gate
from hive.core.launch.streams import Output
from hive.core.remote.pool import Connections

_DEATHS = {
    b"rebooted": "{} was rebooted.",
    b"vanished": "Its processes on {} are gone, and left no status.",
}


@dataclass(frozen=True, kw_only=True)
class RankState:
    target: Target
    phase: Literal["unstarted", "running", "ended", "lost", "unreachable"]
    """`lost` is known to be dead, without a status. `unreachable` may be in any other phase."""
    exit_code: int | None = None
    stopped: bool = False
    """Whether `stop` ended it."""
    timed_out: bool = False
    error: str | None = None
    has_client: bool = False
    """Whether a client is attached to it."""
    has_timer: bool = False
    """Whether the timer that ends it at its time limit is running."""
    ended_at: datetime | None = None
    """When a detached rank ended, to the second: its node's record, by this machine's clock."""


class NamedRun:
    """It holds no state, and each call can be repeated, by this process or a later one.

    Targets that are ranks of it already stay so, which lets some be looked at without the rest.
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
        """Start the ranks that have neither been started nor stopped. `[run]` does not apply.

        Several ranks get each other's addresses, the last ones as parameter servers. None starts
        unless all are ready. If this fails or is cancelled, some may run all the same. `log_limit`
        is the most bytes that a node keeps of a rank's log.
        """
        defaults = RunSettings()
        program = with_defaults(program, defaults, list(self.targets))
        plan = Plan(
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
        gate = Gate(self.targets if plan.record.distributed else (), parameter_servers)
        failures: list[str] = []

        async def launch(rank: Rank) -> None:
            try:
                await rank.launch(plan, gate, Output(None, ranks=1), None)
            except HiveError as error:
                failures.append(f"{rank.target.node.name}: {error.one_line}")
                gate.close(failures[0])

        await asyncio.gather(*map(launch, self._ranks()))
        if failures:
            raise NotStartedError(failures[0])

    async def states(self) -> list[RankState]:
        return await asyncio.gather(*map(self._state, self.targets))

    async def stop(self, *, grace: timedelta) -> None:
        """SIGTERM once, and SIGKILL after `grace`. A rank that has not started never will."""
        await self._tell(lambda rank: rank.stop("stopped", grace), grace)

    async def set_timeout(self, timeout: timedelta) -> None:
        """Move the time limit to `timeout` from now."""
        await self._tell(lambda rank: rank.set_timeout(timeout), timedelta())

    async def set_expiry(self, left: timedelta) -> None:
        """Move the end of ranks whose targets had an `expires_at` to `left` from now."""
        await self._tell(lambda rank: rank.set_expiry(left), timedelta())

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
        # The caller keeps its own time, by `timeout`.
        return [Rank(self._connections, replace(t, expires_at=None)) for t in self.targets]

    async def _state(self, target: Target) -> RankState:
        script = folder.functions_for(target) + folder.scripts("print_phase")
        try:
            connection = await self._connections.to(target.node, login=target.login)
            said = await connection.run(script, timeout=folder.COMMAND_TIMEOUT, check=True)
        except HiveError as error:
            return RankState(target=target, phase="unreachable", error=error.one_line)
        standing, client, timer, seconds_ago, *_ = *said.stdout.splitlines(), *[b""] * 4
        ago = timedelta(seconds=int(seconds_ago)) if seconds_ago.isdigit() else None
        return replace(
            _parse(target, standing),
            has_client=client == b"yes",
            has_timer=timer == b"yes",
            ended_at=None if ago is None else datetime.now(UTC) - ago,
        )

    async def _tell(self, order: Callable[[Rank], Awaitable[None]], takes: timedelta) -> None:
        """Every rank that can be reached is told, before the first error is raised."""

        async def tell(rank: Rank) -> HiveError | None:
            try:
                async with asyncio.timeout((takes + folder.COMMAND_TIMEOUT).total_seconds()):
                    await order(rank)
            except TimeoutError:
                return NodeError(f"{rank.target.node.name} does not answer.")
            except HiveError as error:
                return error
            return None

        for error in filter(None, await asyncio.gather(*map(tell, self._ranks()))):
            raise error


def _parse(target: Target, said: bytes) -> RankState:
    word, _, status = said.strip().partition(b" ")
    if word in _DEATHS:
        return RankState(target=target, phase="lost", error=_DEATHS[word].format(target.node.name))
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
