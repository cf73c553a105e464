"""Applies a spec's `files` and `setup`: the files are kept up to date, and the setup runs once."""

import hashlib
import json
import logging
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hive.cluster.file_sync import Outcome, SpecFiles
from hive.cluster.remote import on_each, raise_failures
from hive.cluster.spec import Spec
from hive.core import (
    Connection,
    HiveError,
    InputError,
    Node,
    atomic_write,
    cache_dir,
    fold_names,
    plural,
)

_FOLDER = '"$HOME"/.local/state/hive/setup'
_LOG_KEPT = 1024**2
_PATHS_NAMED = 20

log = logging.getLogger("hive")


def check_files(spec: Spec) -> None:
    for source in spec.files.values():
        if not Path(source).exists():
            raise InputError(
                f"{source}, in the `files` of {spec.name}, does not exist.",
                remedy="Each line there is `PATH_ON_NODES: PATH_HERE`.",
            )


def provision(spec: Spec, nodes: Sequence[Node], report: Callable[[str], None]) -> list[Node]:
    """Copy the files and run the setup. Return the nodes that got any file.

    A node records which steps it has had, so a killed `up` or a changed spec is made good.
    """
    if not spec.files and not spec.setup:
        return []
    steps = hashlib.sha256(json.dumps([sorted(spec.files), spec.setup]).encode()).hexdigest()
    busy: list[str] = []
    files = SpecFiles(spec.files)
    outcomes: dict[str, Outcome] = {}

    async def apply(connection: Connection) -> None:
        node = connection.node
        prefix = f"{_FOLDER}/{shlex.quote(node.id)}"
        done = f"{prefix}-{steps[:16]}"
        marks = (await connection.run(f"ls -d {prefix}-* 2>/dev/null")).stdout.splitlines()
        sets_up = not any(mark.endswith(steps[:16].encode()) for mark in marks)
        if sets_up:
            busy.append(node.name)
            report(f"{fold_names(sorted(busy))}: setting up")
        if spec.files:
            outcomes[node.name] = await files.update(
                connection, f"{prefix}.files.json", was_set_up=bool(marks), sets_up=sets_up
            )
        if sets_up:
            await _set_up(connection, spec.setup, done)

    failures = on_each(nodes, apply)
    _warn_of(
        {name: outcome.kept for name, outcome in outcomes.items()},
        "%s: %s not updated, so as to keep what was changed there: %s. "
        "`hive cluster put` replaces a file all the same.",
    )
    _warn_of(
        {name: outcome.left_behind for name, outcome in outcomes.items()},
        "%s: %s no longer in `files`, and not deleted there: %s.",
    )
    raise_failures("The setup failed", failures)
    return [node for node in nodes if node.name in outcomes and outcomes[node.name].copied]


def _warn_of(paths_by_node: Mapping[str, Sequence[str]], message: str) -> None:
    """Log `message` with the nodes, the count and the paths, once for nodes with equal paths."""
    nodes = defaultdict(list)
    for name, paths in sorted(paths_by_node.items()):
        if paths:
            nodes[tuple(paths)].append(name)
    for paths, names in nodes.items():
        named = ", ".join(posixpath.join("~", path) for path in paths[:_PATHS_NAMED])
        more = f" and {len(paths) - _PATHS_NAMED:,} more" if paths[_PATHS_NAMED:] else ""
        log.warning(message, fold_names(names), plural(len(paths), "file"), named + more)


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
    with atomic_write(path, private=True, durable=False) as draft:
        draft.write_bytes(output)
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2][-200:]
    return HiveError(
        f"Status {status}: {last_line or 'no output'}", remedy=f"Its output is in {path}."
    )
