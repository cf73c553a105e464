"""Parses the probe's facts about the host: CPU, memory, disk, and the owner of each process."""

import re
from dataclasses import replace
from typing import Any

from hive.core.devices.probe_output import ProbeOutput, integer, number
from hive.core.devices.readings import Device, DeviceProcess

_END_OF_WORD = "\x1f"


def read_host(sections: ProbeOutput) -> dict[str, Any]:
    """Return the `NodeReading` fields that describe the host itself."""
    facts = dict(line.partition(" ")[::2] for line in _lines(sections, "host"))
    total = integer(facts.get("MemTotal:"), per=1024)
    available = integer(facts.get("MemAvailable:"), per=1024)
    disk = re.search(r" (\d+) +(\d+) +\d+ +\d+% ", facts.get("disk", ""))
    return {
        "login": facts.get("login"),
        "boot_id": facts.get("boot"),
        "cpus": integer(facts.get("cpus")),
        "load": number(facts.get("load")),
        "cpu_ticks": _cpu_ticks(facts.get("cpu", "")),
        "memory_total_mib": total,
        "memory_used_mib": None if total is None or available is None else total - available,
        "disk_total_mib": integer(disk[1], per=1024) if disk else None,
        "disk_used_mib": integer(disk[2], per=1024) if disk else None,
    }


def _cpu_ticks(line: str) -> tuple[int, int] | None:
    """Return the busy and the total ticks from the `cpu` line of /proc/stat.

    Columns 4 and 5 are idle and I/O wait. Columns after the eighth are already counted in the first
    two.
    """
    ticks = [int(word) for word in line.split()[:8] if word.isdecimal()]
    return (sum(ticks) - sum(ticks[3:5]), sum(ticks)) if len(ticks) >= 5 else None


def with_owners(devices: tuple[Device, ...], sections: ProbeOutput) -> tuple[Device, ...]:
    """Add the user, command, run and holder to each process of the devices."""
    details: dict[int, dict[str, Any]] = {}
    for line in _lines(sections, "owners"):
        if match := re.fullmatch(r"(\d+) (\d+) (\w+) (\d+) (.+)", line, re.ASCII):
            container = match[3] != "0"
            # Docker runs everyone's work as root, which says nothing about whose it is.
            user = None if container and match[4] == "0" else match[5]
            details[int(match[1])] = {
                "start_ticks": int(match[2]),
                "container": container,
                "user": user,
            }
    for line in _lines(sections, "commands"):
        if match := re.fullmatch(r"(\d+) (?:-|(\w+)) (?:-|(\S+)) (.*)", line, re.ASCII):
            name, *arguments = match[4].split(_END_OF_WORD)
            details.setdefault(int(match[1]), {}).update(
                run=match[2],
                holder=match[3],
                command=" ".join(arguments).strip() or None,
                program=_program(name, arguments),
            )
    for line in _lines(sections, "labels"):
        if match := re.fullmatch(r"(\d+) (\S{1,100})", line, re.ASCII):
            details.setdefault(int(match[1]), {})["holder"] = match[2]

    def with_details(process: DeviceProcess) -> DeviceProcess:
        return replace(process, **details.get(process.pid, {}))

    return tuple(
        replace(device, processes=device.processes and tuple(map(with_details, device.processes)))
        for device in devices
    )


def _program(kernel_name: str, arguments: list[str]) -> str | None:
    """Return the name of the program that a process was started as.

    The first argument is preferred, because PyTorch changes the kernel's name for the process. The
    kernel's name is used if the first argument was cut off, or has spaces and so may be a process
    title that includes the other arguments.
    """
    if len(arguments) > 1 and " " not in arguments[0]:
        return arguments[0].rpartition("/")[2] or None
    return None if "/" in kernel_name else kernel_name.partition(" ")[0] or None


def _lines(sections: ProbeOutput, name: str) -> list[str]:
    return sections[name].text.split("\n") if name in sections else []
