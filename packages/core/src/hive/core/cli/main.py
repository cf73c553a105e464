"""The `hive` command: lists what plugins offer, and imports only the one that is run."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from hive.core import plugins
from hive.core.cli.apps import Group
from hive.core.cli.exit_status import exit_after
from hive.core.cli.help import HELP_FLAGS
from hive.core.cli.output import print_json, print_line
from hive.core.errors import HiveError, InputError, did_you_mean
from hive.core.hooks import Command


class _Root(Group):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._offers: dict[str, tuple[str, Command]] = {}
        for plugin, command in plugins.installed().collect("hive_commands", Command):
            owner, _ = self._offers.setdefault(command.name, (plugin, command))
            if owner == plugin:
                self.add_command(TyperCommand(command.name, short_help=command.summary))
            else:
                plugins.log.warning(
                    "The plugin '%s' cannot have the command '%s': '%s' has it.",
                    *(plugin, command.name, owner),
                )

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        if name not in self._offers:
            return super().resolve_command(ctx, args)
        plugin, command = self._offers[name]
        return name, typer.main.get_command(plugins.load(plugin, command.app)), args[1:]

    def _check_command(self, path: str, word: str) -> None:
        message = f"hive has no command '{word}'."
        if word.startswith("-"):
            return
        if plugins.installed().failures and not did_you_mean(word, self._offers):
            raise HiveError(message, remedy="It may be a failed plugin's; see `hive doctor`.")
        if word in plugins.FIRST_PARTY:
            raise InputError(message, remedy=f"Install the package {plugins.FIRST_PARTY[word]}.")
        super()._check_command("hive", word)


def _print_versions(wanted: bool) -> None:
    if not wanted:
        return
    from importlib import metadata

    found = [metadata.distribution("hivectl-core"), *plugins.installed().distributions.values()]
    versions = {distribution.name: distribution.version for distribution in found}
    if "--json" in _own_arguments():
        print_json(versions)
    else:
        for name, version in versions.items():
            print_line(f"{name} {version}")
    raise typer.Exit


app = typer.Typer(
    cls=_Root, rich_markup_mode=None, context_settings={"help_option_names": HELP_FLAGS}
)


@app.callback()
def hive(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this file in place of your hive.toml.")
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Add the traceback to errors.")] = False,
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_versions,
            is_eager=True,
            help="Show the version of each package.",
        ),
    ] = False,
) -> None:
    """Launch, book, use and profile shared GPUs, with only SSH on the nodes.

    Example: hive cluster up && hive reserve run 2 --for 1h -- nvidia-smi
    """
    if config:
        from hive.core import paths

        os.environ["HIVE_CONFIG"] = str(paths.expanded(config))


def main() -> NoReturn:
    # Imports make many objects and little garbage. Collecting less often saves a tenth of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    own = _own_arguments()
    # `--debug` is taken anywhere, since people add it to the end of the line that failed.
    arguments = [word for word in own if word != "--debug"] + sys.argv[1 + len(own) :]
    if "--version" in own[:2]:
        arguments = [word for word in arguments if word != "--json"]
    exit_after(
        lambda: typer.main.get_command(app).main(arguments, standalone_mode=False),
        as_json="--json" in own,
        debug="--debug" in own,
    )


def _own_arguments() -> list[str]:
    """The arguments before `--`. The rest are the user's program's."""
    arguments = sys.argv[1:]
    return arguments[: arguments.index("--")] if "--" in arguments else arguments
