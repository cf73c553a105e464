"""One command's work: where it computes, how it reads, and what it shows meanwhile."""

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
    from hive.ml.io.columns.selection import Choice
    from hive.ml.io.dataset import Dataset, Missing
    from hive.ml.io.files import File

BAR_WIDTH = 20


@dataclass(frozen=True)
class Reading:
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
    def gaps(self) -> Missing | None:
        return flag.parse_missing(self.missing)

    def choice(self, **roles: Any) -> Choice:
        from hive.ml.io.columns.selection import Choice

        return Choice(
            features=self.features or (), drop=self.drop or (), keep=self.keep or (), **roles
        )


@dataclass(frozen=True)
class Place:
    """`--on`, and the flags that go with it."""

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
            raise InputError(f"--{name} is for work on nodes.", remedy="Say which with --on.")

    def connect(self) -> hive.ml.Workers:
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
    """Use it with `with`. The workers start when the first data is read."""

    def __init__(self, place: Place, reading: Reading, output: Path) -> None:
        self._place, self._reading, self._output = place, reading, output
        self._stack = ExitStack()
        self._workers: hive.ml.Workers | None = None

    def __enter__(self) -> Session:
        self._stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: warn(str(message))
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def read(self, patterns: Sequence[str], choice: Choice, missing: Missing | None) -> Dataset:
        from hive.ml.io.dataset import Dataset
        from hive.ml.io.formats.csv.layout import Hints
        from hive.ml.io.read_plan import lay_out

        files, targets = self._files(patterns), None
        if len(choice.target) == 1 and choice.target[0].endswith(".npy"):
            targets, choice = self._files(choice.target)[0], replace(choice, target=())
        with self.step(f"Reading {shown(patterns)}"):
            layout = lay_out(
                files,
                choice,
                Hints(header=self._reading.header, decimal=self._reading.decimal),
                targets,
            )
            data = Dataset(layout, "error" if missing is None else missing)
        if data.dropped:
            warn(f"{shown(patterns)}: left out {plural(data.dropped, 'row')} with gaps.")
        if data.filled:
            warn(f"{shown(patterns)}: filled in {plural(data.filled, 'gap')}.")
        return data

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Shows a bar for each pass over the data, since a fit does not know how many it needs."""
        from hive.ml import engine

        with progress(what) as update, engine.watching(_bar_of_passes(what, update)):
            yield

    def report(self, facts: dict[str, Any], lines: Sequence[str], *, as_json: bool) -> None:
        names = list(self._workers.names) if self._workers else []
        simulated = bool(self._workers and self._workers.simulated)
        if as_json:
            print_json({**facts, "output": self._output, "workers": names, "simulated": simulated})
            return
        for line in lines:
            print_line(line)
        if names:
            on_cpu = " (simulated GPUs, so on the CPU)" if simulated else ""
            print_line(f"Computed by {plural(len(names), 'worker')}: {shown(names)}{on_cpu}")
        print_line(f"Saved {self._output}")

    def _files(self, patterns: Sequence[str]) -> list[File]:
        from hive.ml.io.files import S3, NotFoundError, find_files

        for pattern in (pattern for pattern in patterns if not pattern.startswith(S3)):
            try:
                for file in find_files([pattern]):
                    refuse_replacing(self._output, Path(file.name), "its data")
            except NotFoundError:
                may_be_theirs = self._place.on and pattern.startswith(("/", "~/"))
                if self._place.upload or not may_be_theirs:
                    raise
        return self._files_for_workers(patterns) if self._place.on else find_files(patterns)

    def _files_for_workers(self, patterns: Sequence[str]) -> list[File]:
        from hive.ml.workers.data_files import shared_files, uploaded_files

        place = self._place
        if not self._workers:
            doing = "Installing and starting" if place.install else "Starting"
            with progress(f"{doing} workers on {shown(place.on or ())}"):
                self._workers = self._stack.enter_context(place.connect())
        provide = uploaded_files if place.upload else shared_files
        with progress(f"{'Uploading' if place.upload else 'Looking for'} {shown(patterns)}"):
            files = [
                replace(file, pattern=pattern)
                for pattern in patterns
                for file in provide(self._workers, pattern)
            ]
        return list({file.name: file for file in files}.values())


def refuse_replacing(output: Path, source: Path, what: str) -> None:
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(
            f"The output would replace {what}, {source}.", remedy="Give -o another file."
        )


def bar(done: int, total: int) -> str:
    full = BAR_WIDTH * done // max(total, 1)
    return f"[{'#' * full:{BAR_WIDTH}}] {100 * done // max(total, 1):3}%"


def shown(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _bar_of_passes(what: str, update: Callable[[str], None]) -> Callable[[int, int], None]:
    passes = 1

    def show(done: int, total: int) -> None:
        nonlocal passes
        update(f"{what} {bar(done, total)}" + (f" of pass {passes}" if passes > 1 else ""))
        passes += done == total

    return show
