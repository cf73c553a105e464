"""A TensorHive job, which is tasks that start together on named hosts, as one shell line."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from hive.core import InputError, Node
from hive.reserve.compat.tensorhive.files import Row, Tables
from hive.reserve.domain.jobs import CommandSpec, JobSpec, NodeConstraint

USUAL_DURATION = timedelta(days=1)

_DEVICES = re.compile(r"""\bCUDA_VISIBLE_DEVICES=(["']?)([0-9]+(?:,[0-9]+)*)\1(?= |;|$)""")
_WAIT = 'status=0; for task in $tasks; do wait "$task" || status=$?; done; exit $status'


@dataclass(frozen=True)
class _Task:
    node: Node
    line: str

    @property
    def gpus(self) -> set[int]:
        return {int(n) for found in _DEVICES.finditer(self.line) for n in found[2].split(",")}


def definition_of(
    title: str | None,
    duration: timedelta | None,
    rows: Sequence[Row],
    tables: Tables,
    nodes: Mapping[str, Node],
) -> JobSpec:
    """It asks for as many GPUs on each of its hosts as its tasks use on any one."""
    if not rows:
        raise InputError("It has no task.")
    tasks = [_Task(_node(row, nodes), _line(row, tables)) for row in rows]
    used: dict[str, set[int]] = {}
    for task in tasks:
        used.setdefault(task.node.id, set()).update(task.gpus)
    return JobSpec(
        work=CommandSpec(command=_alone(tasks[0]) if len(tasks) == 1 else _together(tasks, used)),
        count=max(1, *map(len, used.values())),
        nodes=len(used),
        duration=duration or USUAL_DURATION,
        where=NodeConstraint(nodes=tuple(used)),
        title=title,
    )


def _node(row: Row, nodes: Mapping[str, Node]) -> Node:
    if (host := str(row.get("hostname") or row.get("host"))) not in nodes:
        raise InputError(f"Its host {host} is not a known node.")
    return nodes[host]


def _line(row: Row, tables: Tables) -> str:
    """TensorHive gives a shell these parts unquoted, so that is what they mean."""
    names = {one["id"]: str(one.get("name") or "") for one in tables["command_segments"]}
    links = (link for link in tables["cmd_segment2task"] if link.get("task_id") == row["id"])
    variables, parameters = [], []
    for link in sorted(links, key=lambda link: abs(_index(link))):
        name, value = names.get(link.get("cmd_segment_id"), ""), str(link.get("_value") or "")
        if _index(link) < 0:
            variables.append(f"{name}={value}")
        else:
            parameters.append(name + value if name.endswith("=") else f"{name} {value}".strip())
    return " ".join([*variables, str(row.get("command") or ""), *parameters]).strip()


def _index(link: Row) -> int:
    return index if isinstance(index := link.get("_index"), int) else 0


def _alone(task: _Task) -> str:
    return re.sub(rf"(?:export )?{_DEVICES.pattern};? ?(?:&& )?", "", task.line).strip()


def _together(tasks: Sequence[_Task], used: Mapping[str, set[int]]) -> str:
    """The GPUs that a task named become those in the same places among the job's."""

    def start(task: _Task) -> str:
        def own(found: re.Match[str]) -> str:
            order = sorted(used[task.node.id])
            places = ",".join(str(order.index(int(n)) + 1) for n in found[2].split(","))
            return f'CUDA_VISIBLE_DEVICES=$(echo "$gpus" | cut -d, -f{places})'

        line = f'(eval {shlex.quote(_DEVICES.sub(own, task.line))}) & tasks="$tasks $!"'
        if len(used) == 1:
            return line
        return f'if [ "$HIVE_NODE" = {shlex.quote(task.node.name)} ]; then {line}; fi'

    return "; ".join(["gpus=$CUDA_VISIBLE_DEVICES tasks=", *map(start, tasks), _WAIT])
