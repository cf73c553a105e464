"""The blocking `Shell` class, for scripts and notebooks."""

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
    """Runs commands and copies files on a set of nodes. Results are always in node order.

    Args:
        targets: The targets to act on, such as those that `hive.core.select` returns.

    Attributes:
        targets: The same targets, as a tuple.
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
        """Run a command on every target, and wait for it to end.

        Args:
            command: A shell line, or a list of exact words.
            env: Environment variables for the command.
            cwd: The working folder on the nodes.
            setup: A shell line to run first, such as one that activates an environment.
            timeout: The time after which the command is ended, such as "90s".
            fanout: The most nodes to work on at a time.
            distributed: Whether the ranks form one job, which gets the variables of distributed
                training and ends when a rank fails.
            stdin: The input that every rank receives.
            on_output: A function that receives the target, the stream's name and each chunk of
                output. With it, the results hold no output.

        Returns:
            The result of each rank, whatever its exit status.

        Raises:
            InputError: An argument is invalid.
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
        """Start a detached run, which outlives this process.

        Args:
            command: A shell line, or a list of exact words.
            env: Environment variables for the command.
            cwd: The working folder on the nodes.
            setup: A shell line to run first, such as one that activates an environment.
            timeout: The time after which the command is ended, such as "90s".
            fanout: The most nodes to work on at a time.
            distributed: Whether the ranks form one job, which gets the variables of distributed
                training and ends when a rank fails.

        Returns:
            The run's id.

        Raises:
            InputError: An argument is invalid.
        """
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
        """List the runs on these nodes, whichever machine started them.

        Returns:
            The runs, newest first.
        """
        return core.find_runs(dict.fromkeys(target.node for target in self.targets))

    def logs(self, run_id: str, *, tail: int | None = None) -> list[bytes]:
        """Read what a run has printed so far.

        Args:
            run_id: The run's id.
            tail: The number of final lines to read from each rank. By default all are read.

        Returns:
            The output of each rank that is on these nodes.

        Raises:
            InputError: The run is not on these nodes.
            HiveError: A log could not be read.
        """
        chunks: dict[Target, list[bytes]] = {rank: [] for rank in self._ranks(run_id)}
        reading = logs.read(list(chunks), lambda rank, chunk: chunks[rank].append(chunk), tail=tail)
        _raise_first(list(block(reading).values()))
        return [b"".join(parts) for parts in chunks.values()]

    def wait(self, run_id: str) -> RunResult:
        """Wait for a whole run to end. Ctrl-C leaves it running.

        Args:
            run_id: The run's id.

        Returns:
            The result of each rank.

        Raises:
            InputError: The run is not on these nodes.
        """
        return block(detached.wait(self._id(run_id)))

    def kill(self, run_id: str, *, grace: Duration | None = None) -> None:
        """End every process of a run, on all its nodes.

        Args:
            run_id: The run's id.
            grace: The time between SIGTERM and SIGKILL. By default it is `[run] grace`.

        Raises:
            InputError: The run is not on these nodes.
            HiveError: The run may still be running on a node that could not be reached.
        """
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
        """Copy local files, folders or globs to every node, and skip what is unchanged.

        Args:
            sources: One path or glob, or several.
            destination: The path of the copy on the nodes. The sources go inside it if it ends with
                `/`, or if there are several.
            exclude: Patterns to leave out, such as `data` or `*.pt`.
            fanout: The most nodes to copy to or from at a time.
            check: Whether to raise a node's failure once the others are done. Otherwise it is in
                that node's transfer.
            on_progress: A function that receives a node, its bytes so far and its total. It may be
                called from any thread.

        Returns:
            A transfer for each node.

        Raises:
            InputError: A source is missing, or two sources would get the same name.
            HiveError: The copy failed on a node, and `check` is true.
        """
        uploading = uploads.put(
            self.targets,
            _as_list(sources),
            os.fspath(destination),
            exclude=_as_list(exclude),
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
        """Copy files, folders or globs from every node, and skip what is unchanged.

        Args:
            sources: One path or glob on the nodes, or several.
            destination: The local folder. Each node's files go to its subfolder 0, 1 and so on.
            flat: Whether to copy from a single node into `destination` itself.
            exclude: Patterns to leave out, such as `data` or `*.pt`.
            overwrite: Whether to replace any local file or link. Otherwise only an unedited copy
                from the same path of the same node is replaced. Any other is kept, which counts as
                a failure of that node.
            fanout: The most nodes to copy to or from at a time.
            check: Whether to raise a node's failure once the others are done. Otherwise it is in
                that node's transfer.
            on_progress: A function that receives a node, its bytes so far and its total. It may be
                called from any thread.

        Returns:
            A transfer for each node.

        Raises:
            InputError: The destination is not a folder or has another node's files, or `flat` is
                used with several nodes.
            HiveError: The copy failed on a node, and `check` is true.
        """
        downloading = downloads.get(
            self.targets,
            _as_list(sources),
            Path(destination).expanduser(),
            flat=flat,
            exclude=_as_list(exclude),
            overwrite=overwrite,
            fanout=fanout,
            on_progress=on_progress,
        )
        return _checked(block(downloading), check=check)

    def hostfile(self, *, slots: int | None = None) -> str:
        """Build a hostfile for MPI, Horovod or DeepSpeed.

        Args:
            slots: The slots of each node. By default it is the node's number of GPUs, or 1.

        Returns:
            A line of `ADDRESS slots=N` for each node.

        Raises:
            InputError: `slots` is less than 1.
            HiveError: The GPUs of a node could not be counted.
        """
        return hostfile.as_text(hostfile.hosts_of(self.targets, slots))

    def _ranks(self, run_id: str) -> list[Target]:
        return detached.ranks_of(run_id, [target.node for target in self.targets])

    def _id(self, run_id: str) -> str:
        return self._ranks(run_id)[0].run or run_id


def _duration(value: Duration | None) -> timedelta | None:
    return None if value is None else core.parse_duration(value)


def _as_list(paths: Paths) -> list[str]:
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
