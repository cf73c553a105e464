"""The `ssh` command, which opens a terminal on one node and forwards ports."""

from __future__ import annotations

import asyncio
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from hive import core
from hive.core import InputError, cli
from hive.core.cli import Cwd, Env, Forwards, On, Setup

if TYPE_CHECKING:
    from hive.core import Target

_LOGIN_SHELL = 'exec "${SHELL:-sh}" -l'


def ssh(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NODE] [-- COMMAND...]",
            help="A node, or a cluster to use its first node. "
            "Without a command, a login shell opens.",
        ),
    ] = None,
    on: On = None,
    forwards: Forwards = None,
    no_shell: Annotated[
        bool, typer.Option("--no-shell", "-N", help="Only forward the ports, until Ctrl-C.")
    ] = False,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
) -> None:
    """Log in to a node, and forward ports to it.

    A port is not forwarded if another user of the node listens on it. With a command and no
    terminal, the login is a run, and only that run's own ports are forwarded.

    Example: hive cluster ssh train-0 -L 8888
    """
    ports = cli.forwards_from(forwards)
    command = list(words or ())
    target = _one_target(on or (_selector(command.pop(0)) if command else None))
    if no_shell and (command or not ports):
        raise InputError("-N only forwards ports.", remedy="Give it -L PORT, and no command.")
    program = cli.program_from(command or [_LOGIN_SHELL], env=env, cwd=cwd, setup=setup)
    terminal = os.isatty(0) and (os.isatty(1) or not command)
    is_plain_login = terminal and target.devices is None and not (env or cwd or setup)
    only_forwards = no_shell or bool(ports and not command and not terminal)
    # A target such as run:ID or job:7 is already a rank, and the ports to forward are that rank's.
    ranks = [target] if target.run else []
    with ExitStack() as stack:
        if ports or is_plain_login:
            connections = core.block(core.Connections().__aenter__())
            stack.callback(lambda: core.block(connections.__aexit__()))
            connection = core.block(connections.to(target.node, login=target.login))
        start = stack.enter_context(cli.forwarding(connection, ports)) if ports else None
        if start and (only_forwards or is_plain_login):
            start(*ranks)
        if only_forwards:
            cli.note("Press Ctrl-C to end this.")
            core.block(asyncio.Event().wait())
        if is_plain_login:  # It is not a run, so tmux and nohup outlive it as they do with ssh.
            raise typer.Exit(core.block(connection.terminal(program.command if command else None)))
        result = cli.run_attached(
            [target],
            program,
            terminal=terminal,
            on_start=lambda run: start and start(*ranks, *run.targets),
        )
        raise typer.Exit(result.exit_code)


def _selector(word: str) -> list[str]:
    inventory = core.load_inventory()
    return [f"@{word}" if word in inventory.groups and not inventory.get(word) else word]


def _one_target(selectors: list[str] | None) -> Target:
    first, *others = targets = core.select(selectors)
    groups = {target.run or target.node.cluster for target in targets}
    if others and (len(groups) > 1 or None in groups):
        names = core.fold_names(target.node.name for target in targets)
        raise InputError(
            f"`ssh` logs in to one node, but {len(targets)} are selected: {names}.",
            remedy=f"Name one, as in `hive cluster ssh {first.node.name}`.",
        )
    if others:
        cli.note(f"Logging in to {first.node.name}.")
    return first
