import asyncio
import json
import os
import signal
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import (
    Connections,
    HiveError,
    NamedRun,
    Node,
    Program,
    Target,
    block,
    run_folder,
)
from hive_testing.processes import eventually

pytestmark = pytest.mark.integration

HERE = Target(Node(name="here", local=True))
LIMITS = {"timeout": timedelta(minutes=5), "grace": timedelta(seconds=5)}


def named(ranks=1):
    return NamedRun(Connections(), "abc123", [HERE] * ranks)


def phases(run):
    return [state.phase for state in block(run.states())]


def test_racing_and_repeated_starts_run_each_rank_once():
    run, program = named(2), Program("echo $RANK $MASTER_PORT >>ran")

    async def race():
        await asyncio.gather(*(run.start(program, **LIMITS) for _ in range(3)))

    assert phases(run) == ["unstarted"] * 2
    block(race())
    eventually(lambda: phases(run) == ["ended"] * 2)
    block(run.start(program, **LIMITS))
    first, second = sorted(line.split() for line in Path("ran").read_text().splitlines())
    assert (first[0], second[0], first[1]) == ("0", "1", second[1])


def test_a_run_that_was_stopped_first_never_starts():
    run = named()
    block(run.stop(grace=timedelta()))
    block(run.start(Program("touch ran"), **LIMITS))
    eventually(lambda: phases(run) == ["ended"])
    assert not Path("ran").exists()


def test_a_failed_start_can_be_retried():
    run, program = named(), Program("exit 7", cwd="later")
    with pytest.raises(HiveError, match="does not exist"):
        block(run.start(program, **LIMITS))
    assert phases(run) == ["unstarted"]
    Path("later").mkdir()
    block(run.start(program, **LIMITS))
    eventually(lambda: block(run.states())[0].exit_code == 7)


def test_a_rank_without_its_supervisor_is_lost_only_when_its_program_is_gone_too():
    run = named()
    block(run.start(Program("touch started; exec sleep 300"), **LIMITS))
    folder = Path(run_folder(run.targets[0]))
    eventually(Path("started").exists)  # Only then has it left its supervisor's process group.
    os.killpg(int((folder / "supervisor").read_text().split()[0]), signal.SIGKILL)
    assert phases(run) == ["running"]
    block(run.stop(grace=timedelta()))
    assert phases(run) == ["lost"]


def test_parameter_servers_are_in_tf_config_but_not_in_world_size():
    run = named(3)
    program = Program('echo "${WORLD_SIZE:-none} $TF_CONFIG" >rank$HIVE_RANK')
    block(run.start(program, parameter_servers=1, **LIMITS))
    eventually(lambda: phases(run) == ["ended"] * 3)
    sizes, texts = zip(*(Path(f"rank{r}").read_text().split(" ", 1) for r in range(3)), strict=True)
    configs = [json.loads(text) for text in texts]
    assert sizes == ("2", "2", "none")
    assert [tuple(c["task"].values()) for c in configs] == [("worker", 0), ("worker", 1), ("ps", 0)]
    cluster = configs[0]["cluster"]
    assert all(config["cluster"] == cluster for config in configs)
    assert len({*cluster["worker"], *cluster["ps"]}) == 3


def test_cancelling_a_start_in_transit_does_not_kill_the_rank(
    connections, openssh_machine, tmp_path, monkeypatch
):
    """A watcher that restarts cancels its starts, and the job would be lost."""
    line = f"touch {tmp_path}/told; until [ -e {tmp_path}/go ]; do sleep 0.05; done\n"
    monkeypatch.setattr("hive.core.launch.rank.go_line", lambda _: line.encode())
    run = NamedRun(connections, "ca9ce1", [openssh_machine.target])

    async def cancel_the_start():
        hour = timedelta(hours=1)
        starting = asyncio.create_task(run.start(Program("exit 4"), timeout=hour, grace=hour))
        await asyncio.to_thread(eventually, (tmp_path / "told").exists)
        starting.cancel()
        await asyncio.wait([starting])

    block(cancel_the_start())
    (tmp_path / "go").touch()
    assert eventually(lambda: block(run.states())[0].exit_code, timeout=10) == 4


"""Starting and stopping a `NamedRun` is idempotent."""
