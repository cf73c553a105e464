"""Asks for confirmation before work or data could be lost."""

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

_POLL_INTERVAL_S = 0.2
_MAX_UNFOLDED_NAMES = 10


def confirm(question: str, *, yes: bool) -> None:
    """Ask a yes-or-no question, and return only if the answer is yes.

    Args:
        question: The question, with its question mark.
        yes: Whether the user passed `--yes`, in which case nothing is asked.

    Raises:
        InputError: There is no terminal to ask on.
        HiveError: The user answered no.
    """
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
        # This polls, because a Ctrl-C that arrives just before a blocking read does not end it.
        while not select.select([sys.stdin], [], [], _POLL_INTERVAL_S)[0]:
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
    """Warn about the claims on some nodes, and ask for confirmation if there are any.

    The question is also asked if a plugin could not report its claims.

    Args:
        nodes: The nodes that are about to be stopped or removed.
        question: The question to ask.
        yes: Whether the user passed `--yes`.
        always: Whether to ask even if there is no claim.
        keeps_files: Whether the action keeps the nodes' files. Unfetched results are then
            mentioned, but are no reason to ask.

    Returns:
        The claims.

    Raises:
        InputError: There is no terminal to ask on.
        HiveError: The user answered no.
    """
    failed: list[str] = []
    claims = claims_on(nodes, on_failure=failed.append)
    _warn_of_unfetched_results([claim for claim in claims if claim.kind == "results"])
    holds: dict[tuple[str, str], list[Claim]] = {}
    for claim in claims:
        if claim.kind == "hold":
            holds.setdefault((claim.what, claim.holder), []).append(claim)
    for (what, holder), held in holds.items():
        where = fold_names(claim.node for claim in held)
        until = max((claim.until for claim in held if claim.until), default=None)
        warn(
            f"{holder} holds {where} with {what}{f' until {format_time(until)}' if until else ''}."
        )
    if failed:
        names = fold_names(node.name for node in nodes)
        warn(f"hive cannot tell whether anyone holds {names}, or has unfetched results there.")
    if always or failed or holds or (claims and not keeps_files):
        confirm(question, yes=yes)
    return claims


def _warn_of_unfetched_results(claims: Sequence[Claim]) -> None:
    for holder in dict.fromkeys(claim.holder for claim in claims):
        held = [claim for claim in claims if claim.holder == holder]
        where = fold_names(claim.node for claim in held)
        names = list(dict.fromkeys(claim.what for claim in held))
        what = fold_names(names) if len(names) > _MAX_UNFOLDED_NAMES else ", ".join(names)
        message = f"{holder} has never fetched the results of {what}, which are on {where}."
        warn(" ".join(filter(None, [message, held[0].remedy])))
