"""Runs on other nodes, over OpenSSH."""

import socket
import sys
from pathlib import Path

import pytest

from hive.core import Connections, block
from hive.reserve.execution import folders
from hive.reserve.execution.snapshots import list_snapshot
from hive_testing.processes import eventually, free_port

# These servers share this machine's disk, so one that should not is made to overlook the folder.
BLIND_LS = '#!/bin/sh\ncase "$*" in */.hive-*) exit 2 ;; esac\nexec /bin/ls "$@"\n'


@pytest.fixture
def add_node(openssh, hive_home, two_t4s, nvidia_smi, tmp_path):
    (tmp_path / ".gitignore").write_text("*.secret\n")
    (tmp_path / "key.secret").write_text("")
    (tmp_path / "train.sh").write_text("echo trained")
    servers = []

    def add(*, shares):
        server = openssh()
        own_uuids = nvidia_smi.read_text().replace("GPU-00000000", f"GPU-0000000{len(servers) + 1}")
        for name, text in {"nvidia-smi": own_uuids, "ls": None if shares else BLIND_LS}.items():
            if text:
                (server.bin / name).write_text(text)
                (server.bin / name).chmod(0o755)
        with (hive_home / "hive.toml").open("a") as config:
            config.write(server.config(f"box{len(servers)}"))
        servers.append(server)
        return server

    return add


def run(hive, line, *flags, **options):
    return hive("reserve", "run", 1, "--for", "1h", *flags, "--", line, **options)


def test_a_node_that_shares_my_folder_runs_in_it(hive, add_node, tmp_path):
    server = add_node(shares=True)
    before = set(tmp_path.iterdir())
    assert run(hive, "pwd").stdout == f"{tmp_path}\n"
    assert set(tmp_path.iterdir()) == before
    assert not (server.home / folders.SNAPSHOTS_FOLDER).exists()


@pytest.mark.slow
def test_a_node_without_my_folder_gets_a_snapshot_which_stays_only_if_it_holds_results(
    hive, add_node
):
    copies = add_node(shares=False).home / folders.SNAPSHOTS_FOLDER
    assert run(hive, "ls -A; sh train.sh").stdout.split() == [".gitignore", "train.sh", "trained"]
    assert not list(copies.iterdir())
    done = run(hive, "echo 0.1 >loss; exit 3", status=3)
    (result,) = copies.glob("*/loss")
    assert f"kept in ~/{folders.SNAPSHOTS_FOLDER}/{result.parent.name}" in done.stderr


@pytest.mark.slow
def test_too_large_a_folder_is_refused_unless_another_is_named(
    hive, add_node, tmp_path, monkeypatch
):
    server = add_node(shares=False)
    (tmp_path / "data").write_bytes(bytes(2 * 1024**2))
    monkeypatch.setenv("HIVE_RESERVE__SNAPSHOT_LIMIT", "1M")
    assert "Add 'data' to .gitignore" in run(hive, "true", status=2).stderr
    assert hive.json("reserve", "list") == []
    assert run(hive, "pwd", "--cwd", "/usr").stdout == "/usr\n"
    assert run(hive, "pwd", cwd=Path.home()).stdout == f"{server.home}\n"


@pytest.mark.slow
def test_too_large_a_folder_is_refused_before_a_wait(hive, add_node, tmp_path, monkeypatch):
    add_node(shares=False)
    (tmp_path / "data").write_bytes(bytes(2 * 1024**2))
    monkeypatch.setenv("HIVE_RESERVE__SNAPSHOT_LIMIT", "1M")
    hive("reserve", 2, "--for", "1h")
    run(hive, "true", "--wait", status=2)
    assert [booking["id"] for booking in hive.json("reserve", "list")] == [1]


@pytest.mark.slow
def test_on_several_nodes_every_rank_gets_its_gpus_its_peers_and_the_files(hive, add_node):
    add_node(shares=True)
    add_node(shares=False)
    done = run(hive, "echo $RANK/$WORLD_SIZE $CUDA_VISIBLE_DEVICES $(ls)", "--nodes", 2)
    assert sorted(done.stdout.splitlines()) == ["box0: 0/2 0 train.sh", "box1: 1/2 0 train.sh"]


def test_nodes_that_share_a_home_folder_share_one_copy(add_node, tmp_path):
    server = add_node(shares=False)

    async def upload_and_remove():
        async with Connections() as pool:
            both = [await pool.to(server.node(name)) for name in ("one", "two")]
            copy = await folders.upload(both, list_snapshot(tmp_path, limit_mib=1))
            assert (server.home / copy.folder / "train.sh").read_text() == "echo trained"
            return await folders.remove_if_unchanged(both, copy)

    assert block(upload_and_remove())
    assert not list((server.home / folders.SNAPSHOTS_FOLDER).iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("same_port", [False, True])
def test_a_shell_on_a_node_has_its_port_forwarded(hive, add_node, monkeypatch, same_port):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1s")
    add_node(shares=True)
    far = free_port()
    near = far if same_port else free_port()

    def page():
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", near)) == 0:
                client.sendall(b"GET /train.sh HTTP/1.0\r\n\r\n")
                return client.makefile("rb").read()
        return None

    with hive.in_terminal("reserve", "shell", 1, "--for", "1h", "-L", f"{near}:{far}") as terminal:
        terminal.type(f"{sys.executable} -m http.server -b 127.0.0.1 {far}\n")
        terminal.expect("Serving HTTP")
        assert eventually(page).endswith(b"echo trained")
        hive("reserve", "release", 1)
        terminal.expect("ended early")
        assert terminal.wait() != 0
