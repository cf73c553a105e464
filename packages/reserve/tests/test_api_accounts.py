"""Getting an account, logging in, and what ends a login."""

import json
import os
import pwd
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hive.core import InputError, block
from hive.reserve import Group, User
from hive.reserve.api import SESSION_KEY
from hive.reserve.domain import passwords
from hive.reserve.domain.accounts import SignupProof
from hive.reserve.domain.errors import TooManyAttemptsError, UnauthenticatedError
from hive.reserve.domain.imports import Archive, ArchivedUser
from hive.reserve.server import auth, rate_limit
from hive.reserve.service.watcher.session import WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.context import WatcherContext
from hive_testing import needs
from hive_testing.accounts import accounts
from hive_testing.processes import eventually
from hive_testing.server import PASSWORD, ThreadServer

pytestmark = pytest.mark.integration

TENSORHIVE_HASH = "$pbkdf2-sha256$29000$c2FsdA$4CXZ62152xRoSv4TZLbcMk89wLLOVReQVTOcnmR9Paw"
"""The hash of the password correct-horse-1."""
ANN = {"name": "ann", "password": PASSWORD}
HOUR = {"count": 1, "duration": 3600}

only_sqlite = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)


@pytest.fixture
def new_server(lab, fast_password_hashing):
    lab.add("a", 2, local=True)
    with ThreadServer(lab.calendar) as server:
        yield server


@pytest.fixture
def server(new_server):
    """A server with the admin root and the member ann."""
    new_server.set_up("root")
    new_server.join("ann", invited_by="root")
    return new_server


def browser(server, account=ANN):
    client = server.api()
    me = client.post("session", json=account).raise_for_status().json()
    client.headers[SESSION_KEY] = me["session_key"]
    return client


def status(client):
    return client.get("me").status_code


def stored_hash(lab, name):
    with lab.database.transaction(write=False) as tx:
        return tx.rules.password_hash(name)


def import_alice(lab):
    alice = ArchivedUser(user=User(name="alice"), password_hash=TENSORHIVE_HASH)
    lab.calendar.import_archive("root", Archive(source="old", users=(alice,)))
    return {"name": "alice", "password": "correct-horse-1"}


def test_passwords_are_argon2id_at_the_recommended_cost_however_an_accent_is_typed():
    stored = passwords.hash_password("caf\u00e9 au lait")
    assert stored.startswith("$argon2id$v=19$m=65536,t=3,p=4$")
    assert passwords.verify_password("cafe\u0301 au lait", stored)
    for wrong in ("too short", "x" * 1025):
        with pytest.raises(InputError, match="characters"):
            passwords.check_new_password(wrong)


def test_the_setup_link_makes_one_admin_once(new_server):
    api, first, second = new_server.api(), new_server.setup_token(), new_server.setup_token()
    assert api.get("server").json()["needs_setup"]
    assert api.post("setup", json=ANN | {"token": "guess"}).status_code == 401
    assert api.post("setup", json=ANN | {"token": first, "password": "short"}).status_code == 400
    me = api.post("setup", json=ANN | {"token": first}).json()
    assert me["role"] == "admin"
    info = api.get("server", headers={SESSION_KEY: me["session_key"]}).json()
    assert (info["needs_setup"], info["me"]["name"]) == (False, "ann")
    for token in (first, second):
        assert api.post("setup", json=ANN | {"token": token, "name": "eve"}).status_code == 401
    assert new_server.setup_token() is None


def test_nobody_gets_into_a_calendar_that_has_no_admin(lab, new_server):
    answer = new_server.api().post("session", json=import_alice(lab))
    assert (answer.status_code, "no admin yet" in answer.text) == (409, True)


def test_an_imported_hash_becomes_argon2_at_the_first_login(lab, server):
    alice = import_alice(lab)
    assert server.api().post("session", json=alice | {"password": "wrong"}).status_code == 401
    assert stored_hash(lab, "alice") == TENSORHIVE_HASH
    assert status(browser(server, alice)) == 200
    assert stored_hash(lab, "alice").startswith("$argon2id$")
    assert status(browser(server, alice)) == 200


def test_an_invitation_gives_the_name_that_the_admin_chose_once(lab, server):
    lab.calendar.rules.save("root", Group(name="students"))
    root, guest = server.client("root"), server.api()
    sent = root.post("invitations", json={"name": "bob", "groups": ["students"]}).json()
    assert sent["link"] == f"{server.url}/#/invitation/{sent['token']}"
    link = {"token": sent["token"]}
    assert guest.post("invitations/lookup", json=link).json()["name"] == "bob"
    assert status(server.api(sent["token"])) == 401
    acceptance = link | {"password": PASSWORD}
    assert guest.post("join", json=acceptance | {"name": "root"}).status_code == 400
    me = guest.post("join", json=acceptance).json()
    assert (me["name"], me["role"], me["groups"]) == ("bob", "user", ["students"])
    assert guest.post("join", json=acceptance).status_code == 401
    assert root.get("invitations").json()["items"] == []


@pytest.mark.parametrize(
    "end", ["expiry", "withdrawal", "a newer one", "removal", "demotion", "reset"]
)
def test_an_invitation_stops_working(lab, server, end):
    root = server.client("root")
    root.put("users/ann", json={"name": "ann", "role": "admin"}).raise_for_status()
    sent = server.client("ann").post("invitations", json={"name": "bob"}).json()
    {
        "expiry": lambda: lab.wait("7d"),
        "withdrawal": lambda: root.delete(f"invitations/{sent['id']}"),
        "a newer one": lambda: root.post("invitations", json={"name": "bob"}),
        "demotion": lambda: root.put("users/ann", json={"name": "ann"}),
        "reset": lambda: server.join("ann", invited_by="root"),
        "removal": lambda: root.delete("users/bob"),
    }[end]()
    assert root.post("invitations/lookup", json={"token": sent["token"]}).status_code == 401


def test_sessions_and_tokens_end_on_logout_expiry_reset_or_removal(lab, server):
    here, there, token = browser(server), browser(server), server.client("ann")
    change = {"current": PASSWORD, "new": PASSWORD}
    assert here.put("me/password", json=change | {"current": "wrong"}).status_code == 403
    here.put("me/password", json=change).raise_for_status()
    assert [status(client) for client in (here, there, token)] == [200, 401, 200]

    stolen = server.api(cookies=dict(here.cookies), headers=here.headers)
    assert status(stolen) == 200
    here.delete("session").raise_for_status()
    assert (status(stolen), dict(here.cookies)) == (401, {})

    here = browser(server)
    brief = here.post("tokens", json={"label": "ci", "expires_at": str(lab.later("1d"))}).json()
    assert status(server.api(brief["secret"])) == 200
    lab.wait("30d")
    assert [status(client) for client in (here, server.api(brief["secret"]), token)] == [
        401,
        401,
        200,
    ]

    here = browser(server)
    server.join("ann", invited_by="root")
    assert [status(client) for client in (here, token)] == [401, 401]

    here, token = browser(server), server.client("ann")
    server.client("root").delete("users/ann").raise_for_status()
    server.client("root").put("users/ann", json={"name": "ann"}).raise_for_status()
    assert [status(client) for client in (here, token)] == [401, 401]
    assert here.post("session", json=ANN).status_code == 401


@only_sqlite
@pytest.mark.parametrize(("path", "body"), [("tokens", {"label": "heir"}), ("bookings", HOUR)])
def test_a_request_that_began_before_its_login_ended_is_refused(
    lab, server, monkeypatch, path, body
):
    monkeypatch.setattr(auth, "_REAUTHENTICATE_AFTER_S", 0)
    ann = server.client("ann")

    def slowly():
        yield b" "
        eventually(lambda: lab.calendar.accounts.tokens("ann")[0].last_used_at)
        lab.calendar.rules.remove("root", "user", "ann")
        yield json.dumps(body).encode()

    answer = ann.post(path, content=slowly(), headers={"Content-Type": "application/json"})
    assert answer.status_code == 401


def test_removing_a_user_cancels_their_queued_jobs(server):
    server.client("ann").post("jobs", json=HOUR | {"work": {"command": "true"}}).raise_for_status()
    server.client("root").delete("users/ann").raise_for_status()
    assert server.client("root").get("jobs/1").json()["state"] == "cancelled"


def test_whoever_gets_a_removed_users_name_inherits_nothing_of_their_jobs(lab, server):
    ann, root, key = server.client("ann"), server.client("root"), {"Idempotency-Key": "again"}
    digest = ann.post("snapshots", content=b"packed").json()["digest"]
    work = {"command": "train hunter2 $LR", "env": {"KEY": "hunter2"}, "snapshot": digest}
    ann.post("jobs", json=HOUR | {"work": work, "each": {"LR": ["hunter2"]}}).raise_for_status()
    ann.post("jobs/reruns", json={"jobs": [1]}, headers=key).raise_for_status()
    root.post("jobs/1/kill", json={}).raise_for_status()
    assert ann.get("notices").json()["items"]
    root.delete("users/ann").raise_for_status()
    server.join("ann", invited_by="root")

    namesake, mine = server.client("ann"), HOUR | {"work": {"command": "cat *", "snapshot": digest}}
    assert [namesake.get(path).json()["items"] for path in ("jobs?past=true", "notices")] == [
        [],
        [],
    ]
    for path in ("jobs/1", "jobs/2", "sweeps/1/jobs", "jobs?everyone=true"):
        shown = namesake.get(path).text
        assert ("ann (removed)" in shown, "hunter2" in shown) == (True, False)
    assert [namesake.get(f"jobs/1/{part}").status_code for part in ("log", "results")] == [403, 403]
    assert namesake.post("jobs/reruns", json={"jobs": [1]}, headers=key).status_code == 403
    assert "no longer kept" in namesake.post("jobs", json=mine).text
    assert "train hunter2" in root.get("jobs/1").text
    namesake.post("snapshots", content=b"packed").raise_for_status()
    assert namesake.post("jobs", json=mine).status_code == 201


def test_a_member_named_like_the_servers_login_does_not_get_it(lab, server):
    own = pwd.getpwuid(os.getuid()).pw_name
    watch = WatcherContext(
        ReserveSettings(), WatcherSession(lab.database), own, lab.fleet.inventory
    )

    def may_run(role):
        lab.calendar.rules.save("boss", User(name=own, role=role))
        return block(watch.access.permit(lab.fleet.inventory().get("a"), own)).run

    lab.calendar.rules.save("root", User(name="boss", role="admin"))
    with closing(watch):
        assert [may_run(role) for role in ("user", "admin")] == [False, True]


def test_no_secret_is_stored_or_shown_again(lab, server):
    ann, root = browser(server), server.client("root")
    secrets = [
        PASSWORD,
        ann.cookies["hive_session"],
        ann.headers[SESSION_KEY],
        ann.post("tokens", json={"label": "ci"}).json()["secret"],
        root.post("invitations", json={"name": "bob"}).json()["token"],
    ]
    shown = [root.get(path).content for path in ("backup", "tokens?user=ann", "invitations")]
    assert not [secret for secret in secrets for text in shown if secret.encode() in text]


@only_sqlite
def test_the_cookie_is_out_of_scripts_reach_and_secure_behind_https(server):
    def cookie(**headers):
        answer = server.api(headers=headers).post("session", json=ANN)
        assert answer.headers["cache-control"] == "no-store"
        return set(answer.headers["set-cookie"].lower().split("; ")[1:])

    assert cookie() == {"httponly", "samesite=strict", "max-age=2592000"}
    assert "secure" in cookie(**{"X-Forwarded-Proto": "https"})


@only_sqlite
def test_neither_a_cookie_nor_its_key_is_of_any_use_alone(server):
    ann, others = browser(server), browser(server).headers[SESSION_KEY]
    cookies, key = dict(ann.cookies), ann.headers[SESSION_KEY]
    for half in (
        server.api(cookies=cookies),
        *(server.api(cookies=cookies, headers={SESSION_KEY: k}) for k in (others, "é".encode())),
        server.api(headers={SESSION_KEY: key}),
        server.api(cookies["hive_session"] + key),
    ):
        assert (status(half), half.post("bookings", json=HOUR).status_code) == (401, 401)
        assert half.get("server").json()["me"] is None
    assert key not in ann.get("me").raise_for_status().text + ann.get("server").text


@only_sqlite
def test_cross_site_requests_are_refused(server):
    ann = browser(server)
    for fetch_site in ("cross-site", "same-site"):
        assert (
            ann.post("bookings", json=HOUR, headers={"Sec-Fetch-Site": fetch_site}).status_code
            == 403
        )
    forged = server.api().post("session", json=ANN, headers={"Sec-Fetch-Site": "cross-site"})
    assert forged.status_code == 403
    proxied = {"Sec-Fetch-Site": "same-origin", "Authorization": "Basic YTpi"}
    assert ann.post("bookings", json=HOUR, headers=proxied).status_code == 201


@only_sqlite
@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_wrong_passwords_are_limited_even_when_sent_at_once(server, name):
    api, wrong = server.api(), {"name": name, "password": "wrong", "label": "x"}
    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(lambda _: api.post("login", json=wrong), range(12)))
    assert sorted(answer.status_code for answer in answers) == [401] * 5 + [429] * 7
    refused = api.post("session", json=ANN | {"name": name})
    assert (refused.status_code, int(refused.headers["Retry-After"]) <= 900) == (429, True)
    elsewhere = {"X-Forwarded-For": "192.0.2.1"}
    assert api.post("session", json=ANN, headers=elsewhere).status_code == 200


def test_attempts_are_limited_by_name_and_by_network_for_a_while():
    now = [0]
    limits = rate_limit.LoginRateLimiter(lambda: now[0])

    def count_admitted(tries):
        count = 0
        for address, name in tries:
            with pytest.raises((UnauthenticatedError, TooManyAttemptsError)) as caught:  # noqa: SIM117
                with limits.counting(address, name):
                    raise UnauthenticatedError("Wrong.")
            count += caught.type is UnauthenticatedError
        return count

    for _ in range(100):
        with limits.counting("192.0.2.1", "ann"):
            pass
    assert count_admitted((f"192.0.2.{n}", "ann") for n in range(2, 99)) == rate_limit.PER_NAME
    assert count_admitted([("192.0.2.1", "ann")]) == 1
    assert (
        count_admitted((f"2001:db8::{n}", f"user{n}") for n in range(99)) == rate_limit.PER_ADDRESS
    )
    now[0] += rate_limit.WINDOW_S
    assert count_admitted([("2001:db8::1", "ann")] * 9) == rate_limit.PER_NAME_AND_ADDRESS


@pytest.fixture
def sign_up(server):
    """Asks for `name`, runs the command under the Unix account `runner`, and confirms."""
    proofs = []

    def sign_up(name, runner, *, then="true", **changes):
        api = server.api()
        challenge = api.post("signup-challenges", json={"name": name}).raise_for_status().json()
        proofs.append(SignupProof(name, challenge["secret"]))
        link = challenge["command"].split()[-1]
        line = f"umask 077; {challenge['command']} && {then.format(link)}"
        subprocess.run(line, shell=True, user=runner, cwd="/", check=True)
        body = {"name": name, "secret": challenge["secret"], "password": PASSWORD} | changes
        return api.post("signup", json=body)

    yield sign_up
    for proof in proofs:
        subprocess.run(proof.removal, shell=True, check=True)


@only_sqlite
def test_only_the_owner_of_a_unix_account_can_sign_up_under_its_name(lab, server, sign_up):
    a, b, _ = accounts()
    assert sign_up(a, b).status_code == 401
    assert sign_up(a, a, then="touch -hd '2 hours ago' {}").status_code == 401
    assert sign_up(a, a, secret="someone who saw the link in /tmp").status_code == 401
    assert sign_up(a, a, node="elsewhere").status_code == 400
    assert a not in [user.name for user in lab.calendar.rules.get("root").users]
    assert sign_up(a, a, node="A").json()["name"] == a
    assert "already has an account" in sign_up(a, a, password="taken over now").text
    lab.calendar.rules.save("root", User(name=b, role="admin"))
    assert sign_up(b, b).status_code == 409


def test_a_uid_without_a_name_proves_nothing():
    needs.need(os.getuid() == 0, "only root can give a link away")

    def proves(name, uid):
        proof = SignupProof(name, "secret")
        subprocess.run(proof.command, shell=True, check=True)
        try:
            os.lchown(proof.command.split()[-1], uid, -1)
            return proof.is_proven_by(subprocess.getoutput(proof.inspection))
        finally:
            subprocess.run(proof.removal, shell=True, check=True)

    assert proves("nobody", pwd.getpwnam("nobody").pw_uid)
    assert not proves("54329", 54329)


@pytest.mark.parametrize(("own", "owner", "proves"), [(7, 8, True), (8, 8, False), (7, 0, False)])
def test_neither_root_nor_the_servers_login_can_be_claimed(own, owner, proves):
    proof = SignupProof("ann", "secret")
    statement = proof.command.split("'")[1]
    assert proof.is_proven_by(f"{own}\n{owner}\nann\n{statement}") == proves


@only_sqlite
def test_sign_up_is_closed_for_the_nodes_logins_on_shared_nodes_and_by_a_setting(lab, server):
    def begin(name, **settings):
        with ThreadServer(lab.calendar, ReserveSettings(**settings)) as other:
            api = other.api()
            is_open = api.get("server").json()["sign_up"]
            return is_open, api.post("signup-challenges", json={"name": name}).status_code

    lab.add("rented", 1, user="ubuntu", shared_login=True)
    assert [begin(name) for name in ("bob", "ubuntu")] == [(True, 201), (True, 409)]
    assert begin("bob", serve={"sign_up": []}) == (False, 409)
    assert begin("bob", access={"shared_login": "a"}) == (False, 409)


def populate(lab):
    """`formats/served.db` is a backup of this, with the secret below."""
    lab.add("a", 1)
    account_service = lab.calendar.accounts
    account_service.set_up(account_service.setup_token(), "ann", PASSWORD)
    lab.calendar.bookings.create("ann", lab.request(1), key="first")
    return lab.calendar.accounts.add_token("ann", "laptop").secret


@pytest.mark.usefixtures("fast_password_hashing")
def test_passwords_tokens_and_idempotency_keys_that_an_earlier_release_stored_still_work(lab):
    lab.calendar.accounts.setup_token()  # Starting a server does not make a calendar less empty.
    lab.calendar.restore("ann", Path(__file__).with_name("formats") / "served.db")
    lab.add("a", 1)
    assert (
        lab.calendar.accounts.identify(
            "api", "hive_5c0716c955d6c8dc653932a1f81eb5eed40c855783f24b29"
        ).user
        == "ann"
    )
    assert lab.calendar.accounts.log_in("ann", PASSWORD).user == "ann"
    assert lab.calendar.bookings.create("ann", lab.request(1), key="first").id == 1
