"""Reads the output that record.sh keeps on a node, starting at any byte."""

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
_MAX_READS = 128
_MAX_ROUND_BYTES = _READ_BYTES * _MAX_READS
_PIECE_BYTES = 1024**2
_CHECK_FOLDER = """[ -d "$hive_dir" ] || { echo "The run's folder is gone." >&2; exit 1; }\n"""


def limits(log_limit: int, *, attached: bool) -> str:
    """Return the shell variables by which record.sh keeps a stream within `log_limit` bytes.

    A quarter of the limit is for the start of the stream, and the rest for its end. A segment can
    exceed its size by one round of reads.
    """
    segment = log_limit // 16
    if attached:  # The 8 MiB file size limit on its log also applies to its segments.
        segment = min(segment, _MAX_ROUND_BYTES)
    reads = min(max(segment // _READ_BYTES, 1), _MAX_READS)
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
    """Parse the output of replay.sh into data chunks, and into the words of each control line.

    If the script fails, its error message is raised as a `failure`.
    """
    header, name, offset, remaining = b"", "", 0, 0
    error_text = b""
    async for stream, received in process:
        if stream == "stderr":
            error_text = (error_text + received)[:1000]
            continue
        rest = received
        while rest:
            if remaining:
                data, rest = rest[:remaining], rest[remaining:]
                yield Chunk(name, offset, data)
                offset, remaining = offset + len(data), remaining - len(data)
                continue
            line, newline, rest = rest.partition(b"\n")
            header += line
            if newline:
                words, header = header.split(), b""
                if words[0] not in (b"log", b"stdout", b"stderr"):
                    yield words
                    continue
                name, offset, remaining = words[0].decode(), int(words[1]), int(words[2])
                yield Chunk(name, offset, b"")
    if process.exit_code and error_text:
        raise failure(error_text.decode(errors="replace").strip().partition("\n")[0])


def prelude(target: Target) -> str:
    """Return the start of a script that can use the functions of replay.sh on this rank."""
    return folder.functions_for(target) + folder.scripts("replay")


def gap_notice(size: int) -> bytes:
    """Return the line that stands in for output that the node has not kept."""
    return f"\n[hive: {format_size(size)} of output was not kept]\n".encode()


class RankLog:
    """A reader of one rank's log, which remembers its position between reads.

    If the node has not kept part of the log, because it reached `[run] log_limit` or the disk was
    full, one line says so in its place.

    Args:
        target: The rank whose log to read.
        offset: The byte to start at. The attribute of the same name advances as the log is read.
        tail: Start with this many last lines instead.
    """

    def __init__(self, target: Target, *, offset: int = 0, tail: int | None = None) -> None:
        self.offset = offset
        self._target, self._tail = target, tail

    async def read_chunk(self, connection: Connection) -> tuple[bytes, bool]:
        """Read the next part of the log, up to 1 MiB.

        Args:
            connection: The connection to the rank's node.

        Returns:
            The bytes, and whether the log already has more.

        Raises:
            NodeError: The connection was lost.
        """
        script = f'hive_send log "$hive_next" {_PIECE_BYTES} && hive_send log "$hive_next" 0'
        script += " >/dev/null && echo more; true"
        parts = [part async for part in self._parts(connection, script)]
        return b"".join(filter(None, parts)), None in parts

    async def read(
        self, connection: Connection, *, follow: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Read the log from the current position to its end.

        Args:
            connection: The connection to the rank's node.
            follow: Whether to keep reading until the rank has ended.

        Yields:
            The bytes as they arrive.

        Raises:
            NodeError: The connection was lost.
            HiveError: The run's folder no longer exists.
        """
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
        async with connection.stream(f"{prelude(self._target)}{start}\n{script}") as process:
            async for frame in frames(process):
                if isinstance(frame, Chunk):
                    gap, self.offset = frame.offset - self.offset, frame.offset + len(frame.data)
                    yield gap_notice(gap) + frame.data if gap else frame.data
                elif frame[0] == b"from":
                    self.offset, self._tail = int(frame[2]), None
                elif frame[0] == b"more":
                    yield None
