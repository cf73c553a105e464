"""Validates settings against a model, and rewords pydantic's errors for users."""

import difflib
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from hive.core.errors import InputError, did_you_mean

Key = tuple[str, ...]


class Settings(BaseModel):
    """The base model for a config section or a spec file. It rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


S = TypeVar("S", bound=Settings)


def validate(model: type[S], values: Mapping[str, Any], *, source: str | Path) -> S:
    """Validate values that a user wrote against a settings model.

    Args:
        model: The `Settings` subclass to build.
        values: The keys and values.
        source: The file or option that they came from, for error messages.

    Returns:
        The validated settings.

    Raises:
        InputError: A key or value is invalid. The message names the source and the key, and the
            remedy suggests the nearest valid spelling.
    """
    return validate_at(model, values, (), lambda _: str(source))


def validate_at(model: type[S], values: object, table: Key, source_of: Callable[[Key], str]) -> S:
    """Validate the table at `table`, whose keys may come from several sources."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = (*table, *_key_of(first, values))
        message, remedy = _explain(model, first, dotted(key))
        raise InputError(f"{source_of(key)}: {message}", remedy=remedy) from None


def dotted(key: Sequence[str]) -> str:
    """Join the parts of a key as TOML writes them, with quotes where needed."""
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else f'"{part}"' for part in key)


def unknown_key_remedy(word: str, choices: Sequence[str]) -> str:
    """Suggest the most similar key, or else list all valid keys."""
    return did_you_mean(word, choices) or f"The valid keys are {', '.join(choices)}."


def _key_of(problem: ErrorDetails, values: object) -> Iterator[str]:
    """Yield the key that the user wrote: the error's location without indices or union tags."""
    for part in problem["loc"]:
        if not isinstance(values, Mapping):
            return
        if part in values or problem["type"] == "missing":
            yield str(part)
        values = values.get(part, values)


def _explain(model: type[BaseModel], problem: ErrorDetails, key: str) -> tuple[str, str | None]:
    kind, value, context = problem["type"], problem["input"], problem.get("ctx", {})
    if kind in ("extra_forbidden", "invalid_key"):
        *parents, word = problem["loc"]
        return f"unknown key '{key}'.", unknown_key_remedy(str(word), _keys_at(model, parents))
    if kind == "missing":
        return f"'{key}' is missing.", None
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
    reason = reason.partition(", unable to")[0].rstrip(".")
    if kind in ("model_type", "dict_type"):
        reason = "it should be a table of keys and values"
    elif kind in ("tuple_type", "list_type"):
        reason = "it should be a list"
    if not key:
        return f"{reason}.", None
    choices = re.findall(r"'([^']*)'", str(context.get("expected", "")))
    if kind == "bool_parsing":
        choices = ["true", "false"]
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1)
    remedy = f"Did you mean '{nearest[0]}'?" if nearest else None
    return f"'{key}' cannot be {mask_passwords(repr(value))[:80]}: {reason}.", remedy


def mask_passwords(text: str) -> str:
    """Hide the password in any URL."""
    text = re.sub(r"(?i)([?&](?:password|token|secret)=)[^&\s]*", r"\1***", text)
    return re.sub(r"(://[^/:@\s]*:)[^\s]*@", r"\1***@", text)


def _keys_at(model: type[BaseModel], parents: Sequence[str | int]) -> list[str]:
    for part in parents:
        if field := model.model_fields.get(str(part)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
