"""The structure of an XSpace: planes, their lines, and each line's events as columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hive.core import InputError
from hive.profiler.formats.errors import LimitError
from hive.profiler.formats.wire import SIZED, VARINT, Field, WireReader, tag
from hive.profiler.protos import decode
from hive.profiler.trace import Integers

MAX_PARTS = 2_000_000
ABSENT = -1

_BATCH_BYTES = 2**19
_PLANE, _ERROR, _WARNING = (tag(number, SIZED) for number in (1, 2, 3))
_NAME, _LINE, _EVENT_TYPE, _STAT_TYPE, _PLANE_STAT = (tag(n, SIZED) for n in (2, 3, 4, 5, 6))
_LINE_TIME, _EVENT = tag(3, VARINT), tag(4, SIZED)
_TYPE, _OFFSET, _DURATION, _OCCURRENCES = (tag(number, VARINT) for number in (1, 2, 3, 5))
_STAT, _STAT_TEXT = tag(4, SIZED), tag(5, SIZED)


class EventType(NamedTuple):
    """The names and HLO category that all events of one type share."""

    name: str
    display_name: str = ""
    category: str = ""


@dataclass(frozen=True)
class Events:
    """A batch of one line's events, as columns."""

    stats: dict[str, Integers]
    """The values of each stat, or `ABSENT`. A text is given as its key in the plane's `texts`."""
    type: Integers
    offset_ps: Integers
    duration_ps: Integers
    occurrences: Integers
    """Nonzero for an aggregate of many events, which has no position in time."""


class Space:
    """A whole XSpace, with a plane for each host and device."""

    def __init__(self, wire: WireReader) -> None:
        self.wire = wire
        self.warnings: list[str] = []
        self.planes: list[Plane] = []
        self._parts = 0
        for field in self.fields(0, wire.size):
            if field.tag == _PLANE:
                self.planes.append(Plane(self, field))
            elif field.tag in (_ERROR, _WARNING):
                self.warnings.append(wire.text(field.value, field.end))

    def fields(self, start: int, end: int) -> Iterator[Field]:
        """Yield the fields between two positions, counting each towards the limit."""
        for field in self.wire.fields(start, end):
            self.count_parts(1)
            yield field

    def count_parts(self, parts: int) -> None:
        """Count work that is done in Python and not in NumPy, and raise at `MAX_PARTS`."""
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise LimitError(f"it has more than the limit of {MAX_PARTS:,} lines and op names")


class Plane:
    """The recording of one host or device, with a line for each thread or stream."""

    def __init__(self, space: Space, plane: Field) -> None:
        self.space = space
        parts: dict[int, list[Field]] = {}
        for field in space.fields(plane.value, plane.end):
            parts.setdefault(field.tag, []).append(field)
        self._parts = parts
        self.name = "".join(space.wire.text(*field[1:]) for field in parts.get(_NAME, []))
        entries = self._decoded(_STAT_TYPE, "StatTypeEntry")
        self.texts: dict[int, str] = {entry.key: _text(entry.value.name) for entry in entries}
        self._keys = {text: key for key, text in self.texts.items()}

    def lines(self) -> Iterator["Line"]:
        """Return the plane's lines, in file order."""
        return (Line(self, field) for field in self._parts.get(_LINE, []))

    def event_types(self) -> dict[int, EventType]:
        """Decode the plane's event types, by key."""
        entries = self._decoded(_EVENT_TYPE, "EventTypeEntry")
        return {entry.key: self._event_type(entry.value) for entry in entries}

    def stat_value(self, stat_name: str) -> int:
        """Return a numeric stat of the plane itself, or 0 if it has none by that name."""
        stats = self._decoded(_PLANE_STAT, "Stat")
        key = self._keys.get(stat_name)
        return next((int(s.unsigned or s.signed) for s in stats if s.type == key), 0)

    def stat_keys(self, names: Collection[str]) -> dict[str, int]:
        """Return the key of each of the named stats that this plane defines."""
        return {name: self._keys[name] for name in names if name in self._keys}

    def key_of(self, text: str) -> int:
        """Return the key of a text in `texts`, giving a new text a negative key."""
        if text not in self._keys:
            self._keys[text] = ABSENT - 1 - len(self._keys)
            self.texts[self._keys[text]] = text
        return self._keys[text]

    def _event_type(self, message: Any) -> EventType:
        stats = message.stats if (key := self._keys.get("hlo_category")) else ()
        texts = (self.texts.get(s.reference) or _text(s.text) for s in stats if s.type == key)
        return EventType(_text(message.name), _text(message.display_name), next(texts, ""))

    def _decoded(self, kind: int, message: str) -> Iterator[Any]:
        for field in self._parts.get(kind, []):
            try:
                yield decode(message, self.space.wire.content(field.value, field.end))
            except InputError:
                self.space.wire.damaged = True


class Line:
    """One thread or stream of a plane.

    This relies on the order in which every protobuf library writes a line: its name and time come
    before its events.
    """

    def __init__(self, plane: Plane, line: Field) -> None:
        self.position, self.name, self.timestamp_ns = line.value, "", 0
        self._plane, self._wire = plane, plane.space.wire
        self._start, self._end = line.value, line.end
        for field in plane.space.fields(line.value, line.end):
            if field.tag == _EVENT:
                break
            if field.tag == _NAME:
                self.name = self._wire.text(field.value, field.end)
            elif field.tag == _LINE_TIME:
                self.timestamp_ns = field.value
            self._start = field.end

    def events(self, stat_names: Collection[str]) -> Iterator[Events]:
        """Yield the line's events in batches, with the values of the named stats."""
        start, stats = self._start, self._plane.stat_keys(stat_names)
        while start < self._end and self._wire.content(start, start + 1)[0] == _EVENT:
            starts, ends = self._wire.repeated_field(start, self._end, _BATCH_BYTES)
            if not len(ends):
                self._wire.damaged = True
                return
            self._plane.space.count_parts(40)
            yield self._columns(starts, ends, stats)
            start = int(ends[-1])
        # A line's other fields follow its events, so an event among them means damage.
        if any(field.tag == _EVENT for field in self._plane.space.fields(start, self._end)):
            self._wire.damaged = True

    def _columns(self, start: Integers, end: Integers, keys: dict[str, int]) -> Events:
        numbers = {kind: np.zeros_like(start) for kind in (_TYPE, _OFFSET, _DURATION, _OCCURRENCES)}
        stats = {name: np.full_like(start, ABSENT) for name in keys}
        for rows, kind, value, after in self._wire.columns(start, end):
            lowest, highest = kind.min(), kind.max()
            for wanted in (_STAT, *numbers):
                if not lowest <= wanted <= highest:
                    continue
                selected = slice(None) if lowest == highest else np.flatnonzero(kind == wanted)
                if wanted != _STAT:
                    numbers[wanted][rows[selected]] = value[selected]
                elif keys:
                    self._read_stats(rows[selected], value[selected], after[selected], keys, stats)
        return Events(stats, *numbers.values())

    def _read_stats(
        self,
        rows: Integers,
        start: Integers,
        end: Integers,
        keys: dict[str, int],
        stats: dict[str, Integers],
    ) -> None:
        """Fill in `stats`. Each is stored as its key and then its value, unless that is 0."""
        stat, start = self._wire.varints(start + 1)
        for name, key in keys.items():
            if not len(selected := np.flatnonzero(stat == key)):
                continue
            kind, value, after = self._wire.next_fields(np.minimum(start[selected], end[selected]))
            whole = after <= end[selected]
            texts = np.flatnonzero(whole & (kind == _STAT_TEXT))
            positions = zip(value[texts].tolist(), after[texts].tolist(), strict=True)
            value[texts] = [
                self._plane.key_of(self._wire.text(*position)) for position in positions
            ]
            stats[name][rows[selected]] = np.where(whole, value, 0)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
