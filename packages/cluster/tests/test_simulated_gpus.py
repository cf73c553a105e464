import re
import subprocess

import psutil
import pytest

from hive.cluster.providers.local.node_tools import install_gpu_tools, new_uuids
from hive.core import probe
from hive_testing.processes import eventually

UUIDS = new_uuids(3)
BARE = "--format=csv,noheader,nounits"


@pytest.fixture
def smi(tmp_path):
    folder = tmp_path / "it's a bin"

    def call(*arguments, status=0, uuids=UUIDS, **options):
        install_gpu_tools(folder, uuids, node="here")
        line = [folder / "nvidia-smi", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout.splitlines()

    return call


@pytest.fixture
def sleeper():
    started = []

    def start(visible, **variables):
        variables |= {"CUDA_VISIBLE_DEVICES": visible}
        started.append(subprocess.Popen(["/bin/sleep", "60"], env=variables))
        process = psutil.Process(started[-1].pid)
        eventually(lambda: process.status() == psutil.STATUS_SLEEPING)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_fields_come_in_the_order_asked_with_headers_and_units(smi):
    assert smi("--query-gpu=memory.total,index,power.draw,name", "--format=csv", "-i", "1") == [
        "memory.total [MiB], index, power.draw [W], name",
        "24576 MiB, 1, 20.00 W, Simulated GPU",
    ]


def test_gpus_are_chosen_by_index_or_uuid(smi):
    assert smi("--query-gpu=uuid,memory.used", BARE, f"--id={UUIDS[2]},0") == [
        f"{UUIDS[2]}, 0",
        f"{UUIDS[0]}, 0",
    ]
    assert smi("-L", "-i", "1") == [f"GPU 1: Simulated GPU (UUID: {UUIDS[1]})"]
    assert smi("-i", "0,3", status=6) == ["No devices were found"]


@pytest.mark.parametrize("arguments", [[], ["-L"], ["--query-gpu=index", BARE]])
def test_a_node_without_gpus_says_so(smi, arguments):
    assert smi(*arguments, uuids=[], status=6) == ["No devices were found"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--query-gpu=index,colour", BARE], 'Field "colour" is not a valid field to query.'),
        (["--query-compute-apps=index", BARE], 'Field "index" is not a valid field to query.'),
        (["--query-gpu=index"], "needs --format=csv"),
        (["--gpu-reset"], "Invalid argument --gpu-reset"),
        (["-i"], "Invalid argument -i"),
    ],
)
def test_an_unknown_argument_or_field_fails(smi, arguments, message):
    assert message in smi(*arguments, status=2)[0]


def test_processes_that_select_a_gpu_are_reported_with_their_memory(smi, sleeper):
    by_index = sleeper("0,7,1", SANDBOX_NODE="here")
    by_uuid = sleeper(f"{UUIDS[1]},{UUIDS[2][:12]}")
    sleeper("0")
    sleeper("", SANDBOX_NODE="here")
    sleeper(f"0,{UUIDS[0]}", SANDBOX_NODE="another")
    sleeper(UUIDS[0], SANDBOX_NODE="another")

    rows = smi("--query-compute-apps=gpu_uuid,pid,used_gpu_memory", BARE)

    assert rows == [
        f"{uuid}, {process.pid}, {-(-process.memory_info().rss // 2**20)}"
        for uuid, process in zip(UUIDS, [by_index, by_uuid, by_uuid], strict=True)
    ]
    assert smi("--query-gpu=memory.used", BARE) == [row.split()[-1] for row in rows]
    assert re.search(rf"0 +{by_index.pid} +sleep", "\n".join(smi()))


def test_nvidia_smi_does_not_list_its_own_process(smi):
    assert smi("--query-compute-apps=pid", BARE, env={"CUDA_VISIBLE_DEVICES": UUIDS[0]}) == []


def test_the_probe_sees_simulated_gpus_and_the_processes_on_that_node_alone(ssh, nodes):
    pid = int(ssh.text("n-1", "CUDA_VISIBLE_DEVICES=1 sleep 60 >/dev/null 2>&1 & echo $!"))
    eventually(lambda: psutil.Process(pid).name() == "sleep")

    devices = [device for reading in probe(nodes) for device in reading.devices]

    assert all(device.simulated for device in devices)
    assert len({device.uuid for device in devices}) == 4
    assert [[p.pid for p in device.processes] for device in devices] == [[], [], [], [pid]]
