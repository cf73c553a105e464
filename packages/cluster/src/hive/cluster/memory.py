"""One cluster's place in the cache, which holds one cluster of each name."""

from collections.abc import Iterable
from typing import Any

from hive.cluster import cache
from hive.cluster.providers.interface import Provider
from hive.cluster.spec import Spec
from hive.core import InputError, Node


class Memory:
    """Where a namesake from elsewhere holds the place, it reads as empty and writes nothing."""

    def __init__(self, provider: Provider[Any]) -> None:
        self._provider = provider

    @property
    def _spec(self) -> Spec:
        spec: Spec = self._provider.spec
        return spec

    @property
    def entry(self) -> cache.Entry | None:
        entry = cache.read(self._spec.name)
        return entry if entry and is_about(entry, self._spec) else None

    @property
    def namesake(self) -> cache.Entry | None:
        entry = cache.read(self._spec.name)
        return entry if entry and not is_about(entry, self._spec) else None

    def refuse_namesake(self) -> None:
        if other := self.namesake:
            place = "".join(f", {other.spec[key]}" for key in self._spec.place if key in other.spec)
            raise InputError(
                f"There is already a cluster {other.name}, "
                f"from the provider '{other.provider}'{place}.",
                remedy=f"Choose another name, or run `hive cluster down {other.name}`.",
            )

    def keep(self, nodes: Iterable[Node], /, **changes: object) -> None:
        """Write down the spec too."""
        self._write(self._spec.model_dump(mode="json") | changes, nodes)

    def keep_nodes(self, nodes: Iterable[Node]) -> None:
        """The spec stays as the last `up` had it."""
        entry = self.entry
        self._write(entry.spec if entry else self._spec.model_dump(mode="json"), nodes)

    def forget(self) -> None:
        if not self.namesake:
            cache.forget(self._spec.name)

    def _write(self, spec: dict[str, Any], nodes: Iterable[Node]) -> None:
        if not self.namesake:
            cache.write(spec, sorted(nodes, key=lambda node: node.rank or 0))


def is_about(entry: cache.Entry, spec: Spec) -> bool:
    def agree(key: str) -> bool:
        ours, theirs = getattr(spec, key), entry.spec.get(key)
        return None in (ours, theirs) or bool(ours == theirs)

    return (entry.name, entry.provider) == (spec.name, spec.provider) and all(
        map(agree, spec.place)
    )


def as_remembered(spec: Spec) -> Spec:
    """A cluster is looked for where it was launched, even if the defaults have changed since."""
    entry = cache.read(spec.name) if spec.remembered else None
    if not entry or not is_about(entry, spec):
        return spec
    left_out = (key for key in spec.remembered if getattr(spec, key) is None)
    return spec.model_copy(update={key: entry.spec.get(key) for key in left_out})
