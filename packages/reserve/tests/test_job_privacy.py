"""What a member can read of another's job. A marker is planted in all that is private."""

import itertools
import re
from dataclasses import fields, replace
from datetime import timedelta

import pytest

from hive.core import HiveError, select
from hive.reserve.client.logins import Login, remember
from hive.reserve.domain.job_outcomes import PREEMPTED, JobOutcome
from hive.reserve.domain.jobs import (
    Attempt,
    CommandSpec,
    Job,
    JobRequest,
    JobSpec,
    Place,
    with_attempt,
)
from hive.reserve.service.jobs import lifecycle, scheduler
from hive.reserve.service.jobs.scheduler import SchedulingRound
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.settings import JobSettings
from hive_testing.server import ThreadServer
from hive_testing.watcher import watcher

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("fast_password_hashing")]

HOUR = timedelta(hours=1)
GRACES = scheduler.Graces(usual=timedelta(seconds=10), preempted=JobSettings().notice)
PUBLIC = {
    Job: "id user submission definition state exit_code submitted_at queued_at expected_start "
    "ended_at booking attempts",
    JobSpec: "count nodes duration start inside where model min_memory_mib preemptible "
    "parameter_servers max_running title",
    CommandSpec: "",
    Attempt: "run places gpus simulated started_at limit deadline held_until grace armed_for "
    "phase stop",
    Place: "node_id node devices login",
}
PRIVATE = {
    Job: "values folder reason",
    JobSpec: "work env_erased",
    CommandSpec: "command env setup cwd snapshot witnesses",
    Attempt: "",
    Place: "",
}
WORK = CommandSpec(
    command="train --token SECRET_command {SECRET_name}",
    env={"SECRET_variable": "SECRET_env"},
    setup="source SECRET_setup",
    cwd="/home/ann/SECRET_cwd",
    witnesses={"a": "SECRET_witness"},
)
MARKERS = {
    *("command", "name", "value", "variable", "env", "setup", "cwd", "witness", "snapshot"),
    *("folder", "waiting", "unstartable", "requeued", "silent", "process"),
}


def markers_in(text):
    return set(re.findall(r"SECRET_([a-z]+)", text))


@pytest.fixture
def lab(open_lab, tmp_path):
    return open_lab(tmp_path / "lab.db")


@pytest.fixture
def server(lab, make_rounds):
    """A server whose admin is root. Ann has jobs in every state, and bob is another member."""
    lab.add("a", 8)
    lab.add("shunned", 1)
    with ThreadServer(lab.calendar) as server:
        server.set_up("root")
        for name in ("ann", "bob"):
            server.join(name, invited_by="root")
        plant_jobs(lab)
        lab.start_process("a", 0, user="ann", command="/SECRET_cwd/bin/python SECRET_process")
        lab.book(1, on="a/7", user="bob")
        lab.start_process("a", 7, user="ann", command="/SECRET_cwd/bin/python SECRET_process")
        rounds = make_rounds(lab)
        rounds.after()
        rounds.after("1m")
        assert "bob" in [notice.user for notice in rounds.notices("trespass")]
        yield server


def plant_jobs(lab):
    def submit(on="a", jobs=1, **options):
        each = {"SECRET_name": tuple(f"SECRET_value{n}" for n in range(jobs))}
        request = JobRequest(work=WORK, count=1, duration=HOUR, on=(on,), each=each, **options)
        lab.calendar.jobs.submit("ann", request)

    submit("a/[0-5]", jobs=6, title="open")
    submit("shunned")
    submit(start=lab.later("1d"))
    submit(inside=lab.book(1, "2h", on="a", after="2d").id)
    with lab.database.transaction(write=True) as tx:
        trouble = {("ann", "shunned"): "It does not share SECRET_waiting."}
        gpu_snapshot = sync_catalog(tx, lab.fleet.probe())
        scheduler.apply_proposal(
            tx, SchedulingRound(tx, gpu_snapshot, JobSettings(), trouble).propose(), GRACES
        )
        unstartable, requeued, *others = tx.jobs.in_state("running")
        lifecycle.order_stop(tx, unstartable, "unstartable", "There is no SECRET_unstartable.")
        lifecycle.order_stop(tx, requeued, "late", "It cannot prove SECRET_requeued.")
        running, preempted, succeeded, lost = (
            with_attempt(job, replace(job.attempt, phase="running")) for job in others
        )
        tx.jobs.save(replace(running, reason="SECRET_silent"))
        lifecycle.conclude(tx, preempted, PREEMPTED)
        lifecycle.conclude(tx, succeeded, JobOutcome("succeeded", 0))
        lifecycle.conclude(tx, lost, JobOutcome("lost", reason="SECRET_silent"))
        work = CommandSpec(command="true", snapshot="SECRET_snapshot")
        copied = replace(succeeded.definition, work=work)
        (job,) = tx.jobs.add([replace(succeeded, definition=copied, folder="SECRET_folder")])
        lifecycle.conclude(tx, replace(job, booking=None), JobOutcome("succeeded", 0))


def test_every_field_of_a_job_is_known_to_be_public_or_private():
    """A new field belongs in one of the two tables. If it is private, plant a marker in it."""
    for kind, public in PUBLIC.items():
        assert {field.name for field in fields(kind)} == {*public.split(), *PRIVATE[kind].split()}


def test_a_member_gets_the_public_fields_as_they_are_and_nothing_of_the_others(lab, server):
    jobs = lab.calendar.jobs
    for own in jobs.list("ann"):
        seen = jobs.get("bob", own.id)
        blank = replace(own.definition, work=CommandSpec(command=()), env_erased=False)
        assert seen == replace(own, definition=blank, values=seen.values, folder="", reason=None)
        assert (markers_in(str(seen.values)), seen.sweep) == (set(), own.sweep)


def requests_for(operation, lab, user):
    """Yield the path's parameters, the query and the body of every way to ask about ann's jobs."""
    jobs = [job.id for job in lab.calendar.jobs.list("ann")]
    bookings = [
        booking.id for booking in lab.calendar.bookings.list("ann", everyone=True, past=True)
    ]
    values = {
        "job_id": jobs,
        "sweep_id": [1, 2],
        "booking_id": bookings,
        "node": ["a"],
        "on": ["a"],
        "start": ["2030-05-01T00:00Z"],
        "end": ["2030-05-07T00:00Z"],
    }
    bodies = {
        "rerun": [{"jobs": [job]} for job in jobs],
        "kill_jobs": [{"jobs": jobs}, {"sweeps": [1]}],
        "find_unfetched_results": [{"nodes": ["a"]}],
        "check_permits": [{"nodes": [], "of": "ann"}],
        "submit": [
            {"work": {"command": "x"}, "count": 1, "inside": booking} for booking in bookings
        ],
        "book": [{"count": None, "on": [on], "duration": 60} for on in ("a", "a/2", "job:3")],
    }
    choices = {}
    for parameter in operation.get("parameters", ()):
        key = parameter["in"], (name := parameter["name"])
        if name == "secret":
            choices[key] = [lab.calendar.accounts.add_token(user, "feed", kind="feed").secret]
        elif parameter["schema"].get("type") == "boolean":
            choices[key] = [False, True]
        elif parameter["required"]:
            choices[key] = values.get(name, ["1"])
    for *chosen, body in itertools.product(
        *choices.values(), bodies.get(operation["operationId"], [{}])
    ):
        given = {"path": {}, "query": {}}
        for (place, name), value in zip(choices, chosen, strict=True):
            given[place][name] = value
        yield given["path"], given["query"], body


def read_everything(lab, server, user, methods):
    """Call each operation in the OpenAPI document, and return the markers that each one gave."""
    operations_by_marker, api = {}, server.api()
    for path, operations in api.get(f"{server.url}/openapi.json").json()["paths"].items():
        for method in operations.keys() & methods:
            operation, statuses = operations[method], set()
            if user == "ann" and operation["x-access"] not in ("anyone", "members"):
                continue  # Her logs and results would be read from nodes that are made up.
            for names, query, body in requests_for(operation, lab, user):
                answer = api.request(
                    method,
                    server.url + path.format(**names),
                    params=query,
                    json=None if method == "get" else body,
                    headers={"Authorization": f"Bearer {server.token(user)}"},
                )
                statuses.add(answer.status_code)
                for marker in markers_in(f"{answer.headers}{answer.text}"):
                    operations_by_marker.setdefault(marker, set()).add(operation["operationId"])
            # A new route that needs other parameters than those above must not pass unread.
            assert method != "get" or statuses & {200, 403}, path
    return operations_by_marker


def test_no_route_gives_a_member_anything_private(lab, server):
    assert read_everything(lab, server, "ann", {"get"}).keys() == MARKERS
    assert read_everything(lab, server, "bob", {"get"}) == {}
    assert read_everything(lab, server, "bob", {"post", "put", "patch", "delete"}) == {}


def test_no_command_gives_a_member_anything_private(lab, server, reserve, monkeypatch):
    def markers(user, line, status=0):
        monkeypatch.setenv("LOGNAME", user)
        remember(Login(url=server.url, user=user, token=server.token(user)))
        return markers_in("".join(reserve(line, status=status)))

    assert markers("ann", "jobs --all --json") >= {"command", "cwd", "waiting", "unstartable"}
    since = "--since 2030-05-01T00:00Z"
    views = ("", "jobs --all", "jobs sweep:1", "list --all", "show job:7", "calendar", "audit")
    for line in (*views, "notices", f"report {since}", f"history {since} --json"):
        assert markers("bob", line) | markers("bob", f"{line} --json") == set(), line
    for line in ("export --all --format csv", "export --all --format ics"):
        assert markers("bob", line) == set(), line
    for line in ("logs 1", "logs 7", "get 1", "get 2"):
        assert markers("bob", line, status=2) == set(), line
    for line in (
        "logs 3",
        "get 10",
        "kill sweep:1",
        "rerun 1",
        "cancel job:3",
        "extend job:1 --by 1h",
    ):
        assert markers("bob", line, status=3) == set(), line
    with pytest.raises(HiveError, match="has not started") as refusal:
        select("job:7")
    assert markers_in(str(refusal.value)) == set()


def test_why_a_job_could_not_start_is_told_only_to_its_user(hive_home, reserve, client):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.2s"\n')
    reserve("submit 1 --for 1h --cwd /no/SECRET_cwd -- true")
    with watcher():
        assert "SECRET_cwd does not exist" in client.jobs.wait(1, timeout="90s").reason
    assert "SECRET" not in "".join(reserve("jobs --all --json", user="bob"))
    assert "SECRET_cwd does not exist" in reserve("notices").out
    assert "SECRET" not in "".join(reserve("notices --json", user="bob"))
