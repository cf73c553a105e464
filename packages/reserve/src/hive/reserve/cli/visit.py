"""What a run needs on its nodes besides GPUs: the user's folder, and forwarded ports."""

import asyncio
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hive.core import (
    Connection,
    Connections,
    Program,
    Run,
    RunSettings,
    Target,
    block,
    fold_names,
    format_size,
    load_settings,
    plural,
)
from hive.core.cli import forwarding, note, progress
from hive.reserve.execution import folders
from hive.reserve.execution.snapshots import Snapshot, list_snapshot
from hive.reserve.settings import reserve_settings


@contextmanager
def visiting(targets: Sequence[Target]) -> Iterator["Visit"]:
    with ExitStack() as stack:
        pool = block(Connections().__aenter__())
        stack.callback(lambda: block(pool.__aexit__()))
        yield Visit(targets, pool, stack)


class Visit:
    def __init__(self, targets: Sequence[Target], pool: Connections, stack: ExitStack) -> None:
        self.targets = targets
        self.may_be_running = False
        """Whether the program may outlast the visit, and so needs its folder."""
        self._pool = pool
        self._stack = stack
        self._names = fold_names(target.node.name for target in targets)

    def in_shared_folder(self, program: Program) -> Program:
        return replace(program, cwd=self._shared) if self._needs_folder(program) else program

    def check_folder(self, program: Program) -> None:
        self._snapshot(program)

    @contextmanager
    def in_my_folder(self, program: Program) -> Iterator[Program]:
        if not (snapshot := self._snapshot(program)):
            yield self.in_shared_folder(program)
            return
        size = f"{plural(len(snapshot.files), 'file')}, {format_size(snapshot.size)}"
        with progress(f"Uploading {size}"):
            copy = block(folders.upload(self._connections, snapshot))
        note(f"Running in a snapshot of this folder ({size}): ~/{copy.folder}")
        if snapshot.left_out_notice:
            note(snapshot.left_out_notice)
        try:
            yield replace(program, cwd=f"~/{copy.folder}")
        finally:
            if self.may_be_running or not block(
                folders.remove_if_unchanged(self._connections, copy)
            ):
                fetch = ["hive", "cluster", "get", "--on", self._names, copy.folder, "results"]
                verb = "writes" if self.may_be_running else "wrote"
                note(f"What it {verb} is kept in ~/{copy.folder}. Fetch it:\n  {shlex.join(fetch)}")

    def forward(self, forwards: Sequence[tuple[int, str, int | str]]) -> Callable[[Run], object]:
        """Listen on the ports until the visit ends, and return what to call with the run.

        They then lead to the ports that the run owns on its first node.
        """
        if not forwards:
            return lambda _: None
        start = self._stack.enter_context(forwarding(self._connections[0], forwards))
        return lambda run: start(run.targets[0])

    @cached_property
    def _connections(self) -> list[Connection]:
        return block(self._connect())

    async def _connect(self) -> list[Connection]:
        return await asyncio.gather(*(self._pool.to(t.node, login=t.login) for t in self.targets))

    @cached_property
    def _shared(self) -> str | None:
        return block(folders.shared_folder(self._connections, Path.cwd()))

    def _needs_folder(self, program: Program) -> bool:
        named = program.cwd is not None or load_settings("run", RunSettings).cwd is not None
        return not named and not all(target.node.local for target in self.targets)

    def _snapshot(self, program: Program) -> Snapshot | None:
        if not self._needs_folder(program) or self._shared:
            return None
        if Path.home().resolve().is_relative_to(Path.cwd()):
            note(f"Your home folder is never uploaded, so it runs in the one on {self._names}.")
            return None
        return list_snapshot(Path.cwd(), limit_mib=reserve_settings().snapshot_limit)
