"""Values that no query looks into, as compressed JSON. A change of shape needs a migration."""

import functools
import zlib
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")


def pack(value: object) -> bytes:
    return zlib.compress(_adapter(cast(Any, type(value))).dump_json(value, exclude_defaults=True))


def unpack(kind: type[T], packed: bytes) -> T:
    return cast(T, _adapter(cast(Any, kind)).validate_json(zlib.decompress(packed)))


def upsert(connection: sa.Connection, table: sa.Table, *, adding: bool = False) -> sa.Executable:
    """An insert that replaces the values of a row with the same key, or is `adding` to them."""
    is_sqlite = connection.dialect.name == "sqlite"
    insert = sqlite.insert(table) if is_sqlite else postgresql.insert(table)
    values = {
        column.name: insert.excluded[column.name] + column
        if adding
        else insert.excluded[column.name]
        for column in table.c
        if not column.primary_key
    }
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
