"""The `ls`, `stop`, `start`, `extend` and `down` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from hive import cluster as library
from hive import core
from hive.cluster.cli import lookup
from hive.cluster.cli.lookup import AnyOwner, NameOrFile, Region
from hive.cluster.cli.views import describe, names_of, print_clusters
from hive.core import HiveError, InputError, cli
from hive.core.cli import Json, Yes

if TYPE_CHECKING:
    from hive.cluster import Cluster
    from hive.core import Node


def ls(
    region: Region = None,
    all_regions: Annotated[
        bool, typer.Option("--all-regions", help="Look in every region, for forgotten clusters.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the clusters, with their state and their cost so far.

    Example: hive cluster ls --all-regions
    """
    with cli.progress("Looking for clusters"):
        existing = library.list_clusters(region="all" if all_regions else region)
        clusters = [_describe_or_error(cluster) for cluster in existing]
    if as_json:
        cli.print_json(clusters)
    else:
        print_clusters(clusters)


def stop(
    name_or_file: NameOrFile = None,
    region: Region = None,
    yes: Yes = False,
    any_owner: AnyOwner = False,
    as_json: Json = False,
) -> None:
    """Stop a cluster's nodes, and keep their disks.

    Example: hive cluster stop train
    """
    cluster = lookup.find(name_or_file, region, any_owner=any_owner)
    if nodes := [node for node in cluster.refresh() if node.state not in ("stopped", "lost")]:
        for warning in cluster.stop_warnings():
            cli.warn(warning)
        question = f"Stop {names_of(nodes)}, with all processes?"
        cli.confirm_claims(nodes, question, yes=yes, always=True)
    with lookup.progress(cluster, f"Stopping {cluster.name}") as report:
        stopped = cluster.stop(any_owner=any_owner, on_progress=report)
    _print_result(cluster, "stopped", stopped, as_json=as_json)
    cli.note(f"It keeps its disks until `hive cluster down {cluster.name}`; `start` resumes it.")


def start(
    name_or_file: NameOrFile = None,
    region: Region = None,
    yes: Yes = False,
    any_owner: AnyOwner = False,
    as_json: Json = False,
) -> None:
    """Start a stopped cluster, for a new max_lifetime.

    Example: hive cluster start train
    """
    cluster = lookup.find(name_or_file, region, any_owner=any_owner)
    off = [node for node in cluster.refresh() if node.state in ("stopping", "stopped")]
    plan = library.Plan(start=tuple(off), applies_spec=False)
    if plan and (quote := cluster.quote(plan)):
        lookup.show_plan(cluster, plan, quote, cli.note)
        cli.confirm("Go ahead?", yes=yes)
    cli.unwind_on_signals()
    with lookup.progress(cluster, f"Starting {cluster.name}") as report:
        started = cluster.start(any_owner=any_owner, on_progress=report)
    _print_result(cluster, "started", started, as_json=as_json)


def extend(
    name_or_file: NameOrFile = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Add this time to the cluster's deadline."),
    ] = None,
    lifetime: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="DURATION",
            help="Stop the cluster this long from now, or never with `none`.",
        ),
    ] = None,
    region: Region = None,
    any_owner: AnyOwner = False,
    as_json: Json = False,
) -> None:
    """Move the time at which a cluster stops itself.

    Example: hive cluster extend train --by 4h
    """
    if (by is None) == (lifetime is None):
        raise InputError("`extend` takes one of --by and --for.", remedy="For example: --by 4h.")
    cluster = lookup.find(name_or_file, region, any_owner=any_owner)
    with cli.progress(f"Extending {cluster.name}"):
        deadline = cluster.extend(by=by, lifetime=lifetime, any_owner=any_owner)
    if as_json:
        cli.print_json({"name": cluster.name, "expires_at": deadline})
    else:
        until = core.format_time(deadline) if deadline else "you stop it"
        cli.print_line(f"{cluster.name} now runs until {until}.")


def down(
    name_or_file: NameOrFile = None,
    region: Region = None,
    yes: Yes = False,
    any_owner: AnyOwner = False,
    as_json: Json = False,
) -> None:
    """Remove a cluster, with its files and its processes.

    Example: hive cluster down sandbox --yes
    """
    cluster = lookup.find(name_or_file, region, any_owner=any_owner)
    unfetched = []
    if nodes := cluster.refresh():
        loss = f"remove {names_of(nodes)} with all files and processes"
        question = f"Take down {cluster.name}, and {loss}?"
        claims = cli.confirm_claims(nodes, question, yes=yes, always=True)
        unfetched = [
            {"what": claim.what, "holder": claim.holder, "node": claim.node}
            for claim in claims
            if claim.kind == "results"
        ]
    with lookup.progress(cluster, f"Taking down {cluster.name}") as report:
        removed = cluster.down(any_owner=any_owner, on_progress=report)
    if as_json:
        names = [node.name for node in removed]
        cli.print_json({"name": cluster.name, "removed": names, "unfetched": unfetched})
    elif removed:
        cli.print_line(f"{cluster.name} is down: removed {names_of(removed)}.")
    else:
        where = f" in {region}" if (region := getattr(cluster.spec, "region", None)) else ""
        cli.print_line(f"{cluster.name} has no nodes{where}, and nothing of it is left.")


def _describe_or_error(cluster: Cluster) -> dict[str, object]:
    try:
        return describe(cluster, cluster.refresh(), cluster.status())
    except HiveError as error:
        return describe(cluster, None, None, error=str(error))


def _print_result(cluster: Cluster, verb: str, nodes: list[Node], *, as_json: bool) -> None:
    if as_json:
        cli.print_json({"name": cluster.name, verb: [node.name for node in nodes]})
    else:
        change = f"{verb} {names_of(nodes)}" if nodes else "nothing changed"
        cli.print_line(f"{cluster.name}: {change}.")
