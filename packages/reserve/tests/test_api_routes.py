"""Every route in the OpenAPI document: who may call it, and that no input makes it fail."""

import itertools
import json
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta

import hypothesis
import pytest
import schemathesis
from schemathesis.core.control import SkipTest

from hive.reserve import Grant, Group, Limit, Quota, User
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.rules import Hardware
from hive.reserve.server.auth import RULE, authorized_router
from hive.reserve.server.rate_limit import LoginRateLimiter
from hive_testing.server import PASSWORD, ThreadServer

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("fast_password_hashing")]

NOBODY, OTHER, OWNER, ADMIN = None, "bob", "ann", "root"
ALLOWED_USERS = {
    "anyone": {NOBODY, OTHER, OWNER, ADMIN},
    "members": {OTHER, OWNER, ADMIN},
    "owner-or-admins": {OWNER, ADMIN},
    "owner": {OWNER},
    "admins": {ADMIN},
}
SOON, LATER = "2030-05-02T12:00:00Z", "2030-05-03T12:00:00Z"
WEEK = {"start": "2030-04-30T00:00:00Z", "end": "2030-05-07T00:00:00Z"}
JOB = {"work": {"command": "true", "env": {"A": "b"}, "cwd": "/"}, "count": 1, "duration": 60}
AUDIENCE = {"everyone": False, "users": ["ann"], "groups": []}
NIGHTS = {"days": [1], "start": "18:00", "end": "08:00", "zone": "UTC"}
HARDWARE = {"nodes": ["a"], "devices": ["GPU-a-0"]}


@dataclass
class Call:
    """A valid request, and the status that an authorized user gets for it."""

    status: int = 200
    path: dict = field(default_factory=dict)
    query: dict = field(default_factory=dict)
    body: object = None


class ApiHarness:
    """Calls a server's operations. Each call gets new records, so none affects the next."""

    def __init__(self, lab, server):
        self.lab, self.server, self.calendar = lab, server, lab.calendar
        self._numbers, self._api = itertools.count(), server.api()
        self.document = self._api.get(f"{server.url}/openapi.json").json()
        self.operations = {
            operation["operationId"]: (method, path, operation)
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }

    def name(self):
        return f"name{next(self._numbers)}"

    def booking(self):
        booking = self.lab.book(2, after=f"{next(self._numbers) + 100}h", leased=True)
        return {"booking_id": booking.id}

    def rebooking(self):
        path = self.booking()
        placed = self.calendar.bookings.get(OWNER, path["booking_id"])
        placed = json.loads(json.dumps(asdict(placed), default=str))
        return Call(path=path, body=BOOKING | {"placed": placed})

    def job(self):
        work, minute = CommandSpec(command="true"), timedelta(minutes=1)
        request = JobRequest(work=work, count=1, duration=minute, each={"n": ("1",)})
        return self.calendar.jobs.submit(OWNER, request)[0]

    def saved(self, kind, **fields):
        record = kind(name=self.name(), **fields)
        self.calendar.rules.save(ADMIN, record, cancel=range(10_000))
        return {"name": record.name}

    def named(self, **body):
        return Call(path=(name := {"name": self.name()}), body=name | body)

    def token(self, kind):
        return self.calendar.accounts.add_token(OWNER, "mine", kind=kind)

    def invitation(self):
        return self.calendar.accounts.invite(ADMIN, User(name=self.name()))

    def maintenance(self):
        start, hardware = self.lab.later("900d"), Hardware(nodes=("a",))
        return self.calendar.maintenance.create(ADMIN, hardware, start=start).maintenance.id

    def archive(self):
        key, job = self.name(), {"work": {"command": "true"}, "count": 1, "duration": 60}
        gpu = {"id": key, "node_id": "z", "node": "z", "index": 0, "mig_index": None}
        return {
            "source": "old",
            "gpus": [gpu | {"parent": None, "memory_total_mib": 1}],
            "users": [{"user": {"name": key}, "password_hash": None}],
            "bookings": [{"user": key, "gpus": {key: key}, "start": SOON, "end": LATER}],
            "jobs": [{"key": key, "user": OWNER, "definition": job | {"inside": None}}],
        }

    def headers(self, user):
        """Return headers with a valid token, and reset the login rate limit."""
        app = self.server.app
        app.state.app_state = replace(app.state.app_state, attempts=LoginRateLimiter())
        return {"Authorization": f"Bearer {self.server.token(user)}"} if user else {}

    def send(self, operation, call, user):
        method, path, _ = self.operations[operation]
        body, headers = call.body, self.headers(user) | {"Content-Type": "application/json"}
        self._api.cookies.clear()
        return self._api.request(
            method,
            self.server.url + path.format(**call.path),
            params=call.query,
            content=body if isinstance(body, bytes) else json.dumps(body),
            headers=headers,
        )

    def revoke_surplus_tokens(self):
        """Revoke surplus tokens, which would reach their limit and hide other faults."""
        for token in self.calendar.accounts.tokens(OWNER)[10:]:
            self.calendar.accounts.revoke_token(OWNER, token.id)

    def last_change(self):
        return self.calendar.reports.audit(ADMIN, limit=1)


LOGIN = {"name": "carl", "password": PASSWORD}
BOOKING = {"count": 1, "duration": 60, "start": SOON, "earliest": True, "on": ["a"], "title": "t"}
RUN = {
    "id": "a1",
    "ranks": [{"rank": 0, "node_id": "a"}],
    "timer_end": LATER,
    "grace": 1,
    "extension": 60,
    "releases": True,
    "ended": True,
}

# Who may call each operation, stated independently of the server's own declaration.
CALLS = {
    "anyone": {
        "check_health": lambda h: Call(),
        "get_metrics": lambda h: Call(),
        "get_feed": lambda h: Call(path={"secret": h.token("feed").secret}),
        "describe_server": lambda h: Call(),
        "open_session": lambda h: Call(body=LOGIN),
        "log_in": lambda h: Call(201, body=LOGIN | {"label": "laptop"}),
        "set_up": lambda h: Call(401, body=LOGIN | {"token": "used", "email": "a@b"}),
        "look_up_invitation": lambda h: Call(body={"token": h.invitation().secret}),
        "accept_invitation": lambda h: Call(
            201, body={"token": h.invitation().secret, "password": PASSWORD}
        ),
        "begin_signup": lambda h: Call(201, body={"name": "dora"}),
        "confirm_signup": lambda h: Call(401, body=LOGIN | {"secret": "s", "node": "a"}),
    },
    "members": {
        "log_out": lambda h: Call(204),
        "get_me": lambda h: Call(),
        "change_password": lambda h: Call(204, body={"current": PASSWORD, "new": PASSWORD}),
        "list_tokens": lambda h: Call(),
        "add_token": lambda h: Call(201, body={"label": "ci", "expires_at": LATER}),
        "list_bookings": lambda h: Call(query=WEEK | {"holder": OWNER, "limit": 5, "cursor": 1}),
        "book": lambda h: Call(201, body=BOOKING | {"nodes": 1, "model": None, "holder": None}),
        "get_booking": lambda h: Call(path=h.booking()),
        "get_timeline": lambda h: Call(query=WEEK | {"node": "a"}),
        "list_nodes": lambda h: Call(query={"retired": True}),
        "get_history": lambda h: Call(path={"node": "a"}, query=WEEK | {"points": 9}),
        "list_readings": lambda h: Call(query={"on": "a"}),
        "list_gpus": lambda h: Call(),
        "get_availability": lambda h: Call(query={"on": "a"}),
        "resolve_hardware": lambda h: Call(query={"on": "a/0"}),
        "list_jobs": lambda h: Call(query={"everyone": True, "ended": 3}),
        "submit": lambda h: Call(201, body=JOB | {"inside": None, "start": None, "each": {}}),
        "get_job": lambda h: Call(path={"job_id": h.job().id}),
        "list_sweep": lambda h: Call(path={"sweep_id": h.job().sweep}),
        "keep_snapshot": lambda h: Call(201, body=b"packed"),
        "find_shared_folder": lambda h: Call(
            body={"submission": JOB, "sign": {"paths": ["/etc"], "name": "passwd"}}
        ),
        "find_unfetched_results": lambda h: Call(body={"nodes": ["a"]}),
        "get_rules": lambda h: Call(),
        "list_users": lambda h: Call(),
        "list_groups": lambda h: Call(),
        "list_grants": lambda h: Call(),
        "list_limits": lambda h: Call(),
        "list_quotas": lambda h: Call(),
        "list_maintenance": lambda h: Call(),
        "list_audit": lambda h: Call(query={"since": SOON, "actor": "ann", "cursor": 9}),
        "report_usage": lambda h: Call(query=WEEK),
        "get_watcher": lambda h: Call(),
        "get_watcher_key": lambda h: Call(409),  # None has run.
        "check_permits": lambda h: Call(body={"nodes": ["a"], "of": None}),
        "list_notices": lambda h: Call(),
    },
    "owner-or-admins": {
        "change_booking": lambda h: Call(
            path=h.booking(), body={"extend_by": 1, "start": None, "end": None, "title": "t"}
        ),
        "rebook": lambda h: h.rebooking(),
        "cancel_booking": lambda h: Call(path=h.booking()),
        "release_booking": lambda h: Call(path=h.booking(), body={"count": 1}),
        "renew_booking": lambda h: Call(path=h.booking()),
        "list_runs": lambda h: Call(path=h.booking()),
        "save_run": lambda h: Call(path=h.booking(), body=RUN),
        "kill_job": lambda h: Call(path={"job_id": h.job().id}, body={"force": True}),
        "kill_jobs": lambda h: Call(
            body={"jobs": [h.job().id], "sweeps": [h.job().sweep], "force": True}
        ),
        "get_log": lambda h: Call(  # It has not started.
            400, path={"job_id": h.job().id}, query={"offset": 0, "tail": 1, "attempt": 1}
        ),
        "revoke_token": lambda h: Call(204, path={"token_id": h.token("api").id}),
    },
    "owner": {
        "rerun": lambda h: Call(201, body={"jobs": [h.job().id], "duration": 60}),
        "get_results": lambda h: Call(400, path={"job_id": h.job().id}, query={"path": "out"}),
        "mark_fetched": lambda h: Call(
            204, path={"job_id": h.job().id}, body={"rank": 0, "paths": ["out"]}
        ),
    },
    "admins": {
        "list_invitations": lambda h: Call(),
        "invite": lambda h: Call(201, body={"name": h.name(), "email": "a@b", "groups": []}),
        "withdraw_invitation": lambda h: Call(204, path={"invitation_id": h.invitation().id}),
        "save_user": lambda h: h.named(email="a@b"),
        "remove_user": lambda h: Call(path=h.saved(User), query={"cancel": 1}),
        "save_group": lambda h: h.named(),
        "remove_group": lambda h: Call(path=h.saved(Group)),
        "save_grant": lambda h: h.named(
            audience=AUDIENCE, hardware=HARDWARE, hours=[NIGHTS], end=SOON
        ),
        "remove_grant": lambda h: Call(path=h.saved(Grant)),
        "save_limit": lambda h: h.named(max_duration="P9Y", max_ahead="P9Y", audience=AUDIENCE),
        "remove_limit": lambda h: Call(path=h.saved(Limit, max_ahead=timedelta(999))),
        "save_quota": lambda h: h.named(gpus=999, gpu_hours=9999, zone="UTC", audience=AUDIENCE),
        "remove_quota": lambda h: Call(path=h.saved(Quota, gpus=999)),
        "add_maintenance": lambda h: Call(
            body={"hardware": HARDWARE, "start": SOON, "end": LATER, "reason": "r", "agreed": [1]}
        ),
        "end_maintenance": lambda h: Call(path={"maintenance_id": h.maintenance()}),
        "change_nodes": lambda h: Call(204, body={"retire": ["absent"]}),
        "import_archive": lambda h: Call(body=h.archive()),
        "download_backup": lambda h: Call(),
        "send_test_notice": lambda h: Call(409),  # No watcher is running.
    },
}
RULES = {operation: rule for rule, calls in CALLS.items() for operation in calls}


@pytest.fixture
def harness(lab):
    lab.add("a", 4, local=True)  # So that a sign-up looks for its proof on this machine.
    lab.states()
    with ThreadServer(lab.calendar) as server:
        server.set_up(ADMIN)
        for name in (OWNER, OTHER, "carl"):
            server.join(name, invited_by=ADMIN)
        lab.rule(Grant(name="everyone"))
        yield ApiHarness(lab, server)


def test_every_route_declares_and_enforces_its_access_rule(harness):
    stated = {name: operation[RULE] for name, (*_, operation) in harness.operations.items()}
    assert stated == RULES
    answered, expected = {}, {}
    for (operation, rule), user in itertools.product(RULES.items(), (NOBODY, OTHER, OWNER, ADMIN)):
        call = CALLS[rule][operation](harness)
        harness.headers(user)
        before = harness.last_change()
        answer = harness.send(operation, call, user)
        assert {cookie.path for cookie in answer.cookies.jar} <= {"/api/v1"}, operation
        answered[operation, user] = answer.status_code
        expected[operation, user] = call.status
        if user not in ALLOWED_USERS[rule]:
            expected[operation, user] = 401 if user is NOBODY else 403
            assert harness.last_change() == before, (operation, user)
    assert answered == expected


def test_a_route_that_states_no_rule_cannot_be_made():
    with pytest.raises(KeyError, match=RULE):
        authorized_router("New").get("/new")(lambda: None)


def test_members_cannot_use_the_admin_options_of_a_route(harness):
    for operation, call in {
        "book": Call(body=BOOKING | {"holder": OWNER}),
        "submit": Call(body=JOB | {"inside": harness.booking()["booking_id"]}),
        "list_tokens": Call(query={"user": OWNER}),
        "list_notices": Call(query={"everyone": True}),
        "check_permits": Call(body={"nodes": [], "of": OWNER}),
    }.items():
        assert harness.send(operation, call, OTHER).status_code == 403, operation


EDGE_VALUES = [
    *(None, -1, 0, 2**31, 10**30, 1e308, "", "x" * 3000, "a\nb\x1b‮[", "../..", "10:00Z"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "8999-12-31T23:59:00Z"),
    *("2030-05-02T12:00:00", "P2000000D", "P10Y", [], {}),
]


def mutations(value):
    """Yield copies of a value, each with one part replaced by an edge value."""
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in mutations(value[key]):
                (copy := value.copy())[key] = part
                yield copy
    else:
        yield from EDGE_VALUES


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("rule", CALLS)
def test_no_edge_value_in_an_otherwise_valid_request_gives_a_5xx(harness, rule):
    """Random requests seldom get past the first check, and these do."""
    user, failures = ADMIN if rule == "admins" else OWNER, []
    for operation, make in CALLS[rule].items():
        call = make(harness)
        for part in ("query", "body"):
            sample = getattr(call, part)
            for number in range(
                len(list(mutations(sample))) if sample and type(sample) is dict else 0
            ):
                value = next(itertools.islice(mutations(getattr(call, part)), number, None))
                sent = value if part == "body" else {key: str(item) for key, item in value.items()}
                status = harness.send(operation, replace(call, **{part: sent}), user).status_code
                if status >= 500:
                    failures.append((operation, str(value)[:300]))
                elif status < 300:
                    call = make(harness)
                    harness.revoke_surplus_tokens()
    assert failures == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_schemathesis_finds_no_5xx_and_no_answer_that_the_document_does_not_describe(harness, mode):
    schema = schemathesis.openapi.from_dict(harness.document)
    checks = [schemathesis.checks.not_a_server_error, *conformance_checks()]
    for _ in range(3):
        harness.booking(), harness.job(), harness.maintenance()
    tried, succeeded = set(), set()
    for operation in (result.ok() for result in schema.get_all_operations()):

        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        @hypothesis.settings(max_examples=10, suppress_health_check=hypothesis.HealthCheck)
        def fuzz(case):
            response = case.call(base_url=harness.server.url, headers=harness.headers(ADMIN))
            case.validate_response(response, checks=checks)
            tried.add(case.operation.label)
            if response.status_code < 300:
                succeeded.add(case.operation.label)

        try:
            fuzz()
        except (hypothesis.errors.Unsatisfiable, SkipTest):
            assert mode.is_negative  # It takes no input that could be wrong.
    assert len(tried) >= len(RULES) * (0.6 if mode.is_negative else 1)
    assert mode.is_negative or len(succeeded) > len(RULES) / 3


def conformance_checks():
    schemathesis.checks.load_all_checks()
    names = ["content_type_conformance", "response_schema_conformance", "status_code_conformance"]
    return schemathesis.checks.CHECKS.get_by_names(names)
