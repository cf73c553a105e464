"""What the commands for users, groups and rules have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import typer

from hive.core import InputError, did_you_mean, plural
from hive.core.cli import Json, confirm, new_app, note, print_json, print_line, print_table
from hive.reserve.cli import documents, wording
from hive.reserve.cli.documents import Document
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.rules import Rules
from hive.reserve.service.values import Outcome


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


def agreed(change: Callable[[tuple[int, ...]], Outcome], *, yes: bool) -> Sequence[Booking]:
    """Make a change once the user agrees to lose the bookings that it cancels, and give those.

    It asks again if more were made while the question was on the screen.
    """
    outcome = change(())
    while not outcome.applied:
        note("This takes away what allows these bookings:")
        note_bookings(outcome.cancels)
        confirm(f"Cancel {plural(len(outcome.cancels), 'booking')}?", yes=yes)
        outcome = change(tuple(booking.id for booking in outcome.cancels))
    return outcome.cancels


def note_bookings(bookings: Iterable[Booking]) -> None:
    note("\n".join(f"  {wording.one_line(booking)}" for booking in bookings))


def report(
    sentence: str, document: Document, cancelled: Sequence[Booking], *, as_json: bool
) -> None:
    if as_json:
        print_json(document | {"cancelled": [documents.booking(one) for one in cancelled]})
        return
    print_line(sentence)
    if cancelled:
        print_line(f"Cancelled {plural(len(cancelled), 'booking')}.")
