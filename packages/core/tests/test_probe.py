"""The probe, against real captures of nvidia-smi and rocm-smi and against their known failures."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive.core import HiveError, Program, Run, block, probe, run
from hive.core.devices.host import with_owners
from hive.core.devices.probe import _reading
from hive.core.devices.probe_output import Section, parse_probe_output
from hive.core.devices.readings import Device, DeviceProcess
from hive.core.domain.nodes import Node
from hive.core.launch.device_visibility import device_variables
from hive_testing import needs
from hive_testing.openssh import USER
from hive_testing.processes import eventually, free_port, is_alive

pytestmark = pytest.mark.integration

MIG = "exporter/linux-x86_64__nvidia-h100-mig__590.48.01.txt"


@pytest.fixture
def captures():
    return needs.shared("data/gpu-tools")


@pytest.fixture
def expected(captures):
    return json.loads((captures / "expected.json").read_text())


@pytest.fixture
def replay(captures, script):
    def install(file, state="load", **where):
        tool = needs.shared("tools/replay-nvidia-smi")
        variables = f"REPLAY_CAPTURE={captures / file} REPLAY_STATE={state}"
        script("nvidia-smi", f'{variables} exec {sys.executable} -IS {tool} "$@"', **where)

    return install


@pytest.fixture
def read(local_machine):
    return lambda **options: probe([local_machine.node], **options)[0]


def leading_number(text):
    return int(text.split()[0]) if text[0].isdigit() else None


def test_every_nvidia_capture_gives_its_expected_values(expected, replay, read):
    cases = [case for case in expected if case["file"].startswith("exporter/")]
    assert len(cases) == 12
    for case in cases:
        replay(case["file"], case["state"])
        reading = read()
        gpus = [
            (
                d.model,
                d.uuid,
                d.memory_total_mib,
                d.memory_used_mib,
                d.utilization_pct,
                len(d.processes),
            )
            for d in reading.devices
            if not d.parent
        ]
        assert reading.error is None
        assert gpus == [
            (
                g["name"],
                g["uuid"],
                *(leading_number(g[k]) for k in ("total", "used", "util")),
                g["procs"],
            )
            for g in case["gpus"]
        ], case


def test_every_rocm_capture_gives_its_expected_values(expected, captures, script, read):
    cases = [case for case in expected if case["note"].startswith("rocm-smi")]
    assert len(cases) == 10
    for case in cases:
        script("rocm-smi", f"echo 'WARNING: [a] card is asleep' >&2; cat {captures / case['file']}")
        devices = read().devices
        actual = [
            (d.model, d.uuid, d.memory_total_mib, d.memory_used_mib, d.utilization_pct)
            for d in devices
        ]
        expected_values = [
            (
                g["name"],
                None if g["uuid"] == "N/A" else g["uuid"],
                int(g["total"]) >> 20,
                int(g["used"]) >> 20,
                int(g["util"]),
            )
            for g in case["gpus"]
        ]
        assert sorted(actual, key=str) == sorted(expected_values, key=str), case
        assert len({device.id for device in devices}) == case["gpu_count"]


def test_mig_slices_follow_their_gpu_with_their_own_memory_and_processes(replay, read):
    replay(MIG)
    reading = read()
    parent, *slices = reading.devices
    assert parent.mig_enabled
    assert {device.parent for device in slices} == {parent.id}
    assert [(d.name, d.memory_total_mib, d.memory_used_mib, len(d.processes)) for d in slices] == [
        ("0:0", 40448, 11091, 3),
        ("0:1", 20096, 17, 0),
        ("0:2", 9984, 9, 0),
        ("0:3", 9984, 9, 0),
    ]
    visible = device_variables(reading, ["0:1"])["CUDA_VISIBLE_DEVICES"]
    assert visible == "MIG-00000001-0000-0000-0000-000000000001"
    with pytest.raises(HiveError, match="split by MIG"):
        device_variables(reading, ["0"])


def nvidia_smi(rows, apps="", before=""):
    """A stand-in that answers `-i N` too. A row of None is a lost GPU."""
    lost = "echo Unable to determine the device handle for GPU0000:0C:00.0: Unknown Error; exit 255"
    lines = [
        row and f"echo '{n}, GPU-{n}, 00000000:0{n}:00.0, {row}'" for n, row in enumerate(rows)
    ]
    item = "".join(f'"-i {n}") {line or lost};; ' for n, line in enumerate(lines))
    everything = "; ".join(lines) if all(rows) else lost
    return f"""{before}
case "$*" in *compute-apps*) printf '{apps}'; exit;; -L|-q) exit;; esac
case "$1 $2" in {item} -i*) echo No devices were found; exit 6;; *) {everything};; esac"""


IDLE = "Tesla T4, 15360, 0, 30, 9.5, 0"


def test_a_lost_gpu_is_reported_alone(script, read):
    script("nvidia-smi", nvidia_smi([IDLE, None, IDLE]))
    reading = read()
    assert reading.error is None
    assert [(d.index, d.uuid, d.processes, bool(d.error)) for d in reading.devices] == [
        (0, "GPU-0", (), False),
        (1, None, None, True),
        (2, "GPU-2", (), False),
    ]
    assert device_variables(reading, ["2"])["CUDA_VISIBLE_DEVICES"] == "GPU-2"
    with pytest.raises(HiveError, match="is broken: Unable to determine"):
        device_variables(reading, ["1"])


def test_placeholders_are_unknown_and_never_zero(script, read):
    reset = "H100, 81559, 0" + ", [GPU requires reset]" * 3
    script("nvidia-smi", nvidia_smi(["NVIDIA GB10, [N/A], [N/A], 40, [Not Supported], 3", reset]))
    unified, broken = read().devices
    assert (unified.memory_total_mib, unified.power_w, unified.error) == (None, None, None)
    assert (broken.utilization_pct, broken.error) == (None, "GPU requires reset")


def test_processes_that_cannot_be_listed_are_unknown(script, read):
    script("nvidia-smi", nvidia_smi([IDLE], before='case "$*" in *apps*) exit 15;; esac'))
    assert read().devices[0].processes is None


def test_a_hung_nvidia_smi_is_reported_and_ended(script, read, tmp_path):
    script("nvidia-smi", f"echo $$ >{tmp_path}/pid; exec sleep 300")
    reading = read(timeout=2)
    assert reading.error == "nvidia-smi did not answer within 2 s."
    assert reading.cpus == os.cpu_count()
    assert not is_alive((tmp_path / "pid").read_text())


def test_a_process_has_its_owner_command_and_run(
    connections, local_machine, script, read, tmp_path
):
    line = "echo $$ >new; mv new pid; exec sleep 300"
    started = block(Run.start(connections, [local_machine.target], Program(line)))
    eventually((tmp_path / "pid").exists)
    pid = int((tmp_path / "pid").read_text())
    with subprocess.Popen(["odd\n\x1e=0 name", "300"], executable="sleep") as odd:
        script(
            "nvidia-smi",
            nvidia_smi([IDLE], f"GPU-0, {pid}, 70\nGPU-0, {odd.pid}, [N/A]\nGPU-0, 99999999, 1"),
        )
        own_process, other, gone = read().devices[0].processes
        odd.kill()
    block(started.stop())
    assert (own_process.user, own_process.run, own_process.command, own_process.memory_mib) == (
        USER,
        started.id,
        "sleep 300",
        70,
    )
    assert own_process.start_ticks <= other.start_ticks
    assert (other.command, other.memory_mib) == ("odd  =0 name 300", None)
    assert gone == DeviceProcess(pid=99999999, memory_mib=1)


def test_a_programs_name_has_nothing_of_its_folder_or_arguments(script, read):
    names = {
        "/home/ann/.venv/bin/python3.12": "python3.12",
        "ray::Worker": "ray::Worker",
        "/home/ann/X files/sleep": "sleep",
        "/home/ann/Merger /sleep": "sleep",
        "train --token secret /data/private": "sleep",
        "/long" * 59 + "/Secret/sleep": "sleep",
    }
    started = [subprocess.Popen([name, "300"], executable="sleep") for name in names]
    try:
        rows = "\n".join(f"GPU-0, {item.pid}, 1" for item in started)
        script("nvidia-smi", nvidia_smi([IDLE], rows))
        actual = read().devices[0].processes
    finally:
        for item in started:
            item.kill()
            item.wait()
    assert [process.program for process in actual] == list(names.values())


def test_root_in_a_container_is_an_unknown_owner():
    gpu = Device(
        id="a", index=0, vendor="nvidia", processes=tuple(DeviceProcess(pid=n) for n in (1, 2, 3))
    )
    (gpu,) = with_owners(
        (gpu,), {"owners": Section("1 5 1 0 root\n2 5 1 1000 ann\n3 5 0 0 root", 0)}
    )
    assert [process.user for process in gpu.processes] == [None, "ann", "root"]


def test_a_run_gets_the_indices_that_its_gpus_have_now(local_machine, script):
    script("nvidia-smi", nvidia_smi([IDLE] * 3))
    target = replace(local_machine.target, devices=("GPU-2", "GPU-1"))
    line = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $PET_NPROC_PER_NODE"
    assert run([target], Program(line), distributed=True)[0].stdout == b"2,1 PCI_BUS_ID 2\n"


def test_amd_processes_are_placed_on_their_cards(captures, script, read):
    pids = "== GPUs Indexed by PID ==\nPID 7 is using 0 DRM device(s)\n"
    pids += f"PID {os.getpid()} is using 2 DRM device(s):\n1 3 \n=="
    cards = captures / "telegraf/mi100_rocm602.json"
    script("rocm-smi", f"[ $1 = --showpidgpus ] && echo '{pids}' || cat {cards}")
    reading = read()
    assert [[p.user for p in device.processes] for device in reading.devices] == [
        [],
        [USER],
        [],
        [USER],
    ]
    variables = device_variables(reading, ["1", "2"])
    assert variables["ROCR_VISIBLE_DEVICES"] == "GPU-04edfb117a17a07d,GPU-d4a9ec48d03d261d"
    assert variables["CUDA_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.parametrize("wrapped", [False, True])
def test_amd_smi_is_read_where_rocm_smi_is_gone(script, read, wrapped):
    answers = {
        "static": {
            "asic": {"market_name": "MI300X", "asic_serial": "0x0AB"},
            "bus": {"bdf": "0:1"},
        },
        "metric": {"usage": "N/A", "mem_usage": {"total_vram": {"value": 196592, "unit": "MB"}}},
        "process": {"process_list": [{"process_info": {"pid": os.getpid()}}]},
    }
    documents = {name: [{"gpu": 0, **answer}] for name, answer in answers.items()}
    cases = (
        f"{n}) echo '{json.dumps({'gpu_data': d} if wrapped else d)}';;"
        for n, d in documents.items()
    )
    script("amd-smi", f"case $1 in {' '.join(cases)} esac")
    (card,) = read().devices
    assert (card.id, card.model, card.memory_total_mib, card.utilization_pct) == (
        "0xab",
        "MI300X",
        196592,
        None,
    )
    assert [process.user for process in card.processes] == [USER]


def test_a_failing_node_does_not_affect_the_readings_of_others(
    hive, config, openssh, replay, script
):
    chatty = openssh(
        'ForceCommand echo "0, Welcome, to, the, lab"; sh -c "$SSH_ORIGINAL_COMMAND"',
        "LogLevel VERBOSE",
    )
    mismatched = openssh()
    replay(MIG, folder=chatty.bin)
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    script("nvidia-smi", f"echo {mismatch}; exit 18", folder=mismatched.bin)
    dead = f'[nodes.dead]\naddress = "127.0.0.1"\nport = {free_port()}\n'
    config.write_text(dead + chatty.config("chatty") + mismatched.config("old"))
    gone, fine, old = hive.json("nodes", "--probe")
    assert chatty.log.read_text().count("Starting session") == 1
    assert (gone["devices"], gone["cpus"]) == ([], None)
    assert "connection refused" in gone["error"]
    assert (old["error"], old["cpus"]) == (f"nvidia-smi failed: {mismatch}", os.cpu_count())
    assert 0 < fine["memory_used_mib"] < fine["memory_total_mib"]
    assert 0 < fine["disk_used_mib"] < fine["disk_total_mib"]
    assert (
        fine["devices"][0].items()
        >= {"index": 0, "simulated": False, "utilization_pct": None}.items()
    )
    assert [process["pid"] for process in fine["devices"][0]["processes"]] == [21180, 21181, 21198]
    table = hive("nodes", "--probe", "-w", "chatty/0:1,dead").stdout
    assert "chatty/0:1" in table
    assert "chatty/0:2" not in table
    assert "unknown" in table


SECTIONS = """host nvidia-gpus nvidia-apps nvidia-list nvidia-details
rocm-gpus rocm-pids amd-static amd-process owners"""
PIECES = [
    "\n",
    "\x1e=0\n",
    "0",
    "²",
    ", ",
    "[N/A]",
    "GPU is lost",
    '{"card0": ',
    '{"gpu": 0}',
    "[",
    "]",
    "}",
    "1, a, b, c, 1, 1, 1, 1, [N/A]\n",
]


@given(st.lists(st.sampled_from([*(f"\x1e{name}\n" for name in SECTIONS.split()), *PIECES])))
def test_any_output_gives_a_reading(pieces):
    reading = _reading(Node(name="n"), parse_probe_output("".join(pieces).encode()), 1)
    assert all(device.id for device in reading.devices)
