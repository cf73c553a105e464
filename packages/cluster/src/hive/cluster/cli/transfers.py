"""The `put` and `get` commands, which copy files to and from nodes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from hive import cluster as library
from hive import core
from hive.core import InputError, cli
from hive.core.cli import Except, Json, On

if TYPE_CHECKING:
    from hive.cluster import Transfer
    from hive.core import Node

Fanout = Annotated[
    int, typer.Option(metavar="COUNT", min=1, help="The most nodes to copy to or from at a time.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="PATTERN",
        help="Leave out the files and folders that match, such as data or '*.pt'. Repeatable.",
    ),
]


def put(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE... DEST",
            help="Local files, folders or globs, then a destination relative to the home folder. "
            "End DEST with / to copy into it.",
        ),
    ],
    on: On = None,
    except_nodes: Except = None,
    exclude: Exclude = None,
    fanout: Fanout = 16,
    as_json: Json = False,
) -> None:
    """Copy files and folders to the nodes, skipping what is unchanged.

    Example: hive cluster put -w @train src train.py project/
    """
    sources, destination = _split(paths)
    shell = library.Shell(core.select(on, exclude=except_nodes))
    with _progress_meter("Sending") as show:
        transfers = shell.put(
            sources,
            destination,
            exclude=exclude or (),
            fanout=fanout,
            check=False,
            on_progress=show,
        )
    _finish(transfers, "to", [destination], as_json=as_json)


def get(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE... DEST",
            help="Files, folders or quoted globs on the nodes, then a local folder. Each node's "
            "files go to DEST/0, DEST/1 and so on.",
        ),
    ],
    on: On = None,
    except_nodes: Except = None,
    exclude: Exclude = None,
    flat: Annotated[
        bool, typer.Option("--flat", help="Copy from a single node straight into DEST.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Also replace files and links that you made or edited."),
    ] = False,
    fanout: Fanout = 16,
    as_json: Json = False,
) -> None:
    """Copy files and folders from the nodes, skipping what is unchanged.

    Example: hive cluster get -w @train 'runs/*/metrics.json' results
    """
    sources, destination = _split(paths)
    shell = library.Shell(core.select(on, exclude=except_nodes))
    cli.unwind_on_signals()
    with _progress_meter("Fetching") as show:
        transfers = shell.get(
            sources,
            destination,
            flat=flat,
            exclude=exclude or (),
            overwrite=overwrite,
            fanout=fanout,
            check=False,
            on_progress=show,
        )
    _finish(transfers, "into", sources, as_json=as_json)


def _split(paths: Sequence[str]) -> tuple[list[str], str]:
    *sources, destination = paths
    if not sources:
        raise InputError("The destination is missing.", remedy="Add it last, such as a plain `.`.")
    return sources, destination


@contextmanager
def _progress_meter(verb: str) -> Iterator[Callable[[Node, int, int], None]]:
    counts: dict[str, tuple[int, int]] = {}
    lock = threading.Lock()

    def show(node: Node, done: int, total: int) -> None:
        with lock:
            counts[node.name] = done, total
            done, total = map(sum, zip(*counts.values(), strict=True))
        if total:
            amounts = f"{core.format_size(done)} of {core.format_size(total)}"
            update(f"{verb}: {amounts} ({done / total:.0%})")

    with cli.progress(verb) as update:
        yield show


def _finish(
    transfers: Sequence[Transfer], preposition: str, remote_paths: Sequence[str], *, as_json: bool
) -> NoReturn:
    errors = dict.fromkeys(transfer.error for transfer in transfers if transfer.error)
    if as_json:
        cli.print_json([vars(transfer) | {"node": transfer.node.name} for transfer in transfers])
    else:
        _summarize(
            [transfer for transfer in transfers if not transfer.error or transfer.kept], preposition
        )
    for error in errors:
        cli.note(f"Error: {error}")
    failed = any(transfer.error and not transfer.kept for transfer in transfers)
    if failed and any(Path(path).is_relative_to(Path.home()) for path in remote_paths):
        cli.note("Your shell turns ~ into this machine's home. Quote it to mean the node's.")
    raise typer.Exit(1 if errors else 0)


def _summarize(transfers: Sequence[Transfer], preposition: str) -> None:
    nodes_by_summary: dict[str, list[str]] = {}
    for transfer in transfers:
        copied = f"{core.plural(transfer.files, 'file')} ({core.format_size(transfer.bytes)})"
        skipped = f", {transfer.skipped:,} unchanged" if transfer.skipped else ""
        kept = f", {len(transfer.kept):,} kept" if transfer.kept else ""
        summary = f"{copied} {preposition} {transfer.path}{skipped}{kept}"
        nodes_by_summary.setdefault(summary, []).append(transfer.node.name)
    for summary, names in nodes_by_summary.items():
        cli.print_line(f"{core.fold_names(names)}: {summary}")
