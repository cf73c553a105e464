"""The hook with which plugins add providers, from the entry-point group `hive.cluster`."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import pluggy

GROUP = "hive.cluster"

hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


class ProviderKind(NamedTuple):
    """A provider that a plugin offers.

    Attributes:
        name: The value of `provider` in a spec.
        provider: The `Provider` subclass, as "module:attribute".
    """

    name: str
    provider: str


class Hooks(Protocol):
    """The hooks that a provider plugin may implement."""

    @_hookspec
    def hive_cluster_providers(self) -> Iterable[ProviderKind]:
        """Return the plugin's providers, each of which is imported only when it is used."""
