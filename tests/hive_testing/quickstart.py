"""Runs examples/quickstart.sh, and checks each step of what it promises."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from hive_testing.needs import REPOSITORY
from hive_testing.processes import output_of


def check_quickstart(folder, *programs):
    """Run the quickstart and check its output and clean-up. `programs` go first on PATH."""
    scratch = folder / "scratch"
    scratch.mkdir()
    path = os.pathsep.join([*map(str, programs), "/usr/bin", "/bin"])
    script = REPOSITORY / "examples/quickstart.sh"
    output = output_of([script], {"PATH": path, "TMPDIR": str(scratch)})
    assert len(re.findall(r"(?m)^GPU \d: Simulated", output)) == 4
    assert re.search(r"Error: (?s:.*)booking:1", output)
    assert re.search(r"1,?797", output), "the fit reports the rows of the digits"
    assert re.search(r"1 worker: sandbox-1/\d \(simulated", output), "on the booked GPU"
    assert "load_batch" in output.partition("$ hive profile report")[2]
    leftovers = [*scratch.rglob("*"), *Path.home().rglob("*")]
    assert not leftovers, leftovers
    assert list(_processes_under(scratch)) == []


def _processes_under(folder):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder):
                yield process.cmdline()
