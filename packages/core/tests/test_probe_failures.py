"""What a vendor's tool answered is kept when it exits with a failure, and the cause is named."""

import json
import os

import pytest

from hive.core import device_variables, probe

INFOROM = "WARNING: infoROM is corrupted at gpu 0000:02:00.0"
ROWS = [f"{n}, GPU-{n + 1}, 00000000:0{n + 1}:00.0, A100, 40960, 3, 30, 50.1, 0" for n in range(3)]
LOST = "Unable to determine the device handle for GPU0000:02:00.0: Unknown Error"


@pytest.fixture
def read(local_machine):
    return lambda: probe([local_machine.node])[0]


@pytest.fixture
def nvidia_smi(script):
    """Installs a tool with two GPUs and a process on the first, and the ends of its answers."""

    def install(after_gpus, after_apps):
        script(
            "nvidia-smi",
            f"""case "$*" in
            *apps*) echo 'GPU-1, {os.getpid()}, 70'; {after_apps} ;;
            *) echo '{ROWS[0]}'; echo '{ROWS[1]}'; {after_gpus} ;;
            esac""",
        )

    return install


def process_counts(reading):
    return [None if d.processes is None else len(d.processes) for d in reading.devices]


def test_a_corrupted_inforom_leaves_the_gpus_usable_and_is_named(nvidia_smi, read, hive):
    nvidia_smi(*[f"echo '{INFOROM}'; exit 14"] * 2)
    reading, cause = read(), INFOROM.removeprefix("WARNING: ")
    assert (reading.error, process_counts(reading)) == (None, [1, 0])
    assert [device.warning for device in reading.devices] == [None, cause]
    assert cause in hive("nodes", "--probe").stderr
    assert f"GPU 1: {cause}" in hive("doctor").stdout


def test_a_status_without_a_message_is_explained(nvidia_smi, read):
    nvidia_smi("exit 14", "exit 14")
    assert {device.warning for device in read().devices} == {"a GPU's infoROM is corrupted"}


def test_a_possibly_truncated_gpu_list_is_kept_and_marked_as_incomplete(nvidia_smi, read):
    nvidia_smi("echo Unknown Error; exit 255", "true")
    reading = read()
    assert (reading.error, process_counts(reading)) == ("nvidia-smi failed: Unknown Error", [1, 0])
    assert device_variables(reading, ["1"])["CUDA_VISIBLE_DEVICES"] == "GPU-2"


def test_a_failed_list_of_processes_shows_what_is_busy_and_nothing_as_free(nvidia_smi, read):
    nvidia_smi("true", "exit 15")
    reading = read()
    assert process_counts(reading) == [1, None]
    assert reading.devices[1].warning.endswith("its processes: a GPU has fallen off the bus")


def test_a_corrupted_inforom_does_not_hide_the_gpus_beside_a_lost_one(script, read):
    script(
        "nvidia-smi",
        f"""case "$*" in
        *apps*) ;;
        "-i 0 "*) echo '{ROWS[0]}' ;;
        "-i 2 "*) echo '{ROWS[2]}' ;;
        "-i 3 "*) echo No devices were found; exit 6 ;;
        *) echo {LOST}; exit 255 ;;
        esac; exit 14""",
    )
    assert process_counts(read()) == [0, None, 0]


def test_every_gpu_of_a_large_node_is_read_beside_a_lost_one(script, read):
    script(
        "nvidia-smi",
        f"""case "$*" in
        *apps*) ;;
        "-i 0 "* | --*) echo {LOST}; exit 255 ;;
        "-i 24 "*) echo No devices were found; exit 6 ;;
        *) echo "$2, GPU-$2, 00000000:$2:00.0, T4, 15360, 0, 30, 9.5, 0" ;;
        esac""",
    )
    assert process_counts(read()) == [None, *[0] * 23]


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        ("rocm-smi", {"card0": {"Unique ID": "0xa"}}),
        ("amd-smi", [{"gpu": 0, "asic": {"asic_serial": "0xa"}, "process_list": []}]),
    ],
)
def test_an_amd_tool_that_answers_and_fails_still_gives_its_processes(script, read, tool, answer):
    script(
        tool,
        f"""[ $1 = --showpidgpus ] && echo No KFD PIDs currently running && exit 2
        echo '{json.dumps(answer, indent=4)}'; echo 'ERROR: GPU[0] : no power sensor'; exit 2""",
    )
    (card,) = read().devices
    assert card.processes == ()
    assert card.warning == f"{tool} reported a failure: ERROR: GPU[0] : no power sensor"


def test_a_card_is_not_free_where_rocm_smi_cannot_get_the_processes(script, read):
    unable = "Unable to get list of KFD PIDs. A kernel update may be needed"
    script(
        "rocm-smi",
        f"""[ $1 != --showpidgpus ] && echo '{{"card0": {{}}}}' && exit
        echo '== GPUs Indexed by PID =='; echo {unable}""",
    )
    (card,) = read().devices
    assert (card.processes, card.warning) == (None, f"rocm-smi cannot list its processes: {unable}")
