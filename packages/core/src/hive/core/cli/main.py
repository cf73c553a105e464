"""The `hive` command: lists what plugins offer, and imports only the one that is run."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from hive.core import plugins
from hive.core.cli.apps import HELP_FLAGS
from hive.core.cli.output import WarningHandler, print_error, print_json, print_line
from hive.core.errors import HiveError, InputError, did_you_mean
from hive.core.hooks import Command

INTERRUPTED = 130


class _Root(TyperGroup):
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

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["--help"])

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        if name not in self._offers:
            if ctx.resilient_parsing:
                return None, None, args[1:]
            raise self._no_such_command(name)
        plugin, command = self._offers[name]
        return name, typer.main.get_command(plugins.load(plugin, command.app)), args[1:]

    def _no_such_command(self, name: str) -> HiveError:
        message = f"hive has no command '{name}'."
        if plugins.installed().failures and not did_you_mean(name, self._offers):
            return HiveError(message, remedy="It may be a failed plugin's; see `hive doctor`.")
        if name in plugins.FIRST_PARTY:
            return InputError(message, remedy=f"Install the package {plugins.FIRST_PARTY[name]}.")
        return InputError(message, remedy=did_you_mean(name, self._offers) or "See `hive --help`.")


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
            "--version", callback=_print_versions, is_eager=True, help="Show each package's."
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
    _reopen_closed_streams()
    own = _own_arguments()
    debug = "--debug" in own
    plugins.log.addHandler(WarningHandler(tracebacks=debug))
    # `--debug` is taken anywhere, since people add it to the end of the line that failed.
    arguments = [word for word in own if word != "--debug"] + sys.argv[1 + len(own) :]
    try:
        if "--version" in own[:2]:
            arguments = [word for word in arguments if word != "--json"]
        status = typer.main.get_command(app).main(arguments, standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except Exception as error:  # noqa: BLE001 - no failure may reach the user as a bare traceback
        failure = _as_hive_error(error)
        print_error(failure, as_json="--json" in own, traceback_of=error if debug else None)
        status = failure.exit_code
    try:
        sys.stdout.flush()
    except OSError:  # It has been reported, and Python would report it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status if isinstance(status, int) else 0)


def _reopen_closed_streams() -> None:
    """After `>&-`, the next file to be opened would get the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 - open for good


def _own_arguments() -> list[str]:
    """The arguments before `--`. The rest are the user's program's."""
    arguments = sys.argv[1:]
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def _as_hive_error(error: Exception) -> HiveError:
    if isinstance(error, HiveError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "hive"
        return InputError(error.format_message(), remedy=f"See `{command} --help`.")
    if isinstance(error, OSError) and error.strerror:
        return HiveError(f"{error.filename}: " * bool(error.filename) + f"{error.strerror}.")
    return HiveError(
        f"Unexpected {plugins.describe(error)}",
        remedy="This is a bug. Please report it, with the traceback that --debug adds.",
    )
