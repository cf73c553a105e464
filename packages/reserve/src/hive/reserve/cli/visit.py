"""What a run needs on its nodes besides GPUs: the user's folder, and forwarded ports."""

import asyncio
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hive.core import (
    Connection,
    Connections,
    Node,
    Program,
    RunSettings,
    Target,
    block,
    fold_names,
    format_size,
    load_settings,
    plural,
)
from hive.core.cli import note, progress
from hive.reserve import folders
from hive.reserve.domain.addresses import is_loopback
from hive.reserve.settings import reserve_settings
from hive.reserve.snapshot import Snapshot, list_snapshot

_WHICH_NETWORK = "uname -n; cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/net"


@contextmanager
def visiting(targets: Sequence[Target]) -> Iterator["Visit"]:
    stack = AsyncExitStack()
    try:
        yield Visit(targets, block(stack.enter_async_context(Connections())), stack)
    finally:
        block(stack.aclose())


class Visit:
    def __init__(self, targets: Sequence[Target], pool: Connections, stack: AsyncExitStack) -> None:
        self.targets = targets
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
        try:
            yield replace(program, cwd=f"~/{copy.folder}")
        finally:
            if not block(folders.remove_if_unchanged(self._connections, copy)):
                fetch = ["hive", "cluster", "get", "--on", self._names, copy.folder, "results"]
                note(f"What it wrote is kept in ~/{copy.folder}. Fetch it:\n  {shlex.join(fetch)}")

    def forward(self, forwards: Sequence[tuple[int, str, int | str]]) -> None:
        """Through the first node, until the visit ends."""
        for port, host, to in forwards:
            first = self._connections[0]
            # A port that led to itself would loop, and take the program's own place.
            loops = port == to and is_loopback(host) and self._is_this_machine(first)
            tunnel = first.tunnel(to, host=host, port=port)
            bound = port if loops else block(self._stack.enter_async_context(tunnel))
            far = to if isinstance(to, str) else f"{host}:{to}"
            note(f"Forwarding 127.0.0.1:{bound} to {far} on {first.node.name}.")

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

    def _is_this_machine(self, connection: Connection) -> bool:
        here = block(self._pool.to(Node(name="local", local=True)))
        ours, theirs = (block(one.run(_WHICH_NETWORK)).stdout for one in (here, connection))
        return ours == theirs
