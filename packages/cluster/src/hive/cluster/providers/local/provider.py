"""The `local` provider. A sandbox's folder is the truth about it."""

import logging
import os
import secrets
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel, Field

from hive.cluster import stored
from hive.cluster.plan import RUNNING, STOPPED
from hive.cluster.providers.interface import Provider
from hive.cluster.providers.local import node_tools, processes
from hive.cluster.providers.local.node_environment import NodeFolder, login_name
from hive.cluster.spec import NAME, Spec
from hive.cluster.ssh_keys import write_key_pair
from hive.core import HiveError, InputError, Node, state_dir

MAX_NODES = 64
MAX_GPUS = 16
VERSION = 1

log = logging.getLogger("hive")


class LocalSpec(Spec):
    nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    simulated_gpus: int = Field(default=0, ge=0, le=MAX_GPUS)


class Record(BaseModel):
    """A node's `node.json`."""

    id: str
    port: int = Field(default=0, ge=0, lt=2**16)
    host_key: str
    gpus: list[str]


class LocalProvider(Provider[LocalSpec]):
    spec_model = LocalSpec
    boot_timeout = timedelta(seconds=10)
    shutdown = shlex.join([sys.executable, "-P", "-m", f"{__package__}.shutdown"])

    def __init__(self, spec: LocalSpec) -> None:
        super().__init__(spec)
        self._path = _sandboxes() / spec.name

    @classmethod
    def discover(cls, region: str | None = None) -> Iterator[LocalSpec]:
        for path in _sandboxes().glob("*/"):
            if NAME.fullmatch(path.name):
                try:
                    yield _spec_found_at(path)
                except HiveError as error:
                    log.warning("%s", error)

    def check(self) -> None:
        if os.pathsep in str(self._path):
            raise InputError(
                f"A sandbox cannot live in {self._path}, since PATH cannot hold a ':'.",
                remedy="Set HIVE_HOME to another folder.",
            )
        for record in _records(self._path).values():
            if len(record.gpus) != self.spec.simulated_gpus:
                raise InputError(
                    f"{self.spec.name} is up with simulated_gpus: {len(record.gpus)}, "
                    f"which cannot change to {self.spec.simulated_gpus}.",
                    remedy=f"Run `hive cluster down {self.spec.name}` first.",
                )

    def nodes(self) -> list[Node]:
        return [self._node(folder, record) for folder, record in _records(self._path).items()]

    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        folders = [NodeFolder(self._path / str(rank)) for rank in ranks]
        if not self._path.exists():
            undo.callback(self.destroy)
            self._path.mkdir(mode=0o700, parents=True)
        # A folder that has lost its record may still have a server, and its home is kept.
        processes.stop_servers(folders)
        undo.callback(_remove, [folder for folder in folders if not folder.path.exists()])
        _serve({folder: self._new_record(folder) for folder in folders}, undo)
        return [node for node in self.nodes() if node.rank in ranks]

    def start(self, nodes: Sequence[Node], undo: ExitStack) -> None:
        records = _records(self._path)
        _serve({folder: records[folder] for folder in self._folders_of(nodes)}, undo)

    def settle(self, undo: ExitStack) -> None:
        nodes = self.nodes()
        node_tools.install_ssh_clients(nodes, self._folders_of(nodes))

    def prepare(self, nodes: Sequence[Node]) -> None:
        self.settle(ExitStack())

    def stop(self, nodes: Sequence[Node]) -> None:
        processes.end_everything(self._folders_of(nodes))

    def remove(self, nodes: Sequence[Node]) -> None:
        _remove(self._folders_of(nodes))

    def destroy(self) -> None:
        # Every rank, since a node's processes outlive a folder that was removed by hand.
        _remove([NodeFolder(self._path / str(rank)) for rank in range(MAX_NODES)])
        _remove_tree(self._path)

    def _folders_of(self, nodes: Sequence[Node]) -> list[NodeFolder]:
        return [NodeFolder(self._path / str(node.rank)) for node in nodes]

    def _new_record(self, folder: NodeFolder) -> Record:
        return Record(
            id=f"local-{secrets.token_hex(8)}",
            host_key=write_key_pair(folder.host_key),
            gpus=node_tools.new_uuids(self.spec.simulated_gpus),
        )

    def _node(self, folder: NodeFolder, record: Record) -> Node:
        return Node(
            name=folder.name,
            id=record.id,
            address=processes.ADDRESS,
            peer_address=processes.ADDRESS,
            port=record.port,
            user=login_name(),
            key=str(folder.login_key),
            host_key=record.host_key,
            cluster=self.spec.name,
            rank=folder.rank,
            state=RUNNING if processes.is_serving(folder) else STOPPED,
            hourly_price=0.0,
        )


def _sandboxes() -> Path:
    return (state_dir() / "sandboxes").resolve()


def _spec_found_at(sandbox: Path) -> LocalSpec:
    records = _records(sandbox)
    return LocalSpec(
        name=sandbox.name,
        provider="local",
        nodes=max((folder.rank + 1 for folder in records), default=1),
        simulated_gpus=max((len(record.gpus) for record in records.values()), default=0),
    )


def _records(sandbox: Path) -> dict[NodeFolder, Record]:
    """The nodes by rank. One whose record is damaged is left out, and so counts as lost."""
    records = {}
    for folder in (NodeFolder(sandbox / str(rank)) for rank in range(MAX_NODES)):
        with suppress(stored.DamagedFileError):
            if record := stored.read(folder.record, VERSION, Record.model_validate):
                records[folder] = record
    return records


def _serve(records: Mapping[NodeFolder, Record], undo: ExitStack) -> None:
    undo.callback(processes.stop_servers, list(records))
    with ExitStack() as opened:
        listeners = {}
        for folder, record in records.items():
            listeners[folder] = opened.enter_context(processes.listen(record.port))
            record.port = listeners[folder].getsockname()[1]
            _furnish(folder, record)
        processes.start_servers(listeners)


def _furnish(folder: NodeFolder, record: Record) -> None:
    """Done at every start, since the stand-in names a Python that may have moved."""
    if not folder.login_key.exists():
        write_key_pair(folder.login_key)
    folder.home.mkdir(exist_ok=True)
    node_tools.install_gpu_tools(folder.bin, record.gpus, node=str(folder.path))
    stored.write(folder.record, VERSION, record.model_dump())


def _remove(folders: Sequence[NodeFolder]) -> None:
    processes.end_everything(folders)
    for folder in folders:
        _remove_tree(folder.path)


def _remove_tree(path: Path) -> None:
    """Also where a program has left read-only folders, as Go's module cache does."""
    if not path.exists():
        return
    for parent, names, _ in os.walk(path):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(path)
