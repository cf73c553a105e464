"""Brings what exists in line with a spec, whichever provider has the machines."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from hive import core
from hive.cluster import cache
from hive.cluster.locks import locked
from hive.cluster.plan import LOST, Plan, plan_for
from hive.cluster.providers.registry import installed
from hive.cluster.readiness import wait_for_ssh
from hive.cluster.shell import Shell
from hive.cluster.spec import NAME, Spec
from hive.cluster.specfile import parse_spec, read_spec
from hive.core import HiveError, InputError, Node, RefusedError, Target, did_you_mean, fold_names

log = logging.getLogger("hive")


class Cluster:
    """A spec and its machines. A `with` block brings it up, and removes only what that created."""

    def __init__(self, spec: Spec) -> None:
        self.name = spec.name
        self._provider = installed().load(spec.provider, source=spec.name)(spec)
        self._created: set[str] = set()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls(read_spec(Path(path).expanduser()))

    @classmethod
    def from_dict(cls, values: dict[str, object]) -> Self:
        return cls(parse_spec(values, source="The spec"))

    @classmethod
    def named(cls, name: str) -> Self:
        """A cluster that exists."""
        if NAME.fullmatch(name) and (entry := cache.read(name)):
            return cls(_spec_of(entry))
        specs = _known_specs()
        if name not in specs:
            remedy = did_you_mean(name, specs) or "`hive cluster ls` lists them."
            raise InputError(f"There is no cluster named '{name}'.", remedy=remedy)
        return cls(specs[name])

    @property
    def spec(self) -> Spec:
        """The spec, with whatever its provider has filled in."""
        spec: Spec = self._provider.spec
        return spec

    @property
    def nodes(self) -> list[Node]:
        """The nodes as last seen, in rank order."""
        entry = self._entry()
        return entry.nodes if entry else []

    def refresh(self) -> list[Node]:
        """Ask the provider for the nodes, and update the inventory."""
        try:
            with locked(self.name, wait=False):
                nodes = self._look()
                if nodes != self.nodes:
                    entry = self._entry()
                    cache.write(entry.spec if entry else self.spec.model_dump(mode="json"), nodes)
                return nodes
        except BlockingIOError:
            return self._look()

    def plan(self) -> Plan:
        """What `up` would do now."""
        self._provider.check()
        return plan_for(self.spec.nodes, self._look())

    def up(self, *, wait: bool = True, removing: Iterable[Node] = ()) -> Plan:
        """Make the cluster match its spec, or else undo every step. Returns what was done.

        Shrinking is refused unless `removing` has the nodes that it costs, as `plan().remove` does.
        """
        with locked(self.name):
            before = self.nodes
            plan = self.plan()
            self._refuse_to_remove(_without(plan.remove, removing))
            self._grow(plan, wait=wait)
            if plan.remove:
                self._provider.remove(plan.remove)
            after = self._provider.nodes()
            self._remember(after)
            core.announce_nodes(
                added=_without(after, _without(before, plan.start)),
                removed=_without([*before, *plan.remove], after),
            )
            return plan

    def down(self) -> list[Node]:
        """Remove the cluster, and everything on it. Returns the nodes that it had."""
        with locked(self.name):
            return self._destroy(self._look())

    def shell(self) -> Shell:
        nodes = self.nodes or self.refresh()
        if not nodes:
            raise HiveError(f"{self.name} is not up.", remedy="Call up(), or use a `with` block.")
        return Shell(Target(node) for node in _as_configured(nodes))

    def __enter__(self) -> Self:
        self._created.clear()
        self.up()
        return self

    def __exit__(self, *_: object) -> None:
        with locked(self.name):
            nodes = self._look()
            ours = [node for node in nodes if node.id in self._created]
            if ours and ours == nodes:
                self._destroy(nodes)
            elif ours:
                self._shrink(to=_without(nodes, ours), losing=ours)

    def _grow(self, plan: Plan, *, wait: bool) -> None:
        with ExitStack() as undo:
            self._note_the_attempt(undo)
            if plan.start:
                self._provider.start(plan.start, undo)
            launched = self._provider.launch(plan.launch, undo) if plan.launch else []
            if wait:
                nodes = _without(self._provider.nodes(), plan.remove)
                self._remember(nodes + list(plan.remove))
                core.block(wait_for_ssh(_as_configured(nodes), self._provider.boot_timeout))
            self._created.update(node.id for node in launched)
            undo.pop_all()

    def _note_the_attempt(self, undo: ExitStack) -> None:
        """Write the spec down first, so that `down` finds the cluster even if we are killed."""
        if entry := self._entry():
            undo.callback(cache.write, entry.spec, entry.nodes)
        else:
            undo.callback(self._forget_if_empty)
            self._remember([])

    def _forget_if_empty(self) -> None:
        if nodes := self._provider.nodes():
            self._remember(nodes)
        else:
            cache.forget(self.name)

    def _destroy(self, nodes: list[Node]) -> list[Node]:
        self._provider.destroy()
        cache.forget(self.name)
        core.announce_nodes(removed=nodes)
        return nodes

    def _shrink(self, *, to: list[Node], losing: list[Node]) -> None:
        self._provider.remove([node for node in losing if node.state != LOST])
        cache.write(self.spec.model_dump(mode="json") | {"nodes": len(to)}, to)
        core.announce_nodes(removed=losing)

    def _refuse_to_remove(self, nodes: list[Node]) -> None:
        if nodes:
            raise RefusedError(
                f"Shrinking {self.name} would remove {fold_names(node.name for node in nodes)}.",
                remedy="Agree to it in `hive cluster up`, or with up(removing=plan().remove).",
            )

    def _look(self) -> list[Node]:
        """The provider's nodes. One that has vanished stays as lost, until `up` or `down`."""
        lost = [dataclasses.replace(node, state=LOST) for node in self.nodes]
        return _by_rank({node.rank: node for node in [*lost, *self._provider.nodes()]}.values())

    def _entry(self) -> cache.Entry | None:
        entry = cache.read(self.name)
        if entry and (entry.name, entry.provider) != (self.name, self.spec.provider):
            raise InputError(
                f"There is already a cluster {entry.name}, from the provider '{entry.provider}'.",
                remedy=f"Choose another name, or run `hive cluster down {entry.name}`.",
            )
        return entry

    def _remember(self, nodes: list[Node]) -> None:
        cache.write(self.spec.model_dump(mode="json"), _by_rank(nodes))


def list_clusters() -> list[Cluster]:
    """The clusters that this machine knows of or that a provider finds, by name."""
    return [Cluster(spec) for _, spec in sorted(_known_specs().items())]


def _known_specs() -> dict[str, Spec]:
    return {spec.name: spec for spec in [*installed().discover(), *_cached_specs()]}


def _cached_specs() -> Iterator[Spec]:
    for entry in cache.read_all(warn=False):
        try:
            yield _spec_of(entry)
        except HiveError as error:
            log.warning("%s", error)


def _spec_of(entry: cache.Entry) -> Spec:
    return parse_spec(entry.spec, source=f"The cluster {entry.name}")


def _as_configured(nodes: list[Node]) -> list[Node]:
    """These nodes with what the config overrides, such as a jump host."""
    inventory = core.load_inventory()
    return [inventory.get(node.name) or node for node in nodes]


def _without(nodes: Iterable[Node], others: Iterable[Node]) -> list[Node]:
    ids = {node.id for node in others}
    return list({node.id: node for node in nodes if node.id not in ids}.values())


def _by_rank(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.rank or 0)
