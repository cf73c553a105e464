"""Reads protobuf's wire format in place.

The protobuf library copies what it parses, makes an object of each event and refuses data that is
cut off. Here the few outer messages are walked in Python, and the many events in NumPy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hive.profiler.trace import Integers

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
PADDING = 32
"""Zero bytes after the data, so that a read past its end needs no check."""

_MAX_FIELDS = 100
_MIN_BYTES_TO_GUESS = 4096
_HIGH_BITS = np.uint64(0x8080808080808080)


def tag(number: int, wire_type: int) -> int:
    """Return the tag that precedes a field with this number and wire type."""
    return number << 3 | wire_type


class Field(NamedTuple):
    """One field of a message, and the position after it."""

    tag: int
    value: int
    """The field's number value, or for a sized field the position where its content starts."""
    end: int


class Fields(NamedTuple):
    """One field from each of many messages, as columns. `rows` says which messages."""

    rows: Integers
    tag: Integers
    value: Integers
    end: Integers


class WireReader:
    """Decodes fields from a padded buffer, and sets `damaged` on bad data instead of raising."""

    def __init__(self, padded: bytearray) -> None:
        self.size = len(padded) - PADDING
        self.damaged = False
        self._data = padded
        self._bytes = np.frombuffer(padded, np.uint8)
        self._words = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))

    def content(self, start: int, end: int) -> bytes:
        """Copy the bytes between two positions."""
        return bytes(self._data[start:end])

    def text(self, start: int, end: int) -> str:
        """Decode the bytes between two positions as UTF-8, replacing invalid ones."""
        return self._data[start:end].decode(errors="replace")

    def fields(self, start: int, end: int) -> Iterator[Field]:
        """Yield the fields between two positions, stopping at damage."""
        while start < end and (field := self.field(start, end)):
            yield field
            start = field.end

    def field(self, start: int, end: int) -> Field | None:
        """Decode the field at `start`, or return None if it is damaged.

        A sized field that runs past `end` is returned as far as it goes.
        """
        kind, start = self._varint(start)
        value, after = self._varint(start)
        if kind & 7 == SIZED:
            value, after = after, after + value % 2**64
        elif kind & 7 in (FIXED64, FIXED32):
            after = start + (8 if kind & 7 == FIXED64 else 4)
        elif kind & 7 != VARINT:
            kind = 0
        if kind >= 8 and after <= end:
            return Field(kind, value, after)
        self.damaged = True
        return Field(kind, value, end) if kind >= 8 and kind & 7 == SIZED and value <= end else None

    def repeated_field(self, start: int, end: int, size: int) -> tuple[Integers, Integers]:
        """Return the starts and ends of the contents of consecutive sized fields with one tag.

        It covers about `size` bytes, and only fields that are complete.
        """
        data, kind, stop, edges = self._data, self._data[start], min(start + size, end), [start]
        if stop - start > _MIN_BYTES_TO_GUESS and (
            guessed := self._guess_repeated_field(start, stop, end)
        ):
            return guessed
        while start < stop and data[start] == kind:
            if (length := data[start + 1]) < 128:
                start += length + 2
            elif data[start + 2] < 128:
                start += (length & 127 | data[start + 2] << 7) + 3
            else:
                length, start = self._varint(start + 1)
                start += length % 2**64
            edges.append(start)
        positions = np.fromiter(edges, np.int64, len(edges) - (start > end))
        return self.varints(positions[:-1] + 1)[1], positions[1:]

    def _guess_repeated_field(
        self, start: int, stop: int, end: int
    ) -> tuple[Integers, Integers] | None:
        """Find everything that looks like a message whose fields 1 and 2 are numbers.

        The guess is right if each of them ends where the next begins. Otherwise return None.
        """
        positions = np.flatnonzero(self._bytes[start:stop] == self._data[start]) + start
        first = self._after_short_varint(positions + 1)
        second = self._after_short_varint(first + 1)
        alike = (self._bytes[first] == tag(1, VARINT)) & (self._bytes[second] == tag(2, VARINT))
        positions = positions[alike]
        lengths, starts = self.varints(positions + 1)
        ends = starts + lengths
        if len(positions) and positions[0] == start and stop <= ends[-1] <= end:
            return (starts, ends) if np.array_equal(ends[:-1], positions[1:]) else None
        return None

    def _after_short_varint(self, start: Integers) -> Integers:
        after: Integers = start + 1 + (self._bytes.take(start) >> 7)
        return after

    def columns(self, start: Integers, end: Integers) -> Iterator[Fields]:
        """Yield the first field of each message, then the second where there is one, and so on."""
        rows = np.arange(len(start))
        for _ in range(_MAX_FIELDS):
            if not (left := start < end).all():
                rows, start, end = rows[left], start[left], end[left]
            if not len(rows):
                return
            kind, value, start = self.next_fields(start)
            if not (whole := start <= end).all():
                self.damaged = True
                kind = np.where(whole, kind, 0)
            yield Fields(rows, kind, value, start)

    def next_fields(self, start: Integers) -> tuple[Integers, Integers, Integers]:
        """Decode the field at each position, and return the tags, values and ends."""
        kind, start = self.varints(start)
        value, after = self.varints(start)
        wire_type = kind & 7
        if not wire_type.any():
            return kind, value, after
        # Viewed as unsigned, a negative size is too large, like any other wrong size.
        sized_end = after + np.minimum(value.view(np.uint64), self.size).view(np.int64)
        if (sized := wire_type == SIZED).all():
            return kind, after, sized_end
        fixed_end = start + np.where(wire_type == FIXED64, 8, 4)
        end = np.where(sized, sized_end, np.where(wire_type == VARINT, after, fixed_end))
        return kind, np.where(sized, after, value), end

    def varints(self, start: Integers) -> tuple[Integers, Integers]:
        """Return the varint at each position, and the position after each."""
        first = self._bytes.take(start)
        if first.max(initial=0) < 128:
            return first.astype(np.int64), start + 1
        word = self._words[start]
        stops = ~word & _HIGH_BITS
        own_bits = stops ^ (stops - np.uint64(1))
        value, end = _join_varint_bits(word & own_bits), start + (np.bitwise_count(own_bits) >> 3)
        if len(longer := np.flatnonzero(stops == 0)):
            ninth, tenth = (self._bytes[end[longer] + n].astype(np.int64) for n in (0, 1))
            value[longer] |= (ninth & 127) << 56 | (tenth & ninth >> 7) << 63
            end[longer] += 1 + (ninth >> 7)
        return value, end

    def _varint(self, start: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[start]
            value, start = value | (byte & 127) << shift, start + 1
            if byte < 128:
                break
        return (value + 2**63) % 2**64 - 2**63, start


def _join_varint_bits(word: np.ndarray) -> Integers:
    """Join the seven low bits of each of a word's eight bytes into one number."""
    bits = word.view(np.int64)
    bits = bits & 0x007F007F007F007F | (bits & 0x7F007F007F007F00) >> 1
    bits = bits & 0x00003FFF00003FFF | (bits & 0x3FFF00003FFF0000) >> 2
    return bits & 0x000000000FFFFFFF | (bits & 0x0FFFFFFF00000000) >> 4
