"""`hive ml`. The heavy libraries are imported only once the arguments have been read."""

import ast
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import hive.ml
from hive.core import InputError, did_you_mean
from hive.core.cli import Json, new_app, print_json, print_line, progress

ESTIMATORS = {"kmeans": "KMeans"}
DEFAULT_SEED = 0

app = new_app(
    "Fit models on CSV and Parquet files.\n\n"
    "Example: hive ml fit kmeans data.csv --set n_clusters=8 -o model.npz"
)


@app.callback()
def _group() -> None:
    # Without a callback, typer would fold a group of one command into that command.
    return


def _columns(flag: str, summary: str) -> object:
    return typer.Option(flag, metavar="A,B", help=summary)


@app.command()
def fit(
    estimator: Annotated[str, typer.Argument(metavar="ESTIMATOR", help=", ".join(ESTIMATORS))],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A CSV or Parquet file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to save the model.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter, as in scikit-learn."),
    ] = None,
    features: Annotated[list[str] | None, _columns("--features", "Use only these columns.")] = None,
    drop: Annotated[list[str] | None, _columns("--drop", "Leave these columns out.")] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether a CSV file names its columns."),
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="A CSV file's decimal mark.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a model on a table, and save it.

    Example: hive ml fit kmeans data.csv --set n_clusters=8 --drop id -o model.npz
    """
    _check_output(output, data)
    with progress(f"Fitting {estimator} on {data}"):
        model = _new_model(estimator, settings or [])
        from hive.ml.io.columns import Choice
        from hive.ml.io.csv_layout import Hints
        from hive.ml.io.models import plain_parameters, save_model
        from hive.ml.io.tables import read_table

        choice = Choice(features=features or (), drop=drop or ())
        table = read_table(data, choice, Hints(header=header, decimal=decimal))
        save_model(model.fit(table), output)
    report = {
        "estimator": estimator,
        "data": data,
        "output": output,
        "rows": len(table),
        "features": list(table.columns),
        "parameters": plain_parameters(model),
        "iterations": model.n_iter_,
        "score": -model.inertia_,
    }
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    rows, columns = _count(report["rows"], "row"), _count(len(report["features"]), "column")
    iterations = _count(report["iterations"], "iteration")
    print_line(f"Fitted {report['estimator']} on {rows} and {columns} in {iterations}.")
    print_line(f"Score: {report['score']:.7g} (minus the inertia; higher is better)")
    print_line(f"Saved {report['output']}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _check_output(output: Path, data: Path) -> None:
    remedy = "Give -o a file for the model, such as model.npz."
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file.", remedy=remedy)
    if output.exists() and data.exists() and output.samefile(data):
        raise InputError(f"The model would replace its data, {data}.", remedy=remedy)


def _new_model(estimator: str, settings: list[str]) -> Any:
    if estimator.lower() not in ESTIMATORS:
        raise InputError(
            f"There is no estimator '{estimator}'.",
            remedy=did_you_mean(estimator, ESTIMATORS) or f"Choose from: {', '.join(ESTIMATORS)}.",
        )
    parameters = dict(map(_parameter, settings))
    model = getattr(hive.ml, ESTIMATORS[estimator.lower()])(random_state=DEFAULT_SEED)
    known = model.get_params()
    if unknown := [name for name in parameters if name not in known]:
        raise InputError(
            f"{estimator} has no parameter '{unknown[0]}'.",
            remedy=did_you_mean(unknown[0], known) or f"Its parameters are {', '.join(known)}.",
        )
    model.set_params(**parameters)._check_parameters()
    return model


def _parameter(setting: str) -> tuple[str, object]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting} has no value.", remedy=f"Use --set {setting}=VALUE.")
    words = {"true": True, "false": False, "none": None, "null": None}
    try:
        return name, words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return name, text
