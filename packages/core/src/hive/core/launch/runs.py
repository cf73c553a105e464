"""A run: one command on one or more targets."""

import asyncio
import functools
import logging
import secrets
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Self

from hive.core.blocking import block
from hive.core.config.layers import load_settings
from hive.core.config.sections import RunSettings
from hive.core.errors import HiveError, InputError, NodeError, NotStartedError
from hive.core.inventory.catalog import load_inventory
from hive.core.inventory.node import Target
from hive.core.launch import logind, records
from hive.core.launch.gate import Gate
from hive.core.launch.plan import Plan, preparations_for, with_defaults
from hive.core.launch.program import LOST, NEVER_STARTED, Program, RankResult, RunResult
from hive.core.launch.rank import Rank
from hive.core.launch.records import RunRecord
from hive.core.launch.streams import Input, OnOutput, Output, Readable, outputs_for
from hive.core.remote import interactive
from hive.core.remote.pool import Connections

FANOUT = 64

log = logging.getLogger("hive")


def run(
    targets: Iterable[Target],
    program: Program,
    *,
    distributed: bool = False,
    timeout: timedelta | None = None,
    fanout: int = FANOUT,
    stdin: bytes | Readable | None = None,
    on_output: OnOutput | None = None,
) -> RunResult:
    """Start an attached run and wait for it. See `Run.start`. Ctrl-C ends it."""

    async def attend() -> RunResult:
        async with Connections() as connections:
            started = await Run.start(
                connections,
                targets,
                program,
                distributed=distributed,
                timeout=timeout,
                fanout=fanout,
                stdin=stdin,
                on_output=on_output,
            )
            return await started.wait()

    return block(attend())


class Run:
    """Make one with `start` or `open`."""

    def __init__(self, connections: Connections, record: RunRecord, grace: timedelta) -> None:
        self.id = record.id
        self.targets = record.targets
        self._record = record
        self._grace = grace
        self._ranks = [Rank(connections, target) for target in record.targets]
        self._gate = Gate(record.targets if record.distributed else ())
        self._attending: asyncio.Future[list[None]] | None = None
        self._first_failure: RankResult | None = None
        self._interrupted = False

    @classmethod
    def open(cls, connections: Connections, run_id: str) -> Self:
        """A run that was started from this machine, or that `select("run:ID")` has found."""
        if not (record := records.find(run_id, partial=True)):
            raise InputError(f"No run '{run_id}' is known on this machine.")
        inventory = load_inventory()
        targets = (replace(t, node=inventory.by_id(t.node.id) or t.node) for t in record.targets)
        record = replace(record, targets=tuple(targets))
        return cls(connections, record, load_settings("run", RunSettings).grace)

    @classmethod
    async def start(
        cls,
        connections: Connections,
        targets: Iterable[Target],
        program: Program,
        *,
        detach: bool = False,
        distributed: bool = False,
        timeout: timedelta | None = None,
        fanout: int = FANOUT,
        stdin: bytes | Readable | None = None,
        on_output: OnOutput | None = None,
        terminal: bool = False,
    ) -> Self:
        """Start `program` on every target. An attached run ends with this process.

        The ranks of a `distributed` run start together or not at all, get each other's addresses,
        and are ended when one fails. Those of any other run go on alone, `fanout` at a time.
        `on_output(target, "stdout" or "stderr", bytes)` is called from one thread; without it, the
        results hold the output. Every rank gets all of `stdin`. With `terminal`, the program of a
        single target takes over this process's terminal, and nothing is logged.
        """
        targets = list(targets)
        _check(targets, detach, fanout, stdin, on_output, terminal)
        settings = load_settings("run", RunSettings)
        program = with_defaults(program, settings, targets)
        run_id = secrets.token_hex(5)
        record = RunRecord(
            id=run_id,
            command=program.line,
            started_at=datetime.now(UTC),
            detached=detach,
            distributed=distributed,
            targets=tuple(replace(t, run=run_id, rank=rank) for rank, t in enumerate(targets)),
        )
        plan = Plan(
            record=record,
            program=program,
            preparations=preparations_for(run_id, program),
            grace=settings.grace,
            timeout=timeout,
            input="terminal" if terminal else None if stdin is None else "stdin",
        )
        records.save(record)
        self = cls(connections, record, settings.grace)
        slots = asyncio.Semaphore(len(targets) if distributed else fanout)
        outputs = outputs_for(record.targets, on_output)
        source = None if stdin is None else Input(stdin, ranks=len(targets))
        self._attending = asyncio.gather(
            *map(functools.partial(self._launch, plan, slots, source), self._ranks, outputs)
        )
        if detach:
            await self._leave()
        return self

    async def _launch(
        self,
        plan: Plan,
        slots: asyncio.Semaphore,
        stdin: Input | None,
        rank: Rank,
        output: Output,
    ) -> None:
        async with slots:
            try:
                self._gate.check()
                result = await rank.launch(plan, self._gate.pass_through, output, stdin)
            except HiveError as error:
                result = _failed(rank.target, error)
        if result:
            stdout, stderr = map(bytes, output.kept.values())
            result = replace(result, stdout=stdout, stderr=stderr, truncated=output.truncated)
            await self._ended(rank, result)

    async def _ended(self, rank: Rank, result: RankResult) -> None:
        rank.result = result
        if result.exit_code and self._record.distributed and not self._first_failure:
            self._first_failure = result
            self._gate.close(f"It was not started, because {rank.target.node.name} failed.")
            if not self._interrupted:  # They all got the same Ctrl-C, and may be saving their work.
                await self._tell_live_ranks(lambda other: other.stop("peer", self._grace))

    async def _leave(self) -> None:
        await self._attend()
        self._attending = None
        failed = [rank.result for rank in self._ranks if rank.result]
        problems = [f"{result.target.node.name}: {result.error}" for result in failed]
        if first := self._first_failure or (failed[0] if len(failed) == len(self._ranks) else None):
            records.mark_ended(self.id)
            raise NotStartedError(f"The run did not start. {first.target.node.name}: {first.error}")
        for problem in problems:
            log.warning("The run did not start on %s", problem)
        await self._tell_live_ranks(_warn_of_logout)
        if self._record.distributed and len(self._ranks) > 1:
            _start_watcher(self.id)

    async def _attend(self) -> None:
        assert self._attending
        try:
            await asyncio.shield(self._attending)
        except BaseException:
            with suppress(Exception):
                await self.stop()
            raise

    async def wait(self) -> RunResult:
        """Wait for every rank. Cancelling this ends an attached run, and leaves a detached one."""
        if self._attending:
            await self._attend()
        else:
            await asyncio.gather(*(self._follow(rank) for rank in self._ranks if not rank.result))
        results = tuple(rank.result for rank in self._ranks if rank.result)
        if self._attending or all(result.exit_code != LOST for result in results):
            records.mark_ended(self.id)
        worst = self._first_failure or max(results, key=lambda result: result.exit_code)
        return RunResult(id=self.id, exit_code=worst.exit_code, ranks=results)

    async def _follow(self, rank: Rank) -> None:
        try:
            await self._ended(rank, await rank.wait())
        except NodeError as error:  # Unreachable is not dead, so the others go on.
            rank.result = _failed(rank.target, error)

    async def poll(self) -> list[RankResult | None]:
        """How each rank ended, or None while it runs. An unreachable one reads as 255 for now."""

        async def state(rank: Rank) -> RankResult | None:
            try:
                return rank.result or (None if self._attending else await rank.state())
            except NodeError as error:
                return _failed(rank.target, error)

        results = await asyncio.gather(*map(state, self._ranks))
        if all(result and result.exit_code != LOST for result in results):
            records.mark_ended(self.id)
        return results

    async def interrupt(self) -> None:
        """Do what Ctrl-C does in a terminal. Ranks that are still waiting never start."""
        self._interrupted = True
        self._gate.close("It was interrupted before it started.")
        await self._tell_live_ranks(Rank.interrupt)

    async def stop(self, *, grace: timedelta | None = None) -> None:
        """End every process of the run: SIGTERM, and SIGKILL after `grace`. Waits for that."""
        self._gate.close("It was stopped before it started.")
        grace = self._grace if grace is None else grace
        errors = await self._tell_live_ranks(lambda rank: rank.stop("stopped", grace))
        if self._attending:
            await asyncio.wait([self._attending])
        if errors:
            raise errors[0]
        records.mark_ended(self.id)

    async def set_timeout(self, timeout: timedelta) -> None:
        """Move the time limit of the running ranks to `timeout` from now. They must have one."""
        left = max(timeout, timedelta())
        if errors := await self._tell_live_ranks(lambda rank: rank.set_timeout(left)):
            raise errors[0]

    async def _tell_live_ranks(self, order: Callable[[Rank], Awaitable[None]]) -> list[HiveError]:
        async def tell(rank: Rank) -> HiveError | None:
            try:
                await order(rank)
            except HiveError as error:
                return error
            return None

        live = (r for r in self._ranks if not r.result and (r.started or not self._attending))
        return [error for error in await asyncio.gather(*map(tell, live)) if error]


def _check(
    targets: Sequence[Target],
    detach: bool,
    fanout: int,
    stdin: object,
    on_output: object,
    terminal: bool,
) -> None:
    if not targets:
        raise InputError("A run needs at least one target.")
    if fanout < 1:
        raise InputError(f"The fan-out must be at least 1, not {fanout}.")
    if detach and (stdin is not None or on_output):
        raise InputError("A detached run takes no input, and its output goes to its log.")
    if terminal and (len(targets) > 1 or detach or stdin is not None):
        raise InputError("A terminal is for one attached target, and is its only input.")
    if terminal:
        interactive.own_size()


def _failed(target: Target, error: HiveError) -> RankResult:
    code = LOST if isinstance(error, NodeError) else NEVER_STARTED
    return RankResult(target=target, exit_code=code, error=error.one_line)


async def _warn_of_logout(rank: Rank) -> None:
    if risk := await logind.logout_risk(await rank.connection()):
        log.warning("On %s, %s %s", rank.target.node.name, risk, logind.REMEDY)


def _start_watcher(run_id: str) -> None:
    quiet = subprocess.DEVNULL
    watcher = [sys.executable, "-P", "-m", "hive.core.launch.watcher", run_id]
    subprocess.run(watcher, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", check=False)
