"""`connect`, and the `Workers` that it starts, monitors and stops."""

import asyncio
import atexit
import logging
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

from distributed import Client
from distributed.versions import VersionMismatchWarning

from hive.core import HiveError, InputError, Program, block, parse_duration, parse_size
from hive.ml.workers.certificates import new_credentials
from hive.ml.workers.dask_run import LOOPBACK, DaskRun, StartOptions
from hive.ml.workers.lease import Lease, Selector
from hive.ml.workers.placement import plan_workers
from hive.ml.workers.serve import RESTARTS_TOPIC

CONNECTIVITY_TIMEOUT_S = 30
POLL_INTERVAL_S = 0.5
LEASE_REFRESH_S = 15.0
# The libraries take about 400 MB, and the partitions that one thread works on up to 200 MB more.
MIN_MEMORY_LIMIT = 800 * 1000**2
_FAILURE_WAIT_S = 15

log = logging.getLogger("hive")

_unmanaged: set["Workers"] = set()
"""The running workers that no `with` block will end."""


def connect(
    on: Selector,
    *,
    exclude: Selector | None = None,
    python: str | None = None,
    install: bool = False,
    setup: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    timeout: timedelta | str = "3m",
) -> "Workers":
    """Start a Dask worker for each selected GPU, and for each selected node that has none.

    The workers become Dask's current client, so later fits run on them. Each node needs a Python
    with the same package versions as the client.

    Earlier workers on any of these GPUs are ended first, unless they are in a `with` block. A
    notebook cell can therefore be run again.

    Args:
        on: A selector, or several, such as "local", "@train" or "booking:12".
        exclude: A selector of nodes or GPUs to leave out.
        python: The path of the Python to use on the nodes.
        install: Whether to build a matching environment on nodes that lack one.
        setup: A shell line to run first on each node, such as `conda activate x`.
        env: Environment variables for the workers.
        cwd: The workers' working folder on the nodes.
        threads: The number of threads of each worker. The default is 1 with an NVIDIA GPU, and
            otherwise the worker's share of the node's cores.
        memory_limit: The memory limit of each worker, in bytes or as a size such as "16G". The
            default is the worker's share of the node's memory.
        timeout: How long to wait for the workers to start.

    Returns:
        The running workers. Use them in a `with` block, or call `close` when done.

    Raises:
        InputError: The selector or another argument is invalid.
        HiveError: No selected node is usable, a node has no matching Python, or the workers do not
            start or cannot reach each other.
    """
    if threads is not None and threads < 1:
        raise InputError(f"A worker needs at least 1 thread, not {threads}.")
    options = StartOptions(
        program=Program("true", env=env or {}, cwd=cwd, setup=setup),
        python=python,
        install=install,
        threads=threads,
        memory_limit=None if memory_limit is None else _parse_memory_limit(memory_limit),
        timeout=parse_duration(timeout),
    )
    return Workers(Lease(on, exclude), options)


class Workers:
    """The Dask workers that `connect` has started.

    They stop when `close` is called, when their `with` block or booking ends, or when this process
    exits. Create them with `connect`, not with this constructor.

    Args:
        lease: The selected nodes and GPUs, and how long they may be used.
        options: How to start the workers.

    Attributes:
        client: The Dask client, which is the current one for as long as the workers run.
        names: The workers' names, such as `gpu01/0`, which Dask also uses.
        simulated: Whether any worker has a simulated GPU, and so computes on the CPU.
    """

    client: Client
    names: Sequence[str]
    simulated: bool

    def __init__(self, lease: Lease, options: StartOptions) -> None:
        slots = plan_workers(lease.targets)
        self.names = tuple(slot.name for slot in slots)
        self.simulated = any(slot.device and slot.device.simulated for slot in slots)
        self._lease = lease
        self._dask_run = DaskRun(slots, options)
        self._closing = threading.Lock()
        self._closed = threading.Event()
        self._failure: str | None = None
        _close_overlapping(self.names)
        _unmanaged.add(self)
        atexit.register(self.close)
        try:
            self._start(options.timeout)
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._monitor, name="hive-ml-workers", daemon=True).start()

    def __enter__(self) -> Self:
        _unmanaged.discard(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Stop the workers. If they were lost, raise the cause in place of Dask's cancellation."""
        unexplained = isinstance(error, Exception) and not isinstance(error, HiveError)
        if unexplained and self.client.status != "running":
            self._closed.wait(_FAILURE_WAIT_S)
        self.close()
        if unexplained and self._failure:
            raise HiveError(f"The workers are gone. {self._failure}") from error

    def __repr__(self) -> str:
        state = "closed" if self._closed.is_set() else "simulated GPUs" if self.simulated else "up"
        return f"<Workers on {', '.join(self.names)} ({state})>"

    def close(self) -> None:
        """Stop every process on the nodes, and remove their spilled and uploaded data.

        Calling it again has no effect.
        """
        with self._closing:
            if self._closed.is_set():
                return
            self._closed.set()
            _unmanaged.discard(self)
            atexit.unregister(self.close)
            try:
                if hasattr(self, "client"):
                    with suppress(OSError):
                        self.client.close(timeout=5)  # type: ignore[no-untyped-call]
            finally:
                block(self._dask_run.close())

    def _start(self, timeout: timedelta) -> None:
        block(self._dask_run.prepare())
        if self._lease.end_reason:
            raise HiveError(self._lease.end_reason)
        credentials = new_credentials()
        block(self._dask_run.start(credentials, self._lease.time_left))
        try:
            # The versions that matter were already compared. Dask would warn even of Python's patch
            # level.
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                self.client = Client(  # type: ignore[no-untyped-call]
                    f"tls://{LOOPBACK}:{self._dask_run.port}",
                    security=credentials.security(),
                    timeout=min(timeout.total_seconds(), 30),
                    direct_to_workers=False,
                )
        except OSError as error:
            raise HiveError(
                f"The tunnel to the scheduler on the node of {self.names[0]} does not work.",
                remedy="Its sshd must allow TCP forwarding (AllowTcpForwarding).",
            ) from error
        self.client.subscribe_topic(RESTARTS_TOPIC, _log_restart)  # type: ignore[no-untyped-call]
        _check_connectivity(self.client)

    def _monitor(self) -> None:
        reported: set[int] = set()
        next_refresh = time.monotonic() + LEASE_REFRESH_S
        while not self._closed.wait(POLL_INTERVAL_S):
            if left := self._lease.time_left:
                # Near the end, an extension must be seen before the timers on the nodes fire.
                next_refresh = min(next_refresh, time.monotonic() + left.total_seconds() - 5)
                if time.monotonic() >= next_refresh:
                    self._refresh_lease()
                    next_refresh = time.monotonic() + LEASE_REFRESH_S
            ended = block(self._dask_run.ended())
            fatal = 0 in ended or len(ended) == len(self.names)
            if reason := self._lease.end_reason or (fatal and ended[min(ended)]):
                self._abort(reason)
            for rank in ended.keys() - reported if not self._closed.is_set() else ():
                log.warning("%s The others go on.", ended[rank])
            reported |= ended.keys()

    def _refresh_lease(self) -> None:
        self._lease.refresh()
        if left := self._lease.time_left:
            with suppress(HiveError):  # A node that is away keeps its old limit.
                block(self._dask_run.run.set_timeout(left))

    def _abort(self, reason: str) -> None:
        if not self._closed.is_set():
            self._failure = reason
            log.warning("%s Its workers are being ended.", reason)
            self.close()


def _check_connectivity(client: Client) -> None:
    """Check that the workers can reach each other, by having each call the next in a ring."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    ring = sorted(workers)
    following = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    for address, reached in client.run(_reaches_next, following).items():
        if not reached:
            caller, called = (workers[i]["name"] for i in (address, following[address]))
            raise HiveError(
                f"The worker on {caller} cannot reach the worker on {called}, "
                f"at {following[address]}.",
                remedy="Let the nodes reach each other's TCP ports, or set their peer_address.",
            )


def _close_overlapping(names: Sequence[str]) -> None:
    for earlier in list(_unmanaged):
        if set(names).intersection(earlier.names):
            log.warning("New workers replace the earlier ones on %s.", ", ".join(earlier.names))
            earlier.close()


def _log_restart(event: tuple[float, str]) -> None:
    log.warning(
        "The worker on %s died or passed its memory limit. It is being started again.",
        event[1],
    )


def _parse_memory_limit(limit: int | str) -> int:
    size = parse_size(limit) if isinstance(limit, str) else limit
    if size < MIN_MEMORY_LIMIT:
        raise InputError(
            f"'{limit}' is too little memory for a worker to run in.",
            remedy="Give a size of at least 800M, such as 16G.",
        )
    return size


async def _reaches_next(following: Mapping[str, str], dask_worker: Any) -> bool:
    try:
        await asyncio.wait_for(
            dask_worker.rpc(following[dask_worker.address]).identity(), CONNECTIVITY_TIMEOUT_S
        )
    except OSError:
        return False
    return True
