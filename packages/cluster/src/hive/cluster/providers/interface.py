"""What a provider does for `Cluster`."""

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
    """The machines of one cluster. A provider raises `HiveError`s, and never prints.

    Before it makes or starts anything, it pushes the way back onto `undo`. That is unwound if any
    later step of `up` fails or is interrupted.
    """

    spec_model: ClassVar[type[Spec]] = Spec
    boot_timeout = timedelta(minutes=10)
    """How long a node may refuse logins after it was launched or started."""
    shutdown: ClassVar[str | None] = None
    """A command with which a node stops itself, if it can."""
    shutdown_check: ClassVar[str] = "true"
    """A shell line that fails where `shutdown` would."""
    shutdown_warning: ClassVar[str | None] = None
    """What may be lost that way."""

    def __init__(self, spec: S) -> None:
        self.spec = spec
        self.report: Callable[[str], None] = lambda _: None
        """Tells the user what is going on."""

    @classmethod
    def discover(cls, region: str | None = None) -> Iterable[S]:
        """The clusters that it finds with no help from the cache. `region` may be "all"."""
        return ()

    def check(self) -> None:
        """Raise if the spec cannot be applied to what exists."""

    def status(self) -> Status:
        return Status()

    def quote(self, plan: Plan) -> Quote | None:
        """None means that it is free, and `up` then does not ask."""
        return None

    @abstractmethod
    def nodes(self) -> list[Node]:
        """The nodes that exist now, named NAME-RANK, with their `cluster`, `rank` and `state`.

        A node keeps its `id` while it exists, and no later node has the same.
        """

    @abstractmethod
    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        """Make a node for each rank. Returns those that this call made, once `nodes` lists them."""

    @abstractmethod
    def start(self, nodes: Sequence[Node], undo: ExitStack) -> None:
        """Start nodes whose state is `stopped`."""

    def settle(self, undo: ExitStack) -> None:
        """Finish what a killed `up` may have left undone. Every `up` calls this after launching."""

    def replace_host_keys(self, nodes: Sequence[Node]) -> list[Node]:
        """Replace any host key that was meant for the first login only, and return the nodes."""
        return list(nodes)

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Called once the nodes take logins. By default it lets them log in to each other."""
        peer_ssh.connect(nodes)

    def check_stop(self, nodes: Sequence[Node]) -> list[str]:
        """Raise if these nodes cannot be stopped. Returns warnings of what would be lost."""
        return []

    def stop(self, nodes: Sequence[Node]) -> None:
        raise InputError(f"The provider '{self.spec.provider}' cannot stop nodes.")

    def extend(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        """Make running nodes stop themselves at `deadline`, or never."""
        raise InputError(f"Nodes of the provider '{self.spec.provider}' have no lifetime.")

    @abstractmethod
    def remove(self, nodes: Sequence[Node]) -> None:
        """Remove some of the nodes for good."""

    @abstractmethod
    def destroy(self) -> None:
        """Remove all that belongs to the cluster, in whatever state. There may be nothing."""
