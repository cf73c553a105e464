"""Puts stand-ins for the GPU vendors' tools in a node's bin folder."""

import shlex
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

import psutil

from hive.cluster.providers.local.environment import MARKER
from hive.core import atomic_write


def new_uuids(count: int) -> list[str]:
    return [f"GPU-{uuid.uuid4()}" for _ in range(count)]


def install_gpu_tools(folder: Path, uuids: Sequence[str], *, node: str = "") -> None:
    """Write the tools to `folder`. `node` is the value of the marker in the node's processes."""
    # Without `site` and hive's own packages, it starts in a few hundredths of a second.
    search_path = [str(Path(__file__).parent), str(Path(psutil.__file__).parents[1])]
    code = (
        f"import sys; sys.path += {search_path!a}; import nvidia_smi; "
        f"sys.exit(nvidia_smi.main(sys.argv[1:], {list(uuids)!a}, {MARKER!a}, {node!a}))"
    )
    python = shlex.join([sys.executable, "-I", "-S", "-c", code])
    write_script(folder / "nvidia-smi", f'exec {python} "$@"')
    for tool in ("rocm-smi", "amd-smi"):
        write_script(folder / tool, "exit 0")


def write_script(path: Path, line: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(f"#!/bin/sh\n{line}\n", encoding="utf-8", errors="surrogateescape")
        draft.chmod(0o755)
