"""Jobs that really run: on this machine, and on OpenSSH nodes under real accounts."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

import hive.reserve
from hive.core import InputError, Program, TimedOutError, run_folder, select
from hive.core.launch import folder as run_folders
from hive_testing.accounts import SharedNodes
from hive_testing.processes import eventually, is_alive
from hive_testing.watcher import watcher

pytestmark = pytest.mark.integration

CRASHING_WATCHER = Path(__file__).with_name("crashing_watcher.py")
QUICK = '[reserve.watch]\ninterval = "0.3s"\n[reserve.jobs]\nnotice = "1s"\n'


@pytest.fixture
def jobs(hive_home, client):
    """Ann's job client, for jobs that run on this machine."""
    (hive_home / "hive.toml").write_text(QUICK)
    yield client.jobs
    for job in client.jobs.recent():
        client.jobs.kill(job.id, force=True)


def ended(jobs, job):
    job = jobs.wait(job.id, timeout="90s")
    return job.state, job.exit_code


def running(jobs, job):
    eventually(lambda: (attempt := jobs.job(job.id).attempt) and attempt.phase == "running", 90)
    return jobs.job(job.id)


def written(path):
    return eventually(lambda: Path(path).exists() and Path(path).read_text().strip(), 90)


def test_a_job_is_submitted_followed_listed_and_rerun(jobs, reserve):
    line = 'echo "$HIVE_JOB $CUDA_VISIBLE_DEVICES $GREETING"; pwd; exit 3'
    output = reserve("submit 2 --for 1h --env GREETING=hi --title first --", line)
    assert (output.out, "No watcher is running" in output.err) == ("Queued job:1\n", True)
    assert "has not started yet" in reserve("logs 1", status=2).err
    with watcher():
        assert jobs.wait(1, timeout="90s").exit_code == 3
        again = reserve.json("rerun 1")
        lines = reserve("logs -f --json", again["id"], status=3).out.splitlines()
    assert "".join(json.loads(line)["log"] for line in lines) == f"2 0,1 hi\n{Path.cwd()}\n"
    assert jobs.log(1, tail=1) == f"{Path.cwd()}\n"
    assert jobs.log(1) == f"1 0,1 hi\n{Path.cwd()}\n"
    assert [(j["id"], j["user"], j["state"], j["exit_code"]) for j in reserve.json("jobs")] == [
        (1, "ann", "failed", 3),
        (2, "ann", "failed", 3),
    ]
    assert "failed (3)" in reserve("jobs").out
    assert reserve.json("list") == []
    assert reserve.json("jobs", user="bob") == []
    assert "is ann's" in reserve("logs 1", user="bob", status=3).err
    assert "name them" in reserve("get 1", status=2).err


def test_a_sweep_gets_its_values_and_is_killed_as_one(jobs, reserve):
    line = "echo {n} >>ran; [ $n = 0 ] || exec sleep 600"
    reserve("submit 1 --for 1h --each n=0..3 --max-running 1 --", line)
    with watcher():
        eventually(lambda: written("ran").split() == ["0", "1"], 90)
        (target,) = select("job:2")
        pid = written(Path(run_folder(target), "pid")).split()[0]
        assert reserve("kill sweep:1").out == "4 jobs: 1 succeeded, 3 cancelled\n"
    assert (is_alive(pid), written("ran").split()) == (False, ["0", "1"])
    with pytest.raises(InputError, match="not running"):
        select("job:2")
    assert [job["values"]["n"] for job in reserve.json("rerun sweep:1 --failed")] == ["1", "2", "3"]


def test_without_a_watcher_the_timer_ends_a_job_and_kill_still_works(jobs, client):
    brief, long = (
        jobs.submit(1, f"echo $$ >{name}; exec sleep 600", duration="1h") for name in ("a", "b")
    )
    with watcher():
        booking = running(jobs, brief).booking
        running(jobs, long)
        # Its grace of ten seconds comes off this.
        end = client.extend(booking, until="in 14s").end
        eventually(lambda: jobs.job(brief.id).attempt.armed_for == end, 90)
    assert is_alive(written("b"))
    assert (jobs.kill(long.id).state, is_alive(written("b"))) == ("cancelled", False)
    eventually(lambda: not is_alive(written("a")), 90)
    with watcher():
        assert ended(jobs, brief) == ("failed", 124)


def test_a_preempted_job_gets_sigterm_and_runs_again(jobs, client):
    line = '[ $HIVE_ATTEMPT = 1 ] || exec cat saved; trap "echo 7 >saved; exit" TERM; echo >up; '
    job = jobs.submit(2, line + "sleep 600 & wait", duration="1h", preemptible=True)
    with watcher():
        eventually(Path("up").exists, 90)
        booking = client.book(2, duration="1h", earliest=True)
        eventually(lambda: jobs.job(job.id).state == "queued", 90)
        with pytest.raises(TimedOutError):
            jobs.wait(job.id, timeout="1ms")
        client.cancel(booking.id)
        assert ended(jobs, job) == ("succeeded", 0)
    assert jobs.log(job.id) == "7\n"


def test_a_job_that_cannot_start_fails_and_says_why(jobs):
    nowhere = jobs.submit(1, Program("true", cwd="/no/such/folder"), duration="1h")
    bad_setup = jobs.submit(1, Program("true", setup="false"), duration="1h")
    with watcher():
        assert ended(jobs, nowhere) == ended(jobs, bad_setup) == ("failed", 125)
    assert "/no/such/folder does not exist" in jobs.job(nowhere.id).reason
    assert "setup" in jobs.job(bad_setup.id).reason


def test_a_large_sweep_is_folded_unless_it_is_named(reserve):
    reserve("submit 1 --for 1h --each n=1..25 echo {n}")
    folded, whole = reserve("jobs"), reserve("jobs sweep:1")
    assert folded.out.splitlines() == whole.out.splitlines()[:11]
    assert "sweep:1` shows 15 more: queued" in folded.err
    assert len(whole.out.splitlines()) == len(reserve.json("jobs")) + 1 == 26


def test_cancelling_the_booking_of_a_queued_job_says_that_the_job_stays(reserve):
    job = reserve.json("submit 1 --for 1h --at +2h true")
    assert "hive reserve kill job:1" in reserve("cancel", job["booking"]).err
    assert reserve("kill job:1").out == "Job 1: cancelled\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("submit 1 -- true", "--for 4h"),
        ("submit --for 1h -- true", "how many GPUs"),
        ("submit 1 --for 1h", "no command"),
        ("submit 1 --for 1h --max-running 2 -- true", "for a sweep"),
        ("submit 1 --for 1h --env CUDA_VISIBLE_DEVICES=0 -- true", "hive sets it"),
        ("submit 1 --for 1h --at 2001-01-01 -- true", "in the past"),
        ("submit 1 --in 9 -- true", "no booking 9"),
        ("kill 99999999999999999999", "no job"),
        ("jobs sweep:1", "no sweep 1"),
        ("logs x", "not a job's number"),
    ],
)
def test_bad_input_is_named(reserve, line, message):
    assert message in reserve(line, status=2).err


@pytest.fixture(scope="module")
def shared():
    with SharedNodes(2) as nodes:
        yield nodes


@pytest.fixture
def remote_jobs(shared, hive_home, monkeypatch):
    """Ann's job client. Her private calendar has two nodes that cannot see her folder."""
    (hive_home / "hive.toml").write_text(shared.config(sudo=False).replace("0.2s", "0.4s"))
    monkeypatch.setenv("LOGNAME", "ann")
    with hive.reserve.connect() as client:
        yield client.jobs


def test_a_two_node_job_runs_as_its_user_in_the_folder_as_it_was(shared, hive_home, reserve):
    database = f'[reserve]\ndatabase = "{hive_home}/team.db"\n'
    (hive_home / "hive.toml").write_text(database + shared.config(sudo=False))
    Path("train.sh").write_text(
        'case $TF_CONFIG in *\'"type": "ps"\'*) exec sleep 600 ;; esac\n'
        'echo "$(id -un) $RANK/$WORLD_SIZE"; mkdir out; echo "$CUDA_VISIBLE_DEVICES" >out/gpus\n'
        "ln -s /etc/hostname out/link"
    )
    submit = "submit 1 --nodes 2 --parameter-servers 1 --for 1h -- sh train.sh"
    with watcher():
        assert "hive reserve authorize" in reserve(submit, user=shared.a, status=3).err
        reserve("authorize --yes", user=shared.a)
    assert "snapshot" in reserve(submit, user=shared.a).err
    Path("train.sh").write_text("exit 1")
    with watcher():
        reserve("logs -f --json 1", user=shared.a)
    logs = [(log["node"], log["log"]) for log in reserve.json("logs 1", user=shared.a)]
    assert logs == [("gpu1", f"{shared.a} 0/2\n"), ("gpu2", f"{shared.a} 1/2\n")]
    fetched = reserve.json("get 1", user=shared.a)
    assert fetched["files"] == ["job-1/gpu1/out/gpus", "job-1/gpu2/out/gpus"]
    assert fetched["left_out"] == ["./out/link"] * 2
    assert written("job-1/gpu2/out/gpus") == shared.nodes[1].uuid(0)
    assert "No such file" in reserve("get 1 absent", user=shared.a, status=2).err


@pytest.mark.parametrize("setting", ["sudo", "shared_login"])
def test_a_job_runs_by_sudo_as_its_user_or_under_a_login_that_an_admin_has_shared(
    shared, hive_home, reserve, setting
):
    config = shared.config(sudo=True).replace("sudo =", f"{setting} =")
    (hive_home / "hive.toml").write_text(f'[reserve]\ndatabase = "{hive_home}/team.db"\n{config}')
    account = shared.b if setting == "sudo" else shared.server
    line = f'[ "$(id -un) $HIVE_HOLDER" = "{account} {shared.b}" ]'
    with watcher(), hive.reserve.connect() as client:
        job = reserve.json("submit 1 --for 1h --cwd /", line, user=shared.b)
        assert client.jobs.wait(job["id"], timeout="90s").state == "succeeded"


@pytest.mark.slow
def test_a_watcher_that_is_killed_at_each_step_neither_loses_a_job_nor_runs_it_twice(
    shared, remote_jobs
):
    Path("data").write_text("whole")
    line = (
        "cat data >>~/ran; [ $RANK = 0 ] || exec sleep 600; "
        "until [ -e ~/go ]; do sleep 0.1; done; exit 3"
    )
    job = remote_jobs.submit(2, line, nodes=2, duration="1h")
    homes = [node.home(shared.server) for node in shared.nodes]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, CRASHING_WATCHER], **pipes) as parent:
        for step in runpy.run_path(str(CRASHING_WATCHER))["STEPS"]:
            print(step, file=parent.stdin)
            parent.stdout.readline()
            assert (step, int(parent.stdout.readline())) == (step, -signal.SIGKILL)
            if step == "with one rank started":
                eventually(lambda: sum((home / "ran").exists() for home in homes) == 1)
            if step == "while it runs":
                assert all(written(home / "ran") for home in homes)
                (homes[0] / "go").touch()
    job = remote_jobs.job(job.id)
    assert (job.state, job.exit_code, len(job.attempts)) == ("failed", 3, 1)
    assert [(home / "ran").read_text() for home in homes] == ["whole"] * 2
    with hive.reserve.connect() as client:
        assert [booking.state for booking in client.bookings(past=True)] == ["ended"]


@pytest.mark.parametrize("name", [".local", "hive-snapshots"])
def test_a_node_on_which_nothing_can_be_written_fails_no_job(shared, remote_jobs, name):
    blocked = shared.nodes[0].home(shared.server) / name
    shutil.rmtree(blocked, ignore_errors=True)
    blocked.touch()
    Path("data").touch()
    bound = remote_jobs.submit(1, "true", on="gpu1", duration="1h")
    with watcher():
        eventually(lambda: "on gpu1: " in (remote_jobs.job(bound.id).reason or ""), 90)
        free = remote_jobs.submit(1, "true", duration="1h")
        assert ended(remote_jobs, free) == ("succeeded", 0)
    blocked.unlink()
    assert (remote_jobs.job(bound.id).state, remote_jobs.job(bound.id).attempts) == ("queued", ())


def folder_on(shared, node, job):
    return node.home(shared.server) / f".local/state/hive/runs/{job.attempt.run}/0"


@contextmanager
def frozen(node):
    """Suspend a node's SSH server and its sessions, leaving their connections open."""
    server = psutil.Process(node.sshd._process.pid)
    stopped = [server, *(p for p in server.children(recursive=True) if is_sshd(p))]
    try:
        send(stopped, signal.SIGSTOP)
        yield
    finally:
        send(stopped, signal.SIGCONT)


def is_sshd(process):
    with suppress(psutil.NoSuchProcess):
        return process.name().startswith("sshd")
    return False


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.mark.slow
def test_a_node_that_hangs_vanishes_or_reboots_gives_the_right_state(
    shared, remote_jobs, monkeypatch
):
    monkeypatch.setattr(run_folders, "COMMAND_TIMEOUT", timedelta(seconds=3))
    node = shared.nodes[0]
    gate = Program("until [ -e finish ]; do sleep 0.2; done", cwd="~")
    survivor, victim = (remote_jobs.submit(1, gate, on="gpu1", duration="1h") for _ in range(2))

    def is_silent(job):
        job = remote_jobs.job(job.id)
        assert job.state == "running"
        return "no answer from gpu1" in (job.reason or "")

    with watcher():
        survivor, victim = running(remote_jobs, survivor), running(remote_jobs, victim)
        with frozen(node):
            other = remote_jobs.submit(1, Program("true", cwd="~"), on="gpu2", duration="1h")
            assert ended(remote_jobs, other) == ("succeeded", 0)
            eventually(lambda: is_silent(survivor), 90)
        eventually(lambda: not is_silent(survivor), 90)

        node.stop()
        eventually(lambda: is_silent(survivor) and is_silent(victim), 90)
        reboot(folder_on(shared, node, victim))
        (node.home(shared.server) / "finish").touch()
        node.start()
        assert (ended(remote_jobs, survivor), ended(remote_jobs, victim)) == (
            ("succeeded", 0),
            ("lost", None),
        )
    assert remote_jobs.job(victim.id).reason == "gpu1 was rebooted."


def reboot(folder):
    """Simulate a reboot for one rank: kill its processes, and record an earlier boot id."""
    for name in ("supervisor", "pid"):
        pid, start, _ = (folder / name).read_text().split()
        os.killpg(int(pid), signal.SIGKILL)
        (folder / name).write_text(f"{pid} {start} an-earlier-boot\n")


@pytest.mark.slow
def test_jobs_on_a_node_that_stays_away_are_lost_only_when_someone_says_so(
    shared, remote_jobs, hive_home
):
    node, sleep = shared.nodes[1], Program(["sleep", "600"], cwd="~")
    forced, orphan = (remote_jobs.submit(1, sleep, on="gpu2", duration="1h") for _ in range(2))
    with watcher(), hive.reserve.connect() as client:
        running(remote_jobs, forced), running(remote_jobs, orphan)
        node.stop()
        assert remote_jobs.kill(forced.id).state == "running"
        assert remote_jobs.kill(forced.id, force=True).state == "lost"
        config = hive_home / "hive.toml"
        table = f'[nodes.gpu2]\naddress = "127.0.0.1"\nport = {node.sshd.port}\n'
        (hive_home / "draft").write_text(config.read_text().replace(table, ""))
        (hive_home / "draft").replace(config)
        client._calendar.nodes.update("ann", added={}, removed=frozenset(["gpu2"]))
        assert ended(remote_jobs, orphan) == ("lost", None)
    node.start()
    assert remote_jobs.job(orphan.id).reason == "gpu2 was removed."
