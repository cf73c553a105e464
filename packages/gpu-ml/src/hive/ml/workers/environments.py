"""Finds a Python on each node that has what the client has, or says how the nearest differs."""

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
    """One Python of one node."""

    command: str
    """The shell words that start it."""
    path: str
    differences: Mapping[str, str | None]
    """Its versions, where they are not the client's."""
    has_cupy: bool


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """What a node offers to workers."""

    target: Target
    host: str
    """Where the other nodes reach it."""
    free_port: int
    environment: Environment | None
    """The one nearest to the client's."""

    @property
    def name(self) -> str:
        return self.target.node.name

    @property
    def matches(self) -> bool:
        return bool(self.environment and not self.environment.differences)

    @property
    def has_cupy(self) -> bool:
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
    """Each site has a matching environment. `program` gives the setup, folder and variables."""
    infos = await _inspect_nodes(connections, nodes, program, python)
    lacking = [s for s in infos if not s.matches or (s.name in with_cuda and not s.has_cupy)]
    if install and lacking:
        targets = [info.target for info in lacking]
        await installer.install(connections, targets, program, python=python, with_cuda=with_cuda)
        infos = await _inspect_nodes(connections, nodes, program, python)
    if unfit := [info for info in infos if not info.matches]:
        raise _mismatch_error(unfit)
    if idle := [info.name for info in infos if info.name in with_cuda and not info.has_cupy]:
        log.warning(
            "%s has GPUs but no CuPy, so its workers compute on the CPU. Add --install "
            "(install=True), or install cupy-cuda12x or cupy-cuda13x there.",
            fold_names(idle),
        )
    return infos


async def _inspect_nodes(
    connections: Connections, nodes: Sequence[Target], program: Program, python: str | None
) -> list[NodeInfo]:
    """A distributed run, since core then works out where the nodes reach each other."""
    usual = ["python", "python3", shlex.quote(sys.executable)]
    candidates = [*([quote_path(python)] if python else usual), installer.installed_python()]
    lines = [
        "script=$(cat)",
        *(f'{words} -P -c "$script" {at} 2>/dev/null' for at, words in enumerate(candidates)),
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
    ours = versions.installed_versions()
    return [
        _parse_node_info(node, rank, candidates, ours)
        for node, rank in zip(nodes, result, strict=True)
    ]


def _parse_node_info(
    node: Target, rank: RankResult, candidates: Sequence[str], ours: Mapping[str, str | None]
) -> NodeInfo:
    lines = rank.stdout.decode(errors="replace").splitlines()
    found = [
        Environment(
            command=candidates[facts["candidate"]],
            path=facts["path"],
            differences={k: v for k, v in facts["versions"].items() if v != ours[k]},
            has_cupy=facts["cupy"],
        )
        for facts in map(json.loads, _marked_lines(versions.MARKER, lines))
    ]
    nearest = min(found, key=lambda each: (len(each.differences), not each.has_cupy), default=None)
    (peers,) = map(json.loads, _marked_lines(_PEERS_MARKER, lines))
    host, _, port = peers["cluster"]["worker"][peers["task"]["index"]].rpartition(":")
    return NodeInfo(target=node, host=host.strip("[]"), free_port=int(port), environment=nearest)


def _marked_lines(mark: str, lines: Sequence[str]) -> list[str]:
    """A setup line may print anything, so what is ours has a mark."""
    return [line.partition(mark)[2] for line in lines if mark in line]


def _mismatch_error(unfit: Sequence[NodeInfo]) -> HiveError:
    first, ours = unfit[0].environment, versions.installed_versions()
    names = fold_names([info.name for info in unfit if info.environment == first])
    remedy = "Add --install (install=True) to build a matching environment there"
    other = "name another with --python or --setup."
    if not first:
        message = f"{names}: no Python 3.11 or later was found."
        return HiveError(message, remedy=f"{remedy}, or {other}")
    faults = [
        _describe_difference(name, theirs, ours[name]) for name, theirs in first.differences.items()
    ]
    if first.differences.keys() <= set(versions.PACKAGES):
        pins = " ".join(f"{name}=={ours[name]}" for name in first.differences)
        other = f"run `{shlex.quote(first.path)} -m pip install {pins}` there."
    return HiveError(
        f"{names}: {first.path} has {', '.join(faults)}.", remedy=f"{remedy}, or {other}"
    )


def _describe_difference(name: str, theirs: str | None, ours: str | None) -> str:
    if theirs is None:
        return f"no {name}"
    return (
        f"other code of {name}"
        if name == versions.DISTRIBUTION
        else f"{name} {theirs} (here {ours})"
    )
