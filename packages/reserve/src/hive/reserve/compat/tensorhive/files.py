"""Finds and reads the files of a TensorHive 0.3 or 1.x installation, and never writes to them."""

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
"""By name, with the columns that 1.x has. A table that a release lacks is empty."""

_USUAL_FOLDER = "~/.config/TensorHive"
_READ = (
    *("users", "roles", "groups", "user2group", "resources", "reservations", "restrictions"),
    *("restriction2assignee", "restriction2resource", "restriction2schedule"),
    *("restriction_schedules", "jobs", "tasks", "command_segments", "cmd_segment2task"),
)
_NEEDED = {
    "users": {"id", "username", "_hashed_password"},
    "reservations": {"id", "user_id", "title", "resource_id", "_start", "_end"},
}
_RENAMED = {"protected_resource_id": "resource_id", "_starts_at": "_start", "_ends_at": "_end"}


@dataclass(frozen=True)
class Installation:
    database: Path
    hosts: Path
    settings: list[Path]
    """Its other config files."""


def find_installation(path: Path) -> Installation:
    """`path` is the config folder, or the database in it."""
    if not path.exists():
        raise InputError(f"{path} does not exist.", remedy=f"It is usually {_USUAL_FOLDER}.")
    folder = path if path.is_dir() else path.parent
    config = _main_config(folder / "main_config.ini")
    database = _locate(folder, config.get("database", "path", fallback=""), "database.sqlite")
    hosts = _locate(folder, config.get("ssh", "hosts_config_file", fallback=""), "hosts_config.ini")
    if path.is_dir() and not database.is_file():
        raise InputError(
            f"TensorHive's database is not at {database}.",
            remedy=f"Name its config folder, usually {_USUAL_FOLDER}, or the database itself.",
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
            # Not the line itself, which may hold the secret key.
            line = getattr(error, "lineno", None) or error.errors[0][0]
            raise InputError(f"{path} line {line} is not a [section] or a KEY = VALUE.") from None
    return parser


def _locate(folder: Path, setting: str, usual_name: str) -> Path:
    """A folder that was copied here still names its files by where they were."""
    named = Path(setting.strip("\"'").replace("%%", "%") or usual_name)
    if (beside := folder / named.name).is_file() or named.parent == Path(_USUAL_FOLDER):
        return beside
    return Path.home().joinpath(*named.parts[1:]) if named.parts[0] == "~" else folder / named


def read_tables(database: Path) -> Tables:
    """Reads a copy, since SQLite writes beside a file, or into it, to finish what was cut short."""
    if database.stat().st_size > MAX_DATABASE_BYTES:
        raise InputError(f"{database} is larger than the limit of 1 GiB.")
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("", "-wal", "-journal"):
            if (part := Path(f"{database}{suffix}")).is_file():
                shutil.copyfile(part, f"{scratch}/copy{suffix}")
        try:
            with closing(sqlite3.connect(f"{scratch}/copy")) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                return defaultdict(list, {n: _rows(connection, n, database) for n in _READ})
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {database}: {error}.") from None


def _rows(connection: sqlite3.Connection, table: str, database: Path) -> list[Row]:
    """An old release may have no version stamp, so the columns decide."""
    described = connection.execute("SELECT name FROM pragma_table_info(?)", [table])
    columns = [_RENAMED.get(name, name) for (name,) in described]
    if missing := _NEEDED.get(table, set()).difference(columns):
        lack = f"column {table}.{min(missing)}" if columns else f"table {table}"
        raise InputError(f"{database} is not from TensorHive 0.3 or 1.x: it has no {lack}.")
    if not columns:
        return []
    rows = connection.execute(f'SELECT * FROM "{table}" ORDER BY rowid')
    return [dict(zip(columns, row, strict=True)) for row in rows]
