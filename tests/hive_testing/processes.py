"""Runs `hive` as a user does, and waits for processes and conditions."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from hive_testing.terminal import Terminal

HIVE = str(Path(sys.executable).with_name("hive"))


class Hive:
    def __init__(self):
        self._started = []

    def __call__(self, *arguments, status=0, **options):
        """Run to the end, and check the exit status unless `status` is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("text", True)
        result = subprocess.run(
            [HIVE, *map(str, arguments)], capture_output=True, timeout=150, check=False, **options
        )
        assert status in (None, result.returncode), (
            f"{result.returncode}\n{result.stdout}{result.stderr}"
        )
        assert "Traceback" not in str(result.stderr) or "--debug" in arguments, result.stderr
        return result

    def json(self, *arguments, **options):
        position = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(
            self(*arguments[:position], "--json", *arguments[position:], **options).stdout
        )

    def start(self, *arguments, **options):
        """Start in the background. Whatever still runs when the test ends is killed."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [HIVE, *map(str, arguments)], text=True, start_new_session=True, **pipes | options
        )
        self._started.append(process)
        return process

    def in_terminal(self, *arguments):
        return Terminal([HIVE, *map(str, arguments)])

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def output_of(command, variables):
    """Run a command that must succeed, and return its stdout and stderr together."""
    result = subprocess.run(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def eventually(condition, timeout=30):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
