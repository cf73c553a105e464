"""Formats `--help`, with each argument spelled as it is typed and no summary cut short."""

import inspect
import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

HELP_FLAGS = ["-h", "--help"]


def write_help(command: TyperCommand | TyperGroup, context: Any, formatter: Any) -> None:
    """Write a command's usage, description, arguments, options and subcommands."""
    shown: list[Any] = [p for p in command.get_params(context) if not getattr(p, "hidden", False)]
    arguments = [parameter for parameter in shown if parameter.param_type_name == "argument"]
    options = [parameter for parameter in shown if parameter not in arguments]
    children = {n: c for n, c in getattr(command, "commands", {}).items() if not c.hidden}
    usage = ["[OPTIONS]", *map(_metavar, arguments), *["COMMAND ..."] * bool(children)]
    formatter.write_usage(context.command_path, " ".join(usage))
    with formatter.indentation():
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            formatter.write_paragraph()
            if paragraph.startswith("Example:"):
                formatter.write(_example(paragraph, formatter.width))
            else:
                formatter.write_text(paragraph)
    sections = {
        "Arguments": [(_metavar(parameter), _description(parameter)) for parameter in arguments],
        "Options": [(_spelling(parameter), _description(parameter)) for parameter in options],
        "Commands": [(name, child.get_short_help_str(200)) for name, child in children.items()],
    }
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def _example(text: str, width: int) -> str:
    """Wrap an example with backslashes, so that it can be pasted into a shell."""
    lines = [" "]
    for word in re.findall(r"""(?:--?[\w-]+ (?!-))?(?:'[^']*'|"[^"]*"|\S)+""", text):
        if len(f"{lines[-1]} {word} \\") > width:
            lines.append("     ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines) + "\n"


def _metavar(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


def _spelling(option: Any) -> str:
    flags = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return flags if option.is_flag else f"{flags} {_metavar(option)}"


def _description(parameter: Any) -> str:
    text = parameter.help or ""
    if parameter.param_type_name == "option" and parameter.required:
        return f"{text} Required."
    if parameter.default is None or isinstance(parameter.default, bool):
        return text
    return f"{text} By default {parameter.default}."
