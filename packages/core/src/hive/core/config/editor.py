"""Edits the user's config file, keeping its comments. An invalid edit changes nothing."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from hive.core import paths
from hive.core.config import layers
from hive.core.config.layers import Config
from hive.core.config.validation import Key, dotted
from hive.core.errors import InputError
from hive.core.files import atomic_write, decode, locked, read_bytes

Table = MutableMapping[str, Any]


class ConfigDraft:
    """The text of the user's config file while it is being edited."""

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def values(self) -> Mapping[str, Any]:
        """The settings that the edited text contains."""
        return layers.parse_layer(self.text, paths.user_config_file()).values

    @property
    def config(self) -> Config:
        """The config that would result from saving, without the environment's overrides."""
        user_layer = layers.Layer(str(paths.user_config_file()), self.values)
        return Config([*layers.system_layers(), user_layer])

    def set(self, values: Mapping[Key, object]) -> None:
        """Set each key to its value, creating tables as needed."""

        def change(document: Table) -> Table:
            for key, value in values.items():
                _table_for(document, key)[key[-1]] = value
            return document

        edited = tomlkit.dumps(change(tomlkit.parse(self.text)))
        appended = f"{self.text.rstrip()}\n\n{tomlkit.dumps(change(tomlkit.document()))}"
        self._accept(change(tomllib.loads(self.text)), edited, appended)

    def remove(self, keys: Sequence[Key]) -> None:
        """Remove keys or tables, and keep the comments around them."""

        def change(document: Table) -> Table:
            for key in keys:
                del _table_for(document, key)[key[-1]]
            return document

        edited = tomlkit.dumps(change(tomlkit.parse(self.text)))
        self._accept(change(tomllib.loads(self.text)), _with_comments_of(self.text, edited), edited)

    def _accept(self, expected: Table, *texts: str) -> None:
        """Keep the first text that parses to `expected`. tomlkit can misplace a dotted key."""
        for text in texts:
            with suppress(tomllib.TOMLDecodeError):
                if _flattened(tomllib.loads(text)) == _flattened(expected):
                    self.text = text
                    return
        raise TOMLKitError("it is written in a way that hive cannot change safely")

    def rename(self, key: Key, name: str) -> None:
        """Rename a quoted key in place, which tomlkit cannot do."""
        quoted = f"""(?m)^([^#=\n]*?)(["']){re.escape(key[-1])}\\2"""
        self.text, count = re.subn(quoted, lambda match: f'{match[1]}"{name}"', self.text)
        if not count:
            raise TOMLKitError(f"'{dotted(key)}' is written in a way that hive cannot change")


def _flattened(table: Mapping[str, Any]) -> dict[Key, object]:
    """Flatten a table for comparison. Empty tables are dropped, unless they declare a node."""
    leaves = Config([layers.Layer("", table)]).leaves()
    return {key: value for key, value in leaves if value != {} or key[:-1] == ("nodes",)}


def _table_for(document: Table, key: Key) -> Table:
    table = document
    for depth, name in enumerate(key[:-1], start=1):
        if name not in table:
            inline = isinstance(table, InlineTable)
            holds_tables = depth < len(key) - 1 or key[:depth] == ("nodes",)
            table[name] = tomlkit.inline_table() if inline else tomlkit.table(holds_tables)
        table = table[name]
        if not isinstance(table, MutableMapping):
            raise InputError(f"'{dotted(key[:depth])}' is a value, so it has no keys.")
    return table


def _with_comments_of(before: str, after: str) -> str:
    """Restore the comments of a removed table, since the last ones belong to the next table."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    lines: list[str] = []
    for change, old_start, old_end, start, end in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        lines += new[start:end]
        if change != "equal":
            lines += [line for line in old[old_start:old_end] if line.lstrip().startswith("#")]
    return "".join(lines)


@contextmanager
def edit_config(check: Callable[[Config], object]) -> Iterator[ConfigDraft]:
    """Lock the user's config file, yield a draft, and save it if `check` accepts the result."""
    path = paths.user_config_file()
    with locked(path):
        before = read_bytes(path) if path.exists() else b"version = %d\n" % layers.FORMAT_VERSION
        text = decode(before, path)
        newline = "\r\n" if "\r\n" in text else "\n"
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        layers.parse_layer(text, path)
        draft = ConfigDraft(text)
        try:
            yield draft
        except TOMLKitError as error:
            raise InputError(f"Cannot edit {path}: {error}.", remedy="Edit it by hand.") from error
        if draft.text == text:
            return
        check(draft.config)
        bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        with atomic_write(path, private=True) as file:
            file.write_bytes(bom + draft.text.replace("\n", newline).encode(errors="replace"))


def parse_key(text: str) -> Key:
    """Split a key such as `ssh.user`, `nodes."a.b".port` or the unquoted `nodes.a.b.port`."""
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
