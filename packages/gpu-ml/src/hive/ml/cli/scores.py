"""The one number that says how well a model does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from hive.ml.catalog import KINDS, name_of

if TYPE_CHECKING:
    from hive.ml.io.dataset import Dataset

# Searching the training data for each of its own rows would take time by their number squared.
NEIGHBOURS_SCORED = 2_000


class Score(NamedTuple):
    value: float | None = None
    name: str | None = None
    of: str = ""

    def facts(self) -> dict[str, Any]:
        return {"score": self.value, "metric": self.name}

    def lines(self) -> list[str]:
        return [f"Score: {self.value:.7g} ({self.name}{self.of})"] if self.name else []


def training_score(model: Any, data: Dataset) -> Score:
    if hasattr(model, "inertia_"):
        return Score(-float(model.inertia_), "minus the inertia", "; higher is better")
    if hasattr(model, "explained_variance_ratio_"):
        return Score(float(model.explained_variance_ratio_.sum()), "share of the variance kept")
    if data.y is None:
        return Score()
    if hasattr(model, "kneighbors") and data.rows > NEIGHBOURS_SCORED:
        rows = slice(None, None, data.rows // NEIGHBOURS_SCORED + 1)
        sample = data.X[rows].rechunk(-1), data.y[rows].rechunk(-1)
        return score(model, *sample)._replace(of=f" on {len(sample[1]):,} of the training rows")
    return score(model, data.X, data.y, data.weights)._replace(of=" on the training data")


def score(model: Any, X: Any, y: Any, weights: Any = None) -> Score:
    name = "accuracy" if KINDS[name_of(model)].job == "classifier" else "R2"
    return Score(float(model.score(X, y, sample_weight=weights)), name)
