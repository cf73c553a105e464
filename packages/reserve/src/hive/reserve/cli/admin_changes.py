"""Lists, confirms and reports changes for the commands on users, rules and maintenance."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

import typer

from hive.core import InputError, did_you_mean, plural
from hive.core.cli import (
    Json,
    confirm,
    new_app,
    note,
    print_json,
    print_line,
    print_table,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.rules import (
    group_document,
    outcome_document,
    rule_document,
    user_document,
)
from hive.reserve.cli.session import note_calendar_name, opened
from hive.reserve.cli.views import sentences
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.requests import ABSENT, Outcome
from hive.reserve.domain.rules import (
    Group,
    Rule,
    Rules,
    User,
)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=_Named)


def group_listing(summary: str, show: Callable[[bool], None]) -> typer.Typer:
    """Create a command group that calls `show` when run with no command or with `list`."""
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
    """Print a table, or the note `if_none` if it has no rows, and then name the calendar."""
    if rows:
        print_table(columns.split(", "), rows)
    else:
        note(if_none)
    note_calendar_name()


def current_rules() -> Rules:
    """Fetch the calendar's users, groups, grants, limits and quotas."""
    calendar, user = opened()
    return calendar.rules.get(user)


def find_named(kind: str, name: str, items: Iterable[N]) -> N:
    """Return the item with this name, or raise `InputError` with a suggestion."""
    by_name = {item.name: item for item in items}
    if name not in by_name:
        raise InputError(
            f"There is no {kind} '{name[:100]}'.",
            remedy=did_you_mean(name[:100], by_name) or f"`hive reserve {kind}s` lists them.",
        )
    return by_name[name]


def check_new(kind: str, name: str, items: Iterable[_Named]) -> None:
    """Raise `InputError` if an item with this name exists already."""
    if any(item.name == name for item in items):
        raise InputError(
            f"There is a {kind} '{name}' already.",
            remedy=f"Change it with `hive reserve {kind}s set`.",
        )


def version_to_change(rules: Rules, subject: str, wanted: int | None) -> int:
    """Return the version that a change expects: `--if-version`, or else the one just read.

    A new item has version 0. The check refuses a change if someone else makes one while the
    confirmation prompt is on the screen.
    """
    return rules.versions.get(subject, ABSENT) if wanted is None else wanted


def apply_confirmed(change: Callable[[tuple[int, ...]], Outcome], *, yes: bool) -> Outcome:
    """Apply a change, first asking the user to confirm any booked time that it cancels.

    The user is asked again if more bookings were made while the prompt was on the screen.
    """
    outcome = change(())
    while not outcome.applied:
        note("After this change, no grant allows these times:")
        note(describe_losses(outcome.cancels, outcome.cuts))
        confirm(cancellation_prompt(outcome.cancels), yes=yes)
        outcome = change(tuple(booking.id for booking in outcome.cancels))
    return outcome


def cancellation_prompt(bookings: Sequence[Booking]) -> str:
    """Return the prompt that asks whether to cancel time of these bookings."""
    return f"Cancel that time of {plural(len(bookings), 'booking')}?"


def describe_losses(bookings: Sequence[Booking], cuts: Sequence[Cut]) -> str:
    """Describe the time that each booking loses, on one line each.

    The response to a retried request has no cuts, so its bookings are described whole.
    """
    by_id = {cut.booking: cut for cut in cuts}
    lines = (
        sentences.loss(booking, by_id[booking.id])
        if booking.id in by_id
        else sentences.one_line(booking)
        for booking in bookings
    )
    return "\n".join(f"  {line}" for line in lines)


def _item_document(item: User | Group | Rule) -> Mapping[str, object]:
    """Return the document of a changed item. Its version is left to the outcome."""
    if isinstance(item, Group):
        return group_document(item, current_rules())
    return user_document(item, Rules()) if isinstance(item, User) else rule_document(item, Rules())


def report_change(
    sentence: str, item: User | Group | Rule, outcome: Outcome, *, as_json: bool
) -> None:
    """Print the result of a change to the rules, with the booked time that it cancelled."""
    if as_json:
        print_json(for_cli({**_item_document(item), **outcome_document(outcome)}))
        return
    print_line(sentence)
    if outcome.cancels:
        print_line(f"Cancelled time of {plural(len(outcome.cancels), 'booking')}.")
        print_line(describe_losses(outcome.cancels, outcome.cuts))
