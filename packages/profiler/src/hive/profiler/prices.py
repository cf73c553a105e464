"""Stores the GPU price of each trace's node beside the traces, so that it moves with them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hive.core import HiveError, InputError, Node, probe, read_versioned_json, write_versioned_json

PRICES_FILE = ".prices.json"
VERSION = 1

_MAX_BYTES = 2**22


def save_prices(folder: Path, nodes: Mapping[Path, Node]) -> None:
    """Write the price of one GPU for each trace, given the node that each trace came from.

    A node's price is shared evenly by its GPUs or MIG slices.
    """
    priced = {node.id: node for node in nodes.values() if node.hourly_price}
    free = {node.id: 0.0 for node in nodes.values() if node.hourly_price == 0}
    shares = free | {
        reading.node.id: (reading.node.hourly_price or 0) / count
        for reading in (probe(priced.values()) if priced else ())
        if (count := sum(not device.mig_enabled for device in reading.devices))
    }
    if prices := {file.name: shares[node.id] for file, node in nodes.items() if node.id in shares}:
        write_versioned_json(folder / PRICES_FILE, VERSION, {"gpu_hourly_prices": prices})


def read_prices(folder: Path) -> dict[str, float]:
    """Return the GPU prices of a folder's traces in US dollars an hour, by file name.

    The result is empty if the folder has no prices file. An unusable one raises `InputError`.
    """
    file = folder / PRICES_FILE
    try:
        if not file.is_file():  # Opening a pipe of this name would block.
            return {}
        return read_versioned_json(file, VERSION, _parse_prices, max_bytes=_MAX_BYTES) or {}
    except (HiveError, OSError) as error:
        raise InputError(
            f"{file} is damaged or from a newer hive, so idle time has no price."
        ) from error


def _parse_prices(document: dict[str, Any]) -> dict[str, float]:
    prices = {name: float(price) for name, price in document["gpu_hourly_prices"].items()}
    if not all(0 <= price < math.inf for price in prices.values()):
        raise ValueError("A price is negative or not finite.")
    return prices
