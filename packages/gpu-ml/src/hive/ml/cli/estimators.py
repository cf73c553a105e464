"""From an estimator's name and `--set` to a model."""

import ast
from collections.abc import Sequence
from typing import Any

import hive.ml
from hive.core import InputError, did_you_mean
from hive.ml.catalog import KINDS, name_of

DEFAULT_SEED = 0

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


def known_name(word: str) -> str:
    """`linear-regression`, `linear_regression` and `LinearRegression` are the same."""
    for name in KINDS:
        if _bare(name) == _bare(word):
            return name
    starting = [name for name in KINDS if _bare(word) in _bare(name)]
    raise InputError(
        f"There is no estimator '{word}'.",
        remedy=did_you_mean(word, KINDS) or f"Choose from: {', '.join(starting or KINDS)}.",
    )


def new_model(name: str, settings: Sequence[str] | None) -> Any:
    model = getattr(hive.ml, KINDS[name].class_name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=DEFAULT_SEED)
    return configured(model, settings)


def configured(model: Any, settings: Sequence[str] | None, *, only: Sequence[str] = ()) -> Any:
    """`only` names the parameters that can still matter once a model is fitted."""
    parameters, known = dict(map(_parameter, settings or ())), model.get_params()
    for name in parameters:
        if name not in known:
            raise InputError(
                f"{name_of(model)} has no parameter '{name}'.",
                remedy=did_you_mean(name, known) or f"Its parameters are {', '.join(known)}.",
            )
        if only and name not in only:
            raise InputError(f"{name} cannot change after the fit.", remedy="Fit the model again.")
    model.set_params(**parameters)._check_parameters()
    return model


def _bare(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").replace("neighbour", "neighbor")


def _parameter(setting: str) -> tuple[str, object]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting} has no value.", remedy=f"Use --set {setting}=VALUE.")
    try:
        return name, _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return name, text
