"""Submitting from this machine: with the user's own defaults, and in their folder."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from hive.core import Program, RunSettings, load_settings
from hive.reserve.api.protocol import Jobs
from hive.reserve.domain.jobs import CommandSpec, Job, JobRequest
from hive.reserve.execution import folders
from hive.reserve.execution.snapshots import Snapshot, list_snapshot, pack
from hive.reserve.settings import reserve_settings


@dataclass(frozen=True)
class SubmitResult:
    jobs: list[Job]
    snapshot: Snapshot | None = None


def command_spec(program: Program) -> CommandSpec:
    defaults = load_settings("run", RunSettings)
    env = dict(defaults.env)
    if "device_variables" in defaults.model_fields_set:
        env["HIVE_RUN__DEVICE_VARIABLES"] = ",".join(defaults.device_variables)
    return CommandSpec(
        command=program.command if isinstance(program.command, str) else tuple(program.command),
        env={**env, **program.env},
        setup=defaults.setup if program.setup is None else program.setup,
        cwd=defaults.cwd if program.cwd is None else program.cwd,
    )


def submit_job(jobs: Jobs, user: str, wanted: JobRequest) -> SubmitResult:
    """Unless it names a folder, it runs in this one if the nodes share it, and else in a copy."""
    work, snapshot, here = wanted.work, None, Path.cwd()
    if work.cwd is None and (sharing := _shared(jobs, user, wanted, here)):
        work = replace(work, cwd=sharing.cwd, witnesses=sharing.witnesses)
    if work.cwd is None and not Path.home().resolve().is_relative_to(here):
        snapshot = list_snapshot(here, limit_mib=reserve_settings().snapshot_limit)
        work = replace(work, snapshot=jobs.keep_snapshot(user, pack(snapshot)))
    return SubmitResult(jobs.submit(user, replace(wanted, work=work)), snapshot)


def _shared(jobs: Jobs, user: str, wanted: JobRequest, here: Path) -> folders.FolderSharing | None:
    with ExitStack() as stack:
        try:
            marker = stack.enter_context(folders.create_marker(here))
        except OSError:
            return None
        return jobs.shared_folder(user, wanted, marker)
