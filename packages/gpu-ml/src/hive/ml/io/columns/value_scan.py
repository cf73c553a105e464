"""Reads the few columns whose role or type only their values can tell: labels and likely ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from hive.ml import engine
from hive.ml.io import ids
from hive.ml.io.columns import labels
from hive.ml.io.columns.common_types import as_type, common_type
from hive.ml.io.formats.table import Piece, Table


class Questions(NamedTuple):
    label: str | None = None
    label_gaps: Sequence[str] = ()
    named_like_ids: Sequence[str] = ()
    blank: Sequence[str] = ()


@dataclass(frozen=True)
class Answers:
    seen_labels: Sequence[labels.Seen] = ()
    distinct_shares: Mapping[str, float] = field(default_factory=dict)
    """Maps each column that is named like an id to the share of its values that are distinct."""
    filled: Sequence[str] = ()
    """The blank columns that have a value somewhere."""

    @property
    def ids(self) -> list[str]:
        return [name for name, share in self.distinct_shares.items() if share == 1]


def survey(tables: Sequence[Table], questions: Questions) -> tuple[Sequence[Table], Answers]:
    """Return the answers, and the tables, which now remember where their pieces are."""
    label, _, named_like_ids, blank = questions
    types = {
        name: common_type(name, (table for table in tables if name in table.names))
        for name in (*named_like_ids, *blank)
    }
    types = {name: kind for name, kind in types.items() if not pa.types.is_nested(kind)}
    if not label and not types:
        return tables, Answers()
    cuts = engine.map_each("cut", _cut, tables)
    pieces = [(table, piece) for table, own in cuts for piece in own]
    read = partial(_read, questions, types, sum(piece.rows for _, piece in pieces))
    results = engine.map_each("survey", read, pieces)
    values = {name: [each[name] for _, each in results if name in each] for name in types}
    return [table for table, _ in cuts], Answers(
        [seen for seen, _ in results if seen],
        {name: ids.distinct_share(name, values[name]) for name in named_like_ids if name in types},
        [name for name in blank if any(each.has_any for each in values[name])],
    )


def _cut(table: Table) -> tuple[Table, list[Piece]]:
    return table, table.cut([])


def _read(
    questions: Questions,
    types: Mapping[str, pa.DataType],
    total_rows: int,
    part: tuple[Table, Piece],
) -> tuple[labels.Seen | None, dict[str, ids.Values]]:
    table, piece = part
    label = questions.label
    names = [name for name in types if name in table.names]
    if label:
        labels.refuse_lists(table, label)
    wanted = [*names, label] if label else names
    cells = table.read(piece, [], wanted).cells if wanted else {}
    values = {
        name: ids.summarise(as_type(cells[name], types[name], table, name), total_rows)
        for name in names
    }
    if not label:
        return None, values
    return labels.see(cells[label], questions.label_gaps, table, label), values
