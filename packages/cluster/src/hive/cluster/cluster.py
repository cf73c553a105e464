"""Brings what exists in line with a spec, whichever provider has the machines."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from hive import core
from hive.cluster import cache, discovery, node_setup
from hive.cluster.cache import Memory, as_remembered
from hive.cluster.locks import cluster_lock
from hive.cluster.plan import LOST, RUNNING, STOPPED, Plan, Quote, Status, is_off, plan_for
from hive.cluster.providers.registry import installed
from hive.cluster.remote import wait_for_ssh
from hive.cluster.shell import Shell
from hive.cluster.spec import Spec, parse_limit
from hive.cluster.spec_parser import parse_spec, read_spec
from hive.core import HiveError, InputError, Node, RefusedError, Target, fold_names

OnProgress = Callable[[str], None] | None


class Cluster:
    """A spec and its machines. A `with` block brings it up, and removes only what that created.

    A change to a colleague's cluster is refused unless `any_owner` is passed.
    """

    def __init__(self, spec: Spec) -> None:
        self.name = spec.name
        self._provider = installed().load(spec.provider, source=spec.name)(as_remembered(spec))
        self._memory = Memory(lambda: self.spec)
        self._created: set[str] = set()

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, overrides: Mapping[str, object] | None = None
    ) -> Self:
        return cls(read_spec(Path(path).expanduser(), overrides))

    @classmethod
    def from_dict(cls, values: Mapping[str, object]) -> Self:
        return cls(parse_spec(values, source="The spec"))

    @classmethod
    def named(cls, name: str, *, provider: str | None = None, region: str | None = None) -> Self:
        """A cluster that exists, whichever machine launched it."""
        return cls(discovery.spec_named(name, provider=provider, region=region))

    @property
    def spec(self) -> Spec:
        """The spec, with whatever its provider has filled in."""
        spec: Spec = self._provider.spec
        return spec

    @property
    def nodes(self) -> list[Node]:
        """The nodes as last seen, in rank order."""
        entry = self._memory.entry
        return entry.nodes if entry else []

    def refresh(self) -> list[Node]:
        """Ask the provider for the nodes, and update the inventory."""
        try:
            with cluster_lock(self.name, wait=False):
                return self._refresh()
        except BlockingIOError:
            return self._look()

    def status(self) -> Status:
        return self._provider.status()

    def plan(self) -> Plan:
        """What `up` would do now."""
        self._memory.refuse_namesake()
        node_setup.check_files(self.spec)
        self._provider.check()
        return plan_for(self.spec.nodes, self._look())

    def quote(self, plan: Plan | None = None) -> Quote | None:
        """What the cluster would cost after `plan`, by default that of `up`. None if it is free."""
        return self._provider.quote(self.plan() if plan is None else plan)

    def up(
        self,
        *,
        wait: bool = True,
        removing: Iterable[Node] = (),
        any_owner: bool = False,
        on_progress: OnProgress = None,
    ) -> Plan:
        """Make the cluster match its spec, or else undo every step. Returns what was done.

        Shrinking is refused unless `removing` has the nodes that it costs, as `plan().remove` does.
        """
        with self._changing(any_owner, on_progress):
            before = self.nodes
            plan = self.plan()
            _refuse_to_remove(self.name, _without(plan.remove, removing))
            updated = self._grow(plan, wait=wait)
            if plan.remove:
                self._provider.remove(plan.remove)
            after = self._provider.nodes()
            self._memory.keep(after)
            # All of them, so that a plugin which missed an earlier `up` catches up.
            core.announce_nodes(added=after, removed=_without([*before, *plan.remove], after))
            return dataclasses.replace(plan, update=tuple(n for n in after if n.id in updated))

    def stop_warnings(self) -> list[str]:
        """What `stop` would lose. Raises if the nodes cannot be stopped."""
        return self._provider.check_stop(self._provider.nodes())

    def stop(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Stop the nodes, and keep their disks. Returns those that were not stopped already."""
        with self._changing(any_owner, on_progress):
            if nodes := [node for node in self._existing() if node.state != STOPPED]:
                self._provider.check_stop(nodes)
                self._provider.stop(nodes)
            self._refresh()
            return nodes

    def start(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Start the stopped nodes, for a new `max_lifetime`. Returns those that it started."""
        with self._changing(any_owner, on_progress), ExitStack() as undo:
            self._memory.refuse_namesake()
            undo.callback(self._refresh)
            nodes = self._existing()
            if stopped := list(filter(is_off, nodes)):
                self._provider.start(stopped, undo)
            # A `start` that was killed leaves nodes that run past their deadline.
            if stopped or any(map(_is_overdue, nodes)):
                self._make_ready(self._existing())
            undo.pop_all()
            ids = {node.id for node in stopped}
            started = [node for node in self._refresh() if node.id in ids]
            core.announce_nodes(added=started)
            return started

    def extend(
        self,
        *,
        by: str | timedelta | None = None,
        lifetime: str | timedelta | None = None,
        any_owner: bool = False,
    ) -> datetime | None:
        """Move the deadline `by` so much, or to `lifetime` from now, or "none". Returns it."""
        if (by is None) == (lifetime is None):
            raise InputError("Give either how much to extend by, or the lifetime from now.")
        span = parse_limit(lifetime) if by is None else core.parse_duration(by)
        with self._changing(any_owner, None):
            self._memory.refuse_namesake()
            nodes = [node for node in self._existing() if node.state == RUNNING]
            deadline = _deadline(self.name, nodes, span, from_now=by is None)
            try:
                self._provider.extend(_as_configured(nodes), deadline)
            finally:  # Some of the nodes may have a new deadline even after a failure.
                after = self._refresh()
                core.announce_nodes(added=[node for node in after if node.state == RUNNING])
            return deadline

    def down(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Remove the cluster, and everything on it. Returns the nodes that it had."""
        with self._changing(any_owner, on_progress):
            nodes, namesake = self._look(), self._memory.namesake
            if not nodes and namesake and namesake.provider != self.spec.provider:
                self._memory.refuse_namesake()
            return self._destroy(nodes)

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
        with cluster_lock(self.name):
            nodes = self._look()
            ours = [node for node in nodes if node.id in self._created]
            if ours and ours == nodes:
                self._destroy(nodes)
            elif ours:
                self._shrink(to=_without(nodes, ours), losing=ours)

    @contextmanager
    def _changing(self, any_owner: bool, on_progress: OnProgress) -> Iterator[None]:
        with cluster_lock(self.name):
            if not any_owner:
                self.status().refuse_anothers(self.name)
            self._provider.report = on_progress or (lambda _: None)
            yield

    def _grow(self, plan: Plan, *, wait: bool) -> set[str]:
        """Start, launch and set up nodes. Return the ids of earlier ones that got changed files."""
        updated = []
        with ExitStack() as undo:
            self._note_the_attempt(undo)
            if plan.start:
                self._provider.start(plan.start, undo)
            launched = self._provider.launch(plan.launch, undo) if plan.launch else []
            self._provider.settle(undo)
            nodes = _without(self._provider.nodes(), plan.remove)
            if len(nodes) < self.spec.nodes:
                raise HiveError(f"{self.name} lost a node while it came up.", remedy="Try again.")
            self._memory.keep([*nodes, *plan.remove])
            # A node that was started has yet to learn its new deadline.
            if wait or plan.start:
                ready = self._make_ready(nodes)
                updated = node_setup.provision(self.spec, ready, self._provider.report)
            self._created.update(node.id for node in launched)
            undo.pop_all()
        return {node.id for node in _without(updated, launched)}

    def _make_ready(self, nodes: Sequence[Node]) -> list[Node]:
        """Wait for the nodes and prepare them. Return them as they are reached from now on."""
        nodes = _as_configured(nodes)
        core.block(wait_for_ssh(nodes, self._provider.boot_timeout, self._provider.report))
        ready = self._provider.replace_host_keys(nodes)
        if ready != nodes:
            self._refresh()  # A node that is a jump host is looked up in the inventory.
        self._provider.prepare(ready)
        return ready

    def _note_the_attempt(self, undo: ExitStack) -> None:
        """Write the spec down first, so that `down` finds the cluster even if we are killed."""
        if entry := self._memory.entry:
            undo.callback(cache.write, entry.spec, entry.nodes)
        else:
            undo.callback(self._forget_if_empty)
            self._memory.keep([])

    def _forget_if_empty(self) -> None:
        # If the provider cannot be asked, the entry stays, and the first error is the one to tell.
        with suppress(HiveError):
            if nodes := self._provider.nodes():
                self._memory.keep(nodes)
            else:
                self._memory.forget()

    def _destroy(self, nodes: list[Node]) -> list[Node]:
        self._provider.destroy()
        self._memory.forget()
        core.announce_nodes(removed=nodes)
        return nodes

    def _shrink(self, *, to: list[Node], losing: list[Node]) -> None:
        self._provider.remove([node for node in losing if node.state != LOST])
        self._memory.keep(to, nodes=len(to))
        core.announce_nodes(removed=losing)

    def _existing(self) -> list[Node]:
        if not (nodes := [node for node in self._refresh() if node.state != LOST]):
            raise HiveError(f"{self.name} has no nodes.", remedy="Run `hive cluster up`.")
        return nodes

    def _refresh(self) -> list[Node]:
        nodes = self._look()
        if nodes != self.nodes:
            self._memory.keep_nodes(nodes)
        return nodes

    def _look(self) -> list[Node]:
        """The provider's nodes. One that has vanished stays as lost, until `up` or `down`."""
        found = self._provider.nodes()
        lost = [dataclasses.replace(node, state=LOST) for node in self.nodes]
        by_rank = {node.rank or 0: node for node in [*lost, *found]}
        return [by_rank[rank] for rank in sorted(by_rank)]


def list_clusters(*, region: str | None = None) -> list[Cluster]:
    """The clusters that this machine knows of or that a provider finds, by name.

    Providers search their default region, or `region`, which may be "all".
    """
    return [Cluster(spec) for spec in discovery.known_specs(region=region)]


def _refuse_to_remove(name: str, nodes: list[Node]) -> None:
    if nodes:
        raise RefusedError(
            f"Shrinking {name} would remove {fold_names(node.name for node in nodes)}.",
            remedy="Agree to it in `hive cluster up`, or with up(removing=plan().remove).",
        )


def _is_overdue(node: Node) -> bool:
    return bool(node.expires_at and node.expires_at <= datetime.now(UTC))


def _deadline(
    name: str, nodes: Sequence[Node], span: timedelta | None, *, from_now: bool
) -> datetime | None:
    if not nodes:
        raise HiveError(f"{name} is not running.", remedy=f"Run `hive cluster start {name}`.")
    now = datetime.now(UTC)
    deadlines = [] if from_now else [node.expires_at for node in nodes if node.expires_at]
    if not from_now and not deadlines:
        raise InputError(f"{name} has no deadline to move.", remedy="Give it one with --for.")
    return (max([now, *deadlines]) + span).replace(microsecond=0) if span else None


def _as_configured(nodes: Sequence[Node]) -> list[Node]:
    """These nodes with what the config overrides, such as a jump host."""
    inventory = core.load_inventory()
    return [inventory.by_id(node.id) or node for node in nodes]


def _without(nodes: Iterable[Node], others: Iterable[Node]) -> list[Node]:
    ids = {node.id for node in others}
    return list({node.id: node for node in nodes if node.id not in ids}.values())
