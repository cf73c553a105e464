"""What every run gets so that it can be sampled, and the requests that the hook reads.

Under the run's folder, which only its owner can enter:

    profile/version                 of this protocol
    profile/hook/                   first on PYTHONPATH
    profile/captures/ID/request     written by the client
    profile/captures/ID/*.samples   one from each Python process
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hive.core import Diagnosis, InputError, Preparation, Program
from hive.profiler.settings import hook_is_on

VERSION = "1"
FOLDER = "profile"
WHOLE_RUN = "whole-run"
INTERVAL_S = 0.01

_WHOLE_RUN_MARK = "HIVE_PROFILE_WHOLE_RUN"
_HOOK = Path(__file__).with_name("hook")
_SWITCH_ON = "Set `hook = true` under [profile] in the config, and unset HIVE_PROFILE__HOOK."


def prepare(program: Program) -> Preparation | None:
    if not hook_is_on():
        return None
    files = {f"{FOLDER}/hook/{file.name}": file.read_bytes() for file in _HOOK.glob("*.py")}
    files[f"{FOLDER}/version"] = VERSION.encode()
    if _WHOLE_RUN_MARK in program.env:
        files[f"{FOLDER}/captures/{WHOLE_RUN}/request"] = request("inf", "inf").encode()
    return Preparation(files=files, prepend={"PYTHONPATH": f"{FOLDER}/hook"})


def sampled_from_the_start(program: Program) -> Program:
    if not hook_is_on():
        raise InputError("The profiling hook is switched off.", remedy=_SWITCH_ON)
    return replace(program, env={**program.env, _WHOLE_RUN_MARK: "1"})


def request(duration: str, expires: str) -> str:
    """In seconds. No process takes it up after `expires`, a Unix time on the node's clock."""
    return (
        f"version={VERSION} kind=sample interval={INTERVAL_S} duration={duration} expires={expires}"
    )


def examine() -> Iterator[Diagnosis]:
    if hook_is_on():
        yield Diagnosis("ok", "New runs can be sampled with `hive profile run:ID`.")
    else:
        yield Diagnosis("ok", "The hook is switched off, so new runs cannot be sampled.")
