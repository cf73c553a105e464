"""Injects the profiling hook into each run, and builds the requests that the hook reads.

The client and the hook communicate through these files. They are under `profile/` in the run's
folder, which only its owner can enter.

    version                 of this protocol
    hook/                   first on PYTHONPATH
    servers/PID             the port of that process's JAX profiler server
    pytorch/PID             that process has imported PyTorch, so its answer is waited for
    captures/ID/request     from the client; removing it ends the recording
    captures/ID/stop        from the client: end now, and keep what there is
    captures/ID/traced      some process has traced steps, so the others stop sampling
    captures/ID/PID-TIME.*  from each Python process:
        .busy               it is recording
        .done               it has finished; lines of `warning`, `busy` or `unfinished`, a tab, text
        .samples            its stacks
        .trace              what PyTorch's profiler wrote
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hive.core import Diagnosis, InputError, Preparation, Program
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.settings import profile_settings

VERSION = "1"
FOLDER = "profile"
WHOLE_RUN = "whole-run"
ANSWER_TIMEOUT_S = 10
DEFAULT_STEPS = 10

_WHOLE_RUN_REQUEST = "HIVE_PROFILE_WHOLE_RUN"
_HOOK = Path(__file__).with_name("hook")
_SWITCH_ON = "Set `hook = true` under [profile] in the config, and unset HIVE_PROFILE__HOOK."


def prepare_launch(program: Program) -> Preparation | None:
    """Return the hook's files and PYTHONPATH entry for a run, or None if the hook is off."""
    if not profile_settings().hook:
        return None
    files = {f"hook/{file.relative_to(_HOOK)}": file.read_bytes() for file in _HOOK.rglob("*.py")}
    files["version"] = VERSION.encode()
    if request := program.env.get(_WHOLE_RUN_REQUEST):
        files[f"captures/{WHOLE_RUN}/request"] = request.encode()
    return Preparation(
        files={f"{FOLDER}/{name}": content for name, content in files.items()},
        prepend={"PYTHONPATH": f"{FOLDER}/hook"},
    )


def with_whole_run_request(program: Program, options: CaptureOptions) -> Program:
    """Return the program with a request for the hook to record it from its start."""
    if not profile_settings().hook:
        raise InputError("The profiling hook is switched off.", remedy=_SWITCH_ON)
    request = _request(
        options,
        start="launch",
        duration=options.seconds if options.duration else "inf",
        steps="inf" if options.duration else options.steps or DEFAULT_STEPS,
        sample=1,
    )
    return replace(program, env={**program.env, _WHOLE_RUN_REQUEST: request})


def live_request(options: CaptureOptions) -> str:
    """Return the request to record a running job.

    It lacks `start=`, a Unix time that the node adds from its own clock.
    """
    return _request(
        options,
        lifetime=ANSWER_TIMEOUT_S,
        duration="inf" if options.steps else options.seconds,
        steps=options.steps or "inf",
        sample=int(not options.steps),
    )


def _request(options: CaptureOptions, **fields: object) -> str:
    fields |= {"skip": options.skip, "memory": int(options.memory), "trace": 1 - options.stacks}
    return " ".join(f"{name}={value}" for name, value in {"version": VERSION, **fields}.items())


def diagnose() -> Iterator[Diagnosis]:
    """Report whether the hook is on, so that new runs can be profiled."""
    if profile_settings().hook:
        yield Diagnosis("ok", "New runs can be profiled with `hive profile run:ID`.")
    else:
        yield Diagnosis("ok", "The profiling hook is switched off, so new runs cannot be profiled.")
