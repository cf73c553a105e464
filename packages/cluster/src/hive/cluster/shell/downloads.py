"""Copies files, folders and globs from many nodes into a numbered local folder for each.

Each folder has a label, ip.txt, with its node's address. Addresses change and are shared, so the
node's name is recorded too. That record is in the cache, which keeps ec2-cluster's layout.
"""

import functools
import hashlib
import ipaddress
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hive.cluster.shell import transfers
from hive.cluster.shell.transfers import OnProgress, Transfer, TransferCounter
from hive.core import (
    Connection,
    DamagedDataError,
    ExcludePatterns,
    HiveError,
    InputError,
    Inventory,
    Node,
    PartialCopyError,
    Target,
    atomic_write,
    cache_dir,
    load_inventory,
    read_versioned_json,
    write_versioned_json,
)

VERSION = 1
_LABEL = "ip.txt"
_LONGEST_ADDRESS = 300


async def get(
    targets: Iterable[Target],
    patterns: Sequence[str],
    destination: Path,
    *,
    flat: bool,
    exclude: Sequence[str],
    overwrite: bool,
    fanout: int,
    on_progress: OnProgress | None,
) -> list[Transfer]:
    """Download the matching paths from every target, and return what happened on each."""
    transfers.check_paths([*patterns, str(destination)])
    exclude = ExcludePatterns(exclude).patterns
    targets = transfers.one_per_account(targets)
    folders = _folders(targets, destination, flat=flat)
    slots = transfers.fanout_semaphore(fanout)

    async def fetch(
        connection: Connection, pattern: str, folder: Path, counter: TransferCounter
    ) -> None:
        try:
            copied = await connection.get(
                pattern,
                folder,
                into=True,
                exclude=exclude,
                overwrite=overwrite,
                on_progress=counter.progress,
            )
        except PartialCopyError as error:
            counter.add(error.copied)
            raise
        counter.add(copied)

    async def download(target: Target, connection: Connection, counter: TransferCounter) -> None:
        folder, errors = folders[target], []
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        counter.path = str(folder)
        try:
            async with slots:
                for pattern in patterns:
                    try:
                        await fetch(connection, pattern, folder, counter)
                    except HiveError as error:  # One missing file is no reason to leave the others.
                        errors.append(error)
        finally:
            if not flat:  # The label comes last, since the node may have an ip.txt of its own.
                with _writing(folder):
                    _record_origin(folder, target.node)
        if errors:
            raise _combine_errors(errors)

    return await transfers.on_each(targets, download, on_progress)


def _folders(targets: Sequence[Target], destination: Path, *, flat: bool) -> dict[Target, Path]:
    """Return each target's folder, named by rank if possible so that later copies line up."""
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination} is not a folder.")
    if flat:
        if len(targets) > 1:
            raise InputError("A flat copy is from one node, since files would clash.")
        return dict.fromkeys(targets, destination)
    ranks = {target.node.rank for target in targets} - {None}
    if len(ranks) == len(targets) and len({target.node.cluster for target in targets}) == 1:
        folders = {target: destination / str(target.node.rank) for target in targets}
    else:
        folders = {target: destination / str(position) for position, target in enumerate(targets)}
    _check_origins({folder: target.node for target, folder in folders.items()})
    return folders


def _combine_errors(errors: Sequence[HiveError]) -> HiveError:
    messages = dict.fromkeys(error.message for error in errors)
    remedies = dict.fromkeys(error.remedy for error in errors if error.remedy)
    return HiveError(" ".join(messages), remedy=" ".join(remedies) or None)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error


def _record_origin(folder: Path, node: Node) -> None:
    """Record which node a folder is from, unless the folder has an ip.txt of the user's own."""
    label, address = _label_of(folder), _address(node)
    if label != address:
        if os.path.lexists(folder / _LABEL) and not _is_label(folder, label):
            return
        with atomic_write(folder / _LABEL, durable=False) as draft:
            draft.write_text(address)
    if _recorded_name(folder, address) != node.name:
        fields = {"node": node.name, "address": address}
        write_versioned_json(_record_path(folder), VERSION, fields, indent=2, private=True)


def _is_label(folder: Path, text: str | None) -> bool:
    """Return whether hive or ec2-cluster wrote this ip.txt. Neither adds a newline."""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text or ""))
    return text is not None and _recorded_name(folder, text) is not None


def _check_origins(nodes: Mapping[Path, Node]) -> None:
    """Raise InputError if a folder already holds the files of a different node."""
    inventory = functools.cache(load_inventory)
    for folder, node in nodes.items():
        if (label := _label_of(folder)) is None:
            continue
        origin = _recorded_name(folder, label) or _guess_origin(label, node, inventory)
        if origin != node.name:
            raise InputError(
                f"{folder} has the files of {origin}, not of {node.name}.",
                remedy="Choose another destination, or the same nodes as before.",
            )


def _guess_origin(label: str, node: Node, inventory: Callable[[], Inventory]) -> str:
    """Return the name of the node at the labelled address, or else assume that `node` had it."""
    if label == _address(node):
        return node.name
    return next((other.name for other in inventory() if _address(other) == label), node.name)


def _recorded_name(folder: Path, label: str) -> str | None:
    """Return the recorded node name, which is valid only while the folder has the same label."""
    with suppress(DamagedDataError):
        return read_versioned_json(
            _record_path(folder),
            VERSION,
            lambda fields: str(fields["node"]) if fields["address"] == label else None,
            package="hivectl-cluster",
        )
    return None


def _record_path(folder: Path) -> Path:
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
