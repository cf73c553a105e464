"""Packs the data that the timeline's script draws, within a bounded size."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hive.core import plural
from hive.profiler.analysis.call_tree import depths
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.report.alignment import AlignedProfile, AlignedTrack
from hive.profiler.report.excerpt import Excerpt
from hive.profiler.report.page.boxes import Boxes, make_boxes
from hive.profiler.report.page.filters import NAME_BYTES, display_text
from hive.profiler.trace import Kind

MAX_BOXES = 500_000
MAX_TRACKS = 2_000
MAX_DEPTH = 200
MAX_NAMES_BYTES = 3_000_000

# The colour name, as the charts use it, and the legend label of each kind of event.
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


class PackedTimeline(NamedTuple):
    """The timeline's data, with the legend and the notes that are shown beside it."""

    data: str
    """Deflated JSON in Base64, so that no event name in it can be mistaken for markup."""
    legend: list[tuple[str, str]]
    notes: list[str]


def pack_timeline(aligned: AlignedProfile) -> PackedTimeline | None:
    """Pack a profile's events for the page's script, or return None if it has none."""
    if not aligned.tracks:
        return None
    busiest = set(sorted(aligned.tracks, key=len, reverse=True)[:MAX_TRACKS])
    tracks = [track for track in aligned.tracks if track in busiest]
    boxes, excerpt = make_boxes(tracks, MAX_BOXES - 3 * len(tracks))
    packer = _TrackPacker()
    for track, track_boxes in zip(tracks, boxes, strict=True):
        packer.add(track, track_boxes)
    # The `TimelineData` and `TrackColumns` types in scripts/tracks.js must match these keys.
    document = {
        "length": aligned.length_ns,
        "inFull": excerpt and [excerpt.start_ns, excerpt.end_ns],
        "kinds": [KINDS[kind] for kind in Kind],
        "names": _shorten_names(list(packer.names)),
        "tracks": packer.columns,
    }
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False)
    return PackedTimeline(
        data=base64.b64encode(zlib.compress(text.encode(), 5)).decode(),
        legend=list(dict.fromkeys(KINDS[kind] for kind in Kind if kind in packer.kinds)),
        notes=list(_notes(aligned, excerpt, packer.too_deep)),
    )


class _TrackPacker:
    def __init__(self) -> None:
        self.columns: list[dict[str, object]] = []
        self.names: dict[str, int] = {}
        self.kinds: set[int] = set()
        self.too_deep = 0

    def add(self, track: AlignedTrack, boxes: Boxes) -> None:
        depth = depths(boxes.end_ns)
        shown = depth < MAX_DEPTH
        self.too_deep += int(boxes.events[~shown].sum())
        boxes, trace = Boxes(*(column[shown] for column in boxes)), track.recording.trace
        used, indexes = np.unique(boxes.name, return_inverse=True)
        numbers = [self.names.setdefault(trace.names[name], len(self.names)) for name in used]
        self.kinds.update(np.unique(boxes.kind).tolist())
        self.columns.append(
            {
                "group": display_text(track.group, 150),
                "title": display_text(track.info.name, 100),
                "rank": trace.rank,
                "sampled": trace.sampled,
                "name": np.array(numbers)[indexes].tolist(),
                "kind": boxes.kind.tolist(),
                "depth": depth[shown].tolist(),
                "delay": np.diff(boxes.start_ns, prepend=-track.recording.offset_ns).tolist(),
                "duration": (boxes.end_ns - boxes.start_ns).tolist(),
                "events": boxes.events.tolist(),
                "busy": boxes.busy_pct.tolist(),
            }
        )


def _shorten_names(names: Sequence[str]) -> list[str]:
    sizes = np.array([len(display_text(name).encode()) for name in names])
    limit = NAME_BYTES
    while np.minimum(sizes, limit).sum() > MAX_NAMES_BYTES:
        limit = limit * 9 // 10
    return [display_text(name, limit) for name in names]


def _notes(aligned: AlignedProfile, excerpt: Excerpt | None, too_deep: int) -> Iterator[str]:
    if excerpt:
        start, end, cutoff = excerpt.start_ns, excerpt.end_ns, excerpt.cutoff_ns
        yield (
            f"The recording has {aligned.events:,} events. From {format_time_us(start / 1000)} to "
            f"{format_time_us(end / 1000)} each is drawn. Elsewhere, those of up to "
            f"{format_time_us(cutoff / 1000)} are joined into blocks, which a search skips. "
            "The numbers on this page count every event."
        )
    if len(aligned.tracks) > MAX_TRACKS:
        yield f"Only the {MAX_TRACKS:,} busiest of {len(aligned.tracks):,} tracks are drawn."
    if too_deep:
        yield f"The timeline omits {plural(too_deep, 'event')} nested over {MAX_DEPTH} deep."
    if not aligned.shares_one_clock:
        yield "Recordings whose clocks lie far apart each start at 0, so they are not aligned."
