"""Lists the files of a project folder that are copied to a node, and those that are left out."""

import heapq
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hive.core.errors import InputError
from hive.core.ignore.patterns import Rule, is_ignored, read_rules
from hive.core.ignore.repository import Repository
from hive.core.text import plural, shorten

MAX_LEFT_OUT_LISTED = 100
_MAX_NAMES_IN_NOTICE = 8
_VERSION_CONTROL = {".git", ".hg", ".svn"}
_BYTECODE = "__pycache__"
_PLACEHOLDERS = (".git", ".keep", "README")
"""The prefixes of files that exist only to keep an ignored folder in a repository."""
_ANY_NAME = "\x01"
"""A name that only a rule for all names matches."""


@dataclass(frozen=True, kw_only=True)
class ProjectFiles:
    """The files of a project folder that are copied to a node.

    Attributes:
        root: The folder. All other paths are relative to it.
        files: The files, links and empty folders to copy.
        left_out: Up to 100 ignored paths, those nearest to the root first. A folder ends with a
            slash. Version control folders and `__pycache__` are ignored too, but are not listed.
        left_out_count: The total number of ignored paths. An ignored folder counts as one.
    """

    root: Path
    files: tuple[str, ...]
    left_out: tuple[str, ...] = ()
    left_out_count: int = 0

    @property
    def left_out_notice(self) -> str | None:
        """One sentence that names what was left out, or None if nothing was."""
        if not self.left_out:
            return None
        named = [shorten(name, 60) for name in self.left_out[:_MAX_NAMES_IN_NOTICE]]
        more = self.left_out_count - len(named)
        listed = ", ".join(named) + (f" and {more:,} more" if more else "")
        return f"Left out {plural(self.left_out_count, 'ignored path')}: {listed}."


def list_project_files(
    root: Path, *, on_file: Callable[[Path], object] | None = None
) -> ProjectFiles:
    """List the files in a folder that Git tracks or does not ignore.

    Virtual environments and version control folders are left out as well, and a .hiveignore file
    overrides Git. No rule applies to `root` itself.

    Args:
        root: The project's folder.
        on_file: Called with each path as it is found. It may raise to stop the listing.

    Returns:
        The files to copy, and those that were left out.

    Raises:
        InputError: A folder, an ignore file or Git's index cannot be read.
    """
    root = Path(os.path.realpath(root))
    files: list[str] = []
    left_out: list[str] = []
    try:
        for path in _walk(root, _scope_in(root), left_out.append):
            files.append(str(path.relative_to(root)))
            if on_file:
                on_file(path)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or root}: {error.strerror}.",
            remedy="Make it readable, or add it to .hiveignore.",
        ) from error
    nearest = heapq.nsmallest(MAX_LEFT_OUT_LISTED, left_out, key=lambda p: p[:-1].count("/"))
    return ProjectFiles(
        root=root,
        files=tuple(files),
        left_out=tuple(name.removeprefix(str(root)).lstrip("/") for name in nearest),
        left_out_count=len(left_out),
    )


@dataclass(frozen=True)
class _Scope:
    """The rules that are in force in one folder."""

    repository: Repository | None = None
    git_rules: tuple[Rule, ...] = ()
    hive_rules: tuple[Rule, ...] = ()
    only_tracked: bool = False
    """Whether the folder is ignored, and is visited only for the tracked files in it."""

    def entering(self, folder: Path) -> "_Scope":
        nested = Repository.at(folder)
        excluded = nested.exclude_rules() if nested else []
        return replace(
            self,
            repository=nested or self.repository,
            git_rules=(*self.git_rules, *excluded, *read_rules(folder, folder / ".gitignore")),
            hive_rules=(*self.hive_rules, *read_rules(folder, folder / ".hiveignore")),
        )

    def ignores_untracked(self, path: Path, *, is_folder: bool) -> bool:
        if self.only_tracked or is_ignored(self.git_rules, path, is_folder=is_folder):
            return True
        # A virtual environment works only where it was made.
        return is_folder and (path.name == _BYTECODE or (path / "pyvenv.cfg").exists())

    def tracks(self, path: Path) -> bool:
        return bool(self.repository and self.repository.tracks(path))


def _scope_in(root: Path) -> _Scope:
    """Collect the rules for the contents of `root`, from the top of its repository down.

    A user who names an ignored folder wants its contents, so the rules that ignore it are dropped.
    """
    scope = _Scope()
    chain = (root, *root.parents)
    top = next((level for level, folder in enumerate(chain) if Repository.at(folder)), 0)
    for level in range(top, 0, -1):
        scope = scope.entering(chain[level])
    if any(
        folder.name in _VERSION_CONTROL or scope.ignores_untracked(folder, is_folder=True)
        for folder in chain[:top]
    ):
        scope = replace(scope, git_rules=())
    if any(is_ignored(scope.hive_rules, folder, is_folder=True) for folder in chain[:top]):
        scope = replace(scope, hive_rules=())
    scope = scope.entering(root)
    return replace(scope, git_rules=()) if _ignores_all_contents(root, scope) else scope


def _ignores_all_contents(folder: Path, scope: _Scope) -> bool:
    """Return whether a rule such as `data/*`, or `*` in the folder, ignores all that is in it."""
    if Repository.at(folder) or not is_ignored(
        scope.git_rules, folder / _ANY_NAME, is_folder=False
    ):
        return False
    return all(
        is_ignored(scope.git_rules, path, is_folder=path.is_dir()) and not scope.tracks(path)
        for path in folder.iterdir()
        if not path.name.startswith(_PLACEHOLDERS)
    )


def _walk(folder: Path, scope: _Scope, leave_out: Callable[[str], object]) -> Iterator[Path]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name in _VERSION_CONTROL:
            continue
        override = is_ignored(scope.hive_rules, path, is_folder=is_folder)
        ignored = override is None and scope.ignores_untracked(path, is_folder=is_folder)
        if override or (ignored and not scope.tracks(path)):
            if entry.name != _BYTECODE:
                leave_out(f"{path}/" if is_folder else str(path))
        elif is_folder and any(path.iterdir()):
            yield from _walk(path, replace(scope.entering(path), only_tracked=ignored), leave_out)
        elif is_folder or entry.is_symlink() or entry.is_file():
            yield path
