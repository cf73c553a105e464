"""For each line on stdin, forks a watcher that gets SIGKILL at the step which the line names.

Prints the watcher's pid, and then how it ended.
"""

import asyncio
import functools
import inspect
import itertools
import os
import signal
import sys

import hive.core.remote.ssh.connection  # noqa: F401 - imported once, for all the forks
from hive.core import NamedRun
from hive.core.launch import rank
from hive.reserve import wiring
from hive.reserve.execution import job_files
from hive.reserve.service.jobs import lifecycle, scheduler
from hive.reserve.watcher.jobs import preparation, supervisor

STEPS = {
    "booking its GPUs": (scheduler, "book_slot", "after"),
    "before preparing": (supervisor, "prepare", "before"),
    "halfway through the upload": (preparation, "read_snapshot", "second"),
    "after preparing": (supervisor, "prepare", "after"),
    "before the start": (NamedRun, "start", "before"),
    "with the ranks ready": (rank, "go_line", "before"),
    "with one rank started": (rank, "go_line", "second"),
    "after the start": (NamedRun, "start", "after"),
    "while it runs": (supervisor.AttemptSupervisor, "_pause", "before"),
    "before stopping the other rank": (NamedRun, "stop", "before"),
    "after stopping it": (NamedRun, "stop", "after"),
    "recording the end": (lifecycle, "conclude", "after"),
    "before tidying": (job_files, "remove_if_unchanged", "before"),
}


def crash_at(owner, name, when):
    original, calls = getattr(owner, name), itertools.count(1)

    def crash_if(*moments):
        if when in moments:
            os.kill(os.getpid(), signal.SIGKILL)

    async def finish(awaitable):
        await awaitable
        crash_if("after")

    @functools.wraps(original)
    def crashing(*arguments, **options):
        crash_if("before", "second" if next(calls) == 2 else None)
        result = original(*arguments, **options)
        if inspect.isawaitable(result):
            return finish(result)
        crash_if("after")
        return result

    setattr(owner, name, crashing)


if __name__ == "__main__":
    wiring.open_watcher().watch.close()
    while step := sys.stdin.readline().strip():
        if not (pid := os.fork()):
            signal.alarm(120)
            if step in STEPS:
                crash_at(*STEPS[step])
            asyncio.run(wiring.open_watcher().run())
        os.write(1, b"%d\n" % pid)
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
