"""Shell functions that compare a snapshot on a node with what was unpacked there."""

from functools import cache
from importlib import resources


@cache
def manifest_functions() -> str:
    """Return the opening of a script, after which it can call the functions of manifest.sh."""
    return (resources.files(__package__) / "manifest.sh").read_text()
