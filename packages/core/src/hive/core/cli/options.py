"""Flags that mean the same in every command."""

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
    done, comma, last = incomplete.rpartition(",")
    words = ["all", *(f"@{group}" for group in inventory.groups), *(n.name for n in inventory)]
    return [done + comma + word for word in words if word.startswith(last)]


def _selector(*flags: str, summary: str) -> object:
    return typer.Option(*flags, metavar="SELECTOR", autocompletion=_complete_selector, help=summary)


On = Annotated[
    list[str] | None,
    _selector("--on", "-w", summary="Such as gpu[01-04], @a100, gpu01/0, booking:12 or all."),
]
Except = Annotated[list[str] | None, _selector("--except", "-x", summary="Leave these out.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would happen.")]
Follow = Annotated[
    bool, typer.Option("--follow", "-f", help="Go on until it ends. Ctrl-C leaves it be.")
]
Tail = Annotated[
    int | None,
    typer.Option("--tail", "-n", metavar="COUNT", min=0, help="Only so many last lines."),
]
Words = Annotated[
    list[str],
    typer.Argument(
        metavar="-- COMMAND...",
        help="Several words reach the program as typed. One word is a shell line.",
    ),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="NAME[=VALUE]", help="Set a variable, or pass on your own."),
]
Cwd = Annotated[str | None, typer.Option("--cwd", metavar="DIR", help="The folder to run in.")]
Setup = Annotated[
    str | None,
    typer.Option("--setup", metavar="LINE", help="Run this first, such as 'conda activate x'."),
]
Distributed = Annotated[
    bool,
    typer.Option(
        "--distributed", help="One job: start all ranks together, and end all if one fails."
    ),
]
Forwards = Annotated[
    list[str] | None,
    typer.Option(
        "--forward",
        "-L",
        metavar="PORT[:[HOST:]PORT]",
        help="Forward a port of this machine to your own on the node. `auto` finds yours.",
    ),
]

_FORWARD = re.compile(
    r"(?:(?:localhost|127\.0\.0\.1):)?(?P<near>[0-9]{1,5})"
    r"(?::(?:(?P<socket>[/~].*)|(?:(?P<host>[\w.-]+|\[[\w:.%]+\]):)?(?P<far>[0-9]{1,5})))?"
)


def program_from(
    words: list[str], *, env: list[str] | None, cwd: str | None, setup: str | None
) -> Program:
    """The program that `Words`, `Env`, `Cwd` and `Setup` describe."""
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
    """Parse each `-L` into the port here, and the host and the port or socket there.

    `auto` has 0 for both ports. Pass the result to `forwarding`.
    """
    return [_forward(text) for text in texts or ()]


def _forward(text: str) -> tuple[int, str, int | str]:
    if text == "auto":
        return 0, "localhost", 0
    if found := _FORWARD.fullmatch(text):
        port, far = int(found["near"]), int(found["far"] or found["near"])
        if max(port, far) <= 65535 and (far or found["socket"]):
            return port, (found["host"] or "localhost").strip("[]"), found["socket"] or far
    raise InputError(
        f"'{text}' is not a port to forward.",
        remedy="Write auto, 8888, 9000:8888 or 9000:HOST:8888. It always listens on loopback.",
    )


def spread_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of those of its parameters that are dataclasses."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: inspect.signature(each.annotation, eval_str=True).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and dataclasses.is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    parameters = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for each in (groups[name].values() if name in groups else [own[name]])
    ]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
