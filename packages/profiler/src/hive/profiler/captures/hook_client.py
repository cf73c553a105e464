"""Asks the hook in one rank of a run to record, and fetches what it wrote."""

import asyncio
import contextlib
import secrets
import shlex
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from hive.core import Connection, HiveError, Target, TimedOutError, quote_path, run_folder
from hive.profiler.captures import injection
from hive.profiler.captures.errors import EndedError, InterruptedCaptureError, NoAnswerError
from hive.profiler.captures.hook_output import save_hook_output
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import Server, rank_name

_FUNCTIONS = Path(__file__).with_name("hook_client.sh").read_text()
_COMMAND_TIMEOUT = timedelta(minutes=1)
# The extra time allows for a step to begin and end, and for PyTorch to write its trace.
_EXTRA_TIMEOUT_S = 600
_SAVE_TIMEOUT_S = 120


async def record(session: CaptureSession, target: Target) -> None:
    """Record a rank through its own profiler servers if it has any, or else through the hook."""
    client = await _HookClient.connect(session, target, secrets.token_hex(6))
    ports = await client.probe()
    if ports and not (session.options.stacks or session.options.steps):
        await _record_servers(session, target, ports)
        return
    await session.wait_for_other_sources(rank_name(target))
    try:
        await client.record()
        await client.fetch()
    finally:
        await client.clear()


async def collect_whole_run(session: CaptureSession, targets: Sequence[Target]) -> None:
    """Fetch what was recorded from the start of a run that has ended.

    Files that cannot be saved here are left on the node.
    """

    async def collect_one(target: Target) -> None:
        client = await _HookClient.connect(session, target, injection.WHOLE_RUN)
        await client.fetch()
        await client.clear()

    async with session.connections:
        await session.run_all({rank_name(target): collect_one(target) for target in targets})


async def _record_servers(session: CaptureSession, target: Target, ports: list[int]) -> None:
    from hive.profiler.captures import xla

    servers = [Server(target.node.name, port, target.node, target.login) for port in ports]
    work = {str(server): xla.record(session, server) for server in servers}
    await session.run_all(work, instead_of=rank_name(target))


class _HookClient:
    """Runs the functions of hook_client.sh for one capture on one rank."""

    def __init__(
        self, session: CaptureSession, target: Target, connection: Connection, name: str
    ) -> None:
        self._session, self._target, self._connection = session, target, connection
        self._name = name

    @classmethod
    async def connect(cls, session: CaptureSession, target: Target, name: str) -> "_HookClient":
        connection = await session.connections.to(target.node, login=target.login)
        return cls(session, target, connection, name)

    async def probe(self) -> list[int]:
        """Check that the rank has a usable hook, and return the ports of its profiler servers."""
        state, *ports = await self._run_function("hive_probe", injection.VERSION)
        if state != "ready":
            raise self._error_for(state)
        return sorted({int(port) for port in ports if port.isdecimal()} - {0})

    async def record(self) -> None:
        recording = asyncio.ensure_future(self._send_request_and_wait())
        try:
            if await self._session.is_stopped_before(recording):
                await self._run_function("hive_stop")
            await asyncio.wait_for(recording, _SAVE_TIMEOUT_S)
        except (TimeoutError, TimedOutError):
            self._warn("is stuck, and did not finish recording")
        finally:
            recording.cancel()
            await asyncio.wait([recording])

    async def _send_request_and_wait(self) -> None:
        options = self._session.options
        request = injection.live_request(options)
        limit = None if options.steps else timedelta(seconds=options.seconds + _EXTRA_TIMEOUT_S)
        tenths = str(injection.ANSWER_TIMEOUT_S * 10)
        (state,) = await self._run_function("hive_record", request, tenths, timeout=limit)
        if state == "some-answered":
            self._warn("did not answer")
        elif state != "answered":
            raise self._error_for(state)

    async def fetch(self) -> None:
        await self._run_function("hive_finish")
        finished = f"{run_folder(self._target)}/{injection.FOLDER}/finished-{self._name}"
        with tempfile.TemporaryDirectory(prefix=".", dir=self._session.folder) as scratch:
            copy = Path(scratch, "output")
            await self._connection.get(finished, copy)
            await asyncio.to_thread(save_hook_output, self._session, self._target, copy)

    async def clear(self) -> None:
        """Remove the capture's files, which also stops any process that is still recording."""
        with contextlib.suppress(HiveError):
            await self._run_function("hive_clear")

    async def _run_function(
        self, *words: str, timeout: timedelta | None = _COMMAND_TIMEOUT
    ) -> list[str]:
        script = (
            f"hive_run={quote_path(run_folder(self._target))}\nhive_name={self._name}\n"
            f"{_FUNCTIONS}{shlex.join(words)}"
        )
        done = await self._connection.run(script, timeout=timeout, check=True)
        return done.stdout.decode(errors="replace").split()

    def _warn(self, problem: str) -> None:
        self._session.warnings.append(f"A process in {rank_name(self._target)} {problem}.")

    def _error_for(self, state: str) -> HiveError:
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
                remedy="Restart the run with hivectl-profiler installed and `hook = true` under "
                "[profile] in the config.",
            )
        if state == "other-version":
            return HiveError(
                f"A newer hive put the profiling hook in {name}.",
                remedy="Upgrade hivectl-profiler.",
            )
        if self._session.stopping.is_set():
            return InterruptedCaptureError(name)
        return NoAnswerError(
            f"No Python process answered in {name} within {injection.ANSWER_TIMEOUT_S} s.",
            remedy="The job must be running Python 3.8 or later, without -E, -I or -S, "
            "and not be in a call that holds the GIL.",
        )
