"""Reads one chunk of a table as finite numbers, and handles its missing values."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.columns.common_types import cast_cells
from hive.ml.io.columns.labels import InvalidLabelError, LabelParser, check_not_lists
from hive.ml.io.columns.selection import ResolvedColumns
from hive.ml.io.formats.table import Chunk, ColumnGroup, Table, drop_hint

MissingAction = Literal["error", "drop", "fill"]


@dataclass(frozen=True, kw_only=True)
class LoadedChunk:
    """The rows of one chunk, split into features, targets, weights and kept columns."""

    X: Floats
    y: NDArray[Any]
    weights: Floats
    kept: dict[str, pa.Array]
    present: NDArray[np.bool_]
    """A mask over the chunk's rows in the file, true for those that were loaded and kept."""
    notes: list[str]

    def __sizeof__(self) -> int:
        """Return the size of the arrays, by which Dask's workers decide what to spill."""
        arrays = (self.X, self.y, self.weights, self.present, *self.kept.values())
        return sum(int(array.nbytes) for array in arrays)

    def filled(self, values: Floats) -> "LoadedChunk":
        """Return the chunk with each missing feature replaced by its entry in `values`."""
        gaps = np.isnan(self.X)
        if not gaps.any():
            return self
        return replace(self, X=np.where(gaps, values.astype(self.X.dtype), self.X))


@dataclass(frozen=True)
class ChunkReader:
    """A task that loads one chunk when it is called.

    With the action `fill`, missing features stay NaN until `LoadedChunk.filled` replaces them. A
    row that lacks its target or weight is dropped even then.
    """

    table: Table
    chunk: Chunk
    columns: ResolvedColumns
    on_missing: MissingAction

    def __call__(self) -> LoadedChunk:
        """Read the chunk, and drop or refuse its incomplete rows."""
        columns = self.columns
        contents = self.table.read(self.chunk, columns.groups, columns.cells)
        X, targets, weights = contents.matrices
        incomplete = self._incomplete(X, columns.features)
        absent = self._incomplete(targets, columns.targets, is_feature=False)
        absent |= self._incomplete(weights, columns.weight, is_feature=False)
        y: NDArray[Any] = targets[:, 0] if columns.targets.width == 1 else targets
        if columns.label and columns.labels:
            y, unlabelled = self._labels(
                contents.cells[columns.label], columns.label, columns.labels
            )
            absent |= unlabelled
        present = ~(absent | incomplete) if self.on_missing == "drop" else ~absent
        rows = slice(None) if present.all() else present
        return LoadedChunk(
            X=X[rows],
            y=y[rows],
            weights=weights[rows].ravel(),
            kept={
                name: cast_cells(contents.cells[name].filter(present), kind, self.table, name)
                for name, kind in columns.keep.items()
            },
            present=present,
            notes=contents.notes,
        )

    def _incomplete(self, matrix: Floats, group: ColumnGroup, *, is_feature: bool = True) -> Any:
        """Return which rows have a missing value. Raise for a value that is not allowed."""
        finite = np.isfinite(matrix)
        if finite.all():
            return np.zeros(len(matrix), bool)
        refused = ~finite if self.on_missing == "error" else np.isinf(matrix)
        if refused.any():
            row, column = np.unravel_index(refused.argmax(), matrix.shape)
            name = group.sources[column]
            if np.isnan(matrix[row, column]):
                raise self._missing_error(int(row), name, is_feature=is_feature)
            remedy = f"Remove the row, or {drop_hint(name)}" if is_feature else "Remove the row."
            raise self._value_error(int(row), name, "an infinite value", remedy)
        return ~finite.all(axis=1)

    def _labels(self, cells: Any, name: str, labels: LabelParser) -> tuple[NDArray[Any], Any]:
        """Return the labels as integers, booleans or text, and which rows have no label."""
        check_not_lists(self.table, name)
        try:
            y, absent = labels.convert(cells, untyped=self.table.is_untyped(name))
        except InvalidLabelError as error:
            raise self._value_error(error.row, name, error.what, error.remedy) from None
        if self.on_missing == "error" and absent.any():
            raise self._missing_error(int(absent.argmax()), name, is_feature=False)
        return y, absent

    def _missing_error(self, row: int, name: str, *, is_feature: bool) -> InputError:
        others = f" or --missing mean, or {drop_hint(name)}" if is_feature else "."
        return self._value_error(row, name, "a missing value (NaN)", f"Add --missing drop{others}")

    def _value_error(self, row: int, name: str, what: str, remedy: str) -> InputError:
        place = self.table.describe_row(self.chunk, row)
        return InputError(f"{place}: column '{name}' has {what}.", remedy=remedy)
