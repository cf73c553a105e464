"""Merges the system's config file, the user's file and the environment, in rising priority."""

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
    """The settings from one file or environment variable, which `source` names."""

    source: str
    values: Mapping[str, Any]


class Config:
    """The merged settings of several layers, with the source of each key."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.values: dict[str, Any] = {}
        self._sources: dict[Key, str] = {}
        for layer in layers:
            self._merge(self.values, layer.values, (), layer.source)

    def _merge(
        self, into: dict[str, Any], values: Mapping[str, Any], prefix: Key, source: str
    ) -> None:
        for name, value in values.items():
            self._sources[(*prefix, name)] = source
            if isinstance(value, dict):
                if not isinstance(into.get(name), dict):
                    into[name] = {}
                self._merge(into[name], value, (*prefix, name), source)
            else:
                into[name] = value

    def source_of(self, key: Key) -> str:
        """Return the file or variable that set a key, or else the nearest table above it."""
        while key and key not in self._sources:
            key = key[:-1]
        return self._sources.get(key, str(paths.user_config_file()))

    def section(self, name: str, model: type[S]) -> S:
        """Validate one section against its model, and return the settings."""
        return validate_at(model, self.values.get(name, {}), (name,), self.source_of)

    def leaves(self) -> Iterator[tuple[Key, object]]:
        """Yield every value with its full key. An empty table counts as a value."""

        def walk(table: dict[str, Any], prefix: Key) -> Iterator[tuple[Key, object]]:
            for name, value in table.items():
                if isinstance(value, dict) and value:
                    yield from walk(value, (*prefix, name))
                else:
                    yield (*prefix, name), value

        return walk(self.values, ())

    def check_sections(self) -> None:
        """Raise `InputError` for a section that no package would read."""
        if plugins.installed().failures:
            return  # The section may belong to a plugin that failed to load.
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
    """Map each declared section to its plugin and its model's "module:attribute"."""
    declared = plugins.installed().collect("hive_settings", ConfigSection)
    return {section.name: (plugin, section.model) for plugin, section in reversed(declared)}


def model_of(section: str) -> type[Settings]:
    """Import the model that validates a declared section."""
    model: type[Settings] = plugins.load(*declared_sections()[section])
    return model


def load_settings(section: str, model: type[S]) -> S:
    """Load one section of the config from the files and the environment, and validate it.

    Args:
        section: The section's name, such as `run`.
        model: The `Settings` subclass that describes it.

    Returns:
        The section's settings, with defaults for the keys that are not set.

    Raises:
        InputError: A config file cannot be read, or a key or value is invalid.
    """
    return load_config().section(section, model)


def load_config() -> Config:
    """Load and merge all layers, and check that every section is known."""
    config = Config([*system_layers(), *user_layers(), *environment_layers()])
    config.check_sections()
    return config


def system_layers() -> list[Layer]:
    """Return the layer of the system's config file, or no layer if the file is missing."""
    path = paths.system_config_file()
    return [parse_layer(read_text(path), path)] if path.exists() else []


def user_layers() -> list[Layer]:
    """Return the layer of the user's config file. It must exist if `$HIVE_CONFIG` names it."""
    path = paths.user_config_file()
    required = bool(os.environ.get("HIVE_CONFIG"))
    return [parse_layer(read_text(path), path)] if required or path.exists() else []


def parse_layer(text: str, path: Path) -> Layer:
    """Parse the TOML text of a config file, and check its format version."""
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}.", remedy=_syntax_remedy(text, str(error))) from None
    except RecursionError:
        raise InputError(f"{path}: its lists or tables are nested too deeply.") from None
    version = values.pop("version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        is_newer = isinstance(version, int) and version > FORMAT_VERSION
        raise InputError(
            f"{path}: 'version' is {version!r}, and this hive reads version {FORMAT_VERSION}.",
            remedy="Upgrade hive." if is_newer else f"Write version = {FORMAT_VERSION}.",
        )
    return Layer(str(path), values)


def _syntax_remedy(text: str, error: str) -> str | None:
    match = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(match[1]) - 1 if match else -1].strip()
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
    """Return one layer for each `HIVE_SECTION__KEY` variable, so that errors can name it."""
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
    """Parse text as a TOML value, or return the text itself if it is not one."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
