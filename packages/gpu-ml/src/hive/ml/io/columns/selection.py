"""Which columns of a table to read, and as what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from hive.ml.io.columns.labels import LabelParser
from hive.ml.io.formats.table import ColumnGroup


@dataclass(frozen=True, kw_only=True)
class ColumnRequest:
    """What the user asked for. Each item is a name, or several with commas between them."""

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
    """The features of a model, which are found by name unless `features` names others."""
    width: int | None = None
    """How many numbers a model takes."""
    fitted_classes: Sequence[Any] = ()
    """The classes of a model, which decide how labels are read."""

    def for_model(
        self, names: Sequence[str], width: int, classes: Sequence[Any] = ()
    ) -> "ColumnRequest":
        return replace(self, fitted=names, width=width, fitted_classes=classes)


@dataclass(frozen=True, kw_only=True)
class ResolvedColumns:
    features: ColumnGroup
    targets: ColumnGroup
    """Empty if the target is a label."""
    weight: ColumnGroup
    label: str | None
    labels: LabelParser | None
    """How to read the label."""
    keep: Mapping[str, pa.DataType]
    """The kept columns, each with the type that holds its values in all files."""
    ids: Sequence[str]
    """The columns that are no features because they are ids."""
    named: bool
    """False for a bare matrix, whose features are matched by position."""

    @property
    def groups(self) -> list[ColumnGroup]:
        return [self.features, self.targets, self.weight]

    @property
    def cells(self) -> list[str]:
        return list(dict.fromkeys([*self.keep, *([self.label] if self.label else [])]))

    @property
    def used(self) -> list[str]:
        return [*(name for group in self.groups for name in group.shapes), *self.cells]

    @property
    def target_names(self) -> list[str]:
        return [self.label] if self.label else self.targets.names
