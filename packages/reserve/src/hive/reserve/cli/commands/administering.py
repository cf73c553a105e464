"""What the commands for users, groups and rules have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import typer

from hive.core import InputError, did_you_mean, plural
from hive.core.cli import Json, confirm, new_app, note, print_json, print_line, print_table
from hive.reserve.cli import documents, wording
from hive.reserve.cli.documents import Document
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.requests import ABSENT, Outcome
from hive.reserve.domain.rules import Rules


class _Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=_Named)


def group_listing(summary: str, show: Callable[[bool], None]) -> typer.Typer:
    """A command group that lists its things, both bare and with `list`."""
    app = new_app(summary)

    @app.callback(invoke_without_command=True)
    def bare(context: typer.Context, as_json: Json = False) -> None:
        if not context.invoked_subcommand:
            show(as_json)

    @app.command("list", hidden=True, help=summary)
    def listed(as_json: Json = False) -> None:
        show(as_json)

    return app


def print_listing(columns: str, rows: Sequence[Sequence[object]], *, if_none: str) -> None:
    if rows:
        print_table(columns.split(", "), rows)
    else:
        note(if_none)
    name_calendar()


def current_rules() -> Rules:
    calendar, user = opened()
    return calendar.rules(user)


def existing(kind: str, name: str, among: Iterable[N]) -> N:
    by_name = {one.name: one for one in among}
    if name not in by_name:
        raise InputError(
            f"There is no {kind} '{name[:100]}'.",
            remedy=did_you_mean(name[:100], by_name) or f"`hive reserve {kind}s` lists them.",
        )
    return by_name[name]


def check_new(kind: str, name: str, among: Iterable[_Named]) -> None:
    if any(one.name == name for one in among):
        raise InputError(
            f"There is a {kind} '{name}' already.",
            remedy=f"Change it with `hive reserve {kind}s set`.",
        )


def version_to_change(rules: Rules, subject: str, wanted: int | None) -> int:
    """Return `--if-version`, or else the version that was just read, which is 0 for a new thing.

    So a change is refused if someone else makes one while its question is on the screen.
    """
    return rules.versions.get(subject, ABSENT) if wanted is None else wanted


def agreed(change: Callable[[tuple[int, ...]], Outcome], *, yes: bool) -> Outcome:
    """Make a change once the user agrees to what it takes from bookings.

    It asks again if more were made while the question was on the screen.
    """
    outcome = change(())
    while not outcome.applied:
        note("After this change, no grant allows these times:")
        note(losses(outcome.cancels, outcome.cuts))
        confirm(question(outcome.cancels), yes=yes)
        outcome = change(tuple(booking.id for booking in outcome.cancels))
    return outcome


def question(bookings: Sequence[Booking]) -> str:
    return f"Cancel that time of {plural(len(bookings), 'booking')}?"


def losses(bookings: Sequence[Booking], cuts: Sequence[Cut]) -> str:
    """Return a line for each booking. The answer to a repeated request has no cuts."""
    by_id = {cut.booking: cut for cut in cuts}
    lines = (
        wording.loss(one, by_id[one.id]) if one.id in by_id else wording.one_line(one)
        for one in bookings
    )
    return "\n".join(f"  {line}" for line in lines)


def report(sentence: str, document: Document, outcome: Outcome, *, as_json: bool) -> None:
    if as_json:
        cancelled = [documents.booking(one) for one in outcome.cancels]
        cuts = [documents.cut(one) for one in outcome.cuts]
        print_json(document | {"version": outcome.version, "cancelled": cancelled, "cuts": cuts})
        return
    print_line(sentence)
    if outcome.cancels:
        print_line(f"Cancelled time of {plural(len(outcome.cancels), 'booking')}.")
        print_line(losses(outcome.cancels, outcome.cuts))
