"""The `hive config` commands."""

import functools
import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

import typer

from hive.core import paths
from hive.core.checks import check_section
from hive.core.cli.apps import new_app
from hive.core.cli.options import Json
from hive.core.cli.output import note, print_json, print_line, print_table
from hive.core.config import layers
from hive.core.config.editor import edit_config, parse_key
from hive.core.config.layers import Config
from hive.core.config.validation import Key, dotted, mask_passwords, unknown_key_remedy
from hive.core.errors import InputError
from hive.core.inventory.editor import split_out_of_range
from hive.core.plugins import FIRST_PARTY
from hive.core.units import format_duration

app = new_app("Show and change settings.\n\nExample: hive config set ssh.user ubuntu")

KeyArgument = Annotated[
    str, typer.Argument(metavar="KEY", help="The setting's name, such as ssh.user.")
]


@app.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: Json = False) -> None:
    """List the settings that are set, and where each one comes from."""
    if context.invoked_subcommand:
        return
    config = layers.load_config()
    for section in config.values:
        check_section(section, config)
    rows = [
        (dotted(key), _masked(key, value), config.source_of(key)) for key, value in config.leaves()
    ]
    if as_json:
        print_json([dict(zip(("key", "value", "source"), row, strict=True)) for row in rows])
    elif rows:
        print_table(("KEY", "VALUE", "SOURCE"), ((k, _text(v), source) for k, v, source in rows))
    else:
        note(f"Nothing is set. `hive config set KEY VALUE` writes {paths.user_config_file()}.")


@app.command()
def path(as_json: Json = False) -> None:
    """Print the path of your config file.

    Example: $EDITOR "$(hive config path)"
    """
    if as_json:
        print_json(
            {
                "user": paths.user_config_file(),
                "system": paths.system_config_file(),
                "state": paths.state_dir(),
                "cache": paths.cache_dir(),
            }
        )
    else:
        print_line(str(paths.user_config_file()))


@app.command()
def get(key: KeyArgument, as_json: Json = False) -> None:
    """Print a setting or its default. Exit with status 1 if it has neither.

    Example: hive config get run.grace
    """
    parts, config = parse_key(key), layers.load_config()
    values = {parts[0]: check_section(parts[0], config)}
    if values[parts[0]] is None:
        known = ["nodes", *layers.declared_sections()]
        raise InputError(
            f"Unknown section '{parts[0]}'.", remedy=unknown_key_remedy(parts[0], known)
        )
    value: Any = values
    for name in parts:
        if not isinstance(value, Mapping) or name not in value:
            choices = list(value) if isinstance(value, Mapping) else []
            remedy = unknown_key_remedy(name, choices) if choices else None
            raise InputError(f"There is no key '{dotted(parts)}'.", remedy=remedy)
        value = value[name]
    if as_json:
        print_json(json.loads(json.dumps(value, default=_text)))
    elif value is None:
        raise typer.Exit(1)
    else:
        print_line(_text(value))


@app.command("set", context_settings={"ignore_unknown_options": True})
def set_value(
    key: KeyArgument,
    value: Annotated[
        str,
        typer.Argument(
            metavar="VALUE", help='The new value: text, a number, true, false or ["a", "b"].'
        ),
    ],
    as_json: Json = False,
) -> None:
    """Change a setting in your config file, keeping its comments.

    Example: hive config set run.setup 'conda activate train'
    """
    parts = parse_key(key)
    if parts[0] in FIRST_PARTY and parts[0] not in layers.declared_sections():
        raise InputError(f"No installed package has settings under [{parts[0]}].")
    typed = layers.parse_value(value)
    # `1000` is a number as a port but text as a user, and `1.10` must stay as it was typed.
    exact = isinstance(typed, list | dict) or json.dumps(typed, default=str) == value
    try:
        _set(parts, typed if exact and parts[-2:-1] != ("env",) else value)
    except InputError:
        if isinstance(typed, list | dict):
            raise
        _set(parts, value)
    source = layers.load_config().source_of(parts)
    if source.startswith("$"):
        note(f"The setting is saved, but {source} overrides it.")
    _report_change(parts, as_json=as_json)


def _set(key: Key, value: object) -> None:
    with edit_config(functools.partial(check_section, key[0])) as draft:
        split_out_of_range(draft, key)
        draft.set({key: value})


@app.command()
def unset(key: KeyArgument, as_json: Json = False) -> None:
    """Remove a setting from your config file.

    Example: hive config unset ssh.key
    """
    parts = parse_key(key)
    # The result is not validated, or a file with two wrong keys could never be repaired.
    with edit_config(lambda _: None) as draft:
        split_out_of_range(draft, parts)
        user_config = Config([layers.Layer("", draft.values)])
        keys = [key for key, _ in user_config.leaves()]
        if not any(key[: len(parts)] == parts for key in keys):
            raise InputError(
                f"'{dotted(parts)}' is not set in {paths.user_config_file()}.",
                remedy=unknown_key_remedy(dotted(parts), list(map(dotted, keys))) if keys else None,
            )
        draft.remove([parts])
    _report_change(parts, as_json=as_json)


def _report_change(key: Key, *, as_json: bool) -> None:
    if as_json:
        print_json({"key": dotted(key), "file": paths.user_config_file()})


def _masked(key: Key, value: object) -> object:
    if re.search(r"(?i)password|token|secret", key[-1]) and key[:-1] != ("nodes",):
        return "***"
    if "webhooks" in key and key[-1] == "url":  # Whoever has the address can post to it.
        return "***"
    return mask_passwords(value) if isinstance(value, str) else value


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return format_duration(value)
    plain = value is None or isinstance(value, bool | int | float | list | tuple | dict)
    return json.dumps(value, default=_text, ensure_ascii=False) if plain else str(value)
