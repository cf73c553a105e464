"""Turns a program into the scripts that start one rank."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Literal

from hive.core import plugins
from hive.core.config.sections import DEVICE_VARIABLES, RunSettings
from hive.core.domain.nodes import Target
from hive.core.domain.runs import Program, RunRecord
from hive.core.errors import InputError
from hive.core.hooks import Preparation
from hive.core.launch import distributed, folder, logs
from hive.core.launch.heartbeat import Heartbeat
from hive.core.remote import shell

MAX_PROGRAM_BYTES = 100_000  # Linux takes 128 KiB in one variable, and hive adds its own lines.
_SPARE_BYTES = 64  # Enough to take a block of the disk, into which any status then fits.

Variables = Mapping[str, str | None]


@dataclass(frozen=True, kw_only=True)
class LaunchPlan:
    """The settings that all ranks of a run share, from which each rank's script is built."""

    record: RunRecord
    program: Program
    preparations: list[Preparation]
    grace: timedelta
    timeout: timedelta | None
    input: Literal["stdin", "terminal"] | None
    """The kind of input. It is also the name of the pipe for it in the rank's folder."""
    log_limit: int
    device_variables: tuple[str, ...]
    """The names of the variables that show a rank its AMD GPUs."""
    heartbeat: Heartbeat | None = None
    """The heartbeats of an attached run's client. A detached run has none."""
    named: bool = False
    """Whether this is a `NamedRun`, whose start may be repeated."""

    def script(self, target: Target, devices: Variables) -> str:
        """Return the script that prepares a rank, and starts it when it receives `go_line`."""
        return self._prepare_script(target) + self._start_script(target, devices)

    def _prepare_script(self, target: Target) -> str:
        ports = distributed.offered_ports(self.record.id, target.rank or 0)
        return (
            folder.functions_for(target)
            + f"hive_cwd={self._cwd(target)}\n"
            + f"hive_write_files() {{\n{self._write_files(target)}\n}}\n"
            + shell.assign(
                input=self.input,
                named=self.named,
                ports=self.record.distributed and ports,
                tidy=self.record.id.endswith("0"),  # One run in sixteen clears out old folders.
            )
            + (folder.scripts("interface") if self.record.distributed else "")
            + folder.scripts("prepare")
        )

    def _start_script(self, target: Target, devices: Variables) -> str:
        functions = shell.script("hive.core.remote", "processes.sh")
        exec_script = shell.assign(program=self._program_script(target, devices))
        exec_script += folder.scripts("exec_program")
        attached = not self.record.detached
        if self.input == "terminal":
            # The program runs in the terminal's session, which inherits nothing from this one.
            standalone = (
                f"{functions}{folder.functions_for(target)}cd {self._cwd(target)}\n{exec_script}"
            )
            exec_script = shell.assign(in_terminal=f"{standalone}hive_exec_program")
        supervisor = (
            exec_script
            + shell.assign(
                attached=attached,
                grace=tenths(self.grace),
                timeout=self.timeout and f"{self.timeout.total_seconds():.3f}",
                expiry=target.expires_at and seconds_until(target.expires_at),
            )
            + logs.limits(self.log_limit, attached=attached)
            + folder.scripts("countdown", "record")
            + (self.heartbeat.functions("client") if self.heartbeat else "")
            + folder.scripts("supervise")
        )
        if attached:
            return supervisor
        functions += folder.functions_for(target, '"$HIVE_RUN_DIR"')
        launcher = "".join(f"unset {mark}\n" for mark in inherited_markers() if target.node.local)
        launcher += shell.assign(supervisor=functions + supervisor)
        return launcher + folder.scripts("detach")

    def _cwd(self, target: Target) -> str:
        cwd = self.program.cwd or ""
        is_local = target.node.local and not cwd.startswith("~")
        return shell.quote_path(str(Path(cwd).absolute()) if is_local else cwd)

    def _write_files(self, target: Target) -> str:
        record = self.record
        description = {
            "version": folder.FORMAT_VERSION,
            "id": record.id,
            "command": record.command,
            "started_at": record.started_at.isoformat(timespec="seconds"),
            "detached": record.detached,
            "distributed": record.distributed,
            "ranks": len(record.targets),
            "rank": target.rank,
            "node": target.node.name,
            "node_id": target.node.id,
            "devices": target.devices,
        }
        files = {
            name: data
            for preparation in self.preparations
            for name, data in preparation.files.items()
        }
        files |= {f"{name}.spare": b" " * _SPARE_BYTES for name in ("status", "reason")}
        if self.input == "stdin":  # See forward_stdin.sh.
            files |= {"fed": b"\n", "feeder": b"0\n"}
        files["run.json"] = json.dumps(description).encode()
        folders = sorted({str(PurePosixPath(name).parent) for name in files} - {"."})
        writes = (f"{shell.print_bytes(data)} >{_in_folder(name)}" for name, data in files.items())
        make = " ".join(['mkdir -p -m 700 "$hive_dir"', *map(_in_folder, folders)])
        return " &&\n".join([make, *writes])

    def _program_script(self, target: Target, devices: Variables) -> str:
        program = self.program
        defaults = {"PYTHONUNBUFFERED": "1"}
        for preparation in self.preparations:
            defaults.update(preparation.env)
        identity = {
            "HIVE_RUN_ID": target.run,
            "HIVE_RANK": str(target.rank),
            "HIVE_NODE": target.node.name,
            **({"HIVE_HOLDER": target.holder} if target.holder else {}),
        }
        steps = _exports({**defaults, **program.env, **identity, **devices})
        if "conda" in f"{program.setup} {program.line}":
            steps.append(f"eval {shlex.quote(folder.scripts('conda'))}")
        if program.setup:
            failed = '{ echo setup >"$HIVE_RUN_DIR/reason"; exit 125; }'
            steps += [f"eval {shlex.quote(program.setup)} || {failed}", *_exports(devices)]
        if self.record.distributed:
            steps.append(f"eval {shlex.quote(folder.scripts('interface_defaults'))}")
        steps += [
            f'export {name}="$HIVE_RUN_DIR"/{shlex.quote(path)}"${{{name}:+:${name}}}"'
            for preparation in self.preparations
            for name, path in preparation.prepend.items()
        ]
        return "; ".join([*steps, _command(program)])


def inherited_markers() -> list[str]:
    """Return the variables that mark this process as part of another run or command.

    A process that must outlive that run must not inherit them.
    """
    marks = [name for name in os.environ if re.fullmatch(r"HIVE_(RUN|COMMAND)_[0-9a-f_]+", name)]
    return [*marks, "WINDOWID"] if os.environ.get("WINDOWID", "").startswith("HIVE_") else marks


def go_line(peers: Variables) -> bytes:
    """Return the line that lets a prepared rank start, and exports its peers' addresses."""
    return os.fsencode("; ".join(_exports(peers)) + "\n")


def seconds_until(moment: datetime) -> str:
    """Format the seconds from now until a moment for `sleep`, or 0 if it has passed."""
    return f"{max((moment - datetime.now(UTC)).total_seconds(), 0):.3f}"


def tenths(duration: timedelta) -> int:
    """Convert a duration to tenths of a second, the unit in which the scripts wait."""
    return round(duration.total_seconds() * 10)


def with_defaults(program: Program, settings: RunSettings, targets: list[Target]) -> Program:
    """Fill in a program's defaults from `[run]`, and check its variables and its size."""
    reserved = {*DEVICE_VARIABLES, "CUDA_DEVICE_ORDER"} & program.env.keys()
    if reserved and any(target.devices is not None for target in targets):
        raise InputError(
            f"{min(reserved)} cannot be set on a run that has devices, since hive sets it.",
            remedy="Select the devices that you want instead.",
        )
    program = replace(
        program,
        env={**settings.env, **program.env},
        cwd=settings.cwd if program.cwd is None else program.cwd,
        setup=settings.setup if program.setup is None else program.setup,
    )
    parts = [_command(program), shlex.quote(program.setup or ""), *_exports(program.env)]
    if len(os.fsencode("".join(parts))) > MAX_PROGRAM_BYTES:
        raise InputError(
            f"The command, setup and variables are over the limit of {MAX_PROGRAM_BYTES:,} bytes.",
            remedy="Put them in a script.",
        )
    return program


def preparations_for(run_id: str, program: Program) -> list[Preparation]:
    """Collect the files and variables that the plugins add to a run."""
    provided = plugins.installed().collect(
        "hive_prepare_launch", Preparation, run_id=run_id, program=program
    )
    return [preparation for _, preparation in provided]


def _in_folder(name: str) -> str:
    return f'"$hive_dir"/{shlex.quote(name)}'


def _exports(variables: Variables) -> list[str]:
    return [
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in variables.items()
    ]


def _command(program: Program) -> str:
    if isinstance(program.command, str):
        return f"eval {shlex.quote(program.command)}"
    # A program replaces the shell, so that it gets its signals itself. A function cannot.
    is_program = '[ -z "${BASH_VERSION-}" ] || type -P -- "$1" >/dev/null'
    return f'set -- {program.line}; if {is_program}; then exec "$@"; fi; "$@"'
