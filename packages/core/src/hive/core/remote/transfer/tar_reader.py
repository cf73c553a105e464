"""Reads the tar stream that a node sends, and turns its files into drafts."""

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

from hive.core.remote.transfer.commands import CommandRunner, exchange
from hive.core.remote.transfer.destination import Destination
from hive.core.remote.transfer.entries import SECOND_NS, Entry, Meter
from hive.core.remote.transfer.remote_source import RemoteSource

_CHUNK_BYTES = 256 * 1024


class Receiver:
    def __init__(
        self,
        source: RemoteSource,
        destination: Destination,
        listed: Mapping[str, Entry],
        meter: Meter,
    ) -> None:
        self.lost_twins: list[str] = []
        """Hard links whose contents came under the name of a file that was left out."""
        self._source = source
        self._destination = destination
        self._listed = listed
        self._meter = meter

    async def receive(
        self, connection: CommandRunner, script: str, names: bytes
    ) -> tuple[int, str]:
        """Run the node's tar to the end of its archive, and return its status and its complaint."""

        async def stdin() -> AsyncIterator[bytes]:
            yield names

        status, complaint = 0, ""
        try:
            async with _in_thread(self._unpack) as pipe:
                pour = functools.partial(asyncio.get_running_loop().sock_sendall, pipe)
                with suppress(ConnectionError):  # The unpacking stopped, and will say why.
                    status, complaint = await exchange(connection, script, stdin(), pour)
        except tarfile.ReadError as error:
            raise tarfile.TarError(complaint or f"the copy broke off ({error})") from error
        return status, complaint

    def _unpack(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            while member := archive.next():
                self._place(archive, member)
        while file.read(_CHUNK_BYTES):
            pass

    def _place(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = str(PurePosixPath(member.name))
        if self._source.excludes(name, is_folder=member.isdir()):
            return
        if member.isdir():
            self._destination.make_folder(name, member.mode)
        elif member.isfile():
            contents = self._contents(archive, member)
            self._destination.write_draft(name, contents, self._entry(name, member))
        elif member.issym():
            self._destination.make_link(name, member.linkname)
        elif member.islnk():
            original = str(PurePosixPath(member.linkname))
            if not self._destination.copy_draft(name, original):
                self.lost_twins.append(name)

    def _entry(self, name: str, member: tarfile.TarInfo) -> Entry:
        """The list has the finer time. If the file changed since, it is fetched again next time."""
        mode, mtime_ns = stat.S_IFREG | member.mode, int(member.mtime * SECOND_NS)
        return self._listed.get(name) or Entry(mode, member.size, mtime_ns)

    def _contents(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
        source = archive.extractfile(member)
        while source and (chunk := source.read(_CHUNK_BYTES)):
            self._meter.add(len(chunk))
            yield chunk


@asynccontextmanager
async def _in_thread(work: Callable[[IO[bytes]], None]) -> AsyncIterator[socket.socket]:
    """Let blocking `work` read a file whose other end is the socket given to the block."""
    near, far = socket.socketpair()
    near.setblocking(False)

    def serve() -> None:
        with far, far.makefile("rb", _CHUNK_BYTES) as file:
            work(cast("IO[bytes]", file))

    # Its own thread, since many copies at once would starve each other in the loop's shared pool.
    executor = ThreadPoolExecutor(1)
    working = asyncio.get_running_loop().run_in_executor(executor, serve)
    executor.shutdown(wait=False)
    try:
        with near:
            yield near
    finally:
        await asyncio.gather(working, return_exceptions=True)
    working.result()
