"""Reads the tar stream that a node sends, and stages its files at the destination."""

import asyncio
import functools
import socket
import stat
import tarfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import PurePosixPath
from typing import IO, cast

from hive.core.remote.transfer.commands import CommandRunner, run_with_input
from hive.core.remote.transfer.destination import Destination
from hive.core.remote.transfer.entries import SECOND_NS, FileEntry, ProgressMeter
from hive.core.remote.transfer.remote_source import RemoteSource

_CHUNK_BYTES = 256 * 1024


class TarReader:
    """Runs tar on a node, and unpacks its output in a thread."""

    def __init__(
        self,
        source: RemoteSource,
        destination: Destination,
        listed: Mapping[str, FileEntry],
        meter: ProgressMeter,
    ) -> None:
        self.broken_hard_links: list[str] = []
        """Hard links whose contents came under the name of a file that was left out."""
        self._source = source
        self._destination = destination
        self._listed = listed
        self._meter = meter

    async def receive(
        self, connection: CommandRunner, script: str, names: bytes
    ) -> tuple[int, str]:
        """Unpack the archive that a script prints, and return the script's status and error."""

        async def stdin() -> AsyncIterator[bytes]:
            yield names

        status, error_text = 0, ""
        try:
            async with _in_thread(self._unpack) as pipe:
                send = functools.partial(asyncio.get_running_loop().sock_sendall, pipe)
                with suppress(ConnectionError):  # The unpacking stopped, and will say why.
                    status, error_text = await run_with_input(connection, script, stdin(), send)
        except tarfile.ReadError as error:
            raise tarfile.TarError(error_text or f"the copy broke off ({error})") from error
        return status, error_text

    def _unpack(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            while member := archive.next():
                self._unpack_member(archive, member)
        while file.read(_CHUNK_BYTES):
            pass

    def _unpack_member(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = str(PurePosixPath(member.name))
        if self._source.excludes(name, is_folder=member.isdir()):
            return
        if member.isdir():
            self._destination.make_folder(name, member.mode)
        elif member.isfile():
            contents = self._contents(archive, member)
            self._destination.stage(name, contents, self._entry(name, member))
        elif member.issym():
            self._destination.make_link(name, member.linkname)
        elif member.islnk():
            original = str(PurePosixPath(member.linkname))
            if not self._destination.stage_hard_link(name, original):
                self.broken_hard_links.append(name)

    def _entry(self, name: str, member: tarfile.TarInfo) -> FileEntry:
        """Return a member's metadata, preferring the listing's, whose time is more precise.

        If the file has changed since it was listed, the next download fetches it again.
        """
        mode, mtime_ns = stat.S_IFREG | member.mode, int(member.mtime * SECOND_NS)
        return self._listed.get(name) or FileEntry(mode, member.size, mtime_ns)

    def _contents(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
        source = archive.extractfile(member)
        while source and (chunk := source.read(_CHUNK_BYTES)):
            self._meter.add(len(chunk))
            yield chunk


@asynccontextmanager
async def _in_thread(work: Callable[[IO[bytes]], None]) -> AsyncIterator[socket.socket]:
    """Let blocking `work` read a file whose other end is the socket given to the block."""
    writer, reader = socket.socketpair()
    writer.setblocking(False)

    def serve() -> None:
        with reader, reader.makefile("rb", _CHUNK_BYTES) as file:
            work(cast("IO[bytes]", file))

    # Each copy has its own thread, since many at once would exhaust the loop's shared pool.
    executor = ThreadPoolExecutor(1)
    working = asyncio.get_running_loop().run_in_executor(executor, serve)
    executor.shutdown(wait=False)
    try:
        with writer:
            yield writer
    finally:
        await asyncio.gather(working, return_exceptions=True)
    working.result()
