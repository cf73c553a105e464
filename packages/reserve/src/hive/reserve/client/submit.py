"""Submits jobs from this machine, with the user's run defaults and current folder."""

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
    """The queued jobs, and the snapshot of the user's folder if one was uploaded."""

    jobs: list[Job]
    snapshot: Snapshot | None = None


def command_spec(program: Program) -> CommandSpec:
    """Return the job's command for a program, with the user's `[run]` defaults filled in."""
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


def submit_job(jobs: Jobs, user: str, request: JobRequest) -> SubmitResult:
    """Queue the jobs of a request, after deciding which folder they run in.

    Unless the request names a folder, they run in the current one if the nodes share it, and
    otherwise in a snapshot of it. The home folder and its parents are never copied.
    """
    work, snapshot, current_folder = request.work, None, Path.cwd()
    if work.cwd is None and (sharing := _find_shared_folder(jobs, user, request, current_folder)):
        work = replace(work, cwd=sharing.cwd, witnesses=sharing.witnesses)
    if work.cwd is None and not Path.home().resolve().is_relative_to(current_folder):
        snapshot = list_snapshot(current_folder, limit_mib=reserve_settings().snapshot_limit)
        work = replace(work, snapshot=jobs.keep_snapshot(user, pack(snapshot)))
    return SubmitResult(jobs.submit(user, replace(request, work=work)), snapshot)


def _find_shared_folder(
    jobs: Jobs, user: str, request: JobRequest, current_folder: Path
) -> folders.FolderSharing | None:
    with ExitStack() as stack:
        try:
            marker = stack.enter_context(folders.create_marker(current_folder))
        except OSError:
            return None
        return jobs.shared_folder(user, request, marker)
