"""Parses patterns in the syntax of .gitignore, from an ignore file or from `--exclude`."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from hive.core.files import read_text


@dataclass(frozen=True)
class Rule:
    """One line of an ignore file."""

    base: str
    """The folder that the pattern is relative to, with its last slash."""
    matches: Callable[[str], bool]
    ignores: bool
    only_folders: bool

    def applies_to(self, path: str, *, is_folder: bool) -> bool:
        """Return whether the path lies below the rule's folder and matches its pattern."""
        in_scope = path.startswith(self.base) and (is_folder or not self.only_folders)
        return in_scope and self.matches(path.removeprefix(self.base))


def read_rules(folder: Path, file: Path) -> list[Rule]:
    """Read the rules that `file` gives for `folder`. A missing file has none."""
    # The names on disk are UTF-8 too, even where the locale makes Python spell them otherwise.
    lines = os.fsdecode(read_text(file).encode()).split("\n") if file.is_file() else []
    trimmed = (re.sub(r"(?<!\\) +$", "", line) for line in lines if not line.startswith("#"))
    base = f"{folder}/".replace("//", "/")
    return [parse_rule(line, base) for line in trimmed if line.strip("!/")]


def parse_rule(line: str, base: str = "") -> Rule:
    """Compile one line of an ignore file, whose pattern is relative to the folder `base`."""
    pattern = line.removeprefix("!").removesuffix("/")
    anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    return Rule(
        base=base,
        matches=glob.compile(anchored, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE).match,
        ignores=not line.startswith("!"),
        only_folders=line.endswith("/"),
    )


def is_ignored(rules: Sequence[Rule], path: Path, *, is_folder: bool) -> bool | None:
    """Return whether the last matching rule ignores `path`, or None if no rule matches."""
    name = str(path)
    matching = (rule for rule in reversed(rules) if rule.applies_to(name, is_folder=is_folder))
    return next((rule.ignores for rule in matching), None)
