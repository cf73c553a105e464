"""A server's nodes in a member's inventory, and an admin's nodes in the server's."""

import asyncio
import os
import socket
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import asyncssh
import pytest

from hive.core import InputError, Node, announce_nodes, cache_dir, claims_on, load_inventory, select
from hive.reserve.api.responses import NodeDocument
from hive.reserve.client.http import transport
from hive.reserve.client.http.nodes import for_member
from hive.reserve.client.logins import Login, remember
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.hooks import handlers
from hive.reserve.server import runner
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings, ServeSettings
from hive.reserve.store.database import Database
from hive.reserve.store.node_lists import registered_file, registered_nodes
from hive.reserve.watcher.context import WatcherContext
from hive_testing.processes import eventually
from hive_testing.server import ThreadServer

pytestmark = pytest.mark.integration


def log_in(server, user="ann"):
    remember(Login(url=server.url, user=user, token=server.token(user)))


def nodes_for_member(server="hive.lab.example", **fields):
    return list(
        for_member([NodeDocument(**{"id": "i-1", "name": "gpu01"} | fields)], "ann", server)
    )


def test_the_servers_nodes_are_reached_as_me_with_my_own_settings(open_server, reserve, hive_home):
    server = open_server(
        Node(name="gpu01", user="hive", key="/etc/hive/key", jump="hive@gate", labels=("a100",)),
        Node(name="train-0", id="i-1", user="ubuntu", shared_login=True, cluster="train"),
    )
    log_in(server)
    (hive_home / "hive.toml").write_text("[nodes.train-0]\nport = 2222\n")
    reserve("list")
    ((mine,), (shared,)) = ([target.node for target in select(on)] for on in ("@a100", "@train"))
    assert (mine.user, mine.key, mine.jump) == ("ann", None, "gate")
    assert (shared.id, shared.user, shared.port) == ("i-1", "ubuntu", 2222)
    assert "not one of the server's nodes" in reserve("1 --for 1h --on local", status=2).err


def test_authorize_says_wherever_the_server_would_send_me(lab, reserve, monkeypatch):
    lab.add("a", 1)
    lab.add("b", 1, address="b.other.invalid")
    lab.add("c", 1, port=2222)
    lab.add("d", 1, jump="gate.invalid")
    key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode().strip()
    monkeypatch.setattr(lab.calendar.watcher, "public_key", lambda _: key)
    monkeypatch.setattr(lab.calendar.watcher, "permits", lambda *_, **__: [])
    with ThreadServer(lab.calendar) as server:
        log_in(server)
        message = " ".join(reserve("authorize", status=2).err.split())  # It stops at the question.
    assert (
        "says that b is b.other.invalid, c is c on port 2222, d is d via gate.invalid." in message
    )


def test_the_cache_serves_the_inventory_and_is_renewed_when_old(lab, reserve):
    lab.add("a", 1)
    with ThreadServer(lab.calendar) as server:
        log_in(server)
        reserve("list")
        lab.add("b", 1)
        reserve("list")
        assert not load_inventory().get("b")
        os.utime(next(cache_dir().glob("servers/*")), (0, 0))
        reserve("list")
    assert load_inventory().get("b")


def test_a_booking_selects_and_claims_nodes_that_the_cache_has_not_seen(lab, reserve):
    lab.add("a", 1)
    with ThreadServer(lab.calendar) as server:
        log_in(server)
        reserve("list")
        lab.add("b", 2)
        booking = lab.book(None, on="b/1", user="bob")
        (target,) = select("booking:1")
        assert (target.node.name, target.node.user) == ("b", "ann")
        assert (target.devices, target.expires_at) == (("GPU-b-1",), booking.end)
        assert [claim.holder for claim in claims_on([target.node])] == ["bob"]
    assert claims_on([Node(name="mine")]) == []


def test_selecting_a_colleagues_booking_warns_once(lab, caplog):
    handlers._warn_of_holder.cache_clear()
    lab.add("a", 2)
    lab.book(None, on="a/0", user="ann")
    lab.book(None, on="a/1", user="bob")
    with ThreadServer(lab.calendar) as server:
        log_in(server)
        for selector in ("booking:1", "booking:2", "booking:2"):
            select(selector)
    assert [message for message in caplog.messages if "not yours" in message] == [
        "Booking 2 is bob's, not yours."
    ]


def test_a_server_that_i_have_no_login_to_is_not_asked_for_claims(client, closed_port, monkeypatch):
    client.book(1, duration="1h")
    monkeypatch.setenv("HIVE_RESERVE__SERVER", f"http://127.0.0.1:{closed_port}")
    assert [claim.what for claim in claims_on(list(load_inventory()))] == ["booking:1"]


def test_a_cluster_that_comes_or_goes_in_an_outage_says_how_to_catch_up(
    closed_port, caplog, monkeypatch
):
    monkeypatch.setattr(transport, "PAUSES_S", ())
    remember(Login(url=f"http://127.0.0.1:{closed_port}", user="ann", token="t"))
    node = Node(name="train-0", cluster="train", address="127.0.0.1", port=closed_port)
    announce_nodes(added=[node])
    announce_nodes(removed=[node])
    came, went = caplog.messages
    assert came.endswith("`hive reserve register --on train-0` tries again.")
    assert went.endswith("`hive reserve register --remove --on train-0`.")


def test_my_own_selectors_are_resolved_before_they_are_sent(open_server, reserve):
    log_in(open_server())
    reserve("--on local/1 --for 1h")
    assert [gpu["index"] for gpu in reserve.json("--on booking:1")["devices"]] == [1]
    assert [gpu["index"] for gpu in reserve.json("-w all -x 'local/[1],booking:1'")["devices"]] == [
        0
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "-oProxyCommand=x"},
        {"name": "a;b"},
        {"name": "all"},
        {"name": "local"},
        {"id": "a\nb"},
        {"address": "-oProxyCommand=x"},
        {"address": "$(x)"},
        {"address": "a`x`"},
        {"address": "a b"},
        {"address": "a\n"},
        {"address": "::1%h"},
        {"peer_address": "a'b"},
        {"jump": "-oProxyCommand=x"},
        {"jump": "a,-F/x"},
        {"jump": "a|b"},
        {"user": "$(x)", "shared_login": True},
        {"user": "-x", "shared_login": True},
        {"host_key": "ssh-ed25519 AAAA\n* ssh-ed25519 BBBB"},
        {"labels": ["\x1b[2J"]},
        {"cluster": "../x"},
        {"port": 0},
        {"hourly_price": float("nan")},
    ],
    ids=ascii,
)
def test_a_node_whose_fields_could_be_syntax_is_left_out(fields, caplog):
    assert nodes_for_member(**fields) == []
    assert "it is left out" in caplog.text


def test_ordinary_fields_pass():
    (node,) = nodes_for_member(
        address="fd00::1", jump="gate.lab.example:2222,[fd00::2]", labels=["a100"]
    )
    assert (node.address, node.labels) == ("fd00::1", ("a100",))


def test_what_means_the_servers_own_machine_never_means_mine():
    assert nodes_for_member("gpu01.lab.example", on_server=True)[0].address == "gpu01.lab.example"
    (tunnelled,) = nodes_for_member(address="127.0.0.1", port=2222)
    assert (tunnelled.address, tunnelled.port) == (None, None)


def test_a_node_with_my_machines_name_but_another_address_is_not_local(open_server, reserve):
    log_in(open_server(Node(name=socket.gethostname().partition(".")[0], address="other.invalid")))
    reserve("list")
    assert not load_inventory().get("local")


@pytest.fixture
def calendar(tmp_path, hive_home):
    """A server's calendar, whose own config has gpu01 and whose admin is ann."""
    (hive_home / "hive.toml").write_text("[nodes.gpu01]\n")
    with closing(LocalCalendar(Database(tmp_path / "lab.db"), Fleet())) as calendar:
        calendar.accounts.set_up(calendar.accounts.setup_token(), "ann", "a long password")
        yield calendar


def test_a_registered_node_has_the_servers_key_and_replaces_its_namesake(calendar, tmp_path):
    for node_id in ("i-1", "i-1", "i-2"):
        node = Node(name="train-0", id=node_id, key="/home/ann/key", local=True)
        calendar.nodes.register("ann", [node], [], key=tmp_path / "key")
    node = load_inventory().get("train-0")
    assert (node.id, node.key, node.local) == ("i-2", str(tmp_path / "key"), False)
    actions = [entry.action for entry in calendar.reports.audit("ann", subject="node:train-0")]
    assert actions == ["add", "remove", "add"]


RENTED = Node(
    name="train-0",
    id="i-1",
    labels=("spot",),
    cluster="train",
    expires_at=datetime(2030, 5, 2, tzinfo=UTC),
    hourly_price=1.5,
)
"""`formats/registered.db` is a backup of a calendar that has this."""


@pytest.mark.parametrize(
    "backup", ["copy.db", Path(__file__).with_name("formats") / "registered.db"]
)
def test_a_server_on_a_restored_calendar_has_the_registered_nodes(
    calendar, open_lab, new_location, tmp_path, monkeypatch, backup
):
    calendar.nodes.register("ann", [RENTED], [], key=tmp_path / "old key")
    calendar.backup("ann", "copy.db")
    registered_file().write_text("damaged")
    monkeypatch.setattr(runner, "PUBLISHED_EVERY_S", 0.01)
    lab, settings = open_lab(new_location()), ReserveSettings()
    server = runner.Server(
        WatcherContext(settings, WatcherSession(lab.database), "hive"), ServeSettings(port=0)
    )
    assert registered_nodes() == []

    async def restore_while_serving():
        running = asyncio.create_task(server.run())
        await asyncio.to_thread(lab.calendar.restore, "ann", str(backup))
        await asyncio.to_thread(eventually, registered_nodes)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(restore_while_serving())
    key = str(settings.access.key_file)
    assert load_inventory().get("train-0") == replace(
        RENTED, key=key, source="reserve", secondhand=True
    )


@pytest.mark.parametrize(
    ("user", "add", "retire", "error"),
    [
        ("bob", [Node(name="a")], [], ForbiddenError),
        ("ann", [Node(name="gpu01", id="i-1")], [], InputError),
        ("ann", [Node(name="a", id="gpu01")], [], InputError),
        ("ann", [Node(name="a"), Node(name="a", id="i-1")], [], InputError),
        ("ann", [Node(name="a"), Node(name="b", jump="-x")], [], InputError),
        ("ann", [Node(name="a")], ["gpu01"], InputError),
    ],
)
def test_a_registration_that_is_refused_changes_nothing(
    calendar, tmp_path, user, add, retire, error
):
    with pytest.raises(error):
        calendar.nodes.register(user, add, retire, key=tmp_path / "key")
    assert (registered_nodes(), calendar.nodes.names("ann")) == ([], {})
