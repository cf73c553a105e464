"""Which columns of a file to read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from hive.core import InputError, did_you_mean

NAMES_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Each item is a name, or several with commas between them."""

    features: Sequence[str] = ()
    drop: Sequence[str] = ()

    def among(self, names: Sequence[str], path: Path, *, index: Sequence[str] = ()) -> list[str]:
        """The chosen names, in the order asked for. `index` columns are read only on request."""
        dropped = set(_resolve(self.drop, names, path))
        wanted = _resolve(self.features, names, path) or [n for n in names if n not in index]
        chosen = [name for name in dict.fromkeys(wanted) if name not in dropped]
        if not chosen:
            raise InputError(f"No column of {path} is left to fit on.")
        counts = Counter(names)
        if repeated := [name for name in chosen if counts[name] > 1]:
            raise InputError(
                f"{path} has {counts[repeated[0]]} columns named '{repeated[0]}'.",
                remedy=f"Rename them, or {drop_hint(repeated[0])}",
            )
        return chosen


def drop_hint(name: str) -> str:
    return f"leave the column out with --drop {quote(name)}."


def _resolve(items: Sequence[str], names: Sequence[str], path: Path) -> list[str]:
    known = set(names)
    words = [word for item in items for word in ([item] if item in known else item.split(","))]
    words = [word if word in known else word.strip() for word in words]
    for word in words:
        if word not in known:
            listing = ", ".join(names[:NAMES_SHOWN]) + (", ..." if names[NAMES_SHOWN:] else ".")
            raise InputError(
                f"{path} has no column '{word}'.",
                remedy=did_you_mean(word, names) or f"Its columns are {listing}",
            )
    return words
