"""The watcher's clock, when the transaction that takes the lease is slow to commit."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta

from hive.core import Inventory
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Database
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.leader import LeaderElector


class SlowSession(WatcherSession):
    """Simulates a commit of 20 seconds, by which the database's time moves on."""

    elapsed = timedelta()
    leases_taken = 0

    def take_lease(self, *args):
        result = super().take_lease(*args)
        self.leases_taken += 1
        if self.leases_taken == 1:
            SlowSession.elapsed = timedelta(seconds=20)
        return result


def test_a_slow_commit_of_the_lease_is_not_taken_for_a_clock_step(tmp_path, monkeypatch):
    monkeypatch.setattr(SlowSession, "elapsed", timedelta())

    async def watch_until_first_write():
        has_written = asyncio.Event()

        async def loop(context):
            await context.write(lambda tx: None)
            has_written.set()

        context = WatcherContext(ReserveSettings(), session, "hive", lambda: Inventory([]))
        running = asyncio.create_task(LeaderElector(context, [loop]).run())
        try:
            await asyncio.wait_for(has_written.wait(), 30)
        finally:
            running.cancel()
            await asyncio.wait([running])

    database = Database(tmp_path / "lab.db", clock=lambda: datetime.now(UTC) + SlowSession.elapsed)
    with closing(database):
        session = SlowSession(database)
        asyncio.run(watch_until_first_write())
    assert session.leases_taken == 1
