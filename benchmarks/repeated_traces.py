"""Makes long traces by repeating a real one, keeping the layout that it was written in."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

from hive.profiler.formats.planes import Plane, Space
from hive.profiler.formats.wire import PADDING, SIZED, VARINT, Field, WireReader, tag

_SHIFTED = re.compile(
    rb'("ts": |"correlation": |"External id": |"id": |"Ev Idx": |ProfilerStep#)(\d+)'
)
_ID_SHIFT = 10_000_000
_PLANE, _LINE, _EVENT, _STAT = (tag(number, SIZED) for number in (1, 3, 4, 4))
_OFFSET = tag(2, VARINT)


def repeat_kineto(source: Path, target: Path, size: int) -> None:
    """Write a Kineto trace of at least `size` bytes, shifting each copy's times and ids."""
    text = gzip.decompress(source.read_bytes())
    start, end = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    numbers = [(match[1], int(match[2])) for match in _SHIFTED.finditer(text, start, end)]
    template = _SHIFTED.sub(rb"\1%d", text[start:end].replace(b"%", b"%%").rstrip())
    times = [number for key, number in numbers if key == b'"ts": ']
    steps = sum(key == b"ProfilerStep#" for key, _ in numbers)
    shifts = {b'"ts": ': max(times) - min(times) + 1, b"ProfilerStep#": steps}
    pairs = [(number, shifts.get(key, _ID_SHIFT)) for key, number in numbers]
    with target.open("wb") as out:
        out.write(text[:start])
        for copy in range(-(-size // (end - start))):
            out.write(b"," if copy else b"")
            out.write(template % tuple(number + copy * shift for number, shift in pairs))
        out.write(b"\n" + text[end:])


def repeat_xspace(source: Path, target: Path, size: int) -> None:
    """Write an XSpace of about `size` bytes, shifting each copy's times and ids."""
    data = source.read_bytes()
    wire = WireReader(bytearray(data + bytes(PADDING)))
    space = Space(wire)
    lines = [line for plane in space.planes for line in plane.lines()]
    period = max(int((e.offset_ps + e.duration_ps).max()) for n in lines for e in n.events(()))
    planes = iter(space.planes)
    fields = list(_fields(wire, 0, wire.size))
    in_lines = sum(
        len(raw)
        for plane, _ in fields
        if plane.tag == _PLANE
        for field, raw in _fields(wire, plane.value, plane.end)
        if field.tag == _LINE
    )
    repeater = _Repeater(wire, -(-size // in_lines), period)
    with target.open("wb") as out:
        for field, raw in fields:
            out.write(repeater.plane(field, next(planes)) if field.tag == _PLANE else raw)


class _Repeater:
    def __init__(self, wire: WireReader, copies: int, period_ps: int) -> None:
        self._wire, self._copies, self._period_ps = wire, copies, period_ps

    def plane(self, field: Field, plane: Plane) -> bytes:
        shifts = {"device_offset_ps": self._period_ps, "correlation_id": _ID_SHIFT}
        by_key = {key: shifts[name] for name, key in plane.stat_keys(shifts).items()}
        parts = _fields(self._wire, field.value, field.end)
        return _sized(
            _PLANE, [self._line(f, by_key) if f.tag == _LINE else raw for f, raw in parts]
        )

    def _line(self, line: Field, shifts: dict[int, int]) -> bytes:
        parts = list(_fields(self._wire, line.value, line.end))
        copies = [self._copies_of(field, shifts) for field, _ in parts if field.tag == _EVENT]
        before = [raw for field, raw in parts if field.tag < _EVENT]
        after = [raw for field, raw in parts if field.tag > _EVENT]
        return _sized(_LINE, [*before, *map(b"".join, zip(*copies, strict=True)), *after])

    def _copies_of(self, event: Field, shifts: dict[int, int]) -> list[bytes]:
        columns: list[list[bytes]] = []
        for field, raw in _fields(self._wire, event.value, event.end):
            stat = list(self._wire.fields(field.value, field.end)) if field.tag == _STAT else []
            if field.tag == _OFFSET:
                columns.append(self._shifted_copies(field, self._period_ps))
            elif len(stat) == 2 and (shift := shifts.get(stat[0].value)):
                key = self._wire.content(field.value, stat[0].end)
                columns.append(
                    [_sized(_STAT, [key, n]) for n in self._shifted_copies(stat[1], shift)]
                )
            else:
                columns.append([raw] * self._copies)
        return [_sized(_EVENT, list(parts)) for parts in zip(*columns, strict=True)]

    def _shifted_copies(self, field: Field, shift: int) -> list[bytes]:
        values = (field.value + copy * shift for copy in range(self._copies))
        return [bytes([field.tag]) + _varint(value) for value in values]


def _fields(wire: WireReader, start: int, end: int) -> Iterator[tuple[Field, bytes]]:
    for field in wire.fields(start, end):
        yield field, wire.content(start, field.end)
        start = field.end


def _sized(kind: int, parts: list[bytes]) -> bytes:
    content = b"".join(parts)
    return bytes([kind]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    number, digits = number % 2**64, bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
