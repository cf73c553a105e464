"""Which columns of a table to read, and as what."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hive.core import InputError, did_you_mean
from hive.ml.io.table import Group, Table, drop_hint, numbered_names

NAMES_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What the user asked for. Each item is a name, or several with commas between them."""

    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    target: Sequence[str] = ()
    weight: Sequence[str] = ()
    classes: bool = False
    """Whether the target holds labels, and not quantities."""
    fitted: Sequence[str] = ()
    """The features of a model, which are found by name unless `features` names others."""
    width: int | None = None
    """How many numbers a model takes."""

    def for_model(self, names: Sequence[str], width: int) -> "Choice":
        return replace(self, fitted=names, width=width)

    def columns_of(self, table: Table) -> "Columns":
        drop, keep, target, weight = (
            _resolve(items, table) for items in (self.drop, self.keep, self.target, self.weight)
        )
        if len(weight) > 1 or (self.classes and len(target) > 1):
            raise InputError(f"Give {'--weight' if weight[1:] else '--target'} one column.")
        features = self._features(table, left_out={*drop, *target, *weight}, keep=keep)
        _refuse_repeats(table, [*features, *keep, *target, *weight])
        shapes = {name: table.shape(name) for name in features}
        single = all(shape.single for shape in shapes.values())
        label = target[0] if self.classes and target else None
        quantities = target if not label or table.spells_numbers(label) else []
        columns = Columns(
            features=Group(shapes, np.float32 if single else np.float64),
            targets=Group({name: table.shape(name) for name in quantities}),
            weight=Group({name: table.shape(name) for name in weight}),
            label=label,
            keep=keep,
            named=table.named or features != numbered_names(len(features)),
        )
        if columns.weight.width > 1:
            raise InputError(f"{table.file}: column '{weight[0]}' holds lists, not weights.")
        if self.width not in (None, columns.features.width):
            raise InputError(
                f"The model takes {self.width} numbers a row, "
                f"and {table.file} gives {columns.features.width}.",
                remedy="Choose its columns with --features or --drop.",
            )
        return columns

    def _features(self, table: Table, *, left_out: set[str], keep: Sequence[str]) -> list[str]:
        asked, fitted = _resolve(self.features, table), _sources(self.fitted, table)
        if clash := [name for name in asked if name in _resolve(self.target, table)]:
            raise InputError(f"Column '{clash[0]}' cannot be both a feature and the target.")
        has_all = set(fitted) <= set(table.names)
        if fitted and (set(asked) == set(fitted) or (not asked and (table.named or has_all))):
            return _all_fitted(fitted, table, left_out)
        unasked = {*table.implicit, *keep}
        wanted = asked or [name for name in table.names if name not in unasked]
        if not (chosen := [name for name in dict.fromkeys(wanted) if name not in left_out]):
            raise InputError(f"No column of {table.file} is left as a feature.")
        return chosen


@dataclass(frozen=True, kw_only=True)
class Columns:
    features: Group
    targets: Group
    """Also has the label, if that must be parsed as a number."""
    weight: Group
    label: str | None
    keep: Sequence[str]
    named: bool
    """False for a bare matrix, whose features are matched by position."""

    @property
    def groups(self) -> list[Group]:
        return [self.features, self.targets, self.weight]

    @property
    def cells(self) -> list[str]:
        labels = [self.label] if self.label and not self.targets.shapes else []
        return list(dict.fromkeys([*self.keep, *labels]))

    @property
    def used(self) -> list[str]:
        return [*(name for group in self.groups for name in group.shapes), *self.cells]

    @property
    def target_names(self) -> list[str]:
        return [self.label] if self.label else self.targets.names

    def check(self, table: Table, first: Table) -> None:
        """Another file of the data must have these columns too, in any order."""
        names = set(table.names)
        if absent := [name for name in self.used if name not in names]:
            raise InputError(f"{table.file} has no column '{absent[0]}', which {first.file} has.")
        if not table.named and len(table.names) != len(first.names):
            raise InputError(
                f"{table.file} has {len(table.names)} columns without names, "
                f"but {first.file} has {len(first.names)}."
            )
        _refuse_repeats(table, self.used)
        for name, shape in (item for group in self.groups for item in group.shapes.items()):
            if (length := table.shape(name).length) != shape.length:
                raise InputError(
                    f"Column '{name}' has {length or 1} numbers in each row of {table.file}, "
                    f"but {shape.length or 1} in {first.file}."
                )


def _sources(features: Sequence[str], table: Table) -> list[str]:
    """`embedding[3]` comes from the column `embedding`, unless a column has just that name."""
    names = set(table.names)
    stems = (name if name in names else re.sub(r"\[\d+\]$", "", name) for name in features)
    return list(dict.fromkeys(stems))


def _all_fitted(fitted: list[str], table: Table, left_out: set[str]) -> list[str]:
    names = set(table.names)
    for name in fitted:
        if name not in names:
            raise InputError(
                f"{table.file} has no column '{name}', which the model was fitted on.",
                remedy=did_you_mean(name, names - set(fitted))
                or "If its columns have other names, list them in order with --features.",
            )
        if name in left_out:
            raise InputError(f"The model needs the column '{name}' as a feature.")
    return fitted


def _refuse_repeats(table: Table, chosen: Sequence[str]) -> None:
    counts = Counter(table.names)
    if repeated := [name for name in chosen if counts[name] > 1]:
        raise InputError(
            f"{table.file} has {counts[repeated[0]]} columns named '{repeated[0]}'.",
            remedy=f"Rename them, or {drop_hint(repeated[0])}",
        )


def _resolve(items: Sequence[str], table: Table) -> list[str]:
    names, known = table.names, set(table.names)
    words = [word for item in items for word in ([item] if item in known else item.split(","))]
    words = [word if word in known else word.strip() for word in words]
    for word in words:
        if word not in known:
            listing = ", ".join(names[:NAMES_SHOWN]) + (", ..." if names[NAMES_SHOWN:] else ".")
            raise InputError(
                f"{table.file} has no column '{word}'.",
                remedy=did_you_mean(word, names) or f"Its columns are {listing}",
            )
    return list(dict.fromkeys(words))
