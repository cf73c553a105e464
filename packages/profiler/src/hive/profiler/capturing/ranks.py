"""Asks the hook in a rank of a run to record, and brings its answers home."""

import asyncio
import contextlib
import secrets
import shlex
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from hive.core import Connection, HiveError, Target, TimedOutError, quote_path, run_folder
from hive.profiler.capturing import injection
from hive.profiler.capturing.answers import keep_answers
from hive.profiler.capturing.errors import EndedError, InterruptedCaptureError, NoAnswerError
from hive.profiler.capturing.session import Session
from hive.profiler.capturing.sources import Server, rank_name

_FUNCTIONS = Path(__file__).with_name("ranks.sh").read_text()
_COMMAND_TIMEOUT = timedelta(minutes=1)
# For a step to begin and to end, and for PyTorch to write its trace.
_OVERTIME_S = 600
_SAVING_S = 120


async def record(session: Session, target: Target) -> None:
    """Through the rank's own profiler servers if it has any, and else through the hook."""
    rank = await _Rank.reach(session, target, secrets.token_hex(6))
    ports = await rank.look()
    if ports and not (session.options.stacks or session.options.steps):
        await _record_servers(session, target, ports)
        return
    await session.all_ready(rank_name(target))
    try:
        await rank.record()
        await rank.fetch()
    finally:
        await rank.clear()


async def collect(session: Session, targets: Sequence[Target]) -> None:
    """What was recorded from the start of a run that has ended. What cannot be saved stays put."""

    async def collect_one(target: Target) -> None:
        rank = await _Rank.reach(session, target, injection.WHOLE_RUN)
        await rank.fetch()
        await rank.clear()

    async with session.connections:
        await session.each({rank_name(target): collect_one(target) for target in targets})


async def _record_servers(session: Session, target: Target, ports: list[int]) -> None:
    from hive.profiler.capturing import xla

    servers = [Server(target.node.name, port, target.node, target.login) for port in ports]
    work = {str(server): xla.record(session, server) for server in servers}
    await session.each(work, instead_of=rank_name(target))


class _Rank:
    """One capture's folder on one rank."""

    def __init__(self, session: Session, target: Target, connection: Connection, name: str) -> None:
        self._session, self._target, self._connection = session, target, connection
        self._name = name

    @classmethod
    async def reach(cls, session: Session, target: Target, name: str) -> "_Rank":
        connection = await session.connections.to(target.node, login=target.login)
        return cls(session, target, connection, name)

    async def look(self) -> list[int]:
        state, *ports = await self._do("hive_look", injection.VERSION)
        if state != "ready":
            raise self._refusal(state)
        return sorted({int(port) for port in ports if port.isdecimal()} - {0})

    async def record(self) -> None:
        recording = asyncio.ensure_future(self._ask_and_wait())
        try:
            if await self._session.is_stopped_before(recording):
                await self._do("hive_stop")
            await asyncio.wait_for(recording, _SAVING_S)
        except (TimeoutError, TimedOutError):
            self._warn("is stuck, and did not finish recording")
        finally:
            recording.cancel()
            await asyncio.wait([recording])

    async def _ask_and_wait(self) -> None:
        options = self._session.options
        request = injection.live_request(options)
        limit = None if options.steps else timedelta(seconds=options.seconds + _OVERTIME_S)
        tenths = str(injection.ANSWER_S * 10)
        (state,) = await self._do("hive_record", request, tenths, timeout=limit)
        if state == "some-answered":
            self._warn("did not answer")
        elif state != "answered":
            raise self._refusal(state)

    async def fetch(self) -> None:
        await self._do("hive_finish")
        finished = f"{run_folder(self._target)}/{injection.FOLDER}/finished-{self._name}"
        with tempfile.TemporaryDirectory(prefix=".", dir=self._session.folder) as scratch:
            copy = Path(scratch, "answers")
            await self._connection.get(finished, copy)
            await asyncio.to_thread(keep_answers, self._session, self._target, copy)

    async def clear(self) -> None:
        """This also stops any process that is still recording."""
        with contextlib.suppress(HiveError):
            await self._do("hive_clear")

    async def _do(self, *words: str, timeout: timedelta | None = _COMMAND_TIMEOUT) -> list[str]:
        script = (
            f"hive_run={quote_path(run_folder(self._target))}\nhive_name={self._name}\n"
            f"{_FUNCTIONS}{shlex.join(words)}"
        )
        done = await self._connection.run(script, timeout=timeout, check=True)
        return done.stdout.decode(errors="replace").split()

    def _warn(self, trouble: str) -> None:
        self._session.warnings.append(f"A process in {rank_name(self._target)} {trouble}.")

    def _refusal(self, state: str) -> HiveError:
        name = rank_name(self._target)
        if state == "ended" and self._target.holder:
            return EndedError(
                f"{self._target.holder}'s job has ended, or is under another account than yours.",
                remedy="Only the Unix account that runs a job can profile it.",
            )
        if state == "ended":
            return EndedError(
                f"run:{self._target.run} has ended on {self._target.node.name}, "
                "or belongs to another account.",
                remedy="`hive profile` lists the runs that are going on.",
            )
        if state == "no-hook":
            return NoAnswerError(
                f"There is no profiling hook in {name}.",
                remedy="Start it again with hivectl-profiler installed and [profile] hook on.",
            )
        if state == "other-version":
            return HiveError(
                f"A newer hive put the profiling hook in {name}.",
                remedy="Upgrade hivectl-profiler.",
            )
        if self._session.stopping.is_set():
            return InterruptedCaptureError(name)
        return NoAnswerError(
            f"No Python process answered in {name} within {injection.ANSWER_S} s.",
            remedy="It must be running Python 3.8 or later, without -E, -I or -S, "
            "and not be in a call that holds the GIL.",
        )
