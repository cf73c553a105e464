"""What a provider does for `Cluster`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import ClassVar, Generic, TypeVar

from hive.cluster.spec import Spec
from hive.core import Node

S = TypeVar("S", bound=Spec)


class Provider(ABC, Generic[S]):
    """The machines of one cluster. A provider raises `HiveError`s, and never prints.

    Before it makes or starts anything, it pushes the way back onto `undo`. That is unwound if any
    later step of `up` fails or is interrupted.
    """

    spec_model: ClassVar[type[Spec]] = Spec
    boot_timeout = timedelta(minutes=10)
    """How long a node may refuse logins after it was launched or started."""

    def __init__(self, spec: S) -> None:
        self.spec = spec

    @classmethod
    def discover(cls) -> Iterable[S]:
        """The clusters that it can find with no help from the cache."""
        return ()

    def check(self) -> None:
        """Raise if the spec cannot be applied to what exists."""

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

    @abstractmethod
    def remove(self, nodes: Sequence[Node]) -> None:
        """Remove some of the nodes for good."""

    @abstractmethod
    def destroy(self) -> None:
        """Remove all that belongs to the cluster, in whatever state. There may be nothing."""
