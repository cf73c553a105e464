"""Decodes trace JSON a chunk at a time, in any layout, and repairs damaged events.

A chunk is first cut where an event seems to begin. That guess is cheap, and a wrong one fails to
decode. Next, brackets are counted, which is exact for valid JSON. A chunk that still fails is
damaged, so it is split into single events and each is repaired. Damage is common, because Kineto
writes names into its JSON without escaping them.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import msgspec
import numpy as np

from hive.profiler.formats.errors import LimitError, NotATraceError
from hive.profiler.trace import Integers

# Small enough that a chunk and its events stay in the processor's cache.
CHUNK_BYTES = 256 * 1024
MAX_PIECE_BYTES = 64 * 1024**2
MAX_DEPTH = 100
MAX_LOST = 100_000

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_FIRST_KEY = re.compile(rb'\s*\{\s*("\w+")')
_LIST_END = re.compile(rb'\}[\s,]*(\])\s*(?:,\s*"|\}\s*\Z|\Z)')
_SEPARATORS = b", \t\r\n"
_NO_SEPARATOR = re.compile(rb"[^, \t\r\n]")
_MAX_GUESSES = 20

T = TypeVar("T")

# A string value runs to the quote before the next key or the end of its object.
_VALUE = re.compile(
    r'("\s*:\s*")(.*?)("(?=\s*,\s*"[\w .%/()-]{1,60}"\s*:|\s*\}\s*(?:[,}\]]|\Z))|\Z)', re.DOTALL
)
_NOT_A_NUMBER = re.compile(r'(?<=":)\s*-?(?:inf|nan|Infinity|NaN)\b')
_ARGUMENTS = re.compile(r',\s*"args"\s*:')


def try_decode(text: bytes | str, shape: type[T]) -> T | None:
    """Decode JSON as the given type, or return None if it is invalid or has another shape."""
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeError):
        return None
    except RecursionError:
        raise _too_deep() from None


def try_repair(text: bytes, shape: type[T]) -> T | None:
    """Decode invalid JSON with the mildest repair that works, or return None if none does."""
    attempts = (try_decode(repair, shape) for repair in _repair_attempts(text))
    return next((result for result in attempts if result is not None), None)


class EventBatches(Generic[T]):
    """Iterates over a trace's events, a list at a time.

    After the iteration, `header` holds the document without its events, and `repaired`, `lost` and
    `cut_off` describe any damage.
    """

    def __init__(self, read: Callable[[int], bytes], event: type[T]) -> None:
        self.header = b""
        self.repaired = self.lost = 0
        self.cut_off = False
        self._read, self._event = read, event
        self._events: type[list[T]] = list[event]  # type: ignore[valid-type]
        self._buffer = b""
        self._before = self._take(self._find_events())
        self.is_bare_list = self._before.lstrip().startswith(b"[")
        while b":" not in self._buffer and self._fill():
            pass
        first = _FIRST_KEY.match(self._buffer)
        self._opening = re.compile(rb"\{\s*" + (first[1] if first else b'"ph"'))
        self._between = re.compile(rb"\}\s*,\s*" + self._opening.pattern)

    def __iter__(self) -> Iterator[list[T]]:
        while not self._buffer.startswith(b"]", self._next_event_start()):
            more = self._fill()
            _check_depth(self._buffer)
            guess = self._guessed_end()
            if (events := self._decode_prefix(guess)) or (
                events := self._decode_prefix(self._counted_end())
            ):
                yield events
            elif guess:
                yield self._salvage(self._take(guess))
            elif not more:
                yield self._last_events()
        while self._fill():
            pass
        self.header = self._before + self._buffer.lstrip(_SEPARATORS)
        _check_depth(self.header)

    def _find_events(self) -> int:
        while self._fill():
            if self._buffer.lstrip().startswith(b"["):
                return self._buffer.index(b"[") + 1
            for key in itertools.islice(_EVENTS_KEY.finditer(self._buffer), _MAX_GUESSES):
                before = self._buffer[: key.start()]
                if any(_brackets(before, exact=exact)[1][-1] == 1 for exact in (False, True)):
                    return key.end()
        _check_depth(self._buffer)
        raise NotATraceError("it is JSON without a list of traceEvents")

    def _guessed_end(self) -> int:
        for start in (max(len(self._buffer) - 4096, 0), 0):
            if ends := [match.start() + 1 for match in self._between.finditer(self._buffer, start)]:
                return ends[-1]
        return 0

    def _counted_end(self) -> int:
        positions, depths = _brackets(self._buffer, exact=True)
        in_the_list = np.minimum.accumulate(depths) >= 0
        return int(positions[in_the_list & (depths == 0)].max(initial=-1)) + 1

    def _decode_prefix(self, size: int) -> list[T] | None:
        text = b"".join((b"[", memoryview(self._buffer)[self._next_event_start() : size], b"]"))
        if events := try_decode(text, self._events):
            self._buffer = self._buffer[size:]
        return events

    def _next_event_start(self) -> int:
        """Return where the next event begins or the list ends."""
        match = _NO_SEPARATOR.search(self._buffer)
        return match.start() if match else len(self._buffer)

    def _last_events(self) -> list[T]:
        """Salvage the rest of the buffer, which is damaged or ends inside the list."""
        if end := _LIST_END.search(self._buffer):
            return self._salvage(self._take(end.start(1)))
        # Chrome's format lets a bare list stay open.
        self.cut_off = not self.is_bare_list or bool(self._buffer.strip(_SEPARATORS))
        *whole, _ = self._split_events(self._take(len(self._buffer)))
        self._buffer = b"]}"
        return self._salvage(b"".join(whole))

    def _salvage(self, text: bytes) -> list[T]:
        events = []
        for piece in filter(None, (piece.strip(_SEPARATORS) for piece in self._split_events(text))):
            if (event := try_decode(piece, self._event)) is None:
                event = try_repair(piece[: piece.rfind(b"}") + 1], self._event)
                self.repaired += event is not None
            if event is None:
                self._count_lost_event()
            else:
                events.append(event)
        return events

    def _count_lost_event(self) -> None:
        self.lost += 1
        if self.lost > MAX_LOST:
            raise NotATraceError(f"more than the limit of {MAX_LOST:,} events are beyond repair")

    def _split_events(self, text: bytes) -> list[bytes]:
        openings = (match.start() for match in self._opening.finditer(text))
        # An object that follows a colon is a value within an event.
        starts = [at for at in openings if not text[max(at - 8, 0) : at].rstrip().endswith(b":")]
        return [text[start:end] for start, end in itertools.pairwise([0, *starts, len(text)])]

    def _take(self, size: int) -> bytes:
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        return taken

    def _fill(self) -> bool:
        held = len(self._buffer)
        if held >= MAX_PIECE_BYTES:
            raise LimitError(
                f"an event or the header is larger than the limit of {MAX_PIECE_BYTES >> 20} MiB"
            )
        # Doubling keeps the rescans of a long piece linear.
        more = self._read(min(max(CHUNK_BYTES, held), MAX_PIECE_BYTES - held))
        self._buffer += more
        return bool(more)


def _check_depth(text: bytes) -> None:
    # The quick count includes brackets inside strings, so the exact count has to confirm it.
    if all(_brackets(text, exact=exact)[1].max(initial=0) > MAX_DEPTH for exact in (False, True)):
        raise _too_deep()


def _too_deep() -> NotATraceError:
    return NotATraceError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _brackets(text: bytes, *, exact: bool) -> tuple[Integers, Integers]:
    """Return each bracket's position and the nesting depth after it. `exact` skips strings."""
    if exact and b"\\" in text:
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(text, np.uint8)
    # Square and curly brackets differ in one bit, and then opening and closing ones by 2.
    folded = codes | 0x20
    folded -= ord("{")
    folded &= 0xFD
    positions = np.flatnonzero(folded == 0)
    if exact:
        quotes_before = np.searchsorted(np.flatnonzero(codes == ord('"')), positions)
        positions = positions[quotes_before % 2 == 0]
    return positions, np.cumsum(
        np.where(codes[positions] | 0x20 == ord("{"), np.int8(1), np.int8(-1))
    )


def _repair_attempts(broken: bytes) -> Iterator[str]:
    """Yield versions of a broken JSON object, each repaired more than the last."""
    text = _NOT_A_NUMBER.sub("null", broken.decode(errors="replace"))
    yield text
    text = _VALUE.sub(_escaped, text)
    yield text
    if arguments := _ARGUMENTS.search(text):
        yield text[: arguments.start()] + "}"


def _escaped(match: re.Match[str]) -> str:
    before, value, after = match.groups()
    try:
        json.loads(f'"{value}"').encode()
    except ValueError:
        return before + json.dumps(value)[1:-1] + after
    return match[0]
