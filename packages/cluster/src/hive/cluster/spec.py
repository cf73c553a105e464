"""The spec, which describes the desired state of a cluster, and the types of its values."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, field_validator

from hive.core import InputError, Settings, format_duration, parse_duration

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
NO_LIMIT = "none"


def name_from(text: str) -> str:
    """Return the valid cluster name that is closest to `text`."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)[-63:].lstrip("_-")


def parse_limit(value: str | timedelta | None) -> timedelta | None:
    """Parse a duration, or return None for "none", which means no limit."""
    return None if value is None or str(value).lower() == NO_LIMIT else parse_duration(value)


def format_limit(limit: timedelta | None) -> str:
    """Format a time limit so that `parse_limit` reads the same value back."""
    if limit is None:
        return NO_LIMIT
    short = format_duration(limit)
    return short if parse_duration(short) == limit else f"{limit.total_seconds():.3f}s"


def split_list(value: object) -> object:
    """Split comma-separated text into a list, and return any other value unchanged."""
    if not isinstance(value, str):
        return value
    return [] if value.lower() == NO_LIMIT else [word.strip() for word in value.split(",")]


def _limit(value: str | timedelta | None) -> timedelta | None:
    try:
        return parse_limit(value)
    except InputError:
        raise ValueError("it should be a duration such as 90m or 8h, or none") from None


def _expanded(path: str) -> str:
    try:
        return str(Path(path).expanduser())
    except RuntimeError:
        raise ValueError("there is no such user") from None


def _lines(value: object) -> object:
    return [value] if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(_limit)]
Limit = Annotated[
    timedelta | None, BeforeValidator(_limit), PlainSerializer(format_limit, when_used="json")
]
_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class Spec(Settings):
    """The desired state of a cluster, with the keys that every provider takes.

    A provider adds its own keys in a subclass.

    Attributes:
        place: The keys that tell two clusters of the same name apart, such as the region.
        remembered: The keys that, if omitted, keep the value that they had at launch.
        name: The cluster's name. Its nodes are named NAME-RANK.
        provider: The name of the provider, such as "local" or "ec2".
        nodes: The number of nodes.
        files: For each path on the nodes, the local file or folder to copy there.
        setup: The shell lines that run once on each new node, after the files are copied.
    """

    place: ClassVar[tuple[str, ...]] = ()
    remembered: ClassVar[tuple[str, ...]] = ()

    name: str
    provider: str
    nodes: int = Field(default=1, ge=1)
    files: dict[_Text, Annotated[_Text, AfterValidator(_expanded)]] = Field(default_factory=dict)
    setup: Annotated[tuple[_Text, ...], BeforeValidator(_lines)] = ()

    @field_validator("name")
    @classmethod
    def _fits_a_host_name(cls, name: str) -> str:
        if not NAME.fullmatch(name):
            raise ValueError("use up to 63 letters, digits, - and _, with a letter or digit first")
        return name
