"""The scheduler and the workers as one run, and the tunnel to it."""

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
from hive.ml.workers.environments import Site, prepare_sites
from hive.ml.workers.installer import last_words
from hive.ml.workers.placement import Seat, nodes_of

LOOPBACK = "127.0.0.1"
UPLOADS = "uploads"

_TAIL_BYTES = 8192
_POLL_S = 0.05

# The shell outlives Python however that ends, so spilled and uploaded data is always removed.
# Signals are ignored during the removal, or the one that stops the run could end rm too.
_SCRATCH = f"""
{serve.SCRATCH}=$(mktemp -d "${{TMPDIR:-/tmp}}/hive-ml.XXXXXX") || exit
export {serve.SCRATCH}
hive_clean_up() {{ trap '' HUP INT TERM; rm -rf "${serve.SCRATCH}"; }}
trap hive_clean_up EXIT
trap 'hive_clean_up; exit 143' HUP INT TERM
"""


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `connect`. `program` has only the setup, the folder and the variables."""

    program: Program
    python: str | None
    install: bool
    threads: int | None
    memory_limit: int | None
    timeout: timedelta


class Ranks:
    """Rank 0 is the scheduler. The run is not `distributed`, or one failure would end it all."""

    run: Run
    port: int
    """Of this machine. It leads to the scheduler."""

    def __init__(self, seats: Sequence[Seat], options: Options) -> None:
        self._seats = seats
        self._options = options
        self._stack = AsyncExitStack()
        self._connections = Connections()
        self._sites: dict[str, Site] = {}
        self._tails = defaultdict[tuple[int | None, str], bytes](bytes)
        self._scratch: dict[int, str] = {}

    async def prepare(self) -> None:
        await self._stack.enter_async_context(self._connections)
        sites = await prepare_sites(
            self._connections,
            nodes_of(self._seats),
            self._options.program,
            python=self._options.python,
            install=self._options.install,
            with_cuda={seat.node for seat in self._seats if seat.has_cuda},
        )
        if len(sites) == 1:
            sites = [replace(sites[0], host=LOOPBACK)]
        self._sites = {site.name: site for site in sites}

    async def start(self, credentials: Credentials, time_left: timedelta | None) -> None:
        head = self._sites[self._seats[0].node]
        self.run = await Run.start(
            self._connections,
            [replace(head.target, devices=()), *(seat.target for seat in self._seats)],
            replace(self._options.program, command=self._command()),
            timeout=time_left,
            fanout=len(self._seats) + 1,
            stdin=self._orders(head, credentials).encode(),
            on_output=self._hear,
        )
        self._stack.push_async_callback(self.run.stop)
        await self._until_ready()
        connection = await self._connections.to(head.target.node, login=head.target.login)
        tunnel = connection.tunnel(head.free_port, host=head.host)
        self.port = await self._stack.enter_async_context(tunnel)

    async def close(self) -> None:
        await self._stack.aclose()

    async def ended(self) -> dict[int, str]:
        """What became of each rank that no longer runs."""
        return {
            rank: f"{self._name(rank)} has ended: {last_words(result, self._tails[rank, 'stderr'])}"
            for rank, result in enumerate(await self.run.poll())
            if result
        }

    async def upload(self, files: Mapping[str, Path]) -> None:
        """Put each file under its key in every worker's `UPLOADS`, with one copy to a node."""
        await asyncio.gather(*(self._upload_to(site, files) for site in self._sites.values()))

    async def _upload_to(self, site: Site, files: Mapping[str, Path]) -> None:
        connection = await self._connections.to(site.target.node, login=site.target.login)
        ranks = [rank for rank, seat in enumerate(self._seats, 1) if seat.node == site.name]
        first, *others = (f"{self._scratch[rank]}/{UPLOADS}" for rank in ranks)
        for name, path in files.items():
            await connection.put(path.resolve(), f"{first}/{name}")
        for other in others:
            await connection.run(["cp", "-alf", f"{first}/.", other], check=True)

    def _command(self) -> str:
        cases = "".join(
            f"{shlex.quote(name)}) {site.environment.command} -P -m {serve.__name__} ;;\n"
            for name, site in self._sites.items()
            if site.environment
        )
        return f"{_SCRATCH}case $HIVE_NODE in\n{cases}esac"

    def _orders(self, head: Site, credentials: Credentials) -> serve.Orders:
        workers = [
            serve.Role(
                host=self._sites[seat.node].host,
                name=seat.name,
                share=seat.share,
                threads=self._options.threads or (1 if seat.has_cuda else None),
                memory_limit=self._options.memory_limit,
            )
            for seat in self._seats
        ]
        return serve.Orders(
            credentials=credentials,
            port=head.free_port,
            timeout=self._options.timeout.total_seconds(),
            roles=[serve.Role(host=head.host), *workers],
        )

    def _hear(self, target: Target, stream: str, chunk: bytes) -> None:
        said = self._tails[target.rank, stream] + chunk
        self._tails[target.rank, stream] = said[-_TAIL_BYTES:]
        scratch, newline, _ = said.partition(serve.READY.encode())[2].partition(b"\n")
        if newline and target.rank is not None:
            self._scratch.setdefault(target.rank, scratch.decode())

    async def _until_ready(self) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._options.timeout.total_seconds()
        while late := sorted(set(range(len(self._seats) + 1)) - self._scratch.keys()):
            if ended := await self.ended():
                raise HiveError(ended[min(ended)], remedy=self._see_log())
            if clock() > deadline:
                limit = format_duration(self._options.timeout)
                message = f"{self._name(late[0])} did not start within {limit}."
                raise HiveError(message, remedy=self._see_log())
            await asyncio.sleep(_POLL_S)

    def _name(self, rank: int) -> str:
        if rank:
            return f"The worker on {self._seats[rank - 1].name}"
        return f"The scheduler on {self._seats[0].node}"

    def _see_log(self) -> str:
        return f"Its log is in the folder of run {self.run.id}: `hive cluster logs {self.run.id}`."
