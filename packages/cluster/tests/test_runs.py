"""run, runs, logs, kill and hostfile, on OpenSSH nodes."""

import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hive.cluster import Shell
from hive.core import HiveError, InputError, Target, select
from hive_testing import needs
from hive_testing.fleet import three_nodes
from hive_testing.processes import eventually, is_alive

fleet = pytest.fixture(three_nodes)

UNTIL_TOLD = "echo first; until [ -e go ]; do sleep 0.05; done; printf 'last\\377'"
ALL_REDUCE = """
import os, pathlib, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
pathlib.Path("pids").write_text(f"{os.getpid()} {os.getppid()}")
print(f"world {dist.get_world_size()} sum {total.item()}")
time.sleep(float(sys.argv[1]))
dist.destroy_process_group()
"""


def release(fleet):
    for home in fleet.homes:
        (home / "go").touch()


def test_equal_output_is_shown_once(hive, fleet):
    line = "[ $HIVE_RANK = 1 ] && echo other || printf 'same\\n\\n\\377end'; echo warning >&2"
    done = hive("cluster", "run", "--gather", "--", line, text=False)
    assert done.stdout == b"gpu[1,3]: same\ngpu[1,3]: \ngpu[1,3]: \xffend\ngpu2: other\n"
    assert done.stderr == b"gpu[1-3]: warning\n"


@pytest.mark.slow
def test_grouping_holds_little_of_a_long_output_in_memory(hive, fleet):
    line = "yes 0123456789012345678901234567890123456789 | head -n 3000000"
    with Path("out").open("w") as out:
        process = hive.start("cluster", "run", "-b", "--", line, stdout=out)
        peak = 0
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.05)
    assert Path("out").stat().st_size == 3_000_000 * (len("gpu[1-3]: ") + 41)
    assert peak < 150e6


@pytest.mark.slow
def test_stdin_reaches_every_node_unless_no_stdin_is_given(hive, fleet):
    assert hive("cluster", "run", "-b", "--", "cat", input="hi\n").stdout == "gpu[1-3]: hi\n"
    assert hive("cluster", "run", "--no-stdin", "--", "cat", input="hi\n").stdout == ""
    assert [rank.stdout for rank in fleet.shell().run("rev", stdin="abc\n")] == [b"cba\n"] * 3


def test_run_imports_neither_boto3_nor_the_rest_of_the_package(hive, fleet):
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    stderr = hive("cluster", "run", "--", "true", env=variables).stderr
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "asyncssh" in imported
    assert not imported & {"boto3", "botocore", "rich", "ruamel.yaml", "hive.cluster.cluster"}


def test_a_line_that_ends_in_the_background_gets_a_warning(hive):
    assert "--detach" in hive("cluster", "run", "--", "sleep 100 &").stderr


@pytest.mark.parametrize("flags", [["--then", "stop"], ["--gather", "--detach"]])
def test_flags_that_contradict_start_nothing(hive, flags):
    hive("cluster", "run", *flags, "--", "touch", "ran", status=2)
    assert not Path("ran").exists()


@pytest.mark.slow
def test_another_machine_lists_reads_and_kills_a_detached_run(hive, fleet, tmp_path):
    line = "setsid sleep 600 & echo $! >pid; echo rank $HIVE_RANK; wait"
    run_id = hive("cluster", "run", "--detach", "--", line).stdout.strip()
    eventually(lambda: all(fleet.shell().logs(run_id)))
    there = {"env": os.environ | fleet.another_machine(tmp_path / "laptop")}
    (run,) = hive.json("cluster", "runs", **there)
    assert (run["id"], run["state"], run["command"], run["size"]) == (run_id, "running", line, 3)
    assert hive("cluster", "logs", **there).stdout == "gpu1: rank 0\ngpu2: rank 1\ngpu3: rank 2\n"
    assert hive("cluster", "kill", run_id, **there).stdout == f"Ended run:{run_id}.\n"
    assert not any(is_alive((home / "pid").read_text()) for home in fleet.homes)
    assert hive("cluster", "runs").stdout.split()[6:9] == [run_id, "killed", "143"]


@pytest.mark.slow
def test_a_detached_run_that_missed_a_node_says_so_and_goes_on(hive, fleet):
    fleet.add_dead_node()
    started = hive.json("cluster", "run", "-d", "--", "echo", "hi", status=255)
    assert [bool(rank["error"]) for rank in started["ranks"]] == [True, False, False, False]
    eventually(lambda: fleet.shell("gpu[1-3]").logs(started["id"]) == [b"hi\n"] * 3)
    read = hive.json("cluster", "logs", started["id"], status=1)
    assert [rank["log"] for rank in read] == ["", "hi\n", "hi\n", "hi\n"]
    assert "Cannot reach dead" in read[0]["error"]


def test_a_script_starts_a_run_and_comes_back_to_it(fleet):
    shell = fleet.shell()
    run_id = shell.start("seq 5; exit $HIVE_RANK")
    assert [rank.exit_code for rank in shell.wait(run_id)] == [0, 1, 2]
    assert fleet.shell("gpu2").logs(f"run:{run_id}", tail=2) == [b"4\n5\n"]
    assert shell.logs(run_id, tail=0) == [b""] * 3
    assert [run.record.id for run in shell.runs()] == [run_id]
    shell.kill(run_id)
    assert shell.wait(run_id).exit_code == 2


def test_a_shell_leaves_alone_a_run_on_other_nodes(fleet):
    run_id = fleet.shell("gpu1").start(UNTIL_TOLD)
    with pytest.raises(InputError, match="is on gpu1, not on gpu2"):
        fleet.shell("gpu2").kill(run_id)
    release(fleet)
    assert fleet.shell().wait(run_id).exit_code == 0


@pytest.mark.parametrize("run_id", ["0123456789", "../x", "1,all", ""])
def test_a_wrong_id_is_bad_input(run_id):
    with pytest.raises(InputError):
        Shell(select("local")).kill(run_id)


@pytest.mark.slow
def test_following_loses_and_repeats_nothing_when_the_connection_drops(hive, fleet):
    run_id = fleet.shell("gpu1").start(UNTIL_TOLD)
    following = hive.start("cluster", "logs", "-f", run_id, errors="replace")
    assert following.stdout.readline() == "first\n"
    fleet.servers[0].drop_connections()
    release(fleet)
    assert following.stdout.read() == "last\N{REPLACEMENT CHARACTER}"
    assert following.wait() == 0
    assert "succeeded" in following.stderr.read()


@pytest.mark.slow
def test_ctrl_c_ends_following_and_not_the_run(hive, fleet):
    run_id = fleet.shell("gpu1").start(UNTIL_TOLD)
    following = hive.start("cluster", "logs", "-f", "--json", run_id)
    assert json.loads(following.stdout.readline()) == {"node": "gpu1", "rank": 0, "log": "first\n"}
    following.send_signal(signal.SIGINT)
    assert following.wait() == 130
    release(fleet)
    assert fleet.shell().wait(run_id).exit_code == 0


@pytest.mark.slow
def test_following_ends_quietly_when_nobody_reads(hive, fleet):
    run_id = fleet.shell("gpu1").start("while sleep 0.05; do echo more; done", timeout="2m")
    following = hive.start("cluster", "logs", "-f", run_id)
    following.stdout.close()
    assert (following.wait(), following.stderr.read()) == (141, "")
    fleet.shell().kill(run_id)


@pytest.mark.slow
def test_a_hostfile_has_a_slot_for_each_selected_gpu(nodes):
    first, second = (replace(node, peer_address=f"10.0.0.{node.rank}") for node in nodes)
    shell = Shell([Target(first), Target(second, devices=("1",))])
    assert shell.hostfile() == "10.0.0.0 slots=2\n10.0.0.1 slots=1\n"


def test_a_hostfile_does_not_guess_the_slots_of_a_dead_node(hive, fleet):
    fleet.add_dead_node()
    with pytest.raises(HiveError, match="Cannot count the GPUs of dead"):
        fleet.shell().hostfile()
    assert hive("cluster", "hostfile", "--slots", "8").stdout == "127.0.0.1 slots=8\n" * 4


@pytest.fixture
def torchrun(fleet):
    needs.module("torch")
    Path("train.py").write_text(ALL_REDUCE)
    fleet.shell().put("train.py", ".")
    return ["-w", "gpu[1-2]", "--distributed", "--", "torchrun", "train.py"]


@pytest.mark.frameworks
def test_a_bare_torchrun_spans_the_nodes(hive, torchrun):
    # torchrun logs a harmless traceback if rank 0 leaves its exit barrier first. On stderr, that
    # would count as one of hive's own.
    *options, program, script = torchrun
    lines = hive("cluster", "run", *options, f"{program} {script} 0 2>&1").stdout.splitlines()
    assert {"gpu1: world 2 sum 3", "gpu2: world 2 sum 3"} <= set(lines)


@pytest.mark.frameworks
def test_kill_leaves_no_worker_of_torchrun_alive(hive, fleet, torchrun):
    run_id = hive("cluster", "run", "--detach", *torchrun, "600").stdout.strip()
    eventually(lambda: all(b"world 2" in log for log in fleet.shell().logs(run_id)), timeout=120)
    pids = [pid for home in fleet.homes[:2] for pid in (home / "pids").read_text().split()]
    assert [is_alive(pid) for pid in pids] == [True] * 4
    hive("cluster", "kill", run_id)
    assert not any(map(is_alive, pids))


@pytest.mark.slow
def test_then_stop_stops_the_cluster_after_the_run_and_not_before(hive, sandbox):
    def state():
        return hive.json("cluster", "ls")[0]["state"]

    line = f"cd {Path.cwd()}; {UNTIL_TOLD}"
    started = hive.json("cluster", "run", "-w", "sandbox-1", "-d", "--then", "stop", "--", line)
    assert (started["then_stops"], state()) == (["sandbox"], "running")
    Path("go").touch()
    eventually(lambda: time.sleep(2) or state() == "stopped", timeout=90)


def test_then_stop_outside_a_cluster_starts_nothing(hive):
    hive("cluster", "run", "-d", "--then", "stop", "--", "touch", "ran", status=2)
    assert not Path("ran").exists()
