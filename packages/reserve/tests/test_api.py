"""Behaviour of the whole API: errors, pagination, retries, limits, and what members can see."""

import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import icalendar
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hive.core import HiveError, HostKeyError, InputError, NodeError, RefusedError, TimedOutError
from hive.core.devices import probe
from hive.reserve import User
from hive.reserve.api.responses import describe, rebuild
from hive.reserve.domain import rules
from hive.reserve.domain.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from hive.reserve.domain.jobs import Attempt
from hive.reserve.domain.requests import NoRoomError
from hive.reserve.domain.rules import Hardware
from hive.reserve.server import request_body
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.settings import ReserveSettings
from hive.reserve.store import idempotency
from hive_testing.nginx import nginx
from hive_testing.processes import eventually
from hive_testing.server import ThreadServer

pytestmark = pytest.mark.integration

HOUR = {"count": 1, "duration": 3600}
JOB = HOUR | {"work": {"command": "train --password hunter2", "env": {"KEY": "hunter2"}}}
JSON = {"Content-Type": "application/json"}

only_sqlite = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)


@pytest.fixture
def server(lab):
    lab.add("a", 4, local=True)
    lab.calendar.rules.save("root", User(name="root", role="admin"))
    with ThreadServer(
        lab.calendar, ReserveSettings(snapshot_limit="2M", snapshot_quota="3M")
    ) as server:
        yield server


@pytest.fixture
def ann(server):
    return server.client("ann")


def error_of(response, status):
    assert response.status_code == status, response.text
    keys = {"code", "message", "remedy", "exit_code", "reason", "fits_at"}
    assert response.json()["error"].keys() == keys
    return rebuild(status, response.content)


def key(text):
    return {"Idempotency-Key": text}


def send_request_head(server, path, token, size, more=""):
    """Return a connection on which only the head of a POST has been sent."""
    head = f"POST /api/v1/{path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\n"
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 60)
    connection.sendall(f"{head}{more}Content-Length: {size}\r\n\r\n".encode())
    return connection


def read_status(connection):
    return int(connection.recv(100).split()[1])


def pages(client, path, **query):
    id_pages, cursor = [], {}
    while cursor is not None:
        page = client.get(path, params=query | cursor).raise_for_status().json()
        id_pages.append([item["id"] for item in page["items"]])
        cursor = page["next"] and {"cursor": page["next"]}
    return id_pages


@pytest.mark.parametrize(
    "kind",
    [
        *(HiveError, InputError, RefusedError, NodeError, HostKeyError, TimedOutError),
        *(NotFoundError, ForbiddenError, UnauthenticatedError, NoRoomError),
    ],
)
def test_a_client_raises_the_error_that_the_service_did(kind):
    status, failure = describe(kind("Cause.", remedy="Remedy."))
    again = rebuild(status, failure.model_dump_json().encode())
    assert (type(again), str(again)) == (kind, "Cause.\nRemedy.")
    assert failure.error.exit_code == kind.exit_code


def test_a_proxys_page_is_an_error_that_points_at_the_proxy():
    assert "proxy" in str(rebuild(502, b"<html>Bad Gateway"))


def test_a_conflict_says_when_it_would_fit_in_the_viewers_zone(lab, ann):
    held = lab.book(4, user="bob")
    answer = ann.post("bookings", json=HOUR, headers={"Time-Zone": "Asia/Kolkata"})
    error = error_of(answer, 409)
    assert (type(error), error.fits_at) == (NoRoomError, held.end)
    assert "2030-05-01 18:30" in str(error)
    assert ann.post("bookings", json=HOUR, headers={"Time-Zone": "../../etc"}).status_code == 409


@only_sqlite
def test_every_bad_request_is_explained_in_the_same_error_format(ann):
    for status, words, answer in [
        (404, "Not Found", ann.get("absent")),
        (405, "Not Allowed", ann.delete("gpus")),
        (404, "no booking 7", ann.get("bookings/7")),
        (404, "no booking", ann.get(f"bookings/{10**30}")),
        (400, "'limit' in the query", ann.get("gpus?limit=1001")),
        (400, "'cursor' in the query", ann.get("audit?cursor=-1")),
        (400, "zone", ann.get("bookings?start=2030-01-01T00:00:00")),
        (400, "NUL", ann.get("bookings?holder=%00")),
        (400, "'titel' in the body is not a known", ann.post("bookings", json=HOUR | {"titel": 1})),
        (400, "'count' in the body is missing", ann.post("bookings", json={})),
        (400, "NUL", ann.post("bookings", json=HOUR | {"prefer_node": "\0"})),
        (400, "application/json", ann.post("bookings", data=HOUR)),
        (400, "not JSON", ann.post("bookings", content=b'{"title": "\\ud800"}', headers=JSON)),
        (400, "not JSON", ann.post("bookings", content=b'{"count": NaN}', headers=JSON)),
        (400, "not JSON", ann.post("bookings", content=b"[" * 100_000, headers=JSON)),
        (400, "'run:' selectors", ann.post("bookings", json=HOUR | {"on": ["a,run:1"]})),
        (400, "'job:' selectors", ann.get("availability?exclude=job:1")),
        (400, "limit", ann.post("bookings", json=HOUR | {"on": ["all"] * 20_000})),
    ]:
        assert words in error_of(answer, status).message
    title = r"C:\u0000"
    assert ann.post("bookings", json=HOUR | {"title": title}).json()["title"] == title


@only_sqlite
def test_an_internal_error_has_the_same_format_and_leaks_nothing(server, ann, monkeypatch):
    monkeypatch.setattr(server.calendar.nodes, "gpus", lambda user: {}["/a/secret"])
    assert "secret" not in str(error_of(ann.get("gpus"), 500))
    assert 'operation="list_gpus",status="500"} 1' in server.api().get(f"{server.url}/metrics").text


@only_sqlite
def test_a_body_past_its_limit_is_refused_before_it_has_arrived(server, ann):
    def first_line(path, token):
        with send_request_head(server, path, token, 2**40) as connection:
            return read_status(connection)

    assert [first_line(path, server.token("ann")) for path in ("jobs", "snapshots")] == [413] * 2
    assert [first_line(path, "wrong") for path in ("snapshots", "login")] == [401, 413]
    unannounced = (b" " * 2**16 for _ in range(17))
    assert "limit of 1 MiB" in str(
        error_of(ann.post("jobs", content=unannounced, headers=JSON), 413)
    )
    assert ann.post("snapshots", content=b"x" * 2**21).status_code == 201
    assert ann.post("snapshots", content=b"x" * (2**21 + 1)).status_code == 413


@only_sqlite
def test_a_members_import_is_refused_before_it_has_arrived(server):
    with send_request_head(server, "imports", server.token("ann"), 2**25) as connection:
        assert read_status(connection) == 403


@only_sqlite
def test_slow_uploads_hold_up_only_their_senders_other_uploads(server, ann):
    def begin(user):
        """The server asks for the body when it is ready to read it."""
        waits = "Expect: 100-continue\r\n"
        return stack.enter_context(
            send_request_head(server, "snapshots", server.token(user), 1, waits)
        )

    with ExitStack() as stack:
        uploads = [begin(user) for user in ("ann", "ann", "bob", "bob", "cy", "cy")]
        assert [read_status(upload) for upload in uploads] == [100] * 6
        third = begin("ann")
        assert server.client("di").post("snapshots", content=b"x").status_code == 201
        assert ann.post("bookings", json=HOUR).status_code == 201
        assert select.select([third], [], [], 0)[0] == []
        uploads[0].close()
        assert read_status(third) == 100
        third.sendall(b"x")
        assert read_status(third) == 201


def test_a_users_oldest_snapshots_make_room_unless_a_job_needs_them(lab, server, ann):
    def upload(letter, client=ann):
        lab.wait("1m")
        return client.post("snapshots", content=letter * 2**20)

    def submit(kept, client=ann):
        work = {"command": "true", "snapshot": kept.json()["digest"]}
        return client.post("jobs", json=HOUR | {"work": work})

    bob = server.client("bob")
    others, needed, oldest, old = upload(b"a", bob), upload(b"a"), upload(b"b"), upload(b"c")
    assert submit(needed).status_code == 201
    new = upload(b"d")
    assert "no longer kept" in submit(oldest).text
    assert [submit(kept).status_code for kept in (needed, old, new)] == [201] * 3
    assert submit(others, bob).status_code == 201
    assert "over the limit of 3 MiB" in upload(b"e").text
    assert upload(b"d").status_code == 201
    ann.post("jobs/3/kill", json={}).raise_for_status()
    assert upload(b"e").status_code == 201


@only_sqlite
def test_other_requests_are_answered_while_an_import_is_being_read(server, ann, monkeypatch):
    begun, answered, checks = threading.Event(), threading.Event(), []

    def check(*_):
        begun.set()
        checks.append(answered.wait(60))

    monkeypatch.setattr(rules, "check_name", check)
    root, archive = server.client("root"), {"source": "s", "groups": [{"name": "staff"}]}
    with ThreadPoolExecutor() as threads:
        imported = threads.submit(root.post, "imports", json=archive)
        assert begun.wait(60)
        assert ann.get("bookings").status_code == 200
        answered.set()
    assert (imported.result().json()["added"]["group"], all(checks)) == (1, True)
    wrong = root.post("imports", json=archive | {"bookings": [{"user": "ann"}]})
    assert "'bookings.0.gpus' in the body is missing" in error_of(wrong, 400).message


@only_sqlite
@pytest.mark.parametrize(("path", "body"), [("jobs", JOB), ("bookings", HOUR)])
def test_a_request_that_is_waiting_for_nodes_fails_when_its_user_is_removed(
    lab, server, monkeypatch, path, body
):
    def probe_after_removing_user(*arguments):
        lab.calendar.rules.remove("root", "user", "ann")
        return real_probe(*arguments)

    lab.calendar.rules.save("root", User(name="ann"))
    real_probe = Fleet.probe
    monkeypatch.setattr(Fleet, "probe", probe_after_removing_user)
    assert "has just ended" in error_of(server.client("ann").post(path, json=body), 401).message
    assert lab.calendar.jobs.list("root", everyone=True) == []
    assert lab.calendar.bookings.list("root", everyone=True) == []


@only_sqlite
def test_a_body_that_never_arrives_times_out(server, monkeypatch):
    monkeypatch.setattr(request_body, "BODY_TAKES_S", 0.01)
    with send_request_head(server, "snapshots", server.token("ann"), 1) as connection:
        assert read_status(connection) == 400


@only_sqlite
def test_selectors_are_resolved_without_probing_a_node(lab, ann, monkeypatch):
    monkeypatch.setattr(probe, "probe", None)
    lab.change_gpu("a", 1, id="0x1")
    for path in ("availability", "hardware"):
        assert ann.get(path, params={"on": "0x1"}).status_code == 200
        assert ann.get(path, params={"on": "a", "exclude": "a/0"}).status_code == 200
    assert ann.get("readings?on=0x1").status_code == 200
    assert "No node has" in error_of(ann.get("readings?on=0x2"), 400).message
    ann.post("bookings", json=HOUR | {"count": 2, "exclude": ["a/[2-3]"]}).raise_for_status()
    ann.post("bookings/1/release", json={"on": ["0x1"]}).raise_for_status()
    assert list(lab.states().values()).count("free") == 3


@only_sqlite
def test_dropped_results_are_closed_and_not_on_the_event_loop(lab, ann, monkeypatch):
    closed_by = []

    def endless():
        try:
            while True:
                yield b"x" * 2**16
        finally:
            closed_by.append(threading.current_thread().name)

    chunks = endless()  # While it is held here, no garbage collection closes it.
    monkeypatch.setattr(lab.calendar.jobs, "results", lambda *_, **__: chunks)
    with ann.stream("GET", "jobs/1/results") as answer:
        next(answer.iter_bytes())
    eventually(lambda: closed_by)
    assert "worker" in closed_by[0]


@pytest.mark.slow
@only_sqlite
def test_the_example_proxy_logs_no_feeds_secret(server, ann, closed_port, tmp_path, capfd):
    secret = ann.post("tokens", json={"label": "phone", "kind": "feed"}).json()["secret"]
    for upstream, status in ((server.url, 200), (f"http://127.0.0.1:{closed_port}", 502)):
        with nginx(tmp_path, upstream) as url:
            for path in (f"feeds/{secret}.ics", "healthz"):
                assert httpx.get(f"{url}/{path}", verify=False, timeout=60).status_code == status
    logged = capfd.readouterr().err
    assert ("healthz" in logged, secret in logged) == (True, False)


def test_pages_give_each_item_once(lab, ann):
    for number in range(6):
        lab.book(2, after=f"{number + 1}h", leased=number in (1, 2))
        ann.post("jobs", json=JOB).raise_for_status()
    lab.book(1, user="bob")
    lab.wait("10m")  # Two leases lapse.
    assert pages(ann, "bookings", limit=2) == [[1, 4], [5, 6]]
    assert pages(ann, "bookings", limit=3, past=True, everyone=True) == [[1, 2, 3], [4, 5, 6], [7]]
    assert pages(ann, "jobs", limit=4) == [[1, 2, 3, 4], [5, 6]]
    assert pages(ann, "gpus", limit=3) == [["GPU-a-0", "GPU-a-1", "GPU-a-2"], ["GPU-a-3"]]
    logged = [number for page in pages(ann, "audit", limit=2) for number in page]
    assert logged == [entry.id for entry in lab.calendar.reports.audit("ann")][::-1]


def test_a_retried_request_takes_effect_once(lab, server, ann):
    root, block = server.client("root"), {"hardware": {"devices": ["GPU-a-3"]}}
    for client, method, path, body in [
        (ann, "POST", "bookings", HOUR | {"count": 3}),
        (ann, "PATCH", "bookings/1", {"extend_by": 3600}),
        (ann, "POST", "bookings/1/release", {"count": 1}),
        (ann, "POST", "jobs", JOB | {"each": {"n": ["1", "2"]}}),
        (ann, "POST", "jobs/reruns", {"jobs": [1]}),
        (root, "POST", "maintenance", block),
    ]:

        def send(_, client=client, method=method, path=path, body=body):
            return client.request(method, path, json=body, headers=key(path)).raise_for_status()

        with ThreadPoolExecutor(4) as threads:
            assert len({answer.text for answer in threads.map(send, range(4))}) == 1, path
    actions = [entry.action for entry in lab.calendar.reports.audit("root") if entry.user == "ann"]
    assert actions == ["add", "book", "extend", "release", *["submit"] * 3]
    assert len(lab.calendar.maintenance.list("root")) == 1


def test_an_idempotency_key_belongs_to_one_user_and_one_request_for_a_day(
    lab, server, ann, monkeypatch
):
    def book(client, **more):
        return client.post("bookings", json=HOUR | more, headers=key("k"))

    monkeypatch.setattr(idempotency, "_SWEEP_EVERY", 1)
    assert book(ann, count=9).status_code == 409
    assert [book(client).json()["id"] for client in (ann, server.client("bob"), ann)] == [1, 2, 1]
    assert "another request" in error_of(book(ann, count=2), 400).message
    lab.wait("1d")
    assert book(ann).json()["id"] == 3
    with lab.database.transaction(write=False) as tx:
        assert len(tx.session.connection.execute(idempotency.receipts.select()).all()) == 1


def test_a_dry_run_finds_a_window_and_holds_nothing(lab, ann):
    held = lab.book(4, user="bob")
    answer = ann.post("bookings?dry_run=true", json=HOUR | {"earliest": True})
    assert (answer.status_code, answer.json()["start"]) == (200, "2030-05-01T13:00:00Z")
    assert lab.calendar.bookings.list("ann", everyone=True) == [held]


def test_the_timeline_has_bookings_and_maintenance(lab, ann):
    lab.add("b", 2)
    now, partly = lab.now.timestamp(), lab.book(3, "2h", on="a", title="t")
    lab.calendar.bookings.cancel("ann", lab.book(1, on="b").id)
    lab.book(2, "30d", on="b", user="bob", leased=True)
    lab.book(1, after="8d", on="a")
    lab.calendar.maintenance.create("root", Hardware(devices=("GPU-b-1",)), start=lab.later("1d"))
    period = {"start": str(lab.now), "end": str(lab.later("7d"))}
    lab.wait("1h")
    lab.calendar.bookings.release("ann", partly.id, count=1)

    def spans(**query):
        timeline = ann.get("timeline", params=period | query).json()
        ids = [gpu["id"][4:] for gpu in timeline["gpus"]]
        return sorted(
            (
                span.get("booking", 0),
                span["end"] and span["end"] - now,
                [ids[i] for i in span["gpus"]],
            )
            for span in timeline["spans"] + timeline["closures"]
        )

    spans_of_b = [(0, None, ["b-1"]), (3, 180, ["b-0", "b-1"])]
    assert spans(node="b") == spans_of_b
    assert spans() == sorted([*spans_of_b, (1, 3600, ["a-2"]), (1, 7200, ["a-0", "a-1"])])
    too_long = period | {"end": str(lab.later("40d"))}
    assert "32 days" in error_of(ann.get("timeline", params=too_long), 400).message


@only_sqlite
def test_a_member_learns_nothing_of_the_servers_logins_files_or_others_commands(lab, server, ann):
    route = {"user": "hive", "key": "/srv/hunter2", "jump": "hunter2@gate:22,ssh://hunter2@inner"}
    lab.add("b", 1, **route)
    lab.add("c", 1, user="ubuntu", shared_login=True)
    nodes = ann.get("nodes").json()["items"]
    assert [(n["user"], n["jump"], n["on_server"]) for n in nodes] == [
        (None, None, True),
        (None, "gate:22,ssh://inner", False),
        ("ubuntu", None, False),
    ]
    server.client("bob").post("jobs", json=JOB).raise_for_status()
    with lab.database.transaction(write=True) as tx:
        times = dict.fromkeys(("started_at", "limit", "deadline", "held_until"), lab.now)
        attempt = Attempt(run="r", places=(), gpus="", simulated=False, grace=timedelta(), **times)
        tx.jobs.save(replace(tx.jobs.get(1), attempts=(attempt,), reason="setup said: hunter2"))
    for path in ("nodes", "readings", "jobs/1", "jobs?everyone=true", "audit", "availability"):
        assert "hunter2" not in ann.get(path).raise_for_status().text
    search = {"submission": JOB | {"on": ["a"]}, "sign": {"paths": ["/etc"], "name": "passwd"}}
    assert ann.post("shared-folders/search", json=search).json() == {"path": None}


@only_sqlite
def test_a_job_cannot_run_in_anothers_snapshot(server, ann):
    digest = server.client("bob").post("snapshots", content=b"bob's").json()["digest"]
    job = HOUR | {"work": {"command": "cat *", "snapshot": digest}}
    assert "snapshot" in error_of(ann.post("jobs", json=job), 400).message


def test_an_admin_downloads_a_backup(lab, server, raw_connection):
    lab.book(1, title="kept")
    (copy := Path("copy.db")).write_bytes(server.client("root").get("backup").content)
    assert raw_connection(copy).execute("SELECT title FROM bookings").fetchall() == [("kept",)]


@only_sqlite
def test_a_feed_opens_with_its_own_secret_which_opens_nothing_else(lab, server, ann):
    lab.book(1, title="mine"), lab.book(1, user="bob")
    feed, anyone = ann.post("tokens", json={"label": "phone", "kind": "feed"}).json(), server.api()
    address = f"{server.url}/feeds/{feed['secret']}.ics"

    def events(url):
        calendar = icalendar.Calendar.from_ical(anyone.get(url).raise_for_status().text)
        return [str(event["summary"]) for event in calendar.walk("vevent")]

    assert events(address) == ["ann: mine"]
    assert len(events(f"{address}?everyone=true")) == 2
    assert server.api(feed["secret"]).get("me").status_code == 401
    assert anyone.get(f"{server.url}/feeds/{server.token('ann')}.ics").status_code == 404
    ann.delete(f"tokens/{feed['id']}").raise_for_status()
    assert anyone.get(address).status_code == 404


@only_sqlite
def test_metrics_give_totals_to_anyone_and_each_gpu_to_a_token(lab, server, ann):
    def samples(client):
        text = client.get(f"{server.url}/metrics").raise_for_status().text
        families = text_string_to_metric_families(text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    lab.change_gpu("a", 0, utilization_pct=37)
    ann.post("bookings", json=HOUR | {"count": 3})
    totals, details = samples(server.api()), samples(ann)
    assert [totals["hive_gpus", "false", status] for status in ("booked", "free")] == [3, 1]
    assert totals["hive_http_request_duration_seconds_count", "book", "201"] == 1
    assert not any({"a", "ann"} & set(labels) for labels in totals)
    busy = [value for name, value in details.items() if name[0] == "hive_gpu_utilization_ratio"]
    assert busy == [0.37]
    assert server.api("revoked").get(f"{server.url}/metrics").status_code == 401


@only_sqlite
def test_health_fails_with_the_database_and_does_not_say_where_that_is(lab, server, raw_connection):
    address, anyone = f"{server.url}/healthz", server.api()
    assert anyone.get(address).json() == {"status": "ok", "watching": False}
    raw_connection(lab.location).execute("DROP TABLE calendar")
    assert str(lab.location) not in str(error_of(anyone.get(address), 503))


def test_clients_that_all_want_the_same_gpus_get_them_once(lab, server):
    clients = [server.client(f"user{number}") for number in range(16)]
    with ThreadPoolExecutor(len(clients)) as threads:
        answers = list(threads.map(lambda client: client.post("bookings", json=HOUR), clients))
    assert sorted(answer.status_code for answer in answers) == [201] * 4 + [409] * 12
    held = lab.calendar.bookings.list("root", everyone=True, end=lab.now + timedelta(hours=1))
    assert len({hold.gpu.id for booking in held for hold in booking.holds}) == 4
