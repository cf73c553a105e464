"""The `hive` command, which lists the plugins' subcommands and imports only the one that runs."""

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
        self._declared: dict[str, tuple[str, Command]] = {}
        for plugin, command in plugins.installed().collect("hive_commands", Command):
            owner, _ = self._declared.setdefault(command.name, (plugin, command))
            if owner == plugin:
                self.add_command(TyperCommand(command.name, short_help=command.summary))
            else:
                plugins.log.warning(
                    "The plugin '%s' cannot have the command '%s': '%s' already provides it.",
                    *(plugin, command.name, owner),
                )

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        if name not in self._declared:
            return super().resolve_command(ctx, args)
        plugin, command = self._declared[name]
        return name, typer.main.get_command(plugins.load(plugin, command.app)), args[1:]

    def _check_command(self, path: str, word: str) -> None:
        message = f"hive has no command '{word}'."
        if word.startswith("-"):
            return
        if plugins.installed().failures and not did_you_mean(word, self._declared):
            raise HiveError(
                message, remedy="Its plugin may have failed to load. See `hive doctor`."
            )
        if word in plugins.FIRST_PARTY:
            raise InputError(message, remedy=f"Install the package {plugins.FIRST_PARTY[word]}.")
        super()._check_command("hive", word)


def _print_versions(requested: bool) -> None:
    if not requested:
        return
    from importlib import metadata

    distributions = [
        metadata.distribution("hivectl-core"),
        *plugins.installed().distributions.values(),
    ]
    versions = {distribution.name: distribution.version for distribution in distributions}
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
    """Run the `hive` command with the arguments of this process, and exit."""
    # Imports make many objects and little garbage. Collecting less often saves a tenth of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    hive_arguments = _own_arguments()
    # `--debug` is accepted anywhere, since people add it to the end of the line that failed.
    arguments = [word for word in hive_arguments if word != "--debug"] + sys.argv[
        1 + len(hive_arguments) :
    ]
    if "--version" in hive_arguments[:2]:
        arguments = [word for word in arguments if word != "--json"]
    exit_after(
        lambda: typer.main.get_command(app).main(arguments, standalone_mode=False),
        as_json="--json" in hive_arguments,
        debug="--debug" in hive_arguments,
    )


def _own_arguments() -> list[str]:
    """Return the arguments before `--`. The rest belong to the user's program."""
    arguments = sys.argv[1:]
    return arguments[: arguments.index("--")] if "--" in arguments else arguments
