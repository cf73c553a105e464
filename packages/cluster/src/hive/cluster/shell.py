"""Commands on many nodes at once, for scripts."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from hive.core import Program, RunResult, Target, parse_duration, run


class Shell:
    """Acts on these targets: a cluster's, or any that `hive.core.select` gives."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.targets = tuple(targets)

    def run(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        setup: str | None = None,
        timeout: str | timedelta | None = None,
        fanout: int = 64,
        distributed: bool = False,
    ) -> RunResult:
        """Run a shell line, or a list of exact words. The result's `ranks` are in node order."""
        return run(
            self.targets,
            Program(command, env=env or {}, cwd=cwd, setup=setup),
            distributed=distributed,
            timeout=None if timeout is None else parse_duration(timeout),
            fanout=fanout,
        )
