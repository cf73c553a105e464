"""Registers the profiler's commands, settings, launch hook and health check with hive."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hive.core import Check, Command, ConfigSection, Preparation, hookimpl

if TYPE_CHECKING:
    from hive.core import Program


@hookimpl
def hive_commands() -> list[Command]:
    """Add the `hive profile` command."""
    return [
        Command(
            "profile", "Capture traces, and say why a job is slow.", "hive.profiler.cli.app:app"
        )
    ]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    """Add the `[profile]` section to the config."""
    return [ConfigSection("profile", "hive.profiler.settings:ProfileSettings")]


@hookimpl
def hive_prepare_launch(program: Program) -> Preparation | None:
    """Add the profiling hook to a run that is about to start."""
    from hive.profiler.captures.injection import prepare_launch

    return prepare_launch(program)


@hookimpl
def hive_checks() -> list[Check]:
    """Add the check that reports whether new runs can be profiled."""
    from hive.profiler.captures.injection import diagnose

    return [Check("profile", diagnose)]
