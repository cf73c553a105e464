"""How the watcher polls a node that does not answer."""

import asyncio
import socket
from contextlib import closing
from datetime import timedelta

import pytest

from hive.core import Inventory, Node
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Database
from hive.reserve.watcher import monitor
from hive.reserve.watcher.context import WatcherContext
from hive_testing.processes import eventually


@pytest.fixture
def watch_port(tmp_path, monkeypatch):
    """A function that runs watcher loops against a loopback port until a condition holds."""
    monkeypatch.setattr(monitor, "SILENT_AFTER", timedelta(microseconds=1), raising=False)

    async def run(port, loops, until):
        inventory = Inventory([Node(name="box", address="127.0.0.1", port=port)])
        settings = ReserveSettings(watch={"interval": "10ms"})
        with closing(
            WatcherContext(
                settings, WatcherSession(Database(tmp_path / "db")), "hive", lambda: inventory
            )
        ) as watch:
            async with watch.access, asyncio.TaskGroup() as group:
                tasks = [group.create_task(loop(watch)) for loop in loops]
                await asyncio.to_thread(eventually, lambda: until(watch))
                for task in tasks:
                    task.cancel()

    return lambda *arguments: asyncio.run(run(*arguments))


def test_a_node_that_is_down_keeps_being_tried_every_other_round(
    watch_port, closed_port, monkeypatch
):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(seconds))
    watch_port(closed_port, [monitor.poll_nodes], lambda _: sum(p != 0.02 for p in pauses) > 5)
    assert max(pauses) <= 0.02


def test_a_node_is_listed_as_unread_while_its_first_dial_is_unanswered(watch_port, hive_home):
    (hive_home / "hive.toml").write_text('[ssh]\nconnect_timeout = "1h"\n')
    errors = []

    def is_listed(watch):
        errors.extend(latest.error for latest in watch.latest.copy().values())
        return errors

    with socket.create_server(("127.0.0.1", 0)) as silent:
        loops = [monitor.poll_nodes, monitor.list_silent_nodes]
        watch_port(silent.getsockname()[1], loops, is_listed)
    assert errors == ["It has not answered yet."]
