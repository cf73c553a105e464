"""The program that each rank runs on its node: the Dask scheduler, or one worker.

It reads its `RunConfig` from stdin.
"""

import asyncio
import json
import logging
import os
import socket
import sys
from dataclasses import asdict, dataclass
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Status
from distributed.comm.core import connect
from distributed.system import MEMORY_LIMIT

from hive.ml.workers.certificates import Credentials

READY_MARKER = "hive-ml-ready "
SCRATCH_VARIABLE = "HIVE_ML_SCRATCH"
RESTARTS_TOPIC = "hive-ml-restarts"

_STATUS_PAGES = "127.0.0.1:0"
_DASK_CONFIG: dict[str, object] = {
    # Dask serves status pages without a login even with its dashboard off.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Data stays where it was read, because a stolen task would take its partition along.
    "distributed.scheduler.work-stealing": False,
    # Reading ahead only fills memory, since one thread does both the reading and the sums.
    "distributed.scheduler.worker-saturation": 1.0,
    # A worker that pauses with nothing left to spill never resumes, and the fit hangs.
    "distributed.worker.memory.pause": False,
    # Arrow's own allocator keeps what it has freed, which counts against the worker's limit.
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
}
_PEER_ADDRESS_REMEDY = "Give the node a peer_address of its own, which the other nodes can reach."


@dataclass(frozen=True, kw_only=True)
class RankConfig:
    """The settings of one rank. Rank 0 is the scheduler, which needs only `host`."""

    host: str
    name: str = ""
    share: float = 1.0
    threads: int | None = None
    memory_limit: int | None = None


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The settings of the whole cluster, which every rank receives on stdin."""

    credentials: Credentials
    port: int
    timeout: float
    ranks: list[RankConfig]

    def encode(self) -> bytes:
        """Serialise the settings as JSON."""
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, text: str) -> "RunConfig":
        """Parse the JSON that `encode` produced."""
        fields = json.loads(text)
        fields["credentials"] = Credentials(**fields["credentials"])
        fields["ranks"] = [RankConfig(**rank) for rank in fields["ranks"]]
        return cls(**fields)

    @property
    def scheduler(self) -> str:
        """The scheduler's address."""
        return f"tls://{_bracketed(self.ranks[0].host)}:{self.port}"


class _Nanny(Nanny):
    """A nanny that tells the client whenever it restarts a dead or oversized worker."""

    async def instantiate(self) -> Status:
        if self.process:
            self.log_event(RESTARTS_TOPIC, self.name)  # type: ignore[no-untyped-call]
        return await super().instantiate()


async def _serve(config: RunConfig, rank: int) -> None:
    rank_config = config.ranks[rank]
    _check_can_listen(rank_config.host)
    common: dict[str, Any] = {
        "host": _bracketed(rank_config.host),
        "protocol": "tls",
        "security": config.credentials.security(),
        "dashboard": False,
        "dashboard_address": _STATUS_PAGES,
    }
    if rank:
        await _wait_for_scheduler(config)
    server = (
        _make_nanny(config, rank_config, common) if rank else Scheduler(port=config.port, **common)
    )
    await server
    sys.stdout.write(f"{READY_MARKER}{os.environ[SCRATCH_VARIABLE]}\n")
    sys.stdout.flush()
    await server.finished()


async def _wait_for_scheduler(config: RunConfig) -> None:
    """Wait until the scheduler accepts connections.

    Dask's own connect timeout is left short, because it is also how long a worker retries a dead
    peer.
    """
    security: Any = config.credentials.security()
    options = {"timeout": config.timeout / 2, **security.get_connection_args("worker")}
    try:
        comm = await connect(config.scheduler, **options)  # type: ignore[no-untyped-call]
    except OSError:
        sys.exit(f"It cannot reach the scheduler at {config.scheduler}. Check the firewall.")
    await comm.close()


def _make_nanny(config: RunConfig, rank_config: RankConfig, common: dict[str, Any]) -> Any:
    return _Nanny(
        config.scheduler,
        name=rank_config.name,
        nthreads=rank_config.threads or max(int(CPU_COUNT * rank_config.share), 1),
        memory_limit=rank_config.memory_limit or int(MEMORY_LIMIT * rank_config.share),
        silence_logs=logging.WARNING,
        **common,
    )


def _check_can_listen(host: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, 0), family=family).close()
    except OSError:
        sys.exit(f"It cannot listen on {host}. {_PEER_ADDRESS_REMEDY}")


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _main() -> None:
    config = RunConfig.decode(sys.stdin.read())
    dask.config.set({**_DASK_CONFIG, "temporary-directory": os.environ[SCRATCH_VARIABLE]})
    logging.getLogger("distributed").setLevel(logging.WARNING)
    asyncio.run(_serve(config, int(os.environ["HIVE_RANK"])))


if __name__ == "__main__":
    _main()
