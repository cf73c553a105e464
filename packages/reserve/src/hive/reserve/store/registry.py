"""The nodes and devices that the calendar has seen. Rows are retired and never deleted."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.devices import Gpu
from hive.reserve.store.schema import devices, nodes
from hive.reserve.store.session import Row, Session


class Registry:
    def __init__(self, session: Session) -> None:
        self._session = session

    def catalog(self) -> Catalog:
        return self._session.kept(_read_catalog)

    def register_nodes(self, names: Mapping[str, str]) -> None:
        """`names` has each node's name by its id. A retired node comes back."""
        for node_id, name in names.items():
            self._session.put(nodes, {"id": node_id}, {"name": name, "retired_at": None})

    def register_gpus(self, gpus: Iterable[Gpu]) -> None:
        """A slice must come after its parent."""
        for gpu in gpus:
            self._session.put(devices, {"id": gpu.id}, _columns_of(gpu))

    def retire_gpus(self, ids: Iterable[str]) -> None:
        for gpu_id in ids:
            self._retire(devices, devices.c.id == gpu_id)

    def retire_nodes(self, ids: Iterable[str]) -> None:
        for node_id in ids:
            self._retire(nodes, nodes.c.id == node_id)
            self._retire(devices, devices.c.node_id == node_id)

    def _retire(self, table: sa.Table, which: sa.ColumnElement[bool]) -> None:
        update = table.update().where(which, table.c.retired_at.is_(None))
        self._session.revise(update.values(retired_at=self._session.now))


def _read_catalog(connection: sa.Connection) -> Catalog:
    node_rows = connection.execute(nodes.select()).all()
    device_rows = connection.execute(devices.select()).all()
    names = {row.id: row.name for row in node_rows}
    return Catalog(
        nodes=names,
        gpus={row.id: _gpu_from(row, names) for row in device_rows},
        retired_nodes=frozenset(row.id for row in node_rows if row.retired_at),
        retired_gpus=frozenset(row.id for row in device_rows if row.retired_at),
    )


def _gpu_from(row: Row, names: Mapping[str, str]) -> Gpu:
    return Gpu(
        id=row.id,
        node_id=row.node_id,
        node=names[row.node_id],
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
        "retired_at": None,
    }
