"""The `local` provider. A sandbox's folder is the source of truth about it."""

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

from hive.cluster.plan import RUNNING, STOPPED
from hive.cluster.providers.interface import Provider
from hive.cluster.providers.local import node_tools, processes
from hive.cluster.providers.local.node_environment import NodeFolder, login_name
from hive.cluster.spec import NAME, Spec
from hive.cluster.ssh_keys import write_key_pair
from hive.core import (
    DamagedDataError,
    HiveError,
    InputError,
    Node,
    read_versioned_json,
    state_dir,
    write_versioned_json,
)

MAX_NODES = 64
MAX_GPUS = 16
VERSION = 1

log = logging.getLogger("hive")


class LocalSpec(Spec):
    """The keys of a spec with `provider: local`."""

    nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    simulated_gpus: int = Field(default=0, ge=0, le=MAX_GPUS)


class NodeRecord(BaseModel):
    """The content of a node's `node.json`."""

    id: str
    port: int = Field(default=0, ge=0, lt=2**16)
    host_key: str
    gpus: list[str]


class LocalProvider(Provider[LocalSpec]):
    """Runs each node of a cluster as an SSH server on this machine."""

    spec_model = LocalSpec
    boot_timeout = timedelta(seconds=10)
    shutdown = shlex.join([sys.executable, "-P", "-m", f"{__package__}.shutdown"])

    def __init__(self, spec: LocalSpec) -> None:
        super().__init__(spec)
        self._path = _sandboxes() / spec.name

    @classmethod
    def discover(cls, region: str | None = None) -> Iterator[LocalSpec]:
        """Yield a spec for each sandbox folder."""
        for path in _sandboxes().glob("*/"):
            if NAME.fullmatch(path.name):
                try:
                    yield _spec_from_folder(path)
                except HiveError as error:
                    log.warning("%s", error)

    def check(self) -> None:
        """Check that the folder can be on a PATH, and that the number of GPUs has not changed."""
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
        """Return a node for each folder that has a valid record."""
        return [self._node(folder, record) for folder, record in _records(self._path).items()]

    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        """Create a folder and start a server for each rank."""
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
        """Start the nodes' servers again, on their old ports if those are free."""
        records = _records(self._path)
        _serve({folder: records[folder] for folder in self._folders_of(nodes)}, undo)

    def settle(self, undo: ExitStack) -> None:
        """Rewrite the SSH config with which the nodes reach each other."""
        nodes = self.nodes()
        node_tools.install_ssh_clients(nodes, self._folders_of(nodes))

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Let the nodes reach each other. They already share the sandbox's key."""
        self.settle(ExitStack())

    def stop(self, nodes: Sequence[Node]) -> None:
        """End the nodes' servers and processes, and keep their files."""
        processes.stop_nodes(self._folders_of(nodes))

    def remove(self, nodes: Sequence[Node]) -> None:
        """End the nodes' processes, and delete their folders."""
        _remove(self._folders_of(nodes))

    def destroy(self) -> None:
        """End every process of the sandbox, and delete its folder."""
        # Every rank, since a node's processes outlive a folder that was removed by hand.
        _remove([NodeFolder(self._path / str(rank)) for rank in range(MAX_NODES)])
        _remove_tree(self._path)

    def _folders_of(self, nodes: Sequence[Node]) -> list[NodeFolder]:
        return [NodeFolder(self._path / str(node.rank)) for node in nodes]

    def _new_record(self, folder: NodeFolder) -> NodeRecord:
        return NodeRecord(
            id=f"local-{secrets.token_hex(8)}",
            host_key=write_key_pair(folder.host_key),
            gpus=node_tools.new_uuids(self.spec.simulated_gpus),
        )

    def _node(self, folder: NodeFolder, record: NodeRecord) -> Node:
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


def _spec_from_folder(sandbox: Path) -> LocalSpec:
    records = _records(sandbox)
    return LocalSpec(
        name=sandbox.name,
        provider="local",
        nodes=max((folder.rank + 1 for folder in records), default=1),
        simulated_gpus=max((len(record.gpus) for record in records.values()), default=0),
    )


def _records(sandbox: Path) -> dict[NodeFolder, NodeRecord]:
    """Return the records in rank order. A damaged one is left out, so its node counts as lost."""
    records = {}
    for folder in (NodeFolder(sandbox / str(rank)) for rank in range(MAX_NODES)):
        with suppress(DamagedDataError):
            record = read_versioned_json(
                folder.record, VERSION, NodeRecord.model_validate, package="hivectl-cluster"
            )
            if record:
                records[folder] = record
    return records


def _serve(records: Mapping[NodeFolder, NodeRecord], undo: ExitStack) -> None:
    undo.callback(processes.stop_servers, list(records))
    with ExitStack() as opened:
        listeners = {}
        for folder, record in records.items():
            listeners[folder] = opened.enter_context(processes.listen(record.port))
            record.port = listeners[folder].getsockname()[1]
            _write_node_files(folder, record)
        processes.start_servers(listeners)


def _write_node_files(folder: NodeFolder, record: NodeRecord) -> None:
    """Write the node's files at every start, since its tools name a Python that may have moved."""
    if not folder.login_key.exists():
        write_key_pair(folder.login_key)
    folder.home.mkdir(exist_ok=True)
    node_tools.install_gpu_tools(folder.bin, record.gpus, node=str(folder.path))
    write_versioned_json(folder.record, VERSION, record.model_dump(), indent=2, private=True)


def _remove(folders: Sequence[NodeFolder]) -> None:
    processes.stop_nodes(folders)
    for folder in folders:
        _remove_tree(folder.path)


def _remove_tree(path: Path) -> None:
    """Delete a tree, even if it has read-only folders such as those of Go's module cache."""
    if not path.exists():
        return
    for parent, names, _ in os.walk(path):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(path)
