"""A spec's `files` and `setup`, applied once to each node."""

import asyncio
import hashlib
import json
import logging
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from hive.cluster.readiness import on_each, raise_failures
from hive.cluster.spec import Spec
from hive.core import (
    Connection,
    HiveError,
    InputError,
    Node,
    cache_dir,
    fold_names,
    list_project,
    replacing,
)

_FOLDER = '"$HOME"/.local/state/hive/setup'
_LOG_KEPT = 1024**2

log = logging.getLogger("hive")


def check_files(spec: Spec) -> None:
    for source in spec.files.values():
        if not Path(source).exists():
            raise InputError(
                f"{source}, in the `files` of {spec.name}, does not exist.",
                remedy="Each line there is `PATH_ON_NODES: PATH_HERE`.",
            )


def provision(spec: Spec, nodes: Sequence[Node], report: Callable[[str], None]) -> None:
    """A node records which steps it has had, so a killed `up` or a changed spec is made good."""
    if not spec.files and not spec.setup:
        return
    steps = hashlib.sha256(json.dumps([sorted(spec.files), spec.setup]).encode()).hexdigest()
    busy: list[str] = []
    listings: dict[str, asyncio.Task[tuple[str, ...] | None]] = {}

    async def apply(connection: Connection) -> None:
        node = connection.node
        done = f"{_FOLDER}/{shlex.quote(f'{node.id}-{steps[:16]}')}"
        if (await connection.run(f"test -e {done}")).exit_code:
            busy.append(node.name)
            report(f"{fold_names(sorted(busy))}: setting up")
            for destination, source in spec.files.items():
                if source not in listings:
                    listings[source] = asyncio.create_task(asyncio.to_thread(_files_in, source))
                await connection.put(Path(source), destination, only=await listings[source])
            await _set_up(connection, spec.setup, done)

    raise_failures("The setup failed", on_each(nodes, apply))


def _files_in(source: str) -> tuple[str, ...] | None:
    """List what is copied of a folder, and say what is not. A file is copied as it is."""
    if not Path(source).is_dir():
        return None
    project = list_project(Path(source))
    if project.left_out_notice:
        log.warning(
            "%s: %s To copy one, give it a line of its own under `files`.",
            project.root,
            project.left_out_notice,
        )
    return project.files


async def _set_up(connection: Connection, steps: Sequence[str], done: str) -> None:
    """The lock makes a second `up` wait for the first, and then find the steps done."""
    script = shlex.quote("\n".join(["set -e", *steps]))
    result = await connection.run(
        f"mkdir -p {_FOLDER} && log={done}.log && exec 9>>{done}.lock || exit\n"
        "! command -v flock >/dev/null || flock 9\n"
        f"[ ! -e {done} ] || exit 0\n"
        f'"$(command -v bash || echo sh)" -c {script} >"$log" 2>&1 9>&- && exec touch {done}\n'
        f'status=$?; tail -c {_LOG_KEPT} "$log"; exit $status'
    )
    if result.exit_code:
        raise _failure(connection.node, result.exit_code, result.stdout + result.stderr)


def _failure(node: Node, status: int, output: bytes) -> HiveError:
    """The output is kept here, since a new node is about to be rolled back."""
    path = cache_dir() / "setup" / f"{node.name}.log"
    with replacing(path, private=True, durable=False) as draft:
        draft.write_bytes(output)
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2][-200:]
    return HiveError(
        f"Status {status}: {last_line or 'no output'}", remedy=f"Its output is in {path}."
    )
