"""`hive reserve serve` itself: its port, TLS, its first start, and jobs under real accounts."""

import io
import signal
import socket
import ssl
import sys
import tarfile
from pathlib import Path

import pytest
import trustme

from hive.reserve.cli import serve
from hive_testing.accounts import SharedNodes
from hive_testing.processes import eventually, free_port
from hive_testing.server import PASSWORD, ServerProcess


def test_the_first_start_prints_a_link_and_the_next_keeps_the_logins(two_t4s, hive_home, hive):
    # On a server's own machine, the config may well name it as everyone's server.
    (hive_home / "hive.toml").write_text(f'[reserve]\nserver = "http://127.0.0.1:{free_port()}"\n')
    with ServerProcess() as first:
        assert first.setup_link.startswith(f"{first.url}/#/setup/")
        assert first.url.startswith("http://127.0.0.1:")
        api = first.api(token := first.set_up("boss"))
        assert api.get(f"{first.url}/healthz").json() == {"status": "ok", "watching": True}
        placement = {"count": 2, "duration": 3600, "start": "2031-01-01T00:00:00Z"}
        eventually(lambda: api.post("bookings", json=placement).status_code == 201, 90)
        first.process.send_signal(signal.SIGINT)
        assert first.process.wait(90) == 0
        assert first.output.splitlines()[3:] == ["Stopped watching. Jobs that are running go on."]

    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("tls.pem")
    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    options = ("--tls-certificate", "tls.pem", "--url", "https://lab.example/gpus/")
    with ServerProcess(None, *options) as second:
        assert (second.setup_link, second.url[:6]) == (None, "https:")
        api = second.api(token, verify=context)
        assert [booking["user"] for booking in api.get("bookings").json()["items"]] == ["boss"]
        link = api.post("invitations", json={"name": "bob"}).json()["link"]
        assert link.startswith("https://lab.example/gpus/#/invitation/")
        answer = api.post("session", json={"name": "boss", "password": PASSWORD})
        assert "Secure" in answer.headers["set-cookie"]
        stdout = hive("reserve", "serve", "--reset-password", "boss").stdout
        assert stdout.startswith("http://127.0.0.1:8000/#/invitation/")
        reset = {"token": stdout.strip().rpartition("/")[2], "password": "a new password"}
        assert api.post("join", json=reset).json()["role"] == "admin"
    assert second.process.returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--port 70000", "port"),
        ("--url ftp://lab", "url"),
        ("--host no..name", "no address of this machine"),
        ("--tls-key junk", "needs its certificate"),
        ("--tls-certificate absent", "No such file"),
        ("--tls-certificate junk", "not a certificate"),
        ("--reset-password nobody", "no user 'nobody'"),
        ("--watch-only --tls-key junk", "--tls-key is of no use"),
    ],
)
def test_bad_options_are_named(reserve, monkeypatch, options, message):
    monkeypatch.setattr(serve, "mark_as_server", lambda: None)  # It would last for this process.
    Path("junk").write_text("junk")
    assert message in reserve(f"serve {options}", status=2).err


def test_a_port_in_use_and_a_missing_extra_have_their_remedies(reserve, monkeypatch):
    monkeypatch.setattr(serve, "mark_as_server", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in reserve("serve --port", taken.getsockname()[1], status=1).err
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "hivectl-reserve[server]" in reserve("serve", status=1).err


@pytest.mark.slow
def test_a_members_job_runs_as_them_and_its_log_is_read_as_them(hive_home):
    with SharedNodes() as shared:
        (hive_home / "hive.toml").write_text(shared.config())
        with ServerProcess() as server:
            admin = server.api(server.set_up("boss"))
            member, other = (invited(server, admin, name) for name in (shared.a, shared.b))
            eventually(lambda: admin.get("gpus").json()["items"], 90)
            folder = shared.nodes[0].home(shared.a)
            work = {"command": "id -un | tee name", "cwd": str(folder)}
            member.post("jobs", json={"count": 1, "duration": 600, "work": work}).raise_for_status()
            eventually(lambda: member.get("jobs/1").json()["ended_at"], 120)

            log = member.get("jobs/1/log")
            assert (log.text, log.headers["Hive-Log-More"]) == (f"{shared.a}\n", "false")
            assert not member.get(f"jobs/1/log?offset={log.headers['Hive-Log-Offset']}").content
            assert [client.get("jobs/1/log").status_code for client in (other, admin)] == [403, 200]
            packed = io.BytesIO(member.get("jobs/1/results?path=name").content)
            with tarfile.open(fileobj=packed) as results:
                assert results.getnames() == ["./name"]
            assert member.get("jobs/1/results?path=../bin").status_code == 400
            assert admin.get("jobs/1/results?path=name").status_code == 403
            # The admin's name is no account on the node, and gets them no other.
            refused = admin.post("jobs", json={"count": 1, "duration": 600, "work": work})
            assert "cannot be started" in refused.text


def invited(server, admin, name):
    token, api = admin.post("invitations", json={"name": name}).json()["token"], server.api()
    me = api.post("join", json={"token": token, "password": PASSWORD}).json()
    api.headers["Hive-Session-Key"] = me["session_key"]
    return api
