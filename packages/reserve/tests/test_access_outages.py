"""The watcher tells a node that refuses a user from one that gave no answer."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from hive.core import NodeError, block, load_inventory
from hive.reserve.settings import AccessSettings
from hive.reserve.watcher.access import UserConnections
from hive_testing.accounts import SharedNodes
from hive_testing.processes import eventually
from hive_testing.relay import Relay


@pytest.fixture
def shared(hive_home):
    with SharedNodes() as shared:
        config = shared.config().replace("[ssh]\n", '[ssh]\nconnect_timeout = "5s"\n')
        (hive_home / "hive.toml").write_text(config)
        yield shared


@pytest.fixture
def relay(shared):
    with Relay(shared.nodes[0].sshd.port) as relay:
        yield relay


@pytest.fixture
def access(shared):
    access = UserConnections(AccessSettings(key=shared.key), load_inventory, None)
    yield access
    block(access.__aexit__())


@pytest.mark.slow
def test_a_login_that_an_outage_interrupted_is_not_reported_as_refused(shared, relay, access):
    node = replace(load_inventory().get("gpu1"), port=relay.port)
    own = block(access.to(node))

    async def poll():
        while True:
            await own.run("sleep 0.1")

    async def ask_while_polling():
        polling = asyncio.create_task(poll())
        try:
            with suppress(NodeError):  # On a busy machine the whole node may seem to be silent.
                return await access.permit(node, shared.a)
            return await access.permit(node, shared.a)
        finally:
            polling.cancel()

    relay.unanswered = 1
    assert block(ask_while_polling()).problem is None


@pytest.mark.slow
def test_a_user_is_reached_again_soon_after_sshd_was_restarted(shared, access):
    node = load_inventory().get("gpu1")
    block(access.to(node))
    shared.nodes[0].sshd.stop_listening()
    assert "connection refused" in block(access.permit(node, shared.a)).problem
    shared.nodes[0].start()
    eventually(lambda: block(access.permit(node, shared.a)).run)


def test_a_refused_login_is_not_repeated(shared, relay, access):
    node = replace(load_inventory().get("gpu1"), port=relay.port)
    block(access.to(node))
    before = relay.connections
    for _ in range(2):
        assert "refused the login" in block(access.permit(node, "no-such-user")).problem
    assert relay.connections == before + 1
