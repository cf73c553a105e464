"""The catalog of the nodes and GPUs that a calendar has seen."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.rules import Hardware

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, eq=False)
class Catalog:
    """All the nodes and GPUs that a calendar has seen, including retired ones.

    Transactions share one catalog until it changes, so it caches what it computes.
    """

    nodes: Mapping[str, str]
    """The name of each node, by id."""
    gpus: Mapping[str, Gpu]
    retired_nodes: frozenset[str] = frozenset()
    retired_gpus: frozenset[str] = frozenset()
    pending_remaps: frozenset[tuple[str, str]] = frozenset()
    """The old and new ids of GPUs whose bookings have yet to move.

    The two GPUs of a pair count as relatives.
    """
    _touched: dict[Hardware, frozenset[str]] = field(default_factory=dict)

    @cached_property
    def present(self) -> list[Gpu]:
        """The GPUs that were on their nodes at the last reading, sorted by node and number."""
        gpus = (gpu for gpu in self.gpus.values() if gpu.id not in self.retired_gpus)
        return sorted(gpus, key=lambda gpu: (gpu.node, gpu.position))

    def gpu_on(self, gpu_id: str, node_id: str) -> Gpu:
        """Return a GPU as it was on the given node.

        A card can move to another node, and its history does not move with it.
        """
        gpu = self.gpus[gpu_id]
        if gpu.node_id == node_id:
            return gpu
        return replace(gpu, node_id=node_id, node=self.nodes[node_id])

    def with_relatives(self, ids: Iterable[str]) -> set[str]:
        """Return the ids that holding these GPUs blocks: their own, their slices and parents."""
        held = set(ids)
        return held.union(*(self._relatives[gpu_id] for gpu_id in self._relatives.keys() & held))

    def touched_by(self, hardware: Hardware) -> frozenset[str]:
        """Return the ids of the GPUs that `hardware` includes, and of their relatives."""
        if hardware not in self._touched:
            ids = (gpu.id for gpu in self.gpus.values() if hardware.includes(gpu))
            self._touched[hardware] = frozenset(self.with_relatives(ids))
        return self._touched[hardware]

    def shared_with_relatives(self, by_gpu: Mapping[str, list[T]]) -> dict[str, list[T]]:
        """Return each GPU's own items, followed by those of its parent or its slices."""
        return dict(by_gpu) | {
            gpu_id: [item for member in (gpu_id, *relatives) for item in by_gpu.get(member, ())]
            for gpu_id, relatives in self._relatives.items()
        }

    @cached_property
    def _relatives(self) -> dict[str, list[str]]:
        relatives = defaultdict(list)
        for gpu in self.gpus.values():
            if gpu.parent:
                relatives[gpu.id].append(gpu.parent)
                relatives[gpu.parent].append(gpu.id)
        for old_id, new_id in self.pending_remaps:
            relatives[old_id].append(new_id)
            relatives[new_id].append(old_id)
        return dict(relatives)
