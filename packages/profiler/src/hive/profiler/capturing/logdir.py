"""The folder of one capture, where TensorBoard and XProf look for it."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hive.core import HiveError, InputError

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Capture:
    """What a capture wrote. It stands for its folder wherever a path is taken."""

    folder: Path
    files: tuple[Path, ...]
    missing: Mapping[str, str]
    """Each host or rank that gave no trace, and why."""

    def __fspath__(self) -> str:
        return str(self.folder)


@contextlib.contextmanager
def capture_folder(logdir: str | os.PathLike[str]) -> Iterator[Path]:
    """Made first, so that nothing is recorded that cannot be kept. Removed if it stays empty."""
    if "://" in os.fspath(logdir):
        raise InputError(f"{logdir} is not a local folder.", remedy="Capture locally, then copy.")
    parent = Path(logdir).expanduser() / "plugins" / "profile"
    try:
        made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
        folder = _new_folder(parent)
    except OSError as error:
        raise InputError(
            f"Cannot write in {logdir}: {error.strerror}.", remedy="Choose another --logdir."
        ) from error
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            for empty in (folder, *made):
                empty.rmdir()


def _new_folder(parent: Path) -> Path:
    stamp = datetime.now().astimezone().strftime("%Y_%m_%d_%H_%M_%S")
    folder, repeats = parent / stamp, itertools.count(2)
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = parent / f"{stamp}_{next(repeats)}"
        else:
            return folder


def file_name(source: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]+", "_", source).strip("_.") + suffix


def gathered(folder: Path, names: Sequence[str], outcomes: Sequence[Path | HiveError]) -> Capture:
    """Whatever came. If nothing did, the reasons are raised."""
    errors = {
        name: outcome
        for name, outcome in zip(names, outcomes, strict=True)
        if isinstance(outcome, HiveError)
    }
    if files := tuple(outcome for outcome in outcomes if isinstance(outcome, Path)):
        missing = {name: error.message for name, error in errors.items()}
        return Capture(folder=folder, files=files, missing=missing)
    first, *others = errors.values()
    if len(others) >= _MOST_NAMED:
        first.message += f" The other {len(others)} gave no trace either."
    else:
        first.message = " ".join(error.message for error in errors.values())
    raise first
