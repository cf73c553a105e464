"""What this package adds to hive."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hive.core import Check, Command, ConfigSection, Preparation, hookimpl

if TYPE_CHECKING:
    from hive.core import Program


@hookimpl
def hive_commands() -> list[Command]:
    return [
        Command(
            "profile", "Capture traces, and say why a job is slow.", "hive.profiler.cli.app:app"
        )
    ]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    return [ConfigSection("profile", "hive.profiler.settings:ProfileSettings")]


@hookimpl
def hive_prepare_launch(program: Program) -> Preparation | None:
    from hive.profiler.capturing.injection import prepare

    return prepare(program)


@hookimpl
def hive_checks() -> list[Check]:
    from hive.profiler.capturing.injection import examine

    return [Check("profile", examine)]
