"""Command groups that look and behave alike."""

import re
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from hive.core.cli.help import HELP_FLAGS, write_help
from hive.core.errors import InputError, did_you_mean

_SYNONYMS = {"ls": "list", "list": "ls", "rm": "remove", "delete": "remove"}
_PLACE = re.compile("FILE|DIR|PATH|SOURCE|DEST|DATA|MODEL|INDEX|QUERIES|TRACE")


def new_app(summary: str = "", *, default: str | None = None) -> typer.Typer:
    """A command group. Arguments that name none of its commands go to the `default` one.

    To act when there are no arguments at all, add `@app.callback(invoke_without_command=True)`.
    """

    class WithDefault(Group):
        default_command = default

    return _App(cls=WithDefault, help=summary, add_completion=False, rich_markup_mode=None)


class Group(TyperGroup):
    default_command: str | None = None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        write_help(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not args and not self.invoke_without_command:
            args = ["--help"]
        elif args[:1] == ["--json"] and set(args[1:2]) & set(self.commands):
            args = [args[1], "--json", *args[2:]]
        at = self._first_foreign(args)
        if at is not None and args[at] in self.commands:
            if at and self.invoke_without_command:
                raise InputError(f"Options go after '{args[at]}'.")
        elif at is not None and args[at] not in HELP_FLAGS:
            self._check_command(ctx.command_path, args[at])
            args = [self.default_command, *args] if self.default_command else args
        return super().parse_args(ctx, args)

    def _first_foreign(self, args: list[str]) -> int | None:
        """Where the group's own options end, if anything follows them."""
        own = {flag: option for option in self.params for flag in option.opts}
        words = enumerate(args)
        for at, word in words:
            flag, equals, _ = word.partition("=")
            if flag not in own:
                return at
            if not equals and not getattr(own[flag], "is_flag", False):
                next(words, None)
        return None

    def _check_command(self, path: str, word: str) -> None:
        """A word that is near to no command may be an argument of the default one."""
        meant = _SYNONYMS[word] if _SYNONYMS.get(word) in self.commands else word
        remedy = did_you_mean(meant, self.commands) if word.isalpha() else None
        if remedy or not (self.default_command or word.startswith("-")):
            remedy = remedy or f"See `{path} --help`."
            raise InputError(f"{path} has no command '{word}'.", remedy=remedy)


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        write_help(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """An empty path is mostly a variable that is not set, and would mean the working folder."""
        given = {} if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[0]
        for each in self.params:
            value = given.get(each.name or "")
            is_empty = "" in (value if isinstance(value, list | tuple) else [value])
            if is_empty and _PLACE.search(each.metavar or ""):
                name = each.opts[0] if each.param_type_name == "option" else "An argument"
                raise InputError(f"{name} is empty.", remedy=f"Give {each.metavar}.")
        return super().parse_args(ctx, args)


class _App(typer.Typer):
    def command(self, *name: Any, **settings: Any) -> Any:
        return super().command(*name, **{"cls": _Command, **settings})
