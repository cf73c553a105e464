"""What a GPU of each trace's node cost, kept beside the traces so that it moves with them."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from hive.core import InputError, Node, atomic_write, probe

FILE = ".prices.json"
VERSION = 1

_MOST_BYTES = 2**22


def save_prices(folder: Path, nodes: Mapping[Path, Node]) -> None:
    """`nodes` has the node of each trace. Its price is shared evenly by its GPUs or MIG slices."""
    priced = {node.id: node for node in nodes.values() if node.hourly_price}
    free = {node.id: 0.0 for node in nodes.values() if node.hourly_price == 0}
    shares = free | {
        reading.node.id: (reading.node.hourly_price or 0) / count
        for reading in (probe(priced.values()) if priced else ())
        if (count := sum(not device.mig_enabled for device in reading.devices))
    }
    if prices := {file.name: shares[node.id] for file, node in nodes.items() if node.id in shares}:
        with atomic_write(folder / FILE) as draft:
            draft.write_text(json.dumps({"version": VERSION, "gpu_hourly_prices": prices}))


def read_prices(folder: Path) -> dict[str, float]:
    """In US dollars an hour, by the name of the trace."""
    file = folder / FILE
    try:
        if not file.is_file():
            return {}
        with file.open("rb") as stream:
            stored = json.loads(stream.read(_MOST_BYTES))
        prices = {name: float(price) for name, price in stored["gpu_hourly_prices"].items()}
        if stored["version"] == VERSION and all(0 <= one < math.inf for one in prices.values()):
            return prices
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ):
        pass
    raise InputError(f"{file} is damaged or from a newer hive, so idle time has no price.")
