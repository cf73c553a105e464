"""The launcher, on this machine, on OpenSSH and in the sandbox."""

import asyncio
import io
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import (
    HiveError,
    InputError,
    Node,
    Program,
    Run,
    Target,
    announce_nodes,
    block,
    find_runs,
    load_inventory,
    recent_runs,
    run,
    run_folder,
    select,
)
from hive.core.launch.distributed import Peer, rank_variables
from hive_testing import needs
from hive_testing.fixtures import NO_CLOUD_METADATA
from hive_testing.processes import eventually, free_port, is_alive
from hive_testing.terminal import Terminal

pytestmark = pytest.mark.integration

PYTHON = shlex.quote(sys.executable)


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1s")


@pytest.fixture
def dead():
    return Target(Node(name="dead", address="127.0.0.1", port=free_port()))


class Sleepers:
    """A shell line that leaves children of every hard-to-find kind, and their pids."""

    def __init__(self, folder):
        self._file = folder / "pids"
        self._file.touch()
        stubborn = f"sh -c 'trap \"\" TERM; echo $$ >>{self._file}; exec sleep 300'"
        own_session = f"{PYTHON} -c 'import os, sys; os.setsid(); os.execvp(\"sh\", sys.argv[1:])'"
        all_there = f'until [ "$(wc -l <{self._file})" -ge 3 ]; do sleep 0.05; done'
        self.line = f"{stubborn} & (env -i {stubborn} &); ({own_session} {stubborn} &); {all_there}"

    def started(self):
        return len(self._file.read_text().split()) >= 3

    def alive(self):
        assert self.started()
        return [pid for pid in self._file.read_text().split() if is_alive(pid)]


@pytest.fixture
def sleepers(tmp_path):
    return Sleepers(tmp_path)


def run_one(machine, command, *, env=None, cwd=None, setup=None, **options):
    return run([machine.target], Program(command, env=env or {}, cwd=cwd, setup=setup), **options)[
        0
    ]


def test_a_run_gives_output_and_status_and_keeps_a_versioned_folder(machine):
    result = run_one(machine, 'echo "$HIVE_RUN_DIR"; sleep 0.1; echo oh >&2; exit 3')
    folder = machine.home / run_folder(result.target)
    assert (result.exit_code, result.error) == (3, None)
    assert (result.stdout, result.stderr) == (f"{folder}\n".encode(), b"oh\n")
    assert (folder / "log").read_text() == f"{folder}\noh\n"
    assert (folder / "status").read_text().split()[0] == "3"
    assert len((folder / "pid").read_text().split()) >= 3
    assert json.loads((folder / "run.json").read_text())["version"] == 1
    assert folder.stat().st_mode & 0o777 == 0o700


def test_words_variables_folder_and_setup_arrive_as_given(machine, tmp_path):
    text = "a b'\"$HOME\\n\n*é"
    (tmp_path / text).mkdir()
    show = "import os, sys; print([sys.argv[1:], os.environ['X'], os.environ['Y'], os.getcwd()])"
    result = run_one(
        machine,
        [sys.executable, "-c", show, text, ""],
        env={"X": text},
        cwd=str(tmp_path / text),
        setup='export Y="$X!"',
    )
    assert result.stdout.decode() == f"{[[text, ''], text, text + '!', str(tmp_path / text)]}\n"


def test_the_config_gives_defaults_and_the_program_wins(local_machine, config, tmp_path):
    config.write_text('[run]\ncwd = "/"\nsetup = "C=3"\nenv = { A = 1, B = "2" }\n')
    assert run_one(local_machine, "echo $A $B $C $PWD", env={"B": "x"}).stdout == b"1 x 3 /\n"


def test_on_this_machine_a_run_starts_in_the_current_folder(local_machine, tmp_path):
    assert run_one(local_machine, ["pwd"]).stdout.decode().strip() == str(tmp_path)


def test_variables_are_neither_stored_nor_shown_by_ps(machine):
    look = 'ps -Ao args >"$HIVE_RUN_DIR/ps"'
    result = run_one(machine, look, env={"TOKEN": "hunter" + "2"})
    files = [
        path for path in (machine.home / run_folder(result.target)).rglob("*") if path.is_file()
    ]
    assert result.exit_code == 0
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_conda_is_found_although_bashrc_returns_early(local_machine):
    hook = Path.home() / "odd place/etc/profile.d/conda.sh"
    hook.parent.mkdir(parents=True)
    hook.write_text('conda() { export ACTIVE="$2"; }')
    block_ = f"__conda_setup=\"$('{Path.home()}/odd place/bin/conda' 'shell.bash' 'hook')\""
    (Path.home() / ".bashrc").write_text(f"return\n{block_}\n")
    env = {"CONDA_EXE": "", "PATH": "/usr/bin:/bin"}
    assert (
        run_one(local_machine, "echo $ACTIVE", setup="conda activate x", env=env).stdout == b"x\n"
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [({"cwd": "/no/such"}, "/no/such does not exist"), ({"setup": "false"}, "setup line failed")],
)
def test_a_program_that_never_starts_gives_125(machine, options, error):
    result = run_one(machine, "echo started", **options)
    assert (result.exit_code, result.stdout) == (125, b"")
    assert error in result.error


def test_a_missing_program_and_a_signal_have_the_shells_statuses(machine):
    assert run_one(machine, ["no-such-program", "x"]).exit_code == 127
    killed = run_one(machine, "kill -9 $$")
    assert (killed.exit_code, killed.stderr) == (137, b"")


def test_input_reaches_the_program_and_need_not_be_read(machine):
    data = bytes(range(256)) * 4000
    assert run_one(machine, "cat", stdin=io.BytesIO(data)).stdout == data
    assert run_one(machine, "cat", stdin=b"").exit_code == 0
    assert run_one(machine, "head -c 2", stdin=data * 10).stdout == b"\0\1"


def test_processes_that_a_program_leaves_behind_are_ended(machine, sleepers):
    assert run_one(machine, sleepers.line).exit_code == 0
    assert sleepers.alive() == []


def test_a_timeout_gives_124_and_ends_the_tree(machine, sleepers):
    result = run_one(machine, f"{sleepers.line}; sleep 300", timeout=timedelta(seconds=3))
    assert (result.exit_code, result.error) == (124, "It passed its time limit.")
    assert sleepers.alive() == []


def test_an_attached_run_ends_when_its_client_is_killed(machine, sleepers):
    line = f"{sleepers.line}; sleep 300"
    client = f"from hive.core import *; run([{machine.target!r}], Program({line!r}))"
    with subprocess.Popen([sys.executable, "-c", client]) as process:
        eventually(sleepers.started)
        (record,) = recent_runs()
        process.kill()
    status = machine.home / run_folder(record.targets[0]) / "status"
    eventually(lambda: status.exists() and status.read_text().split()[:2] == ["143", "client"])
    assert sleepers.alive() == []
    assert recent_runs() == []


def test_ctrl_c_in_a_script_ends_the_run_before_it_is_raised(local_machine, sleepers):
    line = f"{sleepers.line}; sleep 300"
    client = f"""
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
from hive.core import *; run(select("local"), Program({line!r}))"""
    with subprocess.Popen([sys.executable, "-c", client], stderr=subprocess.PIPE) as process:
        eventually(sleepers.started)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.stderr.read()
    assert sleepers.alive() == []


SAVES_ITS_WORK = """
import signal, sys, time
def save(number, _):
    print("saving", signal.Signals(number).name); time.sleep(0.5); print("saved"); sys.exit(9)
assert signal.getsignal(signal.SIGINT) != signal.SIG_IGN
signal.signal(signal.SIGINT, save); signal.signal(signal.SIGTERM, save)
print("ready"); time.sleep(300)
"""


@pytest.mark.parametrize("detach", [False, True])
@pytest.mark.parametrize(("order", "name"), [("interrupt", "SIGINT"), ("stop", "SIGTERM")])
def test_a_program_gets_one_signal_and_time_to_act_on_it(
    connections, machine, monkeypatch, detach, order, name
):
    monkeypatch.setenv("HIVE_RUN__GRACE", "20s")
    program = Program(f"{PYTHON} -c {shlex.quote(SAVES_ITS_WORK)}; exit")
    started = block(Run.start(connections, [machine.target], program, detach=detach))
    log = machine.home / run_folder(started.targets[0]) / "log"
    eventually(lambda: log.exists() and log.read_text())
    block(getattr(started, order)())
    assert block(started.wait()).exit_code == (9 if order == "interrupt" else 143)
    assert log.read_text() == f"ready\nsaving {name}\nsaved\n"


def test_a_detached_run_outlives_its_client_and_can_be_stopped_later(
    connections, machine, sleepers
):
    line = f"{sleepers.line}; echo logged; sleep 300"
    client = f"""
from hive.core import *
print(block(Run.start(Connections(), [{machine.target!r}], Program({line!r}), detach=True)).id)"""
    run_id = subprocess.check_output([sys.executable, "-c", client], text=True).strip()
    later = Run.open(connections, run_id)
    log = machine.home / run_folder(later.targets[0]) / "log"
    eventually(lambda: log.read_text() == "logged\n")
    assert block(later.poll()) == [None]
    assert [record.id for record in recent_runs()] == [run_id]
    block(later.stop())
    assert sleepers.alive() == []
    assert block(later.wait())[0].error == "It was stopped."
    assert recent_runs() == []


def test_a_detached_run_keeps_its_time_limit(connections, machine):
    limit = timedelta(seconds=0.3)
    starting = Run.start(
        connections, [machine.target], Program("sleep 300"), detach=True, timeout=limit
    )
    assert block(block(starting).wait()).exit_code == 124


@pytest.mark.parametrize("detach", [False, True])
def test_a_time_limit_can_be_moved(connections, machine, tmp_path, detach):
    program = Program(f"touch {tmp_path}/up; sleep 300")
    hour = timedelta(hours=1)
    started = block(Run.start(connections, [machine.target], program, detach=detach, timeout=hour))
    eventually((tmp_path / "up").exists)
    block(started.set_timeout(2 * hour))
    assert block(started.poll()) == [None]
    block(started.set_timeout(timedelta(seconds=0.1)))
    assert block(started.wait()).exit_code == 124


def test_a_detached_run_that_starts_nowhere_is_an_error(connections, dead):
    with pytest.raises(HiveError, match=r"did not start\. dead: Cannot reach") as error:
        block(Run.start(connections, [dead], Program("true"), detach=True))
    assert error.value.exit_code == 125


def test_a_reused_pid_is_neither_taken_for_the_run_nor_signalled(connections, local_machine):
    started = block(Run.start(connections, [local_machine.target], Program("true"), detach=True))
    block(started.wait())
    folder = Path(run_folder(started.targets[0]))
    (folder / "status").unlink()
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as stranger:
        for name in ("pid", "supervisor"):
            (folder / name).write_text(
                f"{stranger.pid} 1 {(folder / name).read_text().split()[-1]}\n"
            )
        later = Run.open(connections, started.id)
        assert block(later.poll())[0].exit_code == 255
        block(later.stop())
        assert stranger.poll() is None
        stranger.kill()


def test_waiting_for_a_detached_run_survives_a_dropped_connection(connections, openssh, tmp_path):
    server = openssh()
    program = Program(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 4")
    started = block(Run.start(connections, [Target(server.node())], program, detach=True))

    async def drop_while_waiting():
        waiting = asyncio.create_task(started.wait())
        await asyncio.sleep(0.5)
        server.drop_connections()
        (tmp_path / "go").touch()
        return await waiting

    assert block(drop_while_waiting()).exit_code == 4


def test_a_node_that_stays_unreachable_gives_255_and_its_program_continues(
    connections, openssh, tmp_path, monkeypatch
):
    monkeypatch.setenv("HIVE_RUN__RECONNECT_TIMEOUT", "1s")
    server = openssh()
    line = f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 4"
    result = run([Target(server.node())], Program(line), on_output=lambda *_: server.stop())
    assert result.exit_code == 255
    assert f"may go on. See `hive cluster attach {result.id}`" in result[0].error
    (tmp_path / "go").touch()
    status = server.home / run_folder(result[0].target) / "status"
    assert eventually(lambda: status.exists() and status.read_text().split()) == ["4", "-"]


def test_a_fan_out_goes_on_past_failures_and_gives_the_highest_status(local_machine, dead):
    local_target = local_machine.target
    assert run([local_target] * 3, Program("exit $(( (HIVE_RANK + 1) % 3 ))")).exit_code == 2
    result = run([local_target, dead, local_target], Program("echo $HIVE_RANK"))
    assert [(r.exit_code, r.stdout) for r in result] == [(0, b"0\n"), (255, b""), (0, b"2\n")]


def test_the_fan_out_is_bounded(local_machine):
    alone = "mkdir lock && sleep 0.1 && rmdir lock"
    assert run([local_machine.target] * 4, Program(alone), fanout=1).exit_code == 0


def test_a_distributed_run_starts_everywhere_or_nowhere(machine, dead, tmp_path):
    result = run([machine.target, dead], Program(f"touch {tmp_path}/ran"), distributed=True)
    assert [rank.exit_code for rank in result] == [125, 255]
    assert "because dead failed" in result[0].error
    assert not (tmp_path / "ran").exists()


def test_the_first_failure_ends_the_other_ranks_and_is_the_status(machine, sleepers):
    line = f'[ "$RANK" = 1 ] || {{ {sleepers.line}; touch $HIVE_RUN_DIR/../go; sleep 300; }}'
    line += "; until [ -e $HIVE_RUN_DIR/../go ]; do sleep 0.1; done; exit 5"
    result = run([machine.target] * 2, Program(line), distributed=True, fanout=1)
    assert (result.exit_code, result[0].exit_code) == (5, 143)
    assert "another rank failed" in result[0].error
    assert sleepers.alive() == []


@pytest.mark.parametrize("detach", [False, True])
def test_the_first_failure_counts_even_if_its_rank_is_slow_to_clear_up(
    connections, local_machine, monkeypatch, detach
):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1h")
    lingers = (
        "(trap '' TERM; touch up; until [ -s $HIVE_RUN_DIR/../0/status ]; do sleep 0.1; done) &"
    )
    line = f"[ $RANK = 1 ] || sleep 300; {lingers} until [ -e up ]; do sleep 0.1; done; exit 7"
    targets = [local_machine.target] * 2
    started = block(Run.start(connections, targets, Program(line), detach=detach, distributed=True))
    result = block(started.wait())
    assert (result.exit_code, result[0].exit_code) == (7, 143)


def test_an_interrupt_gives_up_on_a_node_that_does_not_answer(connections, config):
    config.write_text('[ssh]\nconnect_timeout = "1h"\n')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node = Node(name="box", address="127.0.0.1", port=silent.getsockname()[1])
        started = block(Run.start(connections, [Target(node)], Program("true")))
        with silent.accept()[0]:
            block(started.interrupt())
            assert block(started.wait())[0].error == "It was interrupted before it started."


def test_a_run_that_is_detached_inside_another_outlives_it(connections, local_machine):
    inner = """from hive.core import *
print(block(Run.start(Connections(), select("local"), Program("sleep 300"), detach=True)).id)"""
    later = Run.open(
        connections, run_one(local_machine, [sys.executable, "-c", inner]).stdout.decode().strip()
    )
    assert block(later.poll()) == [None]
    block(later.stop())


def test_a_status_that_cannot_be_stored_still_arrives(machine):
    result = run_one(machine, 'ln -s /no/such/place "$HIVE_RUN_DIR/status"; exit 3')
    assert result.exit_code == 3


def test_a_detached_distributed_run_is_ended_at_its_first_failure_too(connections, machine):
    program = Program('[ "$RANK" = 0 ] || exit 5; sleep 300')
    started = block(
        Run.start(connections, [machine.target] * 2, program, detach=True, distributed=True)
    )
    eventually(lambda: all(block(started.poll())))
    assert [rank.exit_code for rank in block(started.poll())] == [143, 5]


def test_ranks_find_each_other_through_their_variables(
    local_machine, openssh_machine, sandbox_machine
):
    meet = """
import json, os, socket, time
e = os.environ
address = e["PET_MASTER_ADDR"], int(e["PET_MASTER_PORT"])
if e["PET_NODE_RANK"] == "0":
    server = socket.create_server(address)
    [server.accept() for _ in range(int(e["PET_NNODES"]) - 1)]
else:
    while socket.socket().connect_ex(address): time.sleep(0.05)
print(json.dumps(dict(e)))"""
    targets = [machine.target for machine in (openssh_machine, local_machine, sandbox_machine)]
    result = run(targets, Program([sys.executable, "-c", meet]), distributed=True)
    seen = [json.loads(rank.stdout) for rank in result]
    assert [(e["RANK"], e["JAX_PROCESS_ID"], e["WORLD_SIZE"]) for e in seen] == [
        (str(n), str(n), "3") for n in range(3)
    ]
    assert len({e["JAX_COORDINATOR_ADDRESS"] for e in seen}) == 1
    tensorflow = [json.loads(e["TF_CONFIG"]) for e in seen]
    assert [config["task"]["index"] for config in tensorflow] == [0, 1, 2]
    assert len({worker for config in tensorflow for worker in config["cluster"]["worker"]}) == 3


@pytest.mark.parametrize(
    ("nodes", "addresses"),
    [
        ([({}, "192.0.2.9 10.0.0.1 a"), ({}, "192.0.2.9 10.0.0.2 b")], ["10.0.0.1", "10.0.0.2"]),
        ([({"local": True}, "- - me"), ({}, "10.0.0.9 10.0.0.2 b")], ["10.0.0.9", "10.0.0.2"]),
        ([({"local": True}, "- - me"), ({"jump": "j"}, "10.0.0.7 10.0.0.2 b")], ["me", "10.0.0.2"]),
        ([({}, "::1 ::1 a"), ({"peer_address": "b-ib"}, "::1 fd00::2 b")], ["a", "b-ib"]),
        ([({}, "::1 fd00::1 a")], ["[fd00::1]"]),
    ],
)
def test_ranks_get_addresses_that_their_peers_can_reach(nodes, addresses):
    peers = [Peer.parse(Target(Node(name="n", **f)), f"{facts} no 1 2 3") for f, facts in nodes]
    workers = json.loads(rank_variables(peers)[0]["TF_CONFIG"])["cluster"]["worker"]
    assert workers == [f"{address}:1" for address in addresses]


def test_kept_output_and_the_log_are_bounded(local_machine):
    result = run_one(local_machine, "head -c 20000000 /dev/zero; echo end")
    assert result.truncated
    assert len(result.stdout) == 16 * 1024**2
    assert result.stdout.endswith(b"end\n")
    assert Path(run_folder(result.target), "log").stat().st_size == 8 * 1024**2


def test_a_failing_output_callback_ends_the_run(local_machine, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run_one(local_machine, "echo $$ >pid; echo; sleep 300", on_output=lambda *_: 1 / 0)
    assert not is_alive((tmp_path / "pid").read_text())


def test_old_folders_of_attached_runs_are_cleared_and_no_others(
    connections, local_machine, monkeypatch
):
    detached = block(Run.start(connections, [local_machine.target], Program("true"), detach=True))
    block(detached.wait())
    targets = [run_one(local_machine, "true").target, detached.targets[0]]
    folders = [Path(run_folder(target)) for target in targets]
    for path in (path for folder in folders for path in folder.iterdir()):
        os.utime(path, (0, time.time() - 8 * 86400))
    folders.append(Path(run_folder(run_one(local_machine, "true").target)))
    monkeypatch.setattr("secrets.token_hex", lambda size: os.urandom(size).hex()[:-1] + "0")
    run_one(local_machine, "true")
    assert [folder.parent.exists() for folder in folders] == [False, True, True]


def test_a_run_is_no_longer_recent_once_its_nodes_are_removed(connections, openssh_machine):
    block(Run.start(connections, [openssh_machine.target], Program("true"), detach=True))
    assert len(recent_runs()) == 1
    announce_nodes(removed=[openssh_machine.node])
    assert recent_runs() == []


def test_a_run_id_selects_the_runs_targets(local_machine):
    result = run([local_machine.target] * 2, Program("true"))
    assert select(f"run:{result.id}") == [rank.target for rank in result]
    with pytest.raises(InputError, match="No node has a run"):
        select("run:../x")


def test_a_detached_run_warns_of_what_logind_would_do(connections, local_machine, script, caplog):
    script("loginctl", '[ "$1" = show-user ] && echo Linger=no || echo KillUserProcesses=yes')
    block(
        block(Run.start(connections, [local_machine.target], Program("true"), detach=True)).wait()
    )
    assert "loginctl enable-linger" in caplog.text


def test_simulated_devices_are_named_so_that_no_real_gpu_matches(sandbox_machine):
    target = replace(sandbox_machine.target, devices=("1", "3"))
    line = "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES; nvidia-smi -L"
    result = run([target], Program(line, setup="export CUDA_VISIBLE_DEVICES=0"))
    first, *listed = result[0].stdout.decode().splitlines()
    uuids = [line.rpartition("UUID: ")[2].rstrip(")") for line in listed]
    assert first == f"PCI_BUS_ID {uuids[1]},{uuids[3]}"
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES cannot be set"):
        run([target], Program("true", env={"CUDA_VISIBLE_DEVICES": "0"}))
    missing = run([replace(target, devices=("9",))], Program("true"))[0]
    assert (missing.exit_code, missing.error) == (
        125,
        "sandbox-0 has no device 9. It has 0, 1, 2, 3.",
    )


@pytest.mark.parametrize(
    ("build", "error_text"),
    [
        (lambda: Program([]), "no command"),
        (lambda: Program("a\0b"), "NUL"),
        (lambda: Program("true", env={"A;B": "1"}), "not a valid name"),
        (lambda: run(select("local"), Program("x" * 100_001)), "limit of 100,000 bytes"),
        (lambda: run([], Program("true")), "at least one target"),
    ],
)
def test_a_program_that_cannot_be_run_is_refused(build, error_text):
    with pytest.raises(InputError, match=error_text):
        build()


def test_every_rank_gets_all_of_a_piped_input_even_when_it_starts_late(machine):
    data = bytes(range(256)) * 3000
    result = run([machine.target] * 3, Program("cat"), stdin=io.BytesIO(data), fanout=2)
    assert [rank.stdout == data for rank in result] == [True] * 3


def in_terminal(machine, statement):
    prelude = f"from hive.core import *; from hive.core.cli import *; target = {machine.target!r}"
    return Terminal([sys.executable, "-c", f"{prelude}\n{statement}"])


def test_a_run_can_take_over_the_terminal(machine, sleepers):
    program = Program(["bash", "--norc", "-i"], env={"PS1": "ready> ", "X": "mine"}, cwd="/usr")
    statement = f"raise SystemExit(run_attached([target], {program!r}, terminal=True).exit_code)"
    with in_terminal(machine, statement) as terminal:
        terminal.expect("ready> ")
        terminal.type("echo $X in $PWD; sh -c 'echo asl''eep; exec sleep 300'\n")
        terminal.expect("mine in /usr")
        terminal.expect("asleep")
        terminal.resize(columns=91, lines=33)
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("until stty size | grep 3.*9; do sleep 0.1; done\n")
        terminal.expect("33 91")
        terminal.type(f"{sleepers.line}; exit 6\n")
        assert terminal.wait() == 6
        assert terminal.has_normal_mode
    assert sleepers.alive() == []


def test_a_run_in_a_terminal_ends_with_its_client(machine, sleepers):
    program = Program(f"trap '' HUP; {sleepers.line}; sleep 300")
    with in_terminal(machine, f"run_attached([target], {program!r}, terminal=True)"):
        eventually(sleepers.started)
    eventually(lambda: sleepers.alive() == [])


def test_a_connection_gives_a_login_shell_in_the_terminal(machine):
    statement = "raise SystemExit(block(block(Connections().to(target.node)).terminal()))"
    with in_terminal(machine, statement) as terminal:
        terminal.type("tty; exit 4\n")
        terminal.expect("/dev/")
        assert terminal.wait() == 4


def test_another_machine_finds_a_run_although_nodes_share_a_home(
    connections, openssh, config, tmp_path, monkeypatch
):
    server = openssh()
    config.write_text(server.config("a") + server.config("b") + server.config("c"))
    program = Program('[ "$HIVE_NODE" = b ] || exit 3; sleep 300')
    started = block(Run.start(connections, select("a,b"), program, detach=True))
    monkeypatch.setenv("HIVE_CONFIG", str(config))
    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "laptop"))
    (discovered,) = eventually(lambda: [r for r in find_runs(load_inventory()) if r.results[0]])
    assert (discovered.record.id, discovered.record.command, discovered.size) == (
        started.id,
        program.line,
        2,
    )
    assert [result and result.exit_code for result in discovered.results] == [3, None]
    assert select(f"run:{started.id}") == list(started.targets)
    block(Run.open(connections, started.id).stop())
    assert block(started.wait())[1].exit_code == 143


@pytest.mark.frameworks
def test_jax_processes_join_through_their_variables(local_machine, openssh_machine):
    needs.module("jax")
    join = """
import os, jax
e = os.environ
jax.distributed.initialize(
    num_processes=int(e["JAX_NUM_PROCESSES"]),
    process_id=int(e["JAX_PROCESS_ID"]),
    coordinator_bind_address=e["JAX_COORDINATOR_ADDRESS"],  # Loopback only.
)
print("joined", jax.process_index(), "of", jax.process_count())"""
    program = Program([sys.executable, "-c", join], env=NO_CLOUD_METADATA)
    result = run([local_machine.target, openssh_machine.target], program, distributed=True)
    assert [rank.stdout.splitlines()[-1] for rank in result] == [b"joined 0 of 2", b"joined 1 of 2"]


def test_input_that_arrives_before_the_program_starts_is_kept(machine, monkeypatch):
    go_line = "hive.core.launch.rank.go_line"
    monkeypatch.setattr(go_line, lambda _: b"sleep 1\n")
    limit = timedelta(minutes=1)  # Its timer must not hold the pipe open.
    result = run_one(machine, "cat", stdin=b"early", timeout=limit)
    assert result.exit_code == 0
    assert result.stdout == b"early"
