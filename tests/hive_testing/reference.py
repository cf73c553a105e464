"""Writes the generated reference. `nox -s reference` runs it, and a test compares."""

import inspect
import json
import pkgutil
import re
import typing
from datetime import timedelta
from pathlib import Path

import typer
from pydantic import BaseModel

from hive.core import Command, format_duration, plugins
from hive.core.cli import main
from hive.core.config import layers
from hive.core.config.sections import NodeSettings
from hive.reserve.api import PREFIX
from hive.reserve.server.app import ROUTERS

REPOSITORY = Path(__file__).parents[2]  # Not from `needs`, since `nox -s lint` has no pytest.
PAGE = REPOSITORY / "docs/reference/commands.md"
OPENING = """\
# Reference

Every command, flag, route and config key. `nox -s reference` writes this page from the code, and a
test fails when the two differ. Every command also takes `--help` and `--debug`, and
`hive --config FILE` names another config."""


def commands():
    """Each command that a user can type, with its words."""
    offers = plugins.installed().collect("hive_commands", Command)
    for name, app in sorted((command.name, command.app) for _, command in offers):
        yield from _tree(f"hive {name}", typer.main.get_command(pkgutil.resolve_name(app)))


def _tree(words, command):
    yield words, command
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from _tree(f"{words} {name}", child)


def _table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in row)} |" for row in lines)


def _command(words, command):
    yield f"### {words}"
    yield " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    if rows := [(_spelling(each), getattr(each, "help", None) or "") for each in shown]:
        yield _table(("Takes", "Meaning"), rows)


def _spelling(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return f"`{value}`"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"`{flags}`" if parameter.is_flag else f"`{flags} {value}`"


def _routes():
    for module in ROUTERS:
        for route in module.router.routes:
            [method] = route.methods
            yield f"`{method} {route.path}`", route.openapi_extra["x-access"]


def _all_keys():
    models = {name: layers.model_of(name) for name in layers.declared_sections()}
    models["nodes.NAME"] = NodeSettings
    return [row for name in sorted(models) for row in _keys(name, models[name])]


def _keys(table, model):
    for name, field in model.model_fields.items():
        key = f"{table}.{field.alias or name}"
        inner = _model_in(field.annotation)
        if inner and typing.get_origin(field.annotation) is dict:
            yield from _keys(f"{key}.NAME", inner)
        elif inner:
            yield from _keys(key, inner)
        elif field.is_required():
            yield f"`{key}`", "required"
        else:
            yield f"`{key}`", _written(field.get_default(call_default_factory=True))


def _model_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def _written(default):
    if default in (None, (), [], {}, frozenset()):
        return ""
    if isinstance(default, timedelta):
        default = format_duration(default)
    return f"`{json.dumps(sorted(default) if isinstance(default, frozenset) else default)}`"


def interface():
    """A line for each command, flag, route and config key."""
    for words, command in [("hive", typer.main.get_command(main.app)), *commands()]:
        yield words
        options = [each for each in command.params if each.param_type_name == "option"]
        yield from (
            f"{words} {flag}" for each in options for flag in each.opts + each.secondary_opts
        )
    for route, _ in _routes():  # No caller sees what a part of the path is named.
        yield re.sub(r"\{.*?\}", "{}", route.strip("`").replace(" ", f" {PREFIX}"))
    yield from (f"hive.toml {key.strip('`')}" for key, _ in _all_keys())


def page():
    parts = [
        OPENING,
        "## Commands",
        *(part for words, command in commands() for part in _command(words, command)),
        "## Routes",
        f"Under `{PREFIX}` on a team's server. [The API](http-api.md) says how to call them.",
        _table(("Route", "For"), list(_routes())),
        "## Config keys",
        "[Configuration](config.md) and each package's pages say what they mean.",
        _table(("Key", "Default"), _all_keys()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
