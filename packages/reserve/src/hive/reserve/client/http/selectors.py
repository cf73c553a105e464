"""Selectors that mean something only on this machine, put in terms that the server shares."""

import re
from collections.abc import Iterator, Sequence

from hive.core import InputError, Target, load_inventory, select

_TERM = re.compile(r"(?:\[[^\]]*\]?|[^\s,\[])+")
_OF_A_KIND = re.compile(r"[a-z][\w-]*:")
_LOCAL = re.compile(r"local(?=/|$)")


def for_server(selectors: Sequence[str]) -> tuple[str, ...]:
    """`booking:12` becomes its GPUs, and `local` this machine's name. The rest stays as typed."""
    return tuple(_TERM.sub(lambda term: _shared(term[0]), selector) for selector in selectors)


def _shared(term: str) -> str:
    if _OF_A_KIND.match(term):
        return ",".join(name for target in select(term) for name in _names(target))
    if not _LOCAL.match(term):
        return term
    if not ((here := load_inventory().get("local")) and here.secondhand):
        raise InputError(
            "This machine is not one of the server's nodes.", remedy="`hive reserve` shows those."
        )
    return _LOCAL.sub(here.name, term)


def _names(target: Target) -> Iterator[str]:
    if target.devices is None:
        yield target.node.name
    for device in target.devices or ():
        yield f"{target.node.name}/{device}"
