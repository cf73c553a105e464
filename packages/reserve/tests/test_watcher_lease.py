"""Only one watcher holds the lease at a time, and its loops survive every error."""

import asyncio
import subprocess
from dataclasses import replace

import pytest

from hive.core import HiveError, InputError, Inventory, Node, NodeError
from hive.reserve.service.watcher.session import LeaseLostError, WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.watcher import LEASE
from hive.reserve.watcher import keys, leader, monitor
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.leader import LeaderElector
from hive_testing import needs


def watch_of(lab, user, inventory=lambda: Inventory([])):
    return WatcherContext(
        ReserveSettings(watch={"interval": "10ms"}), WatcherSession(lab.database), user, inventory
    )


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110 - it may be the database that changes
            await asyncio.sleep(0.01)


def test_a_second_watcher_stands_by_and_one_that_was_replaced_can_write_nothing(
    lab, caplog, monkeypatch
):
    acting = []

    async def loop(watch):
        acting.append(watch.user)
        try:
            await asyncio.Event().wait()
        finally:
            acting.remove(watch.user)

    async def take_turns():
        monkeypatch.setattr(leader, "RENEWALS_PER_LEASE", 0.01)
        first, second = (LeaderElector(watch_of(lab, name), [loop]) for name in ("first", "second"))
        running = [asyncio.create_task(first.run())]
        await until(lambda: acting)
        running.append(asyncio.create_task(second.run()))
        await until(lambda: "Standing by" in caplog.text)
        assert acting == ["first"]
        monkeypatch.setattr(leader, "RENEWALS_PER_LEASE", 3000)
        lab.wait(LEASE)  # As if the first had been suspended.
        await until(lambda: "second" in acting)
        with pytest.raises(LeaseLostError):
            await first.watch.write(lambda tx: None)
        running[0].cancel()
        await asyncio.wait(running[:1])
        assert lab.calendar.watcher.get("ann").user == "second"

        with lab.database.transaction(write=True) as tx:
            tx.lease.renew(second.watch.session.token, -LEASE)
            assert tx.lease.take("third", tx.lease.last_holder()) is None
        await until(lambda: not acting)
        running[1].cancel()
        await asyncio.wait(running)

    asyncio.run(take_turns())


def test_a_watcher_that_died_on_this_machine_is_missed_at_once(lab, make_rounds):
    make_rounds(lab).after()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        lab.wait(LEASE)
        with lab.database.transaction(write=True) as tx:
            tx.lease.take("other", replace(tx.lease.last_holder(), pid=process.pid))
        assert lab.calendar.watcher.get("ann").pid == process.pid
    assert lab.calendar.watcher.get("ann") is None
    assert lab.calendar.watcher.permits("ann", ["a"]) == []


def test_a_loop_goes_on_after_any_error_which_is_logged_once(lab, caplog, monkeypatch):
    monkeypatch.setattr(leader, "RESTART_S", 0)
    tries = []

    async def loop(watch):
        tries.append(watch)
        raise KeyError("a bug")

    async def watch():
        running = asyncio.create_task(LeaderElector(watch_of(lab, "hive"), [loop]).run())
        await until(lambda: len(tries) > 3)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(watch())
    assert [record.getMessage() for record in caplog.records] == [
        "The watcher goes on after an error: KeyError('a bug')"
    ]
    assert lab.calendar.watcher.get("ann") is None


def test_a_broken_config_leaves_the_nodes_as_they_were(lab, caplog):
    inventories = [Inventory([Node(name="a")])]

    def load():
        if not inventories:
            raise InputError("hive.toml is half written.")
        return inventories.pop()

    (watch := watch_of(lab, "hive", load)).reload_inventory()
    assert [node.name for node in watch.inventory] == ["a"]
    assert "half written" in caplog.text


def test_an_unreachable_node_is_tried_ever_less_often(lab, monkeypatch):
    watch, intervals = watch_of(lab, "hive"), []

    async def refuse(node):
        raise NodeError("refused")

    async def sleep(seconds):
        intervals.append(int(seconds / watch.interval + 1e-9))
        if len(intervals) == 6:
            raise HiveError("enough")

    monkeypatch.setattr(watch.connections, "to", refuse)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    with pytest.raises(HiveError, match="enough"):
        asyncio.run(monitor._poll(watch, Node(name="a")))
    assert (intervals, watch.latest["a"].error) == ([1, 3, 7, 11, 11, 11], "refused")


def test_the_watchers_key_is_made_once_is_private_and_is_one_that_openssh_reads(tmp_path):
    public = keys.ensure_key(path := tmp_path / "key")
    assert (keys.ensure_key(path), path.stat().st_mode & 0o777) == (public, 0o600)
    shown = subprocess.check_output([needs.program("ssh-keygen"), "-lf", path], text=True)
    assert keys.fingerprint(public) in shown.split()
    with pytest.raises(HiveError, match="not a public key"):
        keys.install_script(f"{public}\nssh-ed25519 AAAA")
    path.write_text(public)
    with pytest.raises(InputError, match="not an unencrypted OpenSSH key"):
        keys.ensure_key(path)
