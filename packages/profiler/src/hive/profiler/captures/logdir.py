"""Creates a capture's folder where TensorBoard and XProf look for it, and saves the result."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hive.core import HiveError, InputError, cache_dir
from hive.profiler.captures.session import CaptureSession
from hive.profiler.prices import PRICES_FILE, save_prices

_MAX_ERRORS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Capture:
    """The result of a capture. It can be used wherever a path is, and stands for its folder.

    Attributes:
        folder: The folder that holds the traces. It is a string if the log directory is a URL.
        files: The trace files, which are also strings for a URL.
        missing: The reason for each host or rank that gave no trace.
        warnings: Problems that did not prevent a trace.
        interrupted: Whether Ctrl-C ended the capture early.
    """

    folder: Path | str
    files: tuple[Path | str, ...]
    missing: Mapping[str, str]
    warnings: tuple[str, ...] = ()
    interrupted: bool = False

    def __fspath__(self) -> str:
        return str(self.folder)


class Destination:
    """The local folder that traces are written to, and the URL to upload them to, if any."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder = folder
        self._url = url

    def finish(self, session: CaptureSession) -> Capture:
        """Save the prices, upload the traces if needed, and return the result.

        If no source gave a trace, raise one error with their reasons.
        """
        missing = dict(sorted(session.missing.items()))
        if not session.files:
            raise _combine_errors(list(missing.values()))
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
        from hive.profiler import object_storage

        prices = list(self.folder.glob(PRICES_FILE))
        try:
            uploaded = [object_storage.upload(file, url) for file in files]
            for file in prices:
                object_storage.upload(file, url)
        except HiveError as error:
            error.remedy = f"The traces are kept in {self.folder}."
            raise
        for file in (*files, *prices):
            file.unlink()
        return uploaded


@contextlib.contextmanager
def open_destination(logdir: str | os.PathLike[str]) -> Iterator[Destination]:
    """Create a new capture folder under `logdir`, and remove it afterwards if it stays empty.

    This is done before recording, so that nothing is recorded that cannot be saved.
    """
    text = os.fspath(logdir).removeprefix("file://")
    if "://" not in text:
        with _new_folder(Path(text).expanduser() / "plugins" / "profile", text) as folder:
            yield Destination(folder)
        return
    from hive.profiler import object_storage

    url = object_storage.find_unused_folder(f"{text.rstrip('/')}/plugins/profile", _folder_names())
    with _new_folder(cache_dir() / "captures", str(cache_dir())) as folder:
        yield Destination(folder, url)


@contextlib.contextmanager
def _new_folder(parent: Path, logdir: str) -> Iterator[Path]:
    try:
        created = [folder for folder in (parent, *parent.parents) if not folder.exists()]
        parent.mkdir(parents=True, exist_ok=True)
        folder = next(parent / name for name in _folder_names() if _try_mkdir(parent / name))
    except OSError as error:
        raise InputError(
            f"Cannot write in {logdir}: {error.strerror}.", remedy="Choose another --logdir."
        ) from error
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            for empty in (folder, *created):
                empty.rmdir()


def _folder_names() -> Iterator[str]:
    stamp = datetime.now().astimezone().strftime("%Y_%m_%d_%H_%M_%S")
    yield stamp
    yield from (f"{stamp}_{repeat}" for repeat in itertools.count(2))


def _try_mkdir(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _combine_errors(errors: list[HiveError]) -> HiveError:
    first, *others = errors
    if len(others) >= _MAX_ERRORS_SHOWN:
        first.message += f" The other {len(others)} gave no trace either."
    else:
        first.message = " ".join(dict.fromkeys(error.message for error in errors))
    return first
