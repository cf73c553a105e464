"""The `hive nodes` commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from hive.core.cli import probe_report
from hive.core.cli.apps import new_app
from hive.core.cli.options import DryRun, Except, Json, On, Yes
from hive.core.cli.output import note, print_json, print_line, print_table, progress, warn
from hive.core.cli.prompts import confirm_claims
from hive.core.config.sections import NodeSettings
from hive.core.config.validation import validate
from hive.core.domain.nodes import Node
from hive.core.domain.ranges import expand_names, fold_names
from hive.core.errors import InputError
from hive.core.inventory import editor
from hive.core.inventory.editor import Entries
from hive.core.inventory.importers.host_lists import HostsFormat, read_hosts
from hive.core.inventory.loader import LOCAL, load_inventory, node_names
from hive.core.selectors import select
from hive.core.units import parse_duration

app = new_app("List, probe, add and remove nodes.\n\nExample: hive nodes --probe -w @a100")

Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label", "-l", metavar="NAME", help="Label the nodes, so that @NAME selects them."
    ),
]
_JSON_KEYS = (
    *("id", "name", "address", "port", "user", "jump", "labels", "cluster", "rank", "state"),
    *("expires_at", "hourly_price", "shared_login", "source"),
)


@app.callback(invoke_without_command=True)
def list_nodes(
    context: typer.Context,
    on: On = None,
    exclude: Except = None,
    probe: Annotated[
        bool, typer.Option("--probe", help="Log in, and read devices, CPU, memory and disk.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a node's probe may take.")
    ] = "20s",
    as_json: Json = False,
) -> None:
    """List the selected nodes or, with `--probe`, their current readings."""
    if context.invoked_subcommand:
        return
    targets = select(on or "all", exclude=exclude)
    nodes = list(dict.fromkeys(target.node for target in targets))
    if probe:
        from hive.core.devices.probe import probe as probe_nodes

        with progress(f"Reading {fold_names(node.name for node in nodes)}"):
            readings = probe_nodes(nodes, timeout=parse_duration(timeout).total_seconds())
        probe_report.show(readings, targets, as_json=as_json)
    elif as_json:
        print_json([_as_json(node) for node in nodes])
    else:
        print_table(("NODE", "LOGIN", "GROUPS", "STATE", "SOURCE"), map(_row, nodes))
        if not on and all(node.source == LOCAL for node in nodes):
            note("Add nodes with `hive nodes add NAME`, or try a sandbox with `hive cluster up`.")


def _as_json(node: Node) -> dict[str, object]:
    return {key: getattr(node, key) for key in _JSON_KEYS}


def _row(node: Node) -> tuple[str | None, ...]:
    login = f"{node.user}@" * bool(node.user) + (node.address or node.name)
    login += f":{node.port}" * bool(node.port) + f" via {node.jump}" * bool(node.jump)
    groups = " ".join(f"@{group}" for group in (node.cluster, *node.labels) if group)
    return (
        node.name,
        "this machine" if node.local else login,
        groups or None,
        node.state,
        node.source,
    )


def _option(metavar: str, summary: str) -> Any:
    return typer.Option(metavar=metavar, help=summary)


@app.command()
def add(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="Node names or ranges. `local` is this machine."),
    ],
    address: Annotated[
        str | None,
        _option("HOST", "The address, if it is not the name. A range gives one to each node."),
    ] = None,
    port: Annotated[int | None, _option("PORT", "The SSH port.")] = None,
    user: Annotated[str | None, _option("NAME", "The account to log in to.")] = None,
    jump: Annotated[str | None, _option("HOST", "A node or host to connect through.")] = None,
    key: Annotated[str | None, _option("FILE", "The private key to log in with.")] = None,
    labels: Labels = None,
    as_json: Json = False,
) -> None:
    """Add nodes to your config.

    Example: hive nodes add 'gpu[01-08]' --user ubuntu --label a100
    """
    expanded = node_names(",".join(names))
    addresses = expand_names(address) if address else [None] * len(expanded)
    if len(addresses) != len(expanded):
        raise InputError(f"There are {len(expanded)} names, but --address gives {len(addresses)}.")
    key = key if not key or key.startswith("~") else str(Path(key).absolute())
    common = {"port": port, "user": user, "jump": jump, "key": key, "labels": labels}
    tables = {address: _table({"address": address, **common}) for address in set(addresses)}
    entries = {name: tables[address] for name, address in zip(expanded, addresses, strict=True)}
    _refuse_changes(entries)
    _add(entries, as_json=as_json)


def _table(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    settings = validate(NodeSettings, given, source="Options")
    return settings.model_dump(mode="json", exclude_unset=True)


def _refuse_changes(entries: Entries) -> None:
    for node in load_inventory():
        if node.name not in entries or node.source == LOCAL:
            continue
        if node.source != "config" or _differing_keys(node, entries[node.name]):
            raise InputError(
                f"{node.name} is already in the inventory, with other settings.",
                remedy="Change it with `hive config set`, or remove it first.",
            )


def _differing_keys(node: Node, table: Mapping[str, Any]) -> list[str]:
    current = {**vars(node), "labels": list(node.labels)}
    return [key for key, value in table.items() if current[key] != value]


@app.command("import")
def import_nodes(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="The file to import. By default ~/.ssh/config."),
    ] = None,
    kind: Annotated[
        HostsFormat | None,
        typer.Option(
            "--format",
            metavar="|".join(HostsFormat),
            help="The file's format. By default it is detected from the content.",
        ),
    ] = None,
    labels: Labels = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Add nodes from an SSH config, an MPI or pssh hostfile, or TensorHive's hosts_config.ini.

    Example: hive nodes import hostfile --label lab
    """
    extra = _table({"labels": labels})
    hosts = read_hosts(file or Path.home() / ".ssh" / "config", kind)
    entries = {name: {**table, **extra} for name, table in hosts.items()}
    _warn_of_differences(entries)
    if not dry_run:
        _add(entries, as_json=as_json)
        return
    nodes = [Node(name=name, source="config", **table) for name, table in entries.items()]
    if as_json:
        print_json([_as_json(node) for node in nodes])
    else:
        print_table(("NODE", "LOGIN", "GROUPS"), (_row(node)[:3] for node in nodes))


def _warn_of_differences(entries: Entries) -> None:
    """Name the settings that an import does not apply, because their node exists already."""
    inventory, names = load_inventory(), dict[str, list[str]]()
    for name, table in entries.items():
        node = inventory.get(name)
        if node and node.source != LOCAL and (keys := _differing_keys(node, table)):
            names.setdefault(", ".join(keys), []).append(name)
    for differing, existing in names.items():
        warn(
            f"The inventory has {fold_names(existing)} already, and keeps its own {differing}. "
            "Use `hive config set` to change that, or remove the node and import again."
        )


def _add(entries: Entries, *, as_json: bool) -> None:
    had_this_machine = load_inventory().get(LOCAL)
    added = editor.add_nodes(entries)
    if as_json:
        print_json([_as_json(node) for node in added])
        return
    if added:
        print_line(f"Added {fold_names(node.name for node in added)}.")
    if skipped := len(entries) - len(added):
        print_line(f"{skipped} {'was' if skipped == 1 else 'were'} in the inventory already.")
    if had_this_machine and not load_inventory().get(LOCAL):
        note("This machine is no longer listed. To keep it, run `hive nodes add local`.")
    if added:
        note("Next: `hive nodes --probe`.")


@app.command()
def remove(
    selectors: Annotated[
        list[str],
        typer.Argument(
            metavar="SELECTOR...", help="The nodes to remove: names, ranges or @labels."
        ),
    ],
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove nodes from your config. Ask first if they are booked or have unfetched results.

    Example: hive nodes remove 'gpu[07-08]'
    """
    targets = select(selectors)
    if any(target.devices is not None for target in targets):
        raise InputError("Only whole nodes can be removed, and that selector names devices.")
    nodes = list(dict.fromkeys(target.node for target in targets))
    names = fold_names(node.name for node in nodes)
    editor.check_removable(nodes)
    confirm_claims(nodes, f"Remove {names} all the same?", yes=yes)
    editor.remove_nodes(nodes)
    if as_json:
        print_json([_as_json(node) for node in nodes])
    else:
        print_line(f"Removed {names}.")
