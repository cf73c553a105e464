"""A run: one command on one or more targets."""

import asyncio
import functools
import json
import logging
import os
import secrets
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Self

from hive.core import plugins
from hive.core.config.layers import load_settings
from hive.core.config.sections import RunSettings
from hive.core.domain.nodes import Target
from hive.core.domain.runs import LOST, Program, RankResult, RunRecord, RunResult
from hive.core.errors import HiveError, InputError, NodeError, NotStartedError
from hive.core.event_loop import block
from hive.core.inventory.loader import load_inventory
from hive.core.launch import logind, records
from hive.core.launch.device_visibility import chosen_variables
from hive.core.launch.heartbeat import Heartbeat
from hive.core.launch.orphan_reaper import Guard
from hive.core.launch.plan import Plan, inherited_marks, preparations_for, with_defaults
from hive.core.launch.rank import Rank, failure_result, with_lost_output
from hive.core.launch.start_barrier import Gate
from hive.core.launch.streams import Input, OnOutput, Output, Readable
from hive.core.remote import interactive
from hive.core.remote.pool import Connections
from hive.core.terminal import passphrases

FANOUT = 64
_DRAIN_S = 3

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
        patience = load_settings("run", RunSettings).reconnect_timeout
        self.id = record.id
        self.targets = record.targets
        self._record = record
        self._grace = grace
        self._ranks = [
            Rank(connections, target, self._failing, patience=patience) for target in record.targets
        ]
        self._gate: Gate | None = None
        self._output: Output | None = None
        self._attending: asyncio.Future[list[None]] | None = None
        self._first_failed: Rank | None = None
        self._stopping_peers: asyncio.Task[object] | None = None
        self._interrupted = False
        self._guard: Guard | None = None
        self._owes_stop = False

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
        run_id: str | None = None,
    ) -> Self:
        """Start `program` on every target. An attached run ends with this process.

        The ranks of a `distributed` run start together or not at all, get each other's addresses,
        and are ended when one fails. Those of any other run go on alone, `fanout` at a time.
        `on_output(target, "stdout" or "stderr", bytes)` is called for one chunk at a time; without
        it, the results hold the output. Every rank gets all of `stdin`. With `terminal`, the
        program of a single target takes over this process's terminal, and nothing is logged.

        A lost connection ends nothing: it is made again, and input and output resume at the same
        byte. A rank is ended at its target's `expires_at`. `run_id` is for a caller that must
        record the run before it starts, and must be new.
        """
        targets = list(targets)
        _check(targets, detach, fanout, stdin, on_output, terminal)
        settings = load_settings("run", RunSettings)
        program = with_defaults(program, settings, targets)
        run_id = records.checked_id(run_id or secrets.token_hex(5))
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
            log_limit=settings.log_limit,
            device_variables=chosen_variables(program.env, settings),
            heartbeat=None if detach else Heartbeat.from_config(),
        )
        records.save(record)
        await _announce(record, ended=False)
        self = cls(connections, record, settings.grace)
        self._guard = None if detach else Guard(record, settings.grace)
        slots = asyncio.Semaphore(len(targets) if distributed else fanout)
        gate = self._gate = Gate(record.targets if distributed else ())
        output = self._output = Output(on_output, ranks=len(targets))
        source = None if stdin is None else Input(stdin, ranks=len(targets))
        self._attending = asyncio.gather(
            *(self._launch(rank, plan, slots, gate, source, output) for rank in self._ranks)
        )
        if self._guard:
            self._attending.add_done_callback(functools.partial(self._part_with, self._guard))
        else:
            await self._leave()
        return self

    def _update_guard(self) -> None:
        if self._guard:
            self._guard.update()

    def _part_with(self, guard: Guard, attending: asyncio.Future[list[None]]) -> None:
        """Have the guard end the run if this client has failed, or else dismiss it."""
        if attending.cancelled() or attending.exception():
            guard.trigger()
        else:
            guard.dismiss()

    async def _launch(
        self,
        rank: Rank,
        plan: Plan,
        slots: asyncio.Semaphore,
        gate: Gate,
        stdin: Input | None,
        output: Output,
    ) -> None:
        async with slots:
            try:
                result = await rank.launch(plan, gate, output, stdin, self._update_guard)
            except HiveError as error:
                result = failure_result(rank.target, error)
                if rank.started and isinstance(error, NodeError) and not plan.record.detached:
                    # Unreachable is not dead, so the other ranks go on.
                    rank.reconnection.give_up()
                    rank.result = output.added_to(self._out_of_reach(result))
                    return
        if result:
            self._ended(rank, output.added_to(result))

    def _out_of_reach(self, result: RankResult) -> RankResult:
        if self._owes_stop:
            fate = "Its program will be ended once the node answers."
        else:
            fate = f"Its program may go on. See `hive cluster attach {self.id}`."
        return replace(result, error=f"{result.error} {fate}")

    def _ended(self, rank: Rank, result: RankResult) -> None:
        rank.result = result
        if result.exit_code:
            self._failing(rank)

    def _failing(self, rank: Rank) -> None:
        if self._first_failed or not self._record.distributed:
            return
        self._first_failed = rank
        self._close_gate(f"It was not started, because {rank.target.node.name} failed.")
        if not self._interrupted:  # They all got the same Ctrl-C, and may be saving their work.
            stop = functools.partial(Rank.stop, reason="peer", grace=self._grace)
            self._stopping_peers = asyncio.create_task(self._insist(stop, but=rank))

    @property
    def _first_failure(self) -> RankResult | None:
        return self._first_failed.result if self._first_failed else None

    def _close_gate(self, why: str) -> None:
        if self._gate:
            self._gate.close(why)

    async def _leave(self) -> None:
        await self._attend()
        if self._stopping_peers:
            await self._stopping_peers
        self._attending = None
        failed = [rank.result for rank in self._ranks if rank.result]
        problems = [f"{result.target.node.name}: {result.error}" for result in failed]
        if self._first_failed or len(failed) == len(self._ranks):
            first = self._first_failure or failed[0]
            records.mark_ended(self.id)
            raise NotStartedError(f"The run did not start. {first.target.node.name}: {first.error}")
        for problem in problems:
            log.warning("The run did not start on %s", problem)
        await self._tell_live_ranks(_warn_of_logout)
        if self._record.distributed and len(self._ranks) > 1:
            _start_failure_monitor(self.id)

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
        if self._stopping_peers:
            await self._stopping_peers
        results = tuple(
            with_lost_output(rank.result, rank.lost_bytes) for rank in self._ranks if rank.result
        )
        if not any(rank.reconnection.is_cut_off for rank in self._ranks):
            records.mark_ended(self.id)
            if self._guard:
                await _announce(self._record, ended=True)
        worst = self._first_failure or max(results, key=lambda result: result.exit_code)
        return RunResult(id=self.id, exit_code=worst.exit_code, ranks=results)

    async def attach(
        self, on_output: OnOutput | None = None, *, tail: int | None = None
    ) -> RunResult:
        """Hand on the output of an opened run until it ends, and return its result.

        It starts with all that the nodes have kept, or with the last `tail` lines. Cancelling
        this leaves the run alone. Without `on_output`, the results hold the output.
        """
        output = Output(on_output, ranks=len(self._ranks))
        view = functools.partial(
            Rank.view,
            heartbeat=Heartbeat.from_config(),
            output=output,
            detached=self._record.detached,
            tail=tail,
        )
        await asyncio.gather(*(self._follow(rank, view) for rank in self._ranks))
        return await self.wait()

    async def _follow(
        self, rank: Rank, until_ended: Callable[[Rank], Awaitable[RankResult]] = Rank.wait
    ) -> None:
        try:
            self._ended(rank, await until_ended(rank))
        except NodeError as error:  # Unreachable is not dead, so the others go on.
            rank.result = failure_result(rank.target, error)

    async def poll(self) -> list[RankResult | None]:
        """How each rank ended, or None while it runs. An unreachable one reads as 255 for now."""

        async def state(rank: Rank) -> RankResult | None:
            try:
                return rank.result or (None if self._attending else await rank.state())
            except NodeError as error:
                return failure_result(rank.target, error)

        results = await asyncio.gather(*map(state, self._ranks))
        if all(result and result.exit_code != LOST for result in results):
            records.mark_ended(self.id)
        return results

    async def interrupt(self) -> None:
        """Do what Ctrl-C does in a terminal. Ranks that are still waiting never start."""
        self._interrupted = True
        self._close_gate("It was interrupted before it started.")
        await self._insist(Rank.interrupt)

    async def stop(self, *, grace: timedelta | None = None) -> None:
        """End every process of the run: SIGTERM, and SIGKILL after `grace`. Waits for that."""
        self._close_gate("It was stopped before it started.")
        grace = self._grace if grace is None else grace

        async def stop(rank: Rank) -> None:
            try:
                await rank.stop("stopped", grace)
            except NodeError:
                self._owes_stop = True
                if self._guard:
                    self._guard.trigger()
                rank.reconnection.give_up()
                raise

        errors = await self._tell_live_ranks(stop)
        if self._attending and self._output:
            errors = []  # The results name what could not be ended, and the guard keeps trying.
            await asyncio.wait([self._attending], timeout=grace.total_seconds() + _DRAIN_S)
            self._output.abandon()
            await asyncio.wait([self._attending])
        if errors:
            raise errors[0]
        records.mark_ended(self.id)

    async def set_timeout(self, timeout: timedelta) -> None:
        """Move the time limit of the running ranks to `timeout` from now. They must have one."""
        if errors := await self._tell_live_ranks(lambda rank: rank.set_timeout(timeout)):
            raise errors[0]

    async def set_expiry(self, left: timedelta) -> None:
        """Move the end of ranks whose targets had an `expires_at` to `left` from now."""
        if errors := await self._tell_live_ranks(lambda rank: rank.set_expiry(left)):
            raise errors[0]

    async def _insist(
        self, order: Callable[[Rank], Awaitable[None]], but: Rank | None = None
    ) -> None:
        """Give an order to the live ranks. Their own client repeats it through an outage."""
        if not self._guard:
            await self._tell_live_ranks(order, but)
            return
        await self._tell_live_ranks(
            lambda r: r.reconnection.retry(functools.partial(order, r)), but
        )

    async def _tell_live_ranks(
        self, order: Callable[[Rank], Awaitable[None]], but: Rank | None = None
    ) -> list[HiveError]:
        async def tell(rank: Rank) -> HiveError | None:
            try:
                await order(rank)
            except HiveError as error:
                return error
            return None

        unfinished = (rank for rank in self._ranks if not rank.result and rank is not but)
        live = (rank for rank in unfinished if rank.started or not self._attending)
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


async def _announce(record: RunRecord, *, ended: bool) -> None:
    if any(target.claim for target in record.targets):
        await asyncio.to_thread(plugins.announce_run, record, ended=ended)


async def _warn_of_logout(rank: Rank) -> None:
    if risk := await logind.logout_risk(await rank.connection()):
        log.warning("On %s, %s %s", rank.target.node.name, risk, logind.REMEDY)


def _start_failure_monitor(run_id: str) -> None:
    """Start `failure_monitor` as a daemon, outside any run that this process belongs to."""
    inherited = inherited_marks()
    subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.failure_monitor", run_id],
        input=json.dumps(passphrases).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name not in inherited},
        check=False,
    )
