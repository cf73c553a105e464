"""Files, trees and globs, from many nodes into a numbered folder for each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hive.cluster.shell import transfers
from hive.cluster.shell.transfers import OnProgress, Tally, Transfer
from hive.core import Connection, HiveError, InputError, Node, Target, load_inventory

_LABEL = "ip.txt"
_LONGEST_ADDRESS = 300


async def get(
    targets: Iterable[Target],
    patterns: Sequence[str],
    destination: Path,
    *,
    flat: bool,
    fanout: int,
    on_progress: OnProgress | None,
) -> list[Transfer]:
    transfers.check_paths([*patterns, str(destination)])
    targets = transfers.accounts(targets)
    folders = _folders(targets, destination, flat=flat)
    slots = transfers.slots_for(fanout)

    async def download(target: Target, connection: Connection, tally: Tally) -> None:
        folder, errors = folders[target], []
        _prepare(folder, None if flat else target.node)
        tally.path = str(folder)
        async with slots:
            for pattern in patterns:
                try:
                    got = connection.get(pattern, folder, into=True, on_progress=tally.progress)
                    tally.add(await got)
                except HiveError as error:  # One missing file is no reason to leave the others.
                    errors.append(error)
        if errors:
            raise errors[0]

    return await transfers.on_each(targets, download, on_progress)


def _folders(targets: Sequence[Target], destination: Path, *, flat: bool) -> dict[Target, Path]:
    """Within a cluster the number is the rank, so a later `get` from fewer nodes lines up."""
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination} is not a folder.")
    if flat:
        if len(targets) > 1:
            raise InputError("A flat copy is from one node, since files would clash.")
        return dict.fromkeys(targets, destination)
    ranks = {target.node.rank for target in targets} - {None}
    if len(ranks) == len(targets) and len({target.node.cluster for target in targets}) == 1:
        return {target: destination / str(target.node.rank) for target in targets}
    folders = {target: destination / str(place) for place, target in enumerate(targets)}
    _refuse_to_mix(folders)
    return folders


def _refuse_to_mix(folders: dict[Target, Path]) -> None:
    labels = {target: _label_of(folder) for target, folder in folders.items()}
    foreign = {t: label for t, label in labels.items() if label not in (None, _address(t.node))}
    owners = {_address(node): node.name for node in load_inventory()} if foreign else {}
    for target, label in foreign.items():
        if label in owners:
            raise InputError(
                f"{folders[target]} has the files of {owners[label]}, not of {target.node.name}.",
                remedy="Choose another destination, or the same nodes as before.",
            )


def _label_of(folder: Path) -> str | None:
    label = folder / _LABEL
    if label.is_symlink() or not label.is_file():
        return None
    with label.open(errors="replace") as file:
        return file.read(_LONGEST_ADDRESS)


def _address(node: Node) -> str:
    return node.address or node.name


def _prepare(folder: Path, node: Node | None) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if node:
            # The node may have sent a link of this name last time.
            (folder / _LABEL).unlink(missing_ok=True)
            (folder / _LABEL).write_text(_address(node))
    except OSError as error:
        raise HiveError(f"Cannot write {error.filename}: {error.strerror}.") from error
