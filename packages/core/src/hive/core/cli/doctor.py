"""The `hive doctor` command."""

from collections.abc import Iterator
from dataclasses import asdict

import typer

from hive.core import plugins
from hive.core.cli.apps import new_app
from hive.core.cli.options import Json
from hive.core.cli.output import print_json, print_table, progress
from hive.core.errors import HiveError
from hive.core.hooks import Check, Diagnosis

app = new_app()


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the setup of every installed package, and say how to fix any problem.

    The exit status is 1 if a check failed.

    Example: hive doctor --json
    """
    results: list[tuple[str, Diagnosis]] = []
    with progress("Checking") as update:
        for plugin, check in plugins.installed().collect("hive_checks", Check):
            update(f"Checking {check.name}")
            results += [(check.name, diagnosis) for diagnosis in _diagnoses(plugin, check)]
    if as_json:
        print_json([{"check": name, **asdict(diagnosis)} for name, diagnosis in results])
    else:
        rows = ((name, d.status, f"{d.message} {d.remedy or ''}") for name, d in results)
        print_table(("CHECK", "STATUS", "DETAIL"), rows)
    if any(diagnosis.status == "failed" for _, diagnosis in results):
        raise typer.Exit(1)


def _diagnoses(plugin: str, check: Check) -> Iterator[Diagnosis]:
    try:
        for diagnosis in check.run():
            yield Diagnosis(diagnosis.status, diagnosis.message, remedy=diagnosis.remedy)
    except HiveError as error:
        yield Diagnosis("failed", error.message, remedy=error.remedy)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a broken plugin fails alone
        yield Diagnosis("failed", f"The plugin '{plugin}' failed: {plugins.describe(error)}")
