"""GPUs as the calendar knows them, and their status at the latest reading."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hive.core import Target, fold_names

UNKNOWN_USER = "an unknown user"
OWN_LOGIN = "your login"
"""A placeholder for the asking user, so that one reading of a node serves every user."""

Condition = Literal["ready", "split", "broken", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A GPU or a MIG slice.

    `id` and `node_id` are stable. The GPU's number and its node's name can change.

    Attributes:
        id: The key under which the calendar stores it.
        node_id: The id of its node.
        node: The name of its node.
        index: The GPU's index on its node.
        mig_index: For a MIG slice, its index on its GPU.
        parent: For a MIG slice, the id of its GPU.
        uuid: The UUID that its driver reports, if there is one.
        model: The name of its model, if that is known.
        memory_total_mib: Its memory in MiB, if that is known.
        simulated: Whether it is simulated and not real hardware.
    """

    id: str
    node_id: str
    node: str
    index: int
    mig_index: int | None = None
    parent: str | None = None
    """The id of the GPU that a MIG slice belongs to."""
    uuid: str | None = None
    model: str | None = None
    memory_total_mib: int | None = None
    simulated: bool = False

    @property
    def number(self) -> str:
        """The GPU's number on its node: `3`, or `3:1` for a MIG slice."""
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"

    @property
    def name(self) -> str:
        """The GPU's name as a selector: `gpu01/3`, or `gpu01/3:1` for a MIG slice."""
        return f"{self.node}/{self.number}"

    @property
    def has_positional_id(self) -> bool:
        """Whether its id is a position on its node or card, because it has no UUID of its own."""
        return "/" in self.id or "." in self.id

    @property
    def position(self) -> tuple[int, int]:
        """A key that sorts a node's GPUs by number, with slices after their GPU."""
        return self.index, -1 if self.mig_index is None else self.mig_index


@dataclass(frozen=True, kw_only=True)
class GpuStatus:
    """A GPU's condition, users and load at the latest reading. None means unknown."""

    gpu: Gpu
    condition: Condition = "ready"
    """Whether it can be used. `split` means that only its MIG slices can."""
    error: str | None = None
    warning: str | None = None
    """A problem that the vendor's tool reported, although it could read the GPU."""
    users: tuple[str, ...] = ()
    """The users who have processes on it."""
    utilization_pct: int | None = None
    memory_used_mib: int | None = None

    def seen_by(self, user: str) -> "GpuStatus":
        """Return the status with `OWN_LOGIN` replaced by this user's name."""
        if OWN_LOGIN not in self.users:
            return self
        names = (user if name == OWN_LOGIN else name for name in self.users)
        return replace(self, users=tuple(dict.fromkeys(names)))


def matching(gpus: Iterable[Gpu], targets: Sequence[Target]) -> frozenset[str]:
    """Return the ids of the GPUs that the targets select."""
    whole = {target.node.id for target in targets if target.devices is None}
    parts = {(target.node.id, name.lower()) for target in targets for name in target.devices or ()}
    return frozenset(
        gpu.id
        for gpu in gpus
        if gpu.node_id in whole
        or parts & {(gpu.node_id, gpu.number), (gpu.node_id, gpu.id.lower())}
    )


def fold_gpus(gpus: Iterable[Gpu]) -> str:
    """Return a compact selector for these GPUs, such as `gpu01/[0-2],gpu02/3`."""
    numbers: dict[str, list[str]] = {}
    for gpu in sorted(gpus, key=lambda gpu: (gpu.node, gpu.position)):
        numbers.setdefault(gpu.node, []).append(gpu.number)
    return ",".join(f"{node}/{_fold_numbers(on_node)}" for node, on_node in numbers.items())


def _fold_numbers(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    if all(number.isdigit() for number in numbers):
        return fold_names(f"/{number}" for number in numbers).removeprefix("/")
    return f"[{','.join(numbers)}]"
