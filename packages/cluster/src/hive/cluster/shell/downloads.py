"""Files, trees and globs, from many nodes into a numbered folder for each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hive.cluster.shell import download_origins, transfers
from hive.cluster.shell.transfers import OnProgress, Tally, Transfer
from hive.core import Connection, ExcludePatterns, HiveError, InputError, PartialCopyError, Target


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
    transfers.check_paths([*patterns, str(destination)])
    exclude = ExcludePatterns(exclude).patterns
    targets = transfers.accounts(targets)
    folders = _folders(targets, destination, flat=flat)
    slots = transfers.slots_for(fanout)

    async def fetch(connection: Connection, pattern: str, folder: Path, tally: Tally) -> None:
        try:
            copied = await connection.get(
                pattern,
                folder,
                into=True,
                exclude=exclude,
                overwrite=overwrite,
                on_progress=tally.progress,
            )
        except PartialCopyError as error:
            tally.add(error.copied)
            raise
        tally.add(copied)

    async def download(target: Target, connection: Connection, tally: Tally) -> None:
        folder, errors = folders[target], []
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        tally.path = str(folder)
        try:
            async with slots:
                for pattern in patterns:
                    try:
                        await fetch(connection, pattern, folder, tally)
                    except HiveError as error:  # One missing file is no reason to leave the others.
                        errors.append(error)
        finally:
            if not flat:  # The label comes last, since the node may have an ip.txt of its own.
                with _writing(folder):
                    download_origins.note(folder, target.node)
        if errors:
            raise _joined(errors)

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
    download_origins.refuse_to_mix({folder: target.node for target, folder in folders.items()})
    return folders


def _joined(errors: Sequence[HiveError]) -> HiveError:
    messages = dict.fromkeys(error.message for error in errors)
    remedies = dict.fromkeys(error.remedy for error in errors if error.remedy)
    return HiveError(" ".join(messages), remedy=" ".join(remedies) or None)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HiveError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
