"""A snapshot stays for as long as it has, or may yet get, anything of the user's."""

import asyncio
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from hive.core import Connection, Connections, Node, block
from hive.reserve.execution import folders, job_files
from hive.reserve.execution.snapshots import list_snapshot, pack
from hive.reserve.watcher.jobs.supervisor import remove_unchanged
from hive_testing.processes import eventually

pytestmark = pytest.mark.integration

FOLDER = "~/hive-snapshots/project-1"


@pytest.fixture
def snapshot(tmp_path):
    (tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "project/src/train.py").write_text("pass")
    return list_snapshot(tmp_path / "project", limit_mib=1)


@pytest.fixture
def pool():
    pool = Connections()
    yield pool
    block(pool.__aexit__())


@pytest.fixture
def local(pool):
    return block(pool.to(Node(name="local", local=True)))


def unpack(connection, snapshot):
    async def pieces():
        yield pack(snapshot)

    block(job_files.unpack(connection, FOLDER, pieces()))


def test_a_snapshot_whose_upload_fails_leaves_no_draft(local, snapshot):
    snapshots = Path(FOLDER).expanduser().parent

    async def pieces():
        yield pack(snapshot)[:20]
        await asyncio.to_thread(eventually, lambda: list(snapshots.glob("*")))
        raise ConnectionError

    with pytest.raises(ConnectionError):
        block(job_files.unpack(local, FOLDER, pieces()))
    eventually(lambda: not list(snapshots.iterdir()))


@pytest.fixture(params=["job", "run"])
def copy(request, local, snapshot):
    """The folder of a job or of a run, and a function that tidies up after it."""
    if request.param == "job":
        unpack(local, snapshot)
        return Path(FOLDER).expanduser(), lambda: block(remove_unchanged([local], FOLDER))
    made = block(folders.upload([local], snapshot))
    return Path.home() / made.folder, lambda: block(folders.remove_if_unchanged([local], made))


@pytest.mark.parametrize(
    ("name", "stays"),
    [("__pycache__/a.pyc", False), ("__pycache__/features.npy", True), ("__pycache__", True)],
)
def test_only_compiled_code_does_not_count_as_a_result(copy, name, stays):
    folder, prune = copy
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("1")
    prune()
    assert folder.exists() == stays


def test_a_folder_in_which_a_process_still_works_stays(copy):
    folder, prune = copy
    late_writer = ["sh", "-c", "cat >/dev/null; echo 0.93 >accuracy"]
    with subprocess.Popen(late_writer, cwd=folder / "src", stdin=subprocess.PIPE):
        assert not prune()
    assert (folder / "src/accuracy").read_text() == "0.93\n"


@dataclass
class StaleView:
    """A node whose cache of a network file system does not show the new file yet."""

    connection: Connection

    async def run(self, script, **options):
        hiding = 'find() { command find "$@" | grep -azv accuracy; }\n'
        return await self.connection.run(hiding + script, **options)


def test_a_shared_folder_stays_if_any_node_sees_results_in_it(local, snapshot):
    unpack(local, snapshot)
    result, stale = Path(FOLDER).expanduser() / "accuracy", StaleView(local)
    result.write_text("0.93")
    assert block(job_files.is_unchanged(stale, FOLDER))
    assert block(remove_unchanged([stale, local], FOLDER)) == []
    assert result.read_text() == "0.93"


def test_a_node_with_a_disk_of_its_own_loses_its_unchanged_folder(pool, openssh, snapshot):
    servers = openssh(), openssh()
    nodes = [block(pool.to(server.node(f"n{at}"))) for at, server in enumerate(servers)]
    for node in nodes:
        unpack(node, snapshot)
    copies = [server.home / FOLDER.removeprefix("~/") for server in servers]
    (copies[0] / "accuracy").write_text("0.93")
    assert block(remove_unchanged(nodes, FOLDER)) == nodes[1:]
    assert [folder.exists() for folder in copies] == [True, False]
