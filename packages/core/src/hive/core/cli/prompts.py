"""Asking before something is lost."""

import select
import sys
from collections.abc import Sequence

import typer

from hive.core.cli.output import note, printable, warn
from hive.core.domain.nodes import Node
from hive.core.domain.ranges import fold_names
from hive.core.errors import HiveError, InputError
from hive.core.hooks import Claim
from hive.core.plugins import claims_on
from hive.core.units import format_time

_NAP_S = 0.2
_LISTED_SINGLY = 10


def confirm(question: str, *, yes: bool) -> None:
    """Return if the user agrees or passed `--yes`, and raise otherwise."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(f"{question} There is no terminal to ask on.", remedy="Pass --yes.")
    while (answer := _ask(f"{question} [y/N]: ").lower()) not in ("y", "yes"):
        if answer in ("", "n", "no"):
            raise HiveError("Nothing was changed.")


def _ask(prompt: str) -> str:
    try:
        sys.stderr.write(printable(prompt))
        sys.stderr.flush()
        # In naps, since a Ctrl-C that comes just before a blocking read does not end it.
        while not select.select([sys.stdin], [], [], _NAP_S)[0]:
            pass
        if not (line := sys.stdin.buffer.readline()):
            raise typer.Abort
    except (KeyboardInterrupt, typer.Abort):
        note("")
        raise
    return line.decode(errors="replace").strip()


def confirm_claims(
    nodes: Sequence[Node],
    question: str,
    *,
    yes: bool,
    always: bool = False,
    keeps_files: bool = False,
) -> list[Claim]:
    """Name whoever holds these nodes or has unfetched results there, and if so ask `question`.

    Return their claims. It also asks if a plugin could not tell, and with `always` in any case.
    With `keeps_files`, unfetched results are named, but are no reason to ask.
    """
    failed: list[str] = []
    found = claims_on(nodes, on_failure=failed.append)
    _name_results([claim for claim in found if claim.kind == "results"])
    same: dict[tuple[str, str], list[Claim]] = {}
    for claim in found:
        if claim.kind == "hold":
            same.setdefault((claim.what, claim.holder), []).append(claim)
    for (what, holder), held in same.items():
        where = fold_names(claim.node for claim in held)
        until = max((claim.until for claim in held if claim.until), default=None)
        warn(
            f"{holder} holds {where} with {what}{f' until {format_time(until)}' if until else ''}."
        )
    if failed:
        names = fold_names(node.name for node in nodes)
        warn(f"hive cannot tell whether anyone holds {names}, or has unfetched results there.")
    if always or failed or same or (found and not keeps_files):
        confirm(question, yes=yes)
    return found


def _name_results(claims: Sequence[Claim]) -> None:
    for holder in dict.fromkeys(claim.holder for claim in claims):
        own = [claim for claim in claims if claim.holder == holder]
        where = fold_names(claim.node for claim in own)
        names = list(dict.fromkeys(claim.what for claim in own))
        what = fold_names(names) if len(names) > _LISTED_SINGLY else ", ".join(names)
        said = f"{holder} has never fetched the results of {what}, which are on {where}."
        warn(" ".join(filter(None, [said, own[0].remedy])))
