"""`--help`, with each argument spelled as it is typed and no summary cut short."""

import inspect
import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

HELP_FLAGS = ["-h", "--help"]


def write_help(command: TyperCommand | TyperGroup, context: Any, formatter: Any) -> None:
    shown: list[Any] = [p for p in command.get_params(context) if not getattr(p, "hidden", False)]
    arguments = [each for each in shown if each.param_type_name == "argument"]
    options = [each for each in shown if each not in arguments]
    children = {n: c for n, c in getattr(command, "commands", {}).items() if not c.hidden}
    usage = ["[OPTIONS]", *map(_value, arguments), *["COMMAND ..."] * bool(children)]
    formatter.write_usage(context.command_path, " ".join(usage))
    with formatter.indentation():
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            formatter.write_paragraph()
            if paragraph.startswith("Example:"):
                formatter.write(_example(paragraph, formatter.width))
            else:
                formatter.write_text(paragraph)
    sections = {
        "Arguments": [(_value(each), _meaning(each)) for each in arguments],
        "Options": [(_spelling(each), _meaning(each)) for each in options],
        "Commands": [(name, child.get_short_help_str(200)) for name, child in children.items()],
    }
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def _example(text: str, width: int) -> str:
    """Wrapped as a shell would have it, so that it can be pasted."""
    lines = [" "]
    for word in re.findall(r"""(?:--?[\w-]+ (?!-))?(?:'[^']*'|"[^"]*"|\S)+""", text):
        if len(f"{lines[-1]} {word} \\") > width:
            lines.append("     ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines) + "\n"


def _value(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


def _spelling(option: Any) -> str:
    flags = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return flags if option.is_flag else f"{flags} {_value(option)}"


def _meaning(parameter: Any) -> str:
    told = parameter.help or ""
    if parameter.param_type_name == "option" and parameter.required:
        return f"{told} Required."
    if parameter.default is None or isinstance(parameter.default, bool):
        return told
    return f"{told} By default {parameter.default}."
