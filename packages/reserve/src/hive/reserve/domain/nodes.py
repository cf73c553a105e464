"""GPUs as the calendar knows them, and what the latest look at them showed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hive.core import Target, fold_names

UNKNOWN_USER = "an unknown user"
OWN_LOGIN = "your login"
"""Stands for whoever is asking, so that one look at a node serves every user."""

Condition = Literal["ready", "split", "broken", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A GPU or a MIG slice. Its `id` and `node_id` last; its number and its node's name may not."""

    id: str
    node_id: str
    node: str
    index: int
    mig_index: int | None = None
    parent: str | None = None
    """For a MIG slice, the id of its GPU."""
    uuid: str | None = None
    model: str | None = None
    memory_total_mib: int | None = None
    simulated: bool = False

    @property
    def number(self) -> str:
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"

    @property
    def name(self) -> str:
        """As a selector: `gpu01/3`, or `gpu01/3:1` for a MIG slice."""
        return f"{self.node}/{self.number}"

    @property
    def is_known_by_place(self) -> bool:
        """Whether its id is a place on its node or its card, for want of a UUID of its own."""
        return "/" in self.id or "." in self.id

    @property
    def position(self) -> tuple[int, int]:
        """Its place on its node, where slices follow their GPU."""
        return self.index, -1 if self.mig_index is None else self.mig_index


@dataclass(frozen=True, kw_only=True)
class GpuStatus:
    """What is going on on a GPU. None is unknown."""

    gpu: Gpu
    condition: Condition = "ready"
    """`split` is a GPU of which only the MIG slices can be used."""
    error: str | None = None
    warning: str | None = None
    """What the vendor's tool complained of, although it read the GPU."""
    users: tuple[str, ...] = ()
    """Whose processes are on it."""
    utilization_pct: int | None = None
    memory_used_mib: int | None = None

    def seen_by(self, user: str) -> "GpuStatus":
        if OWN_LOGIN not in self.users:
            return self
        names = (user if name == OWN_LOGIN else name for name in self.users)
        return replace(self, users=tuple(dict.fromkeys(names)))


def matching(gpus: Iterable[Gpu], targets: Sequence[Target]) -> frozenset[str]:
    whole = {target.node.id for target in targets if target.devices is None}
    parts = {(target.node.id, name.lower()) for target in targets for name in target.devices or ()}
    return frozenset(
        gpu.id
        for gpu in gpus
        if gpu.node_id in whole
        or parts & {(gpu.node_id, gpu.number), (gpu.node_id, gpu.id.lower())}
    )


def fold_gpus(gpus: Iterable[Gpu]) -> str:
    """A selector for these GPUs: `gpu01/[0-2],gpu02/3`."""
    numbers: dict[str, list[str]] = {}
    for gpu in sorted(gpus, key=lambda gpu: (gpu.node, gpu.position)):
        numbers.setdefault(gpu.node, []).append(gpu.number)
    return ",".join(f"{node}/{_fold_numbers(own)}" for node, own in numbers.items())


def _fold_numbers(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    if all(number.isdigit() for number in numbers):
        return fold_names(f"/{number}" for number in numbers).removeprefix("/")
    return f"[{','.join(numbers)}]"
