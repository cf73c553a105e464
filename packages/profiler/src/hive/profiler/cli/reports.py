"""The commands that read traces. Each imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from hive.core.cli import Json, print_json, print_line, print_table, progress, warn

commands = typer.Typer(rich_markup_mode=None)


@commands.command()
def report(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Trace files, or folders of them.")
    ],
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The most ops to list.")] = 15,
    as_json: Json = False,
) -> None:
    """Total PyTorch, JAX, TensorFlow and sampled traces.

    Example: hive profile report runs
    """
    from hive import profiler
    from hive.profiler.report.document import as_document
    from hive.profiler.report.tables import tables_of

    with progress("Reading"):
        totals = profiler.analyze(profiler.read(*paths), top=top)
    if as_json:
        print_json(as_document(totals))
        return
    for place, table in enumerate(tables_of(totals)):
        print_line(f"\n{table.title}" if place else table.title)
        print_table(table.columns, table.rows, right=table.numbers)
    for warning in totals.warnings:
        warn(warning)
