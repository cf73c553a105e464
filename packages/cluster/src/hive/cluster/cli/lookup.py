"""Which cluster a command is about, and asking before it is changed."""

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

Which = Annotated[
    str | None,
    typer.Argument(metavar="[NAME|FILE]", help="By default ./cluster.yaml, or else the sandbox."),
]
Region = Annotated[
    str | None, typer.Option("--region", metavar="REGION", help="Look in this cloud region.")
]
AnyOwner = Annotated[bool, typer.Option("--any-owner", help="Even if it is a colleague's.")]


def default_file() -> Path | None:
    return DEFAULT_FILE if DEFAULT_FILE.exists() or DEFAULT_FILE.is_symlink() else None


def sandbox(overrides: Mapping[str, object]) -> Cluster:
    """The sandbox that there is, whatever its size, or else the usual one."""
    values = {"name": SANDBOX, "provider": "local", "nodes": 2, "simulated_gpus": 4}
    try:
        existing = library.Cluster.named(str(overrides.get("name", SANDBOX)), provider="local")
    except InputError:
        existing = None
    if existing and existing.refresh():
        values = existing.spec.model_dump()
    return library.Cluster.from_dict({**values, **overrides})


def find(which: str | None, region: str | None, *, any_owner: bool) -> Cluster:
    """A cluster that the user may change."""
    with cli.progress("Looking for the cluster"):
        cluster = _find(str(default_file() or SANDBOX) if which is None else which, region)
        if not any_owner:
            cluster.status().refuse_anothers(cluster.name)
    return cluster


def _find(which: str, region: str | None) -> Cluster:
    """A cluster's name has no dot or slash, and wins over a file of the same name."""
    if "." not in which and "/" not in which:
        try:
            return library.Cluster.named(which, region=region)
        except InputError:
            if not Path(which).is_file():
                raise
    return library.Cluster.from_file(which, overrides={"region": region} if region else None)


def show_plan(
    cluster: Cluster, plan: Plan, quote: Quote | None, say: Callable[[str], None]
) -> None:
    for line in plan_lines(cluster, plan, quote):
        say(line)
    for warning in quote.warnings if quote else ():
        cli.warn(warning)


@contextmanager
def progress(cluster: Cluster, message: str) -> Iterator[Callable[[str], None]]:
    """A cloud takes minutes, so each piece of news stays on a line of its own."""
    told: set[str] = set()

    def tell(news: str) -> None:
        if news not in told and cluster.spec.provider != "local":
            told.add(news)
            cli.note(news)

    with cli.progress(message):
        yield tell
