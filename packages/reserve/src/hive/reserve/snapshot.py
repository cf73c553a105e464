"""The files of a folder that go to a node: what Git would not ignore, within a size limit."""

import gzip
import io
import os
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from hive.core import InputError, format_memory, read_text

MAX_FILES = 50_000
MIB = 1024**2

_NEVER_SENT = {".git", ".hg", ".svn", "__pycache__"}


@dataclass(frozen=True)
class Snapshot:
    root: Path
    files: tuple[str, ...]
    """Relative to the root. Links and empty folders are among them."""
    size: int


@dataclass(frozen=True)
class _Rule:
    """One line of an ignore file."""

    base: str
    """The folder that it is relative to, with its last slash."""
    matches: Callable[[str], bool]
    ignores: bool
    only_folders: bool


def list_snapshot(root: Path, *, limit_mib: int) -> Snapshot:
    """Stops at the first file past a limit, however much more there is."""
    files: list[str] = []
    sizes: Counter[str] = Counter()
    total = 0
    for path in _walk(root, _inherited_rules(root)):
        relative, size = path.relative_to(root), path.lstat().st_size
        files.append(str(relative))
        sizes[relative.parts[0]] += size
        total += size
        if total > limit_mib * MIB:
            raise _too_much(root, format_memory(limit_mib), sizes)
        if len(files) > MAX_FILES:
            counts = Counter(name.partition("/")[0] for name in files)
            raise _too_much(root, f"{MAX_FILES:,} files", counts)
    return Snapshot(root, tuple(files), total)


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
                    remedy="Add it to .gitignore.",
                ) from error
    return packed.getvalue()


def _too_much(root: Path, limit: str, shares: Counter[str]) -> InputError:
    return InputError(
        f"The node does not share {root}, and a snapshot of it is over the limit of {limit}.",
        remedy=f"Add '{shares.most_common(1)[0][0]}' to .gitignore, or name a folder on the node "
        "with --cwd. `[reserve] snapshot_limit` sets the size.",
    )


def _walk(folder: Path, inherited: list[_Rule]) -> Iterator[Path]:
    rules = inherited + _read_rules(folder, folder / ".gitignore")
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name in _NEVER_SENT or _is_ignored(path, rules, is_folder=is_folder):
            continue
        if is_folder and not any(path.iterdir()):
            yield path
        elif is_folder and not (path / "pyvenv.cfg").exists():  # It works only where it was made.
            yield from _walk(path, rules)
        elif entry.is_symlink() or entry.is_file():
            yield path


def _is_ignored(path: Path, rules: list[_Rule], *, is_folder: bool) -> bool:
    """The last line that matches decides."""
    name = str(path)
    for rule in reversed(rules):
        applies = name.startswith(rule.base) and (is_folder or not rule.only_folders)
        if applies and rule.matches(name.removeprefix(rule.base)):
            return rule.ignores
    return False


def _inherited_rules(root: Path) -> list[_Rule]:
    """Those of the repository's folders above `root`."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    if not top:
        return []
    rules = _read_rules(top, top / ".git" / "info" / "exclude")
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            rules += _read_rules(folder, folder / ".gitignore")
    below_top = (folder for folder in (root, *root.parents) if top in folder.parents)
    # Working in an ignored folder is no wish to send nothing.
    return [] if any(_is_ignored(each, rules, is_folder=True) for each in below_top) else rules


def _read_rules(folder: Path, file: Path) -> list[_Rule]:
    lines = read_text(file).split("\n") if file.is_file() else []
    trimmed = (re.sub(r"(?<!\\) +$", "", line) for line in lines if not line.startswith("#"))
    return [_rule(folder, line) for line in trimmed if line.strip("!/")]


def _rule(folder: Path, line: str) -> _Rule:
    pattern = line.removeprefix("!").removesuffix("/")
    anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    return _Rule(
        base=f"{folder}/".replace("//", "/"),
        matches=glob.compile(anchored, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE).match,
        ignores=not line.startswith("!"),
        only_folders=line.endswith("/"),
    )
