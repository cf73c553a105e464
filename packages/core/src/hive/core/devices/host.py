"""Reads what the node itself says: CPU, memory, disk, and who owns each process."""

import re
from dataclasses import replace
from typing import Any

from hive.core.devices.probe_output import Transcript, number, whole
from hive.core.devices.readings import Device, DeviceProcess

_END_OF_WORD = "\x1f"


def read_host(transcript: Transcript) -> dict[str, Any]:
    """Fields of a `NodeReading`."""
    facts = dict(line.partition(" ")[::2] for line in _lines(transcript, "host"))
    total = whole(facts.get("MemTotal:"), per=1024)
    available = whole(facts.get("MemAvailable:"), per=1024)
    disk = re.search(r" (\d+) +(\d+) +\d+ +\d+% ", facts.get("disk", ""))
    return {
        "login": facts.get("login"),
        "boot_id": facts.get("boot"),
        "cpus": whole(facts.get("cpus")),
        "load": number(facts.get("load")),
        "cpu_ticks": _cpu_ticks(facts.get("cpu", "")),
        "memory_total_mib": total,
        "memory_used_mib": None if total is None or available is None else total - available,
        "disk_total_mib": whole(disk[1], per=1024) if disk else None,
        "disk_used_mib": whole(disk[2], per=1024) if disk else None,
    }


def _cpu_ticks(line: str) -> tuple[int, int] | None:
    """The fourth and fifth are idle and waiting. Those after the eighth are in the first two."""
    ticks = [int(word) for word in line.split()[:8] if word.isdecimal()]
    return (sum(ticks) - sum(ticks[3:5]), sum(ticks)) if len(ticks) >= 5 else None


def with_owners(devices: tuple[Device, ...], transcript: Transcript) -> tuple[Device, ...]:
    known: dict[int, dict[str, Any]] = {}
    for line in _lines(transcript, "owners"):
        if found := re.fullmatch(r"(\d+) (\d+) (\w+) (\d+) (.+)", line, re.ASCII):
            container = found[3] != "0"
            # Docker runs everyone's work as root, which says nothing about whose it is.
            user = None if container and found[4] == "0" else found[5]
            known[int(found[1])] = {
                "start_ticks": int(found[2]),
                "container": container,
                "user": user,
            }
    for line in _lines(transcript, "commands"):
        if found := re.fullmatch(r"(\d+) (?:-|(\w+)) (?:-|(\S+)) (.*)", line, re.ASCII):
            name, *arguments = found[4].split(_END_OF_WORD)
            known.setdefault(int(found[1]), {}).update(
                run=found[2],
                holder=found[3],
                command=" ".join(arguments).strip() or None,
                program=_program(name, arguments),
            )
    for line in _lines(transcript, "labels"):
        if found := re.fullmatch(r"(\d+) (\S{1,100})", line, re.ASCII):
            known.setdefault(int(found[1]), {})["holder"] = found[2]

    def described(process: DeviceProcess) -> DeviceProcess:
        return replace(process, **known.get(process.pid, {}))

    return tuple(
        replace(device, processes=device.processes and tuple(map(described, device.processes)))
        for device in devices
    )


def _program(kernel_name: str, arguments: list[str]) -> str | None:
    """Return the name that a process was started by.

    The kernel's name is the second choice, since PyTorch changes it. It is needed where the first
    argument was cut off, or has spaces and so may be a title that holds the other arguments.
    """
    if len(arguments) > 1 and " " not in arguments[0]:
        return arguments[0].rpartition("/")[2] or None
    return None if "/" in kernel_name else kernel_name.partition(" ")[0] or None


def _lines(transcript: Transcript, name: str) -> list[str]:
    return transcript[name].text.split("\n") if name in transcript else []
