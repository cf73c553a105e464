"""The `run` and `hostfile` commands, which work on any nodes of the inventory."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from enum import StrEnum
from typing import IO, TYPE_CHECKING, Annotated

import typer

from hive import core
from hive.core import HiveError, InputError, cli
from hive.core.cli import Cwd, Distributed, Env, Except, Json, On, Setup, Words, Yes

if TYPE_CHECKING:
    from hive.core import Program, Target


_IN_MEMORY_BYTES = 64 * 1024
_CHUNK_BYTES = 256 * 1024


class Then(StrEnum):
    """What `--then` does when a detached run ends."""

    STOP = "stop"


def run(
    words: Words,
    on: On = None,
    exclude: Except = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="End the program after this time, such as 90s."),
    ] = None,
    fanout: Annotated[
        int, typer.Option(metavar="COUNT", min=1, help="The most nodes to run on at a time.")
    ] = 64,
    distributed: Distributed = False,
    gather: Annotated[
        bool,
        typer.Option(
            "--gather", "-b", help="Show identical output once, after all nodes have finished."
        ),
    ] = False,
    no_stdin: Annotated[
        bool,
        typer.Option("--no-stdin", help="Do not read stdin, for example inside a `read` loop."),
    ] = False,
    detach: Annotated[
        bool,
        typer.Option("--detach", "-d", help="Leave the command running, and print the run's id."),
    ] = False,
    then: Annotated[
        Then | None,
        typer.Option(metavar="stop", help="With --detach: stop the cluster when the run ends."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run a command on many nodes at once.

    Example: hive cluster run -w @sandbox -- nvidia-smi -L
    """
    if then and not detach:
        raise InputError("--then is for a detached run.", remedy="Add --detach.")
    if gather and (detach or as_json):
        raise InputError(f"--gather cannot be combined with --{'detach' if detach else 'json'}.")
    program = cli.program_from(words, env=env, cwd=cwd, setup=setup)
    limit = None if timeout is None else core.parse_duration(timeout)
    targets = core.select(on, exclude=exclude)
    _warn_of_background(program)
    if then:
        _confirm_autostop(targets, yes=yes)
    if detach:
        raise typer.Exit(_detach(targets, program, distributed, limit, fanout, then, as_json))
    if no_stdin:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with _group_output() if gather else nullcontext() as on_output:
        result = cli.run_attached(
            targets,
            program,
            distributed=distributed,
            timeout=limit,
            fanout=fanout,
            as_json=as_json,
            on_output=on_output,
        )
    raise typer.Exit(result.exit_code)


def hostfile(
    on: On = None,
    exclude: Except = None,
    slots: Annotated[
        int | None,
        typer.Option(
            metavar="COUNT", min=1, help="The slots of each node. By default its number of GPUs."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a hostfile for MPI, Horovod or DeepSpeed.

    Example: hive cluster hostfile -w @train > hostfile
    """
    from hive.cluster.shell.hostfile import as_text, hosts_of

    targets = core.select(on, exclude=exclude)
    with cli.progress("Counting GPUs"):
        hosts = hosts_of(targets, slots)
    if as_json:
        cli.print_json([host._asdict() for host in hosts])
    else:
        cli.print_line(as_text(hosts).rstrip())


def _warn_of_background(program: Program) -> None:
    if isinstance(program.command, str) and re.search(r"(?<![&\\])&\s*$", program.command):
        cli.warn("What `&` leaves in the background ends with the run. Use --detach in its place.")


def _confirm_autostop(targets: Sequence[Target], *, yes: bool) -> None:
    from hive.cluster.autostop import check_stop_after

    for warning in check_stop_after(targets, terminate_spot=yes):
        cli.warn(warning)
    clusters = {target.node.cluster for target in targets}
    nodes = [node for node in core.load_inventory() if node.cluster in clusters]
    cli.confirm_claims(nodes, "Stop these nodes when the run ends?", yes=yes, keeps_files=True)


def _detach(
    targets: Sequence[Target],
    program: Program,
    distributed: bool,
    timeout: timedelta | None,
    fanout: int,
    then: Then | None,
    as_json: bool,
) -> int:
    from hive.cluster.shell import detached

    with cli.progress("Starting"):
        started, failed = core.block(
            detached.start(
                targets, program, distributed=distributed, timeout=timeout, fanout=fanout
            )
        )
        stopping = _stop_after(started.id, started.targets) if then else []
    errors = {result.target: result.error for result in failed}
    if as_json:
        ranks = [
            {"node": t.node.name, "rank": t.rank, "error": errors.get(t)} for t in started.targets
        ]
        cli.print_json({"id": started.id, "ranks": ranks, "then_stops": stopping})
    else:
        cli.print_line(started.id)
        where = core.fold_names(t.node.name for t in started.targets if t not in errors)
        cli.note(f"Started on {where or 'no node'}. See `hive cluster logs -f {started.id}`.")
        for name in stopping:
            cli.note(f"{name} will stop when it ends.")
    return max((result.exit_code for result in failed), default=0)


def _stop_after(run_id: str, ranks: Sequence[Target]) -> list[str]:
    from hive.cluster.autostop import stop_after

    try:
        return list(stop_after(ranks))
    except HiveError as error:
        raise HiveError(
            f"run:{run_id} has started, but its cluster may not stop after it. {error.message}",
            remedy=f"Run `hive cluster stop` when it has ended, or `hive cluster kill {run_id}`.",
        ) from error


@contextmanager
def _group_output() -> Iterator[Callable[[Target, str, bytes], None]]:
    """Yield a function that collects output, and print the output in groups at the end.

    Long output is buffered on disk.
    """
    spools: dict[str, dict[Target, IO[bytes]]] = {"stdout": {}, "stderr": {}}

    def collect(target: Target, stream: str, chunk: bytes) -> None:
        if target not in spools[stream]:
            spools[stream][target] = files.enter_context(_spool())
        spools[stream][target].write(chunk)

    with ExitStack() as files:
        yield collect
        for stream, outputs in spools.items():
            for names, output in _group_identical(outputs):
                _print_prefixed(
                    output, f"{core.fold_names(names)}: ".encode(), getattr(sys, stream).buffer
                )


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


def _group_identical(outputs: dict[Target, IO[bytes]]) -> list[tuple[list[str], IO[bytes]]]:
    groups: dict[bytes, tuple[list[str], IO[bytes]]] = {}
    for target in sorted(outputs, key=lambda target: target.rank or 0):
        digest = hashlib.sha256()
        for chunk in _chunks(outputs[target]):
            digest.update(chunk)
        groups.setdefault(digest.digest(), ([], outputs[target]))[0].append(target.node.name)
    return list(groups.values())


def _print_prefixed(output: IO[bytes], prefix: bytes, screen: IO[bytes]) -> None:
    before = prefix
    for chunk in _chunks(output):
        screen.write(before + chunk.removesuffix(b"\n").replace(b"\n", b"\n" + prefix))
        before = b"\n" + prefix if chunk.endswith(b"\n") else b""
    screen.write(b"\n")
    screen.flush()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_CHUNK_BYTES), b"")
