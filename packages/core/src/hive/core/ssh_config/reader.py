"""The package's entry point, which returns the options that SSH config files give to a host."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from hive.core.ssh_config.evaluation import Evaluation, Login
from hive.core.ssh_config.local_machine import LocalCommands
from hive.core.ssh_config.options import Options
from hive.core.ssh_config.syntax import Block, ConfigFiles, check_include_depth

FILE_CACHE_S = 1.0
"""How long a parsed file is cached. A server runs for months, and must see edits."""


class OpenSshConfig:
    """Evaluates SSH config files for any number of hosts, caching the parsed files briefly."""

    def __init__(self, commands: LocalCommands | None = None) -> None:
        self._commands = commands or LocalCommands()
        self._files = ConfigFiles()
        self._read_at = time.monotonic()

    async def options_for(
        self, login: Login, paths: list[Path], *, assume: bool | None = None
    ) -> Options:
        """Return the options that the files give to a login, with tokens and variables expanded.

        With `assume`, nothing is run or looked up, and every `exec` and `localnetwork` criterion
        counts as met or as not met.
        """
        if assume is None and time.monotonic() - self._read_at >= FILE_CACHE_S:
            self._files, self._read_at = ConfigFiles(), time.monotonic()
        return await Evaluation(self._files, self._commands, login, assume=assume).options(paths)

    def hosts(self, path: Path) -> dict[str, str]:
        """Return each name after `Host` that is not a pattern, with the line that first has it."""
        locations: dict[str, str] = {}
        for _, block in self._walk(path, depth=1):
            if (header := block.header) and header.keyword == "host":
                for word in header.words:
                    if not re.search(r"[*?!]", word):
                        locations.setdefault(word, header.location)
        return locations

    def includes(self, path: Path, other: Path) -> bool:
        """Return whether `other` is the file at `path`, or one that it includes."""
        return any(file.samefile(other) for file in {file for file, _ in self._walk(path, depth=1)})

    def _walk(self, path: Path, depth: int) -> Iterator[tuple[Path, Block]]:
        for block in self._files.blocks(path):
            yield path, block
            for include in block.includes:
                check_include_depth(include, depth)
                for pattern in include.words:
                    for included in self._files.included(pattern, by_system_file=False):
                        yield from self._walk(included, depth + 1)
