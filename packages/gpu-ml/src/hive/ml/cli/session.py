"""The context of one command: its workers, how it reads data, and its progress and report."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hive.ml
from hive.core import InputError, plural
from hive.core.cli import (
    Env,
    Except,
    On,
    Setup,
    print_json,
    print_line,
    program_from,
    progress,
    warn,
)
from hive.ml.cli import options as flag

if TYPE_CHECKING:
    from hive.ml.io.columns.selection import ColumnRequest
    from hive.ml.io.dataset import FileDataset, MissingStrategy
    from hive.ml.io.files import DataFile

BAR_WIDTH = 20


@dataclass(frozen=True)
class ReadOptions:
    """The flags that say how to read a table."""

    features: flag.Features = None
    drop: flag.Drop = None
    keep: flag.Keep = None
    missing: flag.Missing = None
    header: flag.Header = None
    decimal: flag.Decimal = None

    def __post_init__(self) -> None:
        flag.parse_missing(self.missing)  # Refused before any work is done.

    @property
    def missing_strategy(self) -> MissingStrategy | None:
        """The parsed value of `--missing`, or None if it was not given."""
        return flag.parse_missing(self.missing)

    def column_request(self, **roles: Any) -> ColumnRequest:
        """Return the columns that the flags choose, together with any further `roles`."""
        from hive.ml.io.columns.selection import ColumnRequest

        return ColumnRequest(
            features=self.features or (), drop=self.drop or (), keep=self.keep or (), **roles
        )


@dataclass(frozen=True)
class WorkerOptions:
    """The `--on` flag, and the flags that configure its workers."""

    on: On = None
    exclude: Except = None
    upload: flag.Upload = False
    install: flag.Install = False
    python: flag.Python = None
    setup: Setup = None
    env: Env = None
    memory_limit: flag.MemoryLimit = None

    def __post_init__(self) -> None:
        if not self.on and (given := [key for key, value in vars(self).items() if value]):
            name = given[0].replace("exclude", "except").replace("_", "-")
            raise InputError(f"--{name} is for work on nodes.", remedy="Name the nodes with --on.")

    def connect(self) -> hive.ml.Workers:
        """Start workers on the nodes that `--on` selects."""
        assert self.on
        return hive.ml.connect(
            self.on,
            exclude=self.exclude,
            python=self.python,
            install=self.install,
            setup=self.setup,
            env=program_from(["true"], env=self.env, cwd=None, setup=None).env,
            memory_limit=self.memory_limit,
        )


class Session:
    """A context manager for one command's reading, progress display and final report.

    Workers start when the first data is read, and stop when the `with` block ends.
    """

    def __init__(
        self, worker_options: WorkerOptions, read_options: ReadOptions, output: Path
    ) -> None:
        self._worker_options = worker_options
        self._read_options = read_options
        self._output = output
        self._stack = ExitStack()
        self._workers: hive.ml.Workers | None = None

    def __enter__(self) -> Session:
        self._stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: warn(str(message))
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def read(
        self, patterns: Sequence[str], request: ColumnRequest, missing: MissingStrategy | None
    ) -> FileDataset:
        """Open the files that match `patterns` as a dataset, and warn about missing values."""
        from hive.ml.io.dataset import FileDataset
        from hive.ml.io.formats.csv.layout import CsvOptions
        from hive.ml.io.read_plan import plan_read

        files, targets = self._find_files(patterns), None
        if len(request.target) == 1 and request.target[0].endswith(".npy"):
            targets, request = self._find_files(request.target)[0], replace(request, target=())
        with self.step(f"Reading {format_names(patterns)}"):
            plan = plan_read(
                files,
                request,
                CsvOptions(header=self._read_options.header, decimal=self._read_options.decimal),
                targets,
            )
            data = FileDataset(plan, "error" if missing is None else missing)
        source = format_names(patterns)
        if data.dropped:
            warn(f"{source}: left out {plural(data.dropped, 'row')} with missing values.")
        if data.filled:
            warn(f"{source}: filled in {plural(data.filled, 'missing value')}.")
        return data

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Show progress while the block runs.

        Each pass over the data gets its own bar, because a fit does not know how many passes it
        needs.
        """
        from hive.ml import engine

        with (
            progress(what) as update,
            engine.report_progress(_pass_progress_callback(what, update)),
        ):
            yield

    def report(self, fields: dict[str, Any], lines: Sequence[str], *, as_json: bool) -> None:
        """Print the command's result, as JSON `fields` or as text `lines`."""
        names = list(self._workers.names) if self._workers else []
        simulated = bool(self._workers and self._workers.simulated)
        if as_json:
            print_json({**fields, "output": self._output, "workers": names, "simulated": simulated})
            return
        for line in lines:
            print_line(line)
        if names:
            on_cpu = " (simulated GPUs, so on the CPU)" if simulated else ""
            print_line(f"Computed by {plural(len(names), 'worker')}: {format_names(names)}{on_cpu}")
        print_line(f"Saved {self._output}")

    def _find_files(self, patterns: Sequence[str]) -> list[DataFile]:
        from hive.ml.io.files import S3, NotFoundError, find_files

        for pattern in (pattern for pattern in patterns if not pattern.startswith(S3)):
            try:
                for file in find_files([pattern]):
                    check_not_overwriting(self._output, Path(file.name), "its data")
            except NotFoundError:
                may_be_on_nodes = self._worker_options.on and pattern.startswith(("/", "~/"))
                if self._worker_options.upload or not may_be_on_nodes:
                    raise
        return (
            self._find_files_on_workers(patterns)
            if self._worker_options.on
            else find_files(patterns)
        )

    def _find_files_on_workers(self, patterns: Sequence[str]) -> list[DataFile]:
        from hive.ml.workers.data_files import find_shared_files, upload_files

        worker_options = self._worker_options
        if not self._workers:
            doing = "Installing and starting" if worker_options.install else "Starting"
            with progress(f"{doing} workers on {format_names(worker_options.on or ())}"):
                self._workers = self._stack.enter_context(worker_options.connect())
        provide = upload_files if worker_options.upload else find_shared_files
        with progress(
            f"{'Uploading' if worker_options.upload else 'Looking for'} {format_names(patterns)}"
        ):
            files = [
                replace(file, pattern=pattern)
                for pattern in patterns
                for file in provide(self._workers, pattern)
            ]
        return list({file.name: file for file in files}.values())


def check_not_overwriting(output: Path, source: Path, what: str) -> None:
    """Refuse an output that is the same file as an input."""
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(
            f"The output would replace {what}, {source}.", remedy="Give -o another file."
        )


def format_bar(done: int, total: int) -> str:
    """Return a text progress bar followed by its percentage."""
    full = BAR_WIDTH * done // max(total, 1)
    return f"[{'#' * full:{BAR_WIDTH}}] {100 * done // max(total, 1):3}%"


def format_names(names: Sequence[str], most: int = 4) -> str:
    """Join the first few names with commas, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _pass_progress_callback(what: str, update: Callable[[str], None]) -> Callable[[int, int], None]:
    passes = 1

    def show(done: int, total: int) -> None:
        nonlocal passes
        update(f"{what} {format_bar(done, total)}" + (f" of pass {passes}" if passes > 1 else ""))
        passes += done == total

    return show
