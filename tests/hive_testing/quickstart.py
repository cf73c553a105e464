"""Runs examples/quickstart.sh, and checks each step of what it promises."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from hive_testing.needs import REPOSITORY


def check_quickstart(folder, *programs):
    """`programs` are folders that go first on PATH."""
    scratch = folder / "scratch"
    scratch.mkdir()
    path = os.pathsep.join([*map(str, programs), "/usr/bin", "/bin"])
    done = subprocess.run(
        [REPOSITORY / "examples/quickstart.sh"],
        env=os.environ | {"PATH": path, "TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"(?m)^GPU \d: Simulated", done.stdout)) == 4
    assert re.search(r"Error: (?s:.*)booking:1", done.stdout)
    assert re.search(r"1,?797", done.stdout), "the fit reports the rows of the digits"
    assert re.search(r"1 worker: sandbox-1/\d \(simulated", done.stdout), "on the booked GPU"
    assert "load_batch" in done.stdout.partition("$ hive profile report")[2]
    left = [*scratch.rglob("*"), *Path.home().rglob("*")]
    assert not left, left
    assert list(_processes_under(scratch)) == []


def _processes_under(folder):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder):
                yield process.cmdline()
