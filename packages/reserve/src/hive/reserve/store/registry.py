"""The nodes and devices that the calendar has seen. Rows are retired and never deleted."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa

from hive.reserve.domain.devices import Gpu
from hive.reserve.store.schema import devices, nodes

Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"

GPU_COLUMNS = (
    *(devices.c.id, devices.c.parent_id, devices.c.gpu_index, devices.c.mig_index),
    *(devices.c.uuid, devices.c.model, devices.c.memory_total_mib, devices.c.simulated),
    nodes.c.id.label("node_id"),
    nodes.c.name.label("node"),
)


class Registry:
    def __init__(self, connection: sa.Connection, now: datetime) -> None:
        self._connection = connection
        self._now = now

    def gpus(self) -> list[Gpu]:
        """Those that their node had when it was last read."""
        query = sa.select(*GPU_COLUMNS).join_from(devices, nodes)
        rows = self._connection.execute(query.where(devices.c.retired_at.is_(None)))
        return [gpu_from(row) for row in rows]

    def register_nodes(self, names: Mapping[str, str]) -> None:
        """`names` has each node's name by its id. A retired node comes back."""
        query = sa.select(nodes.c.id, nodes.c.name).where(nodes.c.retired_at.is_(None))
        known = {row.id: row.name for row in self._connection.execute(query)}
        for node_id, name in names.items():
            if known.get(node_id) != name:
                self._put(nodes, node_id, {"name": name})

    def register_gpus(self, gpus: Iterable[Gpu]) -> None:
        """A slice must come after its parent."""
        for gpu in gpus:
            self._put(devices, gpu.id, _columns_of(gpu))

    def retire_gpus(self, ids: Iterable[str]) -> None:
        for gpu_id in ids:
            self._retire(devices, devices.c.id == gpu_id)

    def retire_nodes(self, ids: Collection[str]) -> None:
        for node_id in ids:
            self._retire(nodes, nodes.c.id == node_id)
            self._retire(devices, devices.c.node_id == node_id)

    def _put(self, table: sa.Table, key: str, values: Mapping[str, object]) -> None:
        update = table.update().where(table.c.id == key).values(retired_at=None, **values)
        if not self._connection.execute(update).rowcount:
            self._connection.execute(table.insert().values(id=key, **values))

    def _retire(self, table: sa.Table, which: sa.ColumnElement[bool]) -> None:
        update = table.update().where(which, table.c.retired_at.is_(None))
        self._connection.execute(update.values(retired_at=self._now))


def gpu_from(row: Row) -> Gpu:
    return Gpu(
        id=row.id,
        node_id=row.node_id,
        node=row.node,
        index=row.gpu_index,
        mig_index=row.mig_index,
        parent=row.parent_id,
        uuid=row.uuid,
        model=row.model,
        memory_total_mib=row.memory_total_mib,
        simulated=row.simulated,
    )


def _columns_of(gpu: Gpu) -> dict[str, object]:
    return {
        "node_id": gpu.node_id,
        "gpu_index": gpu.index,
        "mig_index": gpu.mig_index,
        "parent_id": gpu.parent,
        "uuid": gpu.uuid,
        "model": gpu.model,
        "memory_total_mib": gpu.memory_total_mib,
        "simulated": gpu.simulated,
    }
