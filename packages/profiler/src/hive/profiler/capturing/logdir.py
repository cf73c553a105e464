"""The folder of one capture, where TensorBoard and XProf look for it."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hive.core import HiveError, InputError, cache_dir
from hive.profiler.capturing.session import Session
from hive.profiler.prices import FILE as PRICES
from hive.profiler.prices import save_prices

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Capture:
    """What a capture wrote. It stands for its folder wherever a path is taken."""

    folder: Path | str
    """A string is a URL, for a log directory that was given as one. So are the files then."""
    files: tuple[Path | str, ...]
    missing: Mapping[str, str]
    """Each host or rank that gave no trace, and why."""
    warnings: tuple[str, ...] = ()
    interrupted: bool = False
    """Whether Ctrl-C ended it early."""

    def __fspath__(self) -> str:
        return str(self.folder)


class Destination:
    """Traces are written to `folder`. For a URL that is a stop on their way."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder = folder
        self._url = url

    def keep(self, session: Session) -> Capture:
        """Whatever came. If nothing did, the reasons are raised."""
        missing = dict(sorted(session.missing.items()))
        if not session.files:
            raise _as_one(list(missing.values()))
        files = sorted(session.files)
        save_prices(self.folder, session.nodes)
        return Capture(
            folder=self._url or self.folder,
            files=tuple(self._upload(files, self._url) if self._url else files),
            missing={source: error.message for source, error in missing.items()},
            warnings=tuple(session.warnings),
            interrupted=session.stopping.is_set(),
        )

    def _upload(self, files: list[Path], url: str) -> list[str]:
        from hive.profiler import buckets

        prices = list(self.folder.glob(PRICES))
        try:
            uploaded = [buckets.upload(file, url) for file in files]
            for file in prices:
                buckets.upload(file, url)
        except HiveError as error:
            error.remedy = f"The traces are kept in {self.folder}."
            raise
        for file in (*files, *prices):
            file.unlink()
        return uploaded


@contextlib.contextmanager
def destination(logdir: str | os.PathLike[str]) -> Iterator[Destination]:
    """Tried first, so that nothing is recorded that cannot be kept. Removed if it stays empty."""
    text = os.fspath(logdir).removeprefix("file://")
    if "://" not in text:
        with _new_folder(Path(text).expanduser() / "plugins" / "profile", text) as folder:
            yield Destination(folder)
        return
    from hive.profiler import buckets

    url = buckets.unused_folder(f"{text.rstrip('/')}/plugins/profile", _names())
    with _new_folder(cache_dir() / "captures", str(cache_dir())) as folder:
        yield Destination(folder, url)


@contextlib.contextmanager
def _new_folder(parent: Path, logdir: str) -> Iterator[Path]:
    try:
        made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
        parent.mkdir(parents=True, exist_ok=True)
        folder = next(parent / name for name in _names() if _make(parent / name))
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


def _names() -> Iterator[str]:
    stamp = datetime.now().astimezone().strftime("%Y_%m_%d_%H_%M_%S")
    yield stamp
    yield from (f"{stamp}_{repeat}" for repeat in itertools.count(2))


def _make(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _as_one(errors: list[HiveError]) -> HiveError:
    first, *others = errors
    if len(others) >= _MOST_NAMED:
        first.message += f" The other {len(others)} gave no trace either."
    else:
        first.message = " ".join(dict.fromkeys(error.message for error in errors))
    return first
