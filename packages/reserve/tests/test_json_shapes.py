"""`--json` and the HTTP API give the same document for each resource."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from hive.reserve.api.documents.jobs import job_document, read_job
from hive.reserve.client.logins import Login, remember
from hive.reserve.domain.jobs import Attempt, Place

pytestmark = pytest.mark.integration

SETUP = (
    "users add ann --admin",
    "groups add lab",
    "users add bob --group lab",
    "grants add always",
    "grants add days --hours 'mon-fri 09:00-17:00'",
    "limits add short --max-duration 2d",
    "quotas add fair --gpus 8",
    "1 --for 1h --title ablation",
    "submit 1 --for 1h --cwd /tmp --each n=1,2 -- echo {n}",
    "maintenance add --on all --for 1h",
)


def comparable(value):
    """The CLI prints times in the local zone and to the second, and `as_of` keeps moving."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key != "as_of"}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value):
        return datetime.fromisoformat(value).replace(microsecond=0)
    return value


@pytest.fixture
def server(open_server, reserve):
    server = open_server()
    remember(Login(url=server.url, user="ann", token=server.token("ann")))
    for line in SETUP:
        reserve(line)
    return server


def test_every_listing_is_the_same_as_over_http(server, reserve):
    api = server.client("ann")
    api.post("invitations", json={"name": "cyd"}).raise_for_status()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    request = {"count": 1, "duration": 600, "start": tomorrow}
    bobs = server.client("bob").post("bookings", json=request).json()
    api.delete(f"bookings/{bobs['id']}").raise_for_status()  # bob gets a notice of that.
    same_name = [
        "jobs",
        "users",
        "groups",
        "grants",
        "limits",
        "quotas",
        "maintenance",
        "tokens",
        "invitations",
    ]
    for line, path in {"list": "bookings", **{name: name for name in same_name}}.items():
        printed = reserve.json(line)
        assert printed, line
        assert comparable(printed) == comparable(api.get(path).json()["items"]), line
    for line, path in {"audit": "audit", "notices --all": "notices?everyone=true"}.items():
        newest_first = reserve.json(line)[::-1]
        assert newest_first, line
        assert comparable(newest_first) == comparable(api.get(path).json()["items"]), line


def test_availability_gpus_and_the_account_are_the_same_as_over_http(server, reserve):
    api = server.client("ann")
    assert comparable(reserve.json("")) == comparable(api.get("availability").json())
    assert reserve.json("calendar")["devices"] == api.get("gpus").json()["items"]
    assert reserve.json("account") == {"server": server.url} | api.get("me").json()


def test_a_report_is_the_same_as_over_http(server, reserve):
    reserve("release 1")
    printed = reserve.json("report --since 1h")
    served = server.client("ann").get("reports/usage", params={"start": printed["start"]}).json()
    assert printed["rows"]
    assert printed.keys() == served.keys()
    assert printed["rows"] == served["rows"]


def test_a_change_of_rules_prints_the_rule_and_the_outcome_that_http_gives(server, reserve):
    api = server.client("ann")
    printed = reserve.json("quotas add few --gpus 4")
    few = next(quota for quota in api.get("quotas").json()["items"] if quota["name"] == "few")
    outcome = api.put("quotas/other", json={"name": "other", "gpus": 4}).json()
    assert printed == few | outcome


def test_a_fetched_user_group_or_rule_can_be_sent_back(server):
    api = server.client("ann")
    for path in ("users", "groups", "grants", "limits", "quotas"):
        item = api.get(path).json()["items"][-1]
        assert api.put(f"{path}/{item['name']}", json=item).json()["applied"]
        assert api.get(path).json()["items"][-1] | {"version": 0} == item | {"version": 0}
    only_seconds = {"name": "short", "max_ahead": "P1D", "max_duration_s": 60}
    assert api.put("limits/short", json=only_seconds).status_code == 400


def test_another_users_job_is_hidden_alike(server, reserve):
    remember(Login(url=server.url, user="bob", token=server.token("bob")))
    (printed,) = reserve.json("jobs 1")
    assert comparable(printed) == comparable(server.client("bob").get("jobs/1").json())
    assert (printed["command"], printed["cwd"], printed["values"]) == (None, None, None)
    job = server.calendar.jobs.get("bob", 1)
    assert read_job(job_document(job)) == job


def test_variables_are_served_to_their_owner_but_never_printed(server, reserve):
    (job,) = (
        server.client("ann")
        .post(
            "jobs", json={"count": 1, "duration": 60, "work": {"command": "a", "env": {"K": "v"}}}
        )
        .json()["items"]
    )
    assert job["definition"]["work"]["env"] == {"K": "v"}
    assert reserve.json("jobs", job["id"])[0]["definition"]["work"]["env"] == {}


def test_a_running_job_survives_the_trip_through_its_document(server):
    now = datetime.now(UTC)
    times = dict.fromkeys(("started_at", "limit", "deadline", "held_until"), now)
    place = Place(node_id="id-a", node="a", devices=("GPU-0",), login="lab")
    attempt = Attempt(
        run="0a", places=(place,), gpus="a/0", simulated=True, grace=timedelta(seconds=9), **times
    )
    job = replace(server.calendar.jobs.get("ann", 1), state="running", attempts=(attempt,))
    document = job_document(job)
    assert (document["gpus"], document["attempts"], document["run"]) == (1, 1, "0a")
    assert document["ranks"] == document["history"][0]["ranks"]
    assert read_job(document) == job


def test_the_openapi_document_takes_its_texts_from_the_docstrings(server):
    document = server.app.openapi()
    for path in document["paths"].values():
        for operation in path.values():
            assert re.fullmatch(r"[A-Z][^\n]+\.", operation["summary"])
    schemas = document["components"]["schemas"]
    for name, key in {
        "JobDocument": "gpus",
        "GpuStateDocument": "parent",
        "NewBooking": "count",
        "Kills": "force",
        "Problem": "fits_at",
        "Page_JobDocument_": "next",
    }.items():
        assert schemas[name]["properties"][key]["description"], name
