import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from hive.reserve.cli import keeper
from hive_testing.processes import eventually, is_alive


def states(client):
    return [booking.state for booking in client.bookings(past=True)]


def start_sleeper(hive, duration="1h", **options):
    """The `hive` process, and the pid of its program."""
    line = "echo $$; exec sleep 300"
    process = hive.start("reserve", "run", 2, "--for", duration, "--", line, **options)
    return process, int(process.stdout.readline())


def test_a_program_gets_its_gpus_and_surroundings_and_its_status_is_returned(
    hive, client, tmp_path
):
    (tmp_path / "sub").mkdir()
    client.book(1, duration="1h")
    line = 'echo "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $A $B ${PWD##*/}"; cat; exit 7'
    options = ["--env", "A=a b", "--setup", "export B=c", "--cwd", tmp_path / "sub"]
    done = hive("reserve", "run", 1, "--for", "1h", *options, "--", line, status=7, input="typed")
    assert done.stdout == "1 PCI_BUS_ID a b c sub\ntyped"
    assert "as booking:2" in done.stderr
    assert states(client) == ["active", "ended"]


def test_json_is_the_runs_result_alone(hive, client):
    (result,) = hive.json("reserve", "run", 1, "--for", "1h", "--", "printf", "%s", "$x --json")
    assert (result["exit_code"], result["stdout"]) == (0, "$x --json")


def test_a_refused_program_never_starts(hive, client, tmp_path):
    client.book(1, duration="1h")
    hive("reserve", "run", 2, "--for", "1h", "--", "touch", "started", status=3)
    assert not (tmp_path / "started").exists()


def test_a_program_that_cannot_start_releases_its_booking(hive, client):
    hive("reserve", "run", 1, "--for", "1h", "--cwd", "/no/such/dir", "--", "true", status=125)
    assert states(client) == ["ended"]


def test_a_program_is_ended_when_its_time_is_up(hive, client):
    process, pid = start_sleeper(hive, "4s")
    assert process.wait(60) == 124
    assert not is_alive(pid)
    assert states(client) == ["ended"]


def test_a_program_is_ended_when_its_booking_is_cancelled(hive, client):
    process, pid = start_sleeper(hive)
    client.cancel(1)
    assert process.wait(60) != 0
    assert "Booking 1 was cancelled" in process.stderr.read()
    assert not is_alive(pid)
    assert states(client) == ["cancelled"]


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 143)])
def test_a_signal_ends_the_program_and_releases_the_booking(hive, client, name, status):
    process, pid = start_sleeper(hive)
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.Signals[name])
    assert process.wait(60) == status
    assert not is_alive(pid)
    assert states(client) == ["ended"]
    eventually(lambda: not any(is_alive(child.pid) for child in children))


def test_killing_the_client_ends_the_program_and_releases_the_booking(hive, client):
    process, pid = start_sleeper(hive)
    assert client.booking(1).lease_end
    process.kill()
    eventually(lambda: not is_alive(pid))
    eventually(lambda: states(client) == ["ended"])


def test_the_keeper_renews_a_lease_while_its_command_lives(lab):
    lab.add("a", 1)
    lab.now = datetime.now(UTC) - timedelta(minutes=2)
    booking = lab.book(1, leased=True)
    script = (
        f"import sys, {keeper.__name__} as keeper; keeper.RENEWAL_INTERVAL_S = 0.05;"
        "keeper._keep(sys.argv[1], 'ann', 1)"
    )
    with subprocess.Popen([sys.executable, "-c", script, lab.path], stdin=subprocess.PIPE):
        eventually(lambda: lab.reread(booking).lease_end > booking.lease_end)
    assert lab.reread(booking).end < booking.end
