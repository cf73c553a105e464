"""`read`, which finds the traces in the files, folders and URLs that a user names."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from hive.core import InputError
from hive.profiler.formats.errors import NotATraceError
from hive.profiler.formats.file_reader import is_export, read_file
from hive.profiler.formats.processes import assign_ranks, traces_of_earlier_runs
from hive.profiler.prices import PRICES_FILE, read_prices
from hive.profiler.trace import Profile, Trace

_SUFFIXES = (".json", ".json.gz", ".xplane.pb", ".xplane.pb.gz")
# The second slash is optional, because `Path` removes it from a URL.
_URL = re.compile(r"([a-z][a-z0-9+]+)://?(.*)")


def read(*paths: str | os.PathLike[str]) -> Profile:
    """Read Kineto, XSpace and sampled traces, gzipped or not.

    A file that is named must be readable. An unreadable file in a folder is skipped with a warning.
    If a folder holds several captures or runs, only the newest is read.

    Args:
        *paths: Trace files, folders to search, or URLs of either. A `Capture` is accepted too.

    Returns:
        A profile with one trace for each file, in order of rank.

    Raises:
        InputError: No path is given, a folder holds no trace, or a named file is unreadable, is not
            a trace or exceeds a limit.
    """
    if not paths:
        raise InputError("There is nothing to read.", remedy="Name a trace file or a folder.")
    traces: dict[Path, Trace] = {}
    warnings: list[str] = []
    for path in paths:
        for trace in _read_any(os.fspath(path), warnings):
            traces.setdefault(trace.file.resolve(), trace)
    ranked = sorted(
        assign_ranks(list(traces.values()), warnings), key=lambda trace: trace.rank or 0
    )
    warnings += [*_absent_ranks(ranked), *_mixed_runs(ranked)]
    return Profile(tuple(ranked), tuple(dict.fromkeys(warnings)))


def _read_any(path: str, warnings: list[str]) -> list[Trace]:
    path = path.removeprefix("file://")
    if (match := _URL.fullmatch(path)) and not Path(path).exists():
        return _read_url(f"{match[1]}://{match[2].rstrip('/')}", warnings)
    # Path's own expanduser raises for an unknown user.
    return _read_local(Path(os.path.expanduser(path)), warnings)  # noqa: PTH111


def _read_local(path: Path, warnings: list[str]) -> list[Trace]:
    return _with_prices(
        _read_folder(path, warnings) if path.is_dir() else [read_file(path)], warnings
    )


def _read_url(url: str, warnings: list[str]) -> list[Trace]:
    """Read from a temporary copy, and put the URL in place of its path in every result."""
    with tempfile.TemporaryDirectory(prefix="hive-profile-") as scratch:
        copy, local_warnings = Path(scratch, "copy"), list[str]()
        _download(url, copy, warnings)
        try:
            traces = _read_local(copy, local_warnings)
        except InputError as error:
            error.message = error.message.replace(str(copy), url)
            raise
    warnings += [warning.replace(str(copy), url) for warning in local_warnings]
    return [replace(trace, file=Path(url, trace.file.relative_to(copy))) for trace in traces]


def _download(url: str, copy: Path, warnings: list[str]) -> None:
    """Download only what would be read, since a log directory may hold much else."""
    from hive.profiler import object_storage

    if (listed := object_storage.list_files(url)) is None:
        object_storage.download(url, copy)
        return
    files = [Path(url, file) for file in listed if _may_be_trace(file)]
    if len(captures := _capture_folders(files)) > 1:
        newest = max(captures, key=lambda folder: _natural_key(folder.name))
        warnings.append(_newest_only_warning(len(captures), f"{url}/{newest.relative_to(url)}"))
        files = [file for file in files if file.parent == newest]
    wanted = {path for file in files for path in (file, file.with_name(PRICES_FILE))}
    copy.mkdir()
    for file in listed:
        if Path(url, file) in wanted:
            object_storage.download(f"{url}/{file}", copy / file)


def _with_prices(traces: list[Trace], warnings: list[str]) -> list[Trace]:
    prices: dict[Path, float] = {}
    for folder in dict.fromkeys(trace.file.parent for trace in traces):
        try:
            prices |= {folder / name: price for name, price in read_prices(folder).items()}
        except InputError as error:
            warnings.append(error.message)
    return [replace(trace, gpu_hourly_price=prices.get(trace.file)) for trace in traces]


def _absent_ranks(traces: list[Trace]) -> Iterator[str]:
    world_size = max(trace.world_size or 0 for trace in traces)
    present = sorted({trace.rank or 0 for trace in traces if (trace.rank or 0) < world_size})
    gaps = [(low + 1, high - 1) for low, high in itertools.pairwise([-1, *present, world_size])]
    if absent := [f"{a}-{b}" if a < b else str(a) for a, b in gaps if a <= b]:
        yield (
            f"The job has {world_size} ranks, and there is no trace of {', '.join(absent)}. "
            "The slowest may be among those."
        )


def _mixed_runs(traces: list[Trace]) -> Iterator[str]:
    """Warn of a rank that has traces in two folders, since one run writes to one folder."""
    for trace, other in itertools.pairwise(traces):
        if trace.rank == other.rank and trace.file.resolve().parent != other.file.resolve().parent:
            yield (
                f"{trace.file} and {other.file} are both of rank {trace.rank}, and were added up. "
                "If they are two runs, use `hive profile diff`."
            )
            return


def _read_folder(folder: Path, warnings: list[str]) -> list[Trace]:
    traces, errors = [], []
    for file in _newest_capture(list(_candidates(folder)), warnings):
        try:
            traces.append(read_file(file))
        except InputError as error:
            errors.append(error)
    if not traces:
        raise next((e for e in errors if not isinstance(e, NotATraceError)), _no_trace(folder))
    warnings += [f"{error.message} It was skipped." for error in errors]
    # The processes of one capture may follow each other, as the commands of a script do.
    if _capture_folders([trace.file for trace in traces]) or not (
        earlier := traces_of_earlier_runs(traces)
    ):
        return traces
    warnings.append(
        f"{folder} holds several runs, and only the newest was read. Name an earlier one's files, "
        f"such as {earlier[-1].file}, to read it."
    )
    return [trace for trace in traces if trace not in earlier]


def _no_trace(folder: Path) -> InputError:
    return InputError(
        f"There is no trace in {folder}.",
        remedy="Traces are named *.json, *.json.gz or *.xplane.pb. `hive profile` makes them.",
    )


def _candidates(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted((name for name in subfolders if name[0] != "."), key=_natural_key)
        for name in sorted(names, key=_natural_key):
            file = Path(parent, name)
            if _may_be_trace(PurePath(name)) and _is_original(file):
                yield file


def _may_be_trace(relative: PurePath) -> bool:
    """Check a file's suffix, and reject hidden paths, which include any with `..` in them."""
    is_hidden = any(part.startswith(".") for part in relative.parts)
    return not is_hidden and relative.name.lower().endswith(_SUFFIXES)


def _is_original(file: Path) -> bool:
    return file.is_file() and not _copies_an_xspace(file) and not is_export(file)


def _copies_an_xspace(file: Path) -> bool:
    """Return whether a file is the shortened JSON that JAX or XProf writes beside an XSpace."""
    if file.name == "perfetto_trace.json.gz":
        return any(file.parent.glob("*.xplane.pb"))
    xspace = file.with_name(file.name.replace(".trace.json.gz", ".xplane.pb"))
    return xspace != file and xspace.exists()


def _natural_key(name: str) -> list[str]:
    """Return a sort key that puts node-2 before node-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _newest_capture(files: list[Path], warnings: list[str]) -> list[Path]:
    if len(captures := _capture_folders(files)) < 2:
        return files
    newest = max(captures, key=lambda folder: (_written_at(folder, files), folder))
    warnings.append(_newest_only_warning(len(captures), str(newest)))
    return [file for file in files if file.parent == newest]


def _capture_folders(files: list[Path]) -> set[Path]:
    return {file.parent for file in files if file.parts[-4:-2] == ("plugins", "profile")}


def _newest_only_warning(count: int, folder: str) -> str:
    return f"Of {count} captures, only the newest was read: {folder}"


def _written_at(folder: Path, files: list[Path]) -> float:
    """Return when a folder's traces were written. A viewer's caches make the folder look newer."""
    return max(file.stat().st_mtime for file in files if file.parent == folder)
