"""The interface that a provider implements for `Cluster`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import ClassVar, Generic, TypeVar

from hive.cluster import peer_ssh
from hive.cluster.plan import Plan, Quote, Status
from hive.cluster.spec import Spec
from hive.core import InputError, Node

ALL_REGIONS = "all"

S = TypeVar("S", bound=Spec)


class Provider(ABC, Generic[S]):
    """The base class of providers. An instance manages the machines of one cluster.

    A provider raises `HiveError`s and never prints. Before it creates or starts anything, it pushes
    the reverse step onto `undo`, which is unwound if `up` fails or is interrupted.

    Args:
        spec: The cluster's spec, as an instance of `spec_model`.

    Attributes:
        spec_model: The `Spec` subclass with the provider's own keys.
        boot_timeout: How long a node may refuse logins after it was launched or started.
        shutdown: The command with which a node stops itself, or None if it cannot.
        shutdown_check: A shell line that fails wherever `shutdown` would fail.
        shutdown_warning: A sentence on what `shutdown` may lose.
        spec: The cluster's spec. The provider may replace it with a copy that has its defaults
            filled in.
        report: A function that shows a line of progress to the user.
    """

    spec_model: ClassVar[type[Spec]] = Spec
    boot_timeout = timedelta(minutes=10)
    shutdown: ClassVar[str | None] = None
    shutdown_check: ClassVar[str] = "true"
    shutdown_warning: ClassVar[str | None] = None

    def __init__(self, spec: S) -> None:
        self.spec = spec
        self.report: Callable[[str], None] = lambda _: None

    @classmethod
    def discover(cls, region: str | None = None) -> Iterable[S]:
        """Find this provider's clusters without using the cache.

        Args:
            region: The region to search, "all", or None for the default region.

        Returns:
            A spec for each cluster. By default there are none.
        """
        return ()

    def check(self) -> None:
        """Check that the spec can be applied to the existing nodes.

        Raises:
            InputError: The spec conflicts with what exists.
        """

    def status(self) -> Status:
        """Look up the cluster's owner and its cost so far.

        Returns:
            The status. By default the cluster is the user's own, and its cost is unknown.
        """
        return Status()

    def quote(self, plan: Plan) -> Quote | None:
        """Estimate the cluster's cost once a plan is carried out.

        Args:
            plan: The changes to price.

        Returns:
            The quote, or None if the cluster is free, in which case `up` does not ask first.
        """
        return None

    @abstractmethod
    def nodes(self) -> list[Node]:
        """List the nodes that exist now.

        Returns:
            The nodes, named NAME-RANK, with their `cluster`, `rank` and `state`. A node keeps its
            `id` while it exists, and no later node has the same one.
        """

    @abstractmethod
    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        """Create a node for each rank, and return once `nodes` lists them.

        Args:
            ranks: The ranks that have no node.
            undo: The stack onto which to push the reverse of each step.

        Returns:
            The nodes that this call created.
        """

    @abstractmethod
    def start(self, nodes: Sequence[Node], undo: ExitStack) -> None:
        """Start stopped nodes.

        Args:
            nodes: The nodes to start.
            undo: The stack onto which to push the reverse of each step.
        """

    def settle(self, undo: ExitStack) -> None:
        """Finish whatever a killed `up` left undone. Every `up` calls this after launching.

        Args:
            undo: The stack onto which to push the reverse of each step.
        """

    def replace_host_keys(self, nodes: Sequence[Node]) -> list[Node]:
        """Replace any host key that was meant for the first login only.

        Args:
            nodes: The nodes, which already accept logins.

        Returns:
            The same nodes with their final host keys. By default they are unchanged.
        """
        return list(nodes)

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Prepare the nodes for use. By default this lets them log in to each other.

        Args:
            nodes: All the cluster's nodes, which already accept logins.
        """
        peer_ssh.connect(nodes)

    def check_stop(self, nodes: Sequence[Node]) -> list[str]:
        """Check that the nodes can be stopped.

        Args:
            nodes: The nodes that are about to be stopped.

        Returns:
            A warning for each thing that stopping would lose.

        Raises:
            RefusedError: These nodes cannot be stopped.
        """
        return []

    def stop(self, nodes: Sequence[Node]) -> None:
        """Stop nodes, and keep their disks.

        Args:
            nodes: The nodes to stop.

        Raises:
            InputError: The provider does not support stopping, which is the default.
        """
        raise InputError(f"The provider '{self.spec.provider}' cannot stop nodes.")

    def extend(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        """Set the time at which running nodes stop themselves.

        Args:
            nodes: The running nodes.
            deadline: The new time, or None for never.

        Raises:
            InputError: The provider does not support lifetimes, which is the default.
        """
        raise InputError(f"Nodes of the provider '{self.spec.provider}' have no lifetime.")

    @abstractmethod
    def remove(self, nodes: Sequence[Node]) -> None:
        """Remove some of the nodes permanently.

        Args:
            nodes: The nodes to remove.
        """

    @abstractmethod
    def destroy(self) -> None:
        """Remove everything that belongs to the cluster, in any state. There may be nothing."""
