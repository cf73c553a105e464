"""The columns that the user asks for, and the columns that the request resolves to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from hive.ml.io.columns.labels import LabelParser
from hive.ml.io.formats.table import ColumnGroup


@dataclass(frozen=True, kw_only=True)
class ColumnRequest:
    """The columns that the user asked for. Each item is a name or a comma-separated list."""

    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    target: Sequence[str] = ()
    weight: Sequence[str] = ()
    classes: bool = False
    """Whether the target holds labels, and not quantities."""
    missing_labels: Sequence[str] = ()
    """The labels that stand for a missing one."""
    fitted: Sequence[str] = ()
    """A fitted model's features, which are found by name unless `features` names others."""
    width: int | None = None
    """A fitted model's number of features."""
    fitted_classes: Sequence[Any] = ()
    """The classes of a model, which decide how labels are read."""

    def for_model(
        self, names: Sequence[str], width: int, classes: Sequence[Any] = ()
    ) -> "ColumnRequest":
        """Return this request, limited to what a fitted model expects."""
        return replace(self, fitted=names, width=width, fitted_classes=classes)


@dataclass(frozen=True, kw_only=True)
class ResolvedColumns:
    """The final role of each column that will be read."""

    features: ColumnGroup
    targets: ColumnGroup
    """The numeric targets. It is empty if the target is a label."""
    weight: ColumnGroup
    label: str | None
    labels: LabelParser | None
    """The parser for the `label` column."""
    keep: Mapping[str, pa.DataType]
    """The kept columns, each with the type that holds its values in all files."""
    ids: Sequence[str]
    """The columns that were left out of the features because they are ids."""
    named: bool
    """False for a bare matrix, whose features are matched by position."""

    @property
    def groups(self) -> list[ColumnGroup]:
        """The features, targets and weight, each of which is read as one matrix."""
        return [self.features, self.targets, self.weight]

    @property
    def cells(self) -> list[str]:
        """The columns that are read as they are stored: the kept ones and the label."""
        return list(dict.fromkeys([*self.keep, *([self.label] if self.label else [])]))

    @property
    def used(self) -> list[str]:
        """The names of all the columns that are read."""
        return [*(name for group in self.groups for name in group.shapes), *self.cells]

    @property
    def target_names(self) -> list[str]:
        """The name of the label column, or the names of the numeric targets."""
        return [self.label] if self.label else self.targets.names
