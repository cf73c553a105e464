"""Starts and controls a run, which is one command on one or more targets."""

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
from hive.core.launch.orphan_reaper import OrphanReaper
from hive.core.launch.plan import LaunchPlan, inherited_markers, preparations_for, with_defaults
from hive.core.launch.rank import Rank, failure_result, with_lost_output
from hive.core.launch.start_barrier import StartBarrier
from hive.core.launch.streams import InputSource, OnOutput, OutputSink, Readable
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
    """Run a program on some targets, and wait for it to end. Ctrl-C stops it.

    Args:
        targets: Where to run, with one rank for each.
        program: What to run.
        distributed: Whether the ranks form one job. See `Run.start`.
        timeout: How long each rank may run.
        fanout: How many ranks of a run that is not distributed may run at once.
        stdin: The input, all of which goes to every rank.
        on_output: Receives the output as it arrives. Without it, the results hold the output.

    Returns:
        The result of every rank. A rank that fails or cannot be reached raises no error.

    Raises:
        InputError: The arguments or the config are invalid.
    """

    async def start_and_wait() -> RunResult:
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

    return block(start_and_wait())


class Run:
    """A handle on a run. Get one from `Run.start` or `Run.open`.

    Args:
        connections: The pool to connect through.
        record: The run's description.
        grace: How long a rank has by default between SIGTERM and SIGKILL.

    Attributes:
        id: The run's id.
        targets: The target of each rank, with its `run` and `rank` set.
    """

    def __init__(self, connections: Connections, record: RunRecord, grace: timedelta) -> None:
        reconnect_timeout = load_settings("run", RunSettings).reconnect_timeout
        self.id = record.id
        self.targets = record.targets
        self._record = record
        self._grace = grace
        self._ranks = [
            Rank(connections, target, self._on_rank_failing, reconnect_timeout=reconnect_timeout)
            for target in record.targets
        ]
        self._barrier: StartBarrier | None = None
        self._output: OutputSink | None = None
        self._rank_tasks: asyncio.Future[list[None]] | None = None
        self._first_failed: Rank | None = None
        self._stopping_peers: asyncio.Task[object] | None = None
        self._interrupted = False
        self._reaper: OrphanReaper | None = None
        self._is_stop_pending = False

    @classmethod
    def open(cls, connections: Connections, run_id: str) -> Self:
        """Open a run that was started from this machine, or that `select("run:ID")` has found.

        Args:
            connections: The pool to connect through.
            run_id: The run's id.

        Returns:
            The run. No node has been contacted yet.

        Raises:
            InputError: This machine has no record of the run.
        """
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
        """Start a program on every target.

        A lost connection does not end the run: hive reconnects, and input and output resume at the
        same byte. A rank is ended at its target's `expires_at`.

        Args:
            connections: The pool to connect through.
            targets: Where to run, with one rank for each.
            program: What to run.
            detach: Whether the run continues without this process, and writes its output to a log.
            distributed: Whether the ranks start together or not at all, get each other's addresses,
                and are all ended when one fails. Otherwise they are independent.
            timeout: How long each rank may run.
            fanout: How many independent ranks may be attached or starting at once.
            stdin: The input, all of which goes to every rank.
            on_output: Called with the target, `stdout` or `stderr`, and the bytes, for one chunk at
                a time. Without it, the results hold the output.
            terminal: Whether the program of a single target takes over this process's terminal. Its
                output is then not logged.
            run_id: A new id, for a caller that must record the run before it starts.

        Returns:
            The run. The ranks of an attached run may still be starting.

        Raises:
            InputError: The arguments or the config are invalid.
            NotStartedError: A detached run started nowhere or, if distributed, not everywhere.
        """
        targets = list(targets)
        _check_arguments(targets, detach, fanout, stdin, on_output, terminal)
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
        plan = LaunchPlan(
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
        self._reaper = None if detach else OrphanReaper(record, settings.grace)
        slots = asyncio.Semaphore(len(targets) if distributed else fanout)
        barrier = self._barrier = StartBarrier(record.targets if distributed else ())
        output = self._output = OutputSink(on_output, ranks=len(targets))
        source = None if stdin is None else InputSource(stdin, ranks=len(targets))
        self._rank_tasks = asyncio.gather(
            *(self._launch(rank, plan, slots, barrier, source, output) for rank in self._ranks)
        )
        if self._reaper:
            self._rank_tasks.add_done_callback(
                functools.partial(self._release_reaper, self._reaper)
            )
        else:
            await self._finish_detaching()
        return self

    def _update_reaper(self) -> None:
        if self._reaper:
            self._reaper.update()

    def _release_reaper(self, reaper: OrphanReaper, rank_tasks: asyncio.Future[list[None]]) -> None:
        """Trigger the reaper if this client has failed, and dismiss it otherwise."""
        if rank_tasks.cancelled() or rank_tasks.exception():
            reaper.trigger()
        else:
            reaper.dismiss()

    async def _launch(
        self,
        rank: Rank,
        plan: LaunchPlan,
        slots: asyncio.Semaphore,
        barrier: StartBarrier,
        stdin: InputSource | None,
        output: OutputSink,
    ) -> None:
        async with slots:
            try:
                result = await rank.launch(plan, barrier, output, stdin, self._update_reaper)
            except HiveError as error:
                result = failure_result(rank.target, error)
                if rank.started and isinstance(error, NodeError) and not plan.record.detached:
                    # An unreachable rank may still be running, so the other ranks continue.
                    rank.reconnection.give_up()
                    rank.result = output.added_to(self._unreachable_result(result))
                    return
        if result:
            self._record_result(rank, output.added_to(result))

    def _unreachable_result(self, result: RankResult) -> RankResult:
        if self._is_stop_pending:
            fate = "Its program will be ended once the node answers."
        else:
            fate = f"Its program may go on. See `hive cluster attach {self.id}`."
        return replace(result, error=f"{result.error} {fate}")

    def _record_result(self, rank: Rank, result: RankResult) -> None:
        rank.result = result
        if result.exit_code:
            self._on_rank_failing(rank)

    def _on_rank_failing(self, rank: Rank) -> None:
        if self._first_failed or not self._record.distributed:
            return
        self._first_failed = rank
        self._abort_start(f"It was not started, because {rank.target.node.name} failed.")
        if not self._interrupted:  # They all got the same Ctrl-C, and may be saving their work.
            stop = functools.partial(Rank.stop, reason="peer", grace=self._grace)
            self._stopping_peers = asyncio.create_task(
                self._on_live_ranks_with_retry(stop, skip=rank)
            )

    @property
    def _first_failure(self) -> RankResult | None:
        return self._first_failed.result if self._first_failed else None

    def _abort_start(self, reason: str) -> None:
        if self._barrier:
            self._barrier.abort(reason)

    async def _finish_detaching(self) -> None:
        await self._await_ranks()
        if self._stopping_peers:
            await self._stopping_peers
        self._rank_tasks = None
        failed = [rank.result for rank in self._ranks if rank.result]
        problems = [f"{result.target.node.name}: {result.error}" for result in failed]
        if self._first_failed or len(failed) == len(self._ranks):
            first = self._first_failure or failed[0]
            records.mark_ended(self.id)
            raise NotStartedError(f"The run did not start. {first.target.node.name}: {first.error}")
        for problem in problems:
            log.warning("The run did not start on %s", problem)
        await self._on_live_ranks(_warn_of_logout)
        if self._record.distributed and len(self._ranks) > 1:
            _start_failure_monitor(self.id)

    async def _await_ranks(self) -> None:
        assert self._rank_tasks
        try:
            await asyncio.shield(self._rank_tasks)
        except BaseException:
            with suppress(Exception):
                await self.stop()
            raise

    async def wait(self) -> RunResult:
        """Wait for every rank to end.

        Cancelling this call stops an attached run, and leaves a detached one running.

        Returns:
            The result of every rank.
        """
        if self._rank_tasks:
            await self._await_ranks()
        else:
            await asyncio.gather(*(self._follow(rank) for rank in self._ranks if not rank.result))
        if self._stopping_peers:
            await self._stopping_peers
        results = tuple(
            with_lost_output(rank.result, rank.lost_bytes) for rank in self._ranks if rank.result
        )
        if not any(rank.reconnection.is_cut_off for rank in self._ranks):
            records.mark_ended(self.id)
            if self._reaper:
                await _announce(self._record, ended=True)
        worst = self._first_failure or max(results, key=lambda result: result.exit_code)
        return RunResult(id=self.id, exit_code=worst.exit_code, ranks=results)

    async def attach(
        self, on_output: OnOutput | None = None, *, tail: int | None = None
    ) -> RunResult:
        """Stream the output of an opened run until it ends. Cancelling this leaves it running.

        Args:
            on_output: Receives the output, as for `start`. Without it, the results hold the output.
            tail: Start with this many last lines, instead of all that the nodes have kept.

        Returns:
            The result of every rank.

        Raises:
            HiveError: A node no longer has the run's folder.
        """
        output = OutputSink(on_output, ranks=len(self._ranks))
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
            self._record_result(rank, await until_ended(rank))
        except NodeError as error:  # The rank may still be running, so the others continue.
            rank.result = failure_result(rank.target, error)

    async def poll(self) -> list[RankResult | None]:
        """Check the ranks without waiting for them to end.

        Returns:
            For each rank, its result, or None while it is running. A rank that cannot be reached
            has the exit code 255 for as long as that lasts.
        """

        async def state(rank: Rank) -> RankResult | None:
            try:
                return rank.result or (None if self._rank_tasks else await rank.state())
            except NodeError as error:
                return failure_result(rank.target, error)

        results = await asyncio.gather(*map(state, self._ranks))
        if all(result and result.exit_code != LOST for result in results):
            records.mark_ended(self.id)
        return results

    async def interrupt(self) -> None:
        """Send SIGINT to every rank, as Ctrl-C would. Ranks that are still waiting never start."""
        self._interrupted = True
        self._abort_start("It was interrupted before it started.")
        await self._on_live_ranks_with_retry(Rank.interrupt)

    async def stop(self, *, grace: timedelta | None = None) -> None:
        """End every process of the run, and wait until they are gone.

        Args:
            grace: How long to wait between SIGTERM and SIGKILL. By default, `[run] grace`.

        Raises:
            HiveError: A node cannot be reached, or a process survived. For the client of an
                attached run, the results report this instead.
        """
        self._abort_start("It was stopped before it started.")
        grace = self._grace if grace is None else grace

        async def stop(rank: Rank) -> None:
            try:
                await rank.stop("stopped", grace)
            except NodeError:
                self._is_stop_pending = True
                if self._reaper:
                    self._reaper.trigger()
                rank.reconnection.give_up()
                raise

        errors = await self._on_live_ranks(stop)
        if self._rank_tasks and self._output:
            errors = []  # The results name what could not be ended, and the reaper keeps trying.
            await asyncio.wait([self._rank_tasks], timeout=grace.total_seconds() + _DRAIN_S)
            self._output.abandon()
            await asyncio.wait([self._rank_tasks])
        if errors:
            raise errors[0]
        records.mark_ended(self.id)

    async def set_timeout(self, timeout: timedelta) -> None:
        """Move the time limit of the running ranks.

        Args:
            timeout: The time that they have left, from now.

        Raises:
            HiveError: A node cannot be reached, or a rank was started without a time limit.
        """
        if errors := await self._on_live_ranks(lambda rank: rank.set_timeout(timeout)):
            raise errors[0]

    async def set_expiry(self, left: timedelta) -> None:
        """Move the expiry of ranks that were started on targets with an `expires_at`.

        Args:
            left: The time that they have left, from now.

        Raises:
            HiveError: A node cannot be reached, or a rank has no expiry.
        """
        if errors := await self._on_live_ranks(lambda rank: rank.set_expiry(left)):
            raise errors[0]

    async def _on_live_ranks_with_retry(
        self, action: Callable[[Rank], Awaitable[None]], skip: Rank | None = None
    ) -> None:
        """Apply an action to the live ranks. An attached run's client retries after outages."""
        if not self._reaper:
            await self._on_live_ranks(action, skip)
            return
        await self._on_live_ranks(
            lambda r: r.reconnection.retry(functools.partial(action, r)), skip
        )

    async def _on_live_ranks(
        self, action: Callable[[Rank], Awaitable[None]], skip: Rank | None = None
    ) -> list[HiveError]:
        async def apply(rank: Rank) -> HiveError | None:
            try:
                await action(rank)
            except HiveError as error:
                return error
            return None

        unfinished = (rank for rank in self._ranks if not rank.result and rank is not skip)
        live = (rank for rank in unfinished if rank.started or not self._rank_tasks)
        return [error for error in await asyncio.gather(*map(apply, live)) if error]


def _check_arguments(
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
        raise InputError(
            "A run in a terminal needs a single target, and cannot detach or take stdin."
        )
    if terminal:
        interactive.local_size()


async def _announce(record: RunRecord, *, ended: bool) -> None:
    if any(target.claim for target in record.targets):
        await asyncio.to_thread(plugins.announce_run, record, ended=ended)


async def _warn_of_logout(rank: Rank) -> None:
    if risk := await logind.logout_risk(await rank.connection()):
        log.warning("On %s, %s %s", rank.target.node.name, risk, logind.REMEDY)


def _start_failure_monitor(run_id: str) -> None:
    """Start `failure_monitor` as a daemon, outside any run that this process belongs to."""
    inherited = inherited_markers()
    subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.failure_monitor", run_id],
        input=json.dumps(passphrases).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name not in inherited},
        check=False,
    )
