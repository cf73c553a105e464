"""Copies files and trees as one tar stream, which costs one round trip however many there are."""

from __future__ import annotations

import asyncio
import os
import shlex
import shutil
import socket
import tarfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, cast

from hive.core.errors import HiveError, InputError
from hive.core.files import replacing
from hive.core.remote.process import Process
from hive.core.remote.shell import quote_path

if TYPE_CHECKING:
    from hive.core.remote.connection import Connection

_CHUNK_BYTES = 256 * 1024

# A file arrives beside its place and is then moved in, so that a broken copy replaces nothing.
_RECEIVE_FILE = """
[ ! -d "$path" ] || { echo "$path is a folder" >&2; exit 1; }
mkdir -p "${path%/*}/" && draft=$(mktemp -d "${path%/*}/.hive-XXXXXX") || exit
tar -xpof - -C "$draft" && mv -f "$draft/file" "$path"
status=$?
rm -rf "$draft"
exit $status
"""
_RECEIVE_TREE = 'mkdir -p "$path" && exec tar -xpof - -C "$path"'
_SEND = """
[ -e "$path" ] || { echo "$path does not exist" >&2; exit 1; }
export COPYFILE_DISABLE=1
if [ -d "$path" ]; then exec tar -cf - -C "$path" .; fi
exec tar -chf - -C "${path%/*}/" "./${path##*/}"
"""


async def put(connection: Connection, local: Path, remote: str) -> None:
    receive = _receiver_for(local)
    failure = f"Cannot copy {local} to {connection.node.name}"
    async with connection.stream(f"path={quote_path(remote)}\n{receive}", stdin=True) as process:
        sending = asyncio.create_task(_send(process, local, failure))
        try:
            complaint = await _complaint(process)
        except BaseException:
            sending.cancel()
            raise
        finally:
            await asyncio.wait([sending])
    sending.result()
    if process.exit_code:
        raise HiveError(f"{failure}: {complaint}")


def _receiver_for(local: Path) -> str:
    if not local.exists():
        raise InputError(f"Cannot copy {local}: it does not exist.")
    return _RECEIVE_TREE if local.is_dir() else _RECEIVE_FILE


async def _send(process: Process, local: Path, failure: str) -> None:
    try:
        async with _in_thread(lambda file: _pack(local, file), failure) as pipe:
            loop = asyncio.get_running_loop()
            while (chunk := await loop.sock_recv(pipe, _CHUNK_BYTES)) and process.exit_code is None:
                if not await process.write(chunk):
                    break
    finally:
        process.close_stdin()


async def get(connection: Connection, remote: str, local: Path) -> None:
    failure = f"Cannot copy from {connection.node.name}"
    async with (
        connection.stream(f"path={quote_path(remote)}\n{_SEND}") as process,
        _in_thread(lambda file: _unpack(file, local), failure) as pipe,
    ):
        with suppress(ConnectionError):  # The unpacking stopped, and will say why.
            complaint = await _complaint(process, stdout=pipe)
            # GNU tar's 1 is for a file that changed meanwhile, as a live log does.
            if process.exit_code and "changed as we read it" not in complaint:
                raise HiveError(f"{failure}: {complaint}")


async def _complaint(process: Process, stdout: socket.socket | None = None) -> str:
    """Wait for the end, and give the first line of stderr."""
    said = b""
    async for stream, chunk in process:
        if stream == "stderr":
            said = (said + chunk)[:1000]
        elif stdout:
            await asyncio.get_running_loop().sock_sendall(stdout, chunk)
    return said.decode(errors="replace").strip().partition("\n")[0]


@asynccontextmanager
async def _in_thread(
    work: Callable[[IO[bytes]], None], failure: str
) -> AsyncIterator[socket.socket]:
    """Let blocking `work` read or write a file whose other end is the socket given to the block."""
    near, far = socket.socketpair()
    near.setblocking(False)

    def serve() -> None:
        with far, suppress(ConnectionError), far.makefile("rwb", _CHUNK_BYTES) as file:
            work(cast("IO[bytes]", file))

    # Its own thread, since many copies at once would starve each other in the loop's shared pool.
    executor = ThreadPoolExecutor(1)
    working = asyncio.get_running_loop().run_in_executor(executor, serve)
    executor.shutdown(wait=False)
    try:
        with near:
            yield near
    finally:
        await asyncio.wait([working])
        error = working.exception()
    if isinstance(error, OSError | tarfile.TarError):
        raise HiveError(f"{failure}: {error}") from error
    working.result()


def _pack(local: Path, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        if local.is_dir():
            # Not the folder itself, whose mode would replace that of the destination.
            for child in sorted(local.iterdir()):
                archive.add(child, child.name)
        else:
            archive.add(local.resolve(), "file")


def _unpack(file: IO[bytes], local: Path) -> None:
    with tarfile.open(fileobj=file, mode="r|", bufsize=_CHUNK_BYTES) as archive:
        first = archive.next()
        if first and first.isfile():
            _write_file(archive, first, local)
        else:
            local.mkdir(parents=True, exist_ok=True)
            while member := archive.next():
                _unpack_member(archive, member, local.resolve())
    while file.read(_CHUNK_BYTES):
        pass


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    """Devices and pipes are left out. A link may point anywhere, but is never written through."""
    path = _inside(root, member.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        path.unlink()
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.isfile():
        _write_file(archive, member, path)
    elif member.issym():
        path.unlink(missing_ok=True)
        path.symlink_to(member.linkname)
    elif member.islnk():
        path.unlink(missing_ok=True)
        shutil.copy2(_inside(root, member.linkname), path, follow_symlinks=False)


def _inside(root: Path, name: str) -> Path:
    relative = PurePosixPath(name)
    path = root / relative
    climbs = relative.is_absolute() or ".." in relative.parts or not relative.parts
    if climbs or not path.parent.resolve().is_relative_to(root):
        raise tarfile.TarError(f"it sent {shlex.quote(name)}, which is outside {root}")
    return path


def _write_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    source = archive.extractfile(member)
    assert source
    with replacing(path, durable=False) as draft:
        with draft.open("wb") as destination:
            shutil.copyfileobj(source, destination, _CHUNK_BYTES)
        draft.chmod(member.mode & 0o777)
        with suppress(OverflowError):
            os.utime(draft, (member.mtime, member.mtime))
