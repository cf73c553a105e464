"""Runs a user's program in this terminal."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from hive.core.cli.echo import Echo
from hive.core.cli.output import note, print_json
from hive.core.domain.nodes import Target
from hive.core.domain.ranges import fold_names
from hive.core.domain.runs import NOT_FOUND, Program, RankResult, RunResult
from hive.core.errors import HiveError
from hive.core.event_loop import background_loop, block
from hive.core.launch.port_forwarder import PortForwarder
from hive.core.launch.runs import FANOUT, Run
from hive.core.launch.streams import OnOutput
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections
from hive.core.terminal import in_foreground

_HINTS = {
    NOT_FOUND: "The command was not found. A run has no login shell, so conda and your PATH may "
    "be missing: try --setup 'conda activate NAME'.",
    128 + signal.SIGKILL: "It was killed with SIGKILL, perhaps for lack of memory.",
    128 + signal.SIGSEGV: "It crashed with a segmentation fault.",
}


def run_attached(
    targets: Iterable[Target],
    program: Program,
    *,
    distributed: bool = False,
    timeout: timedelta | None = None,
    fanout: int = FANOUT,
    as_json: bool = False,
    terminal: bool = False,
    on_start: Callable[[Run], object] | None = None,
    on_output: OnOutput | None = None,
    run_id: str | None = None,
) -> RunResult:
    """Show the output as it comes, or as JSON at the end, and say what went wrong on each node.

    Piped stdin goes to every target, and typed stdin to a single one. Ctrl-C is passed on; a second
    one, SIGTERM or SIGHUP stops the run, and a third kills it. `on_start` is called in the calling
    thread. For `terminal`, `on_output` and `run_id`, see `Run.start`.
    """
    targets = list(targets)
    connections = Connections()
    signals = _Signals()
    echo = Echo(targets, on_closed=lambda: signals.handle(signal.SIGPIPE))
    starting = Run.start(
        connections,
        targets,
        program,
        distributed=distributed,
        timeout=timeout,
        fanout=fanout,
        stdin=_Stdin() if not terminal and _has_input(typed=len(targets) == 1) else None,
        terminal=terminal,
        on_output=None if as_json else on_output or echo.write,
        run_id=run_id,
    )
    try:
        with signals.caught():
            run = signals.run = block(starting)
            try:
                if on_start:
                    on_start(run)
            except BaseException:
                block(run.stop())
                raise
            signals.replay()
            result = block(run.wait())
    finally:
        block(connections.__aexit__())
    echo.finish()
    if as_json:
        print_json([_as_json(rank) for rank in result.ranks])
    elif not echo.closed and (result[0].error or not terminal):
        _explain(result)
    return result


def attach_to_run(
    run_id: str,
    *,
    tail: int | None = None,
    as_json: bool = False,
    on_start: Callable[[Run], object] | None = None,
) -> RunResult:
    """Show the output of a run that has no client, or another one, and wait for its end.

    Ctrl-C, or the death of this process, leaves it running. For `tail`, see `Run.attach`.
    """
    connections = Connections()
    run = Run.open(connections, run_id)
    echo = Echo(run.targets)
    try:
        if on_start:
            on_start(run)
        result = block(run.attach(None if as_json else echo.write, tail=tail))
    finally:
        block(connections.__aexit__())
    echo.finish()
    if as_json:
        print_json([_as_json(rank) for rank in result.ranks])
    else:
        _explain(result)
    return result


class _Signals:
    def __init__(self) -> None:
        self.run: Run | None = None
        self._early: list[int] = []
        self._count = 0

    @contextmanager
    def caught(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
        if in_main_thread and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, self.handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def replay(self) -> None:
        for number in self._early:
            self.handle(number)

    def handle(self, number: int, _frame: object = None) -> None:
        if not self.run:
            self._early.append(number)
            return
        self._count = max(self._count + 1, 1 if number == signal.SIGINT else 2)
        if self._count > 3:
            raise KeyboardInterrupt
        asyncio.run_coroutine_threadsafe(_escalate(self.run, self._count), background_loop()[0])


async def _escalate(run: Run, step: int) -> None:
    with suppress(HiveError):  # The results say what became of each rank.
        await (run.interrupt() if step == 1 else run.stop(grace=None if step == 2 else timedelta()))


class _Stdin:
    """Unbuffered, since Python cannot shut down while a thread waits on `sys.stdin`'s lock."""

    def read(self, size: int) -> bytes:
        return os.read(0, size)


def _has_input(*, typed: bool) -> bool:
    try:
        if os.isatty(0):
            return typed and in_foreground(0)
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))  # noqa: PTH116
    except OSError:
        return False


def _as_json(rank: RankResult) -> dict[str, object]:
    return {
        "node": rank.target.node.name,
        "exit_code": rank.exit_code,
        "stdout": rank.stdout.decode(errors="replace"),
        "stderr": rank.stderr.decode(errors="replace"),
        "truncated": rank.truncated,
        "error": rank.error,
        "run": rank.target.run,
    }


def _explain(result: RunResult) -> None:
    nodes_by_problem: dict[str, list[str]] = {}
    for rank in result.ranks:
        status = f"It exited with status {rank.exit_code}." if len(result.ranks) > 1 else None
        if problem := rank.error or _HINTS.get(rank.exit_code) or (rank.exit_code and status):
            nodes_by_problem.setdefault(problem, []).append(rank.target.node.name)
    for problem, nodes in nodes_by_problem.items():
        note(f"{fold_names(nodes)}: {problem}")


@contextmanager
def forwarding(
    connection: Connection, forwards: Iterable[tuple[int, str, int | str]]
) -> Iterator[Callable[..., object]]:
    """Listen on the ports of `forwards_from`, and give the function that starts forwarding.

    Call that with the run's target on this node, as in `start(run.targets[0])`, and only that
    rank's own ports are reached. With no target, any port that is not another user's is.
    """
    forwarder = block(PortForwarder(connection, forwards, on_message=note).__aenter__())
    try:
        yield lambda *ranks: background_loop()[0].call_soon_threadsafe(forwarder.start, *ranks)
    finally:
        block(forwarder.__aexit__())
