"""A simulated nvidia-smi, which reports made-up GPUs and the real processes that select them.

It runs as a separate program on a node, and imports nothing from hive.
"""

import os
import sys
import time
from collections import namedtuple
from collections.abc import Iterator, Sequence

MODEL = "Simulated GPU"
MEMORY_MIB = 24576

Row = dict[str, str | int]
Process = namedtuple("Process", ["pid", "name", "memory_mib", "busy_pct", "gpus"])

_GPU_FIELDS = [
    *("index", "uuid", "pci.bus_id", "name", "memory.total", "memory.used", "memory.free"),
    *("temperature.gpu", "power.draw", "utilization.memory", "utilization.gpu"),
]
_APP_FIELDS = ["gpu_uuid", "gpu_name", "gpu_bus_id", "pid", "process_name", "used_gpu_memory"]
_SYNONYMS = {
    "gpu_uuid": "uuid",
    "gpu_name": "name",
    "gpu_bus_id": "pci.bus_id",
    "used_memory": "used_gpu_memory",
}
_UNITS = {
    **dict.fromkeys(["memory.total", "memory.used", "memory.free", "used_gpu_memory"], "MiB"),
    **dict.fromkeys(["utilization.gpu", "utilization.memory"], "%"),
    "power.draw": "W",
}
_FLAGS = {"-L": "list", "--list-gpus": "list"}
_OPTIONS = {
    "-i": "id",
    "--id": "id",
    "--format": "format",
    "--query-gpu": "gpus",
    "--query-compute-apps": "apps",
}


class SmiError(Exception):
    """An error that ends the program as in the real tool, with a message on stdout and a status."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


def main(arguments: Sequence[str], uuids: Sequence[str], marker: str, node: str) -> int:
    """Print the answer to nvidia-smi's arguments, and return the exit status."""
    try:
        lines, status = _answer(_parse(arguments), uuids, marker, node), 0
    except SmiError as error:
        lines, status = [str(error)], error.status
    sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in lines)))
    return status


def _parse(arguments: Sequence[str]) -> dict[str, str]:
    options = {}
    words = iter(arguments)
    for word in words:
        flag, _, value = word.partition("=")
        if word in _FLAGS:
            options[_FLAGS[word]] = word
        elif flag in _OPTIONS and (value := value or next(words, "")):
            options[_OPTIONS[flag]] = value
        else:
            known = ", ".join([*_FLAGS, *_OPTIONS])
            raise SmiError(f"Invalid argument {word}. This simulated nvidia-smi takes {known}.")
    return options


def _answer(options: dict[str, str], uuids: Sequence[str], marker: str, node: str) -> list[str]:
    chosen = _chosen(options.get("id"), uuids)
    if "list" in options:
        return [f"GPU {index}: {MODEL} (UUID: {uuids[index]})" for index in chosen]
    processes = list(_processes(uuids, marker, node))
    gpus: list[Row] = []
    apps: list[Row] = []
    for index in chosen:
        users = [process for process in processes if index in process.gpus]
        gpus.append(_gpu(index, uuids[index], users))
        apps += [_app(gpus[-1], process) for process in users]
    if "gpus" in options:
        return _csv(gpus, _fields(options["gpus"], _GPU_FIELDS), options.get("format", ""))
    if "apps" in options:
        return _csv(apps, _fields(options["apps"], _APP_FIELDS), options.get("format", ""))
    return _overview(gpus, apps)


def _chosen(ids: str | None, uuids: Sequence[str]) -> list[int]:
    indices = list(range(len(uuids))) if ids is None else _named(ids, uuids)
    if not indices or (ids and len(indices) < len(_split(ids))):
        raise SmiError("No devices were found", 6)
    return indices


def _named(text: str, uuids: Sequence[str], *, by_index: bool = True) -> list[int]:
    """Return the GPUs in a list of indices and UUIDs. As in CUDA, a bad entry ends the list."""
    indices = []
    for word in _split(text):
        matches = [
            index
            for index, uuid in enumerate(uuids)
            if (by_index and word in (str(index), _bus_id(index)))
            or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        if len(matches) != 1:
            break
        indices += matches
    return indices


def _processes(uuids: Sequence[str], marker: str, node: str) -> Iterator[Process]:
    """Yield the processes that select these GPUs.

    An index counts only in this node's processes. A UUID counts unless the process is on another
    node.
    """
    import psutil

    for process in psutil.process_iter():
        try:
            environment = process.environ()
            visible = environment.get("CUDA_VISIBLE_DEVICES", "")
            gpus = _named(visible, uuids, by_index=environment.get(marker) == node)
            if gpus and environment.get(marker, node) == node and process.pid != os.getpid():
                age = max(time.time() - process.create_time(), 1.0)
                busy_pct = round(100 * sum(process.cpu_times()[:2]) / age)
                memory_mib = -(-process.memory_info().rss // 2**20)
                yield Process(process.pid, process.name(), memory_mib, busy_pct, gpus)
        except (psutil.Error, OSError):
            continue


def _gpu(index: int, uuid: str, processes: Sequence[Process]) -> Row:
    used = min(sum(process.memory_mib for process in processes), MEMORY_MIB)
    busy = min(sum(process.busy_pct for process in processes), 100)
    return {
        "index": index,
        "uuid": uuid,
        "pci.bus_id": _bus_id(index),
        "name": MODEL,
        "memory.total": MEMORY_MIB,
        "memory.used": used,
        "memory.free": MEMORY_MIB - used,
        "temperature.gpu": 30 + busy * 2 // 5,
        "power.draw": f"{20 + busy * 2.5:.2f}",
        "utilization.memory": busy // 2,
        "utilization.gpu": busy,
    }


def _app(gpu: Row, process: Process) -> Row:
    return {
        **gpu,
        **{synonym: gpu[field] for synonym, field in _SYNONYMS.items() if field in gpu},
        "pid": process.pid,
        "process_name": "".join(filter(str.isprintable, process.name)),
        "used_gpu_memory": process.memory_mib,
    }


def _bus_id(index: int) -> str:
    return f"00000000:{index + 1:02X}:00.0"


def _fields(query: str, valid: Sequence[str]) -> list[str]:
    fields = []
    for word in _split(query):
        field = word if word in valid else _SYNONYMS.get(word, word)
        if field not in valid:
            raise SmiError(f'Field "{word}" is not a valid field to query.\n')
        fields.append(field)
    return fields


def _csv(rows: Sequence[Row], fields: Sequence[str], style: str) -> list[str]:
    flags = set(_split(style))
    if "csv" not in flags or flags - {"csv", "noheader", "nounits"}:
        raise SmiError("A query needs --format=csv[,noheader][,nounits].")
    header = [f"{field} [{_UNITS[field]}]" if field in _UNITS else field for field in fields]
    lines = [[_cell(row, field, units="nounits" not in flags) for field in fields] for row in rows]
    return [", ".join(cells) for cells in (lines if "noheader" in flags else [header, *lines])]


def _cell(row: Row, field: str, *, units: bool = True) -> str:
    return f"{row[field]} {_UNITS[field]}" if units and field in _UNITS else str(row[field])


def _overview(gpus: Sequence[Row], apps: Sequence[Row]) -> list[str]:
    gpu_columns = {"GPU": "index", "Name": "name", "Used": "memory.used", "Total": "memory.total"}
    app_columns = {"GPU": "index", "PID": "pid", "Process": "process_name"}
    return [
        "Simulated nvidia-smi: the GPUs are made up, and the processes are real.",
        "",
        *_table(gpus, gpu_columns | {"Util": "utilization.gpu"}),
        "",
        *(_table(apps, app_columns | {"Memory": "used_gpu_memory"}) if apps else ["No processes."]),
    ]


def _table(rows: Sequence[Row], columns: dict[str, str]) -> list[str]:
    lines = [list(columns), *([_cell(row, field) for field in columns.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines]


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]
