"""An outage ends no healthy program, and leaves none on GPUs that are no longer its own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from hive_testing.processes import HIVE, eventually

pytestmark = pytest.mark.lab

# It counts aloud until it is told to finish, and notes a SIGTERM in the ledger.
COUNTER = """
trap 'echo terminated >>/mnt/signals; exit 143' TERM
n=0
until [ -e /mnt/finish ]; do echo $((n += 1)); echo $n >/mnt/count; sleep 0.05; done
echo finished; exit 7
"""
PROGRAM = ("--cwd", "/mnt", "--", "on-gpu", "sh", "-c", COUNTER)


def start_run(lab, *flags, duration="4h", **options):
    arguments = ("reserve", "run", 4, "--on", "n1", "--for", duration, *flags, *PROGRAM)
    command = lab.start("ann", *arguments, **options)
    eventually(lambda: (lab.ledger / "count").exists() or command.status)
    assert not command.status, command.stderr
    return command


def state(lab, booking=1):
    return lab.api("ann", f"bookings/{booking}")["state"]


def end_of(lab, booking=1):
    return datetime.fromisoformat(lab.api("ann", f"bookings/{booking}")["end"])


def keeps_counting(lab, steps=20):
    """Wait for the program to go on by so many steps, and check that it had no signal."""

    def count():
        return int((lab.ledger / "count").read_text() or 0)

    before = eventually(count)
    eventually(lambda: count() >= before + steps or (lab.ledger / "signals").exists())
    assert not (lab.ledger / "signals").exists()


def finishes_whole(lab, command):
    (lab.ledger / "finish").touch()
    *numbers, last = command.wait(7).stdout.split()
    assert (numbers, last) == ([str(n) for n in range(1, len(numbers) + 1)], "finished")
    assert not (lab.ledger / "signals").exists()


def has_client(lab):
    """Ask from the server's host, which the laptop's outages do not concern."""
    lab.list_nodes(lab.server, "ann")
    return lab.json("ann", "cluster", "runs", "--on", "n1", host=lab.server)[0]["has_client"]


def timer_minutes(node, user, timer):
    """Return what the timer of the user's only run was last set to."""
    (path,) = node.home(user).glob(f".local/state/hive/runs/*/0/{timer}")
    return float(path.read_text().split()[0]) / 60


def end_in(lab, user, booking, seconds):
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    lab.api(user, f"bookings/{booking}", {"end": end.isoformat()}, method="PATCH")


def test_a_run_and_a_waiting_run_outlast_the_server(lab):
    lab.serve()
    running = start_run(lab)
    lab.api("bob", "bookings", {"count": 4, "duration": 3600, "on": ["n2"]})
    wait = ("reserve", "run", 4, "--on", "n2", "--for", "1h", "--wait", "--", "echo", "ran")
    waiting = lab.start("ann", *wait).wait_for("Waiting for booking")
    lab.stop_server(signal.SIGKILL)
    lab.server.step_clock(600)  # It comes back ten minutes later.
    keeps_counting(lab)
    lab.serve()
    lab.api("bob", "bookings/2/release", {})
    assert waiting.wait().stdout == "ran\n"
    assert state(lab) == "active"
    finishes_whole(lab, running)
    assert state(lab) == "ended"


def test_a_run_and_a_job_outlast_a_full_disk_and_a_wild_clock_on_the_server(lab):
    lab.serve()
    running = start_run(lab)
    work = {"cwd": "/mnt", "command": "touch job; until [ -e finish ]; do sleep 0.1; done"}
    lab.api("bob", "jobs", {"count": 1, "duration": 3600, "on": ["n2"], "work": work})
    eventually((lab.ledger / "job").exists)
    lab.server.fill_disk()
    keeps_counting(lab)
    lab.server.free_disk()
    for seconds in (600, 2 * 86400, -3600, 0):
        lab.server.step_clock(seconds)
        keeps_counting(lab, 50)
    assert state(lab) == "active"
    finishes_whole(lab, running)
    eventually(lambda: lab.api("bob", "jobs/1")["state"] != "running")
    assert lab.api("bob", "jobs/1")["state"] == "succeeded"


@pytest.mark.parametrize("outage", ["asleep", "offline"])
def test_a_laptop_that_was_away_finds_its_run_and_all_its_output(lab, outage):
    lab.serve()
    running = start_run(lab)
    assert has_client(lab)
    lab.laptop.cut()
    lab.laptop.freeze() if outage == "asleep" else running.wait_for("reconnecting")
    lab.server.step_clock(600)
    eventually(lambda: not has_client(lab))
    keeps_counting(lab)
    assert state(lab) == "active"
    lab.laptop.heal()
    lab.laptop.thaw()
    eventually(lambda: has_client(lab), timeout=60)
    finishes_whole(lab, running)
    assert state(lab) == "ended"


def test_the_watcher_extends_and_releases_for_a_laptop_that_has_died(lab):
    lab.serve()
    start_run(lab, duration="1h")
    first_end = end_of(lab)
    lab.laptop.reboot()
    eventually(lambda: not has_client(lab))
    lab.server.step_clock(56 * 60)
    eventually(lambda: 30 < timer_minutes(lab.n1, "ann", "expiry") < 35)
    assert end_of(lab) == first_end + timedelta(minutes=30)
    keeps_counting(lab)
    assert "running, no client" in lab.hive("ann", "cluster", "runs", "--on", "n1").stdout
    (lab.ledger / "finish").touch()
    eventually(lambda: state(lab) == "ended")
    finishes_whole(lab, lab.start("ann", "reserve", "attach", "booking:1"))
    (rank,) = lab.json("ann", "reserve", "attach", "booking:1", "--tail", 1, status=7)
    assert (rank["exit_code"], rank["stdout"]) == (7, "finished\n")


def test_a_detached_run_outlives_whoever_attaches_to_it(lab):
    lab.serve()
    started = start_run(lab, "--detach").wait()
    assert started.stdout == "booking:1\n"
    assert "Nothing will extend" not in started.stderr
    for number in (signal.SIGINT, signal.SIGKILL):
        viewer = lab.start("ann", "reserve", "attach", "booking:1").wait_for("3\n")
        viewer.signal(number)
        viewer.wait(None)
        keeps_counting(lab)
    finishes_whole(lab, lab.start("ann", "reserve", "attach", "booking:1").wait_for("3\n"))
    assert state(lab) == "ended"


def test_without_a_watcher_the_holders_commands_move_and_end_a_detached_run(lab):
    lab.list_nodes(lab.laptop, "ann")
    started = start_run(lab, "--detach", duration="1h").wait()
    assert "No watcher is running. Nothing will extend booking 1" in started.stderr
    lab.hive("ann", "reserve", "extend", 1, "--by", "1h")
    assert 115 < timer_minutes(lab.n1, "ann", "expiry") < 120
    keeps_counting(lab)
    lab.hive("ann", "reserve", "release", 1)
    assert lab.n1.gpu_processes() == []


def test_a_detached_command_on_a_booking_ends_with_it(lab):
    lab.serve()
    lab.api("ann", "bookings", {"count": 4, "duration": 3600, "on": ["n1"]})
    lab.hive("ann", "cluster", "run", "--on", "booking:1", "--detach", *PROGRAM)
    eventually(lab.n1.gpu_processes)
    lab.api("ann", "bookings/1", method="DELETE")
    eventually(lambda: not lab.n1.gpu_processes())

    lab.api("ann", "bookings", {"count": 4, "duration": 3600, "on": ["n2"]})
    lab.hive("ann", "cluster", "run", "--on", "booking:2", "--detach", *PROGRAM)
    eventually(lab.n2.gpu_processes)
    assert 55 < timer_minutes(lab.n2, "ann", "expiry") < 60
    end_in(lab, "ann", 2, 6)
    eventually(lambda: timer_minutes(lab.n2, "ann", "expiry") < 1 or not lab.n2.gpu_processes())
    lab.stop_server()
    eventually(lambda: not lab.n2.gpu_processes())


def test_a_killed_client_ends_its_program_behind_a_jump_host_and_a_dead_jump_host_does_not(lab):
    lab.laptop.write(
        "ann", ".ssh/config", f"Host {lab.n1.address}\nProxyJump {lab.server.address}\n"
    )
    lab.list_nodes(lab.laptop, "ann")
    running = start_run(lab)
    lab.server.sh("root", "pkill -KILL -u ann -x 'sshd(-session)?'")
    running.wait_for("Reconnected")
    keeps_counting(lab)
    lab.laptop.cut()
    running.signal(signal.SIGKILL)
    keeps_counting(lab)
    assert lab.json("ann", "reserve", "show", 1)["state"] == "active"
    lab.laptop.heal()
    eventually(lambda: not lab.n1.gpu_processes(), timeout=60)
    eventually(lambda: lab.json("ann", "reserve", "show", 1)["state"] == "ended", timeout=60)


def test_a_reboot_of_one_node_ends_the_other_rank_and_releases_the_booking(lab):
    lab.serve()
    running = lab.start("ann", "reserve", "run", 4, "--nodes", 2, "--for", "1h", *PROGRAM)
    running.wait_for("n1: 3").wait_for("n2: 3")
    lab.n2.cut()
    running.wait_for("reconnecting")
    assert not (lab.ledger / "signals").exists()
    lab.n2.reboot()
    assert "n2: It left no status" in running.wait(255).stderr
    assert (lab.n1.gpu_processes(), state(lab)) == ([], "ended")


def test_a_run_with_no_booking_goes_on_without_its_client(lab):
    lab.list_nodes(lab.laptop, "ann")
    brief = {"HIVE_RUN__RECONNECT_TIMEOUT": "1s"}
    running = lab.start("ann", "cluster", "run", "--on", "n1", *PROGRAM, env=brief).wait_for("3\n")
    lab.laptop.cut()
    assert "may go on" in running.wait(255).stderr
    lab.laptop.heal()
    keeps_counting(lab)
    (found,) = lab.json("ann", "cluster", "runs", "--on", "n1")
    assert (found["state"], found["has_client"]) == ("running", False)
    finishes_whole(lab, lab.start("ann", "cluster", "attach", found["id"]))


def start_shell(lab, **variables):
    """Open a shell in a terminal, and leave the counter running in it under nohup."""
    (lab.ledger / "counter.sh").write_text(COUNTER)
    in_terminal = (
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    )
    words = (
        sys.executable,
        "-c",
        in_terminal,
        HIVE,
        "reserve",
        "shell",
        4,
        "-w",
        "n1",
        "--for",
        "1h",
    )
    shell = lab.laptop.start("ann", *words, env=lab.settings | variables, stdin=subprocess.PIPE)
    type_into(shell.wait_for("ann@n1"), "nohup on-gpu sh /mnt/counter.sh >/dev/null 2>&1 &\n")
    eventually((lab.ledger / "count").exists)
    return shell


def type_into(command, text):
    with suppress(BrokenPipeError):
        os.write(command.nsenter.stdin.fileno(), text.encode())


def test_a_shell_outlasts_an_outage_and_can_be_ended_during_one(lab):
    lab.list_nodes(lab.laptop, "ann")
    shell = start_shell(lab)
    lab.laptop.cut()
    eventually(lambda: not has_client(lab))
    lab.laptop.heal()
    type_into(shell, "echo still $((6 * 7))\n")
    shell.wait_for("still 42")
    lab.laptop.cut()
    (client,) = psutil.Process(shell.nsenter.pid).children()[0].children()
    client.terminate()
    assert "will be ended once the node answers" in shell.wait(255).stdout
    lab.laptop.heal()
    eventually(lambda: not lab.n1.gpu_processes(), timeout=60)


def test_work_in_a_lost_shell_keeps_its_booking_whatever_the_user_types(lab):
    lab.serve()
    shell = start_shell(lab, HIVE_RUN__RECONNECT_TIMEOUT="4s")
    lab.n1.cut()
    eventually(lambda: type_into(shell, "\x03") or time.sleep(0.5) or shell.status is not None, 60)
    lab.n1.heal()
    keeps_counting(lab)
    assert state(lab) == "active"
    lab.api("ann", "bookings/1/release", {})
    eventually(lambda: not lab.n1.gpu_processes())


def test_a_run_that_was_unseen_while_the_clock_was_wild_still_ends_with_its_booking(lab):
    lab.serve()
    start_run(lab, "--detach").wait()
    lab.n1.cut()
    lab.server.step_clock(2 * 86400)
    keeps_counting(lab, 160)  # By then the watcher has failed to reach the node.
    lab.server.step_clock(0)
    lab.n1.heal()
    lab.api("ann", "bookings/1/release", {})
    eventually(lambda: not lab.n1.gpu_processes())


def test_input_resumes_on_a_full_disk(lab):
    lab.list_nodes(lab.laptop, "ann")
    run = ("cluster", "run", "--on", "n1", "--", "exec 3>/mnt/input; echo up; cat >&3")
    running = lab.start("ann", *run, stdin=subprocess.PIPE).wait_for("up")
    lab.n1.fill_disk()
    type_into(running, "one\n")
    eventually((lab.ledger / "input").read_text)
    lab.laptop.cut()
    type_into(running, "two\n")
    running.wait_for("reconnecting")
    lab.laptop.heal()
    running.nsenter.stdin.close()
    running.wait()
    assert (lab.ledger / "input").read_text() == "one\ntwo\n"


def test_extensions_output_and_statuses_survive_a_full_disk(lab):
    lab.serve()
    line = "touch job; until [ -e finish ]; do echo step || exit 1; sleep 0.01; done"
    job = {"count": 1, "duration": 3600, "on": ["n2"], "work": {"cwd": "/mnt", "command": line}}
    lab.api("bob", "jobs", job)
    eventually((lab.ledger / "job").exists)
    lab.n2.fill_disk()
    lab.api("bob", "bookings/1", {"extend_by": 3600}, method="PATCH")
    running = start_run(lab, duration="1h")
    lab.n1.fill_disk()
    lab.api("ann", "bookings/2", {"extend_by": 3600}, method="PATCH")
    eventually(lambda: timer_minutes(lab.n2, "bob", "limit") > 115)
    eventually(lambda: timer_minutes(lab.n1, "ann", "expiry") > 115)
    finishes_whole(lab, running)
    eventually(lambda: lab.api("bob", "jobs/1")["state"] != "running")
    assert lab.api("bob", "jobs/1")["state"] == "succeeded"


def test_a_time_limit_holds_and_is_named_on_a_full_disk(lab):
    lab.serve()
    running = start_run(lab, "--no-extend")
    lab.n1.fill_disk()
    end_in(lab, "ann", 1, 6)
    assert "It passed its time limit" in running.wait(124).stderr


def test_a_job_ends_when_its_node_says_and_its_log_is_capped(lab):
    lab.settings["HIVE_RUN__LOG_LIMIT"] = "1M"
    lab.serve()
    line = "touch job; until [ -e finish ]; do sleep 0.1; done; seq 1000000; touch done"
    lab.api("bob", "jobs", {"count": 1, "duration": 3600, "work": {"cwd": "/mnt", "command": line}})
    eventually((lab.ledger / "job").exists)
    lab.stop_server()
    (lab.ledger / "finish").touch()
    eventually((lab.ledger / "done").exists)
    time.sleep(5)
    lab.serve()
    ended_at = datetime.fromisoformat(eventually(lambda: lab.api("bob", "jobs/1")["ended_at"]))
    assert abs(ended_at.timestamp() - (lab.ledger / "done").stat().st_mtime) < 4
    log = lab.hive("bob", "reserve", "logs", 1).stdout
    assert (log[:4], log[-8:], log.count("was not kept")) == ("1\n2\n", "1000000\n", 1)
    assert len(log) < 1024**2


def test_a_job_whose_extension_never_reached_its_node_fails_aloud_and_runs_once(lab):
    lab.serve()
    work = {
        "cwd": "/mnt",
        "command": "trap 'touch ended; exit 1' TERM; echo >>starts; sleep 600 & wait",
    }
    lab.api("bob", "jobs", {"count": 1, "duration": 3600, "on": ["n1"], "work": work})
    eventually((lab.ledger / "starts").exists)
    end_in(lab, "bob", 1, 25)  # That includes ten seconds of grace.
    eventually(
        lambda: (
            lab.api("bob", "jobs/1")["history"][0]["timer_end"][:19] == end_of(lab).isoformat()[:19]
        )
    )
    lab.n1.cut()
    lab.api("bob", "bookings/1", {"extend_by": 3600}, method="PATCH")
    eventually(lambda: "may still be ended" in str(lab.api("bob", "notices")), timeout=60)
    eventually((lab.ledger / "ended").exists)
    lab.n1.heal()
    eventually(lambda: lab.api("bob", "jobs/1")["state"] != "running", timeout=60)
    job = lab.api("bob", "jobs/1")
    assert (job["state"], job["exit_code"], job["attempts"]) == ("failed", 124, 1)
