"""The commands that bring clusters up, list them and take them down."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive import cluster as library
from hive.cluster.cli.views import describe, names_of, print_clusters, summarize
from hive.core import HiveError, InputError, cli
from hive.core.cli import Json, Yes

if TYPE_CHECKING:
    from hive.cluster import Cluster
    from hive.core import Node

DEFAULT_FILE = Path("cluster.yaml")
SANDBOX = "sandbox"


def up(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="By default ./cluster.yaml, or else the sandbox."),
    ] = None,
    yes: Yes = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for SSH.")] = False,
    as_json: Json = False,
) -> None:
    """Launch a cluster, or bring it in line with its spec.

    Example: hive cluster up train.yaml
    """
    file = file or _default_file()
    cluster = library.Cluster.from_file(file) if file else _sandbox()
    surplus = cluster.plan().remove
    if surplus:
        _confirm_removal(surplus, f"Shrink {cluster.name}, and remove {names_of(surplus)}", yes=yes)
    _roll_back_on_termination()
    with cli.progress(f"Bringing up {cluster.name}"):
        done = cluster.up(wait=not no_wait, removing=surplus)
    if as_json:
        cli.print_json(describe(cluster, cluster.nodes))
        return
    cli.print_line(summarize(cluster, done))
    if done.launch:
        example = "nvidia-smi -L" if getattr(cluster.spec, "simulated_gpus", 0) else "hostname"
        cli.note(f"Try `hive cluster run -w @{cluster.name} -- {example}`.")
        cli.note(f"Remove it with `hive cluster down {cluster.name}`.")


def ls(as_json: Json = False) -> None:
    """List the clusters, with their state as it is now.

    Example: hive cluster ls --json
    """
    with cli.progress("Looking for clusters"):
        clusters = [_look_at(cluster) for cluster in library.list_clusters()]
    if as_json:
        cli.print_json(clusters)
    else:
        print_clusters(clusters)


def down(
    which: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|FILE]", help="By default ./cluster.yaml, or else the sandbox."
        ),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove a cluster, with its files and its processes.

    Example: hive cluster down sandbox --yes
    """
    cluster = _find(str(_default_file() or SANDBOX) if which is None else which)
    if nodes := cluster.refresh():
        _confirm_removal(nodes, f"Take down {cluster.name}, and remove {names_of(nodes)}", yes=yes)
    with cli.progress(f"Taking down {cluster.name}"):
        removed = cluster.down()
    if as_json:
        cli.print_json({"name": cluster.name, "removed": [node.name for node in removed]})
    elif removed:
        cli.print_line(f"{cluster.name} is down: removed {names_of(removed)}.")
    else:
        cli.print_line(f"{cluster.name} has no nodes, and nothing of it is left.")


def _default_file() -> Path | None:
    return DEFAULT_FILE if DEFAULT_FILE.exists() or DEFAULT_FILE.is_symlink() else None


def _sandbox() -> Cluster:
    """The sandbox that there is, whatever its size, or else the usual one."""
    try:
        existing = library.Cluster.named(SANDBOX)
    except InputError:
        existing = None
    if existing and existing.spec.provider == "local" and existing.refresh():
        return existing
    return library.Cluster.from_dict(
        {"name": SANDBOX, "provider": "local", "nodes": 2, "simulated_gpus": 4}
    )


def _find(which: str) -> Cluster:
    """A cluster's name has no dot or slash, and wins over a file of the same name."""
    if "." in which or "/" in which:
        return library.Cluster.from_file(which)
    try:
        return library.Cluster.named(which)
    except InputError:
        if not Path(which).is_file():
            raise
    return library.Cluster.from_file(which)


def _look_at(cluster: Cluster) -> dict[str, object]:
    try:
        return describe(cluster, cluster.refresh())
    except HiveError as error:
        return describe(cluster, None, error=str(error))


def _confirm_removal(nodes: Sequence[Node], action: str, *, yes: bool) -> None:
    question = f"{action} with all files and processes?"
    if not cli.confirm_claims(nodes, question, yes=yes):
        cli.confirm(question, yes=yes)


def _roll_back_on_termination() -> None:
    """Treat `kill` and a closed terminal as Ctrl-C, unless our caller ignores them."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
