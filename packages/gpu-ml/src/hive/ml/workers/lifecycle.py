"""`connect`, and the workers that it gives."""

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
# The libraries take about 400 MB, and the pieces that one thread is working on up to 200 more.
MIN_MEMORY_LIMIT = 800 * 1000**2
_FAILURE_WAIT_S = 15

log = logging.getLogger("hive")

_unmanaged: set["Workers"] = set()
"""Those that are up, and that no `with` block will end."""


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
    """Start a worker for each selected GPU, or each node without one. Fits then run on them.

    Each node needs a Python with the client's versions. `python` names it, a `setup` line such as
    `conda activate x` puts it on the PATH, and `install` builds it. `threads` and `memory_limit`
    are for each worker, and default to its GPU's share of the node. `timeout` is for the start.

    Earlier workers on any of these GPUs are ended first, unless they are in a `with` block. So a
    notebook's cell can be run again.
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
    """Made by `connect`. They end with `close`, their `with` block, their booking or the client."""

    client: Client
    """Dask's current client, for as long as the workers last."""
    names: Sequence[str]
    """Such as `gpu01/0`, as Dask knows them too."""
    simulated: bool
    """Whether any has a simulated GPU, and so computes on the CPU."""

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
        """Dask reports lost workers as cancelled work, which hides the cause."""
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
        """End every process on the nodes, and remove what they spilled or were sent."""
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
            # The versions that matter have been compared. Dask minds even Python's last digit.
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                self.client = Client(  # type: ignore[no-untyped-call]
                    f"tls://{LOOPBACK}:{self._dask_run.port}",
                    security=credentials.security(),
                    timeout=min(timeout.total_seconds(), 30),
                    direct_to_workers=False,
                )
        except OSError as error:
            raise HiveError(
                f"The tunnel to the scheduler beside {self.names[0]} does not work.",
                remedy="Its sshd must allow TCP forwarding (AllowTcpForwarding).",
            ) from error
        self.client.subscribe_topic(RESTARTS_TOPIC, _log_restart)  # type: ignore[no-untyped-call]
        _check_connectivity(self.client)

    def _monitor(self) -> None:
        told: set[int] = set()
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
            for rank in ended.keys() - told if not self._closed.is_set() else ():
                log.warning("%s The others go on.", ended[rank])
            told |= ended.keys()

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
    """Each calls the next, in a ring."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    ring = sorted(workers)
    following = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    for address, reached in client.run(_reaches_next, following).items():
        if not reached:
            caller, called = (workers[at]["name"] for at in (address, following[address]))
            raise HiveError(
                f"The worker on {caller} cannot reach that on {called}, at {following[address]}.",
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
            f"'{limit}' is no memory limit that a worker can run in.",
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
