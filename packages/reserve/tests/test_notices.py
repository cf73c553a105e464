"""Notices, from the calendar to a real SMTP server and a real web server."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hive.core import InputError
from hive.reserve.domain.job_outcomes import JobOutcome
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.rules import User
from hive.reserve.service.jobs import lifecycle
from hive.reserve.service.notices import PAUSES
from hive.reserve.settings import ReserveSettings, reserve_settings
from hive.reserve.watcher.notify.sender import NotificationSender
from hive_testing.mail import MailServer
from hive_testing.processes import eventually, free_port

pytestmark = pytest.mark.integration


@pytest.fixture
def lab(open_lab, tmp_path):
    lab = open_lab(tmp_path / "lab.db")
    lab.calendar.rules.save("root", User(name="root", role="admin", email="root@lab.example"))
    lab.calendar.rules.save("root", User(name="ann", email="ann@home.example"))
    return lab


@pytest.fixture(scope="module")
def smtp(tmp_path_factory):
    with MailServer(tmp_path_factory.mktemp("mail")) as server:
        yield server


@pytest.fixture
def mail(smtp):
    smtp.received.clear()
    return smtp


@pytest.fixture
def web():
    """A webhook server, which lists each path and body in `received`. /broken answers 500."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received.append((self.path, body))
            self.send_response(500 if "broken" in self.path else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def deliver(lab, make_rounds):
    """A function that starts a notification sender with the given settings."""
    with ExitStack() as stack:

        def start(**settings):
            rounds = make_rounds(lab, watch={"interval": "20ms"}, **settings)
            rounds.after()
            loop, watch = asyncio.new_event_loop(), rounds.watch
            task = loop.create_task(NotificationSender(watch.settings).deliver_notices(watch))
            thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
            thread.start()
            stack.callback(loop.close)
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, task.cancel)

        yield start


def send(lab, key="k", again_after=None, **fields):
    notice = Notice(**{"kind": "idle", "key": key, "user": "ann", "title": "Hello"} | fields)
    with lab.database.transaction(write=True) as tx:
        return tx.notices.send(notice, again_after=again_after)


def deliveries(lab):
    notices = lab.calendar.notices.list("root", everyone=True)
    return [delivery for posted in notices for delivery in posted.deliveries]


def first_error(lab):
    return eventually(
        lambda: next((delivery.error for delivery in deliveries(lab) if delivery.error), None)
    )


def test_a_notice_goes_out_once_or_again_when_it_is_due_and_never_after_a_rollback(lab):
    with suppress(KeyError), lab.database.transaction(write=True) as tx:
        tx.notices.send(Notice(kind="idle", key="k", title=""))
        raise KeyError
    hour = timedelta(hours=1)
    assert [send(lab), send(lab), send(lab, again_after=hour)] == [True, False, False]
    lab.wait("1h")
    assert [send(lab), send(lab, again_after=hour)] == [False, True]


def test_mail_goes_over_tls_with_a_login_to_the_user_and_the_admins(lab, deliver, mail):
    deliver(mail=mail.settings(domain="lab.example", admins="ops@lab.example"))
    send(lab, "one", admins=True, text="Zoë's GPU")
    send(lab, "two", user="bob")
    eventually(lambda: len(mail.received) == 4)
    names = {"ann@home.example", "root@lab.example", "ops@lab.example", "bob@lab.example"}
    assert {message["To"] for message in mail.received} == names
    assert "Zoë's GPU" in mail.to("ann@home.example")[0].get_content()
    eventually(lambda: {delivery.state for delivery in deliveries(lab)} == {"sent"})
    (own,) = lab.calendar.notices.list("ann")
    assert [delivery.address for delivery in own.deliveries] == ["ann@home.example"]


def test_why_a_job_failed_is_mailed_to_its_user_and_kept_from_webhooks(lab, deliver, mail, web):
    lab.add("a", 1)
    hooks = {kind: {"url": f"{web.url}/{kind}", "format": kind} for kind in ("json", "slack")}
    deliver(mail=mail.settings(admins="ops@lab.example"), webhooks=hooks)
    request = JobRequest(work=CommandSpec(command="true"), count=1, duration=timedelta(hours=1))
    (job,) = lab.calendar.jobs.submit("ann", request)
    with lab.database.transaction(write=True) as tx:
        lifecycle.finish(
            tx, tx.jobs.get(job.id), JobOutcome("failed", 125, "/secret does not exist.")
        )
    eventually(lambda: {delivery.state for delivery in deliveries(lab)} == {"sent"})
    (message,) = mail.received
    assert message["To"] == "ann@home.example"
    assert "/secret does not exist." in message.get_content()
    assert ["`hive reserve jobs 1` says why" in b["text"] for _, b in web.received] == [True, True]
    assert "secret" not in str(web.received)


def test_mail_goes_to_a_server_that_speaks_tls_from_the_start(lab, deliver, tmp_path):
    with MailServer(tmp_path, security="tls") as mail:
        deliver(mail=mail.settings())
        send(lab)
        assert eventually(lambda: mail.received)[0]["Subject"] == "[hive] Hello"


@pytest.mark.parametrize("title", ["a\r\nBcc: x@y.example", "=?utf-8?q?a=0D=0ABcc:_x@y.example?="])
def test_a_title_stays_text_in_a_mail_header(lab, deliver, mail, title):
    deliver(mail=mail.settings())
    send(lab, title=title, text="\x1b[2J\n.\nQUIT")
    (message,) = eventually(lambda: mail.received)
    assert (message["Bcc"], "Bcc:" in message["Subject"]) == (None, True)
    assert message.get_content().splitlines()[-3:] == ["\ufffd[2J", ".", "QUIT"]


def test_no_mail_goes_to_a_server_that_is_not_trusted(lab, deliver, mail):
    deliver(mail=mail.settings(ca_file=None))
    send(lab)
    assert "certificate" in first_error(lab)
    assert mail.received == []


def test_a_refused_login_is_named_without_the_password(lab, deliver, mail, tmp_path):
    (tmp_path / "wrong").write_text("hunter3\r\n")
    deliver(mail=mail.settings(password_file=tmp_path / "wrong"))
    send(lab)
    assert "535" in first_error(lab)
    assert "hunter" not in first_error(lab)


def test_a_mail_server_that_never_answers_holds_up_no_other_notice(lab, deliver, web):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mail = {"host": "127.0.0.1", "port": silent.getsockname()[1]}
        deliver(mail=mail, webhooks={"lab": {"url": web.url}})
        for number in range(3):
            send(lab, str(number))
            eventually(lambda count=number + 1: len(web.received) == count)
        assert {(w.state, w.error) for w in deliveries(lab) if w.channel == "mail"} == {
            ("waiting", None)
        }


def test_mail_is_tried_again_and_a_warning_that_fails_is_reported_at_once(lab, deliver, tmp_path):
    with MailServer(tmp_path) as mail:
        mail.busy = True
        deliver(mail=mail.settings())
        send(lab, warning=True)
        eventually(lambda: len([delivery for delivery in deliveries(lab) if delivery.error]) == 2)
        mail.busy = False
        lab.wait(PAUSES[0])
        eventually(lambda: len(mail.received) == 2)
    assert mail.to("root@lab.example")[0]["Subject"] == "[hive] A warning did not reach ann"
    assert [entry.action for entry in lab.calendar.reports.audit("root", actor="hive:watcher")] == [
        "undelivered"
    ]


def test_a_webhook_that_stays_dead_is_given_up_and_its_address_stays_secret(lab, deliver, web):
    dead = f"http://127.0.0.1:{free_port()}/secret"
    deliver(webhooks={"one": {"url": f"{web.url}/broken/secret"}, "two": {"url": dead}})
    send(lab)
    eventually(
        lambda: lab.wait("2h") or {delivery.state for delivery in deliveries(lab)} == {"failed"}
    )
    assert len(web.received) == len(PAUSES) + 1
    assert "answered 500" in deliveries(lab)[0].error
    assert "secret" not in repr(deliveries(lab))


def test_webhooks_get_their_kinds_as_json_or_in_slacks_format(lab, deliver, web):
    slack = {"url": f"{web.url}/slack", "format": "slack", "kinds": ["trespass"]}
    deliver(webhooks={"all": {"url": f"{web.url}/all"}, "slack": slack})
    send(lab, "one")
    send(lab, "two", kind="trespass", title="<!channel> & co", text="pid 7")
    eventually(lambda: len(web.received) == 3)
    documents = [body for path, body in web.received if path == "/all"]
    assert [(d["kind"], d["user"]) for d in documents] == [("idle", "ann"), ("trespass", "ann")]
    assert dict(web.received)["/slack"]["text"] == "For ann: &lt;!channel&gt; &amp; co\npid 7"


def test_a_flood_of_one_kind_is_cut_off_and_crowds_out_no_other(lab, deliver, mail):
    for number in range(4):
        send(lab, str(number), kind="job")
    send(lab, "other")
    deliver(mail=mail.settings(), notices={"per_hour": 2})
    states = ["sent", "sent", "failed", "failed", "sent"]
    eventually(lambda: [delivery.state for delivery in deliveries(lab)] == states)
    lab.wait("61m")
    send(lab, "later", kind="job")
    eventually(lambda: len(mail.received) == 4)


@pytest.mark.parametrize(
    ("mail", "message"),
    [
        ({"user": "hive"}, "needs both"),
        ({"user": "hive", "password_file": __file__, "security": "none"}, "unencrypted"),
        ({"user": "hive", "password_file": "absent"}, "Cannot read"),
        ({"ca_file": __file__}, "no PEM certificate"),
    ],
)
def test_mail_settings_that_cannot_work_are_refused_at_the_start(mail, message):
    with pytest.raises(InputError, match=message):
        NotificationSender(ReserveSettings(mail={"host": "127.0.0.1"} | mail))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[reserve.protect]\nkil = true", "Did you mean 'kill'"),
        ("[reserve.protect]\ngrace = 5", "a duration such as"),
        ('[reserve.mail]\nsender = "a@b\\nBcc: c@d"', "a mail address"),
        ('[reserve.webhooks.x]\nurl = "file:///x"', "starts with https"),
        ('[reserve.webhooks.x]\nurl = "http://127.0.0.1"\nkinds = "idel"', "Did you mean 'idle'"),
    ],
)
def test_a_wrong_setting_is_named(hive_home, table, message):
    (hive_home / "hive.toml").write_text(table)
    with pytest.raises(InputError, match=message):
        reserve_settings()
