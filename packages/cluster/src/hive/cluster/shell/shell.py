"""The blocking face of it all, for scripts and notebooks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO, Literal

from hive import core
from hive.cluster.shell import detached, downloads, hostfile, logs, transfers, uploads
from hive.cluster.shell.transfers import OnProgress, Transfer
from hive.core import FoundRun, HiveError, Program, RunResult, Target, block

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Duration = str | timedelta


class Shell:
    """Acts on these targets: a cluster's, or any that `hive.core.select` gives.

    Results are always in node order.
    """

    def __init__(self, targets: Iterable[Target]) -> None:
        self.targets = tuple(targets)

    def run(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        setup: str | None = None,
        timeout: Duration | None = None,
        fanout: int = 64,
        distributed: bool = False,
        stdin: str | bytes | IO[bytes] | None = None,
        on_output: Callable[[Target, Literal["stdout", "stderr"], bytes], object] | None = None,
    ) -> RunResult:
        """Run a shell line, or a list of exact words, and wait for it.

        The results hold the output, unless `on_output` takes it as it comes.
        """
        return core.run(
            self.targets,
            Program(command, env=env or {}, cwd=cwd, setup=setup),
            distributed=distributed,
            timeout=_duration(timeout),
            fanout=fanout,
            stdin=stdin.encode() if isinstance(stdin, str) else stdin,
            on_output=on_output,
        )

    def start(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        setup: str | None = None,
        timeout: Duration | None = None,
        fanout: int = 64,
        distributed: bool = False,
    ) -> str:
        """Start a run that outlives this process, and return its id."""
        program = Program(command, env=env or {}, cwd=cwd, setup=setup)
        starting = detached.start(
            self.targets,
            program,
            distributed=distributed,
            timeout=_duration(timeout),
            fanout=fanout,
        )
        return block(starting)[0].id

    def runs(self) -> list[FoundRun]:
        """The runs on these nodes, newest first, whichever machine started them."""
        return core.find_runs(dict.fromkeys(target.node for target in self.targets))

    def logs(self, run_id: str, *, tail: int | None = None) -> list[bytes]:
        """What each rank on these nodes has printed so far, or its last `tail` lines."""
        chunks: dict[Target, list[bytes]] = {rank: [] for rank in self._ranks(run_id)}
        reading = logs.read(list(chunks), lambda rank, chunk: chunks[rank].append(chunk), tail=tail)
        _raise_first(list(block(reading).values()))
        return [b"".join(each) for each in chunks.values()]

    def wait(self, run_id: str) -> RunResult:
        """Wait for the whole run to end. Ctrl-C leaves it running."""
        return block(detached.wait(self._id(run_id)))

    def kill(self, run_id: str, *, grace: Duration | None = None) -> None:
        """End every process of the run, on all its nodes: SIGTERM, and SIGKILL after `grace`."""
        block(detached.kill(self._id(run_id), _duration(grace)))

    def put(
        self,
        sources: Paths,
        destination: str | os.PathLike[str],
        *,
        exclude: Paths = (),
        fanout: int = transfers.FANOUT,
        check: bool = True,
        on_progress: OnProgress | None = None,
    ) -> list[Transfer]:
        """Copy files, trees or globs to every node, skipping what is unchanged.

        One source becomes `destination`. It goes inside if that ends with `/`, and so do several.
        `exclude` has patterns to leave out, such as `data` or `*.pt`. With `check`, a node's
        failure is raised once the others are done.
        """
        uploading = uploads.put(
            self.targets,
            _listed(sources),
            os.fspath(destination),
            exclude=_listed(exclude),
            fanout=fanout,
            on_progress=on_progress,
        )
        return _checked(block(uploading), check=check)

    def get(
        self,
        sources: Paths,
        destination: str | os.PathLike[str],
        *,
        flat: bool = False,
        exclude: Paths = (),
        overwrite: bool = False,
        fanout: int = transfers.FANOUT,
        check: bool = True,
        on_progress: OnProgress | None = None,
    ) -> list[Transfer]:
        """Like `put`, from every node into `destination/0`, `destination/1` and so on.

        With `flat`, from a single node into `destination` itself. Without `overwrite`, a file or
        link here is replaced only if it is an unedited copy from the same path of the same node.
        Any other is kept, which counts as a failure of that node.
        """
        downloading = downloads.get(
            self.targets,
            _listed(sources),
            Path(destination).expanduser(),
            flat=flat,
            exclude=_listed(exclude),
            overwrite=overwrite,
            fanout=fanout,
            on_progress=on_progress,
        )
        return _checked(block(downloading), check=check)

    def hostfile(self, *, slots: int | None = None) -> str:
        """A line of `ADDRESS slots=N` for each node. By default N is its number of GPUs."""
        return hostfile.as_text(hostfile.hosts_of(self.targets, slots))

    def _ranks(self, run_id: str) -> list[Target]:
        return detached.ranks_of(run_id, [target.node for target in self.targets])

    def _id(self, run_id: str) -> str:
        return self._ranks(run_id)[0].run or run_id


def _duration(value: Duration | None) -> timedelta | None:
    return None if value is None else core.parse_duration(value)


def _listed(paths: Paths) -> list[str]:
    return [
        os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _checked(results: list[Transfer], *, check: bool) -> list[Transfer]:
    if check:
        _raise_first([result.error for result in results if result.error])
    return results


def _raise_first(errors: Sequence[str]) -> None:
    if errors:
        raise HiveError(errors[0] + (f" ({len(errors)} nodes failed.)" if errors[1:] else ""))
