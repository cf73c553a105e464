"""Read-only access to the files of a TensorHive 0.3 or 1.x installation."""

import configparser
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hive.core import InputError, read_text

MAX_DATABASE_BYTES = 1024**3

Row = dict[str, Any]
Tables = defaultdict[str, list[Row]]
"""Rows by table name, with the column names of 1.x. A table that a release lacks is empty."""

_DEFAULT_FOLDER = "~/.config/TensorHive"
_TABLES = (
    *("users", "roles", "groups", "user2group", "resources", "reservations", "restrictions"),
    *("restriction2assignee", "restriction2resource", "restriction2schedule"),
    *("restriction_schedules", "jobs", "tasks", "command_segments", "cmd_segment2task"),
)
_REQUIRED_COLUMNS = {
    "users": {"id", "username", "_hashed_password"},
    "reservations": {"id", "user_id", "title", "resource_id", "_start", "_end"},
}
_RENAMED_COLUMNS = {
    "protected_resource_id": "resource_id",
    "_starts_at": "_start",
    "_ends_at": "_end",
}


@dataclass(frozen=True)
class Installation:
    """The paths of a TensorHive installation's database and config files."""

    database: Path
    hosts: Path
    settings: list[Path]
    """The other config files, which are not imported."""


def find_installation(path: Path) -> Installation:
    """Locate TensorHive's files, given its config folder or the database in that folder."""
    if not path.exists():
        raise InputError(
            f"{path} does not exist.",
            remedy=f"TensorHive's config folder is usually {_DEFAULT_FOLDER}.",
        )
    folder = path if path.is_dir() else path.parent
    config = _main_config(folder / "main_config.ini")
    database = _locate(folder, config.get("database", "path", fallback=""), "database.sqlite")
    hosts = _locate(folder, config.get("ssh", "hosts_config_file", fallback=""), "hosts_config.ini")
    if path.is_dir() and not database.is_file():
        raise InputError(
            f"TensorHive's database is not at {database}.",
            remedy=f"Name its config folder, usually {_DEFAULT_FOLDER}, or the database itself.",
        )
    settings = (folder / name for name in ("main_config.ini", "mailbot_config.ini"))
    return Installation(
        database if path.is_dir() else path, hosts, [file for file in settings if file.is_file()]
    )


def _main_config(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, inline_comment_prefixes=("#", ";")
    )
    if path.is_file():
        try:
            # Indenting would make a line part of the value above.
            parser.read_file(map(str.strip, read_text(path).split("\n")), path.name)
        except configparser.ParsingError as error:
            # Show only the line's number, because its text may hold the secret key.
            line = getattr(error, "lineno", None) or error.errors[0][0]
            raise InputError(f"{path} line {line} is not a [section] or a KEY = VALUE.") from None
    return parser


def _locate(folder: Path, setting: str, default_name: str) -> Path:
    """Return the file that a setting names, preferring one of that name in `folder`.

    A config folder that was copied from another machine still has the original paths in it.
    """
    named = Path(setting.strip("\"'").replace("%%", "%") or default_name)
    if (beside := folder / named.name).is_file() or named.parent == Path(_DEFAULT_FOLDER):
        return beside
    return Path.home().joinpath(*named.parts[1:]) if named.parts[0] == "~" else folder / named


def read_tables(database: Path) -> Tables:
    """Return the rows of every table that the import uses.

    It reads a copy, because SQLite writes into a file or beside it to recover from a crash.
    """
    if database.stat().st_size > MAX_DATABASE_BYTES:
        raise InputError(f"{database} is larger than the limit of 1 GiB.")
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("", "-wal", "-journal"):
            if (part := Path(f"{database}{suffix}")).is_file():
                shutil.copyfile(part, f"{scratch}/copy{suffix}")
        try:
            with closing(sqlite3.connect(f"{scratch}/copy")) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                return defaultdict(list, {n: _rows(connection, n, database) for n in _TABLES})
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {database}: {error}.") from None


def _rows(connection: sqlite3.Connection, table: str, database: Path) -> list[Row]:
    """Return a table's rows. The columns identify the release, as an old one stores no version."""
    described = connection.execute("SELECT name FROM pragma_table_info(?)", [table])
    columns = [_RENAMED_COLUMNS.get(name, name) for (name,) in described]
    if missing := _REQUIRED_COLUMNS.get(table, set()).difference(columns):
        missing_part = f"column {table}.{min(missing)}" if columns else f"table {table}"
        raise InputError(f"{database} is not from TensorHive 0.3 or 1.x: it has no {missing_part}.")
    if not columns:
        return []
    rows = connection.execute(f'SELECT * FROM "{table}" ORDER BY rowid')
    return [dict(zip(columns, row, strict=True)) for row in rows]
