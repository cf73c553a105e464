"""The hook through which providers come. A plugin's entry point is in the group `hive.cluster`."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import pluggy

GROUP = "hive.cluster"

hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


class ProviderKind(NamedTuple):
    """`provider: NAME` in a spec. `provider` names a `Provider` subclass as "module:attribute"."""

    name: str
    provider: str


class Hooks(Protocol):
    @_hookspec
    def hive_cluster_providers(self) -> Iterable[ProviderKind]:
        """Providers, each imported only when it is used."""
