"""What a run starts, and what comes of it."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime

from hive.core.domain.nodes import Target
from hive.core.errors import InputError

TIMED_OUT = 124
NEVER_STARTED = 125
NOT_FOUND = 127
LOST = 255


@dataclass(frozen=True)
class Program:
    """A command and its surroundings. What is left out comes from `[run]` in the config."""

    command: str | Sequence[str]
    """A string is a shell line. The words of a list reach the program exactly as given."""
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    """By default the current folder on this machine, and the home folder on any other."""
    setup: str | None = None
    """A shell line to run first, such as `conda activate x`."""

    def __post_init__(self) -> None:
        if not self.command or not self.line.strip():
            raise InputError("There is no command to run.", remedy="Put it after `--`.")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise InputError(f"'{name}' is not a valid name for an environment variable.")
        if "\0" in "".join([self.line, self.cwd or "", self.setup or "", *self.env.values()]):
            raise InputError("A command, folder or variable cannot hold a NUL character.")

    @property
    def line(self) -> str:
        """The command as a shell would take it."""
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


@dataclass(frozen=True, kw_only=True)
class RankResult:
    """How the program ended on one target."""

    target: Target
    exit_code: int
    """The program's status, 128 plus a signal, 124 timed out, 125 never started, or 255 lost."""
    stdout: bytes = b""
    stderr: bytes = b""
    truncated: bool = False
    """Whether only the end of the output was kept."""
    error: str | None = None
    """What went wrong around the program, where its status does not tell."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Iterating over it, or indexing it, gives its ranks."""

    id: str
    exit_code: int
    """The first failure of a distributed run, and the highest status of any other."""
    ranks: tuple[RankResult, ...]

    def __iter__(self) -> Iterator[RankResult]:
        return iter(self.ranks)

    def __len__(self) -> int:
        return len(self.ranks)

    def __getitem__(self, rank: int) -> RankResult:
        return self.ranks[rank]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    id: str
    command: str
    started_at: datetime
    detached: bool
    distributed: bool
    targets: tuple[Target, ...]
