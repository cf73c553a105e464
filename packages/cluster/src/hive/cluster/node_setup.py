"""Applies a spec's `files` and `setup`: the files are kept up to date, and the setup runs once."""

import hashlib
import json
import logging
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hive.cluster.file_sync import FileSync, SyncResult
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
_MAX_LOG_BYTES = 1024**2
_MAX_PATHS_SHOWN = 20

log = logging.getLogger("hive")


def check_files(spec: Spec) -> None:
    """Raise InputError if a source in the spec's `files` does not exist."""
    for source in spec.files.values():
        if not Path(source).exists():
            raise InputError(
                f"{source}, in the `files` of {spec.name}, does not exist.",
                remedy="Each line there is `PATH_ON_NODES: PATH_HERE`.",
            )


def provision(spec: Spec, nodes: Sequence[Node], report: Callable[[str], None]) -> list[Node]:
    """Copy the files, run the setup, and return the nodes that received any file.

    Each node records which setup it has had, so the next `up` finishes what a killed one left, and
    applies a changed spec.
    """
    if not spec.files and not spec.setup:
        return []
    digest = hashlib.sha256(json.dumps([sorted(spec.files), spec.setup]).encode()).hexdigest()
    setting_up: list[str] = []
    files = FileSync(spec.files)
    outcomes: dict[str, SyncResult] = {}

    async def apply(connection: Connection) -> None:
        node = connection.node
        prefix = f"{_FOLDER}/{shlex.quote(node.id)}"
        marker = f"{prefix}-{digest[:16]}"
        markers = (await connection.run(f"ls -d {prefix}-* 2>/dev/null")).stdout.splitlines()
        sets_up = not any(line.endswith(digest[:16].encode()) for line in markers)
        if sets_up:
            setting_up.append(node.name)
            report(f"{fold_names(sorted(setting_up))}: setting up")
        if spec.files:
            outcomes[node.name] = await files.update(
                connection, f"{prefix}.files.json", was_set_up=bool(markers), sets_up=sets_up
            )
        if sets_up:
            await _set_up(connection, spec.setup, marker)

    failures = on_each(nodes, apply)
    _warn_about_paths(
        {name: outcome.kept for name, outcome in outcomes.items()},
        "%s: %s not updated, so as to keep what was changed there: %s. "
        "`hive cluster put` replaces a file all the same.",
    )
    _warn_about_paths(
        {name: outcome.left_behind for name, outcome in outcomes.items()},
        "%s: %s no longer in `files`, and not deleted there: %s.",
    )
    raise_failures("The setup failed", failures)
    return [node for node in nodes if node.name in outcomes and outcomes[node.name].copied]


def _warn_about_paths(paths_by_node: Mapping[str, Sequence[str]], message: str) -> None:
    """Log `message` with the nodes, the count and the paths, once for nodes with equal paths."""
    nodes = defaultdict(list)
    for name, paths in sorted(paths_by_node.items()):
        if paths:
            nodes[tuple(paths)].append(name)
    for paths, names in nodes.items():
        listed = ", ".join(posixpath.join("~", path) for path in paths[:_MAX_PATHS_SHOWN])
        more = f" and {len(paths) - _MAX_PATHS_SHOWN:,} more" if paths[_MAX_PATHS_SHOWN:] else ""
        log.warning(message, fold_names(names), plural(len(paths), "file"), listed + more)


async def _set_up(connection: Connection, steps: Sequence[str], marker: str) -> None:
    """Run the setup once. A lock makes a second `up` wait, and then find the setup done."""
    script = shlex.quote("\n".join(["set -e", *steps]))
    result = await connection.run(
        f"mkdir -p {_FOLDER} && log={marker}.log && exec 9>>{marker}.lock || exit\n"
        "! command -v flock >/dev/null || flock 9\n"
        f"[ ! -e {marker} ] || exit 0\n"
        f'"$(command -v bash || echo sh)" -c {script} >"$log" 2>&1 9>&- && exec touch {marker}\n'
        f'status=$?; tail -c {_MAX_LOG_BYTES} "$log"; exit $status'
    )
    if result.exit_code:
        raise _setup_error(connection.node, result.exit_code, result.stdout + result.stderr)


def _setup_error(node: Node, status: int, output: bytes) -> HiveError:
    """Save the setup's output locally, since a new node is rolled back, and return the error."""
    path = cache_dir() / "setup" / f"{node.name}.log"
    with atomic_write(path, private=True, durable=False) as draft:
        draft.write_bytes(output)
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2][-200:]
    return HiveError(
        f"Status {status}: {last_line or 'no output'}", remedy=f"Its output is in {path}."
    )
