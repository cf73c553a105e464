"""Scans the few columns whose role or type depends on their values: labels and likely ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from hive.ml import engine
from hive.ml.io import ids
from hive.ml.io.columns import labels
from hive.ml.io.columns.common_types import cast_cells, common_type
from hive.ml.io.formats.table import Chunk, Table


class ScanRequest(NamedTuple):
    """The columns to scan: the label, those named like ids, and those that start out blank."""

    label: str | None = None
    missing_labels: Sequence[str] = ()
    named_like_ids: Sequence[str] = ()
    blank: Sequence[str] = ()


@dataclass(frozen=True)
class ScanResult:
    """What a scan found in the values of all files."""

    label_summaries: Sequence[labels.LabelSummary] = ()
    distinct_shares: Mapping[str, float] = field(default_factory=dict)
    """Maps each column that is named like an id to the share of its values that are distinct."""
    filled: Sequence[str] = ()
    """The blank columns that have a value somewhere."""

    @property
    def ids(self) -> list[str]:
        """The columns that are named like an id and whose values are all distinct."""
        return [name for name, share in self.distinct_shares.items() if share == 1]


def scan_values(
    tables: Sequence[Table], scan_request: ScanRequest
) -> tuple[Sequence[Table], ScanResult]:
    """Scan the requested columns. Return the tables, with their chunks planned, and the result."""
    label, _, named_like_ids, blank = scan_request
    types = {
        name: common_type(name, (table for table in tables if name in table.names))
        for name in (*named_like_ids, *blank)
    }
    types = {name: kind for name, kind in types.items() if not pa.types.is_nested(kind)}
    if not label and not types:
        return tables, ScanResult()
    planned = engine.map_each("cut", _plan_chunks, tables)
    chunks = [(table, chunk) for table, table_chunks in planned for chunk in table_chunks]
    read = partial(_scan_chunk, scan_request, types, sum(chunk.rows for _, chunk in chunks))
    results = engine.map_each("scan", read, chunks)
    values = {name: [hashes[name] for _, hashes in results if name in hashes] for name in types}
    return [table for table, _ in planned], ScanResult(
        [summary for summary, _ in results if summary],
        {name: ids.distinct_share(name, values[name]) for name in named_like_ids if name in types},
        [name for name in blank if any(hashes.has_any for hashes in values[name])],
    )


def _plan_chunks(table: Table) -> tuple[Table, list[Chunk]]:
    return table, table.plan_chunks([])


def _scan_chunk(
    scan_request: ScanRequest,
    types: Mapping[str, pa.DataType],
    total_rows: int,
    part: tuple[Table, Chunk],
) -> tuple[labels.LabelSummary | None, dict[str, ids.ValueHashes]]:
    table, chunk = part
    label = scan_request.label
    names = [name for name in types if name in table.names]
    if label:
        labels.check_not_lists(table, label)
    wanted = [*names, label] if label else names
    cells = table.read(chunk, [], wanted).cells if wanted else {}
    values = {
        name: ids.hash_values(cast_cells(cells[name], types[name], table, name), total_rows)
        for name in names
    }
    if not label:
        return None, values
    return labels.summarize_labels(cells[label], scan_request.missing_labels, table, label), values
