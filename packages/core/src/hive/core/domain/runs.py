"""The program that a run starts, the run's record, and its results."""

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
    """A command with its environment. Anything left unset comes from `[run]` in the config.

    Attributes:
        command: A shell line, or a list of words that reach the program exactly as given.
        env: The environment variables to set.
        cwd: The working folder. By default, it is the current folder on this machine and the home
            folder on any other.
        setup: A shell line to run first, such as `conda activate x`.

    Raises:
        InputError: The command is empty, a variable's name is invalid, or a value contains NUL.
    """

    command: str | Sequence[str]
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    setup: str | None = None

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
        """The command as one shell line."""
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


@dataclass(frozen=True, kw_only=True)
class RankResult:
    """How the program ended on one target.

    Attributes:
        target: Where the program ran.
        exit_code: The program's exit status, or 128 plus the signal that ended it. It is 124 after
            a timeout, 125 if the program never started, and 255 if the rank was lost.
        stdout: The standard output, unless it was passed to `on_output`.
        stderr: The standard error, unless it was passed to `on_output`.
        truncated: Whether part of the output is missing.
        error: What went wrong outside the program, where the status does not explain it.
    """

    target: Target
    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""
    truncated: bool = False
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The results of all ranks of a run. Iterating or indexing gives the `RankResult`s.

    Attributes:
        id: The run's id.
        exit_code: The status of the first rank to fail in a distributed run, and the highest status
            in any other.
        ranks: The result of each rank, in rank order.
    """

    id: str
    exit_code: int
    ranks: tuple[RankResult, ...]

    def __iter__(self) -> Iterator[RankResult]:
        return iter(self.ranks)

    def __len__(self) -> int:
        return len(self.ranks)

    def __getitem__(self, rank: int) -> RankResult:
        return self.ranks[rank]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The stored description of a run, from which `run:ID` finds its nodes.

    Attributes:
        id: The run's id, in hexadecimal digits.
        command: The command, as one shell line.
        started_at: When the run was started.
        detached: Whether the run continues without a client.
        distributed: Whether its ranks start together and end when one fails.
        targets: The target of each rank.
    """

    id: str
    command: str
    started_at: datetime
    detached: bool
    distributed: bool
    targets: tuple[Target, ...]
