"""Saves and loads models as .npz files: arrays and a JSON header, so loading runs no code."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

import hive.ml
from hive.core import (
    DamagedDataError,
    InputError,
    NewerFormatError,
    atomic_write,
    parse_versioned_json,
)
from hive.ml.arrays import Floats
from hive.ml.base import Estimator
from hive.ml.catalog import ESTIMATORS
from hive.ml.io import npz

FORMAT = "hive-model"
VERSION = 1

_CORRUPTION_ERRORS = (
    *(ValueError, TypeError, KeyError, AttributeError, EOFError, MemoryError),
    *(NotImplementedError, zipfile.BadZipFile, zlib.error),
)
# These only say how a fit started, so a model can be saved without them if they are code.
_FIT_ONLY_PARAMETERS = ("init", "random_state")
_PACKAGE = "hivectl-gpu-ml"
_UPGRADE = f"Upgrade {_PACKAGE}."


@dataclass(frozen=True)
class SavedModel:
    """A fitted model, together with what `hive ml fit` knew about its table."""

    model: Any
    targets: Sequence[str] = ()
    fill: Floats | None = None
    """The value that replaced missing values in each feature."""
    dropped_rows: NDArray[np.int64] | None = None
    """The numbers of the rows that were left out when a neighbours model was fitted."""


def save_model(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Save a fitted model as an .npz file.

    Args:
        model: A fitted estimator of `hive.ml`.
        path: Where to write it. An existing file is replaced atomically.

    Raises:
        InputError: The model is not one of this package's estimators, has a function as its
            `weights`, or was changed after its fit.
        NotFittedError: The model has not been fitted.
    """
    write_model(SavedModel(model), Path(path))


def load_model(path: str | os.PathLike[str]) -> Any:
    """Load a model that `save_model` or `hive ml fit` wrote, without running any code from it.

    Args:
        path: The .npz model file.

    Returns:
        The fitted estimator, with `device` set to "auto".

    Raises:
        InputError: The file cannot be read, is damaged, or was written by a newer version.
    """
    return read_model(Path(path)).model


def write_model(saved: SavedModel, path: Path) -> None:
    """Write a model and its table's details to a file, which is replaced atomically."""
    model = saved.model
    attributes = _attributes_to_save(model)
    arrays = {name: v for name, v in attributes.items() if isinstance(v, np.ndarray | np.generic)}
    objects = [name for name, array in arrays.items() if array.dtype == object]
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "parameters": json_parameters(model),
        "attributes": {name: _to_json(v) for name, v in attributes.items() if name not in arrays},
        "objects": objects,
        "targets": list(saved.targets),
    }
    arrays |= {name: _without_objects(arrays[name]) for name in objects}
    if saved.fill is not None:
        arrays["fill"] = saved.fill
    if saved.dropped_rows is not None:
        arrays["dropped_rows"] = saved.dropped_rows
    with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in {"header": json.dumps(header), **arrays}.items():
            npz.write_array(archive, name, array)
        if hasattr(model, "_training_rows"):
            _write_rows(archive, model)


def read_model(path: Path) -> SavedModel:
    """Read a model file. Raise `InputError` if it is unreadable, damaged or too new."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _restore(file, archive, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path} is not a hive model, or is damaged ({error}).",
            remedy="Write it again with `hive ml fit` or `hive.ml.save_model`.",
        ) from error


def json_parameters(model: Estimator) -> dict[str, Any]:
    """Return the parameters that JSON can hold.

    `device` is left out, so that a model loads on any machine.
    """
    return {
        name: _to_json(value)
        for name, value in model.get_params().items()
        if name != "device" and not _is_code(value)
    }


def _attributes_to_save(model: Any) -> dict[str, Any]:
    kind, names = type(model), [kind.class_name for kind in ESTIMATORS.values()]
    if kind.__name__ not in names or kind is not getattr(hive.ml, kind.__name__):
        raise InputError(
            f"Cannot save a {kind.__module__}.{kind.__name__}.",
            remedy="A model file holds one of hive.ml's own estimators. "
            "For anything else, such as a pipeline of them, use `joblib.dump`.",
        )
    check_is_fitted(model)
    for name, value in model.get_params().items():
        if _is_code(value) and name not in _FIT_ONLY_PARAMETERS:
            raise InputError(f"Cannot save a model whose {name} is a function: files hold no code.")
    try:
        _check_shapes(model)
    except ValueError as error:
        message = f"The model was changed after its fit: {error}."
        raise InputError(message, remedy="Fit it again.") from error
    return {name: getattr(model, name) for name in _saved_names(model) if hasattr(model, name)}


def _saved_names(model: Estimator) -> list[str]:
    return ["n_features_in_", "feature_names_in_", *model._saved_attributes]


def _is_code(value: object) -> bool:
    return callable(value) or isinstance(value, np.random.RandomState | np.random.Generator)


def _to_json(value: Any) -> Any:
    """Convert a value for JSON. A dict becomes pairs, as `class_weight` may have non-text keys."""
    if isinstance(value, Mapping):
        return {"items": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    return np.asarray(value).tolist()


def _from_json(value: Any) -> Any:
    return dict(value["items"]) if isinstance(value, dict) else value


def _without_objects(array: Any) -> Any:
    typed = np.array(array.tolist()) if array.dtype == object else array
    if typed.dtype == object:
        raise InputError("Cannot save labels that are neither numbers nor text.")
    return typed


def _write_rows(archive: zipfile.ZipFile, model: Any) -> None:
    """Write a neighbours model's rows one block at a time, as they may not fit in memory."""
    targets = []

    def blocks() -> Iterator[Floats]:
        for X, y in model._training_rows():
            targets.append(y)
            yield X

    npz.write_blocks(archive, "X", blocks(), model.n_samples_fit_)
    if targets[0] is not None:
        npz.write_array(archive, "y", _without_objects(np.concatenate(targets)))


def _restore(file: BinaryIO, archive: Any, path: Path) -> SavedModel:
    header = _parse_header(archive["header"].item(), path)
    model = _unfitted_model(header, path)
    if hasattr(model, "_training_rows"):
        model.fit(npz.map_array(file, archive.zip, "X"), archive.get("y"))
    for name in _saved_names(model):
        if name in header["attributes"]:
            setattr(model, name, header["attributes"][name])
        elif name in archive:
            array = archive[name].astype(object) if name in header["objects"] else archive[name]
            setattr(model, name, array[()])
    _check_shapes(model)
    fill = archive.get("fill")
    if fill is not None and fill.shape != (model.n_features_in_,):
        raise ValueError("its fill values do not fit")
    dropped = archive.get("dropped_rows")
    if dropped is not None and (dropped.ndim != 1 or dropped.dtype.kind != "i"):
        raise ValueError("its dropped rows are not row numbers")
    return SavedModel(model, header["targets"], fill, dropped)


def _parse_header(text: str, path: Path) -> dict[str, Any]:
    """Parse the header. The model is the user's input, so one that is too new is an input error."""
    try:
        return parse_versioned_json(text, VERSION, dict, source=path, package=_PACKAGE)
    except NewerFormatError as error:
        raise InputError(error.message, remedy=error.remedy) from error
    except DamagedDataError as error:
        raise ValueError("its header is not JSON with a format version") from error


def _unfitted_model(header: Any, path: Path) -> Any:
    if header["format"] != FORMAT:
        raise ValueError("it has another format")
    name = header["estimator"]
    if name not in (kind.class_name for kind in ESTIMATORS.values()):
        raise InputError(f"{path} holds the unknown estimator {name}.", remedy=_UPGRADE)
    model = getattr(hive.ml, name)()
    if unknown := sorted(set(header["parameters"]) - set(model.get_params())):
        raise InputError(f"{path} has the unknown parameter {unknown[0]}.", remedy=_UPGRADE)
    return model.set_params(
        **{key: _from_json(value) for key, value in header["parameters"].items()}
    )


def _check_shapes(model: Any) -> None:
    """Raise `ValueError` unless the fitted arrays have their declared shapes and are finite.

    `...` in a shape stands for any leading dimensions. An attribute without a named dimension is
    not checked.
    """
    if (
        len(getattr(model, "feature_names_in_", range(model.n_features_in_)))
        != model.n_features_in_
    ):
        raise ValueError("its feature names do not fit")
    for name, dimensions in model._saved_attributes.items():
        sizes = tuple(getattr(model, size) for size in dimensions if size is not ...)
        if not sizes or (value := getattr(model, name)) is None:
            continue
        array = np.asarray(value)
        shape = array.shape[-len(sizes) :] if ... in dimensions else array.shape
        if shape != sizes or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite numbers of the shape {sizes}")
