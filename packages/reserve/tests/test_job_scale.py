"""The cost of a request depends on what it asks for, not on the size of the queue or the log."""

import re
import subprocess
import sys
from datetime import timedelta

import pytest

from hive.core import Connections, InputError, NamedRun, RefusedError, block, select
from hive.reserve import User
from hive.reserve.client.http.transport import Transport
from hive.reserve.client.logins import Login, remember
from hive.reserve.store import jobs as store
from hive.reserve.store.database import Database
from hive_testing.processes import eventually
from hive_testing.server import ThreadServer
from hive_testing.watcher import watcher

pytestmark = pytest.mark.integration


def counting(monkeypatch, owner, name):
    """Wrap a function, and return a list that collects the arguments of each call."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append((arguments, options))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_a_sweep_is_killed_by_one_request_and_one_transaction(
    connection_mode, reserve, monkeypatch
):
    for line in ("--each n=1..200", "", ""):
        reserve(f"submit 1 --for 1h --cwd / {line} true")
    requests = counting(monkeypatch, Transport, "send")
    transactions = counting(monkeypatch, Database, "transaction")
    assert reserve("kill sweep:1 201 7").out == "201 jobs: 201 cancelled\n"
    assert len(requests) <= 2 * bool(connection_mode.server)
    assert len(transactions) < 10
    assert [job["id"] for job in reserve.json("jobs") if job["state"] == "queued"] == [202]


def test_a_kill_that_is_refused_in_part_kills_nothing(connection_mode, reserve, client):
    reserve("submit 1 --for 1h --cwd / --each n=1,2 true")
    reserve("submit 1 --for 1h --cwd / true", user="bob")
    with pytest.raises(RefusedError, match="Job 3 is bob's"):
        client.jobs.kill_many([3], sweeps=[1])
    for sweep in (2, 10**30):
        with pytest.raises(InputError, match=f"no sweep {sweep}"):
            client.jobs.kill_many([1], sweeps=[sweep])
    assert {job.state for job in client.jobs.recent(everyone=True)} == {"queued"}
    assert [job.state for job in client.jobs.kill_many(sweeps=[1])] == ["cancelled"] * 2


def test_each_kill_by_an_admin_sends_the_jobs_user_one_notice(reserve, client):
    reserve("submit 1 --for 1h --cwd / --each n=1..30 true", user="bob")
    client.admin.save(User(name="ann", role="admin"))
    client.jobs.kill(2)
    client.jobs.kill_many(sweeps=[1])
    titles = [stored.notice.title for stored in client._calendar.notices.list("bob")]
    assert titles == ["Job 2 was killed by ann", "Job 1 and 28 more were killed by ann"]


def test_a_job_that_is_stopped_on_its_node_tells_its_user(client):
    job = client.jobs.submit(1, "exec sleep 600", duration="1h")
    with watcher():
        eventually(lambda: (now := client.jobs.job(job.id).attempt) and now.phase == "running", 90)
        block(stop(select("job:1")))
        assert client.jobs.wait(job.id, timeout="90s").state == "cancelled"
    titles = [stored.notice.title for stored in client._calendar.notices.list("ann")]
    assert "Job 1 was stopped on its node" in titles


async def stop(targets):
    async with Connections() as pool:
        await NamedRun(pool, targets[0].run, targets).stop(grace=timedelta())


@pytest.mark.parametrize("connection_mode", ["server"], indirect=True)
@pytest.mark.parametrize(("path", "first"), [("jobs?ended=50&", 51), ("sweeps/1/jobs?", 1)])
def test_a_page_of_jobs_reads_only_its_own_rows(connection_mode, client, monkeypatch, path, first):
    client.jobs.sweep(1, "true", each={"n": range(100)}, duration="1h")
    client.jobs.kill_many(sweeps=[1])
    api, rows = connection_mode.server.client("ann"), counting(monkeypatch, store, "_job_from")
    listed, cursor = [], "0"
    while cursor:
        rows.clear()
        page = api.get(f"{path}limit=20&cursor={cursor}").json()
        listed, cursor = listed + [job["id"] for job in page["items"]], page["next"]
        assert len(rows) <= 22
    assert listed == list(range(first, 101))


@pytest.fixture
def log(client, hive_home):
    """The log file of job 1, which has ended."""
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.2s"\n')
    job = client.jobs.submit(1, "true", duration="1h")
    with watcher():
        job = client.jobs.wait(job.id, timeout="90s")
    return hive_home / "state/runs" / job.attempt.run / "0/log"


def test_a_log_in_several_pieces_is_one_text(client, reserve, log):
    assert reserve.json("logs 1") == []
    log.write_text(text := '€€€€ "quoted" \\ \x1b[1m\n' * 100_000)
    (printed,) = reserve.json("logs 1")
    node = client.jobs.job(1).attempt.places[0].node
    assert (printed.pop("log") == text, printed) == (True, {"node": node, "rank": 0, "attempt": 1})
    pieces = list(client.jobs.stream_log(1))
    assert (len(pieces), "".join(pieces) == text) == (3, True)


@pytest.mark.slow
def test_a_large_log_passes_through_a_server_in_little_memory(client, log):
    def peak_mib(*options):
        """The peak of its own memory, which `getrusage` would mix with that of this process."""
        script = "import atexit, sys; from hive.core.cli.main import main\n"
        script += (
            "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))"
        )
        command = [sys.executable, "-c", f"{script}\nmain()", "reserve", "logs", "1", *options]
        done = subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        return int(re.search(rb"VmHWM:\s+(\d+)", done.stderr)[1]) / 1024

    with ThreadServer(client._calendar) as server:
        remember(Login(url=server.url, user="ann", token=server.token("ann")))
        empty = peak_mib()
        log.write_bytes(b"step\n" * 12_000_000)
        assert max(peak_mib(), peak_mib("--json")) < empty + 25
