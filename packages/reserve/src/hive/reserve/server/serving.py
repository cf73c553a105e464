"""The server beside a watcher: the calendar as its members get it, on a port."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial

from hive.core import HiveError, Inventory, block, load_inventory
from hive.reserve.domain.accounts import link_to
from hive.reserve.server.app import create_app
from hive.reserve.server.listening import Listener
from hive.reserve.service.calendar import Calendar
from hive.reserve.service.survey import Fleet
from hive.reserve.service.watched import WatchedNodes
from hive.reserve.settings import ServeSettings
from hive.reserve.watcher.access import Access
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.monitor.poller import IDLE_CONNECTIONS_S

INVENTORY_LASTS_S = 1.0
PUBLISHED_EVERY_S = 5.0


class Server:
    def __init__(self, watch: WatcherContext, serve: ServeSettings) -> None:
        settings, inventory = watch.settings.model_copy(update={"serve": serve}), RecentInventory()
        nodes = WatchedNodes(watch.database)
        fleet = Fleet(
            ignored_processes=settings.ignored_processes,
            inventory=inventory,
            read=nodes.read,
            read_answering=nodes.read_answering,
        )
        # Logs are read as their user, in the way that the watcher starts their jobs.
        self._access = Access(settings.access, inventory, watch.access.owner)
        self._calendar = Calendar(watch.database, fleet, self._access)
        self._watch = watch
        self._publish()
        self.listener = Listener(create_app(self._calendar, settings, watch.health), serve)
        self.url = serve.url or self.listener.url

    def setup_link(self) -> str | None:
        token = self._calendar.joining.setup_token()
        return token and link_to(self.url, "setup", token)

    async def run(self) -> None:
        """Until it is cancelled."""
        tidying = asyncio.create_task(self._hang_up_when_idle())
        publishing = asyncio.create_task(
            self._watch.repeat(partial(asyncio.to_thread, self._publish), every=PUBLISHED_EVERY_S)
        )
        try:
            await self.listener.run()
        finally:
            tidying.cancel()
            publishing.cancel()
            await asyncio.to_thread(self._calendar.jobs.close)

    def _publish(self) -> None:
        self._calendar.publish_registered(key=self._watch.settings.access.key_file)

    async def _hang_up_when_idle(self) -> None:
        async def hang_up() -> None:
            self._access.close_idle()

        while True:
            await asyncio.sleep(IDLE_CONNECTIONS_S)
            await asyncio.to_thread(block, hang_up())  # In the loop that made the connections.


class RecentInventory:
    """Loading one costs more than a booking does. While its nodes stay the same, so does it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inventory, self._loaded_at = load_inventory(), time.monotonic()

    def __call__(self) -> Inventory:
        with self._lock:
            if time.monotonic() - self._loaded_at > INVENTORY_LASTS_S:
                with suppress(HiveError):  # The watcher complains of a config that is broken.
                    if list(loaded := load_inventory()) != list(self._inventory):
                        self._inventory = loaded
                self._loaded_at = time.monotonic()
            return self._inventory
