"""What this package adds to hive."""

from hive.core import Command, hookimpl


@hookimpl
def hive_commands() -> list[Command]:
    return [Command("ml", "Fit models on CSV and Parquet files.", "hive.ml.cli:app")]
