"""The transactions in which the use cases run."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from hive.core import RefusedError
from hive.reserve.domain.accounts import Credential
from hive.reserve.domain.errors import DatabaseError, UnauthenticatedError
from hive.reserve.domain.rules import Hardware
from hive.reserve.service.bookings.changes import end_lapsed
from hive.reserve.service.nodes.catalog import (
    GpuSnapshot,
    needs_plain_sync,
    preview_catalog,
    sync_catalog,
)
from hive.reserve.service.nodes.fleet import Fleet, ProbeResult
from hive.reserve.service.permissions import may_administer
from hive.reserve.store.database import Database, Transaction

_MAX_LOCK_WAIT_S = 10

_login = ContextVar[Credential | None]("login", default=None)


@contextmanager
def only_while_valid(login: Credential | None) -> Iterator[None]:
    """Refuse the writes inside the block once this login has been revoked.

    A call can wait a long time for nodes, and must change nothing if its user is removed meanwhile.
    """
    token = _login.set(login)
    try:
        yield
    finally:
        _login.reset(token)


@dataclass(frozen=True)
class UnitOfWork:
    """Opens the transaction of a use case, which commits unless its `with` block raises."""

    database: Database
    fleet: Fleet
    _writer_lock: threading.Lock = field(default_factory=threading.Lock)

    def read(self) -> AbstractContextManager[Transaction]:
        """Open a transaction that takes no write lock."""
        return self.database.transaction(write=False)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Take the write lock, and end the bookings whose lease has run out.

        Threads queue on a lock here, because SQLite waits by sleeping and serves them in no order.
        """
        with ExitStack() as stack:
            if self._writer_lock.acquire(timeout=_MAX_LOCK_WAIT_S):
                stack.callback(self._writer_lock.release)
            tx = stack.enter_context(self.database.transaction(write=True))
            if (login := _login.get()) and not tx.credentials.get(login.id):
                raise UnauthenticatedError("Your login has just ended.")
            end_lapsed(tx)
            yield tx

    @contextmanager
    def write_with_gpus(
        self, probe_result: ProbeResult
    ) -> Iterator[tuple[Transaction, GpuSnapshot]]:
        """Take the write lock, and bring the catalog of GPUs up to date with a probe.

        A `RefusedError` commits, so that the probe is not lost. The block must therefore refuse
        before it writes anything.
        """
        refusal = None
        with self.write() as tx:
            try:
                yield tx, sync_catalog(tx, probe_result)
            except RefusedError as error:
                refusal = error
        if refusal:
            raise refusal

    @contextmanager
    def read_with_gpus(
        self, probe_result: ProbeResult
    ) -> Iterator[tuple[Transaction, GpuSnapshot]]:
        """Open a read transaction that shows the calendar as the next writer would find it.

        It never waits for the write lock, and changes no booking. If the probe shows that the
        hardware has changed, and nobody is writing, the catalog of GPUs is updated first.
        """
        with self.read() as tx:
            is_outdated = needs_plain_sync(tx, probe_result)
        if is_outdated:
            with suppress(DatabaseError), self.write_without_waiting() as tx:
                if needs_plain_sync(tx, probe_result):
                    sync_catalog(tx, probe_result)
        with self.read() as tx:
            gpu_snapshot = preview_catalog(tx, probe_result)
            tx.holds = tx.holds.without(tx.bookings.lapsed())
            yield tx, gpu_snapshot

    def write_without_waiting(self) -> AbstractContextManager[Transaction]:
        """Take the write lock for an optional write, or raise `DatabaseError` if it is held."""
        return self.database.transaction(write=True, wait=False)

    def sync_unknown_gpus(self, user: str, hardware: Hardware) -> None:
        """Probe the nodes and store their GPUs if an admin names a GPU that is not stored yet."""
        with self.read() as tx:
            is_known = tx.nodes.catalog().gpus.keys() >= set(hardware.devices)
            if is_known or not may_administer(tx, user):
                return
        probe_result = self.fleet.probe()
        with self.write() as tx:
            sync_catalog(tx, probe_result)
