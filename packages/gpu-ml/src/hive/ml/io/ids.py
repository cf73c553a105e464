"""Recognises ids: columns that are named like one, and whose values are all distinct."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MAX_HASHED_ROWS = 2**23
"""The most rows that are all compared. Above it, only values with the smallest hashes are."""

_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_COMPOUND_ID = re.compile(r"(user|item|doc|row|object|customer|sample|record|patient|image)id")
_ROW_NUMBER = re.compile(
    r"#|index|idx|key|row|row[ _.]?(num|number|nr|no|index|idx|names?)"
    r"|unnamed: 0(\.\d+)?|level_0|__index_level_\d+__|__null_dask_index__"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def is_named_like_an_id(name: str) -> bool:
    """Return True for `id`, `user_id`, `PassengerId` or `index`, but not `grid` or `heat_index`."""
    words = [word.lower() for word in _WORD.findall(name)]
    return (
        bool(_ID_WORDS.intersection(words[:1] + words[-1:]))
        or bool(_COMPOUND_ID.fullmatch(name.lower()))
        or bool(_ROW_NUMBER.fullmatch(name.lower()))
    )


class ValueHashes(NamedTuple):
    """The hashes of one column in one chunk, and whether it has any values or fractions."""

    hashes: NDArray[np.uint64]
    has_any: bool
    has_fractions: bool


def hash_values(cells: Any, total_rows: int) -> ValueHashes:
    """Hash a chunk's values, keeping only the smallest hashes if the dataset is large.

    Equal values have equal hashes, so such a sample keeps both of any duplicate pair.
    """
    cells = cells.filter(pc.invert(cells.is_null(nan_is_null=True)))
    has_fractions = False
    if not pa.types.is_integer(cells.type):
        is_bytes = "binary" in str(getattr(cells.type, "storage_type", cells.type))
        cells = pa.array(map(repr, cells.to_pylist()), pa.string()) if is_bytes else cells
        cells = cells.cast(pa.string())
        cells = cells.filter(pc.not_equal(cells, ""))
        fractions = pc.match_substring_regex(cells, r"^[+-]?[0-9]*[.,][0-9]*[1-9][0-9]*$")
        has_fractions = bool(pc.any(fractions).as_py())
    hashes = pd.util.hash_array(cells.to_numpy(False), categorize=False)
    limit = np.uint64((2**64 - 1) * MAX_HASHED_ROWS // max(total_rows, MAX_HASHED_ROWS))
    return ValueHashes(hashes[hashes <= limit], len(cells) > 0, has_fractions)


def distinct_share(name: str, chunks: Sequence[ValueHashes]) -> float:
    """Return the fraction of a column's values that are distinct, which is 1 for an id.

    It is 0 for a column such as `index` that has fractions, because that cannot be numbering rows.
    """
    hashes = np.concatenate([chunk.hashes for chunk in chunks])
    is_quantity = _ROW_NUMBER.fullmatch(name.lower()) and any(
        chunk.has_fractions for chunk in chunks
    )
    return 0 if is_quantity or not hashes.size else pd.unique(hashes).size / hashes.size
