"""The options that the commands share, and the checks on them that need no heavy import."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hive.core import InputError

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".npy")


def _option(flag: str, metavar: str, summary: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=summary)


Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="Parquet, CSV, JSON Lines or .npy files, folders, globs or s3:// addresses.",
    ),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `hive ml fit`.")]
Output = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="FILE", help="The .parquet, .csv or .npy file to write."
    ),
]
Settings = Annotated[
    list[str] | None, _option("--set", "NAME=VALUE", "Set a parameter, by its scikit-learn name.")
]
Features = Annotated[
    list[str] | None, _option("--features", "A,B", "Use only these columns as features.")
]
Drop = Annotated[list[str] | None, _option("--drop", "A,B", "Leave these columns out.")]
Keep = Annotated[
    list[str] | None,
    _option(
        "--keep", "A,B", "Copy these columns, such as ids, to the results. They are not features."
    ),
]
Missing = Annotated[
    str | None,
    _option(
        "--missing",
        "HOW",
        "How to treat missing values: error, drop (the row), mean, or a number to fill in.",
    ),
]
MissingLabel = Annotated[
    list[str] | None,
    _option(
        "--missing-label",
        "TEXT",
        "Treat this label, such as NA, as a missing value and not as a class.",
    ),
]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether a CSV file names its columns.")
]
Decimal = Annotated[
    Literal[".", ","] | None, _option("--decimal", ".|,", "The decimal mark that CSV files use.")
]
Upload = Annotated[bool, typer.Option("--upload", help="Copy the data to each node first.")]
Install = Annotated[
    bool,
    typer.Option("--install", help="Build a matching Python environment on nodes that lack one."),
]
Python = Annotated[
    str | None, _option("--python", "PATH", "The Python interpreter to use on the nodes.")
]
MemoryLimit = Annotated[
    str | None, _option("--memory-limit", "SIZE", "The memory limit of each worker, such as 16G.")
]


def parse_missing(text: str | None) -> Literal["error", "drop", "mean"] | float | None:
    """Parse the value of `--missing` into a strategy's name or a fill value."""
    match text:
        case None | "error" | "drop" | "mean":
            return text
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"--missing cannot be '{text}'.", remedy="Give error, drop, mean or a number.")


def check_missing_label(labels: list[str] | None, *, has_labels: bool) -> None:
    """Refuse `--missing-label` unless the command reads class labels."""
    if labels and not has_labels:
        raise InputError(
            "--missing-label is for the --target of a classifier.", remedy="Leave it out."
        )


def check_output(output: Path, *, example: str) -> None:
    """Refuse an output path that cannot be written, before work that may take hours."""
    remedy = f"Give -o a file on this machine, such as {example}."
    if str(output).startswith("s3:/"):
        raise InputError("Results cannot be written to S3.", remedy=remedy)
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file.", remedy=remedy)
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write in {folder}.", remedy=remedy)


def check_table_output(output: Path, *, has_ids: bool) -> None:
    """Refuse an output path that cannot be written, or whose format cannot hold the results."""
    check_output(output, example="results.parquet")
    if output.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(
            f"The output format cannot be told from the name {output}.",
            remedy=f"End it with one of {', '.join(TABLE_SUFFIXES)}.",
        )
    if has_ids and output.suffix.lower() == ".npy":
        raise InputError(
            "An .npy file holds a single matrix, so it has no place for ids.",
            remedy="Write a .parquet or .csv file.",
        )
