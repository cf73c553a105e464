"""Finds the cluster that a command refers to, and shows its plan and progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive import cluster as library
from hive.cluster.cli.views import plan_lines
from hive.core import InputError, cli

if TYPE_CHECKING:
    from hive.cluster import Cluster, Plan, Quote

DEFAULT_FILE = Path("cluster.yaml")
SANDBOX = "sandbox"

NameOrFile = Annotated[
    str | None,
    typer.Argument(
        metavar="[NAME|FILE]",
        help="The cluster or its spec: by default ./cluster.yaml, or else the sandbox.",
    ),
]
Region = Annotated[
    str | None, typer.Option("--region", metavar="REGION", help="Look in this cloud region.")
]
AnyOwner = Annotated[
    bool, typer.Option("--any-owner", help="Allow changing a colleague's cluster.")
]


def default_file() -> Path | None:
    """Return ./cluster.yaml if it exists, even as a broken link."""
    return DEFAULT_FILE if DEFAULT_FILE.exists() or DEFAULT_FILE.is_symlink() else None


def sandbox(overrides: Mapping[str, object]) -> Cluster:
    """Return the existing sandbox, or else one of the default size, with the overrides applied."""
    values = {"name": SANDBOX, "provider": "local", "nodes": 2, "simulated_gpus": 4}
    try:
        existing = library.Cluster.named(str(overrides.get("name", SANDBOX)), provider="local")
    except InputError:
        existing = None
    if existing and existing.refresh():
        values = existing.spec.model_dump()
    return library.Cluster.from_dict({**values, **overrides})


def find(name_or_file: str | None, region: str | None, *, any_owner: bool) -> Cluster:
    """Return the cluster that an argument names, after checking that the user may change it."""
    with cli.progress("Looking for the cluster"):
        cluster = _find(
            str(default_file() or SANDBOX) if name_or_file is None else name_or_file, region
        )
        if not any_owner:
            cluster.status().check_owner(cluster.name)
    return cluster


def _find(name_or_file: str, region: str | None) -> Cluster:
    """Treat the argument as a name if it has no dot or slash, and fall back to a file."""
    if "." not in name_or_file and "/" not in name_or_file:
        try:
            return library.Cluster.named(name_or_file, region=region)
        except InputError:
            if not Path(name_or_file).is_file():
                raise
    return library.Cluster.from_file(name_or_file, overrides={"region": region} if region else None)


def show_plan(
    cluster: Cluster, plan: Plan, quote: Quote | None, print_line: Callable[[str], None]
) -> None:
    """Print the plan and its price with `print_line`, and the quote's warnings on stderr."""
    for line in plan_lines(cluster, plan, quote):
        print_line(line)
    for warning in quote.warnings if quote else ():
        cli.warn(warning)


@contextmanager
def progress(cluster: Cluster, message: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner, and yield a function that prints each new line of progress once.

    A cloud takes minutes, so its lines stay on the screen. The sandbox's are not printed.
    """
    printed: set[str] = set()

    def report(line: str) -> None:
        if line not in printed and cluster.spec.provider != "local":
            printed.add(line)
            cli.note(line)

    with cli.progress(message):
        yield report
