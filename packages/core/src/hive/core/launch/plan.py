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
class Plan:
    """What all ranks of a run have in common."""

    record: RunRecord
    program: Program
    preparations: list[Preparation]
    grace: timedelta
    timeout: timedelta | None
    input: Literal["stdin", "terminal"] | None
    """Also the name of the pipe in the rank's folder through which that is set up."""
    log_limit: int
    device_variables: tuple[str, ...]
    """The names of the variables that show a rank its AMD GPUs."""
    heartbeat: Heartbeat | None = None
    """How the client of an attached run shows that it is there. A detached run has none."""
    named: bool = False
    """Whether the caller may repeat its start."""

    def script(self, target: Target, devices: Variables) -> str:
        """It prepares the rank, and starts it once it is sent `go_line`."""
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
        become = shell.assign(program=self._program_script(target, devices))
        become += folder.scripts("exec_program")
        attached = not self.record.detached
        if self.input == "terminal":
            # It runs in the terminal's session, which has none of what this one has set up.
            alone = f"{functions}{folder.functions_for(target)}cd {self._cwd(target)}\n{become}"
            become = shell.assign(in_terminal=f"{alone}hive_exec_program")
        supervisor = (
            become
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
        leave = "".join(f"unset {mark}\n" for mark in inherited_marks() if target.node.local)
        leave += shell.assign(supervisor=functions + supervisor)
        return leave + folder.scripts("detach")

    def _cwd(self, target: Target) -> str:
        cwd = self.program.cwd or ""
        here = target.node.local and not cwd.startswith("~")
        return shell.quote_path(str(Path(cwd).absolute()) if here else cwd)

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
        files = {name: data for each in self.preparations for name, data in each.files.items()}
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
        own = {
            "HIVE_RUN_ID": target.run,
            "HIVE_RANK": str(target.rank),
            "HIVE_NODE": target.node.name,
            **({"HIVE_HOLDER": target.holder} if target.holder else {}),
        }
        steps = _exports({**defaults, **program.env, **own, **devices})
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


def inherited_marks() -> list[str]:
    """The variables by which a run that hive is itself in would end what we start here."""
    marks = [name for name in os.environ if re.fullmatch(r"HIVE_(RUN|COMMAND)_[0-9a-f_]+", name)]
    return [*marks, "WINDOWID"] if os.environ.get("WINDOWID", "").startswith("HIVE_") else marks


def go_line(peers: Variables) -> bytes:
    return os.fsencode("; ".join(_exports(peers)) + "\n")


def seconds_until(moment: datetime) -> str:
    return f"{max((moment - datetime.now(UTC)).total_seconds(), 0):.3f}"


def tenths(duration: timedelta) -> int:
    return round(duration.total_seconds() * 10)


def with_defaults(program: Program, settings: RunSettings, targets: list[Target]) -> Program:
    fixed = {*DEVICE_VARIABLES, "CUDA_DEVICE_ORDER"} & program.env.keys()
    if fixed and any(target.devices is not None for target in targets):
        raise InputError(
            f"{min(fixed)} cannot be set on a run that has devices, since hive sets it.",
            remedy="Select the devices that you want instead.",
        )
    program = replace(
        program,
        env={**settings.env, **program.env},
        cwd=settings.cwd if program.cwd is None else program.cwd,
        setup=settings.setup if program.setup is None else program.setup,
    )
    whole = [_command(program), shlex.quote(program.setup or ""), *_exports(program.env)]
    if len(os.fsencode("".join(whole))) > MAX_PROGRAM_BYTES:
        raise InputError(
            f"The command, setup and variables are over the limit of {MAX_PROGRAM_BYTES:,} bytes.",
            remedy="Put them in a script.",
        )
    return program


def preparations_for(run_id: str, program: Program) -> list[Preparation]:
    found = plugins.installed().collect(
        "hive_prepare_launch", Preparation, run_id=run_id, program=program
    )
    return [preparation for _, preparation in found]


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
