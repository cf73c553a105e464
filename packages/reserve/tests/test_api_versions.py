"""A client and a server of different revisions work together, or say which one to upgrade."""

import pytest

from hive.reserve.api import REVISION
from hive.reserve.client.http import transport
from hive.reserve.client.logins import Login, remember
from hive.reserve.server.routes import accounts

JOB = {"count": 1, "duration": 600, "work": {"command": "true"}}
FIRST_CLIENT = "hivectl-reserve/0.1.0"


@pytest.fixture
def server(open_server):
    server = open_server()
    remember(Login(url=server.url, user="ann", token=server.token("ann")))
    return server


def api_as(server, user_agent):
    return server.api(server.token("ann"), headers={"User-Agent": user_agent})


def test_the_first_client_can_still_book_and_keep_its_leases(server):
    api = api_as(server, FIRST_CLIENT)
    booking = api.post("bookings", json={"count": 1, "duration": 600}).json()
    assert booking.keys() >= {"id", "user", "title", "holds", "as_of", "created_at", "lease_end"}
    assert api.post("bookings/1/renew").status_code == 200
    for path in ("server", "me", "nodes", "gpus", "bookings", "rules", "maintenance"):
        assert api.get(path).status_code == 200


def test_the_first_client_is_told_to_upgrade_before_anything_is_queued(server):
    api = api_as(server, FIRST_CLIENT)
    paths = ("jobs", "jobs/1", "sweeps/1/jobs", "availability", "notices")
    for answer in (api.post("jobs", json=JOB), *map(api.get, paths)):
        error = answer.json()["error"]
        assert (answer.status_code, error["code"]) == (409, "refused")
        assert "Your hive is too old" in error["message"]
        assert "Upgrade hive on your machine" in error["remedy"]
    assert server.calendar.jobs.list("ann") == []


@pytest.mark.parametrize("user_agent", ["curl/8.5.0", "", f"{FIRST_CLIENT} (api {REVISION + 1})"])
def test_other_programs_and_newer_clients_are_served(server, user_agent):
    assert api_as(server, user_agent).post("jobs", json=JOB).status_code == 201


def test_an_older_server_is_named_as_the_one_to_upgrade(server, reserve, monkeypatch):
    monkeypatch.setattr(accounts, "REVISION", REVISION - 1)
    error = reserve.json("1 --for 1h", status=1)["error"]
    assert f"The server {server.url} is too old" in error["message"]
    assert "upgrade the server" in error["message"]
    assert server.calendar.bookings.list("ann") == []


def test_a_newer_server_is_used(server, reserve, monkeypatch):
    monkeypatch.setattr(accounts, "REVISION", REVISION + 1)
    assert reserve.json("1 --for 1h")["user"] == "ann"


@pytest.mark.parametrize("path", ["a-later-route", "me"])
def test_a_misunderstanding_with_an_older_server_is_explained(server, monkeypatch, path):
    monkeypatch.setattr(accounts, "REVISION", REVISION - 1)
    client = transport.Transport(server.url, token=server.token("ann"))
    with pytest.raises(transport.ServerError, match="is too old for this hive"):
        client.get(int, path)
    client.close()
