"""How a command ends: with a status and a short error, never with a bare traceback."""

import os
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
UNREAD = 128 + signal.SIGPIPE


def exit_after(
    work: Callable[[], object], *, as_json: bool = False, debug: bool = False
) -> NoReturn:
    """The whole of a console script. `work` may return the exit status."""
    _reopen_closed_streams()
    plugins.log.addHandler(WarningHandler(tracebacks=debug))
    try:
        status = work()
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except BrokenPipeError:
        status = UNREAD
    except Exception as error:  # noqa: BLE001 - no failure may reach the user as a bare traceback
        failure = _as_hive_error(error)
        with suppress(OSError):  # The failure may be that nothing can be written.
            print_error(failure, as_json=as_json, traceback_of=error if debug else None)
        status = failure.exit_code
    _drop_what_cannot_be_written()
    sys.exit(status if isinstance(status, int) else 0)


def unwind_on_signals() -> None:
    """Clean up after SIGTERM and SIGHUP as after Ctrl-C. Under nohup, SIGHUP stays ignored."""

    def unwind(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, unwind)


def _reopen_closed_streams() -> None:
    """After `>&-`, the next file to be opened would get the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 - open for good


def _drop_what_cannot_be_written() -> None:
    """Python would try again at exit, complain, and change the status."""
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
        message = " ".join(error.format_message().split())
        return InputError(message, remedy=f"See `{command} --help`.")
    if isinstance(error, OSError) and error.strerror:
        return HiveError(f"{error.filename}: " * bool(error.filename) + f"{error.strerror}.")
    return HiveError(
        f"Unexpected {plugins.describe(error)}",
        remedy="This is a bug. Please report it, with the traceback that --debug adds.",
    )
