"""The `init` and `up` commands, which write a spec and launch it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive import cluster as library
from hive import core
from hive.cluster.cli import lookup
from hive.cluster.cli.lookup import DEFAULT_FILE, AnyOwner
from hive.cluster.cli.views import describe, describe_plan, names_of, summarize
from hive.core import InputError, cli
from hive.core.cli import DryRun, Json, Yes

if TYPE_CHECKING:
    from hive.cluster import Cluster, Plan, Quote


def init(
    file: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The spec file to write.")
    ] = DEFAULT_FILE,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The cluster's name.")
    ] = "train",
    nodes: Annotated[int, typer.Option(metavar="COUNT", help="The number of nodes.")] = 1,
    instance_type: Annotated[
        str, typer.Option(metavar="TYPE", help="The EC2 instance type of the nodes.")
    ] = "g5.xlarge",
    as_json: Json = False,
) -> None:
    """Write a commented spec for an EC2 cluster.

    Example: hive cluster init --nodes 2 --instance-type p4d.24xlarge
    """
    from importlib import resources

    values = {"name": name, "nodes": nodes, "instance_type": instance_type}
    library.Cluster.from_dict({**values, "provider": "ec2"})
    if file.exists() or file.is_symlink():
        raise InputError(f"{file} exists already.", remedy="Name another file.")
    template = (resources.files(__package__) / "cluster.yaml").read_text()
    with core.atomic_write(file) as draft:
        draft.write_text(template.format_map(values))
    cli.print_json({"file": file}) if as_json else cli.print_line(f"Wrote {file}.")
    argument = "" if file == DEFAULT_FILE else f" {file}"
    cli.note(f"See what it would cost with `hive cluster up{argument} --dry-run`.")


def up(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [--KEY VALUE]...",
            help="The spec file: by default ./cluster.yaml, or else the sandbox. "
            "A flag overrides any key of the spec.",
        ),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for SSH.")] = False,
    any_owner: AnyOwner = False,
    as_json: Json = False,
) -> None:
    """Launch a cluster, or bring it in line with its spec.

    Example: hive cluster up train.yaml --nodes 4 --max-lifetime 2h
    """
    cluster = _cluster_from(words or [])
    with cli.progress(f"Planning {cluster.name}"):
        if not any_owner and not dry_run:
            cluster.status().check_owner(cluster.name)
        plan = cluster.plan()
        quote = cluster.quote(plan) if plan or dry_run else None
    if dry_run and as_json:
        return cli.print_json(describe_plan(cluster, plan, quote))
    if dry_run:
        return lookup.show_plan(cluster, plan, quote, cli.print_line)
    _confirm_plan(cluster, plan, quote, yes=yes)
    cli.unwind_on_signals()
    with lookup.progress(cluster, f"Bringing up {cluster.name}") as report:
        applied = cluster.up(
            wait=not no_wait, removing=plan.remove, any_owner=any_owner, on_progress=report
        )
    if as_json:
        return cli.print_json(describe(cluster, cluster.nodes, cluster.status()))
    return _print_result(cluster, applied, waited=not no_wait)


def _cluster_from(words: Sequence[str]) -> Cluster:
    files, overrides = _split(words)
    if len(files) > 1:
        raise InputError(
            f"`up` takes one file, not both '{files[0]}' and '{files[1]}'.",
            remedy="See `hive cluster up --help`.",
        )
    if file := files[0] if files else lookup.default_file():
        return library.Cluster.from_file(file, overrides=overrides)
    if overrides.get("provider", "local") == "local":
        return lookup.sandbox(overrides)
    return library.Cluster.from_dict(overrides)


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, object]]:
    """Return the files, and the overrides from `--key VALUE`, `--key=VALUE` and a bare `--key`."""
    from hive.cluster.spec_parser import parse_flag

    files, overrides, remaining = [], {}, list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("--"):
            files.append(word)
            continue
        flag, equals, value = word.removeprefix("--").partition("=")
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        overrides[flag.replace("-", "_")] = parse_flag(flag, value)
    return files, overrides


def _confirm_plan(cluster: Cluster, plan: Plan, quote: Quote | None, *, yes: bool) -> None:
    if quote:
        lookup.show_plan(cluster, plan, quote, cli.note)
    if plan.remove:
        loss = f"remove {names_of(plan.remove)} with all files and processes"
        question = f"Shrink {cluster.name}, and {loss}?"
        cli.confirm_claims(plan.remove, question, yes=yes, always=True)
    elif quote:
        cli.confirm("Go ahead?", yes=yes)


def _print_result(cluster: Cluster, applied: Plan, *, waited: bool) -> None:
    cli.print_line(summarize(cluster, applied))
    if deadline := min(filter(None, (node.expires_at for node in cluster.nodes)), default=None):
        command = f"hive cluster extend {cluster.name} --by 2h"
        cli.note(f"Its lifetime ends at {core.format_time(deadline)}; `{command}` moves that.")
    if not waited and not applied.start and (cluster.spec.setup or cluster.spec.files):
        cli.note("Its files and setup are left for an `up` without --no-wait.")
    if applied.launch:
        example = "nvidia-smi -L" if getattr(cluster.spec, "simulated_gpus", 0) else "hostname"
        cli.note(f"Try `hive cluster run -w @{cluster.name} -- {example}`.")
        cli.note(f"Remove it with `hive cluster down {cluster.name}`.")
