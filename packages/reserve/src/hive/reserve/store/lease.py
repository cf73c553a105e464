"""The right to be the calendar's one watcher, which must keep being renewed."""

import os
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

import psutil

from hive.reserve.domain.watcher import Watcher
from hive.reserve.store.packing import pack, unpack
from hive.reserve.store.session import Session
from hive.reserve.store.tables.watcher import watcher

LEASE = timedelta(seconds=30)

_ROW = watcher.select()


@dataclass(frozen=True, kw_only=True)
class _Holder(Watcher):
    length: timedelta = LEASE
    """How far each renewal moves the end of its lease."""


class Lease:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def holder(self) -> Watcher | None:
        """The watcher that is running. One that has died on this machine is missed at once."""
        row = self._connection.execute(_ROW).first()
        if not row or row.ends_at <= self._now:
            return None
        # After the clock was set back, a watcher that has died would hold on for as long again.
        if row.ends_at > self._now + 2 * unpack(_Holder, row.packed).length:
            return None
        found = unpack(Watcher, row.packed)
        return None if row.machine == _machine() and _has_ended(found.pid) else found

    def last_holder(self) -> Watcher | None:
        row = self._connection.execute(_ROW).first()
        return unpack(Watcher, row.packed) if row else None

    def take(self, token: str, candidate: Watcher, length: timedelta = LEASE) -> Watcher | None:
        """Gives the watcher that is in the way, if there is one."""
        if not self.is_held_by(token) and (other := self.holder()):
            return other
        self._connection.execute(watcher.delete())
        packed = pack(_Holder(**asdict(candidate), length=length))
        values = {"machine": _machine(), "ends_at": self._now + length, "packed": packed}
        self._connection.execute(watcher.insert().values(token=token, **values))
        return None

    def is_held_by(self, token: str) -> bool:
        """Also once it has run out, as long as no other has taken it."""
        return self._connection.scalar(_ROW) == token

    def renew(self, token: str, length: timedelta = LEASE) -> None:
        own = watcher.update().where(watcher.c.token == token)
        self._connection.execute(own.values(ends_at=self._now + length))


def _machine() -> str:
    """The same text for all processes that know each other by the same pids."""
    names = [socket.gethostname()]
    with suppress(OSError):
        names += [os.fspath(Path("/proc/self/ns/pid").readlink())]
        names += [Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    return " ".join(names)


def _has_ended(pid: int) -> bool:
    """A process that is hidden from us, as with hidepid, still exists for a signal."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
