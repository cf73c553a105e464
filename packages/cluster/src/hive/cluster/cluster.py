"""The `Cluster` class, which reconciles a provider's machines with a spec."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from hive import core
from hive.cluster import cache, discovery, node_setup
from hive.cluster.cache import ClusterCache, with_cached_defaults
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
    """A cluster's spec and its machines.

    A `with` block brings the cluster up, and at its end removes only the nodes that it launched.
    Creating the object launches nothing.

    Args:
        spec: The desired state of the cluster.

    Attributes:
        name: The cluster's name.

    Raises:
        InputError: The spec's provider is not installed.
    """

    def __init__(self, spec: Spec) -> None:
        self.name = spec.name
        self._provider = installed().load(spec.provider, source=spec.name)(
            with_cached_defaults(spec)
        )
        self._cache = ClusterCache(lambda: self.spec)
        self._created: set[str] = set()

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, overrides: Mapping[str, object] | None = None
    ) -> Self:
        """Create a cluster object from a YAML spec file.

        Args:
            path: The spec file. Relative sources in its `files` start at its folder.
            overrides: Values that replace those of the file.

        Returns:
            The cluster. Nothing is launched yet.

        Raises:
            InputError: The file cannot be read, or is not a valid spec.
        """
        return cls(read_spec(Path(path).expanduser(), overrides))

    @classmethod
    def from_dict(cls, values: Mapping[str, object]) -> Self:
        """Create a cluster object from the keys and values of a spec.

        Args:
            values: The same keys as in a spec file.

        Returns:
            The cluster. Nothing is launched yet.

        Raises:
            InputError: The values are not a valid spec.
        """
        return cls(parse_spec(values, source="The spec"))

    @classmethod
    def named(cls, name: str, *, provider: str | None = None, region: str | None = None) -> Self:
        """Find an existing cluster by its name, whichever machine launched it.

        Args:
            name: The cluster's name.
            provider: The only provider to search. By default all are searched.
            region: The region to search, or "all". By default it is the provider's own default.

        Returns:
            The cluster. If another machine launched it, its spec has only what the provider knows.

        Raises:
            InputError: No cluster has that name.
        """
        return cls(discovery.spec_named(name, provider=provider, region=region))

    @property
    def spec(self) -> Spec:
        """The spec, including the defaults that its provider has filled in."""
        spec: Spec = self._provider.spec
        return spec

    @property
    def nodes(self) -> list[Node]:
        """The cached nodes, in rank order."""
        entry = self._cache.entry
        return entry.nodes if entry else []

    def refresh(self) -> list[Node]:
        """Ask the provider for the nodes, and update the inventory.

        While another process is changing the cluster, the inventory is left as it is.

        Returns:
            The nodes in rank order. One that has vanished has the state `lost`.

        Raises:
            HiveError: The provider cannot be reached.
        """
        try:
            with cluster_lock(self.name, wait=False):
                return self._refresh()
        except BlockingIOError:
            return self._fetch_nodes()

    def status(self) -> Status:
        """Ask the provider who owns the cluster and what it has cost.

        Returns:
            The owner, the creation time and the cost so far.

        Raises:
            HiveError: The provider cannot be reached.
        """
        return self._provider.status()

    def plan(self) -> Plan:
        """Work out what `up` would do, without changing anything.

        Returns:
            The ranks to launch, and the nodes to start and to remove.

        Raises:
            InputError: Another cluster has this name, a source in `files` is missing, or the spec
                cannot be applied to the existing nodes.
        """
        self._cache.check_name_is_free()
        node_setup.check_files(self.spec)
        self._provider.check()
        return plan_for(self.spec.nodes, self._fetch_nodes())

    def quote(self, plan: Plan | None = None) -> Quote | None:
        """Estimate what the cluster would cost once a plan is carried out.

        Args:
            plan: The plan to price. By default it is the one that `up` would follow.

        Returns:
            The quote, or None if the cluster is free.

        Raises:
            InputError: The provider cannot meet the spec.
        """
        return self._provider.quote(self.plan() if plan is None else plan)

    def up(
        self,
        *,
        wait: bool = True,
        removing: Iterable[Node] = (),
        any_owner: bool = False,
        on_progress: OnProgress = None,
    ) -> Plan:
        """Make the cluster match its spec, and roll back if a step fails.

        Args:
            wait: Whether to wait for SSH, and then copy the `files` and run the `setup`. These
                steps always happen if a stopped node is started.
            removing: The nodes that may be removed to shrink the cluster, such as `plan().remove`.
            any_owner: Whether to allow the change even if a colleague owns the cluster.
            on_progress: A function that receives each line of progress.

        Returns:
            The plan that was carried out.

        Raises:
            InputError: The spec cannot be applied.
            RefusedError: A colleague owns the cluster, or shrinking would remove a node that is not
                in `removing`.
            HiveError: A node could not be launched, reached or set up.
        """
        with self._lock_for_change(any_owner, on_progress):
            before = self.nodes
            plan = self.plan()
            _refuse_removal(self.name, _without(plan.remove, removing))
            updated = self._grow(plan, wait=wait)
            if plan.remove:
                self._provider.remove(plan.remove)
            after = self._provider.nodes()
            self._cache.save(after)
            # Announce every node, so that a plugin which missed an earlier `up` catches up.
            core.announce_nodes(added=after, removed=_without([*before, *plan.remove], after))
            return dataclasses.replace(plan, update=tuple(n for n in after if n.id in updated))

    def stop_warnings(self) -> list[str]:
        """Check that the nodes can be stopped, and say what stopping would lose.

        Returns:
            A sentence for each kind of loss, such as instance storage.

        Raises:
            RefusedError: The nodes cannot be stopped, as is the case for spot instances.
        """
        return self._provider.check_stop(self._provider.nodes())

    def stop(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Stop the nodes, and keep their disks.

        Args:
            any_owner: Whether to allow the change even if a colleague owns the cluster.
            on_progress: A function that receives each line of progress.

        Returns:
            The nodes that were not stopped already.

        Raises:
            RefusedError: A colleague owns the cluster, or the nodes cannot be stopped.
            HiveError: The cluster has no nodes, or the provider failed.
        """
        with self._lock_for_change(any_owner, on_progress):
            if nodes := [node for node in self._existing_nodes() if node.state != STOPPED]:
                self._provider.check_stop(nodes)
                self._provider.stop(nodes)
            self._refresh()
            return nodes

    def start(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Start the stopped nodes, and give them a new `max_lifetime`.

        Args:
            any_owner: Whether to allow the change even if a colleague owns the cluster.
            on_progress: A function that receives each line of progress.

        Returns:
            The nodes that were started.

        Raises:
            RefusedError: A colleague owns the cluster, or the provider has no capacity.
            HiveError: The cluster has no nodes, or a node did not come up.
        """
        with self._lock_for_change(any_owner, on_progress), ExitStack() as undo:
            self._cache.check_name_is_free()
            undo.callback(self._refresh)
            nodes = self._existing_nodes()
            if stopped := list(filter(is_off, nodes)):
                self._provider.start(stopped, undo)
            # A `start` that was killed leaves nodes that run past their deadline.
            if stopped or any(map(_is_overdue, nodes)):
                self._make_ready(self._existing_nodes())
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
        """Move the deadline at which the cluster stops itself.

        Args:
            by: The time to add to the current deadline, such as "2h".
            lifetime: The time from now to the new deadline, or "none" for no deadline.
            any_owner: Whether to allow the change even if a colleague owns the cluster.

        Returns:
            The new deadline, or None if there is none.

        Raises:
            InputError: Both or neither of `by` and `lifetime` are given, or the cluster has no
                deadline to move.
            RefusedError: A colleague owns the cluster.
            HiveError: The cluster is not running, or a node's timer could not be set.
        """
        if (by is None) == (lifetime is None):
            raise InputError("Give either how much to extend by, or the lifetime from now.")
        span = parse_limit(lifetime) if by is None else core.parse_duration(by)
        with self._lock_for_change(any_owner, None):
            self._cache.check_name_is_free()
            nodes = [node for node in self._existing_nodes() if node.state == RUNNING]
            deadline = _deadline(self.name, nodes, span, from_now=by is None)
            try:
                self._provider.extend(_with_overrides(nodes), deadline)
            finally:  # Some of the nodes may have a new deadline even after a failure.
                after = self._refresh()
                core.announce_nodes(added=[node for node in after if node.state == RUNNING])
            return deadline

    def down(self, *, any_owner: bool = False, on_progress: OnProgress = None) -> list[Node]:
        """Remove the cluster, with all its files and processes.

        Args:
            any_owner: Whether to allow the change even if a colleague owns the cluster.
            on_progress: A function that receives each line of progress.

        Returns:
            The nodes that the cluster had.

        Raises:
            RefusedError: A colleague owns the cluster.
            HiveError: Some of its resources could not be removed.
        """
        with self._lock_for_change(any_owner, on_progress):
            nodes, conflicting_entry = self._fetch_nodes(), self._cache.conflicting_entry
            if not nodes and conflicting_entry and conflicting_entry.provider != self.spec.provider:
                self._cache.check_name_is_free()
            return self._destroy(nodes)

    def shell(self) -> Shell:
        """Create a shell for running commands and copying files on the nodes.

        Returns:
            A shell whose targets are all the nodes, in rank order.

        Raises:
            HiveError: The cluster is not up.
        """
        nodes = self.nodes or self.refresh()
        if not nodes:
            raise HiveError(f"{self.name} is not up.", remedy="Call up(), or use a `with` block.")
        return Shell(Target(node) for node in _with_overrides(nodes))

    def __enter__(self) -> Self:
        self._created.clear()
        self.up()
        return self

    def __exit__(self, *_: object) -> None:
        with cluster_lock(self.name):
            nodes = self._fetch_nodes()
            launched = [node for node in nodes if node.id in self._created]
            if launched and launched == nodes:
                self._destroy(nodes)
            elif launched:
                self._shrink(to=_without(nodes, launched), removed=launched)

    @contextmanager
    def _lock_for_change(self, any_owner: bool, on_progress: OnProgress) -> Iterator[None]:
        with cluster_lock(self.name):
            if not any_owner:
                self.status().check_owner(self.name)
            self._provider.report = on_progress or (lambda _: None)
            yield

    def _grow(self, plan: Plan, *, wait: bool) -> set[str]:
        """Start, launch and set up nodes, and return the ids of older nodes whose files changed."""
        updated = []
        with ExitStack() as undo:
            self._cache_before_launch(undo)
            if plan.start:
                self._provider.start(plan.start, undo)
            launched = self._provider.launch(plan.launch, undo) if plan.launch else []
            self._provider.settle(undo)
            nodes = _without(self._provider.nodes(), plan.remove)
            if len(nodes) < self.spec.nodes:
                raise HiveError(f"{self.name} lost a node while it came up.", remedy="Try again.")
            self._cache.save([*nodes, *plan.remove])
            # A restarted node must be given its new deadline, so it is waited for in any case.
            if wait or plan.start:
                ready = self._make_ready(nodes)
                updated = node_setup.provision(self.spec, ready, self._provider.report)
            self._created.update(node.id for node in launched)
            undo.pop_all()
        return {node.id for node in _without(updated, launched)}

    def _make_ready(self, nodes: Sequence[Node]) -> list[Node]:
        """Wait for SSH, prepare the nodes, and return them with their final host keys."""
        nodes = _with_overrides(nodes)
        core.block(wait_for_ssh(nodes, self._provider.boot_timeout, self._provider.report))
        ready = self._provider.replace_host_keys(nodes)
        if ready != nodes:
            self._refresh()  # A node that is a jump host is looked up in the inventory.
        self._provider.prepare(ready)
        return ready

    def _cache_before_launch(self, undo: ExitStack) -> None:
        """Cache the spec first, so that `down` finds the cluster even if this process is killed."""
        if entry := self._cache.entry:
            undo.callback(cache.write, entry.spec, entry.nodes)
        else:
            undo.callback(self._uncache_if_empty)
            self._cache.save([])

    def _uncache_if_empty(self) -> None:
        # If the provider cannot be reached, keep the entry and let the original error surface.
        with suppress(HiveError):
            if nodes := self._provider.nodes():
                self._cache.save(nodes)
            else:
                self._cache.delete()

    def _destroy(self, nodes: list[Node]) -> list[Node]:
        self._provider.destroy()
        self._cache.delete()
        core.announce_nodes(removed=nodes)
        return nodes

    def _shrink(self, *, to: list[Node], removed: list[Node]) -> None:
        self._provider.remove([node for node in removed if node.state != LOST])
        self._cache.save(to, nodes=len(to))
        core.announce_nodes(removed=removed)

    def _existing_nodes(self) -> list[Node]:
        if not (nodes := [node for node in self._refresh() if node.state != LOST]):
            raise HiveError(f"{self.name} has no nodes.", remedy="Run `hive cluster up`.")
        return nodes

    def _refresh(self) -> list[Node]:
        nodes = self._fetch_nodes()
        if nodes != self.nodes:
            self._cache.save_nodes(nodes)
        return nodes

    def _fetch_nodes(self) -> list[Node]:
        """Return the provider's nodes, plus the cached ones that have vanished, marked as lost."""
        current = self._provider.nodes()
        lost = [dataclasses.replace(node, state=LOST) for node in self.nodes]
        by_rank = {node.rank or 0: node for node in [*lost, *current]}
        return [by_rank[rank] for rank in sorted(by_rank)]


def list_clusters(*, region: str | None = None) -> list[Cluster]:
    """List the clusters that are in this machine's cache or that a provider finds.

    Args:
        region: The region to search, or "all". By default each provider searches its own default
            region.

    Returns:
        The clusters, sorted by name. A provider that fails is skipped with a warning.
    """
    return [Cluster(spec) for spec in discovery.known_specs(region=region)]


def _refuse_removal(name: str, nodes: list[Node]) -> None:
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


def _with_overrides(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes with the config's overrides applied, such as a jump host."""
    inventory = core.load_inventory()
    return [inventory.by_id(node.id) or node for node in nodes]


def _without(nodes: Iterable[Node], others: Iterable[Node]) -> list[Node]:
    ids = {node.id for node in others}
    return list({node.id: node for node in nodes if node.id not in ids}.values())
