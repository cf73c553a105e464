"""Storage of the nodes and GPUs that the calendar has seen. Rows are retired, never deleted."""

from collections.abc import Iterable, Mapping
from functools import cache

import sqlalchemy as sa
from pydantic import TypeAdapter

from hive.core import Node
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import Gpu
from hive.reserve.store.session import Row, Session
from hive.reserve.store.tables.bookings import devices, nodes, registered

_GPUS = sa.select(
    *devices.c["id", "node_id", "parent_id", "gpu_index", "mig_index"],
    *devices.c["uuid", "model", "memory_total_mib", "simulated"],
)


class NodeRecords:
    """The stored catalog of nodes and GPUs, and the nodes that admins have registered."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._preview: Catalog | None = None

    def catalog(self) -> Catalog:
        """Return the nodes and GPUs that the calendar knows."""
        return self._preview or self._session.cached(_read_catalog)

    def preview(self, catalog: Catalog) -> None:
        """Use this catalog for the rest of a read transaction, without storing it."""
        self._preview = catalog

    def register_nodes(self, names: Mapping[str, str]) -> None:
        """Add or rename nodes, given their names by id. A retired node becomes active again."""
        for node_id, name in names.items():
            self._session.put(nodes, {"id": node_id}, {"name": name, "retired_at": None})

    def registered_nodes(self) -> list[Node]:
        """Return, in order, the nodes that admins have added to a server from other machines."""
        return self._session.cached(_read_registered_nodes)

    def save_registered_nodes(self, all_nodes: Iterable[Node]) -> None:
        """Replace the whole list of registered nodes."""
        rows = [
            {"place": place, "definition": _node_format().dump_json(node).decode()}
            for place, node in enumerate(all_nodes)
        ]
        self._session.execute_and_invalidate(registered.delete())
        if rows:
            self._session.connection.execute(registered.insert(), rows)

    def register_gpus(self, gpus: Iterable[Gpu]) -> None:
        """Add or update GPUs. A MIG slice must come after its parent."""
        for gpu in gpus:
            self._session.put(devices, {"id": gpu.id}, _columns_of(gpu))

    def retire_gpus(self, ids: Iterable[str]) -> None:
        """Mark GPUs as gone. Their rows stay, because past bookings refer to them."""
        for gpu_id in ids:
            self._retire(devices, devices.c.id == gpu_id)

    def retire_nodes(self, ids: Iterable[str]) -> None:
        """Mark nodes and all of their GPUs as gone."""
        for node_id in ids:
            self._retire(nodes, nodes.c.id == node_id)
            self._retire(devices, devices.c.node_id == node_id)

    def _retire(self, table: sa.Table, condition: sa.ColumnElement[bool]) -> None:
        update = table.update().where(condition, table.c.retired_at.is_(None))
        self._session.execute_and_invalidate(update.values(retired_at=self._session.now))


def _read_catalog(connection: sa.Connection) -> Catalog:
    node_rows = connection.execute(nodes.select()).all()
    names = {row.id: row.name for row in node_rows}
    gpus = connection.execute(_GPUS).all()
    retired = connection.scalars(sa.select(devices.c.id).where(devices.c.retired_at.is_not(None)))
    return Catalog(
        nodes=names,
        gpus={row[0]: _gpu_from(row, names) for row in gpus},
        retired_nodes=frozenset(row.id for row in node_rows if row.retired_at),
        retired_gpus=frozenset(retired),
    )


def _read_registered_nodes(connection: sa.Connection) -> list[Node]:
    texts = connection.scalars(sa.select(registered.c.definition).order_by(registered.c.place))
    return [_node_format().validate_json(text) for text in texts]


@cache
def _node_format() -> TypeAdapter[Node]:
    return TypeAdapter(Node)


def _gpu_from(row: Row, names: Mapping[str, str]) -> Gpu:
    gpu_id, node_id, parent, index, mig_index, uuid, model, memory, simulated = row
    return Gpu(
        id=gpu_id,
        node_id=node_id,
        node=names[node_id],
        index=index,
        mig_index=mig_index,
        parent=parent,
        uuid=uuid,
        model=model,
        memory_total_mib=memory,
        simulated=simulated,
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
