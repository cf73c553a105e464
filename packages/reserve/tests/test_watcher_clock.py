"""The watcher and its lease, when the clock steps or a loop hangs."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from hive.core import HiveError, Inventory
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Database
from hive.reserve.watcher.context import DatabaseClock, WatcherContext
from hive.reserve.watcher.leader import LeaderElector
from hive_testing.processes import eventually

HOUR = timedelta(hours=1)


class SteppedClock:
    offset = timedelta()

    def __call__(self):
        return datetime.now(UTC) + self.offset


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def database(tmp_path, clock):
    with closing(Database(tmp_path / "lab.db", clock=clock)) as database:
        yield database


@asynccontextmanager
async def watching(database, loop, **settings):
    settings = ReserveSettings(**{"watch": {"interval": "10ms"}} | settings)
    watch = WatcherContext(settings, WatcherSession(database), "hive", lambda: Inventory([]))
    running = asyncio.create_task(LeaderElector(watch, [loop]).run())
    try:
        async with asyncio.timeout(30):
            yield watch
    finally:
        running.cancel()
        await asyncio.wait([running])


def holder(database):
    with database.transaction(write=False) as tx:
        return tx.lease.holder()


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_no_loop_carries_what_it_remembers_across_a_step(database, clock, caplog, step):
    """A grace period that began before the step would otherwise end at once, or an hour late."""
    elapsed = asyncio.Queue()

    async def loop(watch):
        began = await watch.write(lambda tx: tx.now)
        while True:
            elapsed.put_nowait((began, await watch.write(lambda tx: tx.now) - began))
            await asyncio.sleep(0.01)

    async def step_the_clock():
        async with watching(database, loop) as watch:
            first, _ = await elapsed.get()
            clock.offset = step
            while (seen := await elapsed.get())[0] == first:
                assert abs(seen[1]) < HOUR / 2
            assert abs(holder(database).since - clock()) < HOUR / 2
            assert abs(watch.now() - clock()) < HOUR / 2

    asyncio.run(step_the_clock())
    direction = "forward" if step == HOUR else "back"
    assert [message.partition(" by ")[0] for message in caplog.messages] == [
        f"The clock has stepped {direction}"
    ]


def test_a_watcher_that_died_before_the_clock_was_set_back_is_replaced(database, clock):
    acting = asyncio.Event()

    async def loop(watch):
        acting.set()
        await asyncio.Event().wait()

    async def take_over():
        async with watching(database, loop):
            await acting.wait()
            dead = replace(holder(database), user="dead")
        with database.transaction(write=True) as tx:
            assert tx.lease.take("its token", dead) is None
        acting.clear()
        clock.offset = -HOUR
        async with watching(database, loop):
            await acting.wait()
            assert holder(database).user == "hive"

    asyncio.run(take_over())


def test_a_slow_answer_of_the_database_is_not_taken_for_a_step():
    clock = DatabaseClock()
    minute_ago = clock.now() - timedelta(minutes=1)
    assert clock.follow(minute_ago, asked_at=time.monotonic() - 70) == timedelta()
    assert clock.follow(minute_ago, asked_at=time.monotonic()) < timedelta(seconds=-50)


def test_a_loop_that_hangs_shows_in_the_health_although_the_lease_is_renewed(database):
    released = threading.Event()

    async def loop(watch):
        await watch.read(lambda tx: released.wait())

    def problem(watch):
        try:
            watch.health.check()
        except HiveError as error:
            return error.message
        return ""

    async def hang():
        settings = {"database_timeout": "100ms", "watch": {"lease": "500ms"}}
        async with watching(database, loop, **settings) as watch:
            try:
                await asyncio.to_thread(
                    eventually, lambda: "loops has been stuck" in problem(watch)
                )
            finally:
                released.set()
            await asyncio.to_thread(eventually, lambda: not problem(watch))

    asyncio.run(hang())
