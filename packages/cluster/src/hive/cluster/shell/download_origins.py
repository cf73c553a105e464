"""Which node a folder of downloads is from.

Its ip.txt has only an address, and addresses change and are shared. So the node's name is noted
too, in the cache, which leaves the folder as ec2-cluster lays it out.
"""

import functools
import hashlib
import ipaddress
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from hive.cluster import stored
from hive.core import InputError, Inventory, Node, atomic_write, cache_dir, load_inventory

VERSION = 1
_LABEL = "ip.txt"
_LONGEST_ADDRESS = 300


def note(folder: Path, node: Node) -> None:
    """Label the folder with the node's address, unless it has an ip.txt that is not a label."""
    label, address = _label_of(folder), _address(node)
    if label != address:
        if os.path.lexists(folder / _LABEL) and not _is_label(folder, label):
            return
        with atomic_write(folder / _LABEL, durable=False) as draft:
            draft.write_text(address)
    if _noted_name(folder, address) != node.name:
        stored.write(_note_of(folder), VERSION, {"node": node.name, "address": address})


def _is_label(folder: Path, text: str | None) -> bool:
    """Return whether hive or ec2-cluster wrote this ip.txt. Neither adds a newline."""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text or ""))
    return text is not None and _noted_name(folder, text) is not None


def refuse_to_mix(nodes: Mapping[Path, Node]) -> None:
    inventory = functools.cache(load_inventory)
    for folder, node in nodes.items():
        if (label := _label_of(folder)) is None:
            continue
        origin = _noted_name(folder, label) or _guess(label, node, inventory)
        if origin != node.name:
            raise InputError(
                f"{folder} has the files of {origin}, not of {node.name}.",
                remedy="Choose another destination, or the same nodes as before.",
            )


def _guess(label: str, node: Node, inventory: Callable[[], Inventory]) -> str:
    """An address that no other node has now is taken for an earlier one of this node's."""
    if label == _address(node):
        return node.name
    return next((other.name for other in inventory() if _address(other) == label), node.name)


def _noted_name(folder: Path, label: str) -> str | None:
    """A note holds only while the folder has the label that it was made with."""
    with suppress(stored.DamagedFileError):
        return stored.read(
            _note_of(folder), VERSION, lambda f: str(f["node"]) if f["address"] == label else None
        )
    return None


def _note_of(folder: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()
    return cache_dir() / "downloads" / f"{digest[:32]}.json"


def _label_of(folder: Path) -> str | None:
    label = folder / _LABEL
    if label.is_symlink() or not label.is_file():
        return None
    with label.open(errors="replace") as file:
        return file.read(_LONGEST_ADDRESS)


def _address(node: Node) -> str:
    return node.address or node.name
