"""Reads the output that record.sh keeps on a node, from any byte on."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.launch import folder
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.process import Process
from hive.core.units import format_size

_READ_BYTES = 32768  # The block size of record.sh.
_MOST_READS = 128
_LARGEST_ROUND = _READ_BYTES * _MOST_READS
_PIECE_BYTES = 1024**2
_CHECK_FOLDER = """[ -d "$hive_dir" ] || { echo "The run's folder is gone." >&2; exit 1; }\n"""


def limits(log_limit: int, *, attached: bool) -> str:
    """Return the variables by which record.sh keeps a stream within `log_limit` bytes.

    A quarter is for its start and the rest for its end. A segment can pass its size by one round.
    """
    segment = log_limit // 16
    if attached:  # The limit on the size of its log, 8 MiB, holds for its segments too.
        segment = min(segment, _LARGEST_ROUND)
    reads = min(max(segment // _READ_BYTES, 1), _MOST_READS)
    first = segment if attached else log_limit // 4 - reads * _READ_BYTES
    kept = log_limit - first - 3 * segment
    return shell.assign(segment=segment, reads=reads, first_segment=first, kept=kept)


@dataclass(frozen=True)
class Chunk:
    """Bytes of the stream `name`, which begin at `offset`."""

    name: str
    offset: int
    data: bytes


async def frames(
    process: Process, failure: type[HiveError] = HiveError
) -> AsyncIterator[Chunk | list[bytes]]:
    """Parse what replay.sh sends, into chunks and the words of any other line.

    If the script fails, its complaint is raised as a `failure`.
    """
    header, name, offset, left = b"", "", 0, 0
    complaint = b""
    async for stream, received in process:
        if stream == "stderr":
            complaint = (complaint + received)[:1000]
            continue
        rest = received
        while rest:
            if left:
                data, rest = rest[:left], rest[left:]
                yield Chunk(name, offset, data)
                offset, left = offset + len(data), left - len(data)
                continue
            line, newline, rest = rest.partition(b"\n")
            header += line
            if newline:
                words, header = header.split(), b""
                if words[0] not in (b"log", b"stdout", b"stderr"):
                    yield words
                    continue
                name, offset, left = words[0].decode(), int(words[1]), int(words[2])
                yield Chunk(name, offset, b"")
    if process.exit_code and complaint:
        raise failure(complaint.decode(errors="replace").strip().partition("\n")[0])


def opening(target: Target) -> str:
    """Return the start of a script that can use the functions of replay.sh on this rank."""
    return folder.functions_for(target) + folder.scripts("replay")


def gap_notice(size: int) -> bytes:
    return f"\n[hive: {format_size(size)} of output was not kept]\n".encode()


class RankLog:
    """A position in the log of one rank, which advances as the log is read.

    Reading starts at the byte `offset`, or with the last `tail` lines. Where the node has not kept
    a part, because the log reached `[run] log_limit` or the disk was full, one line says so.
    """

    def __init__(self, target: Target, *, offset: int = 0, tail: int | None = None) -> None:
        self.offset = offset
        self._target, self._tail = target, tail

    async def read_chunk(self, connection: Connection) -> tuple[bytes, bool]:
        """Return up to 1 MiB, and whether the log has more already."""
        script = f'hive_send log "$hive_next" {_PIECE_BYTES} && hive_send log "$hive_next" 0'
        script += " >/dev/null && echo more; true"
        parts = [part async for part in self._parts(connection, script)]
        return b"".join(filter(None, parts)), None in parts

    async def read(
        self, connection: Connection, *, follow: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Yield what the log has now. With `follow`, go on until the rank has ended."""
        script = f'{_CHECK_FOLDER}hive_{"follow" if follow else "send_all"} log "$hive_next"'
        async with aclosing(self._parts(connection, script)) as parts:
            async for part in parts:
                if part:
                    yield part

    async def _parts(
        self, connection: Connection, script: str
    ) -> AsyncGenerator[bytes | None, None]:
        """Yield the text that the script sends, and None for its line `more`."""
        start = f"hive_next={self.offset:d}"
        if self._tail is not None:
            start = f"hive_find_tail log {self._tail:d}"
        async with connection.stream(f"{opening(self._target)}{start}\n{script}") as process:
            async for frame in frames(process):
                if isinstance(frame, Chunk):
                    gap, self.offset = frame.offset - self.offset, frame.offset + len(frame.data)
                    yield gap_notice(gap) + frame.data if gap else frame.data
                elif frame[0] == b"from":
                    self.offset, self._tail = int(frame[2]), None
                elif frame[0] == b"more":
                    yield None
