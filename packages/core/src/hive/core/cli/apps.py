"""Typer command groups with hive's help format, default commands and suggestions."""

import re
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from hive.core.cli.help import HELP_FLAGS, write_help
from hive.core.errors import InputError, did_you_mean

_SYNONYMS = {"ls": "list", "list": "ls", "rm": "remove", "delete": "remove"}
_PATH_METAVAR = re.compile("FILE|DIR|PATH|SOURCE|DEST|DATA|MODEL|INDEX|QUERIES|TRACE")


def new_app(summary: str = "", *, default: str | None = None) -> typer.Typer:
    """Create a command group that looks and behaves like the rest of hive.

    To act when there are no arguments at all, add `@app.callback(invoke_without_command=True)`.

    Args:
        summary: The group's help text.
        default: The command that gets any arguments that name no other command.

    Returns:
        The group, to which `@app.command()` adds commands.
    """

    class WithDefault(Group):
        default_command = default

    return _App(cls=WithDefault, help=summary, add_completion=False, rich_markup_mode=None)


class Group(TyperGroup):
    """A command group that suggests commands for typos, and can have a default command."""

    default_command: str | None = None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the group's help in hive's format."""
        write_help(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, inserting the default command if they name no other."""
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not args and not self.invoke_without_command:
            args = ["--help"]
        elif args[:1] == ["--json"] and set(args[1:2]) & set(self.commands):
            args = [args[1], "--json", *args[2:]]
        index = self._end_of_options(args)
        if index is not None and args[index] in self.commands:
            if index and self.invoke_without_command:
                raise InputError(f"Options go after '{args[index]}'.")
        elif index is not None and args[index] not in HELP_FLAGS:
            self._check_command(ctx.command_path, args[index])
            args = [self.default_command, *args] if self.default_command else args
        return super().parse_args(ctx, args)

    def _end_of_options(self, args: list[str]) -> int | None:
        """Return the index of the first argument that is not one of the group's own options."""
        options = {flag: option for option in self.params for flag in option.opts}
        words = enumerate(args)
        for index, word in words:
            flag, equals, _ = word.partition("=")
            if flag not in options:
                return index
            if not equals and not getattr(options[flag], "is_flag", False):
                next(words, None)
        return None

    def _check_command(self, path: str, word: str) -> None:
        """Reject an unknown command, unless the word could be the default command's argument."""
        intended = _SYNONYMS[word] if _SYNONYMS.get(word) in self.commands else word
        remedy = did_you_mean(intended, self.commands) if word.isalpha() else None
        if remedy or not (self.default_command or word.startswith("-")):
            remedy = remedy or f"See `{path} --help`."
            raise InputError(f"{path} has no command '{word}'.", remedy=remedy)


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        write_help(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject an empty path, which is usually an unset variable and would mean `.`."""
        given = {} if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[0]
        for parameter in self.params:
            value = given.get(parameter.name or "")
            is_empty = "" in (value if isinstance(value, list | tuple) else [value])
            if is_empty and _PATH_METAVAR.search(parameter.metavar or ""):
                name = parameter.opts[0] if parameter.param_type_name == "option" else "An argument"
                raise InputError(f"{name} is empty.", remedy=f"Give {parameter.metavar}.")
        return super().parse_args(ctx, args)


class _App(typer.Typer):
    def command(self, *name: Any, **settings: Any) -> Any:
        return super().command(*name, **{"cls": _Command, **settings})
