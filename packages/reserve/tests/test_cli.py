import subprocess
import sys
from datetime import datetime, timedelta

import pytest


def test_a_booking_is_made_listed_refused_to_others_and_cancelled(hive, client, monkeypatch):
    made = hive.json("reserve", 2, "--for", "1h30m", "--title", "fit")
    start, end = (datetime.fromisoformat(made[key]) for key in ("start", "end"))
    assert (made["user"], made["title"], made["state"]) == ("ann", "fit", "active")
    assert start.tzinfo
    assert end - start == timedelta(minutes=90)
    assert [device["index"] for device in made["devices"]] == [0, 1]
    assert made["devices"][0].keys() >= {"node", "index", "uuid", "start", "end"}
    assert hive.json("reserve", "list") == [made]

    with monkeypatch.context() as bob:
        bob.setenv("LOGNAME", "bob")
        error = hive.json("reserve", 1, "--for", "1h", status=3)["error"]
        assert error["code"] == "refused"
        assert "/[0-1] held by ann until" in error["message"]
        assert "is ann's" in hive("reserve", "cancel", made["id"], status=3).stderr

    assert "Cancelled booking 1" in hive("reserve", "cancel", "booking:1").stdout
    assert '"state": "cancelled"' in hive("reserve", "--json", "list", "--all").stdout


def test_the_overview_shows_gpus_holders_and_a_private_calendar(hive, hive_home, client):
    client.book(1, duration="1h", title="[bold]\x1b[2Jx")
    text = hive("reserve").stdout
    first, second = (line.split() for line in text.splitlines() if "NVIDIA T4" in line)
    assert " ".join(first[3:]).startswith("0% 0 MiB / 15 GiB booked ann until")
    assert "free" in second
    assert r"[bold]\x1b[2Jx" in text
    assert str(hive_home / "state" / "reserve.db") in text
    assert "others cannot see" in text

    overview = hive.json("reserve")
    assert [device["state"] for device in overview["devices"]] == ["booked", "free"]
    assert overview["devices"][0]["holder"]["user"] == "ann"
    assert overview["calendar"]["private"]


def test_a_shared_calendar_is_not_called_private(hive, two_t4s, tmp_path, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(tmp_path / "team.db"))
    done = hive("reserve", 1, "--for", "1h", umask=0o007)
    assert "as booking:1" in done.stdout
    assert f"Calendar: {tmp_path}/team.db\nUse it" in done.stderr
    assert (tmp_path / "team.db").stat().st_mode & 0o777 == 0o660


def test_gpus_of_a_node_that_stops_answering_are_unknown(hive, client, nvidia_smi):
    client.book(1, duration="1h")
    nvidia_smi.write_text("#!/bin/sh\necho Failed to initialize NVML: version mismatch; exit 18")
    done = hive("reserve")
    assert "could not be read" in done.stderr
    assert done.stdout.count("? / 15 GiB  unknown") == 2


def test_with_no_gpu_the_way_to_get_some_is_shown(hive, nvidia_smi):
    nvidia_smi.write_text("#!/bin/sh\necho No devices were found; exit 6")
    nvidia_smi.chmod(0o755)
    for done in hive("reserve"), hive("reserve", 1, "--for", "1h", status=3):
        assert "hive nodes add" in done.stderr
        assert "hive cluster up" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("2", "Missing option '--for'"),
        ("0 --for 1h", "Ask for 1 or more"),
        ("2 --for 4", "not a duration"),
        ("lsit", "Did you mean 'list'?"),
        ("cancel twelve", "not a booking's number"),
        ("run 1 --for 1h", "Missing argument"),
    ],
)
def test_bad_input_is_explained_and_creates_nothing(hive, hive_home, arguments, message):
    assert message in hive("reserve", *arguments.split(), status=2).stderr
    assert not list(hive_home.rglob("reserve.db"))


def test_help_loads_no_heavy_library():
    script = (
        "import atexit, sys; from hive.core.cli.main import main;"
        "atexit.register(lambda: print({'sqlalchemy', 'asyncssh', 'psutil'} & {*sys.modules}));"
        "main()"
    )
    text = subprocess.check_output([sys.executable, "-c", script, "reserve", "--help"], text=True)
    assert "Example: hive reserve 2 --for 4h" in text
    assert text.endswith("set()\n")
