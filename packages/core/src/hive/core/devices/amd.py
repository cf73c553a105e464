"""Reads rocm-smi or, on a node without it, amd-smi."""

import re
from typing import Any

from hive.core.devices.readings import Device, DeviceProcess
from hive.core.devices.transcript import Findings, Section, Transcript, number, text, whole

_MIB = 1024**2
_PID_AND_CARDS = re.compile(
    r"^PID (\d+) is using [1-9]\d* DRM device\(s\):\s*([\d ]*)$", re.MULTILINE
)
_NO_CARDS = re.compile(r"(?i)no AMD GPUs|amdgpu not found")


def read_amd(transcript: Transcript, node_id: str) -> Findings:
    if first := transcript.get("rocm-gpus"):
        tool, devices = "rocm-smi", _from_rocm_smi(first, transcript.get("rocm-pids"), node_id)
    elif first := transcript.get("amd-static"):
        tool, devices = "amd-smi", _from_amd_smi(transcript, node_id)
    else:
        return Findings()
    failed = first.status or (first.text.strip() and first.json() is None)
    if not devices and failed and not _NO_CARDS.search(first.text):
        return Findings(error=f"{tool} failed: {first.complaint}")
    return Findings(tuple(sorted(devices, key=lambda device: device.index)))


def _card(index: int, uuid: object, bus_id: object, node_id: str, **fields: Any) -> Device:
    unique = None if re.fullmatch(r"(0x)?0*", str(uuid)) else text(uuid)
    bus = text(bus_id)
    identity = f"0x{unique.lower().removeprefix('0x').lstrip('0')}" if unique else None
    return Device(
        id=identity or f"{node_id}/{bus or index}",
        index=index,
        vendor="amd",
        uuid=unique,
        bus_id=bus,
        **fields,
    )


def _from_rocm_smi(gpus: Section, pids: Section | None, node_id: str) -> list[Device]:
    document = gpus.json()
    return [
        _rocm_card(int(name[4:]), values, pids, node_id)
        for name, values in (document.items() if isinstance(document, dict) else ())
        if re.fullmatch(r"card[0-9]+", name) and isinstance(values, dict)
    ]


def _rocm_card(index: int, values: dict[str, Any], pids: Section | None, node_id: str) -> Device:
    known = {key.lower(): value for key, value in values.items() if text(value)}

    def first(*keys: str) -> object:
        return next((known[key] for key in keys if key in known), None)

    power = first("average graphics package power (w)", "current socket graphics package power (w)")
    return _card(
        index,
        first("unique id"),
        first("pci bus"),
        node_id,
        model=text(first("card series", "device name")),
        memory_total_mib=whole(first("vram total memory (b)"), per=_MIB),
        memory_used_mib=whole(first("vram total used memory (b)"), per=_MIB),
        utilization_pct=whole(first("gpu use (%)")),
        temperature_c=number(
            first(*(f"temperature (sensor {s}) (c)" for s in ("edge", "junction")))
        ),
        power_w=number(power),
        processes=_rocm_processes(index, pids),
    )


def _rocm_processes(index: int, pids: Section | None) -> tuple[DeviceProcess, ...] | None:
    if not pids or pids.status != 0 or not re.search("by PID|No KFD PIDs|is using", pids.text):
        return None
    found = _PID_AND_CARDS.findall(pids.text)
    return tuple(DeviceProcess(pid=int(pid)) for pid, cards in found if str(index) in cards.split())


def _from_amd_smi(transcript: Transcript, node_id: str) -> list[Device]:
    static, metrics, processes = (
        _by_gpu(transcript.get(f"amd-{name}")) for name in ("static", "metric", "process")
    )
    return [
        _card(
            index,
            _at(facts, "asic", "asic_serial"),
            _at(facts, "bus", "bdf"),
            node_id,
            model=text(_at(facts, "asic", "market_name")),
            processes=_amd_processes(_at(processes.get(index), "process_list")),
            **_amd_metrics(metrics.get(index)),
        )
        for index, facts in static.items()
    ]


def _by_gpu(section: Section | None) -> dict[int, Any]:
    document = section.json() if section else None
    entries = _at(document, "gpu_data") or document  # amd-smi 26 wraps the list.
    entries = entries if isinstance(entries, list) else []
    return {entry["gpu"]: entry for entry in entries if isinstance(_at(entry, "gpu"), int)}


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _amd_metrics(metrics: object) -> dict[str, float | None]:
    sensors = (number(_at(metrics, "temperature", name, "value")) for name in ("edge", "hotspot"))
    return {
        "memory_total_mib": whole(_at(metrics, "mem_usage", "total_vram", "value")),
        "memory_used_mib": whole(_at(metrics, "mem_usage", "used_vram", "value")),
        "utilization_pct": whole(_at(metrics, "usage", "gfx_activity", "value")),
        "temperature_c": next((value for value in sensors if value is not None), None),
        "power_w": number(_at(metrics, "power", "socket_power", "value")),
    }


def _amd_processes(entries: object) -> tuple[DeviceProcess, ...] | None:
    if not isinstance(entries, list):
        return None
    infos = [_at(entry, "process_info") for entry in entries]
    infos = [info for info in infos if info != "No running processes detected"]
    if not all(isinstance(_at(info, "pid"), int) for info in infos):
        return None
    return tuple(
        DeviceProcess(
            pid=info["pid"],
            memory_mib=whole(_at(info, "memory_usage", "vram_mem", "value"), per=_MIB),
        )
        for info in infos
    )
