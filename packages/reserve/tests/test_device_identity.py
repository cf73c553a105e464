"""No GPU is held twice, or lost from a booking, where UUIDs are shared, missing or change."""

import json
from dataclasses import replace

import pytest

from hive.core import Device, Program, probe
from hive.reserve.client.submit import command_spec
from hive.reserve.domain.rules import Grant
from hive.reserve.service.watcher.recorder import gpu_occupancy

SERIAL = "0x5a1b2c3d4e5f6071"
ZEROS = "GPU-00000000-0000-0000-0000-000000000000"


@pytest.fixture
def rocm_smi(nvidia_smi):
    """A function that gives this machine only these AMD devices, each as (unique id, bus)."""

    def install(*cards):
        document = {
            f"card{n}": {"Unique ID": serial, "PCI Bus": bus}
            for n, (serial, bus) in enumerate(cards)
        }
        nvidia_smi.unlink(missing_ok=True)
        tool = nvidia_smi.with_name("rocm-smi")
        tool.write_text(f"#!/bin/sh\necho 'No KFD PIDs'; echo '{json.dumps(document)}'")
        tool.chmod(0o755)

    return install


def set_gpu_ids(lab, name, *ids, boot=None, **fields):
    lab.add(name, 0)
    devices = (
        Device(id=gpu_id, index=index, vendor="nvidia", processes=(), **fields)
        for index, gpu_id in enumerate(ids)
    )
    lab.change(name, devices=tuple(devices), boot_id=boot or name)


def held(lab, booking):
    return [(hold.gpu.name, hold.gpu.id) for hold in lab.reread(booking).holds]


@pytest.mark.parametrize("buses", [("01:00.0", "01:00.1", "01:00.2"), ("01:00.0", "02:00.0")])
def test_a_booking_of_devices_that_were_stored_as_one_keeps_the_first(lab, rocm_smi, buses):
    set_gpu_ids(lab, "a", *[SERIAL] * len(buses))
    booking = lab.book(1, "4h")
    assert lab.states() == {"a/0": "booked"}
    rocm_smi(*((SERIAL, f"0000:{bus}") for bus in buses))
    (reading,) = probe([replace(lab.readings["a"].node, local=True)])
    lab.change("a", devices=reading.devices)
    others = [lab.place(1, user="bob") for _ in buses[1:]]
    assert others == [f"a/{number}" for number in range(1, len(buses))]
    assert "held by ann" in lab.refusal(1, on="a/0", user="bob").message
    assert held(lab, booking) == [("a/0", reading.devices[0].id)]
    assert lab.reread(booking).end == booking.end


@pytest.mark.parametrize("ids", [("a/0000:01:00.0", SERIAL), (SERIAL, "a/0000:01:00.0")])
def test_bookings_and_grants_follow_a_card_that_gains_or_loses_its_uuid(lab, ids):
    set_gpu_ids(lab, "a", ids[0])
    lab.rule(Grant(name="some", hardware=lab.calendar.nodes.hardware("root", ["a/0"])))
    booking = lab.book(1)
    set_gpu_ids(lab, "a", ids[1])
    assert "held by ann" in lab.refusal(1, user="bob").message
    assert held(lab, booking) == [("a/0", ids[1])]
    assert lab.calendar.rules.get("root").grants[0].hardware.devices == (ids[1],)


def test_a_booking_follows_its_card_while_another_gpu_of_the_node_is_broken(lab):
    set_gpu_ids(lab, "a", "a/0000:01:00.0", "0xb")
    lab.book(1, on="a/0")
    set_gpu_ids(lab, "a", SERIAL, "0xb")
    lab.change_gpu("a", 1, error="GPU requires reset")
    assert "held by ann" in lab.refusal(1, user="bob").message


def test_a_booking_does_not_follow_to_a_card_of_another_size(lab):
    set_gpu_ids(lab, "a", "a/0000:01:00.0", memory_total_mib=65536)
    booking = lab.book(1)
    set_gpu_ids(lab, "a", SERIAL, memory_total_mib=8192)
    lab.calendar.nodes.sync("ann")
    assert held(lab, booking) == [("a/0", "a/0000:01:00.0")]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_bookings_of_one_placeholder_uuid_on_two_nodes_each_stay_on_their_node(lab, order):
    for name in "ab":
        set_gpu_ids(lab, name, ZEROS)
    bookings = {"a": lab.book(1, on="a"), "b": lab.book(1, on="b", after="2h")}
    for name in "ab":
        set_gpu_ids(lab, name, f"{name}/00000000:01:00.0")
    for name in order:
        assert "held by ann" in lab.refusal(1, "4h", on=name, user="bob").message
        assert held(lab, bookings[name]) == [(f"{name}/0", f"{name}/00000000:01:00.0")]


def test_a_card_without_a_uuid_is_booked_under_only_the_first_name_of_its_machine(lab):
    for name, boot in (("a", "one"), ("alias", "one"), ("b", "two")):
        set_gpu_ids(lab, name, f"{name}/0000:01:00.0", boot=boot)
    assert lab.place(1) == "a/0"
    assert "It is a/0 under another name" in lab.refusal(1, on="alias", user="bob").message
    assert lab.place(1, user="bob") == "b/0"


def test_one_uuid_on_two_machines_is_reported_and_blames_nobody(lab):
    for name in "ab":
        set_gpu_ids(lab, name, "GPU-same")
    lab.book(1, on="a")
    assert "same UUID as a/0" in lab.refusal(1, user="bob").message
    lab.start_process("b", 0, user="bob")
    with lab.database.transaction(write=False) as tx:
        assert gpu_occupancy(tx, lab.readings.values(), ()) == {}


def test_a_refusal_names_why_a_gpus_processes_are_unknown(lab):
    set_gpu_ids(lab, "a", "GPU-a")
    lab.change_gpu("a", 0, processes=None, warning="nvidia-smi cannot list its processes: no")
    assert "(nvidia-smi cannot list its processes: no)" in lab.refusal(1).message


def test_a_container_gets_the_variables_that_a_run_would(reserve, rocm_smi, monkeypatch):
    rocm_smi(*((SERIAL, f"0000:01:00.{function}") for function in range(3)))
    reserve("--on local/2 --for 1h")

    def variables():
        flags = reserve.json("env --docker")
        return {flag.removeprefix("--env=") for flag in flags if flag.startswith("--env=")}

    assert variables() == {
        "ROCR_VISIBLE_DEVICES=2",
        "HIP_VISIBLE_DEVICES=0",
        "CUDA_VISIBLE_DEVICES=0",
    }
    monkeypatch.setenv("HIVE_RUN__DEVICE_VARIABLES", "HIP_VISIBLE_DEVICES")
    assert variables() == {"HIP_VISIBLE_DEVICES=2"}


def test_a_job_takes_along_its_submitters_choice_of_variables(hive_home):
    assert command_spec(Program("true")).env == {}
    (hive_home / "hive.toml").write_text('[run]\ndevice_variables = ["HIP_VISIBLE_DEVICES"]')
    assert command_spec(Program("true")).env == {
        "HIVE_RUN__DEVICE_VARIABLES": "HIP_VISIBLE_DEVICES"
    }


def test_a_devices_warning_is_in_the_json(connection_mode, reserve, nvidia_smi):
    fault = "infoROM is corrupted"
    warning_script = f'case "$*" in *--query-gpu=*) echo "WARNING: {fault}"; exit 14 ;; esac\n'
    nvidia_smi.write_text(nvidia_smi.read_text() + warning_script)
    devices = reserve.json()["devices"]
    assert [(device["state"], device["warning"]) for device in devices] == [("free", fault)] * 2
