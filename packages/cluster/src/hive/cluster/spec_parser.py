"""Reads a spec from YAML, and checks it against its provider's keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hive.cluster import ec2_cluster_spec
from hive.cluster.providers.registry import installed
from hive.cluster.spec import Spec
from hive.core import InputError, did_you_mean, read_text, validate

MAX_CHARACTERS = 100_000
MAX_VALUES = 100_000

_NULLS = ("", "~", "null")
_EXAMPLE = "A spec has lines such as `name: lab`, `provider: local` and `nodes: 2`."


def read_spec(path: Path, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Read and validate a spec file, and resolve the sources in `files` from its folder."""
    spec = parse_spec(read_values(path), source=path, overrides=overrides)
    files = {
        destination: str(path.parent.absolute() / source)
        for destination, source in spec.files.items()
    }
    return spec.model_copy(update={"files": files})


def read_values(path: Path) -> dict[str, Any]:
    """Return the keys and values of a spec file, with every scalar as text."""
    values = _load(read_text(path), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} has no keys and values.", remedy=_EXAMPLE)
    return {str(key): value for key, value in values.items() if value not in _NULLS}


def parse_flag(key: str, text: str) -> object:
    """Return a flag's value as text, or parsed if it is written as a YAML list or mapping."""
    return _load(text, f"--{key}") if text.startswith(("[", "{")) else text


def parse_spec(
    values: Mapping[str, Any], *, source: str | Path, overrides: Mapping[str, Any] | None = None
) -> Spec:
    """Validate a spec's values, in hive's or ec2-cluster's format, against its provider's keys."""
    source = f"{source}, with its flags" if overrides else source
    values = {**values, **(overrides or {})}
    if ec2_cluster_spec.is_ec2_cluster_file(values):
        hive_overrides = {
            key: value
            for key, value in (overrides or {}).items()
            if key not in ec2_cluster_spec.KEYS
        }
        ec2_cluster_spec.check_other_keys(
            (key for key in values if key not in hive_overrides), source=source
        )
        values = ec2_cluster_spec.translate(values, source=source) | hive_overrides
    # Until the provider is known, only the common keys and their misspellings can be judged.
    if not isinstance(values.get("provider"), str):
        common = {key: values[key] for key in values if did_you_mean(key, Spec.model_fields)}
        validate(Spec, common, source=source)
    provider = installed().load(values["provider"], source=source)
    return validate(provider.spec_model, values, source=source)


def _load(text: str, path: str | Path) -> object:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    try:
        # Every scalar stays text until its key's type is known, so `name: 007` is not 7.
        values = YAML(typ="base", pure=True).load(_with_plain_spaces(text))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise InputError(f"{path}, line {line}: {error.problem}.", remedy=_EXAMPLE) from error
    except (YAMLError, RecursionError, TypeError) as error:
        raise InputError(f"{path} cannot be read as YAML.", remedy=_EXAMPLE) from error
    _refuse_runaway_aliases(values, path)
    return values


def _with_plain_spaces(text: str) -> str:
    """Replace tabs and no-break spaces around top-level values, and leave indented text alone."""

    def tidy(line: re.Match[str]) -> str:
        return f"{line[1]}: {line[2].strip()}"

    return re.sub(r"(?m)^([\w-]+):[^\S\n](.*)$", tidy, text)


def _refuse_runaway_aliases(values: object, path: str | Path) -> None:
    seen = [values]
    for value in seen:
        if isinstance(value, dict | list):
            seen.extend(value.values() if isinstance(value, dict) else value)
        if len(seen) > MAX_VALUES:
            raise InputError(f"{path} expands to more than the limit of {MAX_VALUES:,} values.")
