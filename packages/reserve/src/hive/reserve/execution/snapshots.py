"""Snapshots of a local folder: the files that Git tracks or does not ignore, up to a size limit."""

import gzip
import io
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hive.core import InputError, ProjectFiles, format_memory, list_project_files

MAX_FILES = 50_000
MIB = 1024**2


@dataclass(frozen=True, kw_only=True)
class Snapshot(ProjectFiles):
    """The files of a folder that are sent to a node, with their total size in bytes."""

    size: int


def list_snapshot(root: Path, *, limit_mib: int) -> Snapshot:
    """List the files to send, and raise InputError as soon as they exceed a limit."""
    root = root.resolve()
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    total_size = total_count = 0

    def count(path: Path) -> None:
        nonlocal total_size, total_count
        top, size = path.relative_to(root).parts[0], path.lstat().st_size
        sizes[top] += size
        counts[top] += 1
        total_size += size
        total_count += 1
        if total_size > limit_mib * MIB:
            raise _over_limit_error(root, format_memory(limit_mib), sizes)
        if total_count > MAX_FILES:
            raise _over_limit_error(root, f"{MAX_FILES:,} files", counts)

    project = list_project_files(root, on_file=count)
    return Snapshot(**vars(project), size=total_size)


def pack(snapshot: Snapshot) -> bytes:
    """Return the snapshot as a gzipped tar, whose bytes stay the same while the folder does."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w|") as archive,
    ):
        for name in snapshot.files:
            try:
                archive.add(snapshot.root / name, name, recursive=False)
            except OSError as error:
                raise InputError(
                    f"Cannot copy {snapshot.root / name}: {error.strerror or error}.",
                    remedy="Add it to .hiveignore.",
                ) from error
    return packed.getvalue()


def _over_limit_error(root: Path, limit: str, totals: Counter[str]) -> InputError:
    return InputError(
        f"The node does not share {root}, and a snapshot of it is over the limit of {limit}.",
        remedy=f"Add '{totals.most_common(1)[0][0]}' to .gitignore, or to .hiveignore if Git "
        "tracks it. Or name a folder on the node with --cwd. `[reserve] snapshot_limit` sets the "
        "size.",
    )
