"""Builds the client's environment on nodes, copying hive's own code because no index has it."""

import asyncio
import hashlib
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from hive.core import Connections, HiveError, Program, RankResult, Run, RunResult, Target
from hive.ml.workers import versions

FOLDER = ".cache/hive/ml"
"""The folder for installed environments, relative to a node's home folder."""


def installed_python() -> str:
    """Return the shell words that start the Python that `install` builds."""
    code, venv = _code_folder(), _venv_folder()
    return f'env PYTHONPATH="$HOME/{code}:${{PYTHONPATH-}}" "$HOME/{venv}/bin/python"'


async def install(
    connections: Connections,
    nodes: Sequence[Target],
    program: Program,
    *,
    python: str | None,
    with_cuda: Collection[str],
) -> None:
    """Build an environment with the client's versions on each node, and copy hive's code there."""
    values = {
        "venv": _venv_folder(),
        "version": versions.installed_versions()["Python"] or "",
        "given": python or "",
        "pins": " ".join(pinned_requirements()),
        "with_cuda": " ".join(with_cuda),
    }
    script = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    script += Path(__file__).with_name("install.sh").read_text()
    run = await Run.start(connections, nodes, replace(program, command=script))
    result = await run.wait()
    if result.exit_code:
        raise run_error("Cannot install", result)
    await asyncio.gather(*(_copy_code(connections, node) for node in nodes))


def pinned_requirements() -> list[str]:
    """Return hive's requirements, each pinned to the version that the client has."""
    lines = [
        *(metadata.requires("hivectl-core") or ()),
        *(metadata.requires(versions.DISTRIBUTION) or ()),
    ]
    needed = {re.split(r"[^\w.-]", line)[0] for line in lines if "extra ==" not in line}
    names = sorted((needed | set(versions.PACKAGES)) - {"hivectl-core"})
    return [f"{name}=={metadata.version(name)}" for name in names]


def run_error(what: str, result: RunResult) -> HiveError:
    """Return an error that names the node on which a run failed, and the reason."""
    rank = next(rank for rank in result if rank.exit_code == result.exit_code)
    return HiveError(f"{what} on {rank.target.node.name}: {exit_reason(rank, rank.stderr)}")


def exit_reason(rank: RankResult, stderr: bytes) -> str:
    """Return why a rank ended: its error and the last line of its stderr, or its exit status."""
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
    return " ".join(filter(None, [rank.error, last_line])) or f"exit status {rank.exit_code}"


async def _copy_code(connections: Connections, node: Target) -> None:
    connection = await connections.to(node.node, login=node.login)
    for package in ("core", "ml"):
        folder = versions.folder_of(f"hive.{package}")
        assert folder
        files = versions.source_files(folder)
        await connection.put(folder, f"{_code_folder()}/hive/{package}", only=files)


def _venv_folder() -> str:
    wanted = " ".join([versions.installed_versions()["Python"] or "", *pinned_requirements()])
    return f"{FOLDER}/venv-{hashlib.sha256(wanted.encode()).hexdigest()[:12]}"


def _code_folder() -> str:
    """Return the folder for hive's code.

    It is separate from the environment, so that new code needs only a copy and not an installation.
    """
    return f"{FOLDER}/code-{versions.installed_versions()[versions.DISTRIBUTION]}"
