"""The conversion of a TensorHive job into a hive job with a single shell line.

A TensorHive job is a set of tasks that start together on named hosts.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from hive.core import InputError, Node
from hive.reserve.compat.tensorhive.files import Row, Tables
from hive.reserve.domain.jobs import CommandSpec, JobSpec, NodeConstraint

DEFAULT_DURATION = timedelta(days=1)

_DEVICES = re.compile(r"""\bCUDA_VISIBLE_DEVICES=(["']?)([0-9]+(?:,[0-9]+)*)\1(?= |;|$)""")
_WAIT = 'status=0; for task in $tasks; do wait "$task" || status=$?; done; exit $status'


@dataclass(frozen=True)
class _Task:
    node: Node
    line: str

    @property
    def gpus(self) -> set[int]:
        """The GPU indexes that the task sets in CUDA_VISIBLE_DEVICES."""
        return {int(n) for match in _DEVICES.finditer(self.line) for n in match[2].split(",")}


def build_job_spec(
    title: str | None,
    duration: timedelta | None,
    rows: Sequence[Row],
    tables: Tables,
    nodes: Mapping[str, Node],
) -> JobSpec:
    """Return the spec of a job that runs these task rows.

    The job asks for the same number of GPUs on every host: the most that its tasks use on any one.
    """
    if not rows:
        raise InputError("It has no task.")
    tasks = [_Task(_node(row, nodes), _task_line(row, tables)) for row in rows]
    used: dict[str, set[int]] = {}
    for task in tasks:
        used.setdefault(task.node.id, set()).update(task.gpus)
    return JobSpec(
        work=CommandSpec(
            command=_single_task_line(tasks[0]) if len(tasks) == 1 else _parallel_line(tasks, used)
        ),
        count=max(1, *map(len, used.values())),
        nodes=len(used),
        duration=duration or DEFAULT_DURATION,
        where=NodeConstraint(nodes=tuple(used)),
        title=title,
    )


def _node(row: Row, nodes: Mapping[str, Node]) -> Node:
    if (host := str(row.get("hostname") or row.get("host"))) not in nodes:
        raise InputError(f"Its host {host} is not a known node.")
    return nodes[host]


def _task_line(row: Row, tables: Tables) -> str:
    """Return a task's shell line. Its parts stay unquoted, because TensorHive ran them that way."""
    names = {
        segment["id"]: str(segment.get("name") or "") for segment in tables["command_segments"]
    }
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


def _single_task_line(task: _Task) -> str:
    """Return the line of a job's only task, without its own CUDA_VISIBLE_DEVICES."""
    return re.sub(rf"(?:export )?{_DEVICES.pattern};? ?(?:&& )?", "", task.line).strip()


def _parallel_line(tasks: Sequence[_Task], used: Mapping[str, set[int]]) -> str:
    """Return a line that runs all the tasks in parallel and waits for them.

    The GPU indexes that a task named are mapped, in order, to the GPUs that the job is given.
    """

    def start(task: _Task) -> str:
        def remap(match: re.Match[str]) -> str:
            order = sorted(used[task.node.id])
            positions = ",".join(str(order.index(int(n)) + 1) for n in match[2].split(","))
            return f'CUDA_VISIBLE_DEVICES=$(echo "$gpus" | cut -d, -f{positions})'

        line = f'(eval {shlex.quote(_DEVICES.sub(remap, task.line))}) & tasks="$tasks $!"'
        if len(used) == 1:
            return line
        return f'if [ "$HIVE_NODE" = {shlex.quote(task.node.name)} ]; then {line}; fi'

    return "; ".join(["gpus=$CUDA_VISIBLE_DEVICES tasks=", *map(start, tasks), _WAIT])
