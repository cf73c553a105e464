"""The `hive ml predict` and `hive ml transform` commands."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive.core import InputError, plural
from hive.core.cli import Json, spread_flags
from hive.ml.catalog import ESTIMATORS, estimator_name
from hive.ml.cli import options as flag
from hive.ml.cli.estimators import Score, apply_settings, score_model
from hive.ml.cli.session import ReadOptions, Session, WorkerOptions, check_not_overwriting

if TYPE_CHECKING:
    from hive.ml.io.model_file import SavedModel

_COMMAND_BY_METHOD = {"predict": "predict", "transform": "transform", "kneighbors": "neighbors"}
_SETTABLE_AFTER_FIT = ("device", "n_neighbors", "weights")


@spread_flags
def predict(
    model: flag.Model,
    data: flag.Data,
    output: flag.Output,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Score the predictions against these columns."),
    ] = None,
    missing_label: flag.MissingLabel = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column with each class's probability.")
    ] = False,
    settings: flag.Settings = None,
    *,
    read_options: ReadOptions,
    worker_options: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Write a model's prediction, or cluster, for each row.

    Example: hive ml predict model.npz new.parquet --keep id -o predictions.csv
    """
    flag.check_table_output(output, has_ids=bool(read_options.keep))
    saved = load_for_command(model, "predict", settings, output)
    name = estimator_name(saved.model)
    if target and not ESTIMATORS[name].is_supervised:
        raise InputError(f"{name} has no target.", remedy="Leave out --target.")
    if probabilities and ESTIMATORS[name].estimator_type != "classifier":
        raise InputError(f"{name} gives no probabilities.", remedy="Fit a classifier.")

    from hive.ml.cli import results

    is_classifier = ESTIMATORS[name].estimator_type == "classifier"
    flag.check_missing_label(missing_label, has_labels=is_classifier and bool(target))
    request = read_options.column_request(
        target=target or (), classes=is_classifier, missing_labels=missing_label or ()
    )
    with Session(worker_options, read_options, output) as session:
        table = results.read_for_model(saved, session, data, request, read_options.missing_strategy)
        with session.step("Scoring"):
            score = score_model(saved.model, table.X, table.y) if target else Score()
        arrays = [saved.model.predict(table.X)]
        names = _prediction_names(saved, *arrays[0].shape[1:])
        if probabilities:
            arrays.append(saved.model.predict_proba(table.X))
            names += [f"probability_{label}" for label in saved.model.classes_]
        guarded = results.write_columns(output, table, names, *arrays)
    fields = {
        "estimator": name,
        **results.report_fields(table, data, names, guarded),
        **score.fields(),
    }
    summary = f"Predicted {plural(table.rows, 'row')} with {name}."
    session.report(fields, [summary, *score.lines()], as_json=as_json)


@spread_flags
def transform(
    model: flag.Model,
    data: flag.Data,
    output: flag.Output,
    settings: flag.Settings = None,
    *,
    read_options: ReadOptions,
    worker_options: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Write each row's components, scaled values or distances to the centres.

    Example: hive ml transform pca.npz embeddings/ --keep id -o reduced.parquet
    """
    flag.check_table_output(output, has_ids=bool(read_options.keep))
    saved = load_for_command(model, "transform", settings, output)

    from hive.ml.cli import results

    request = read_options.column_request()
    with Session(worker_options, read_options, output) as session:
        table = results.read_for_model(saved, session, data, request, read_options.missing_strategy)
        given = None if hasattr(saved.model, "feature_names_in_") else table.columns.features.names
        names = saved.model.get_feature_names_out(given).tolist()
        guarded = results.write_columns(output, table, names, saved.model.transform(table.X))
    fields = {
        "estimator": estimator_name(saved.model),
        **results.report_fields(table, data, names, guarded),
    }
    summary = f"Transformed {plural(table.rows, 'row')} into {plural(len(names), 'column')}."
    session.report(fields, [summary], as_json=as_json)


def load_for_command(
    path: Path, method: str, settings: list[str] | None, output: Path
) -> SavedModel:
    """Load a saved model, check that it has `method`, and apply the `--set` options."""
    from hive.ml.io.model_file import read_model

    check_not_overwriting(output, path, "its model")
    saved = read_model(path)
    if not hasattr(saved.model, method):
        suitable = next(
            command
            for candidate, command in _COMMAND_BY_METHOD.items()
            if hasattr(saved.model, candidate)
        )
        raise InputError(
            f"{path} is a {estimator_name(saved.model)} model, "
            f"which is not for `{_COMMAND_BY_METHOD[method]}`.",
            remedy=f"Use `hive ml {suitable}`.",
        )
    apply_settings(saved.model, settings, only=_SETTABLE_AFTER_FIT)
    return saved


def _prediction_names(saved: SavedModel, width: int = 1) -> list[str]:
    if width == 1:
        estimator_type = ESTIMATORS[estimator_name(saved.model)].estimator_type
        return ["cluster" if estimator_type == "clusterer" else "prediction"]
    return [f"prediction_{name}" for name in saved.targets or range(width)]
