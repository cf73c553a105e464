"""Starts the Dask scheduler and workers as one hive run, and opens a tunnel to the scheduler."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from hive.core import Connections, HiveError, Program, Run, Target, format_duration
from hive.ml.workers import serve
from hive.ml.workers.certificates import Credentials
from hive.ml.workers.environments import NodeInfo, prepare_nodes
from hive.ml.workers.installer import exit_reason
from hive.ml.workers.placement import WorkerSlot, nodes_of

LOOPBACK = "127.0.0.1"
UPLOADS = "uploads"

_TAIL_BYTES = 8192
_POLL_S = 0.05

# The shell outlives Python however that ends, so spilled and uploaded data is always removed.
# Signals are ignored during the removal, or the one that stops the run could end rm too.
_SCRATCH_SCRIPT = f"""
{serve.SCRATCH_VARIABLE}=$(mktemp -d "${{TMPDIR:-/tmp}}/hive-ml.XXXXXX") || exit
export {serve.SCRATCH_VARIABLE}
hive_clean_up() {{ trap '' HUP INT TERM; rm -rf "${serve.SCRATCH_VARIABLE}"; }}
trap hive_clean_up EXIT
trap 'hive_clean_up; exit 143' HUP INT TERM
"""


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """The options of `connect`. Only the setup, folder and variables of `program` are used."""

    program: Program
    python: str | None
    install: bool
    threads: int | None
    memory_limit: int | None
    timeout: timedelta


class DaskRun:
    """A run whose rank 0 is the Dask scheduler and whose other ranks are workers.

    The run is not started as `distributed`, because one failed rank would then end all the others.
    """

    run: Run
    port: int
    """The port on this machine that is tunnelled to the scheduler."""

    def __init__(self, slots: Sequence[WorkerSlot], options: StartOptions) -> None:
        self._slots = slots
        self._options = options
        self._stack = AsyncExitStack()
        self._connections = Connections()
        self._nodes: dict[str, NodeInfo] = {}
        self._tails = defaultdict[tuple[int | None, str], bytes](bytes)
        self._scratch: dict[int, str] = {}

    async def prepare(self) -> None:
        """Connect to the nodes, and find or install a matching Python on each."""
        await self._stack.enter_async_context(self._connections)
        infos = await prepare_nodes(
            self._connections,
            nodes_of(self._slots),
            self._options.program,
            python=self._options.python,
            install=self._options.install,
            with_cuda={slot.node for slot in self._slots if slot.has_cuda},
        )
        if len(infos) == 1:
            infos = [replace(infos[0], host=LOOPBACK)]
        self._nodes = {info.name: info for info in infos}

    async def start(self, credentials: Credentials, time_left: timedelta | None) -> None:
        """Start the scheduler and workers, wait until all are ready, and open the tunnel."""
        head = self._nodes[self._slots[0].node]
        self.run = await Run.start(
            self._connections,
            [replace(head.target, devices=()), *(slot.target for slot in self._slots)],
            replace(self._options.program, command=self._command()),
            timeout=time_left,
            fanout=len(self._slots) + 1,
            stdin=self._run_config(head, credentials).encode(),
            on_output=self._on_output,
        )
        self._stack.push_async_callback(self.run.stop)
        await self._wait_until_ready()
        connection = await self._connections.to(head.target.node, login=head.target.login)
        tunnel = connection.tunnel(head.free_port, host=head.host)
        self.port = await self._stack.enter_async_context(tunnel)

    async def close(self) -> None:
        """Close the tunnel, stop the run and disconnect from the nodes."""
        await self._stack.aclose()

    async def ended(self) -> dict[int, str]:
        """Return a message for each rank that has ended, saying why."""
        return {
            rank: f"{self._name(rank)} has ended: "
            f"{exit_reason(result, self._tails[rank, 'stderr'])}"
            for rank, result in enumerate(await self.run.poll())
            if result
        }

    async def upload(self, files: Mapping[str, Path]) -> None:
        """Put each file in every worker's `UPLOADS` folder under its key, once per node."""
        await asyncio.gather(*(self._upload_to(info, files) for info in self._nodes.values()))

    async def _upload_to(self, info: NodeInfo, files: Mapping[str, Path]) -> None:
        connection = await self._connections.to(info.target.node, login=info.target.login)
        ranks = [rank for rank, slot in enumerate(self._slots, 1) if slot.node == info.name]
        first, *others = (f"{self._scratch[rank]}/{UPLOADS}" for rank in ranks)
        for name, path in files.items():
            await connection.put(path.resolve(), f"{first}/{name}")
        for other in others:
            await connection.run(["cp", "-alf", f"{first}/.", other], check=True)

    def _command(self) -> str:
        cases = "".join(
            f"{shlex.quote(name)}) {info.environment.command} -P -m {serve.__name__} ;;\n"
            for name, info in self._nodes.items()
            if info.environment
        )
        return f"{_SCRATCH_SCRIPT}case $HIVE_NODE in\n{cases}esac"

    def _run_config(self, head: NodeInfo, credentials: Credentials) -> serve.RunConfig:
        workers = [
            serve.RankConfig(
                host=self._nodes[slot.node].host,
                name=slot.name,
                share=slot.share,
                threads=self._options.threads or (1 if slot.has_cuda else None),
                memory_limit=self._options.memory_limit,
            )
            for slot in self._slots
        ]
        return serve.RunConfig(
            credentials=credentials,
            port=head.free_port,
            timeout=self._options.timeout.total_seconds(),
            ranks=[serve.RankConfig(host=head.host), *workers],
        )

    def _on_output(self, target: Target, stream: str, chunk: bytes) -> None:
        output = self._tails[target.rank, stream] + chunk
        self._tails[target.rank, stream] = output[-_TAIL_BYTES:]
        scratch, newline, _ = output.partition(serve.READY_MARKER.encode())[2].partition(b"\n")
        if newline and target.rank is not None:
            self._scratch.setdefault(target.rank, scratch.decode())

    async def _wait_until_ready(self) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._options.timeout.total_seconds()
        while late := sorted(set(range(len(self._slots) + 1)) - self._scratch.keys()):
            if ended := await self.ended():
                raise HiveError(ended[min(ended)], remedy=self._log_hint())
            if clock() > deadline:
                limit = format_duration(self._options.timeout)
                message = f"{self._name(late[0])} did not start within {limit}."
                raise HiveError(message, remedy=self._log_hint())
            await asyncio.sleep(_POLL_S)

    def _name(self, rank: int) -> str:
        if rank:
            return f"The worker on {self._slots[rank - 1].name}"
        return f"The scheduler on {self._slots[0].node}"

    def _log_hint(self) -> str:
        return f"Its log is in the folder of run {self.run.id}: `hive cluster logs {self.run.id}`."
