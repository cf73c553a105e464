"""What the timeline's script draws, packed to a bounded size."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hive.core import plural
from hive.profiler.analysis.nesting import depths
from hive.profiler.analysis.wording import time_text
from hive.profiler.report.excerpt import Excerpt
from hive.profiler.report.lineup import Lineup, Strip
from hive.profiler.report.page.boxes import Boxes, boxes_of
from hive.profiler.report.page.words import NAME_BYTES, legible
from hive.profiler.trace import Kind

MAX_BOXES = 500_000
MAX_TRACKS = 2_000
MAX_DEPTH = 200
MAX_NAMES_BYTES = 3_000_000

# The colour of each kind, by the name that the charts give it, and its words.
KINDS = {
    Kind.STEP: ("step", "step"),
    Kind.HOST: ("other", "Python or marked code"),
    Kind.OP: ("ops", "op or launch"),
    Kind.INPUT: ("input", "data loader"),
    Kind.SYNC: ("sync", "wait for a device"),
    Kind.COMPILE: ("compile", "compilation"),
    Kind.COLLECTIVE: ("communication", "communication"),
    Kind.COMPUTE: ("compute", "compute"),
    Kind.COMMUNICATION: ("communication", "communication"),
    Kind.COPY: ("copy", "memory copy"),
    Kind.CONTROL: ("queued", "loop or branch"),
}


class Timeline(NamedTuple):
    data: str
    """JSON, deflated, in Base64. So no name in it can be taken for markup."""
    legend: list[tuple[str, str]]
    notes: list[str]


def timeline_of(lineup: Lineup) -> Timeline | None:
    if not lineup.strips:
        return None
    busiest = set(sorted(lineup.strips, key=len, reverse=True)[:MAX_TRACKS])
    strips = [strip for strip in lineup.strips if strip in busiest]
    boxes, excerpt = boxes_of(strips, MAX_BOXES - 3 * len(strips))
    tracks = _Tracks()
    for strip, its_boxes in zip(strips, boxes, strict=True):
        tracks.add(strip, its_boxes)
    document = {
        "length": lineup.length_ns,
        "inFull": excerpt and [excerpt.start_ns, excerpt.end_ns],
        "kinds": [KINDS[kind] for kind in Kind],
        "names": _fitted(list(tracks.names)),
        "tracks": tracks.columns,
    }
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False)
    return Timeline(
        data=base64.b64encode(zlib.compress(text.encode(), 5)).decode(),
        legend=list(dict.fromkeys(KINDS[kind] for kind in Kind if kind in tracks.kinds)),
        notes=list(_notes(lineup, excerpt, tracks.too_deep)),
    )


class _Tracks:
    def __init__(self) -> None:
        self.columns: list[dict[str, object]] = []
        self.names: dict[str, int] = {}
        self.kinds: set[int] = set()
        self.too_deep = 0

    def add(self, strip: Strip, boxes: Boxes) -> None:
        depth = depths(boxes.end_ns)
        shown = depth < MAX_DEPTH
        self.too_deep += int(boxes.events[~shown].sum())
        boxes, trace = Boxes(*(column[shown] for column in boxes)), strip.source.trace
        used, places = np.unique(boxes.name, return_inverse=True)
        numbers = [self.names.setdefault(trace.names[name], len(self.names)) for name in used]
        self.kinds.update(np.unique(boxes.kind).tolist())
        self.columns.append(
            {
                "group": legible(strip.group, 150),
                "title": legible(strip.track.name, 100),
                "rank": trace.rank,
                "sampled": trace.sampled,
                "name": np.array(numbers)[places].tolist(),
                "kind": boxes.kind.tolist(),
                "depth": depth[shown].tolist(),
                "delay": np.diff(boxes.start_ns, prepend=-strip.source.offset_ns).tolist(),
                "duration": (boxes.end_ns - boxes.start_ns).tolist(),
                "events": boxes.events.tolist(),
                "busy": boxes.busy_pct.tolist(),
            }
        )


def _fitted(names: Sequence[str]) -> list[str]:
    sizes = np.array([len(legible(name).encode()) for name in names])
    limit = NAME_BYTES
    while np.minimum(sizes, limit).sum() > MAX_NAMES_BYTES:
        limit = limit * 9 // 10
    return [legible(name, limit) for name in names]


def _notes(lineup: Lineup, excerpt: Excerpt | None, too_deep: int) -> Iterator[str]:
    if excerpt:
        start, end, cutoff = excerpt.start_ns, excerpt.end_ns, excerpt.cutoff_ns
        yield (
            f"The recording has {lineup.events:,} events. From {time_text(start / 1000)} to "
            f"{time_text(end / 1000)} each is drawn. Elsewhere, those of up to "
            f"{time_text(cutoff / 1000)} are joined into blocks, which a search passes over. "
            "The numbers on this page count every event."
        )
    if len(lineup.strips) > MAX_TRACKS:
        yield f"Only the {MAX_TRACKS:,} busiest of {len(lineup.strips):,} tracks are drawn."
    if too_deep:
        yield f"It leaves out {plural(too_deep, 'event')} nested more than {MAX_DEPTH} deep."
    if not lineup.one_clock:
        yield "Recordings whose clocks lie far apart each start at 0, so they are not in step."
