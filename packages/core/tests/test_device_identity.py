"""Each device of a node has its own id and name, and a run is shown exactly its devices."""

import json
import os
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hive.core import (
    HiveError,
    InputError,
    NamedRun,
    Node,
    Program,
    block,
    device_variables,
    probe,
    run,
)
from hive.core.devices.probe import _reading
from hive.core.devices.probe_output import parse_probe_output
from hive.core.remote import shell
from hive_testing.processes import eventually

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
SERIAL = "0x5a1b2c3d4e5f6071"
UUID = "GPU-5206045b-1111-2222-3333-444444444444"
ZEROS = "GPU-00000000-0000-0000-0000-000000000000"
NO_PIDS = "No KFD PIDs currently running"


def rocm_json(*cards):
    """Each card is its unique id, its bus address and perhaps more fields."""
    return json.dumps(
        {
            f"card{index}": {"Unique ID": serial, "PCI Bus": bus, **(more[0] if more else {})}
            for index, (serial, bus, *more) in enumerate(cards)
        }
    )


def nvidia_rows(*uuids, utilization=0):
    return "\n".join(
        f"{index}, {uuid}, 00000000:0{index + 1}:00.0, A100, 40960, 3, 30, 50.1, {utilization}"
        for index, uuid in enumerate(uuids)
    )


def reading_of(**sections):
    text = "".join(
        f"\x1e{name.replace('_', '-')}\n{body}\n\x1e=0\n" for name, body in sections.items()
    )
    return _reading(Node(name="n"), parse_probe_output(text.encode()), 1)


def shown(reading, *references, **options):
    variables = device_variables(reading, references, **options)
    return {name: variables[name] for name in (ROCR, HIP, CUDA) if variables[name] is not None}


@pytest.fixture
def read(local_machine):
    return lambda: probe([local_machine.node])[0]


@pytest.fixture
def partitions(script):
    cards = rocm_json(*((SERIAL, f"0000:01:00.{function}") for function in range(3)))
    script("rocm-smi", f"[ $1 = --showpidgpus ] && echo {NO_PIDS} || echo '{cards}'")


def test_partitions_that_share_an_id_are_separate_and_the_first_keeps_it(partitions, read):
    reading = read()
    assert [device.id for device in reading.devices] == [SERIAL, f"{SERIAL}.1", f"{SERIAL}.2"]
    assert shown(reading, SERIAL) == {ROCR: "0", HIP: "0", CUDA: "0"}
    assert shown(reading, "2", f"{SERIAL}.1") == {ROCR: "2,1", HIP: "0,1", CUDA: "0,1"}


def test_a_partition_keeps_its_id_when_another_is_not_listed():
    reading = reading_of(rocm_gpus=rocm_json((SERIAL, "0000:01:00.1"), (SERIAL, "0000:01:00.2")))
    assert [device.id for device in reading.devices] == [f"{SERIAL}.1", f"{SERIAL}.2"]


def test_the_memory_of_a_busy_partition_is_not_charged_to_its_idle_siblings():
    used = {"VRAM Total Used Memory (B)": str(2**35)}
    reading = reading_of(
        rocm_gpus=rocm_json((SERIAL, "0000:01:00.0", used), (SERIAL, "0000:01:00.1", used)),
        rocm_pids="PID 7 is using 1 DRM device(s):\n1 ",
    )
    assert [device.memory_used_mib for device in reading.devices] == [None, 2**15]


def test_a_process_on_many_partitions_is_found_on_the_wrapped_lines_too():
    cards = [(hex(0x10 + n // 8), f"0000:0{n // 8}:00.{n % 8}") for n in range(24)]
    listing = "PID 7 is using 3 DRM device(s):\n0 1 \n23 \nPID 8 is using 1 DRM device(s):\n2 \n=="
    reading = reading_of(rocm_gpus=rocm_json(*cards), rocm_pids=listing)
    pids = {d.index: [p.pid for p in d.processes] for d in reading.devices if d.processes}
    assert pids == {0: [7], 1: [7], 2: [8], 23: [7]}


def test_a_devices_index_is_never_taken_for_the_number_of_a_kernel_node():
    cards = rocm_json(*(("N/A", "N/A") for _ in range(3)))
    complete = reading_of(rocm_gpus=cards, kfd="2 0 256\n3 0 512\n4 0 768")
    assert [device.runtime_index for device in complete.devices] == [0, 1, 2]
    partial = reading_of(rocm_gpus=cards, kfd="2 0 256")
    assert [device.runtime_index for device in partial.devices] == [None] * 3


def visible_to_hip(variables, serials):
    """Return which of the runtime's devices a HIP program gets, by the rules of ROCr and HIP."""
    visible = list(range(len(serials)))
    if ROCR in variables:
        visible = []
        for token in variables[ROCR].split(","):
            matches = [n for n, s in enumerate(serials) if token in (str(n), f"GPU-{s:016x}")]
            if len(matches) != 1:
                break
            visible += matches
    ordinals = variables.get(HIP) or variables.get(CUDA)
    return [visible[int(ordinal)] for ordinal in ordinals.split(",")] if ordinals else visible


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    cards=st.lists(
        st.tuples(st.sampled_from([0, 0xA, 0xB, 0xC]), st.integers(1, 3)), min_size=1, max_size=4
    ),
    dialect=st.sampled_from(["node ids", "one address", "only the first has an id"]),
    names=st.sets(st.sampled_from([CUDA, HIP, ROCR]), min_size=1),
    data=st.data(),
)
def test_a_hip_program_gets_exactly_its_devices(cards, dialect, names, data):
    listed = [(bus, part) for bus, (_, parts) in enumerate(cards) for part in range(parts)]
    buses = data.draw(st.permutations(range(len(cards))))
    in_runtime = sorted(listed, key=lambda device: (buses.index(device[0]), device[1]))
    nodes = {device: place + 2 for place, device in enumerate(in_runtime)}
    rows = [
        (
            "N/A" if part and dialect == "only the first has an id" else hex(cards[bus][0]),
            f"0000:{0xA0 + bus:02X}:00.{0 if dialect == 'one address' else part}",
            {"Node ID": str(nodes[bus, part])} if dialect == "node ids" else {},
        )
        for bus, part in listed
    ]
    kfd = "\n".join(f"{n} 0 {0xA0 + bus << 8 | part}" for (bus, part), n in nodes.items())
    reading = reading_of(rocm_gpus=rocm_json(*rows), kfd="" if dialect == "node ids" else kfd)
    assert len({device.id for device in reading.devices}) == len(listed)
    selected = data.draw(st.lists(st.sampled_from(range(len(listed))), min_size=1, unique=True))
    variables = shown(reading, *(reading.devices[index].id for index in selected), names=names)
    assert variables.keys() == names
    serials = [cards[bus][0] for bus, _ in in_runtime]
    assert [in_runtime[n] for n in visible_to_hip(variables, serials)] == [
        listed[index] for index in selected
    ]


def test_the_runtimes_order_comes_from_the_kernel_and_skips_what_cannot_be_opened(script, tmp_path):
    properties = {0: (0, 0), 2: (0xC1, 129), 9: (0x41, 130), 10: (0x05, 128)}
    for node, (bus, render) in properties.items():
        folder = tmp_path / "kfd/kfd/topology/nodes" / str(node)
        folder.mkdir(parents=True)
        lines = f"simd_count 4\nlocation_id {bus << 8}\ndomain 0\ndrm_render_minor {render}\n"
        (folder / "properties").write_text(lines)
    (tmp_path / "renderD128").touch()
    (tmp_path / "renderD129").touch()
    cards = rocm_json(*(("N/A", f"0000:{bus}:00.0") for bus in ("05", "41", "C1")))
    script("rocm-smi", f"echo '{cards}'")
    text = shell.script("hive.core.devices", "probe.sh")
    text = text.replace("/sys/class", str(tmp_path)).replace("/dev/dri", str(tmp_path))
    output = subprocess.run(["sh"], input=text.encode(), capture_output=True, check=True).stdout
    reading = _reading(Node(name="n"), parse_probe_output(output), 1)
    assert shown(reading, "0", "2")[ROCR] == "1,0"
    with pytest.raises(HiveError, match="ROCm cannot open n/1"):
        shown(reading, "1")


@pytest.mark.parametrize(
    "uuids", [(UUID, UUID), (ZEROS, "[N/A]"), (ZEROS.replace("0", "f"), ZEROS.replace("0", "?"))]
)
def test_gpus_without_a_uuid_of_their_own_are_known_by_their_address(uuids):
    reading = reading_of(nvidia_gpus=nvidia_rows(*uuids))
    assert [d.id for d in reading.devices] == ["n/00000000:01:00.0", "n/00000000:02:00.0"]
    assert shown(reading, "n/00000000:02:00.0") == {CUDA: "1"}


def test_gpus_that_share_a_uuid_have_only_their_own_processes(script, read):
    script(
        "nvidia-smi",
        f"""case "$*" in
        "-i 0"*apps*) ;;
        *apps*) echo '{UUID}, {os.getpid()}, 70' ;;
        *) echo '{nvidia_rows(UUID, UUID)}' ;;
        esac""",
    )
    assert [len(device.processes) for device in read().devices] == [0, 1]


def test_slices_of_gpus_that_share_a_uuid_are_separate_and_are_not_guessed_at():
    listing = "\n".join(f"GPU {n}: A100\n  MIG 1g.5gb Device 0: (UUID: MIG-1)" for n in (0, 1))
    rows = nvidia_rows(UUID, UUID, utilization="[N/A]")
    reading = reading_of(nvidia_gpus=rows, nvidia_list=listing)
    first, first_slice, second, second_slice = reading.devices
    assert len({device.id for device in reading.devices}) == 4
    assert (first_slice.parent, second_slice.parent) == (first.id, second.id)
    with pytest.raises(HiveError, match="no UUID of its own"):
        shown(reading, "1:0")


def test_on_a_node_with_both_vendors_each_device_has_its_own_name_and_hides_the_rest():
    reading = reading_of(
        nvidia_gpus=nvidia_rows(UUID), rocm_gpus=rocm_json(("0xa", "0000:05:00.0"))
    )
    assert [(d.name, d.vendor) for d in reading.devices] == [("0", "nvidia"), ("1", "amd")]
    assert shown(reading, "0") == {CUDA: "0", HIP: "", ROCR: "-1"}
    assert shown(reading, "1") == {CUDA: "", HIP: "0", ROCR: "GPU-000000000000000a"}
    assert shown(reading, "0", "1") == {CUDA: "0", HIP: "0", ROCR: "GPU-000000000000000a"}
    assert shown(reading, "1", names=[CUDA]) == {CUDA: "", HIP: "0"}


def test_a_run_without_gpus_sets_the_variable_without_which_ray_refuses_to_start():
    reading = reading_of(rocm_gpus=rocm_json(("0xa", "0000:05:00.0")))
    assert shown(reading) == {CUDA: "", HIP: "", ROCR: "-1"}


@pytest.fixture
def variables_of_run(partitions, local_machine, monkeypatch):
    """Runs on partitions 1 and 2, on a node whose environment and setup select other devices."""
    names = (ROCR, HIP, CUDA, "GPU_DEVICE_ORDINAL")
    for name in names:
        monkeypatch.setenv(name, "7")
    line = "echo " + " ".join(f"${{{name}-unset}}" for name in names)

    def variables_of_run(**env):
        program = Program(line, env=env, setup=f"export {ROCR}=5 {HIP}=5")
        target = replace(local_machine.target, devices=("1", "2"))
        return run([target], program)[0].stdout.decode().strip()

    return variables_of_run


def test_inherited_device_variables_are_overridden(variables_of_run):
    assert variables_of_run() == "1,2 0,1 0,1 unset"


def test_the_config_and_a_programs_own_variable_choose_the_variables(variables_of_run, config):
    config.write_text(f'[run]\ndevice_variables = ["{HIP}"]')
    assert variables_of_run() == "unset 1,2 unset unset"
    assert variables_of_run(HIVE_RUN__DEVICE_VARIABLES=f"{ROCR},{CUDA}") == "1,2 unset 0,1 unset"


@pytest.mark.parametrize("value", ["[]", '["HIP"]', '""', "true"])
def test_a_choice_of_variables_that_would_hide_nothing_is_refused(variables_of_run, config, value):
    config.write_text(f"[run]\ndevice_variables = {value}")
    with pytest.raises(InputError, match=r"run\.device_variables"):
        variables_of_run()


def test_a_named_run_takes_its_choice_of_variables_from_its_program(
    partitions, local_machine, connections, tmp_path
):
    line = f"echo ${{{ROCR}-unset}} ${HIP} >new; mv new seen"
    program = Program(line, env={"HIVE_RUN__DEVICE_VARIABLES": HIP})
    named = NamedRun(connections, "0123456789", [replace(local_machine.target, devices=("2",))])
    block(named.start(program, timeout=timedelta(minutes=1), grace=timedelta(seconds=1)))
    eventually((tmp_path / "seen").exists)
    assert (tmp_path / "seen").read_text() == "unset 2\n"
