"""Reads one piece of a table into finite numbers, and deals with what is missing."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.columns.common_types import as_type
from hive.ml.io.columns.labels import Labels, NoClassError, refuse_lists
from hive.ml.io.columns.selection import Columns
from hive.ml.io.formats.table import Group, Piece, Table, drop_hint

Gaps = Literal["error", "drop", "fill"]


@dataclass(frozen=True, kw_only=True)
class Part:
    """The rows that a piece gives."""

    X: Floats
    y: NDArray[Any]
    weights: Floats
    kept: dict[str, pa.Array]
    present: NDArray[np.bool_]
    """For each row of the piece, whether it is among them."""
    notes: list[str]

    def __sizeof__(self) -> int:
        """Dask's workers decide by this what to spill."""
        arrays = (self.X, self.y, self.weights, self.present, *self.kept.values())
        return sum(int(array.nbytes) for array in arrays)

    def filled(self, values: Floats) -> "Part":
        gaps = np.isnan(self.X)
        if not gaps.any():
            return self
        return replace(self, X=np.where(gaps, values.astype(self.X.dtype), self.X))


@dataclass(frozen=True)
class Reader:
    """With `fill`, gaps in X stay NaN for now. A row without its target or weight cannot stay."""

    table: Table
    piece: Piece
    columns: Columns
    gaps: Gaps

    def __call__(self) -> Part:
        columns = self.columns
        contents = self.table.read(self.piece, columns.groups, columns.cells)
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
        present = ~(absent | incomplete) if self.gaps == "drop" else ~absent
        rows = slice(None) if present.all() else present
        return Part(
            X=X[rows],
            y=y[rows],
            weights=weights[rows].ravel(),
            kept={
                name: as_type(contents.cells[name].filter(present), kind, self.table, name)
                for name, kind in columns.keep.items()
            },
            present=present,
            notes=contents.notes,
        )

    def _incomplete(self, matrix: Floats, group: Group, *, is_feature: bool = True) -> Any:
        """Which rows have a gap."""
        finite = np.isfinite(matrix)
        if finite.all():
            return np.zeros(len(matrix), bool)
        refused = ~finite if self.gaps == "error" else np.isinf(matrix)
        if refused.any():
            row, column = np.unravel_index(refused.argmax(), matrix.shape)
            name = group.sources[column]
            if np.isnan(matrix[row, column]):
                raise self._gap(int(row), name, is_feature=is_feature)
            remedy = f"Remove the row, or {drop_hint(name)}" if is_feature else "Remove the row."
            raise self._fault(int(row), name, "an infinite value", remedy)
        return ~finite.all(axis=1)

    def _labels(self, cells: Any, name: str, labels: Labels) -> tuple[NDArray[Any], Any]:
        """Return whole numbers, booleans or text, and which rows have none."""
        refuse_lists(self.table, name)
        try:
            y, absent = labels.convert(cells, untyped=self.table.is_untyped(name))
        except NoClassError as error:
            raise self._fault(error.row, name, error.what, error.remedy) from None
        if self.gaps == "error" and absent.any():
            raise self._gap(int(absent.argmax()), name, is_feature=False)
        return y, absent

    def _gap(self, row: int, name: str, *, is_feature: bool) -> InputError:
        others = f" or --missing mean, or {drop_hint(name)}" if is_feature else "."
        return self._fault(row, name, "a missing value (NaN)", f"Add --missing drop{others}")

    def _fault(self, row: int, name: str, what: str, remedy: str) -> InputError:
        place = self.table.place(self.piece, row)
        return InputError(f"{place}: column '{name}' has {what}.", remedy=remedy)
