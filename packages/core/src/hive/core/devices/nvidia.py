"""Reads nvidia-smi: CSV for the GPUs and their processes, `-L` and `-q` for MIG."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hive.core.devices.identity import with_unique_ids
from hive.core.devices.probe_output import Findings, Section, Transcript, number, text, whole
from hive.core.devices.readings import Device, DeviceProcess

_LOST = re.compile(r"Unable to determine the device handle|GPU is lost")
_FAULTS = ("GPU requires reset", "GPU is lost")
_LISTED_GPU = re.compile(r"GPU (\d+): .*")
_LISTED_SLICE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)")
_BUS_ID = re.compile(r"(?i)[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_CORRUPT_INFOROM = 14
_COMPLETE = (0, _CORRUPT_INFOROM)
"""The exit statuses after which an answer is whole. The infoROM holds only a card's records."""
_STATUS_CAUSES = {
    4: "this user may not access a GPU",
    8: "a GPU's power cables are not attached properly",
    9: "the driver is not loaded",
    10: "a GPU has a problem with interrupts",
    12: "the NVML library cannot be loaded",
    _CORRUPT_INFOROM: "a GPU's infoROM is corrupted",
    15: "a GPU has fallen off the bus",
}


def read_nvidia(transcript: Transcript, node_id: str) -> Findings:
    everything = transcript.get("nvidia-gpus")
    if not everything or "No devices were found" in everything.text:
        return Findings()
    if _LOST.search(everything.text):
        gpus, is_complete = _one_by_one(transcript), True
    else:
        gpus, is_complete = _gpus(everything, transcript), everything.status in (*_COMPLETE, None)
    has_failed = not is_complete or (not gpus and (everything.status or everything.text.strip()))
    identified = with_unique_ids(gpus, node_id)
    return Findings(
        tuple(device for gpu in identified for device in _with_slices(gpu, transcript)),
        error=f"nvidia-smi failed: {_cause(everything)}" if has_failed else None,
    )


def _cause(section: Section) -> str:
    return section.remark or _STATUS_CAUSES.get(section.status or 0) or section.complaint


def _one_by_one(transcript: Transcript) -> list[Device]:
    gpus: dict[int, Device] = {}
    index = 0
    while section := transcript.get(f"nvidia-gpus {index}"):
        found = (
            [_lost(section, index)] if _LOST.search(section.text) else _gpus(section, transcript)
        )
        gpus |= {gpu.index: gpu for gpu in found}
        index += 1
    return list(gpus.values())


def _lost(section: Section, index: int) -> Device:
    bus = _BUS_ID.search(section.text)
    bus_id = f"0000{bus[0].upper()}" if bus else None
    return Device(id="", index=index, vendor="nvidia", bus_id=bus_id, error=section.complaint)


def _rows(section: Section) -> Iterator[list[str]]:
    return ([cell.strip() for cell in line.split(",")] for line in section.text.splitlines())


def _gpus(section: Section, transcript: Transcript) -> list[Device]:
    rows = (row for row in _rows(section) if len(row) >= 9 and row[0].isdecimal())
    return [_gpu(row, section, transcript) for row in rows]


def _gpu(row: list[str], section: Section, transcript: Transcript) -> Device:
    index, uuid, bus_id, *name, total, used, temperature, power, utilization = row
    fault = next((fault for fault in _FAULTS if f"[{fault}]" in row), None)
    apps = transcript.get(f"nvidia-apps {index}") or transcript.get("nvidia-apps")
    return Device(
        id=text(uuid) or "",
        index=int(index),
        vendor="nvidia",
        uuid=text(uuid),
        model=text(", ".join(name)),
        bus_id=text(bus_id),
        memory_total_mib=whole(total),
        memory_used_mib=whole(used),
        utilization_pct=whole(utilization),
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
        named = _BUS_ID.search(warning)
        if not named or bus_id.lower().endswith(named[0].lower()):
            return str(warning).strip()
    return None


def _processes(uuid: str, apps: Section | None) -> tuple[DeviceProcess, ...] | None:
    """A list that may be incomplete still shows that a GPU is busy, but never that it is free."""
    rows = [row for row in _rows(apps) if len(row) == 3 and row[0] == uuid] if apps else []
    if not apps or apps.status is None or not (rows or apps.status in _COMPLETE):
        return None
    if not all(pid.isdecimal() for _, pid, _ in rows):
        return None
    return tuple(DeviceProcess(pid=int(pid), memory_mib=whole(used)) for _, pid, used in rows)


@dataclass
class _Entry:
    """A line of `nvidia-smi -q`, with the lines indented below it."""

    key: str = ""
    value: str = ""
    children: list["_Entry"] = field(default_factory=list)

    def __getitem__(self, suffix: str) -> "_Entry":
        # Drivers add words in front: "FB Memory Usage" became "Shared FB Memory Usage".
        return next((child for child in self.children if child.key.endswith(suffix)), _Entry())


def _outline(report: str) -> _Entry:
    stack = [(-1, _Entry())]
    for line in filter(str.strip, report.splitlines()):
        depth = len(line) - len(line.lstrip())
        while stack[-1][0] >= depth:
            stack.pop()
        key, _, value = line.partition(" : ")
        entry = _Entry(key.strip().lower(), value.strip())
        stack[-1][1].children.append(entry)
        stack.append((depth, entry))
    return stack[0][1]


def _with_slices(gpu: Device, transcript: Transcript) -> Iterator[Device]:
    listing, report = transcript.get("nvidia-list"), transcript.get("nvidia-details")
    if not listing or gpu.utilization_pct is not None:
        yield gpu
        return
    details = _outline(report.text if report else "")[f"gpu {gpu.bus_id}".lower()]
    listed = list(_listed_slices(listing, gpu.index))
    yield replace(
        gpu, mig_enabled=bool(listed) or details["mig mode"]["current"].value == "Enabled"
    )
    for profile, mig_index, uuid in listed:
        entry = next((e for e in details.children if e["index"].value == mig_index), _Entry())
        yield Device(
            id=uuid if gpu.has_unique_uuid else f"{gpu.id}:{mig_index}",
            index=gpu.index,
            vendor="nvidia",
            uuid=uuid,
            model=f"{gpu.model} MIG {profile}",
            bus_id=gpu.bus_id,
            parent=gpu.id,
            mig_index=int(mig_index),
            memory_total_mib=whole(entry["fb memory usage"]["total"].value),
            memory_used_mib=whole(entry["fb memory usage"]["used"].value),
            processes=_slice_processes(gpu, entry, details),
            error=gpu.error,
            warning=gpu.warning,
            has_unique_uuid=gpu.has_unique_uuid,
        )


def _listed_slices(listing: Section, index: int) -> Iterator[tuple[str, str, str]]:
    under = None
    for line in listing.text.splitlines():
        if gpu := _LISTED_GPU.match(line):
            under = int(gpu[1])
        elif under == index and (found := _LISTED_SLICE.match(line)):
            yield found[1], found[2], found[3]


def _slice_processes(gpu: Device, mig: _Entry, details: _Entry) -> tuple[DeviceProcess, ...] | None:
    """The CSV gives a process the parent's UUID, so only instance ids tell its slice."""
    if gpu.processes == ():
        return ()
    places: dict[int | None, tuple[str, str]] = {}
    seen: dict[str, str] = {}
    for line in details["processes"].children:
        seen[line.key] = line.value
        if line.key == "process id":
            place = seen.get("gpu instance id", ""), seen.get("compute instance id", "")
            places[whole(line.value)] = place
    here = mig["gpu instance id"].value, mig["compute instance id"].value
    placed = {pid for pid, place in places.items() if place[0].isdecimal()}
    if gpu.processes is None or not mig.key or any(p.pid not in placed for p in gpu.processes):
        return None
    return tuple(process for process in gpu.processes if places[process.pid] == here)
