"""The parts of an XSpace: planes, their lines, and the events of a line as columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hive.core import InputError
from hive.profiler.formats.errors import LimitError
from hive.profiler.formats.wire import SIZED, VARINT, Field, Wire, tag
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
    name: str
    display_name: str = ""
    category: str = ""


@dataclass(frozen=True)
class Events:
    stats: dict[str, Integers]
    """ABSENT where an event has none. A text is its key in the plane's `texts`."""
    type: Integers
    offset_ps: Integers
    duration_ps: Integers
    occurrences: Integers
    """Not 0 for a summary of many events, which has no place in time."""


class Space:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.remarks: list[str] = []
        self.planes: list[Plane] = []
        self._parts = 0
        for field in self.fields(0, wire.size):
            if field.tag == _PLANE:
                self.planes.append(Plane(self, field))
            elif field.tag in (_ERROR, _WARNING):
                self.remarks.append(wire.text(field.value, field.end))

    def fields(self, start: int, end: int) -> Iterator[Field]:
        for field in self.wire.fields(start, end):
            self.spend(1)
            yield field

    def spend(self, parts: int) -> None:
        """Bounds the work that is done in Python, one part at a time."""
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise LimitError(f"it has more than the limit of {MAX_PARTS:,} lines and op names")


class Plane:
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
        return (Line(self, field) for field in self._parts.get(_LINE, []))

    def event_types(self) -> dict[int, EventType]:
        entries = self._decoded(_EVENT_TYPE, "EventTypeEntry")
        return {entry.key: self._event_type(entry.value) for entry in entries}

    def number(self, stat_name: str) -> int:
        stats = self._decoded(_PLANE_STAT, "Stat")
        key = self._keys.get(stat_name)
        return next((int(s.unsigned or s.signed) for s in stats if s.type == key), 0)

    def stat_keys(self, names: Collection[str]) -> dict[str, int]:
        return {name: self._keys[name] for name in names if name in self._keys}

    def key_of(self, text: str) -> int:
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
    """Relies on the order in which every protobuf library writes: name and time before events."""

    def __init__(self, plane: Plane, line: Field) -> None:
        self.place, self.name, self.timestamp_ns = line.value, "", 0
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
        start, stats = self._start, self._plane.stat_keys(stat_names)
        while start < self._end and self._wire.content(start, start + 1)[0] == _EVENT:
            starts, ends = self._wire.series(start, self._end, _BATCH_BYTES)
            if not len(ends):
                self._wire.damaged = True
                return
            self._plane.space.spend(40)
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
                these = slice(None) if lowest == highest else np.flatnonzero(kind == wanted)
                if wanted != _STAT:
                    numbers[wanted][rows[these]] = value[these]
                elif keys:
                    self._take_stats(rows[these], value[these], after[these], keys, stats)
        return Events(stats, *numbers.values())

    def _take_stats(
        self,
        rows: Integers,
        start: Integers,
        end: Integers,
        keys: dict[str, int],
        stats: dict[str, Integers],
    ) -> None:
        """A stat is its key and then its value, which is left out if it is 0."""
        stat, start = self._wire.varints(start + 1)
        for name, key in keys.items():
            if not len(these := np.flatnonzero(stat == key)):
                continue
            kind, value, after = self._wire.next_fields(np.minimum(start[these], end[these]))
            whole = after <= end[these]
            texts = np.flatnonzero(whole & (kind == _STAT_TEXT))
            places = zip(value[texts].tolist(), after[texts].tolist(), strict=True)
            value[texts] = [self._plane.key_of(self._wire.text(*place)) for place in places]
            stats[name][rows[these]] = np.where(whole, value, 0)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
