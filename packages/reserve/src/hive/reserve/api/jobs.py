"""What clients send about jobs, where the server reads more than one of the service's values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from hive.reserve.api import requests
from hive.reserve.domain.sweeps import parse_each

_Values = Mapping[str, tuple[str, ...]]


def _parsed(each: object) -> object:
    if isinstance(each, list) and all(isinstance(text, str) for text in each):
        return parse_each(each)
    return each


@dataclass(frozen=True, kw_only=True)
class NewJobs(requests.NewJobs):
    """One job, or with `each` a sweep, on `count` GPUs of each of `nodes` nodes."""

    each: Annotated[
        _Values, BeforeValidator(_parsed, json_schema_input_type=_Values | list[str])
    ] = field(default_factory=dict)
    """Each name's values as they are, or texts such as `seed=0..9`, as `--each` takes them."""


class Fetch(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """What was asked of a job's results, and has been saved."""

    rank: int | None = None
    """Null stands for all of its nodes."""
    attempt: int | None = None
    paths: tuple[str, ...] = ()
