"""The commands that make, show and change bookings."""

import csv
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import typer

from hive.reserve.cli.app import app
from hive_testing.processes import HIVE, eventually

local_and_server = pytest.mark.usefixtures("connection_mode")


HOUR = timedelta(hours=1)


def period(booking):
    return tuple(datetime.fromisoformat(booking[key]) for key in ("start", "end"))


def indices(booking):
    return [device["index"] for device in booking["devices"]]


@pytest.mark.slow
def test_a_booking_is_made_listed_refused_to_others_and_cancelled(hive, connection_mode):
    made = hive.json("reserve", 2, "--for", "1h30m", "--title", "fit")
    start, end = period(made)
    assert (made["user"], made["title"], made["state"]) == ("ann", "fit", "active")
    assert start.tzinfo
    assert end - start == timedelta(minutes=90)
    assert [device["index"] for device in made["devices"]] == [0, 1]
    assert made["devices"][0].keys() >= {"node", "index", "uuid", "start", "end"}
    assert hive.json("reserve", "list") == [made]

    connection_mode.switch_user("bob")
    error = hive.json("reserve", 1, "--for", "1h", status=3)["error"]
    assert error["code"] == "refused"
    assert "/[0-1] held by ann until" in error["message"]
    assert "is ann's" in hive("reserve", "cancel", made["id"], status=3).stderr

    connection_mode.switch_user("ann")
    assert "Cancelled booking 1" in hive("reserve", "cancel", "booking:1").stdout
    assert '"state": "cancelled"' in hive("reserve", "--json", "list", "--all").stdout


def test_the_overview_shows_gpus_holders_and_a_private_calendar(reserve, hive_home):
    made = reserve.json("1 --for 1h --title", "[bold]\x1b[2Jx")
    text = reserve().out
    first, second = (line.split() for line in text.splitlines() if " T4 " in line)
    assert " ".join(first[2:]).startswith("0% 0/15 GiB booked ann at")
    assert second[-3:] == ["free", "-", "now"]
    assert r"[bold]\x1b[2Jx" in text
    assert str(hive_home / "state" / "reserve.db") in text
    assert "others cannot see" in text

    overview = reserve.json()
    assert [device["state"] for device in overview["devices"]] == ["booked", "free"]
    assert overview["devices"][0]["holder"]["user"] == "ann"
    assert overview["devices"][0]["free_at"] == made["end"]
    assert overview["calendar"]["private"]
    assert indices(reserve.json("--on local/1")) == [1]


@pytest.mark.parametrize("view", ["list", "show 1", "calendar", "users", "grants", "audit"])
def test_every_view_names_its_calendar(reserve, view):
    reserve("1 --for 1h")
    assert "It is private: others cannot see it" in "".join(reserve(view))


@local_and_server
def test_times_are_local_and_hours_are_real_across_a_clock_change(reserve, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Warsaw")
    start, end = period(reserve.json("1 --at '2034-10-28 22:00' --until 6am"))
    assert (start, end - start) == (datetime(2034, 10, 28, 20, tzinfo=UTC), 9 * HOUR)
    assert "comes twice" in reserve("1 --at '2034-10-29 2:30' --for 1h", status=2).err


@local_and_server
def test_gpus_are_chosen_by_model_memory_or_name(reserve):
    assert indices(reserve.json("--on local/1 --for 1h")) == [1]
    reserve("1 --for 1h --gpu-model a100", status=3)
    reserve("1 --for 1h --min-memory 24G", status=3)
    reserve("1 --for 1h --nodes 2", status=3)
    assert indices(reserve.json("1 --for 1h --gpu-model t4 --min-memory 16G")) == [0]


@local_and_server
def test_a_refusal_says_when_it_fits_and_earliest_books_that(reserve):
    first = reserve.json("1 --for 3h")
    assert "--earliest" in reserve("2 --for 1h", status=3, user="bob").err
    later = reserve.json("2 --for 1h --earliest", user="bob")
    assert (later["state"], later["start"]) == ("upcoming", first["end"])


@local_and_server
def test_a_booking_is_extended_moved_and_retitled(reserve):
    start, end = period(reserve.json("--on local/0 --at 'in 2d' --for 2h"))
    assert period(reserve.json("extend 1 --by 1h")) == (start, end + HOUR)
    assert "already lasts" in reserve("extend 1 --until 'in 1h'", status=2).err
    moved = reserve.json("move 1 --at", (start + HOUR).isoformat())
    assert period(moved) == (start + HOUR, end + 2 * HOUR)
    elsewhere = reserve.json("move 1 --on local/1")
    assert (period(elsewhere), indices(elsewhere)) == (period(moved), [1])
    assert reserve.json("move 1 --earliest")["state"] == "active"
    reserve("retitle 1 fit --description 'on new data'")
    assert "Booking 1 of ann, active\nfit\non new data\n" in reserve("show booking:1").out


def test_a_booking_with_unequal_nodes_is_not_rebooked(reserve, lab, monkeypatch):
    lab.add("a", 2)
    lab.add("b", 2)
    booking = lab.book(None, on="a,b/0", after="1h")
    monkeypatch.setattr("hive.reserve.wiring.open_calendar", lambda _: lab.calendar)
    assert "move 1 --at" in reserve("move 1 --earliest", status=2).err
    assert lab.reread(booking) == booking


@local_and_server
def test_a_booking_is_released_in_part_and_then_whole(reserve):
    reserve("2 --for 1h")
    assert "/1. Booking 1 keeps" in reserve("release 1 --on local/1").out
    assert indices(reserve.json("1 --for 1h", user="bob")) == [1]
    assert "/0. Booking 1 is over." in reserve("release 1").out


@local_and_server
def test_the_list_is_filtered_by_user_and_time(reserve):
    reserve("1 --for 1h")
    reserve("1 --for 1h --at 'in 3d'", user="bob")
    reserve("release 1")
    lists = ["", "--since 1h", "--user bob", "--all", "--all --until 'in 1d'"]
    booking_ids = [[booking["id"] for booking in reserve.json(f"list {flags}")] for flags in lists]
    assert booking_ids == [[], [1], [2], [1, 2], [1]]


@local_and_server
def test_env_shows_a_shell_the_gpus_held_now_and_otherwise_none(reserve):
    def visible(exports):
        line = 'eval "$1"; echo "[${CUDA_VISIBLE_DEVICES-unset}]"'
        return subprocess.check_output(["sh", "-c", line, "sh", exports], text=True).strip()

    reserve("--on local/0 --for 1h", user="bob")
    reserve("--on local/1 --for 1h --at 'in 1d'")
    assert visible(reserve("env", status=3).out) == "[]"
    reserve("1 --for 1h")
    assert visible(reserve("env").out) == "[1]"
    assert reserve.json("env 3")["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert visible(reserve("env 1", status=3).out) == "[]"


@local_and_server
def test_the_calendar_draws_everyones_bookings(reserve):
    assert "·····" in reserve("calendar").out
    reserve("--on local/1 --for 1d --at 'in 1d'", user="bob")
    assert "bob━━━" in reserve("calendar").out
    assert "bob" not in reserve("calendar --on local/0").out
    assert [booking["user"] for booking in reserve.json("calendar --for 2d")["bookings"]] == ["bob"]
    assert reserve.json("calendar --for 23h")["bookings"] == []


@local_and_server
def test_an_export_takes_its_format_from_the_files_name(reserve, tmp_path):
    reserve("1 --for 1h --title =żółw")
    reserve("export out.CSV")
    with (tmp_path / "out.CSV").open(encoding="utf-8-sig") as file:
        assert [row["title"] for row in csv.DictReader(file)] == ["'=żółw"]
    assert "SUMMARY:ann: =żółw\r\n" in reserve("export --format ics").out
    assert "--format" in reserve("export out.txt", status=2).err


@pytest.mark.slow
@local_and_server
def test_wait_returns_when_the_gpus_are_free_and_gives_up_cleanly(hive, client):
    client.book(2, duration="1h")
    impatient, patient = (hive.start("reserve", 1, "--for", "1h", "--wait") for _ in range(2))
    for process in impatient, patient:
        assert "Waiting for booking" in process.stderr.readline()
    impatient.terminate()
    assert impatient.wait(60) == 143
    client.release(1)
    assert patient.wait(60) == 0
    assert [booking.state for booking in client.bookings()] == ["active"]


@pytest.mark.slow
@local_and_server
def test_watch_follows_the_calendar_on_a_terminal_and_as_json_lines(hive, client, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    stream = hive.start("reserve", "--watch", "--json")
    assert json.loads(stream.stdout.readline())["bookings"] == []
    with hive.in_terminal("reserve", "--watch") as terminal:
        terminal.resize(columns=100, lines=24)
        terminal.expect("Calendar: ")
        client.book(1, duration="1h", title="newly booked")
        terminal.expect("newly booked")
        terminal.type("\x03")
        assert terminal.wait() == 0
    eventually(lambda: json.loads(stream.stdout.readline())["bookings"])
    stream.send_signal(signal.SIGINT)
    assert stream.wait(60) == 0


@pytest.mark.slow
def test_a_terminal_without_unicode_gets_ascii(client):
    client.book(1, duration="1d")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"ann====" in subprocess.check_output([HIVE, "reserve", "calendar"], env=environment)


def test_a_shared_calendar_is_not_called_private(hive, two_t4s, tmp_path, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(tmp_path / "team.db"))
    done = hive("reserve", 1, "--for", "1h", umask=0o007)
    assert "as booking:1" in done.stdout
    assert f"Calendar: {tmp_path}/team.db\nUse it" in done.stderr
    assert (tmp_path / "team.db").stat().st_mode & 0o777 == 0o660


@local_and_server
def test_gpus_of_a_node_that_stops_answering_are_unknown(reserve, nvidia_smi):
    reserve("1 --for 1h")
    nvidia_smi.write_text("#!/bin/sh\necho Failed to initialize NVML: version mismatch; exit 18")
    output = reserve()
    assert "could not be read" in output.err
    assert output.out.count("?/15 GiB  unknown") == 2


@local_and_server
def test_with_no_gpu_the_way_to_get_some_is_shown(connection_mode, reserve, nvidia_smi):
    nvidia_smi.write_text("#!/bin/sh\necho No devices were found; exit 6")
    for output in reserve(), reserve("calendar"), reserve("1 --for 1h", status=3):
        mentions = [
            words in output.err for words in ("hive nodes add", "hive cluster up", "An admin")
        ]
        assert mentions == ([False, False, True] if connection_mode.server else [True, True, False])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2", "Add --for 4h"),
        ("--for 1h", "how many GPUs"),
        ("0 --for 1h", "number of GPUs"),
        ("2 --for 4", "not a duration"),
        ("2 --for 1h --until 9am", "Give one of them"),
        ("2 --until 9am --wait", "--wait needs --for"),
        ("2 --until 9am --earliest", "needs --for"),
        ("2 --for 1h --at 03/04", "3 April or 4 March"),
        ("2 --for 1h --min-memory 40", "not a size"),
        ("lsit", "Did you mean 'list'?"),
        ("--watch list", "Options go after 'list'"),
        ("cancel twelve", "not a booking's number"),
        ("extend 1", "either --by or --until"),
        ("move 1", "where to move the booking"),
        ("retitle 1", "new title"),
        ("run 1 --for 1h", "Missing argument"),
        ("run --for 1h -- python train.py", "neither a number of GPUs nor a booking"),
        ("run 1 --for 1h --at fri 9:00 -- true", "Put quotes around a time"),
        ("run booking:1 --for 1h -- true", "booked already"),
        ("shell 1 --for 1h -L 99999", "not a port"),
        ("shell 1 --for 1h", "needs a terminal"),
    ],
)
def test_bad_input_is_explained_and_creates_nothing(reserve, hive_home, line, message):
    assert message in reserve(line, status=2).err
    assert not list(hive_home.rglob("reserve.db"))


def test_every_commands_help_has_an_example():
    def helps(command):
        yield command.help
        for subcommand in getattr(command, "commands", {}).values():
            yield from helps(subcommand)

    assert all("Example: " in text for text in helps(typer.main.get_command(app)))


def test_help_loads_no_heavy_library():
    script = (
        "import atexit, sys; from hive.core.cli.main import main;"
        "heavy = {'sqlalchemy', 'asyncssh', 'rich', 'httpx', 'fastapi'};"
        "atexit.register(lambda: print(heavy & {*sys.modules}));"
        "main()"
    )
    text = subprocess.check_output([sys.executable, "-c", script, "reserve", "--help"], text=True)
    assert "Example: hive reserve 2 --for 4h" in text
    assert text.endswith("set()\n")


@local_and_server
def test_docker_flags_name_the_gpus_and_their_holder(reserve):
    assert reserve("env --docker", status=3).out == ""
    uuids = ",".join(device["uuid"] for device in reserve.json("2 --for 1h")["devices"])
    flags = [f'--gpus="device={uuids}"', "--label=hive.holder=ann"]
    assert reserve("env --docker").out.split() == reserve.json("env --docker") == flags
