"""Parses the output of nvidia-smi: CSV for GPUs and processes, and `-L` and `-q` for MIG."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hive.core.devices.identity import with_unique_ids
from hive.core.devices.probe_output import ProbeOutput, Section, VendorResult, integer, number, text
from hive.core.devices.readings import Device, DeviceProcess

_LOST = re.compile(r"Unable to determine the device handle|GPU is lost")
_FAULTS = ("GPU requires reset", "GPU is lost")
_LISTED_GPU = re.compile(r"GPU (\d+): .*")
_LISTED_SLICE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)")
_BUS_ID = re.compile(r"(?i)[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_CORRUPT_INFOROM = 14
_COMPLETE = (0, _CORRUPT_INFOROM)
"""The exit statuses that come with a complete answer. A corrupt infoROM affects no reading."""
_STATUS_CAUSES = {
    4: "this user may not access a GPU",
    8: "a GPU's power cables are not attached properly",
    9: "the driver is not loaded",
    10: "a GPU has a problem with interrupts",
    12: "the NVML library cannot be loaded",
    _CORRUPT_INFOROM: "a GPU's infoROM is corrupted",
    15: "a GPU has fallen off the bus",
}


def read_nvidia(sections: ProbeOutput, node_id: str) -> VendorResult:
    """Return the NVIDIA GPUs and MIG slices in a probe's output, and any failure of the tool."""
    query = sections.get("nvidia-gpus")
    if not query or "No devices were found" in query.text:
        return VendorResult()
    if _LOST.search(query.text):
        gpus, is_complete = _gpus_queried_singly(sections), True
    else:
        gpus, is_complete = _gpus(query, sections), query.status in (*_COMPLETE, None)
    has_failed = not is_complete or (not gpus and (query.status or query.text.strip()))
    identified = with_unique_ids(gpus, node_id)
    return VendorResult(
        tuple(device for gpu in identified for device in _with_slices(gpu, sections)),
        error=f"nvidia-smi failed: {_cause(query)}" if has_failed else None,
    )


def _cause(section: Section) -> str:
    return section.remark or _STATUS_CAUSES.get(section.status or 0) or section.error_text


def _gpus_queried_singly(sections: ProbeOutput) -> list[Device]:
    gpus: dict[int, Device] = {}
    index = 0
    while section := sections.get(f"nvidia-gpus {index}"):
        parsed = (
            [_lost_gpu(section, index)] if _LOST.search(section.text) else _gpus(section, sections)
        )
        gpus |= {gpu.index: gpu for gpu in parsed}
        index += 1
    return list(gpus.values())


def _lost_gpu(section: Section, index: int) -> Device:
    bus = _BUS_ID.search(section.text)
    bus_id = f"0000{bus[0].upper()}" if bus else None
    return Device(id="", index=index, vendor="nvidia", bus_id=bus_id, error=section.error_text)


def _rows(section: Section) -> Iterator[list[str]]:
    return ([cell.strip() for cell in line.split(",")] for line in section.text.splitlines())


def _gpus(section: Section, sections: ProbeOutput) -> list[Device]:
    rows = (row for row in _rows(section) if len(row) >= 9 and row[0].isdecimal())
    return [_gpu(row, section, sections) for row in rows]


def _gpu(row: list[str], section: Section, sections: ProbeOutput) -> Device:
    index, uuid, bus_id, *name, total, used, temperature, power, utilization = row
    fault = next((fault for fault in _FAULTS if f"[{fault}]" in row), None)
    apps = sections.get(f"nvidia-apps {index}") or sections.get("nvidia-apps")
    return Device(
        id=text(uuid) or "",
        index=int(index),
        vendor="nvidia",
        uuid=text(uuid),
        model=text(", ".join(name)),
        bus_id=text(bus_id),
        memory_total_mib=integer(total),
        memory_used_mib=integer(used),
        utilization_pct=integer(utilization),
        temperature_c=number(temperature),
        power_w=number(power),
        processes=_processes(uuid, apps),
        error=fault or ("Unknown Error" if "[Unknown Error]" in (uuid, total, used) else None),
        warning=_warning(bus_id, section, apps),
    )


def _warning(bus_id: str, gpus: Section, apps: Section | None) -> str | None:
    """Return what nvidia-smi complained of, unless it named only other GPUs."""
    if apps and apps.status not in (*_COMPLETE, None):
        return f"nvidia-smi cannot list its processes: {_cause(apps)}"
    warnings = re.findall(r"(?m)^WARNING: (.{1,200})", gpus.text)
    if not warnings and gpus.status == _CORRUPT_INFOROM:
        return _cause(gpus)
    for warning in warnings:
        bus_match = _BUS_ID.search(warning)
        if not bus_match or bus_id.lower().endswith(bus_match[0].lower()):
            return str(warning).strip()
    return None


def _processes(uuid: str, apps: Section | None) -> tuple[DeviceProcess, ...] | None:
    """Return a GPU's processes, or None if they are unknown.

    An incomplete list can show that a GPU is busy, but never that it is free.
    """
    rows = [row for row in _rows(apps) if len(row) == 3 and row[0] == uuid] if apps else []
    if not apps or apps.status is None or not (rows or apps.status in _COMPLETE):
        return None
    if not all(pid.isdecimal() for _, pid, _ in rows):
        return None
    return tuple(DeviceProcess(pid=int(pid), memory_mib=integer(used)) for _, pid, used in rows)


@dataclass
class _ReportNode:
    """A line of `nvidia-smi -q`, with the lines indented below it."""

    key: str = ""
    value: str = ""
    children: list["_ReportNode"] = field(default_factory=list)

    def __getitem__(self, suffix: str) -> "_ReportNode":
        # Drivers add words in front: "FB Memory Usage" became "Shared FB Memory Usage".
        return next((child for child in self.children if child.key.endswith(suffix)), _ReportNode())


def _parse_report(report: str) -> _ReportNode:
    stack = [(-1, _ReportNode())]
    for line in filter(str.strip, report.splitlines()):
        depth = len(line) - len(line.lstrip())
        while stack[-1][0] >= depth:
            stack.pop()
        key, _, value = line.partition(" : ")
        entry = _ReportNode(key.strip().lower(), value.strip())
        stack[-1][1].children.append(entry)
        stack.append((depth, entry))
    return stack[0][1]


def _with_slices(gpu: Device, sections: ProbeOutput) -> Iterator[Device]:
    listing, report = sections.get("nvidia-list"), sections.get("nvidia-details")
    if not listing or gpu.utilization_pct is not None:
        yield gpu
        return
    details = _parse_report(report.text if report else "")[f"gpu {gpu.bus_id}".lower()]
    listed = list(_listed_slices(listing, gpu.index))
    yield replace(
        gpu, mig_enabled=bool(listed) or details["mig mode"]["current"].value == "Enabled"
    )
    for profile, mig_index, uuid in listed:
        entry = next((e for e in details.children if e["index"].value == mig_index), _ReportNode())
        yield Device(
            id=uuid if gpu.has_unique_uuid else f"{gpu.id}:{mig_index}",
            index=gpu.index,
            vendor="nvidia",
            uuid=uuid,
            model=f"{gpu.model} MIG {profile}",
            bus_id=gpu.bus_id,
            parent=gpu.id,
            mig_index=int(mig_index),
            memory_total_mib=integer(entry["fb memory usage"]["total"].value),
            memory_used_mib=integer(entry["fb memory usage"]["used"].value),
            processes=_slice_processes(gpu, entry, details),
            error=gpu.error,
            warning=gpu.warning,
            has_unique_uuid=gpu.has_unique_uuid,
        )


def _listed_slices(listing: Section, index: int) -> Iterator[tuple[str, str, str]]:
    current_gpu = None
    for line in listing.text.splitlines():
        if gpu := _LISTED_GPU.match(line):
            current_gpu = int(gpu[1])
        elif current_gpu == index and (match := _LISTED_SLICE.match(line)):
            yield match[1], match[2], match[3]


def _slice_processes(
    gpu: Device, mig: _ReportNode, details: _ReportNode
) -> tuple[DeviceProcess, ...] | None:
    """Return the processes of a MIG slice, or None if they are unknown.

    The CSV lists a process under its parent GPU's UUID, so its slice is found by instance ids.
    """
    if gpu.processes == ():
        return ()
    instances: dict[int | None, tuple[str, str]] = {}
    fields: dict[str, str] = {}
    for line in details["processes"].children:
        fields[line.key] = line.value
        if line.key == "process id":
            instance = fields.get("gpu instance id", ""), fields.get("compute instance id", "")
            instances[integer(line.value)] = instance
    slice_instance = mig["gpu instance id"].value, mig["compute instance id"].value
    placed = {pid for pid, instance in instances.items() if instance[0].isdecimal()}
    if gpu.processes is None or not mig.key or any(p.pid not in placed for p in gpu.processes):
        return None
    return tuple(process for process in gpu.processes if instances[process.pid] == slice_instance)
