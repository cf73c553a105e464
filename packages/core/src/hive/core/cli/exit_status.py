"""Ends a command with an exit status and a short error message, never a bare traceback."""

import errno
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from hive.core import plugins
from hive.core.cli.output import WarningHandler, print_error
from hive.core.errors import HiveError, InputError

INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 128 + signal.SIGPIPE

_BAD_PATHS = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


def exit_after(
    work: Callable[[], object], *, as_json: bool = False, debug: bool = False
) -> NoReturn:
    """Run the body of a console script, print any error in hive's format, and exit.

    Args:
        work: The script's body. It may return the exit status.
        as_json: Whether to print an error as JSON on stdout as well.
        debug: Whether to add tracebacks to errors and warnings.

    Raises:
        SystemExit: Always, with the exit status.
    """
    _reopen_closed_streams()
    plugins.log.addHandler(WarningHandler(tracebacks=debug))
    try:
        status = work()
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except BrokenPipeError:
        status = BROKEN_PIPE
    except SystemExit as ended:  # Typer answers a closed pipe with 1, which would mean a failure.
        status = BROKEN_PIPE if isinstance(ended.__context__, BrokenPipeError) else ended.code
    except Exception as error:  # noqa: BLE001 - no failure may reach the user as a bare traceback
        failure = _as_hive_error(error)
        with suppress(OSError):  # The failure may be that nothing can be written.
            print_error(failure, as_json=as_json, traceback_of=error if debug else None)
        status = failure.exit_code
    _discard_unwritable_output()
    sys.exit(status if isinstance(status, int) else 0)


def unwind_on_signals() -> None:
    """Make SIGTERM and SIGHUP raise `SystemExit`, so that clean-up runs as after Ctrl-C.

    Under nohup, SIGHUP stays ignored.
    """

    def unwind(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, unwind)


def _reopen_closed_streams() -> None:
    """Point closed standard streams at /dev/null, or the next file opened would get the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 - open for good


def _discard_unwritable_output() -> None:
    """Discard output that cannot be flushed. Python would retry at exit and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _as_hive_error(error: Exception) -> HiveError:
    if isinstance(error, HiveError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "hive"
        return InputError(_reworded(error.format_message()), remedy=f"See `{command} --help`.")
    if isinstance(error, RuntimeError) and "home directory" in str(error):  # From pathlib.
        return InputError("A path starts with ~, but there is no such user or home folder.")
    if isinstance(error, RuntimeError) and isinstance(error.__context__, OSError):
        error = error.__context__  # Before Python 3.13, pathlib reports a symlink loop this way.
    if isinstance(error, FileNotFoundError) and not error.filename and _is_cwd_deleted():
        return HiveError("The working folder no longer exists.", remedy="Change to another folder.")
    if isinstance(error, OSError) and error.strerror:
        kind = InputError if error.errno in _BAD_PATHS else HiveError
        return kind(f"{error.filename}: " * bool(error.filename) + f"{error.strerror}.")
    return HiveError(
        f"Unexpected {plugins.describe(error)}",
        remedy="This is a bug. Please report it, with the traceback that --debug adds.",
    )


def _is_cwd_deleted() -> bool:
    try:
        return not Path.cwd()
    except FileNotFoundError:
        return True


def _reworded(message: str) -> str:
    """Reword a usage error from Typer, which passes on pydantic's phrasing."""
    line = " ".join(message.split()).replace("Input should", "it should")
    line = re.sub(
        "a valid (integer|string, unable).*", "a whole number", line.replace("Value error, ", "")
    )
    return line if line.endswith((".", "?", "?)")) else f"{line}."
