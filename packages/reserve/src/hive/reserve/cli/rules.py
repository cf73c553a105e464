"""`hive reserve grants`, `limits` and `quotas`, and what every change to the rules has in common.

`add` and `set` take the same flags, and so share a function.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time
from typing import Annotated, Any, Protocol, TypeVar

import typer

from hive.core import InputError, did_you_mean, format_duration, parse_duration, plural
from hive.core.cli import (
    Except,
    Json,
    On,
    Yes,
    confirm,
    new_app,
    note,
    print_json,
    print_line,
    print_table,
    progress,
)
from hive.reserve.cli.options import IfVersion, argument, option
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.cli.views import documents, sentences
from hive.reserve.cli.views.documents import Document
from hive.reserve.client.clock import local_zone_name, read_time
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import ABSENT, Outcome
from hive.reserve.domain.rules import (
    Audience,
    Grant,
    Limit,
    Quota,
    Rule,
    RuleKind,
    Rules,
    WeeklyHours,
    subject_of,
)
from hive.reserve.domain.times import parse_weekly, parse_zone
from hive.reserve.service import descriptions as in_words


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
    return calendar.rules.get(user)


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
        sentences.loss(one, by_id[one.id]) if one.id in by_id else sentences.one_line(one)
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


Name = Annotated[str, argument("NAME", "What refusals call it.")]
Users = Annotated[list[str] | None, option("--user", "NAME", "A user whom it is for.")]
Groups = Annotated[list[str] | None, option("--group", "NAME", "A group that it is for.")]
Everyone = Annotated[bool, option("--everyone", None, "It is for all, as it is by default.")]
Zone = Annotated[
    str | None, option("--time-zone", "NAME", "Such as Europe/Warsaw. By default yours.")
]

Fields = dict[str, Any]
F = TypeVar("F", bound=Callable[..., None])

_COLUMNS = {
    "grant": "GRANT, FOR, GPUS, VALID, HOURS",
    "limit": "LIMIT, FOR, LONGEST, AHEAD",
    "quota": "QUOTA, FOR, GPUS, GPU-HOURS A WEEK, SAME DAY, ZONE",
}


def _commands_for(kind: RuleKind, summary: str, *, if_none: str) -> typer.Typer:
    def show(as_json: bool) -> None:
        rules = current_rules()
        found = _of_kind(rules, kind)
        if as_json:
            print_json(
                [
                    documents.rule(rule) | {"version": rules.versions.get(subject_of(rule))}
                    for rule in found
                ]
            )
        else:
            print_listing(_COLUMNS[kind], _rows(found), if_none=if_none)
        named = {name for rule in found for name in rule.audience.users}
        if strangers := sorted(named - {user.name for user in rules.users}):
            note(f"These are not among the users, so check their spelling: {', '.join(strangers)}.")

    app = group_listing(f"{summary}\n\nExample: hive reserve {kind}s --json", show)

    @app.command(help=f"Remove a {kind}.\n\nExample: hive reserve {kind}s remove students")
    def remove(
        name: Name, if_version: IfVersion = None, yes: Yes = False, as_json: Json = False
    ) -> None:
        rules = current_rules()
        rule = existing(kind, name, _of_kind(rules, kind))
        version = version_to_change(rules, subject_of(rule), if_version)
        calendar, user = opened()
        outcome = agreed(
            lambda ids: calendar.rules.remove(user, kind, name, cancel=ids, version=version),
            yes=yes,
        )
        report(f"Removed the {kind} {name}.", documents.rule(rule), outcome, as_json=as_json)
        if not as_json and not _of_kind(current_rules(), kind):
            note(if_none)

    return app


def _add_and_set(app: typer.Typer, kind: RuleKind, *, add: str, change: str) -> Callable[[F], F]:
    """`add` and `change` are the arguments of each command's example."""
    example = f"\n\nExample: hive reserve {kind}s"
    adding = app.command("add", help=f"Add a {kind}.{example} add {add}")
    changing = f"Change a {kind}.\n\nWhat you leave out stays, and `none` clears a value."
    setting = app.command("set", help=f"{changing}{example} set {change}")
    return lambda command: setting(adding(command))


grants = _commands_for(
    "grant",
    "Say who may book which GPUs, and when.",
    if_none="There are no grants, so everyone may book every GPU.",
)
limits = _commands_for(
    "limit", "Limit how long and how far ahead people book.", if_none="There are no limits."
)
quotas = _commands_for(
    "quota", "Limit GPUs at once, and GPU-hours a week.", if_none="There are no quotas."
)


@_add_and_set(
    grants,
    "grant",
    add="nights --group students --on @a100 --hours 'mon-fri 18:00-08:00'",
    change="nights --until 2031-06-30",
)
def save_grant(
    context: typer.Context,
    name: Name,
    users: Users = None,
    groups: Groups = None,
    everyone: Everyone = False,
    on: On = None,
    exclude: Except = None,
    start: Annotated[str | None, option("--at", "TIME", "When it becomes valid.")] = None,
    until: Annotated[str | None, option("--until", "TIME", "When it stops being valid.")] = None,
    hours: Annotated[
        list[str] | None, option("--hours", "TEXT", "Such as 'mon-fri 18:00-08:00' or 'sat,sun'.")
    ] = None,
    zone: Zone = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    fields = _audience(users, groups, everyone) | _given(read_time, start=start)
    after = fields.get("start") or datetime.now(UTC)
    fields |= _given(lambda text: read_time(text, after=after), end=until)
    stored, version = _before(context, "grant", name, if_version)
    before = stored or Grant(name=name)
    assert isinstance(before, Grant)
    if hours or zone:
        fields["hours"] = _hours(hours, zone, before.hours)
    if exclude and not on and not before.hardware.everything:
        raise InputError(
            f"--except needs --on here, since the grant {name} is not for every GPU.",
            remedy="Give --on too. `hive reserve grants` shows what it is for now.",
        )
    if on or exclude:
        calendar, user = opened()
        with progress("Reading the GPUs"):
            fields["hardware"] = calendar.nodes.hardware(
                user, tuple(on or ["all"]), tuple(exclude or ())
            )
    grant = replace(before, **fields)
    if not current_rules().grants:
        note("This is the first grant. With it, only what a grant allows can be booked.")
    _save(context, grant, version, yes=yes, as_json=as_json)


@_add_and_set(
    limits, "limit", add="fair --max-duration 3d --max-ahead 2w", change="fair --max-ahead none"
)
def save_limit(
    context: typer.Context,
    name: Name,
    users: Users = None,
    groups: Groups = None,
    everyone: Everyone = False,
    longest: Annotated[str | None, option("--max-duration", "DURATION", "Of one booking.")] = None,
    ahead: Annotated[str | None, option("--max-ahead", "DURATION", "Until its start.")] = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    fields = _audience(users, groups, everyone)
    fields |= _given(parse_duration, max_duration=longest, max_ahead=ahead)
    before, version = _before(context, "limit", name, if_version)
    rule = replace(before, **fields) if before else Limit(name=name, **fields)
    _save(context, rule, version, yes=yes, as_json=as_json)


@_add_and_set(
    quotas,
    "quota",
    add="students --group students --gpus 4 --gpu-hours 200 --exempt-same-day",
    change="students --gpus 8",
)
def save_quota(
    context: typer.Context,
    name: Name,
    users: Users = None,
    groups: Groups = None,
    everyone: Everyone = False,
    gpus: Annotated[str | None, option("--gpus", "COUNT", "GPUs at once.")] = None,
    gpu_hours: Annotated[str | None, option("--gpu-hours", "NUMBER", "In each week.")] = None,
    pooled: Annotated[
        bool | None,
        option("--pooled/--no-pooled", None, "One allowance for all, or else one each."),
    ] = None,
    exempt: Annotated[
        bool | None,
        option("--exempt-same-day/--count-same-day", None, "Of short bookings for the same day."),
    ] = None,
    zone: Zone = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    fields = _audience(users, groups, everyone) | _given(_number, gpus=gpus, gpu_hours=gpu_hours)
    switches = {"pooled": pooled, "exempt_same_day": exempt}
    fields |= {key: value for key, value in switches.items() if value is not None}
    before, version = _before(context, "quota", name, if_version)
    if zone or not before:
        fields["zone"] = _zone(zone)
    rule = replace(before, **fields) if before else Quota(name=name, **fields)
    _save(context, rule, version, yes=yes, as_json=as_json)


def _of_kind(rules: Rules, kind: RuleKind) -> Sequence[Rule]:
    return rules.grants if kind == "grant" else rules.limits if kind == "limit" else rules.quotas


def _before(
    context: typer.Context, kind: RuleKind, name: str, if_version: int | None
) -> tuple[Rule | None, int]:
    """Return the rule that `set` changes, or None for `add`, and the version that it must have."""
    rules = current_rules()
    version = version_to_change(rules, f"{kind}:{name}", if_version)
    if context.info_name == "set":
        return existing(kind, name, _of_kind(rules, kind)), version
    check_new(kind, name, _of_kind(rules, kind))
    return None, version


def _save(context: typer.Context, rule: Rule, version: int, *, yes: bool, as_json: bool) -> None:
    calendar, user = opened()
    outcome = agreed(
        lambda ids: calendar.rules.save(user, rule, cancel=ids, version=version), yes=yes
    )
    verb = "Changed" if context.info_name == "set" else "Added"
    ((_, whom, *terms),) = _rows([rule])
    columns = _COLUMNS[rule.kind].lower().replace("gpu", "GPU").split(", ")[2:]
    said = "".join(f"\n  {c}: {term}" for c, term in zip(columns, terms, strict=True) if term)
    sentence = f"{verb} the {rule.kind} {rule.name}, for {whom}.{said}"
    report(sentence, documents.rule(rule), outcome, as_json=as_json)


def _given(read: Callable[[str], object], **flags: str | None) -> Fields:
    texts = {key: text for key, text in flags.items() if text is not None}
    return {key: None if text.lower() == "none" else read(text) for key, text in texts.items()}


def _audience(users: list[str] | None, groups: list[str] | None, everyone: bool) -> Fields:
    if everyone and (users or groups):
        raise InputError("--everyone leaves nobody to name with --user or --group.")
    whom = Audience(everyone=everyone, users=tuple(users or ()), groups=tuple(groups or ()))
    return {"audience": whom} if whom != Audience() else {}


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise InputError(f"'{text[:80]}' is not a number.") from None
    return int(number) if number.is_integer() else number


def _zone(name: str | None) -> str:
    if found := parse_zone(name).key if name else local_zone_name():
        return found
    raise InputError("This machine's time zone has no name.", remedy="Pass --time-zone.")


def _hours(
    texts: list[str] | None, zone: str | None, before: tuple[WeeklyHours, ...]
) -> tuple[WeeklyHours, ...]:
    if texts == ["none"]:
        return ()
    if not (texts or before):
        raise InputError("--time-zone is the zone of weekly hours.", remedy="Give --hours too.")
    zone = before[0].zone if before and not zone else _zone(zone)
    if not texts:
        return tuple(replace(each, zone=zone) for each in before)
    return tuple(_weekly(text, zone) for text in texts)


def _weekly(text: str, zone: str) -> WeeklyHours:
    days, *minutes = parse_weekly(text)
    start, end = (time(minute // 60 % 24, minute % 60) for minute in minutes)
    return WeeklyHours(days=tuple(sorted(day + 1 for day in days)), start=start, end=end, zone=zone)


def _rows(rules: Sequence[Rule]) -> list[list[str | None]]:
    calendar, user = opened()
    known, nodes = calendar.nodes.gpus(user), calendar.nodes.names(user)
    return [[rule.name, *_terms(rule, known, nodes)] for rule in rules]


def _terms(rule: Rule, known: Sequence[Gpu], nodes: Mapping[str, str]) -> list[str | None]:
    whom = in_words.audience(rule.audience)
    if isinstance(rule, Grant):
        valid = sentences.period(rule.start, rule.end) or "always"
        hours = in_words.hours(rule.hours) or "any"
        return [whom, sentences.hardware(rule.hardware, known, nodes), valid, hours]
    if isinstance(rule, Limit):
        bounds = (rule.max_duration, rule.max_ahead)
        return [whom, *(format_duration(bound) if bound else None for bound in bounds)]
    return [
        f"{whom} ({'together' if rule.pooled else 'each'})",
        *(None if most is None else f"{most:,.10g}" for most in (rule.gpus, rule.gpu_hours)),
        "exempt" if rule.exempt_same_day else "counted",
        rule.zone,
    ]
