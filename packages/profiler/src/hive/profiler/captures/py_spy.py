"""Samples a process that hive did not start, with the py-spy on its node."""

import asyncio
import shlex
import sysconfig
from pathlib import Path

from hive.core import Connection, HiveError, InputError
from hive.profiler.captures import samples
from hive.profiler.captures.errors import NoAnswerError, NotPermittedError
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import Process

_SCRIPT = Path(__file__).with_name("py_spy.sh").read_text()
_NO_PROCESS, _NO_PY_SPY = 70, 71


async def record(session: CaptureSession, process: Process) -> None:
    """Sample a process for the session's duration, and save the result as a trace."""
    connection = await session.connections.to(process.node)
    await session.wait_for_other_sources(str(process))
    recorded = await _run_py_spy(session, connection, process)
    file = session.trace_path(f"{process.node.name}.pid{process.pid}", ".trace.json.gz")
    await asyncio.to_thread(samples.convert_py_spy_trace, recorded, file)
    session.files[file] = str(process)


async def _run_py_spy(session: CaptureSession, connection: Connection, process: Process) -> bytes:
    extra_path = f":{sysconfig.get_path('scripts')}" if process.node.local else ""
    script = f"hive_pid={process.pid}\nhive_more_path={shlex.quote(extra_path)}\n{_SCRIPT}"
    output = {"stdout": bytearray(), "stderr": bytearray()}
    async with connection.stream(script, stdin=True) as spy:
        async for stream, chunk in spy:
            if stream == "stdout" and not output[stream]:
                await session.pause(session.options.seconds)
                spy.close_stdin()
            output[stream] += chunk
    if spy.exit_code:
        raise _failure(process, spy.exit_code, output["stderr"].decode(errors="replace"))
    return bytes(output["stdout"])


def _failure(process: Process, status: int, stderr: str) -> HiveError:
    node = process.node.name
    if status == _NO_PROCESS:
        return InputError(f"There is no process {process.pid} on {node}.")
    if status == _NO_PY_SPY:
        return HiveError(
            f"A process that hive did not start is sampled by py-spy, which {node} lacks.",
            remedy="On that node, run: pip install --user py-spy",
        )
    if any(words in stderr.lower() for words in ("permission denied", "not permitted", "root")):
        return NotPermittedError(
            f"py-spy is not permitted to read process {process.pid} on {node}.",
            remedy="It usually needs root or CAP_SYS_PTRACE. A job that hive starts needs neither.",
        )
    reason = stderr.strip().partition("\n")[0].removeprefix("Error: ") or f"status {status}"
    return NoAnswerError(f"py-spy cannot sample process {process.pid} on {node}: {reason}")
