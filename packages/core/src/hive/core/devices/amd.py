"""Parses the output of rocm-smi or, on a node without it, amd-smi."""

import re
from dataclasses import replace
from typing import Any

from hive.core.devices.amd_topology import with_partitions, with_runtime_indices
from hive.core.devices.identity import with_unique_ids
from hive.core.devices.probe_output import ProbeOutput, Section, VendorResult, integer, number, text
from hive.core.devices.readings import Device, DeviceProcess

_MIB = 1024**2
# A long list of cards goes on over several lines.
_PID_AND_CARDS = re.compile(r"(?m)^PID (\d+) is using [1-9]\d* DRM device\(s\):([\d\s]*)$")
_NO_CARDS = re.compile(r"(?i)no AMD GPUs|amdgpu not found")


def read_amd(sections: ProbeOutput, node_id: str) -> VendorResult:
    """Return the AMD devices in a probe's output, or the reason why the tool failed."""
    if first := sections.get("rocm-gpus"):
        tool, listing, cards = "rocm-smi", sections.get("rocm-pids"), _rocm_cards(first)
        devices = [_rocm_card(index, values, listing) for index, values in cards.items()]
        nodes = {index: integer(values.get("Node ID")) for index, values in cards.items()}
    elif first := sections.get("amd-static"):
        tool, listing = "amd-smi", sections.get("amd-process")
        devices, nodes = _from_amd_smi(sections), {}
    else:
        return VendorResult()
    failed = first.status or (first.text.strip() and first.json() is None)
    if not devices and failed and not _NO_CARDS.search(first.text):
        return VendorResult(error=f"{tool} failed: {first.error_text}")
    devices = [_with_warning(device, tool, first, listing) for device in devices]
    devices = with_partitions(sorted(devices, key=lambda device: device.index))
    kfd_nodes = {index: node for index, node in nodes.items() if node is not None}
    devices = with_runtime_indices(devices, kfd_nodes, sections.get("kfd"))
    return VendorResult(tuple(with_unique_ids(devices, node_id)))


def _with_warning(device: Device, tool: str, gpus: Section, listing: Section | None) -> Device:
    if device.processes is None and listing and listing.status is not None:
        cause = listing.remark or (gpus.error_text if gpus.status else listing.error_text)
        return replace(device, warning=f"{tool} cannot list its processes: {cause}")
    if gpus.status:
        return replace(device, warning=f"{tool} reported a failure: {gpus.error_text}")
    return device


def _card(index: int, uuid: object, bus_id: object, **fields: Any) -> Device:
    unique = None if re.fullmatch(r"(0x)?0*", str(uuid)) else text(uuid)
    return Device(
        id=f"0x{unique.lower().removeprefix('0x').lstrip('0')}" if unique else "",
        index=index,
        vendor="amd",
        uuid=unique,
        bus_id=text(bus_id),
        **fields,
    )


def _rocm_cards(gpus: Section) -> dict[int, dict[str, Any]]:
    document = gpus.json()
    return {
        int(name[4:]): values
        for name, values in (document.items() if isinstance(document, dict) else ())
        if re.fullmatch(r"card[0-9]+", name) and isinstance(values, dict)
    }


def _rocm_card(index: int, values: dict[str, Any], pids: Section | None) -> Device:
    known = {key.lower(): value for key, value in values.items() if text(value)}

    def first(*keys: str) -> object:
        return next((known[key] for key in keys if key in known), None)

    power = first("average graphics package power (w)", "current socket graphics package power (w)")
    return _card(
        index,
        first("unique id"),
        first("pci bus"),
        model=text(first("card series", "device name")),
        memory_total_mib=integer(first("vram total memory (b)"), per=_MIB),
        memory_used_mib=integer(first("vram total used memory (b)"), per=_MIB),
        utilization_pct=integer(first("gpu use (%)")),
        temperature_c=number(
            first(*(f"temperature (sensor {s}) (c)" for s in ("edge", "junction")))
        ),
        power_w=number(power),
        processes=_rocm_processes(index, pids),
    )


def _rocm_processes(index: int, pids: Section | None) -> tuple[DeviceProcess, ...] | None:
    """Return a card's processes, or None if they are unknown.

    An incomplete list can show that a card is busy, but never that it is free.
    """
    if not pids or pids.status is None:
        return None
    matches = _PID_AND_CARDS.findall(pids.text)
    processes = tuple(
        DeviceProcess(pid=int(pid)) for pid, cards in matches if str(index) in cards.split()
    )
    if processes or "No KFD PIDs" in pids.text:
        return processes
    # rocm-smi also gives this message for one process that has exited meanwhile.
    is_unable = "Unable to get list" in pids.text and "is using" not in pids.text
    has_list = pids.status == 0 and re.search("by PID|is using", pids.text)
    return () if has_list and not is_unable else None


def _from_amd_smi(sections: ProbeOutput) -> list[Device]:
    static, metrics, processes = (
        _by_gpu(sections.get(f"amd-{name}")) for name in ("static", "metric", "process")
    )
    return [
        _card(
            index,
            _nested(facts, "asic", "asic_serial"),
            _nested(facts, "bus", "bdf"),
            model=text(_nested(facts, "asic", "market_name")),
            processes=_amd_processes(_nested(processes.get(index), "process_list")),
            **_amd_metrics(metrics.get(index)),
        )
        for index, facts in static.items()
    ]


def _by_gpu(section: Section | None) -> dict[int, Any]:
    document = section.json() if section else None
    entries = _nested(document, "gpu_data") or document  # amd-smi 26 wraps the list.
    entries = entries if isinstance(entries, list) else []
    return {entry["gpu"]: entry for entry in entries if isinstance(_nested(entry, "gpu"), int)}


def _nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _amd_metrics(metrics: object) -> dict[str, float | None]:
    sensors = (
        number(_nested(metrics, "temperature", name, "value")) for name in ("edge", "hotspot")
    )
    return {
        "memory_total_mib": integer(_nested(metrics, "mem_usage", "total_vram", "value")),
        "memory_used_mib": integer(_nested(metrics, "mem_usage", "used_vram", "value")),
        "utilization_pct": integer(_nested(metrics, "usage", "gfx_activity", "value")),
        "temperature_c": next((value for value in sensors if value is not None), None),
        "power_w": number(_nested(metrics, "power", "socket_power", "value")),
    }


def _amd_processes(entries: object) -> tuple[DeviceProcess, ...] | None:
    if not isinstance(entries, list):
        return None
    infos = [_nested(entry, "process_info") for entry in entries]
    infos = [info for info in infos if info != "No running processes detected"]
    if not all(isinstance(_nested(info, "pid"), int) for info in infos):
        return None
    return tuple(
        DeviceProcess(
            pid=info["pid"],
            memory_mib=integer(_nested(info, "memory_usage", "vram_mem", "value"), per=_MIB),
        )
        for info in infos
    )
