"""The files of a folder that go to a node: what Git tracks or does not ignore, within a limit."""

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
    size: int


def list_snapshot(root: Path, *, limit_mib: int) -> Snapshot:
    """List the folder, and stop at the first file past a limit, however much more there is."""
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
            raise _too_much(root, format_memory(limit_mib), sizes)
        if total_count > MAX_FILES:
            raise _too_much(root, f"{MAX_FILES:,} files", counts)

    project = list_project_files(root, on_file=count)
    return Snapshot(**vars(project), size=total_size)


def pack(snapshot: Snapshot) -> bytes:
    """As a gzipped tar, which is the same for as long as the folder is."""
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


def _too_much(root: Path, limit: str, shares: Counter[str]) -> InputError:
    return InputError(
        f"The node does not share {root}, and a snapshot of it is over the limit of {limit}.",
        remedy=f"Add '{shares.most_common(1)[0][0]}' to .gitignore, or to .hiveignore if Git "
        "tracks it. Or name a folder on the node with --cwd. `[reserve] snapshot_limit` sets the "
        "size.",
    )
