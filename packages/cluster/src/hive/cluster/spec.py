"""What a cluster should be."""

import re

from pydantic import Field, field_validator

from hive.core import Settings

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")


class Spec(Settings):
    """The keys that every provider takes. A provider adds its own in a subclass."""

    name: str
    provider: str
    nodes: int = Field(default=1, ge=1)

    @field_validator("name")
    @classmethod
    def _fits_a_host_name(cls, name: str) -> str:
        if not NAME.fullmatch(name):
            raise ValueError("use up to 63 letters, digits, - and _, with a letter or digit first")
        return name
