"""`hive reserve run` and `hive reserve shell` on this machine."""

import signal

import psutil
import pytest

from hive_testing.processes import eventually, is_alive

local_and_server = pytest.mark.usefixtures("connection_mode")


def states(client):
    return [booking.state for booking in client.bookings(past=True)]


def start_sleeper(hive, duration="1h", *flags):
    """Start a sleeping run, and return the `hive` process and the pid of its program."""
    line = "echo $$; exec sleep 300"
    process = hive.start("reserve", "run", 2, "--for", duration, *flags, "--", line)
    return process, int(process.stdout.readline())


@local_and_server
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


@local_and_server
def test_a_refused_program_never_starts(hive, client, tmp_path):
    client.book(1, duration="1h")
    hive("reserve", "run", 2, "--for", "1h", "--", "touch", "started", status=3)
    assert not (tmp_path / "started").exists()


@pytest.mark.slow
def test_a_program_that_cannot_start_releases_its_booking(hive, client):
    hive("reserve", "run", 1, "--for", "1h", "--cwd", "/no/such/dir", "--", "true", status=125)
    assert states(client) == ["ended"]


@pytest.mark.slow
def test_when_time_is_up_a_program_is_warned_then_terminated_then_killed(hive, client, monkeypatch):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1s")
    line = "trap 'echo asked' TERM; echo $$; while :; do sleep 0.1; done"
    done = hive("reserve", "run", 1, "--for", "8s", "--no-extend", "--", line, status=124)
    pid, asked = done.stdout.split()
    assert "Warning: Booking 1 ends in" in done.stderr
    assert asked == "asked"
    assert not is_alive(pid)
    assert states(client) == ["ended"]


@pytest.mark.slow
@local_and_server
def test_a_program_outlasts_its_first_end_if_the_booking_can_be_extended(hive, client):
    done = hive("reserve", "run", 1, "--for", "10s", "--", "sleep 12; echo done")
    assert (done.stdout, states(client)) == ("done\n", ["ended"])
    assert "is extended until" in done.stderr


@pytest.mark.slow
def test_a_suspended_client_does_not_let_its_program_overstay(hive, client):
    process, pid = start_sleeper(hive, "8s", "--no-extend")
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: not is_alive(pid))
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 124


@pytest.mark.slow
def test_a_named_booking_is_used_in_part_and_kept(hive, client, monkeypatch):
    client.book(2, duration="1h")
    line = "echo $CUDA_VISIBLE_DEVICES $HIVE_BOOKING"
    assert hive("reserve", "run", "booking:1", "--on", "local/1", "--", line).stdout == "1 1\n"
    assert states(client) == ["active"]
    monkeypatch.setenv("LOGNAME", "bob")
    assert "is ann's" in hive("reserve", "run", "booking:1", "--", "true", status=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--wait", "--at=in 1h"])
def test_a_run_for_later_starts_when_its_booking_does(hive, client, flag):
    blocker = client.book(2, duration="1h" if flag == "--wait" else "30m")
    process = hive.start("reserve", "run", 2, "--for", "1h", flag, "--", "echo", "ran")
    eventually(lambda: "Waiting" in process.stderr.readline())
    assert states(client) == ["active", "upcoming"]
    client.release(blocker.id)
    if flag != "--wait":
        hive("reserve", "move", 2, "--at", "now")
    assert (process.stdout.read(), process.wait(60)) == ("ran\n", 0)
    assert states(client) == ["ended", "ended"]


@pytest.mark.slow
def test_a_shell_sees_only_its_gpus_and_is_entered_again(hive, client, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
    client.book(1, duration="1h")
    for arguments in ["1", "--for", "1h"], ["booking:2"]:
        with hive.in_terminal("reserve", "shell", *arguments) as terminal:
            terminal.type("nohup sleep 300 >/dev/null 2>&1 & echo $! >pid\n")
            terminal.type('echo "sees [$CUDA_VISIBLE_DEVICES]"; exit 4\n')
            terminal.expect("sees [1]")
            terminal.expect("hive reserve shell booking:2")
            assert terminal.wait() == 4
        assert not is_alive((tmp_path / "pid").read_text())
    assert states(client) == ["active", "active"]


@pytest.mark.slow
def test_a_shell_that_cannot_start_keeps_no_booking(hive, client):
    with hive.in_terminal("reserve", "shell", "1", "--for", "1h", "--cwd", "/no/such") as terminal:
        assert terminal.wait() == 125
    assert states(client) == ["ended"]


def test_a_program_is_ended_when_its_booking_is_cancelled(hive, client):
    process, pid = start_sleeper(hive)
    client.cancel(1)
    assert process.wait(60) != 0
    assert "Booking 1 was cancelled" in process.stderr.read()
    assert not is_alive(pid)
    assert states(client) == ["cancelled"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 143)])
def test_a_signal_ends_the_program_and_releases_the_booking(hive, client, name, status):
    process, pid = start_sleeper(hive)
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.Signals[name])
    assert process.wait(60) == status
    assert not is_alive(pid)
    assert states(client) == ["ended"]
    eventually(lambda: not any(is_alive(child.pid) for child in children))


@pytest.mark.slow
@local_and_server
def test_killing_the_client_ends_the_program_and_releases_the_booking(hive, client):
    process, pid = start_sleeper(hive)
    process.kill()
    eventually(lambda: not is_alive(pid))
    eventually(lambda: states(client) == ["ended"])
