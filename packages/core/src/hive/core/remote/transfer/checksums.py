"""Compares local and remote files by content, when their sizes and times are inconclusive."""

import asyncio
import hashlib
import io
import os
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from hive.core.remote import shell
from hive.core.remote.transfer.commands import CommandRunner
from hive.core.remote.transfer.entries import name_list
from hive.core.remote.transfer.history import FilePair

_CHUNK_BYTES = 1024**2
_NAMES_PER_COMMAND = 50_000
_PRELUDE = """cd {root} || exit
if command -v sha256sum >/dev/null; then set -- sha256sum; else set -- shasum -a 256; fi
"""
_LINE = re.compile(rb"(\\?)([0-9a-f]{64}) [ *]\./(.*)", re.DOTALL)
_ESCAPES = {b"n": b"\n", b"r": b"\r"}


def local_digest(
    path: str | Path, *, size: int | None = None, stop: threading.Event | None = None
) -> str | None:
    """Return the SHA-256 of a file or of its first `size` bytes, or None if it cannot be read."""
    digest, remaining = hashlib.sha256(), size
    try:
        with io.FileIO(path) as file:
            while chunk := file.read(
                _CHUNK_BYTES if remaining is None else min(remaining, _CHUNK_BYTES)
            ):
                if stop and stop.is_set():
                    return None
                digest.update(chunk)
                remaining = None if remaining is None else remaining - len(chunk)
    except OSError:
        return None
    return digest.hexdigest()


async def remote_digests(
    connection: CommandRunner, root: str, names: Sequence[str]
) -> dict[str, str]:
    """Return the SHA-256 of each of these files in `root` that the node can read."""
    script = _PRELUDE.format(root=shell.quote_path(root)) + 'xargs -0 "$@" 2>/dev/null'
    digests = {}
    for start in range(0, len(names), _NAMES_PER_COMMAND):
        batch = name_list(names[start : start + _NAMES_PER_COMMAND])
        for line in (await connection.run(script, stdin=batch)).stdout.split(b"\n"):
            if match := _LINE.fullmatch(line):
                is_escaped, digest, name = match.groups()
                if is_escaped:
                    name = re.sub(rb"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[1]), name)
                digests[os.fsdecode(name)] = digest.decode()
    return digests


async def remote_start_digests(
    connection: CommandRunner, root: str, sizes: Mapping[str, int]
) -> dict[str, str]:
    """Return the SHA-256 of each file's first `sizes[name]` bytes. This is slow for many files."""
    if not sizes:
        return {}
    script = _PRELUDE.format(root=shell.quote_path(root)) + "".join(
        f'head -c {size} {shlex.quote(f"./{name}")} 2>/dev/null | "$@"\n'
        for name, size in sizes.items()
    )
    lines = (await connection.run(script)).stdout.decode(errors="replace").splitlines()
    return {name: line[:64] for name, line in zip(sizes, lines, strict=False)}


async def equal_files(
    connection: CommandRunner, root: str, pairs: Mapping[str, FilePair]
) -> dict[str, str]:
    """Hash both sides concurrently, and return the digest of each pair that is equal."""
    if not pairs:
        return {}
    stop = threading.Event()

    def hash_local_files() -> dict[str, str | None]:
        unfinished = (item for item in pairs.items() if not stop.is_set())
        return {name: local_digest(pair.local_path, stop=stop) for name, pair in unfinished}

    try:
        local, remote = await asyncio.gather(
            asyncio.to_thread(hash_local_files), remote_digests(connection, root, list(pairs))
        )
    finally:
        stop.set()
    return {name: digest for name, digest in remote.items() if local.get(name) == digest}
