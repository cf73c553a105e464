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

pytestmark = pytest.mark.usefixtures("quick_hashes")

NOBODY, OTHER, OWNER, ADMIN = None, "bob", "ann", "root"
LET_IN = {
    "anyone": {NOBODY, OTHER, OWNER, ADMIN},
    "members": {OTHER, OWNER, ADMIN},
    "owner-or-admins": {OWNER, ADMIN},
    "owner": {OWNER},
    "admins": {ADMIN},
}
SOON, LATER = "2030-05-02T12:00:00Z", "2030-05-03T12:00:00Z"
WEEK = {"start": "2030-04-30T00:00:00Z", "end": "2030-05-07T00:00:00Z"}
JOB = {"work": {"command": "true", "env": {"A": "b"}, "cwd": "/"}, "count": 1, "duration": 60}
WHOM = {"everyone": False, "users": ["ann"], "groups": []}
NIGHTS = {"days": [1], "start": "18:00", "end": "08:00", "zone": "UTC"}
HARDWARE = {"nodes": ["a"], "devices": ["GPU-a-0"]}


@dataclass
class Call:
    """What is answered to those who are let in, to a request that is in order."""

    status: int = 200
    path: dict = field(default_factory=dict)
    query: dict = field(default_factory=dict)
    body: object = None


class World:
    """Each method makes a new thing of ann's, so that no call spoils the next."""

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
        return Call(path=path, body=WISH | {"placed": placed})

    def job(self):
        work, minute = CommandSpec(command="true"), timedelta(minutes=1)
        wanted = JobRequest(work=work, count=1, duration=minute, each={"n": ("1",)})
        return self.calendar.jobs.submit(OWNER, wanted)[0]

    def saved(self, kind, **fields):
        thing = kind(name=self.name(), **fields)
        self.calendar.rules.save(ADMIN, thing, cancel=range(10_000))
        return {"name": thing.name}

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
        """Whatever an earlier call did, the user is logged in, and no attempt counts."""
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

    def tidy(self):
        """Or the tokens of many calls would reach their limit, and hide other faults."""
        for token in self.calendar.accounts.tokens(OWNER)[10:]:
            self.calendar.accounts.revoke_token(OWNER, token.id)

    def last_change(self):
        return self.calendar.reports.audit(ADMIN, limit=1)


LOGIN = {"name": "carl", "password": PASSWORD}
WISH = {"count": 1, "duration": 60, "start": SOON, "earliest": True, "on": ["a"], "title": "t"}
RUN = {
    "id": "a1",
    "ranks": [{"rank": 0, "node_id": "a"}],
    "timer_end": LATER,
    "grace": 1,
    "extension": 60,
    "releases": True,
    "ended": True,
}

# The rule of each operation, stated apart from the server's own word for it.
CALLS = {
    "anyone": {
        "check_health": lambda w: Call(),
        "get_metrics": lambda w: Call(),
        "get_feed": lambda w: Call(path={"secret": w.token("feed").secret}),
        "describe_server": lambda w: Call(),
        "open_session": lambda w: Call(body=LOGIN),
        "log_in": lambda w: Call(201, body=LOGIN | {"label": "laptop"}),
        "set_up": lambda w: Call(401, body=LOGIN | {"token": "used", "email": "a@b"}),
        "look_up_invitation": lambda w: Call(body={"token": w.invitation().secret}),
        "accept_invitation": lambda w: Call(
            201, body={"token": w.invitation().secret, "password": PASSWORD}
        ),
        "begin_signup": lambda w: Call(201, body={"name": "dora"}),
        "confirm_signup": lambda w: Call(401, body=LOGIN | {"secret": "s", "node": "a"}),
    },
    "members": {
        "log_out": lambda w: Call(204),
        "get_me": lambda w: Call(),
        "change_password": lambda w: Call(204, body={"current": PASSWORD, "new": PASSWORD}),
        "list_tokens": lambda w: Call(),
        "add_token": lambda w: Call(201, body={"label": "ci", "expires_at": LATER}),
        "list_bookings": lambda w: Call(query=WEEK | {"holder": OWNER, "limit": 5, "cursor": 1}),
        "book": lambda w: Call(201, body=WISH | {"nodes": 1, "model": None, "holder": None}),
        "get_booking": lambda w: Call(path=w.booking()),
        "get_timeline": lambda w: Call(query=WEEK | {"node": "a"}),
        "list_nodes": lambda w: Call(query={"retired": True}),
        "get_history": lambda w: Call(path={"node": "a"}, query=WEEK | {"points": 9}),
        "list_readings": lambda w: Call(query={"on": "a"}),
        "list_gpus": lambda w: Call(),
        "get_availability": lambda w: Call(query={"on": "a"}),
        "resolve_hardware": lambda w: Call(query={"on": "a/0"}),
        "list_jobs": lambda w: Call(query={"everyone": True, "ended": 3}),
        "submit": lambda w: Call(201, body=JOB | {"inside": None, "start": None, "each": {}}),
        "get_job": lambda w: Call(path={"job_id": w.job().id}),
        "list_sweep": lambda w: Call(path={"sweep_id": w.job().sweep}),
        "keep_snapshot": lambda w: Call(201, body=b"packed"),
        "find_shared_folder": lambda w: Call(
            body={"submission": JOB, "sign": {"paths": ["/etc"], "name": "passwd"}}
        ),
        "find_unfetched_results": lambda w: Call(body={"nodes": ["a"]}),
        "get_rules": lambda w: Call(),
        "list_users": lambda w: Call(),
        "list_groups": lambda w: Call(),
        "list_grants": lambda w: Call(),
        "list_limits": lambda w: Call(),
        "list_quotas": lambda w: Call(),
        "list_maintenance": lambda w: Call(),
        "list_audit": lambda w: Call(query={"since": SOON, "actor": "ann", "cursor": 9}),
        "report_usage": lambda w: Call(query=WEEK),
        "get_watcher": lambda w: Call(),
        "get_watcher_key": lambda w: Call(409),  # None has run.
        "check_permits": lambda w: Call(body={"nodes": ["a"], "of": None}),
        "list_notices": lambda w: Call(),
    },
    "owner-or-admins": {
        "change_booking": lambda w: Call(
            path=w.booking(), body={"extend_by": 1, "start": None, "end": None, "title": "t"}
        ),
        "rebook": lambda w: w.rebooking(),
        "cancel_booking": lambda w: Call(path=w.booking()),
        "release_booking": lambda w: Call(path=w.booking(), body={"count": 1}),
        "renew_booking": lambda w: Call(path=w.booking()),
        "list_runs": lambda w: Call(path=w.booking()),
        "save_run": lambda w: Call(path=w.booking(), body=RUN),
        "kill_job": lambda w: Call(path={"job_id": w.job().id}, body={"force": True}),
        "kill_jobs": lambda w: Call(
            body={"jobs": [w.job().id], "sweeps": [w.job().sweep], "force": True}
        ),
        "get_log": lambda w: Call(  # It has not started.
            400, path={"job_id": w.job().id}, query={"offset": 0, "tail": 1, "attempt": 1}
        ),
        "revoke_token": lambda w: Call(204, path={"token_id": w.token("api").id}),
    },
    "owner": {
        "rerun": lambda w: Call(201, body={"jobs": [w.job().id], "duration": 60}),
        "get_results": lambda w: Call(400, path={"job_id": w.job().id}, query={"path": "out"}),
        "mark_fetched": lambda w: Call(
            204, path={"job_id": w.job().id}, body={"rank": 0, "paths": ["out"]}
        ),
    },
    "admins": {
        "list_invitations": lambda w: Call(),
        "invite": lambda w: Call(201, body={"name": w.name(), "email": "a@b", "groups": []}),
        "withdraw_invitation": lambda w: Call(204, path={"invitation_id": w.invitation().id}),
        "save_user": lambda w: w.named(email="a@b"),
        "remove_user": lambda w: Call(path=w.saved(User), query={"cancel": 1}),
        "save_group": lambda w: w.named(),
        "remove_group": lambda w: Call(path=w.saved(Group)),
        "save_grant": lambda w: w.named(audience=WHOM, hardware=HARDWARE, hours=[NIGHTS], end=SOON),
        "remove_grant": lambda w: Call(path=w.saved(Grant)),
        "save_limit": lambda w: w.named(max_duration="P9Y", max_ahead="P9Y", audience=WHOM),
        "remove_limit": lambda w: Call(path=w.saved(Limit, max_ahead=timedelta(999))),
        "save_quota": lambda w: w.named(gpus=999, gpu_hours=9999, zone="UTC", audience=WHOM),
        "remove_quota": lambda w: Call(path=w.saved(Quota, gpus=999)),
        "add_maintenance": lambda w: Call(
            body={"hardware": HARDWARE, "start": SOON, "end": LATER, "reason": "r", "agreed": [1]}
        ),
        "end_maintenance": lambda w: Call(path={"maintenance_id": w.maintenance()}),
        "change_nodes": lambda w: Call(204, body={"retire": ["absent"]}),
        "import_archive": lambda w: Call(body=w.archive()),
        "download_backup": lambda w: Call(),
        "send_test_notice": lambda w: Call(409),  # No watcher is running.
    },
}
RULES = {operation: rule for rule, calls in CALLS.items() for operation in calls}


@pytest.fixture
def world(lab):
    lab.add("a", 4, local=True)  # So that a sign-up looks for its proof on this machine.
    lab.states()
    with ThreadServer(lab.calendar) as server:
        server.set_up(ADMIN)
        for name in (OWNER, OTHER, "carl"):
            server.join(name, invited_by=ADMIN)
        lab.rule(Grant(name="everyone"))
        yield World(lab, server)


def test_every_route_has_a_stated_rule_and_keeps_to_it(world):
    stated = {name: operation[RULE] for name, (*_, operation) in world.operations.items()}
    assert stated == RULES
    answered, expected = {}, {}
    for (operation, rule), user in itertools.product(RULES.items(), (NOBODY, OTHER, OWNER, ADMIN)):
        call = CALLS[rule][operation](world)
        world.headers(user)
        before = world.last_change()
        answer = world.send(operation, call, user)
        assert {cookie.path for cookie in answer.cookies.jar} <= {"/api/v1"}, operation
        answered[operation, user] = answer.status_code
        expected[operation, user] = call.status
        if user not in LET_IN[rule]:
            expected[operation, user] = 401 if user is NOBODY else 403
            assert world.last_change() == before, (operation, user)
    assert answered == expected


def test_a_route_that_states_no_rule_cannot_be_made():
    with pytest.raises(KeyError, match=RULE):
        authorized_router("New").get("/new")(lambda: None)


def test_what_only_admins_may_ask_of_a_members_route_is_refused(world):
    for operation, call in {
        "book": Call(body=WISH | {"holder": OWNER}),
        "submit": Call(body=JOB | {"inside": world.booking()["booking_id"]}),
        "list_tokens": Call(query={"user": OWNER}),
        "list_notices": Call(query={"everyone": True}),
        "check_permits": Call(body={"nodes": [], "of": OWNER}),
    }.items():
        assert world.send(operation, call, OTHER).status_code == 403, operation


AWKWARD = [
    *(None, -1, 0, 2**31, 10**30, 1e308, "", "x" * 3000, "a\nb\x1b‮[", "../..", "10:00Z"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "8999-12-31T23:59:00Z"),
    *("2030-05-02T12:00:00", "P2000000D", "P10Y", [], {}),
]


def spoiled(value):
    """Copies, each with one part replaced by an awkward value."""
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in spoiled(value[key]):
                (copy := value.copy())[key] = part
                yield copy
    else:
        yield from AWKWARD


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("rule", CALLS)
def test_no_awkward_value_in_a_request_that_is_otherwise_in_order_gives_a_5xx(world, rule):
    """Random requests seldom get past the first check, and these do."""
    user, failures = ADMIN if rule == "admins" else OWNER, []
    for operation, make in CALLS[rule].items():
        call = make(world)
        for part in ("query", "body"):
            sample = getattr(call, part)
            for number in range(
                len(list(spoiled(sample))) if sample and type(sample) is dict else 0
            ):
                value = next(itertools.islice(spoiled(getattr(call, part)), number, None))
                sent = value if part == "body" else {key: str(one) for key, one in value.items()}
                status = world.send(operation, replace(call, **{part: sent}), user).status_code
                if status >= 500:
                    failures.append((operation, str(value)[:300]))
                elif status < 300:
                    call = make(world)
                    world.tidy()
    assert failures == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("new_place", ["sqlite"], indirect=True)
@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_schemathesis_finds_no_5xx_and_no_answer_that_the_document_does_not_describe(world, mode):
    schema = schemathesis.openapi.from_dict(world.document)
    checks = [schemathesis.checks.not_a_server_error, *conformance_checks()]
    for _ in range(3):
        world.booking(), world.job(), world.maintenance()
    tried, succeeded = set(), set()
    for operation in (found.ok() for found in schema.get_all_operations()):

        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        @hypothesis.settings(max_examples=10, suppress_health_check=hypothesis.HealthCheck)
        def fuzz(case):
            response = case.call(base_url=world.server.url, headers=world.headers(ADMIN))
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
