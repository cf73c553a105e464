"""The `hive ml fit` command."""

from __future__ import annotations

from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hive.core import InputError, plural
from hive.core.cli import Json, spread_flags
from hive.ml.catalog import ESTIMATORS, estimator_name
from hive.ml.cli import options as flag
from hive.ml.cli.estimators import new_model, resolve_name, training_score
from hive.ml.cli.session import ReadOptions, Session, WorkerOptions, format_names

if TYPE_CHECKING:
    from hive.ml.io.dataset import FileDataset


@spread_flags
def fit(
    estimator: Annotated[
        str, typer.Argument(metavar="ESTIMATOR", help=f"The estimator: {', '.join(ESTIMATORS)}.")
    ],
    data: flag.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to save the model.")
    ],
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The columns to predict, or an .npy file with them."),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="A", help="The column that holds each row's weight.")
    ] = None,
    missing_label: flag.MissingLabel = None,
    settings: flag.Settings = None,
    *,
    read_options: ReadOptions,
    worker_options: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Fit a model on a table, and save it.

    Example: hive ml fit ridge sales.parquet --target price --drop id --set alpha=2 -o model.npz
    """
    name = resolve_name(estimator)
    _check_target(name, target)
    flag.check_missing_label(
        missing_label, has_labels=ESTIMATORS[name].estimator_type == "classifier"
    )
    flag.check_output(output, example="model.npz")
    model = new_model(name, settings)
    if weight and "sample_weight" not in signature(model.fit).parameters:
        raise InputError(
            f"{name} does not support weights.", remedy=f"Use --drop {weight} instead."
        )

    from hive.ml.io.model_file import SavedModel, write_model

    request = read_options.column_request(
        target=target or (),
        weight=[weight] if weight else (),
        classes=ESTIMATORS[name].estimator_type == "classifier",
        missing_labels=missing_label or (),
    )
    with Session(worker_options, read_options, output) as session:
        table = session.read(data, request, read_options.missing_strategy)
        with session.step(f"Fitting {name}"):
            fit_dataset(model, table)
        with session.step("Scoring"):
            score = training_score(model, table)
        with session.step(f"Saving {output}"):
            has_rows = hasattr(model, "kneighbors") and table.dropped
            dropped = table.dropped_rows() if has_rows else None
            write_model(SavedModel(model, table.columns.target_names, table.fill, dropped), output)
    fields = {"estimator": name, "data": data, **_report_fields(model, table), **score.fields()}
    session.report(fields, [*_summary_lines(fields), *score.lines()], as_json=as_json)


def fit_dataset(model: Any, table: FileDataset) -> None:
    """Fit the model on a dataset, and record the features' names if the files have any."""
    import numpy as np

    weights = {} if table.weights is None else {"sample_weight": table.weights}
    model.fit(table.X, table.y, **weights)
    if table.columns.named:
        model.feature_names_in_ = np.array(table.columns.features.names, dtype=object)


def _check_target(name: str, target: list[str] | None) -> None:
    if ESTIMATORS[name].is_supervised and not target:
        raise InputError(
            f"{name} needs a target column to predict.", remedy="Name it with --target."
        )
    if target and not ESTIMATORS[name].is_supervised:
        raise InputError(f"{name} has no target.", remedy=f"Use --drop {target[0]} instead.")


def _report_fields(model: Any, table: FileDataset) -> dict[str, Any]:
    import numpy as np

    from hive.ml.io.model_file import json_parameters

    iterations = getattr(model, "n_iter_", None)
    is_classifier = ESTIMATORS[estimator_name(model)].estimator_type == "classifier"
    return {
        "rows": table.rows,
        "dropped_rows": table.dropped,
        "features": table.columns.features.names,
        "id_columns": table.columns.ids,
        "target": table.columns.target_names,
        "classes": model.classes_.tolist() if is_classifier else None,
        "parameters": json_parameters(model),
        "iterations": None if iterations is None else int(np.max(iterations)),
    }


def _summary_lines(fields: dict[str, Any]) -> list[str]:
    rows, columns = plural(fields["rows"], "row"), plural(len(fields["features"]), "column")
    steps = f" in {plural(fields['iterations'], 'iteration')}" if fields["iterations"] else ""
    lines = [f"Fitted {fields['estimator']} on {rows} and {columns}{steps}."]
    if fields["classes"]:
        lines.append(f"Classes: {format_names([str(label) for label in fields['classes']], 10)}")
    return lines
