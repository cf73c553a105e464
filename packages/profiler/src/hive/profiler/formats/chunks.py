"""Cuts trace JSON into batches of whole events, whatever its layout, in bounded memory."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from hive.core import InputError
from hive.profiler.formats.errors import NotATraceError
from hive.profiler.trace import Integers

CHUNK_BYTES = 1024**2
MAX_PIECE_BYTES = 64 * 1024**2
MAX_DEPTH = 100

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')


class EventBatches:
    """Gives the events as JSON arrays. Afterwards, `header` is the document without them."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.header = b""
        self._read = read
        self._buffer = b""

    def __iter__(self) -> Iterator[bytes]:
        before = self._take(self._find_events())
        yield from self._batches()
        while self._fill():
            pass
        self.header = before + self._buffer

    def _find_events(self) -> int:
        while self._fill():
            places, depths = _brackets(self._buffer)
            if self._buffer.lstrip().startswith(b"["):
                return int(places[0]) + 1
            members = set(places[depths == 2].tolist())
            for key in _EVENTS_KEY.finditer(self._buffer):
                if key.end() - 1 in members:
                    return key.end()
        raise NotATraceError("it is JSON without a list of traceEvents")

    def _batches(self) -> Iterator[bytes]:
        while True:
            places, depths = _brackets(self._buffer)
            if (past_the_list := places[depths < 0]).size:
                yield self._batch(past_the_list[0])
                return
            if (event_ends := places[depths == 0]).size:
                yield self._batch(event_ends[-1] + 1)
            if not self._fill():
                raise InputError("it is cut off, or a name in it holds an unescaped quote")

    def _batch(self, size: int) -> bytes:
        return b"[%b]" % self._take(size).lstrip().removeprefix(b",")

    def _take(self, size: int) -> bytes:
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        return taken

    def _fill(self) -> bool:
        held = len(self._buffer)
        if held >= MAX_PIECE_BYTES:
            raise InputError(
                f"an event or the header is larger than the limit of {MAX_PIECE_BYTES >> 20} MiB"
            )
        # Doubling keeps the rescans of a long piece linear.
        more = self._read(min(max(CHUNK_BYTES, held), MAX_PIECE_BYTES - held))
        self._buffer += more
        return bool(more)


def _brackets(text: bytes) -> tuple[Integers, Integers]:
    """The place of each bracket outside a string, and the depth of nesting after it."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(text, np.uint8)
    folded = codes | 0x20  # Square and curly brackets differ in this one bit.
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    quotes_before = np.searchsorted(np.flatnonzero(codes == ord('"')), places)
    places = places[quotes_before % 2 == 0]
    depths = np.cumsum(np.where(folded[places] == ord("{"), 1, -1))
    if depths.max(initial=0) > MAX_DEPTH:
        raise InputError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    return places, depths
