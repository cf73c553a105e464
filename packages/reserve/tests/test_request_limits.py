"""One member's flood of slow requests holds up nobody else."""

import asyncio
import re
import select
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from hive.core import NodeError, block
from hive.reserve.server import concurrency, runner
from hive_testing.processes import eventually

BOOKING = {"count": 1, "duration": 60}


class Flood:
    """Requests for a log, each of which waits as if for a node that never answers."""

    def __init__(self, server, stack):
        self.begun, self.waiting = [], []
        self._server, self._sockets = server, stack.enter_context(ExitStack())
        self._over = asyncio.Event()
        stack.callback(lambda: block(self._end()))
        server.calendar.jobs.log = self._log

    def send(self, user, count):
        request = (
            "GET /api/v1/jobs/1/log HTTP/1.1\r\nHost: hive\r\nAuthorization: Bearer {}\r\n\r\n"
        )
        address, token, sent = urlsplit(self._server.url), self._server.token(user), []
        for _ in range(count):
            connection = socket.create_connection((address.hostname, address.port))
            self._sockets.enter_context(connection).sendall(request.format(token).encode())
            sent.append(connection)
        return sent

    def _log(self, user, *_, **__):
        self.begun.append(user)
        self.waiting.append(user)
        try:
            block(self._over.wait())
            raise NodeError("It never answered.")
        finally:
            self.waiting.remove(user)

    async def _end(self):
        self._over.set()


@pytest.fixture
def server(open_server, monkeypatch):
    monkeypatch.setattr(runner, "THREADS", 16)
    return open_server()


@pytest.fixture
def flood(server):
    with ExitStack() as stack:
        yield Flood(server, stack)


def dropped(server):
    """Return how many requests for a log have been closed without an answer."""
    metrics = server.api().get(f"{server.url}/metrics", timeout=30).text
    line = re.search(r'_count\{operation="get_log",status="400"\} (\d+)', metrics)
    return int(line[1]) if line else 0


def test_a_flood_delays_neither_other_members_nor_the_senders_other_requests(server, flood):
    flood.send("ann", 40)
    eventually(lambda: len(flood.waiting) >= concurrency.PER_OPERATION)
    for user in ("bob", "ann"):
        assert server.client(user).post("bookings", json=BOOKING, timeout=30).status_code == 201
    assert server.api().get(f"{server.url}/healthz", timeout=30).status_code == 200
    flood.send("bob", 1)
    eventually(lambda: "bob" in flood.waiting)
    assert flood.begun.count("ann") == concurrency.PER_OPERATION


def test_a_request_whose_client_has_left_is_never_begun(server, flood):
    flood.send("ann", concurrency.PER_OPERATION)
    eventually(lambda: len(flood.waiting) == concurrency.PER_OPERATION)
    queued = flood.send("ann", 5)
    server.client("ann").get("bookings").raise_for_status()
    for connection in queued:
        connection.close()
    eventually(lambda: dropped(server) == 5)
    assert len(flood.begun) == concurrency.PER_OPERATION


def test_a_request_whose_client_has_left_stops_waiting_for_its_node(server, flood):
    [connection] = flood.send("ann", 1)
    eventually(lambda: flood.waiting)
    connection.close()
    eventually(lambda: not flood.waiting)


def test_a_member_whose_queue_is_full_is_told_to_send_fewer(server, flood, monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_WAITING", 2)
    sent = flood.send("ann", concurrency.PER_OPERATION + 3)
    [refused], _, _ = select.select(sent, [], [], 30)
    answer = refused.recv(4096)
    assert answer.startswith(b"HTTP/1.1 429")
    assert b"retry-after: 1" in answer
