"""From a node to this machine."""

import asyncio
import functools
import os
import re
import shlex
import socket
import stat
import tarfile
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from hive.core.errors import HiveError
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.copying.destination import Destination
from hive.core.remote.copying.entries import (
    SECOND_NS,
    Copied,
    Entry,
    Meter,
    OnProgress,
    name_list,
    parse_time,
)
from hive.core.remote.copying.exchange import exchange, first_line

_CHUNK_BYTES = 256 * 1024
_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
_NO_GNU_TOOLS = 3

# The shell's `.*` matches the folder itself and its parent.
_LIST = rf"""
find . -maxdepth 0 -printf '' 2>/dev/null && tar --hard-dereference --version >/dev/null 2>&1 ||
    exit {_NO_GNU_TOOLS}
for match; do
    case $match in */. | */.. | */../*) [ "$match" = "./$name" ] || continue ;; esac
    printf '%s\0' "$match"
done | xargs -0r sh -c 'exec find -H "$@" -printf "%y %m %s %T@ %p\0%l\0"' sh
"""
# Status 1 is for a file that changed meanwhile, as a live log does.
_SEND_LISTED = """
cd "$root" || exit
export TAR_OPTIONS=-b128
tar -chf - --hard-dereference --warning=no-file-changed --no-recursion --no-unquote --null -T -
[ $? -le 1 ]
"""
_SEND_ALL = 'COPYFILE_DISABLE=1 exec tar -chf - "$@"'


class _Listed(NamedTuple):
    entry: Entry
    link: str


async def get(
    connection: Connection, remote: str, local: Path, into: bool, on_progress: OnProgress | None
) -> Copied:
    root, name = _split(remote, at_wildcard=into)
    destination = Destination(local, stands_for="." if into else name)
    opening = f"root={shell.quote_path(root)}\n"
    select = (
        f"{opening}name={shlex.quote(name)}\n"
        f"pattern={shlex.quote(name if into and _has_wildcard(name) else '')}\n"
        + shell.script(__package__, "select.sh")
    )
    try:
        listing = await connection.run(select + _LIST)
        if listing.exit_code == _NO_GNU_TOOLS:
            receiver = _Receiver(destination, {}, on_progress)
            await _fetch(connection, select + _SEND_ALL, b"", receiver)
            return receiver.copied
        listed = _parse(listing.stdout)
        wanted = await asyncio.to_thread(_all_but_files, destination, listed)
        receiver = _Receiver(destination, wanted.files, on_progress)
        if wanted.files:
            await _fetch(connection, opening + _SEND_LISTED, name_list(wanted.files), receiver)
        if listing.exit_code:  # What could be read has been fetched by now.
            raise tarfile.TarError(first_line(listing.stderr))
    except (tarfile.TarError, ValueError, OverflowError) as error:  # Such as a NUL in a name.
        raise HiveError(f"Cannot copy from {connection.node.name}: {error}") from error
    return wanted.done + receiver.copied


def _has_wildcard(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def _split(remote: str, *, at_wildcard: bool) -> tuple[str, str]:
    """A folder and a name in it. Matches keep their path from the first wildcard on."""
    parts = (remote.rstrip("/") or remote).split("/")
    if remote.rstrip("/") == "~" or parts[-1] in ("", ".", ".."):
        return remote, "."
    wild = (at for at, part in enumerate(parts) if at_wildcard and _has_wildcard(part))
    first = next(wild, len(parts) - 1)
    return "".join(f"{part}/" for part in parts[:first]), "/".join(parts[first:])


def _parse(listing: bytes) -> dict[str, _Listed]:
    fields = listing.split(b"\0")
    listed = {}
    try:
        for line, link in zip(fields[::2], fields[1::2], strict=False):
            kind, mode, size, mtime, name = line.split(b" ", 4)
            if kind in _KINDS:
                entry = Entry(_KINDS[kind] | int(mode, 8) & 0o777, int(size), parse_time(mtime))
                listed[str(PurePosixPath(os.fsdecode(name)))] = _Listed(entry, os.fsdecode(link))
    except ValueError:
        raise tarfile.TarError("its list of files cannot be read") from None
    return listed


class _Wanted(NamedTuple):
    files: dict[str, Entry]
    done: Copied


def _all_but_files(destination: Destination, listed: dict[str, _Listed]) -> _Wanted:
    """Make the folders and links, and find the files that differ."""
    files, links, skipped = {}, 0, 0
    for name, (entry, link) in listed.items():
        if destination.has(name, entry, link):
            skipped += not entry.is_folder
        elif entry.is_folder:
            destination.make_folder(name, entry.mode)
        elif entry.is_link:
            destination.make_link(name, link)
            links += 1
        else:
            files[name] = entry
    return _Wanted(files, Copied(files=links, skipped=skipped))


class _Receiver:
    def __init__(
        self, destination: Destination, listed: dict[str, Entry], on_progress: OnProgress | None
    ) -> None:
        self._destination = destination
        self._listed = listed
        self._meter = Meter(listed.values(), on_progress)
        self._files = 0

    @property
    def copied(self) -> Copied:
        return Copied(files=self._files, bytes=self._meter.done)

    def unpack(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            while member := archive.next():
                self._place(archive, member)
        while file.read(_CHUNK_BYTES):
            pass

    def _place(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if member.isdir():
            self._destination.make_folder(member.name, member.mode)
        elif member.isfile():
            contents = self._contents(archive, member)
            self._destination.make_file(member.name, contents, self._entry(member))
        elif member.issym():
            self._destination.make_link(member.name, member.linkname)
        elif member.islnk():
            self._destination.make_twin(member.name, member.linkname)
        self._files += member.isfile() or member.issym() or member.islnk()

    def _entry(self, member: tarfile.TarInfo) -> Entry:
        """The list has the finer time. If the file changed since, it is fetched again next time."""
        listed = self._listed.get(str(PurePosixPath(member.name)))
        return listed or Entry(member.mode, member.size, int(member.mtime * SECOND_NS))

    def _contents(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
        source = archive.extractfile(member)
        while source and (chunk := source.read(_CHUNK_BYTES)):
            self._meter.add(len(chunk))
            yield chunk


async def _fetch(connection: Connection, script: str, names: bytes, receiver: _Receiver) -> None:
    async def stdin() -> AsyncIterator[bytes]:
        yield names

    async with _in_thread(receiver.unpack) as pipe:
        pour = functools.partial(asyncio.get_running_loop().sock_sendall, pipe)
        with suppress(ConnectionError):  # The unpacking stopped, and will say why.
            status, complaint = await exchange(connection, script, stdin(), pour)
            if status:
                raise tarfile.TarError(complaint)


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
