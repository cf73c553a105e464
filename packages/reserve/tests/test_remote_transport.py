"""What lies between a client and its server: outages, proxies, TLS and other versions."""

import json
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
import pytest
import trustme

from hive.core import HiveError, Program, load_inventory, select
from hive.reserve.client.http import transport
from hive.reserve.client.logins import Login, logins, remember
from hive_testing.server import PASSWORD

pytestmark = pytest.mark.integration


class Answer(NamedTuple):
    status: int
    body: bytes = b"<html>"
    headers: tuple = (("Content-Type", "text/html"),)


class Proxy(ThreadingHTTPServer):
    """Serves `server` under /gpus. `rewrite(method, answer)` replaces or drops an answer."""

    def __init__(self, server, certificate=None):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.behind = httpx.Client(base_url=server.url, timeout=60)
        self.rewrite = lambda _, answer: answer
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}/gpus"


class ProxyHandler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        real = self.server.behind.request(
            self.command, self.path.removeprefix("/gpus"), content=body, headers=dict(self.headers)
        )
        headers = [(k, v) for k, v in real.headers.items() if k.startswith(("content-t", "hive"))]
        passed_on = Answer(real.status_code, real.content, tuple(headers))
        if answer := self.server.rewrite(self.command, passed_on):
            self.send_response(answer.status)
            for header in (*answer.headers, ("Content-Length", len(answer.body))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(transport, "PAUSES_S", (0, 0))


@pytest.fixture
def server(open_server):
    return open_server()


@pytest.fixture
def open_proxy(server):
    with ExitStack() as stack:

        def open_proxy(certificate=None):
            proxy = stack.enter_context(Proxy(server, certificate))
            stack.enter_context(proxy.behind)
            threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(proxy.shutdown)
            return proxy

        yield open_proxy


@pytest.fixture
def proxy(server, open_proxy):
    """A proxy through which ann is logged in."""
    proxy = open_proxy()
    remember(Login(url=proxy.url, user="ann", token=server.token("ann")))
    return proxy


def test_a_change_whose_answer_was_lost_is_made_once(proxy, server, reserve):
    pending_answers = []

    def lose_two_answers_in_three(method, answer):
        pending_answers.extend(
            [] if pending_answers or method == "GET" else [answer, Answer(502), None]
        )
        return pending_answers.pop() if pending_answers else answer

    proxy.rewrite = lose_two_answers_in_three
    for line in ("2 --for 1h", "extend 1 --by 1h", "release 1 --gpus 1"):
        reserve(line)
    (booking,) = server.calendar.bookings.list("ann", past=True)
    assert (booking.state, booking.end - booking.start) == ("active", timedelta(hours=2))
    reserve("submit 1 --for 1h --cwd /tmp -- true")
    assert len(server.calendar.jobs.list("ann")) == 1


def test_a_change_with_no_answer_at_all_says_that_it_may_have_been_made(proxy, server, reserve):
    proxy.rewrite = lambda method, answer: answer if method == "GET" else None
    assert "may have been made" in reserve("1 --for 1h", status=1).err
    assert len(server.calendar.bookings.list("ann")) == 1


def test_a_dead_server_is_named_and_can_still_be_logged_out_of(reserve, closed_port):
    remember(Login(url=(url := f"http://127.0.0.1:{closed_port}"), user="ann", token="hive_0"))
    error = reserve.json("1 --for 1h", status=1)["error"]
    assert error["code"] == "server"
    assert error["message"].startswith(f"Cannot reach the server {url}: connection refused.")
    assert "still valid" in reserve("logout").err
    assert logins() == {}


JSON = (("Content-Type", "application/json"),)
MOVED = (("Location", "/new/api/v1/server"),)
NO_SUCH_ROUTE = (
    b'{"error": {"code": "bad-input", "message": "No.", "remedy": null, "exit_code": 2,'
    b' "reason": "not-found", "fits_at": null}}'
)


def test_what_is_not_this_hives_server_is_told_apart(proxy, reserve):
    for answer, message in {
        Answer(200): "does not answer as a hive server: 200 OK",
        Answer(404): "does not answer as a hive server: 404 Not Found",
        Answer(503): "its proxy says 503 Service Unavailable",
        Answer(301, headers=MOVED): f"It points to {proxy.url.replace('gpus', 'new')}.",
        Answer(404, NO_SUCH_ROUTE, JSON): "install the server's version",
        Answer(200, b'{"version": 9}', JSON): "cannot read what",
    }.items():
        proxy.rewrite = lambda *_, answer=answer: answer
        assert message in reserve("list", status=1).err


def test_a_job_names_no_other_login_and_no_path_for_me_to_use(proxy, server, client):
    job = client.jobs.submit(1, Program("true", cwd="/"), duration="1h")
    (node,), now, route = load_inventory(), job.submitted_at, f"jobs/{job.id}"
    times = dict.fromkeys(("started_at", "deadline", "booked_until", "timer_end"), now.isoformat())
    rank = {"node_id": node.id, "node": node.name, "devices": [], "simulated": True, "login": "a;b"}
    attempt = times | {"ranks": [rank], "selector": "", "stop": None, "grace_s": 1}
    document = server.client("ann").get(route).json() | {"state": "running"}

    def select_with(run):
        body = json.dumps(document | {"history": [attempt | {"run": run, "phase": "running"}]})
        proxy.rewrite = lambda _, a: a._replace(body=body.encode()) if b"attempts" in a.body else a
        return select("job:1")

    assert [target.login for target in select_with("0a1b")] == [None]
    with pytest.raises(HiveError, match="stored for job 1 is not valid"):
        select_with("../..")


def test_a_private_authority_is_trusted_only_when_it_is_named(
    server, open_proxy, reserve, tmp_path, monkeypatch
):
    server.set_up("ann")
    authority = trustme.CA()
    url, misnamed = (open_proxy(authority.issue_cert(n)).url for n in ("127.0.0.1", "a.invalid"))
    text = f"Our lab’s authority\n{authority.cert_pem.bytes().decode()}"  # noqa: RUF001
    (file := tmp_path / "ca.pem").write_text(text, encoding="utf-16", newline="\r\n")

    assert "--ca-file" in reserve("login", url, status=1).err
    assert "mismatch" in reserve("login --ca-file ca.pem", misnamed, status=1).err
    assert "not speak TLS" in reserve("login", server.url.replace("http", "https"), status=1).err
    with monkeypatch.context() as patch:
        patch.setenv("HIVE_RESERVE__SERVER_CA", str(file))
        reserve("login --password-stdin", url, stdin=PASSWORD)
    assert "is not trusted" in reserve("list", status=1).err
    reserve("login --password-stdin --ca-file ca.pem", stdin=PASSWORD)
    file.unlink()
    assert reserve.json("1 --for 1h")["user"] == "ann"


def test_long_lists_come_whole_and_in_order(proxy, server, client, monkeypatch):
    monkeypatch.setattr(transport, "PAGE", 2)
    for day in range(5):
        client.book(1, duration="1h", at=f"in {day + 1}d")
    assert [booking.id for booking in client.bookings()] == [1, 2, 3, 4, 5]
    assert client.admin.audit(limit=3) == server.calendar.reports.audit("ann", limit=3)


def test_names_reach_the_server_as_they_are(proxy, reserve):
    for name in ("..", "a/b?c#d%2F", "żółw & co"):
        assert reserve.json("limits add --max-ahead 1d", name)["name"] == name
        reserve("limits remove", name)
    assert reserve.json("limits") == []
    reserve("list --user", "\udcff", status=2)


def test_a_refusal_gives_its_times_in_my_zone(proxy, reserve, hive, monkeypatch):
    reserve("2 --at 2034-05-01T12:00Z --for 1h")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    refused = hive("reserve", 1, "--at", "2034-05-01 21:30", "--for", "1h", status=3)
    assert "22:00" in refused.stderr


def test_a_member_loads_no_database_library(proxy):
    script = (
        "import sys, hive.reserve, hive.reserve.cli.runs.launch, hive.reserve.cli.views.status;"
        "hive.reserve.connect().bookings();"
        "print({'sqlalchemy', 'fastapi'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
