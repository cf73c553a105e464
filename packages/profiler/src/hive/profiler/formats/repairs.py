"""Mends the JSON of one event. Kineto writes names into it without escaping them."""

import json
import re
from collections.abc import Iterator

# A string value runs to the quote before the next key or the end of its object.
_VALUE = re.compile(
    r'("\s*:\s*")(.*?)("(?=\s*,\s*"[\w .%/()-]{1,60}"\s*:|\s*\}\s*(?:[,}\]]|\Z))|\Z)', re.DOTALL
)
_NOT_A_NUMBER = re.compile(r'(?<=":)\s*-?(?:inf|nan|Infinity|NaN)\b')
_ARGUMENTS = re.compile(r',\s*"args"\s*:')


def repairs_of(broken: bytes) -> Iterator[str]:
    """Ever bolder readings of an object, to be tried in turn."""
    text = _NOT_A_NUMBER.sub("null", broken.decode(errors="replace"))
    yield text
    text = _VALUE.sub(_escaped, text)
    yield text
    if arguments := _ARGUMENTS.search(text):
        yield text[: arguments.start()] + "}"


def _escaped(found: re.Match[str]) -> str:
    before, value, after = found.groups()
    try:
        json.loads(f'"{value}"').encode()
    except ValueError:
        return before + json.dumps(value)[1:-1] + after
    return found[0]
