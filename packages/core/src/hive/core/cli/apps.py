"""Command groups that look and behave alike."""

from typing import Any

import typer
from typer.core import TyperGroup

from hive.core.errors import InputError, did_you_mean

HELP_FLAGS = ["-h", "--help"]


def new_app(summary: str, *, default: str | None = None) -> typer.Typer:
    """A command group. Arguments that name none of its commands go to the `default` one.

    To act when there are no arguments at all, add `@app.callback(invoke_without_command=True)`.
    """

    class Group(TyperGroup):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            if not args and not self.invoke_without_command and not ctx.resilient_parsing:
                args = ["--help"]
            elif default and self._is_for_default(args) and not ctx.resilient_parsing:
                self._refuse_typo(ctx.command_path, args[0])
                args = [default, *args]
            return super().parse_args(ctx, args)

        def _is_for_default(self, args: list[str]) -> bool:
            """Whether anything but a command follows the group's own options."""
            own = {flag: option for option in self.params for flag in option.opts}
            words = iter(args)
            for word in words:
                flag, equals, _ = word.partition("=")
                if flag not in own:
                    return word not in (*HELP_FLAGS, *self.commands)
                if not equals and not getattr(own[flag], "is_flag", False):
                    next(words, None)
            return False

        def _refuse_typo(self, path: str, word: str) -> None:
            if word.isalpha() and (remedy := did_you_mean(word, self.commands)):
                raise InputError(f"'{path}' has no command '{word}'.", remedy=remedy)

    return typer.Typer(cls=Group, help=summary, add_completion=False, rich_markup_mode=None)
