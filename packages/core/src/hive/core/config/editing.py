"""Changes the user's file: comments and line endings stay, and a bad edit changes nothing."""

import codecs
import tomllib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from hive.core import paths
from hive.core.config import layers
from hive.core.config.layers import Config
from hive.core.config.validation import Key, dotted
from hive.core.errors import InputError
from hive.core.files import decode, locked, read_bytes, replacing

Table = MutableMapping[str, Any]


@contextmanager
def editing(check: Callable[[Config], object]) -> Iterator[Table]:
    """Give the user's file to change. It is saved if `check` accepts the config that results."""
    path = paths.user_config_file()
    with locked(path):
        before = read_bytes(path) if path.exists() else b"version = %d\n" % layers.FORMAT_VERSION
        text = decode(before, path)
        newline = "\r\n" if "\r\n" in text else "\n"
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        layers.parse_layer(text, path)
        try:
            document = tomlkit.parse(text)
            yield document
            text = tomlkit.dumps(document)
        except TOMLKitError as error:
            raise InputError(f"Cannot edit {path}: {error}.", remedy="Edit it by hand.") from error
        check(Config([*layers.system_layers(), layers.parse_layer(text, path)]))
        bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        with replacing(path, private=True) as draft:
            draft.write_bytes(bom + text.replace("\n", newline).encode(errors="replace"))


def parse_key(text: str) -> Key:
    """Read `ssh.user`, `nodes."a.b".port` or, as a shell leaves it, `nodes.gpu[01-08].port`."""
    if '"' not in text and all(parts := text.split(".")):
        if parts[0] == "nodes" and len(parts) > 3:
            return "nodes", ".".join(parts[1:-1]), parts[-1]
        return tuple(parts)
    try:
        table: Any = tomllib.loads(f"{text} = 0")
    except tomllib.TOMLDecodeError:
        raise InputError(f"'{text}' is not a key.", remedy="A key looks like ssh.user.") from None
    key = []
    while isinstance(table, dict):
        name, table = table.popitem()
        key.append(name)
    return tuple(key)


def set_value(document: Table, key: Key, value: object) -> None:
    table = document
    for depth, name in enumerate(key[:-1], start=1):
        if name not in table:
            inline = isinstance(table, tomlkit.items.InlineTable)
            table[name] = tomlkit.inline_table() if inline else {}
        table = table[name]
        if not isinstance(table, MutableMapping):
            raise InputError(f"'{dotted(key[:depth])}' is a value, so it has no keys.")
    table[key[-1]] = value


def remove_value(document: Table, key: Key) -> bool:
    """Returns whether it was there. Comments in a removed table stay, since they often head the
    table that follows it."""
    table: Any = document
    for name in key[:-1]:
        table = table.get(name) if isinstance(table, MutableMapping) else None
    if not isinstance(table, MutableMapping) or key[-1] not in table:
        return False
    del table[key[-1]]
    return True
