"""Finds a Python on each node that matches the client's, or reports how the closest differs."""

import inspect
import json
import logging
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from hive.core import (
    Connections,
    HiveError,
    Program,
    RankResult,
    Run,
    Target,
    fold_names,
    quote_path,
)
from hive.ml.workers import installer, versions

TIMEOUT = timedelta(minutes=2)
_PEERS_MARKER = "hive-ml-peers "

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class Environment:
    """One Python interpreter on one node."""

    command: str
    """The shell words that start it."""
    path: str
    differences: Mapping[str, str | None]
    """The versions in which it differs from the client."""
    has_cupy: bool


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """A node's address, free port and Python environment."""

    target: Target
    host: str
    """The address at which the other nodes reach it."""
    free_port: int
    environment: Environment | None
    """The environment that is closest to the client's, or None if it has no Python."""

    @property
    def name(self) -> str:
        """The name of the node."""
        return self.target.node.name

    @property
    def matches(self) -> bool:
        """Whether the node has an environment with the same versions as the client."""
        return bool(self.environment and not self.environment.differences)

    @property
    def has_cupy(self) -> bool:
        """Whether that environment has CuPy."""
        return bool(self.environment and self.environment.has_cupy)


async def prepare_nodes(
    connections: Connections,
    nodes: Sequence[Target],
    program: Program,
    *,
    python: str | None,
    install: bool,
    with_cuda: Collection[str],
) -> list[NodeInfo]:
    """Check that each node has a matching environment, installing one if `install` is true.

    `program` supplies the setup line, folder and variables. `with_cuda` names the nodes that should
    have CuPy.
    """
    infos = await _inspect_nodes(connections, nodes, program, python)
    lacking = [
        info for info in infos if not info.matches or (info.name in with_cuda and not info.has_cupy)
    ]
    if install and lacking:
        targets = [info.target for info in lacking]
        await installer.install(connections, targets, program, python=python, with_cuda=with_cuda)
        infos = await _inspect_nodes(connections, nodes, program, python)
    if mismatched := [info for info in infos if not info.matches]:
        raise _mismatch_error(mismatched)
    if without_cupy := [
        info.name for info in infos if info.name in with_cuda and not info.has_cupy
    ]:
        log.warning(
            "%s has GPUs but no CuPy, so its workers compute on the CPU. Add --install "
            "(install=True), or install cupy-cuda12x or cupy-cuda13x there.",
            fold_names(without_cupy),
        )
    return infos


async def _inspect_nodes(
    connections: Connections, nodes: Sequence[Target], program: Program, python: str | None
) -> list[NodeInfo]:
    """Inspect each node. The run is distributed so that core works out the nodes' addresses."""
    usual = ["python", "python3", shlex.quote(sys.executable)]
    candidates = [*([quote_path(python)] if python else usual), installer.installed_python()]
    lines = [
        "script=$(cat)",
        *(f'{words} -P -c "$script" {i} 2>/dev/null' for i, words in enumerate(candidates)),
        f'echo "{_PEERS_MARKER}$TF_CONFIG"',
    ]
    run = await Run.start(
        connections,
        nodes,
        replace(program, command="\n".join(lines)),
        distributed=True,
        timeout=TIMEOUT,
        stdin=inspect.getsource(versions).encode(),
    )
    result = await run.wait()
    if result.exit_code:
        raise installer.run_error("Cannot look for Python", result)
    client_versions = versions.installed_versions()
    return [
        _parse_node_info(node, rank, candidates, client_versions)
        for node, rank in zip(nodes, result, strict=True)
    ]


def _parse_node_info(
    node: Target,
    rank: RankResult,
    candidates: Sequence[str],
    client_versions: Mapping[str, str | None],
) -> NodeInfo:
    lines = rank.stdout.decode(errors="replace").splitlines()
    environments = [
        Environment(
            command=candidates[facts["candidate"]],
            path=facts["path"],
            differences={k: v for k, v in facts["versions"].items() if v != client_versions[k]},
            has_cupy=facts["cupy"],
        )
        for facts in map(json.loads, _marked_lines(versions.MARKER, lines))
    ]
    nearest = min(
        environments,
        key=lambda candidate: (len(candidate.differences), not candidate.has_cupy),
        default=None,
    )
    (peers,) = map(json.loads, _marked_lines(_PEERS_MARKER, lines))
    host, _, port = peers["cluster"]["worker"][peers["task"]["index"]].rpartition(":")
    return NodeInfo(target=node, host=host.strip("[]"), free_port=int(port), environment=nearest)


def _marked_lines(mark: str, lines: Sequence[str]) -> list[str]:
    """Return the text after `mark` in each line that has it, as a setup line may print anything."""
    return [line.partition(mark)[2] for line in lines if mark in line]


def _mismatch_error(mismatched: Sequence[NodeInfo]) -> HiveError:
    first, client_versions = mismatched[0].environment, versions.installed_versions()
    names = fold_names([info.name for info in mismatched if info.environment == first])
    remedy = "Add --install (install=True) to build a matching environment there"
    other = "name another with --python or --setup."
    if not first:
        message = f"{names}: no Python 3.11 or later was found."
        return HiveError(message, remedy=f"{remedy}, or {other}")
    differences = [
        _describe_difference(name, version, client_versions[name])
        for name, version in first.differences.items()
    ]
    if first.differences.keys() <= set(versions.PACKAGES):
        pins = " ".join(f"{name}=={client_versions[name]}" for name in first.differences)
        other = f"run `{shlex.quote(first.path)} -m pip install {pins}` there."
    return HiveError(
        f"{names}: {first.path} has {', '.join(differences)}.", remedy=f"{remedy}, or {other}"
    )


def _describe_difference(name: str, node_version: str | None, client_version: str | None) -> str:
    if node_version is None:
        return f"no {name}"
    return (
        f"other code of {name}"
        if name == versions.DISTRIBUTION
        else f"{name} {node_version} (here {client_version})"
    )
