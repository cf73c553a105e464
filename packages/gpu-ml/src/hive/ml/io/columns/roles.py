"""Decides which columns are features, targets, weights and ids."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote

from hive.core import InputError, did_you_mean
from hive.ml.io.columns.common_types import Shapes, common_type, group_of
from hive.ml.io.columns.labels import Labels, labels_like, labels_of
from hive.ml.io.columns.selection import Choice, Columns
from hive.ml.io.columns.value_scan import Answers, Questions
from hive.ml.io.formats.table import Group, Table, drop_hint, numbered_names
from hive.ml.io.ids import is_named_like_an_id

NAMES_SHOWN = 8


class Roles:
    """The user's choice, checked against the names in the files before any data is read.

    Ask the survey its `questions`, get the shapes of the `candidates`, and then call `columns`.
    """

    def __init__(self, choice: Choice, tables: Sequence[Table]) -> None:
        self._choice, self._tables, self._first = choice, tables, tables[0]
        drop, self._keep, self._target, self._weight = (
            _resolve(items, self._first)
            for items in (choice.drop, choice.keep, choice.target, choice.weight)
        )
        if len(self._weight) > 1 or (choice.classes and len(self._target) > 1):
            raise InputError(f"Give {'--weight' if self._weight[1:] else '--target'} one column.")
        self._label = self._target[0] if choice.classes and self._target else None
        self._left_out = {*drop, *self._target, *self._weight}
        self._named = self._named_features()
        self._check_files([*(self._named or ()), *self._keep, *self._target, *self._weight])

    @property
    def questions(self) -> Questions:
        label = None if self._choice.fitted_classes else self._label
        if self._named is not None:
            return Questions(label, self._choice.label_gaps)
        blank, others = self._first.blank, self._others(filled=())
        likely = [name for name in others if is_named_like_an_id(name)]
        _refuse_repeats(self._first, likely)
        unclaimed = [name for name in blank if name not in (*self._left_out, *self._keep)]
        return Questions(label, self._choice.label_gaps, likely, unclaimed)

    def candidates(self, answers: Answers) -> list[str]:
        """Return the columns that may be read as numbers."""
        features = self._others(answers.filled) if self._named is None else self._named
        return [*features, *self._quantities, *self._weight]

    def columns(self, answers: Answers, shapes: Shapes) -> tuple[Columns, list[str]]:
        """Return the final roles, and notes on the decisions that the user should know of."""
        first, features = self._first, self._features(answers, shapes)
        names = list(features.shapes)
        labels, classes = self._labels(answers)
        columns = Columns(
            features=features,
            targets=group_of(self._quantities, shapes),
            weight=group_of(self._weight, shapes),
            label=self._label,
            labels=labels,
            keep={name: common_type(name, self._tables) for name in self._keep},
            ids=[name for name in answers.ids if name not in names],
            named=first.named or names != numbered_names(len(names)),
        )
        if columns.weight.width > 1:
            raise InputError(f"{first.file}: column '{self._weight[0]}' holds lists, not weights.")
        notes = [
            f"'{name}' in column '{self._label}' is read as a class. If it marks a missing label, "
            f"add --missing-label {quote(name)}."
            for name in classes
        ]
        return columns, [*_notes_on_ids(answers, names), *notes, *self._notes_on_later_files()]

    @property
    def _quantities(self) -> list[str]:
        return [] if self._label else self._target

    def _labels(self, answers: Answers) -> tuple[Labels | None, list[str]]:
        choice = self._choice
        if not self._label:
            return None, []
        if choice.fitted_classes:
            return labels_like(choice.fitted_classes, choice.label_gaps), []
        return labels_of(answers.seen_labels, choice.label_gaps)

    def _named_features(self) -> list[str] | None:
        """Return the features that `--features` or the model names, or None if neither does."""
        table = self._first
        asked, fitted = _resolve(self._choice.features, table), _sources(self._choice.fitted, table)
        if clash := [name for name in asked if name in self._target]:
            raise InputError(f"Column '{clash[0]}' cannot be both a feature and the target.")
        has_all = set(fitted) <= set(table.names)
        if fitted and (set(asked) == set(fitted) or (not asked and (table.named or has_all))):
            return _all_fitted(fitted, table, self._left_out)
        return [name for name in asked if name not in self._left_out] if asked else None

    def _others(self, filled: Sequence[str]) -> list[str]:
        """Return the columns to which no flag gives a role."""
        taken = {*self._first.implicit, *self._keep, *self._left_out}.difference(filled)
        return [name for name in dict.fromkeys(self._first.names) if name not in taken]

    def _features(self, answers: Answers, shapes: Shapes) -> Group:
        first, width, names = self._first, self._choice.width, self._named
        if names is None:
            others = self._others(answers.filled)
            names = self._by_position(others, answers.ids, shapes)
            names = names or [name for name in others if name not in answers.ids]
        if not names:
            ids = ",".join(answers.ids)
            raise InputError(
                f"No column of {first.file} is left as a feature.",
                remedy=f"To use its ids, add --features {quote(ids)}." if ids else None,
            )
        self._check_files(names)
        features = group_of(names, shapes, may_be_single=True)
        if width not in (None, features.width):
            raise InputError(
                f"The model takes {width} numbers a row, and {first.file} gives {features.width}.",
                remedy="Choose its columns with --features or --drop.",
            )
        return features

    def _by_position(self, others: list[str], ids: list[str], shapes: Shapes) -> list[str] | None:
        """Return the columns for a model that has only a width. Those in the files come first."""
        stored = [name for name in others if name not in self._first.from_path]
        for names in (stored, [name for name in stored if name not in ids], others):
            with suppress(InputError):
                if group_of(names, shapes).width == self._choice.width:
                    return names
        return None

    def _check_files(self, used: Sequence[str]) -> None:
        """Every file must have these columns once, in any order."""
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
            _refuse_repeats(table, used)

    def _notes_on_later_files(self) -> list[str]:
        """Name the columns that only later files have, and refuse a fit that loses a partition."""
        known, notes = set(self._first.names), []
        for table in self._tables if self._named is None else ():
            for name in (n for n in table.names if n not in known and n not in table.implicit):
                if name in table.from_path and self._choice.width is None:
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


def _notes_on_ids(answers: Answers, features: Sequence[str]) -> list[str]:
    notes = []
    for name, share in answers.distinct_shares.items():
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


def _sources(features: Sequence[str], table: Table) -> list[str]:
    """`embedding[3]` comes from the column `embedding`, unless a column has just that name."""
    names = set(table.names)
    features = [name if name in names else table.spellings.get(name, name) for name in features]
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
    names, known = table.names, {**table.spellings, **{name: name for name in table.names}}
    words = [word for item in items for word in ([item] if item in known else item.split(","))]
    words = [word if word in known else word.strip() for word in words]
    for word in words:
        if word not in known:
            listing = ", ".join(names[:NAMES_SHOWN]) + (", ..." if names[NAMES_SHOWN:] else ".")
            raise InputError(
                f"{table.file} has no column '{word}'.",
                remedy=did_you_mean(word, names) or f"Its columns are {listing}",
            )
    return list(dict.fromkeys(known[word] for word in words))
