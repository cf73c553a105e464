"""Logging in to a server, and an account's commands."""

import json

import pytest

import hive.reserve
from hive.core import RefusedError, load_inventory
from hive.reserve.client.logins import logins, logins_file
from hive.reserve.domain.validation import server_url
from hive.reserve.hooks.doctor import examine_calendar, examine_watcher
from hive_testing.server import PASSWORD

pytestmark = pytest.mark.integration


@pytest.fixture
def server(open_server):
    """A server whose admin is ann, who has not logged in on this machine."""
    server = open_server()
    server.set_up("ann")
    return server


@pytest.fixture
def logged_in(server, reserve):
    reserve("login --password-stdin", server.url, stdin=PASSWORD)
    return server


def labels(server, user="ann"):
    return [token.label.split()[0] for token in server.calendar.accounts.tokens(user)]


def test_a_login_keeps_a_private_token_until_logout_revokes_it(server, reserve):
    done = reserve.json("login --password-stdin", f"{server.url}/#/calendar", stdin=f"{PASSWORD}\n")
    (node,) = load_inventory()
    assert done == {"server": server.url, "name": "ann", "role": "admin", "nodes": [node.name]}
    assert (node.source, node.local) == ("reserve", True)
    assert logins_file().stat().st_mode & 0o777 == 0o600
    assert PASSWORD not in logins_file().read_text()
    assert f"Calendar: {server.url}\nUse it" in reserve("1 --for 1h").err

    reserve("login --password-stdin", stdin=f"\ufeff{PASSWORD}\r\n")
    assert labels(server) == ["test", "login"]
    assert "the calendar of your config" in reserve("logout").err
    assert (labels(server), logins()) == (["test"], {})
    assert [node.source for node in load_inventory()] == ["local"]
    assert reserve.json("list") == []


def test_links_set_up_the_admin_and_let_the_invited_in(open_server, reserve):
    server = open_server()
    setup = f"{server.url}/#/setup/{server.setup_token()}"
    assert "as the admin ann" in reserve("login --password-stdin", setup, stdin=PASSWORD).out
    reserve("groups add lab")
    link = reserve("invitations add bob --group lab").out.strip()
    unwanted = reserve.json("invitations add eve")
    reserve("invitations remove", unwanted["id"])
    assert [invitation["name"] for invitation in reserve.json("invitations")] == ["bob"]

    reserve("login --password-stdin", unwanted["link"], stdin=PASSWORD, status=3)
    assert "is for bob" in reserve("login --user eve", link, status=2).err
    reserve("login --password-stdin", link, stdin="short", status=2)
    reserve("login --password-stdin", link, stdin="bob's own password")
    assert reserve("account").out == f"You are the user bob on {server.url}, in lab.\n"
    assert reserve.json("1 --for 1h")["user"] == "bob"
    assert [(node.user, node.local) for node in load_inventory()] == [("bob", False)]
    reserve("invitations add eve", status=3)


def test_a_given_token_logs_in_and_outlives_the_logout(logged_in, reserve):
    token = reserve("tokens add ci --until 'in 90d'").out
    reserve("login --token-stdin", stdin=token)
    assert [token["label"] for token in reserve.json("tokens")] == ["test", "ci"]
    reserve("logout")
    assert labels(logged_in) == ["test", "ci"]


def test_an_account_whose_name_could_be_syntax_is_not_kept(server, reserve):
    stderr = reserve("login --token-stdin", server.url, stdin=server.token("a;b"), status=2).err
    assert ("'a;b'" in stderr, logins()) == (True, {})


def test_a_revoked_token_says_how_to_get_another(logged_in, reserve):
    reserve("tokens remove", reserve.json("tokens")[-1]["id"])
    assert f"Run `hive reserve login {logged_in.url}`" in reserve("list", status=3).err
    with pytest.raises(RefusedError, match="does not take your token"):
        next(examine_calendar())
    reserve("login --password-stdin", stdin=PASSWORD)
    reserve("list")


def test_a_password_is_changed_and_a_feed_is_read(logged_in, reserve):
    reserve("account password --password-stdin", stdin="wrong\nanother password", status=3)
    reserve("account password --password-stdin", stdin=f"{PASSWORD}\nanother password\n")
    assert "is wrong" in reserve("login --password-stdin", stdin=PASSWORD, status=3).err
    reserve("login --password-stdin", stdin="another password")
    reserve("1 --for 1h --title fit")
    assert "fit" in logged_in.api().get(reserve("account feed").out.strip()).text
    assert " feed " in reserve("tokens").out


@pytest.mark.slow
def test_login_on_a_terminal_asks_for_and_hides_the_password(server, hive):
    with hive.in_terminal("reserve", "login", server.url) as terminal:
        terminal.expect("[ann]: ")
        terminal.type("\n")
        terminal.expect("Password: ")
        terminal.type(f"{PASSWORD}\n")
        terminal.expect("Logged in")
        assert PASSWORD not in terminal.screen
        assert terminal.wait() == 0


def test_the_machines_config_names_the_server_for_everyone(server, reserve, hive_home, monkeypatch):
    (hive_home.parent / "system.toml").write_text(f'[reserve]\nserver = "{server.url}/"\n')
    assert "You are not logged in" in reserve("list", status=3).err
    with pytest.raises(RefusedError, match="not logged in"):
        hive.reserve.connect()
    reserve("login --password-stdin", stdin=PASSWORD)
    assert reserve.json()["calendar"] == {"location": server.url, "private": False}
    assert [diagnosis.status for diagnosis in examine_calendar()] == ["ok"]
    assert "no job starts" in next(examine_watcher()).message

    monkeypatch.setenv("HIVE_RESERVE__SERVER", "none")
    assert reserve.json()["calendar"]["private"]
    warned = reserve("login --password-stdin", server.url, stdin=PASSWORD).err
    assert f"hive config set reserve.server {server.url}" in warned


def test_each_server_gets_only_its_own_token(logged_in, open_server, reserve):
    (other := open_server()).set_up("bob")
    reserve("login --user bob --password-stdin", other.url, stdin=PASSWORD)
    assert reserve.json("account")["name"] == "bob"
    assert f"Commands now go to {logged_in.url}" in reserve("logout").err
    assert reserve.json("account")["name"] == "ann"


def test_a_backup_is_downloaded_and_restored_only_on_the_server(logged_in, reserve, monkeypatch):
    booking = reserve.json("1 --for 1h")
    reserve("backup copy.db")
    assert "already exists" in reserve("backup copy.db", status=2).err
    assert "HIVE_RESERVE__SERVER=none" in reserve("restore copy.db", status=2).err
    monkeypatch.setenv("HIVE_RESERVE__SERVER", "none")
    reserve("restore copy.db")
    assert reserve.json("list") == [booking]


@pytest.mark.parametrize(
    ("line", "stdin", "message"),
    [
        ("login", "", "You use no server yet"),
        ("logout", "", "You use no server yet"),
        ("logout {}", "", "not logged in to https://127"),
        ("login ftp://{}", "", "not a server's address"),
        ("login https://ann:hunter2@{}", "", "no user, password"),
        ("login https://{} --ca-file /dev/null", "", "holds no certificate"),
        ("login https://{} --token-stdin", "", "has no token"),
        ("login https://{} --token-stdin", "two words", "not a token"),
        ("login https://{} --token-stdin", "x" * 20_000, "longer than the limit"),
        ("login https://{} --token-stdin --user ann", "x", "needs no link, user"),
        ("tokens", "", "hive reserve login URL"),
        ("register --on local", "", "hive reserve login URL"),
    ],
    ids=lambda value: value[:50],
)
def test_bad_input_is_explained_before_anything_is_sent(reserve, closed_port, line, stdin, message):
    stderr = reserve(line.format(f"127.0.0.1:{closed_port}"), stdin=stdin, status=2).err
    assert message in stderr
    assert "hunter2" not in stderr
    assert not logins_file().exists()


def test_a_password_goes_to_another_machine_without_tls_only_if_i_say_so(
    server, reserve, monkeypatch
):
    monkeypatch.setattr("hive.reserve.cli.login.is_loopback", lambda _: False)
    line = f"login {server.url} --password-stdin"
    assert "--allow-http" in reserve(line, stdin=PASSWORD, status=2).err
    reserve(line, "--allow-http", stdin=PASSWORD)
    reserve(line, stdin=PASSWORD)


def test_signing_up_under_another_name_needs_a_node(server, reserve):
    assert "Use --on" in reserve("signup --user bob", server.url, status=2).err


def test_without_a_terminal_a_password_needs_its_flag(server, reserve):
    assert "--password-stdin" in reserve("login", server.url, status=2).err


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" Hive.Lab.example ", "https://hive.lab.example"),
        ("HTTPS://hive.lab.example:443/gpus/#/jobs/7", "https://hive.lab.example/gpus"),
        ("http://[::1]:8000/", "http://[::1]:8000"),
    ],
)
def test_an_address_has_one_spelling(typed, url):
    assert server_url(typed) == url


@pytest.mark.parametrize(
    ("stored", "message"),
    [(json.dumps({"version": 2}), "Upgrade hive"), ("{", "is damaged"), ("[]", "is damaged")],
)
def test_a_file_of_logins_that_cannot_be_read_is_named_and_left_alone(reserve, stored, message):
    logins_file().parent.mkdir()
    logins_file().write_text(stored)
    assert message in reserve("list", status=1).err
    assert logins_file().read_text() == stored
