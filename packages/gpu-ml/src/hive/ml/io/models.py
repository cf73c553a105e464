"""Models as .npz files: plain arrays beside a JSON header, so that loading one runs no code."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hive.core import InputError, replacing
from hive.ml.base import Estimator
from hive.ml.cluster import KMeans

FORMAT = "hive-model"
VERSION = 1
ESTIMATORS: Mapping[str, type[Estimator]] = {kind.__name__: kind for kind in (KMeans,)}

_DAMAGE = (ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def save_model(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. A file at `path` is replaced whole or not at all."""
    if type(model) not in ESTIMATORS.values():
        raise InputError(
            f"Cannot save a {type(model).__module__}.{type(model).__name__}.",
            remedy=f"Give one of hive.ml's own estimators: {', '.join(ESTIMATORS)}.",
        )
    check_is_fitted(model)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "parameters": plain_parameters(model),
    }
    arrays = {name: getattr(model, name) for name in ("n_features_in_", *model._saved)}
    if hasattr(model, "feature_names_in_"):
        arrays["feature_names_in_"] = model.feature_names_in_.astype(str)
    try:
        _check_arrays(model, {name: np.asarray(value) for name, value in arrays.items()})
    except ValueError as error:
        message = f"The model was changed after its fit: {error}."
        raise InputError(message, remedy="Fit it again.") from error
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)


def load_model(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save_model` or `hive ml fit` wrote."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _restore(_unfitted(json.loads(archive["header"].item()), path), archive)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a hive model, or is damaged ({error}).",
            remedy="Write it again with `hive ml fit` or `hive.ml.save_model`.",
        ) from error


def plain_parameters(model: Estimator) -> dict[str, Any]:
    """The parameters that JSON can hold, which leaves out functions and random generators."""
    return {
        name: np.asarray(value).tolist()
        for name, value in model.get_params().items()
        if not (callable(value) or isinstance(value, np.random.RandomState))
    }


def _unfitted(header: Any, path: object) -> Estimator:
    if header["format"] != FORMAT:
        raise ValueError("it has another format")
    upgrade = "Upgrade hivectl-gpu-ml."
    if header["version"] > VERSION:
        message = f"{path} has format version {header['version']}, and this hive reads {VERSION}."
        raise InputError(message, remedy=upgrade)
    kind = ESTIMATORS.get(header["estimator"])
    if not kind:
        raise InputError(
            f"{path} holds the unknown estimator {header['estimator']}.", remedy=upgrade
        )
    if unknown := sorted(set(header["parameters"]) - set(kind().get_params())):
        raise InputError(f"{path} has the unknown parameter {unknown[0]}.", remedy=upgrade)
    return kind(**header["parameters"])


def _restore(model: Estimator, archive: Mapping[str, Any]) -> Estimator:
    arrays = {name: archive[name] for name in ("n_features_in_", *model._saved)}
    for name, array in arrays.items():
        setattr(model, name, array if array.ndim else array.item())
    _check_arrays(model, arrays)
    if "feature_names_in_" in archive:
        names = archive["feature_names_in_"]
        if names.dtype.kind != "U" or names.shape != (model.n_features_in_,):
            raise ValueError("its feature names do not fit")
        model.feature_names_in_ = names.astype(object)
    return model


def _check_arrays(model: Estimator, arrays: Mapping[str, Any]) -> None:
    for name, dimensions in model._saved.items():
        array, shape = arrays[name], tuple(getattr(model, size) for size in dimensions)
        if array.shape != shape or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite numbers of the shape {shape}")
