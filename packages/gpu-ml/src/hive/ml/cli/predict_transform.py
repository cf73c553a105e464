"""`hive ml predict` and `hive ml transform`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive.core import InputError, plural
from hive.core.cli import Json, spread_flags
from hive.ml.catalog import KINDS, name_of
from hive.ml.cli import options as flag
from hive.ml.cli.estimators import Score, configured, score
from hive.ml.cli.session import Place, Reading, Session, refuse_replacing

if TYPE_CHECKING:
    from hive.ml.io.model_file import Saved

_COMMANDS = {"predict": "predict", "transform": "transform", "kneighbors": "neighbors"}
_AFTER_THE_FIT = ("device", "n_neighbors", "weights")


@spread_flags
def predict(
    model: flag.Model,
    data: flag.Data,
    output: flag.Output,
    target: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The true values, to get a score.")
    ] = None,
    missing_label: flag.MissingLabel = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    settings: flag.Settings = None,
    *,
    reading: Reading,
    place: Place,
    as_json: Json = False,
) -> None:
    """Write a model's prediction, or cluster, for each row.

    Example: hive ml predict model.npz new.parquet --keep id -o predictions.csv
    """
    flag.check_table_output(output, has_ids=bool(reading.keep))
    saved = load(model, "predict", settings, output)
    name = name_of(saved.model)
    if target and not KINDS[name].is_supervised:
        raise InputError(f"{name} has no target.", remedy="Leave out --target.")
    if probabilities and KINDS[name].job != "classifier":
        raise InputError(f"{name} gives no probabilities.", remedy="Fit a classifier.")

    from hive.ml.cli import results

    is_classifier = KINDS[name].job == "classifier"
    flag.check_missing_label(missing_label, has_labels=is_classifier and bool(target))
    choice = reading.choice(
        target=target or (), classes=is_classifier, label_gaps=missing_label or ()
    )
    with Session(place, reading, output) as session:
        table = results.read_for(saved, session, data, choice, reading.gaps)
        with session.step("Scoring"):
            found = score(saved.model, table.X, table.y) if target else Score()
        arrays = [saved.model.predict(table.X)]
        names = _prediction_names(saved, *arrays[0].shape[1:])
        if probabilities:
            arrays.append(saved.model.predict_proba(table.X))
            names += [f"probability_{label}" for label in saved.model.classes_]
        guarded = results.write_columns(output, table, names, *arrays)
    facts = {"estimator": name, **results.facts_of(table, data, names, guarded), **found.facts()}
    summary = f"Predicted {plural(table.rows, 'row')} with {name}."
    session.report(facts, [summary, *found.lines()], as_json=as_json)


@spread_flags
def transform(
    model: flag.Model,
    data: flag.Data,
    output: flag.Output,
    settings: flag.Settings = None,
    *,
    reading: Reading,
    place: Place,
    as_json: Json = False,
) -> None:
    """Write each row's components, scaled values or distances to the centres.

    Example: hive ml transform pca.npz embeddings/ --keep id -o reduced.parquet
    """
    flag.check_table_output(output, has_ids=bool(reading.keep))
    saved = load(model, "transform", settings, output)

    from hive.ml.cli import results

    choice = reading.choice()
    with Session(place, reading, output) as session:
        table = results.read_for(saved, session, data, choice, reading.gaps)
        given = None if hasattr(saved.model, "feature_names_in_") else table.columns.features.names
        names = saved.model.get_feature_names_out(given).tolist()
        guarded = results.write_columns(output, table, names, saved.model.transform(table.X))
    facts = {"estimator": name_of(saved.model), **results.facts_of(table, data, names, guarded)}
    summary = f"Transformed {plural(table.rows, 'row')} into {plural(len(names), 'column')}."
    session.report(facts, [summary], as_json=as_json)


def load(path: Path, method: str, settings: list[str] | None, output: Path) -> Saved:
    from hive.ml.io.model_file import read_model

    refuse_replacing(output, path, "its model")
    saved = read_model(path)
    if not hasattr(saved.model, method):
        fitting = next(command for own, command in _COMMANDS.items() if hasattr(saved.model, own))
        raise InputError(
            f"{path} is a {name_of(saved.model)} model, which is not for `{_COMMANDS[method]}`.",
            remedy=f"Use `hive ml {fitting}`.",
        )
    configured(saved.model, settings, only=_AFTER_THE_FIT)
    return saved


def _prediction_names(saved: Saved, width: int = 1) -> list[str]:
    if width == 1:
        return ["cluster" if KINDS[name_of(saved.model)].job == "clusterer" else "prediction"]
    return [f"prediction_{name}" for name in saved.targets or range(width)]
