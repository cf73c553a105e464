"""`[reserve]` in the config."""

import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from hive.core import InputError, Settings, load_settings, parse_duration, state_dir
from hive.reserve.domain.sizes import parse_memory

_SQLITE_URL_STARTS = ("sqlite:///", "sqlite+pysqlite:///")
_POSTGRESQL_URL = re.compile(r"postgres(ql)?(\+\w+)?://")


def _read_with(parse: Callable[[str], object], expected: str) -> BeforeValidator:
    def read(value: object) -> object:
        try:
            return parse(str(value))
        except InputError:
            raise ValueError(f"it should be {expected}") from None

    return BeforeValidator(read)


_Duration = Annotated[timedelta, _read_with(parse_duration, "a duration such as 5m")]
_Mib = Annotated[int, _read_with(parse_memory, "a size such as 500M or 2G")]


class ReserveSettings(Settings):
    database: str | None = None
    """An SQLite file or a PostgreSQL URL. By default a private file in the state folder."""
    ignored_processes: tuple[str, ...] = ("X", "Xorg", "Xwayland", "gnome-shell", "kwin_wayland")
    """Programs that do not make a GPU busy."""
    end_warning: _Duration = timedelta(minutes=5)
    """How long before its booking ends a run is extended, or else warned."""
    extension: _Duration = timedelta(minutes=30)
    """How much is added at a time."""
    snapshot_limit: _Mib = 200

    @field_validator("database")
    @classmethod
    def _names_a_database(cls, database: str | None) -> str | None:
        if database is not None:
            _place_of(database)
        return database

    @property
    def place(self) -> Path | str:
        """An SQLite file, or a PostgreSQL URL, which may hold a password."""
        return _place_of(self.database) if self.database else state_dir() / "reserve.db"


def reserve_settings() -> ReserveSettings:
    return load_settings("reserve", ReserveSettings)


def _place_of(database: str) -> Path | str:
    text = database.strip()
    return text if _POSTGRESQL_URL.match(text) else _path_of(text)


def _path_of(text: str) -> Path:
    if text.startswith(_SQLITE_URL_STARTS):
        text = text.partition(":///")[2]
        if "?" in text:
            raise ValueError("an SQLite URL cannot have options")
    elif "://" in text:
        raise ValueError("it should be an SQLite file, as /path/file.db, or postgresql://HOST/NAME")
    try:
        path = Path(text).expanduser()
    except RuntimeError:
        raise ValueError("there is no such home folder") from None
    # A relative path would mean another calendar in every working folder.
    if not path.is_absolute() or "\0" in text:
        raise ValueError("it should be a full path, as /path/file.db or sqlite:////path/file.db")
    if path.is_dir():
        raise ValueError(f"it is a folder; name a file in it, such as {path / 'reserve.db'}")
    return path
