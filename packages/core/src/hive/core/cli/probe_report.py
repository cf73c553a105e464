"""Prints the readings of `hive nodes --probe`."""

from collections import Counter
from dataclasses import asdict, replace

from hive.core.cli.output import note, print_json, print_line, print_table
from hive.core.devices.readings import Device, NodeReading
from hive.core.domain.nodes import Target
from hive.core.errors import InputError
from hive.core.units import format_memory


def show(readings: list[NodeReading], targets: list[Target], *, as_json: bool) -> None:
    """Print the readings as tables or JSON, limited to the devices that the targets select."""
    by_node: dict[str, list[Target]] = {}
    for target in targets:
        by_node.setdefault(target.node.name, []).append(target)
    readings = [_selected_part(r, by_node[r.node.name], alone=len(by_node) == 1) for r in readings]
    if as_json:
        print_json([_as_json(reading) for reading in readings])
        return
    print_table(("NODE", "GPUS", "CPUS", "LOAD", "MEMORY", "DISK"), map(_node_row, readings))
    if rows := [_device_row(r, device) for r in readings for device in r.devices]:
        print_line()
        print_table(("DEVICE", "MODEL", "MEMORY", "LOAD", "PROCESSES"), rows, right=("LOAD",))
    for reading in readings:
        if reading.error:
            note(f"{reading.node.name}: {reading.error}")
        for device in reading.devices:
            if device.warning and not device.parent:
                note(f"{reading.node.name}/{device.name}: {device.warning}")


def _selected_part(reading: NodeReading, targets: list[Target], *, alone: bool) -> NodeReading:
    if reading.error:
        return reading
    try:
        picked = {
            device.id for target in targets for device in reading.select_devices(target.devices)
        }
    except InputError as error:
        if alone:
            raise
        return replace(reading, devices=(), error=error.message)
    return replace(reading, devices=tuple(d for d in reading.devices if picked & {d.id, d.parent}))


def _as_json(reading: NodeReading) -> dict[str, object]:
    facts = {name: value for name, value in vars(reading).items() if name != "node"}
    devices = [{**asdict(d), "name": d.name, "simulated": d.simulated} for d in reading.devices]
    return {"name": reading.node.name, **facts, "devices": devices}


def _node_row(reading: NodeReading) -> tuple[object, ...]:
    gpus = [device for device in reading.devices if not device.parent]
    count = f"{len(gpus)} simulated" if any(gpu.simulated for gpu in gpus) else len(gpus)
    return (
        reading.node.name,
        "unknown" if reading.error else count,
        reading.cpus,
        reading.load,
        _usage(reading.memory_used_mib, reading.memory_total_mib),
        _usage(reading.disk_used_mib, reading.disk_total_mib),
    )


def _device_row(reading: NodeReading, device: Device) -> tuple[object, ...]:
    return (
        f"{reading.node.name}/{device.name}",
        device.model,
        _usage(device.memory_used_mib, device.memory_total_mib),
        None if device.utilization_pct is None else f"{device.utilization_pct}%",
        f"broken: {device.error}" if device.error else _processes(device),
    )


def _usage(used: int | None, total: int | None) -> str | None:
    if total is None:
        return None
    return f"{'?' if used is None else format_memory(used)} of {format_memory(total)}"


def _processes(device: Device) -> str:
    if device.processes is None:
        return "unknown"
    owners = Counter(process.user or "unknown user" for process in device.processes)
    pids = {process.user or "unknown user": process.pid for process in device.processes}
    parts = (f"{o} ({f'pid {pids[o]}' if n == 1 else f'{n} processes'})" for o, n in owners.items())
    return ", ".join(parts) or "none"
