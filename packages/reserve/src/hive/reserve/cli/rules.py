"""The commands for grants, limits and quotas.

`add` and `set` take the same flags, so they share a function.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time
from typing import Annotated, Any, TypeVar

import typer

from hive.core import InputError, format_duration, parse_duration
from hive.core.cli import (
    Except,
    Json,
    On,
    Yes,
    note,
    print_json,
    progress,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.rules import (
    rule_document,
)
from hive.reserve.cli.admin_changes import (
    apply_confirmed,
    check_new,
    current_rules,
    find_named,
    group_listing,
    print_listing,
    report_change,
    version_to_change,
)
from hive.reserve.cli.options import IfVersion, argument, option
from hive.reserve.cli.session import opened
from hive.reserve.cli.views import sentences
from hive.reserve.client.clock import local_zone_name, read_time
from hive.reserve.domain.nodes import Gpu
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

Name = Annotated[
    str, argument("NAME", "The rule's name, which is shown when it refuses a booking.")
]
Users = Annotated[list[str] | None, option("--user", "NAME", "A user to whom the rule applies.")]
Groups = Annotated[
    list[str] | None, option("--group", "NAME", "A group to which the rule applies.")
]
Everyone = Annotated[
    bool,
    option("--everyone", None, "Apply the rule to everyone, which is the default for a new rule."),
]
Zone = Annotated[
    str | None,
    option(
        "--time-zone", "NAME", "The rule's time zone, such as Europe/Warsaw. The default is yours."
    ),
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
        listed = _of_kind(rules, kind)
        if as_json:
            print_json(for_cli([rule_document(rule, rules) for rule in listed]))
        else:
            print_listing(_COLUMNS[kind], _rows(listed), if_none=if_none)
        named = {name for rule in listed for name in rule.audience.users}
        if unknown_users := sorted(named - {user.name for user in rules.users}):
            note(f"These names are not known users, so check them: {', '.join(unknown_users)}.")

    app = group_listing(f"{summary}\n\nExample: hive reserve {kind}s --json", show)

    @app.command(help=f"Remove a {kind}.\n\nExample: hive reserve {kind}s remove students")
    def remove(
        name: Name, if_version: IfVersion = None, yes: Yes = False, as_json: Json = False
    ) -> None:
        rules = current_rules()
        rule = find_named(kind, name, _of_kind(rules, kind))
        version = version_to_change(rules, subject_of(rule), if_version)
        calendar, user = opened()
        outcome = apply_confirmed(
            lambda ids: calendar.rules.remove(user, kind, name, cancel=ids, version=version),
            yes=yes,
        )
        report_change(f"Removed the {kind} {name}.", rule, outcome, as_json=as_json)
        if not as_json and not _of_kind(current_rules(), kind):
            note(if_none)

    return app


def _add_and_set(app: typer.Typer, kind: RuleKind, *, add: str, change: str) -> Callable[[F], F]:
    """Return a decorator that registers a function as both the `add` and the `set` command.

    `add` and `change` are the arguments of each command's example.
    """
    example = f"\n\nExample: hive reserve {kind}s"
    adding = app.command("add", help=f"Add a {kind}.{example} add {add}")
    changing = f"Change a {kind}.\n\nOmitted options keep their values. `none` clears a value."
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
    "quota",
    "Limit how many GPUs people hold at once, and their GPU-hours in a week.",
    if_none="There are no quotas.",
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
    start: Annotated[str | None, option("--at", "TIME", "When the grant becomes valid.")] = None,
    until: Annotated[str | None, option("--until", "TIME", "When the grant expires.")] = None,
    hours: Annotated[
        list[str] | None,
        option(
            "--hours",
            "TEXT",
            "The weekly hours that may be booked, such as 'mon-fri 18:00-08:00' or 'sat,sun'.",
        ),
    ] = None,
    zone: Zone = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Add a grant or change one, depending on the command that was invoked."""
    fields = _audience(users, groups, everyone) | _parse_flags(read_time, start=start)
    after = fields.get("start") or datetime.now(UTC)
    fields |= _parse_flags(lambda text: read_time(text, after=after), end=until)
    stored, version = _stored_rule(context, "grant", name, if_version)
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
        note("This is the first grant. From now on, only what a grant allows can be booked.")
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
    longest: Annotated[
        str | None, option("--max-duration", "DURATION", "The longest that one booking may last.")
    ] = None,
    ahead: Annotated[
        str | None, option("--max-ahead", "DURATION", "How far in the future a booking may start.")
    ] = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Add a limit or change one, depending on the command that was invoked."""
    fields = _audience(users, groups, everyone)
    fields |= _parse_flags(parse_duration, max_duration=longest, max_ahead=ahead)
    before, version = _stored_rule(context, "limit", name, if_version)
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
    gpus: Annotated[
        str | None, option("--gpus", "COUNT", "The most GPUs that may be held at once.")
    ] = None,
    gpu_hours: Annotated[
        str | None,
        option("--gpu-hours", "NUMBER", "The most GPU-hours that may be booked in a week."),
    ] = None,
    pooled: Annotated[
        bool | None,
        option(
            "--pooled/--no-pooled",
            None,
            "Whether the users share one allowance, instead of having one each.",
        ),
    ] = None,
    exempt: Annotated[
        bool | None,
        option(
            "--exempt-same-day/--count-same-day",
            None,
            "Whether short bookings for the same day are exempt from the quota.",
        ),
    ] = None,
    zone: Zone = None,
    if_version: IfVersion = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Add a quota or change one, depending on the command that was invoked."""
    fields = _audience(users, groups, everyone) | _parse_flags(
        _number, gpus=gpus, gpu_hours=gpu_hours
    )
    switches = {"pooled": pooled, "exempt_same_day": exempt}
    fields |= {key: value for key, value in switches.items() if value is not None}
    before, version = _stored_rule(context, "quota", name, if_version)
    if zone or not before:
        fields["zone"] = _zone(zone)
    rule = replace(before, **fields) if before else Quota(name=name, **fields)
    _save(context, rule, version, yes=yes, as_json=as_json)


def _of_kind(rules: Rules, kind: RuleKind) -> Sequence[Rule]:
    return rules.grants if kind == "grant" else rules.limits if kind == "limit" else rules.quotas


def _stored_rule(
    context: typer.Context, kind: RuleKind, name: str, if_version: int | None
) -> tuple[Rule | None, int]:
    """Return the rule that `set` changes, or None for `add`, and the version that it must have."""
    rules = current_rules()
    version = version_to_change(rules, f"{kind}:{name}", if_version)
    if context.info_name == "set":
        return find_named(kind, name, _of_kind(rules, kind)), version
    check_new(kind, name, _of_kind(rules, kind))
    return None, version


def _save(context: typer.Context, rule: Rule, version: int, *, yes: bool, as_json: bool) -> None:
    calendar, user = opened()
    outcome = apply_confirmed(
        lambda ids: calendar.rules.save(user, rule, cancel=ids, version=version), yes=yes
    )
    verb = "Changed" if context.info_name == "set" else "Added"
    ((_, audience, *terms),) = _rows([rule])
    columns = _COLUMNS[rule.kind].lower().replace("gpu", "GPU").split(", ")[2:]
    details = "".join(f"\n  {c}: {term}" for c, term in zip(columns, terms, strict=True) if term)
    sentence = f"{verb} the {rule.kind} {rule.name}, for {audience}.{details}"
    report_change(sentence, rule, outcome, as_json=as_json)


def _parse_flags(read: Callable[[str], object], **flags: str | None) -> Fields:
    texts = {key: text for key, text in flags.items() if text is not None}
    return {key: None if text.lower() == "none" else read(text) for key, text in texts.items()}


def _audience(users: list[str] | None, groups: list[str] | None, everyone: bool) -> Fields:
    if everyone and (users or groups):
        raise InputError("--everyone cannot be combined with --user or --group.")
    audience = Audience(everyone=everyone, users=tuple(users or ()), groups=tuple(groups or ()))
    return {"audience": audience} if audience != Audience() else {}


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise InputError(f"'{text[:80]}' is not a number.") from None
    return int(number) if number.is_integer() else number


def _zone(name: str | None) -> str:
    if zone := parse_zone(name).key if name else local_zone_name():
        return zone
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
        return tuple(replace(weekly, zone=zone) for weekly in before)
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
    audience = in_words.audience(rule.audience)
    if isinstance(rule, Grant):
        valid = sentences.period(rule.start, rule.end) or "always"
        hours = in_words.hours(rule.hours) or "any"
        return [audience, sentences.hardware(rule.hardware, known, nodes), valid, hours]
    if isinstance(rule, Limit):
        bounds = (rule.max_duration, rule.max_ahead)
        return [audience, *(format_duration(bound) if bound else None for bound in bounds)]
    return [
        f"{audience} ({'together' if rule.pooled else 'each'})",
        *(None if most is None else f"{most:,.10g}" for most in (rule.gpus, rule.gpu_hours)),
        "exempt" if rule.exempt_same_day else "counted",
        rule.zone,
    ]
