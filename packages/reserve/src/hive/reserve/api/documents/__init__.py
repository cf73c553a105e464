"""The JSON shape of each resource, which both `--json` and the HTTP API use.

Each shape is a `TypedDict`, with a function that builds it from a domain value. The keys are
public: a document may gain one, but any other change needs a new `api.REVISION`. An audit entry, a
sample and a maintenance period are published as their domain values are, and the shapes of accounts
are in `api.responses`.

A client reads most documents directly as the domain value, whose fields they all have. The `read_`
functions convert the others. Local commands import this package, so it builds no pydantic model.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

T = TypeVar("T")


def for_cli(document: object) -> Any:
    """Return a document as the dicts, lists and scalars that `print_json` takes.

    A booking's `as_of` is left out, so that an unchanged booking always prints the same.
    """
    if document is None or isinstance(document, str | int | float | datetime):
        return document
    if isinstance(document, Mapping):
        omitted = "as_of" if isinstance(document.get("holds"), tuple) else None
        return {key: for_cli(value) for key, value in document.items() if key != omitted}
    if isinstance(document, list | tuple):
        return [for_cli(item) for item in document]
    if is_dataclass(document):
        return {field.name: for_cli(getattr(document, field.name)) for field in fields(document)}
    from pydantic_core import to_jsonable_python  # `--help` does not need it.

    return to_jsonable_python(document)


def from_keys(kind: type[T], document: Mapping[str, object], **overrides: object) -> T:
    """Build a dataclass from the keys that are named like its fields, and from the overrides."""
    names = vars(kind)["__dataclass_fields__"]
    return kind(**{name: document[name] for name in names if name in document} | overrides)


def seconds(duration: timedelta | None) -> float | None:
    """Return a duration as the number that a key ending in `_s` holds."""
    return None if duration is None else duration.total_seconds()
