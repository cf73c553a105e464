"""The flags that mean the same in every command, and their parsers."""

import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from hive.core.domain.runs import Program
from hive.core.errors import HiveError, InputError


def _complete_selector(incomplete: str) -> list[str]:
    from hive.core.inventory.loader import load_inventory

    try:
        inventory = load_inventory()
    except HiveError:
        return []
    prefix, comma, last = incomplete.rpartition(",")
    words = ["all", *(f"@{group}" for group in inventory.groups), *(n.name for n in inventory)]
    return [prefix + comma + word for word in words if word.startswith(last)]


def _selector(*flags: str, summary: str) -> object:
    return typer.Option(*flags, metavar="SELECTOR", autocompletion=_complete_selector, help=summary)


On = Annotated[
    list[str] | None,
    _selector(
        "--on",
        "-w",
        summary="The nodes or GPUs: gpu[01-04], @a100, gpu01/0, booking:12 or all.",
    ),
]
"""The `--on`/`-w` option, whose selectors go to `select`."""

Except = Annotated[
    list[str] | None, _selector("--except", "-x", summary="The nodes or GPUs to leave out.")
]
"""The `--except`/`-x` option, whose selectors go to `select` as `exclude`."""

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
"""The `--json` flag."""

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
"""The `--yes`/`-y` flag, for `confirm`."""

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would happen.")]
"""The `--dry-run` flag."""

Follow = Annotated[
    bool,
    typer.Option(
        "--follow", "-f", help="Keep showing output until the end. Ctrl-C stops only the display."
    ),
]
"""The `--follow`/`-f` flag of a command that shows a log."""

Tail = Annotated[
    int | None,
    typer.Option("--tail", "-n", metavar="COUNT", min=0, help="Show only the last COUNT lines."),
]
"""The `--tail`/`-n` option of a command that shows a log."""

Words = Annotated[
    list[str],
    typer.Argument(
        metavar="-- COMMAND...",
        help="The command. Several words reach the program as typed; one word is run by a shell.",
    ),
]
"""The user's command after `--`, for `program_from`."""

Env = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="NAME[=VALUE]",
        help="Set an environment variable. Without =VALUE, copy yours.",
    ),
]
"""The `--env` option, for `program_from`."""

Cwd = Annotated[str | None, typer.Option("--cwd", metavar="DIR", help="The folder to run in.")]
"""The `--cwd` option, for `program_from`."""

Setup = Annotated[
    str | None,
    typer.Option(
        "--setup", metavar="LINE", help="A shell line to run first, such as 'conda activate x'."
    ),
]
"""The `--setup` option, for `program_from`."""

Distributed = Annotated[
    bool,
    typer.Option(
        "--distributed", help="Run as one job: start all ranks together, and end all if one fails."
    ),
]
"""The `--distributed` flag of a command that starts a run."""

Forwards = Annotated[
    list[str] | None,
    typer.Option(
        "--forward",
        "-L",
        metavar="PORT[:[HOST:]PORT]",
        help="Forward a local port to your program's port on the node. `auto` finds its ports.",
    ),
]
"""The `--forward`/`-L` option, for `forwards_from`."""


_FORWARD = re.compile(
    r"(?:(?:localhost|127\.0\.0\.1):)?(?P<local>[0-9]{1,5})"
    r"(?::(?:(?P<socket>[/~].*)|(?:(?P<host>[\w.-]+|\[[\w:.%]+\]):)?(?P<remote>[0-9]{1,5})))?"
)


def program_from(
    words: list[str], *, env: list[str] | None, cwd: str | None, setup: str | None
) -> Program:
    """Build a program from the values of the `Words`, `Env`, `Cwd` and `Setup` options.

    Args:
        words: The command. A single word is taken as a shell line.
        env: Each `NAME=VALUE`, or `NAME` to copy the variable from this process.
        cwd: The working folder.
        setup: A shell line to run first.

    Returns:
        The program.

    Raises:
        InputError: The command is empty, or a variable is invalid or is not set here.
    """
    variables = {}
    for item in env or ():
        name, equals, value = item.partition("=")
        if not equals and name not in os.environ:
            raise InputError(
                f"--env {name}: it is not set here.", remedy=f"Use --env {name}=VALUE."
            )
        variables[name] = value if equals else os.environ[name]
    return Program(words[0] if len(words) == 1 else words, env=variables, cwd=cwd, setup=setup)


def forwards_from(texts: list[str] | None) -> list[tuple[int, str, int | str]]:
    """Parse the values of the `Forwards` option, `-L`, for `forwarding`.

    Args:
        texts: Each value, such as `8888`, `9000:8888`, `9000:HOST:8888` or `auto`.

    Returns:
        For each value, the local port, the remote host, and the remote port or socket. `auto` has 0
        for both ports.

    Raises:
        InputError: A value is not a port to forward.
    """
    return [_forward(text) for text in texts or ()]


def _forward(text: str) -> tuple[int, str, int | str]:
    if text == "auto":
        return 0, "localhost", 0
    if match := _FORWARD.fullmatch(text):
        port, remote_port = int(match["local"]), int(match["remote"] or match["local"])
        if max(port, remote_port) <= 65535 and (remote_port or match["socket"]):
            return port, (match["host"] or "localhost").strip("[]"), match["socket"] or remote_port
    raise InputError(
        f"'{text}' is not a port to forward.",
        remedy="Write auto, 8888, 9000:8888 or 9000:HOST:8888. It always listens on loopback.",
    )


def spread_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that each field of its dataclass parameters becomes a flag.

    Several commands can thus share a group of flags that is declared once.

    Args:
        command: The command's function.

    Returns:
        A function with one parameter for each flag, which builds the dataclasses and calls
        `command`.
    """
    declared = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: inspect.signature(parameter.annotation, eval_str=True).parameters
        for name, parameter in declared.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = declared[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in declared
        for parameter in (groups[name].values() if name in groups else [declared[name]])
    ]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
