"""Builds a model from an estimator's name and `--set` options, and scores it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import hive.ml
from hive.core import InputError, did_you_mean
from hive.ml.catalog import ESTIMATORS, estimator_name

if TYPE_CHECKING:
    from hive.ml.io.dataset import FileDataset

# Scoring a neighbours model on all of its training rows would take quadratic time.
MAX_NEIGHBOR_ROWS_SCORED = 2_000
DEFAULT_SEED = 0

_LITERALS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


def resolve_name(word: str) -> str:
    """Return the catalog name of the estimator that the user typed.

    `linear-regression`, `linear_regression` and `LinearRegression` all name the same one.
    """
    for name in ESTIMATORS:
        if _normalize_name(name) == _normalize_name(word):
            return name
    partial_matches = [
        name for name in ESTIMATORS if _normalize_name(word) in _normalize_name(name)
    ]
    raise InputError(
        f"There is no estimator '{word}'.",
        remedy=did_you_mean(word, ESTIMATORS)
        or f"Choose from: {', '.join(partial_matches or ESTIMATORS)}.",
    )


def new_model(name: str, settings: Sequence[str] | None) -> Any:
    """Return an unfitted model with a fixed seed and the `--set` options applied."""
    model = getattr(hive.ml, ESTIMATORS[name].class_name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=DEFAULT_SEED)
    return apply_settings(model, settings)


def apply_settings(model: Any, settings: Sequence[str] | None, *, only: Sequence[str] = ()) -> Any:
    """Apply `--set` options to a model, validate its parameters and return it.

    If `only` is given, no other parameter may be set. It is used for models that are already
    fitted.
    """
    parameters, known = dict(map(_parse_setting, settings or ())), model.get_params()
    for name in parameters:
        if name not in known:
            raise InputError(
                f"{estimator_name(model)} has no parameter '{name}'.",
                remedy=did_you_mean(name, known) or f"Its parameters are {', '.join(known)}.",
            )
        if only and name not in only:
            raise InputError(f"{name} cannot change after the fit.", remedy="Fit the model again.")
    model.set_params(**parameters)._check_parameters()
    return model


class Score(NamedTuple):
    """A model's score and the name of its metric. Both are None if there is no score."""

    value: float | None = None
    name: str | None = None
    suffix: str = ""

    def fields(self) -> dict[str, Any]:
        """Return the score's fields for `--json`."""
        return {"score": self.value, "metric": self.name}

    def lines(self) -> list[str]:
        """Return the line that reports the score, or no line if there is no score."""
        return [f"Score: {self.value:.7g} ({self.name}{self.suffix})"] if self.name else []


def training_score(model: Any, data: FileDataset) -> Score:
    """Score a model on the data that it was just fitted on."""
    if hasattr(model, "inertia_"):
        return Score(-float(model.inertia_), "minus the inertia", "; higher is better")
    if hasattr(model, "explained_variance_ratio_"):
        return Score(float(model.explained_variance_ratio_.sum()), "share of the variance kept")
    if data.y is None:
        return Score()
    if hasattr(model, "kneighbors") and data.rows > MAX_NEIGHBOR_ROWS_SCORED:
        rows = slice(None, None, data.rows // MAX_NEIGHBOR_ROWS_SCORED + 1)
        sample = data.X[rows].rechunk(-1), data.y[rows].rechunk(-1)
        return score_model(model, *sample)._replace(
            suffix=f" on {len(sample[1]):,} of the training rows"
        )
    return score_model(model, data.X, data.y, data.weights)._replace(suffix=" on the training data")


def score_model(model: Any, X: Any, y: Any, weights: Any = None) -> Score:
    """Return a classifier's accuracy or a regressor's R² on the data."""
    name = "accuracy" if ESTIMATORS[estimator_name(model)].estimator_type == "classifier" else "R2"
    return Score(float(model.score(X, y, sample_weight=weights)), name)


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").replace("neighbour", "neighbor")


def _parse_setting(setting: str) -> tuple[str, object]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting} has no value.", remedy=f"Use --set {setting}=VALUE.")
    if text.lower() in _LITERALS:
        return name, _LITERALS[text.lower()]
    try:
        return name, ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return name, text
