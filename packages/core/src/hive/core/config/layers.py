"""The system's file, the user's file and the environment, each on top of the one before."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hive.core import paths, plugins
from hive.core.config.validation import Key, Settings, unknown_key_remedy, validate_at
from hive.core.errors import InputError
from hive.core.files import read_text
from hive.core.hooks import ConfigSection

S = TypeVar("S", bound=Settings)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layer:
    source: str
    values: Mapping[str, Any]


class Config:
    """The merged layers, which remember where each key came from."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.values: dict[str, Any] = {}
        self._sources: dict[Key, str] = {}
        for layer in layers:
            self._merge(self.values, layer.values, (), layer.source)

    def _merge(self, into: dict[str, Any], values: Mapping[str, Any], at: Key, source: str) -> None:
        for name, value in values.items():
            self._sources[(*at, name)] = source
            if isinstance(value, dict):
                if not isinstance(into.get(name), dict):
                    into[name] = {}
                self._merge(into[name], value, (*at, name), source)
            else:
                into[name] = value

    def source_of(self, key: Key) -> str:
        while key and key not in self._sources:
            key = key[:-1]
        return self._sources.get(key, str(paths.user_config_file()))

    def section(self, name: str, model: type[S]) -> S:
        return validate_at(model, self.values.get(name, {}), (name,), self.source_of)

    def leaves(self) -> Iterator[tuple[Key, object]]:
        """Every value with its whole key. An empty table counts as a value."""

        def walk(table: dict[str, Any], at: Key) -> Iterator[tuple[Key, object]]:
            for name, value in table.items():
                if isinstance(value, dict) and value:
                    yield from walk(value, (*at, name))
                else:
                    yield (*at, name), value

        return walk(self.values, ())

    def check_sections(self) -> None:
        """Refuse a section that nothing would read."""
        if plugins.installed().failures:
            return  # The section may be a broken plugin's, which must fail alone.
        # One /etc/hive/hive.toml serves users who installed different packages.
        known = sorted({"nodes", *declared_sections(), *plugins.FIRST_PARTY})
        for name in self.values:
            if name not in known:
                raise InputError(
                    f"{self.source_of((name,))}: unknown section '{name}'.",
                    remedy=_section_remedy(name, known),
                )


def _section_remedy(name: str, known: list[str]) -> str:
    for section in ("ssh", "run"):
        if name in model_of(section).model_fields:
            return f"Did you mean '{section}.{name}'?"
    return unknown_key_remedy(name, known)


def declared_sections() -> dict[str, tuple[str, str]]:
    """For each section that a plugin declares, the plugin and its model's "module:attribute"."""
    found = plugins.installed().collect("hive_settings", ConfigSection)
    return {section.name: (plugin, section.model) for plugin, section in reversed(found)}


def model_of(section: str) -> type[Settings]:
    model: type[Settings] = plugins.load(*declared_sections()[section])
    return model


def load_settings(section: str, model: type[S]) -> S:
    """Read and check one section of the config."""
    return load_config().section(section, model)


def load_config() -> Config:
    config = Config([*system_layers(), *user_layers(), *environment_layers()])
    config.check_sections()
    return config


def system_layers() -> list[Layer]:
    path = paths.system_config_file()
    return [parse_layer(read_text(path), path)] if path.exists() else []


def user_layers() -> list[Layer]:
    path = paths.user_config_file()
    required = bool(os.environ.get("HIVE_CONFIG"))
    return [parse_layer(read_text(path), path)] if required or path.exists() else []


def parse_layer(text: str, path: Path) -> Layer:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}.", remedy=_syntax_remedy(text, str(error))) from None
    except RecursionError:
        raise InputError(f"{path}: its lists or tables are nested too deeply.") from None
    version = values.pop("version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: 'version' is {version!r}, and this hive reads version {FORMAT_VERSION}.",
            remedy="Upgrade hive.",
        )
    return Layer(str(path), values)


def _syntax_remedy(text: str, error: str) -> str | None:
    found = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1 if found else -1].strip()
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'Use straight quotes ("), not curly ones.'
    if re.search(r"[^\S \t]|[\u200b-\u200d\ufeff]", line):
        return "That line has a no-break or invisible space. Retype it."
    if re.match(r"\[nodes\.[^\"']*\[", line):
        return 'Put a range in quotes: [nodes."gpu[01-08]"].'
    if error.startswith("Invalid value"):
        return 'Text needs quotes: user = "ubuntu".'
    return None


def environment_layers() -> list[Layer]:
    """One layer for each `HIVE_SECTION__KEY` variable, so that an error can name it."""
    layers = []
    for variable, text in sorted(os.environ.items()):
        parts = variable.removeprefix("HIVE_").split("__")
        if variable.startswith("HIVE_") and len(parts) > 1 and all(parts):
            key = [part.lower() for part in parts]
            if key[-2] == "env":
                key[-1] = parts[-1]
            value: Any = parse_value(text) if text.startswith(("[", "{")) else text
            for name in reversed(key):
                value = {name: value}
            layers.append(Layer(f"${variable}", value))
    return layers


def parse_value(text: str) -> object:
    """The TOML value that `text` spells, or else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
