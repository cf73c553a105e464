"""Shows equal output once, under the names of all the nodes that printed it."""

from __future__ import annotations

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING

from hive import core

if TYPE_CHECKING:
    from hive.core import Target

_IN_MEMORY_BYTES = 64 * 1024
_CHUNK_BYTES = 256 * 1024


@contextmanager
def grouped() -> Iterator[Callable[[Target, str, bytes], None]]:
    """Takes output during the block and shows it at the end. Long output waits on disk."""
    spools: dict[str, dict[Target, IO[bytes]]] = {"stdout": {}, "stderr": {}}

    def keep(target: Target, stream: str, chunk: bytes) -> None:
        if target not in spools[stream]:
            spools[stream][target] = files.enter_context(_spool())
        spools[stream][target].write(chunk)

    with ExitStack() as files:
        yield keep
        for stream, outputs in spools.items():
            for names, output in _groups(outputs):
                _show(output, f"{core.fold_names(names)}: ".encode(), getattr(sys, stream).buffer)


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


def _groups(outputs: dict[Target, IO[bytes]]) -> list[tuple[list[str], IO[bytes]]]:
    groups: dict[bytes, tuple[list[str], IO[bytes]]] = {}
    for target in sorted(outputs, key=lambda target: target.rank or 0):
        digest = hashlib.sha256()
        for chunk in _chunks(outputs[target]):
            digest.update(chunk)
        groups.setdefault(digest.digest(), ([], outputs[target]))[0].append(target.node.name)
    return list(groups.values())


def _show(output: IO[bytes], prefix: bytes, screen: IO[bytes]) -> None:
    before = prefix
    for chunk in _chunks(output):
        screen.write(before + chunk.removesuffix(b"\n").replace(b"\n", b"\n" + prefix))
        before = b"\n" + prefix if chunk.endswith(b"\n") else b""
    screen.write(b"\n")
    screen.flush()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_CHUNK_BYTES), b"")
