"""Runs a user's program attached to this terminal, with its signals and forwarded ports."""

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
    """Run a program, show its output as it arrives, and report what went wrong on each node.

    Piped stdin goes to every target, and typed stdin goes to a single target. Ctrl-C is passed on
    to the program. A second Ctrl-C, SIGTERM or SIGHUP stops the run, and a third kills it.

    Args:
        targets: Where to run, with one rank for each.
        program: What to run.
        distributed: Whether the ranks start together, and all end when one fails.
        timeout: How long each rank may run.
        fanout: How many ranks of a run that is not distributed may run at once.
        as_json: Whether to print the results as JSON at the end, instead of the live output.
        terminal: Whether the program of a single target takes over this terminal.
        on_start: Called with the run, in the calling thread, once it has been started.
        on_output: Receives the output instead of this terminal. See `Run.start`.
        run_id: A new id for the run. By default, it is random.

    Returns:
        The result of every rank.

    Raises:
        InputError: The arguments or the config are invalid.
        HiveError: The output cannot be written.
    """
    targets = list(targets)
    connections = Connections()
    signals = _SignalRelay()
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
        _report_failures(result)
    return result


def attach_to_run(
    run_id: str,
    *,
    tail: int | None = None,
    as_json: bool = False,
    on_start: Callable[[Run], object] | None = None,
) -> RunResult:
    """Show the output of a run that is already started, and wait for it to end.

    The run may have no client, or another one. It continues after Ctrl-C, or if this process dies.

    Args:
        run_id: The run's id.
        tail: Start with this many last lines, instead of all the output that the nodes have kept.
        as_json: Whether to print the results as JSON at the end, instead of the live output.
        on_start: Called with the run before its output is shown.

    Returns:
        The result of every rank.

    Raises:
        InputError: This machine does not know the run.
        HiveError: A node no longer has the run's folder.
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
        _report_failures(result)
    return result


class _SignalRelay:
    def __init__(self) -> None:
        self.run: Run | None = None
        self._pending: list[int] = []
        self._count = 0

    @contextmanager
    def caught(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
        if in_main_thread and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        previous = {number: signal.signal(number, self.handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def replay(self) -> None:
        for number in self._pending:
            self.handle(number)

    def handle(self, number: int, _frame: object = None) -> None:
        if not self.run:
            self._pending.append(number)
            return
        self._count = max(self._count + 1, 1 if number == signal.SIGINT else 2)
        if self._count > 3:
            raise KeyboardInterrupt
        asyncio.run_coroutine_threadsafe(_escalate(self.run, self._count), background_loop()[0])


async def _escalate(run: Run, step: int) -> None:
    with suppress(HiveError):  # The results report what happened to each rank.
        await (run.interrupt() if step == 1 else run.stop(grace=None if step == 2 else timedelta()))


class _Stdin:
    """Reads stdin unbuffered. Python cannot exit while a thread holds the lock of `sys.stdin`."""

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


def _report_failures(result: RunResult) -> None:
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
    """Listen on the local ports of `-L` during the block, and forward them on request.

    Args:
        connection: The connection to the node.
        forwards: The result of `forwards_from`.

    Yields:
        The function that starts forwarding. Pass it the run's targets on this node, as in
        `start(run.targets[0])`, to reach only the ports of those ranks. With no target, it reaches
        any port that is not another user's.

    Raises:
        HiveError: A local port is taken.
    """
    forwarder = block(PortForwarder(connection, forwards, on_message=note).__aenter__())
    try:
        yield lambda *ranks: background_loop()[0].call_soon_threadsafe(forwarder.start, *ranks)
    finally:
        block(forwarder.__aexit__())
