"""The admins' commands."""

import pytest

from hive.core import select
from hive.reserve.cli import maintenance
from hive.reserve.cli.admin_changes import apply_confirmed
from hive.reserve.domain.rules import Audience, Grant

local_and_server = pytest.mark.usefixtures("connection_mode")


def states(reserve):
    return [booking["state"] for booking in reserve.json("list --all")]


@local_and_server
def test_users_join_and_leave_groups(reserve):
    reserve("groups add lab --default")
    reserve("groups add staff")
    assert reserve("users add j.doe@lab --email j@lab.example").out == (
        "Added the user j.doe@lab, in lab.\n"
    )
    changed = reserve.json("users set j.doe@lab --admin --group staff --leave lab")
    assert (changed["role"], changed["groups"]) == ("admin", ["staff"])
    assert changed["email"] == "j@lab.example"
    assert reserve.json("groups")[1] == {
        "name": "staff",
        "default": False,
        "members": ["j.doe@lab"],
        "version": 1,
    }
    reserve("groups set lab --no-default")
    reserve("groups remove staff")
    assert [(g["name"], g["default"]) for g in reserve.json("groups list")] == [("lab", False)]
    reserve("users remove j.doe@lab")
    assert [user["name"] for user in reserve.json("users")] == ["ann"]


@local_and_server
def test_only_admins_change_rules_or_book_for_others(reserve):
    reserve("users add ann --admin")
    reserve("users add bob --admin", user="bob", status=3)
    reserve("1 --for 1h --user ann", user="bob", status=3)
    assert reserve.json("1 --for 1h --user bob")["user"] == "bob"


@local_and_server
def test_a_grant_allows_its_gpus_in_its_hours_and_zone(reserve):
    added = reserve("grants add nights --on local/1 --hours 'fri 6pm-8am' --time-zone asia/tokyo")
    assert "only what a grant allows" in added.err
    assert "/1  always  fri 18:00-08:00 Asia/Tokyo" in reserve("grants").out
    assert "nights" in reserve("1 --at 'fri 17:00 Asia/Tokyo' --for 2h", status=3).err
    booking = reserve.json("1 --at 'fri 23:00 Asia/Tokyo' --for 9h")
    assert booking["devices"][0]["index"] == 1

    hours = reserve.json("grants set nights --hours weekends --hours 'fri 12:00-24:00'")["hours"]
    assert hours[0] == {"days": [6, 7], "start": "00:00", "end": "00:00", "zone": "Asia/Tokyo"}
    assert reserve.json("grants set nights --hours none")["hours"] == []
    assert "everyone may book" in reserve("grants remove nights").err


@local_and_server
def test_except_alone_never_widens_a_grant(reserve):
    reserve("grants add some")
    narrowed = reserve.json("grants set some --except local/0")["hardware"]
    assert len(narrowed["devices"]) == 1
    assert "needs --on" in reserve("grants set some --except local/1", status=2).err
    assert reserve.json("grants")[0]["hardware"] == narrowed


@local_and_server
def test_narrowing_a_grant_shows_what_it_cancels_and_needs_a_yes(reserve):
    reserve("grants add all")
    reserve("1 --for 1h --at 'in 1d'", user="bob")
    reserve("1 --for 1h --at 'in 9d' --title late", user="bob")
    asked = reserve("grants set all --until 'in 5d'", status=2).err
    assert "booking 2 (late) of bob" in asked
    assert "booking 1 " not in asked
    assert (states(reserve), reserve.json("grants")[0]["end"]) == (["upcoming"] * 2, None)
    done = reserve.json("grants set all --until 'in 5d' --yes")
    assert [booking["id"] for booking in done["cancelled"]] == [2]
    assert states(reserve) == ["upcoming", "cancelled"]
    assert reserve.json("grants set all --until none")["end"] is None


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "state"), [("n", "active"), ("y", "cancelled")])
def test_a_terminal_asks_before_bookings_are_cancelled(reserve, hive, answer, state):
    reserve("1 --for 1h", user="bob")
    with hive.in_terminal("reserve", "grants", "add", "mine", "--user", "ann") as terminal:
        terminal.expect("Cancel that time of 1 booking?")
        terminal.type(f"{answer}\n")
        assert terminal.wait() == (answer == "n")
    assert states(reserve) == [state]


def test_a_booking_made_during_the_question_is_shown_before_it_is_cancelled(lab, capsys):
    lab.add("a", 2)
    lab.book(1, user="bob")
    latecomers = iter([None, "eve", None])

    def narrow(ids):
        if user := next(latecomers):
            lab.book(1, user=user)
        grant = Grant(name="mine", audience=Audience(users=("ann",)))
        return lab.calendar.rules.save("ann", grant, cancel=ids)

    assert {booking.user for booking in apply_confirmed(narrow, yes=True).cancels} == {"bob", "eve"}
    assert "of eve" in capsys.readouterr().err


@local_and_server
def test_limits_and_quotas_refuse_by_name_until_they_are_changed(reserve):
    reserve("limits add brief --max-duration 2h --max-ahead 1w")
    reserve("users add bob")
    reserve("quotas add small --user bob --gpus 1 --gpu-hours 10.5")
    assert "brief" in reserve("1 --for 3h", status=3).err
    assert "small" in reserve("2 --for 1h", user="bob", status=3).err
    limit = reserve.json("limits set brief --max-duration none")
    assert (limit["max_duration_s"], limit["max_ahead_s"]) == (None, 7 * 86400)
    reserve("quotas set small --exempt-same-day")
    assert "bob (each)  1     10.5              exempt" in reserve("quotas").out
    reserve("2 --for 3h", user="bob")


@local_and_server
def test_maintenance_names_the_bookings_that_it_hits(reserve):
    reserve("--on local/0 --for 4h", user="bob")
    assert "booking 1 of bob" in reserve("maintenance add --on local --dry-run").out
    assert reserve.json("maintenance") == []
    assert "It affects 1 booking" in reserve("maintenance add --on local --reason fans").out
    assert "1 (bob)" in reserve("maintenance").out
    assert "fans" in reserve("1 --for 1h", status=3).err
    reserve("maintenance end 1")
    reserve("1 --for 1h")

    reserve("maintenance add --on local/0 --at 'in 1h' --for 1h --cancel", status=2)
    assert states(reserve) == ["active", "active"]
    reserve("maintenance add --on local/0 --at 'in 1h' --for 1h --cancel --yes")
    assert states(reserve) == ["active", "active", "upcoming"]


@local_and_server
def test_maintenance_asks_again_about_a_booking_made_during_its_question(
    reserve, client, monkeypatch
):
    questions = []

    def agree(question, *, yes):
        if not questions:
            client.book(1, duration="1h")
        questions.append(question)

    monkeypatch.setattr(maintenance, "confirm", agree)
    reserve("1 --for 1h", user="bob")
    reserve("maintenance add --on local --cancel")
    assert questions == ["Cancel that time of 1 booking?", "Cancel that time of 2 bookings?"]
    assert (states(reserve), len(reserve.json("maintenance"))) == (["cancelled"] * 2, 1)


@pytest.mark.parametrize("has_gpus", [True, False])
@local_and_server
def test_a_node_that_was_never_read_is_shown_by_its_name(reserve, nvidia_smi, has_gpus):
    if not has_gpus:
        nvidia_smi.write_text("#!/bin/sh\nexit 9")
    (node,) = select("local")
    assert f"Blocked {node.node.name} from" in reserve("maintenance add --on local").out
    assert f"GPUs: {node.node.name}\n" in reserve("grants add here --on local").out


@local_and_server
def test_the_audit_log_says_who_did_what(reserve):
    reserve("1 --for 1h", user="bob")
    reserve("users add ann --admin")
    reserve("cancel 1")
    entries = reserve.json("audit booking:1 --since 1h")
    assert [(e["user"], e["action"]) for e in entries] == [("bob", "book"), ("ann", "cancel")]
    assert "user:ann" in reserve("audit --user ann").out


def test_a_backup_fills_another_calendar(reserve, tmp_path, monkeypatch):
    booking = reserve.json("1 --for 1h")
    file = reserve.json("backup")["file"]
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(tmp_path / "other.db"))
    reserve("restore", file)
    assert reserve.json("list") == [booking]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("grants add nights", "already"),
        ("grants set nihgts --everyone", "Did you mean 'nights'?"),
        ("grants set nights --everyone --user bob", "--everyone"),
        ("grants set nights --group nobody", "nobody"),
        ("grants set nights --hours 9-17", "not a time of day"),
        ("grants set nights --time-zone UTC", "Give --hours"),
        ("grants set nights --at 'in 2d' --until 'in 1d'", "not end after it starts"),
        ("limits add none", "needs a maximum duration"),
        ("quotas add q --gpus 1.5", "whole number"),
        ("quotas add q --gpu-hours nan", "GPU-hours"),
        ("users add 'a b'", "cannot be a user's name"),
        ("users set ann --leave lab", "not in the group"),
        ("maintenance add", "Say what to block"),
    ],
)
def test_a_bad_rule_is_explained_and_changes_nothing(reserve, line, message):
    reserve("grants add nights")
    before = reserve.json("audit")
    assert message in reserve(line, status=2).err
    assert reserve.json("audit") == before
