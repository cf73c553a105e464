"""Files, trees and globs, from many nodes into a numbered folder for each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hive.cluster.shell import origins, transfers
from hive.cluster.shell.transfers import OnProgress, Tally, Transfer
from hive.core import Connection, HiveError, InputError, Node, Target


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
        folders = {target: destination / str(target.node.rank) for target in targets}
    else:
        folders = {target: destination / str(place) for place, target in enumerate(targets)}
    origins.refuse_to_mix({folder: target.node for target, folder in folders.items()})
    return folders


def _prepare(folder: Path, node: Node | None) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if node:
            origins.note(folder, node)
    except OSError as error:
        raise HiveError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
