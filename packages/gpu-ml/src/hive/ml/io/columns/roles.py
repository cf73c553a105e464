"""Decides which columns are features, targets, weights and ids."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote

from hive.core import InputError, did_you_mean
from hive.ml.io.columns.common_types import ColumnShapes, common_type, make_group
from hive.ml.io.columns.labels import LabelParser, infer_label_parser, label_parser_for_classes
from hive.ml.io.columns.selection import ColumnRequest, ResolvedColumns
from hive.ml.io.columns.value_scan import ScanRequest, ScanResult
from hive.ml.io.formats.table import ColumnGroup, Table, drop_hint, numbered_names
from hive.ml.io.ids import is_named_like_an_id

MAX_NAMES_SHOWN = 8


class ColumnResolver:
    """Resolves the user's column request against the files.

    The constructor checks the names before any data is read. Then pass `scan_request` to
    `scan_values`, read the shapes of the `candidates`, and call `columns`.
    """

    def __init__(self, request: ColumnRequest, tables: Sequence[Table]) -> None:
        self._request, self._tables, self._first = request, tables, tables[0]
        drop, self._keep, self._target, self._weight = (
            _resolve_names(items, self._first)
            for items in (request.drop, request.keep, request.target, request.weight)
        )
        if len(self._weight) > 1 or (request.classes and len(self._target) > 1):
            raise InputError(f"Give {'--weight' if self._weight[1:] else '--target'} one column.")
        self._label = self._target[0] if request.classes and self._target else None
        self._left_out = {*drop, *self._target, *self._weight}
        self._named = self._named_features()
        self._check_files([*(self._named or ()), *self._keep, *self._target, *self._weight])

    @property
    def scan_request(self) -> ScanRequest:
        """The columns whose values must be scanned before their role or type is known."""
        label = None if self._request.fitted_classes else self._label
        if self._named is not None:
            return ScanRequest(label, self._request.missing_labels)
        blank, others = self._first.blank, self._unassigned(filled=())
        likely = [name for name in others if is_named_like_an_id(name)]
        _check_unique(self._first, likely)
        unclaimed = [name for name in blank if name not in (*self._left_out, *self._keep)]
        return ScanRequest(label, self._request.missing_labels, likely, unclaimed)

    def candidates(self, scan: ScanResult) -> list[str]:
        """Return the columns that may be read as numbers."""
        features = self._unassigned(scan.filled) if self._named is None else self._named
        return [*features, *self._numeric_targets, *self._weight]

    def columns(self, scan: ScanResult, shapes: ColumnShapes) -> tuple[ResolvedColumns, list[str]]:
        """Return the final roles, and notes on the decisions that the user should know of."""
        first, features = self._first, self._features(scan, shapes)
        names = list(features.shapes)
        labels, classes = self._labels(scan)
        columns = ResolvedColumns(
            features=features,
            targets=make_group(self._numeric_targets, shapes),
            weight=make_group(self._weight, shapes),
            label=self._label,
            labels=labels,
            keep={name: common_type(name, self._tables) for name in self._keep},
            ids=[name for name in scan.ids if name not in names],
            named=first.named or names != numbered_names(len(names)),
        )
        if columns.weight.width > 1:
            raise InputError(f"{first.file}: column '{self._weight[0]}' holds lists, not weights.")
        notes = [
            f"'{name}' in column '{self._label}' is read as a class. If it marks a missing label, "
            f"add --missing-label {quote(name)}."
            for name in classes
        ]
        return columns, [*_notes_on_ids(scan, names), *notes, *self._notes_on_later_files()]

    @property
    def _numeric_targets(self) -> list[str]:
        return [] if self._label else self._target

    def _labels(self, scan: ScanResult) -> tuple[LabelParser | None, list[str]]:
        request = self._request
        if not self._label:
            return None, []
        if request.fitted_classes:
            return label_parser_for_classes(request.fitted_classes, request.missing_labels), []
        return infer_label_parser(scan.label_summaries, request.missing_labels)

    def _named_features(self) -> list[str] | None:
        """Return the features that `--features` or the model names, or None if neither does."""
        table = self._first
        asked = _resolve_names(self._request.features, table)
        fitted = _source_columns(self._request.fitted, table)
        if clash := [name for name in asked if name in self._target]:
            raise InputError(f"Column '{clash[0]}' cannot be both a feature and the target.")
        has_all = set(fitted) <= set(table.names)
        if fitted and (set(asked) == set(fitted) or (not asked and (table.named or has_all))):
            return _require_fitted_columns(fitted, table, self._left_out)
        return [name for name in asked if name not in self._left_out] if asked else None

    def _unassigned(self, filled: Sequence[str]) -> list[str]:
        """Return the columns to which no flag gives a role."""
        taken = {*self._first.implicit, *self._keep, *self._left_out}.difference(filled)
        return [name for name in dict.fromkeys(self._first.names) if name not in taken]

    def _features(self, scan: ScanResult, shapes: ColumnShapes) -> ColumnGroup:
        first, width, names = self._first, self._request.width, self._named
        if names is None:
            others = self._unassigned(scan.filled)
            names = self._by_position(others, scan.ids, shapes)
            names = names or [name for name in others if name not in scan.ids]
        if not names:
            ids = ",".join(scan.ids)
            raise InputError(
                f"No column of {first.file} is left as a feature.",
                remedy=f"To use its ids, add --features {quote(ids)}." if ids else None,
            )
        self._check_files(names)
        features = make_group(names, shapes, allow_float32=True)
        if width not in (None, features.width):
            raise InputError(
                f"The model takes {width} numbers a row, and {first.file} gives {features.width}.",
                remedy="Choose its columns with --features or --drop.",
            )
        return features

    def _by_position(
        self, others: list[str], ids: list[str], shapes: ColumnShapes
    ) -> list[str] | None:
        """Match columns to a model that has no feature names, by their total width.

        Columns that are stored in the files are preferred to those that come from folder names.
        """
        stored = [name for name in others if name not in self._first.from_path]
        for names in (stored, [name for name in stored if name not in ids], others):
            with suppress(InputError):
                if make_group(names, shapes).width == self._request.width:
                    return names
        return None

    def _check_files(self, used: Sequence[str]) -> None:
        """Check that every file has each of these columns exactly once, in any order."""
        first = self._first
        for table in self._tables:
            names = set(table.names)
            if absent := [name for name in used if name not in names]:
                message = f"{table.file} has no column '{absent[0]}', which {first.file} has."
                raise InputError(message)
            if not table.named and len(table.names) != len(first.names):
                raise InputError(
                    f"{table.file} has {len(table.names)} columns without names, "
                    f"but {first.file} has {len(first.names)}."
                )
            _check_unique(table, used)

    def _notes_on_later_files(self) -> list[str]:
        """Note the columns that only later files have, and refuse a fit that loses a partition."""
        known, notes = set(self._first.names), []
        for table in self._tables if self._named is None else ():
            for name in (n for n in table.names if n not in known and n not in table.implicit):
                if name in table.from_path and self._request.width is None:
                    raise InputError(
                        f"{table.file} is in a partition '{name}', "
                        f"but {self._first.file} is in none.",
                        remedy="Move that file away, or choose the columns with --features.",
                    )
                known.add(name)
                notes.append(
                    f"Column '{name}' of {table.file} is left out, "
                    f"since {self._first.file} lacks it."
                )
        return notes


def _notes_on_ids(scan: ScanResult, features: Sequence[str]) -> list[str]:
    notes = []
    for name, share in scan.distinct_shares.items():
        if name not in features and share == 1:
            notes.append(
                f"Column '{name}' is left out of the features, since it is named like an id and "
                "its values are all distinct. To use it, list it in --features."
            )
        elif name in features and share > 0.5:
            reason = "the model takes that many columns" if share == 1 else "some values repeat"
            notes.append(
                f"Column '{name}' is named like an id, but is a feature, since {reason}. "
                f"If it is an id, {drop_hint(name)}"
            )
    return notes


def _source_columns(features: Sequence[str], table: Table) -> list[str]:
    """Return the table's columns that a model's features come from.

    The feature `embedding[3]` comes from the column `embedding`, unless a column has exactly that
    name.
    """
    names = set(table.names)
    features = [name if name in names else table.spellings.get(name, name) for name in features]
    stems = (name if name in names else re.sub(r"\[\d+\]$", "", name) for name in features)
    return list(dict.fromkeys(stems))


def _require_fitted_columns(fitted: list[str], table: Table, left_out: set[str]) -> list[str]:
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


def _check_unique(table: Table, chosen: Sequence[str]) -> None:
    counts = Counter(table.names)
    if repeated := [name for name in chosen if counts[name] > 1]:
        raise InputError(
            f"{table.file} has {counts[repeated[0]]} columns named '{repeated[0]}'.",
            remedy=f"Rename them, or {drop_hint(repeated[0])}",
        )


def _resolve_names(items: Sequence[str], table: Table) -> list[str]:
    names, known = table.names, {**table.spellings, **{name: name for name in table.names}}
    words = [word for item in items for word in ([item] if item in known else item.split(","))]
    words = [word if word in known else word.strip() for word in words]
    for word in words:
        if word not in known:
            listing = ", ".join(names[:MAX_NAMES_SHOWN]) + (
                ", ..." if names[MAX_NAMES_SHOWN:] else "."
            )
            raise InputError(
                f"{table.file} has no column '{word}'.",
                remedy=did_you_mean(word, names) or f"Its columns are {listing}",
            )
    return list(dict.fromkeys(known[word] for word in words))
