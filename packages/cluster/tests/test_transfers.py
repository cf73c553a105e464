"""put and get, on OpenSSH nodes."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from hive.cluster import Shell
from hive.core import HiveError, InputError, Target, select
from hive_testing.fleet import three_nodes

fleet = pytest.fixture(three_nodes)


def write(root, *names, text="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


@pytest.fixture
def project(tmp_path):
    write(tmp_path, "a.py", "b.py", ".c.py", "src/m.py", "lib/m.py", "[x].txt")
    (tmp_path / "latest").symlink_to("src")


@pytest.mark.parametrize(
    ("sources", "destination", "expected"),
    [
        ("a.py", "new.py", ["new.py"]),
        ("a.py", "new/", ["new/a.py"]),
        ("a.py", "old", ["old/a.py"]),
        ("src", "new", ["new/m.py"]),
        ("src", "old", ["old/m.py"]),
        ("src/", "new/", ["new/src/m.py"]),
        ("src", "~", ["src/m.py"]),
        ("src", ".", ["src/m.py"]),
        ("src/.", "new/", ["new/m.py"]),
        (["a.py", Path("src/m.py"), "latest"], "new", ["new/a.py", "new/latest/m.py", "new/m.py"]),
        ("*.py", "new", ["new/a.py", "new/b.py"]),
        ("a.p?", "new", ["new/a.py"]),
        ("[sl]??/m.py", "~/new", ["new/lib/m.py", "new/src/m.py"]),
        ("[x].txt", "new/", ["new/[x].txt"]),
    ],
)
def test_put_lands_in_the_same_place_every_time(project, sources, destination, expected):
    (Path.home() / "old").mkdir()
    shell = Shell(select("local"))
    (first,), (second,) = (shell.put(sources, destination) for _ in range(2))
    assert files(Path.home()) == expected
    assert (first.files, second.files, second.skipped) == (len(expected), 0, len(expected))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["a.py", "none"], "none: it does not exist"),
        ("*.rs", "nothing matches"),
        (["src/m.py", "lib/m.py"], "same name"),
        ([], "nothing to copy"),
        ("", "empty"),
        ("/dev/null", "neither a file nor a folder"),
    ],
)
def test_put_refuses_wrong_sources_before_it_copies_any(project, sources, message):
    with pytest.raises(InputError, match=message):
        Shell(select("local")).put(sources, "new/")
    assert files(Path.home()) == []


def test_nodes_that_share_a_home_are_sent_the_files_once(fleet, project):
    shared, _, own = fleet.servers
    nodes = [*(shared.node(f"nfs{number}") for number in range(4)), own.node("own")]
    done = Shell(map(Target, nodes)).put(["src", "a.py"], "project/")
    assert [transfer.node for transfer in done] == nodes
    assert sorted(transfer.files for transfer in done) == [0, 0, 0, 2, 2]
    assert files(shared.home) == files(own.home) == ["project/a.py", "project/src/m.py"]


def test_a_dead_node_fails_a_put_once_the_others_have_the_files(fleet, project):
    fleet.add_dead_node()
    with pytest.raises(HiveError, match="Cannot reach dead"):
        fleet.shell().put("a.py", ".")
    assert [files(home) for home in fleet.homes] == [["a.py"]] * 3


def test_get_numbers_the_nodes_and_can_be_repeated(fleet, tmp_path):
    for number, home in enumerate(fleet.homes):
        write(home, "job.log", "runs/a/m.json", "runs/b/m.json", text=str(number))
    shell = fleet.shell()
    shell.get(["job.log", "runs/*/m.json"], "out")
    assert files(tmp_path / "out/2") == ["a/m.json", "b/m.json", "ip.txt", "job.log"]
    assert [(tmp_path / f"out/{n}/job.log").read_text() for n in range(3)] == ["0", "1", "2"]
    assert (tmp_path / "out/0/ip.txt").read_text() == "127.0.0.1"
    write(fleet.homes[1], "job.log", text="more")
    again = shell.get(["job.log", "runs/*/m.json"], "out")
    assert [(transfer.files, transfer.skipped) for transfer in again] == [(0, 3), (1, 2), (0, 3)]


def test_a_clusters_nodes_keep_their_ranks_as_numbers(fleet, tmp_path):
    write(fleet.homes[0], "log")
    Shell([Target(fleet.servers[0].node("c-5", cluster="c", rank=5))]).get("log", "out")
    assert files(tmp_path / "out") == ["5/ip.txt", "5/log"]


def test_get_does_not_overwrite_what_came_from_another_node(fleet, tmp_path):
    with fleet.config.open("a") as config:
        config.write('[nodes.other]\naddress = "127.0.0.9"\n')
    write(tmp_path, "out/0/ip.txt", text="127.0.0.9")
    with pytest.raises(InputError, match="files of other, not of gpu2"):
        fleet.shell("gpu2").get("log", "out")


def test_a_download_folder_stays_with_its_node_when_addresses_and_ids_change(fleet, tmp_path):
    write(fleet.homes[0], "log", text="first")
    write(fleet.homes[1], "log", text="second")
    node_a = fleet.servers[0].node("a-0", cluster="a", rank=0)
    node_b = fleet.servers[1].node("b-0", cluster="b", rank=0)
    Shell([Target(node_a)]).get("log", "out")

    with pytest.raises(InputError, match="files of a-0, not of b-0"):
        Shell([Target(node_b)]).get("log", "out")
    assert (tmp_path / "out/0/log").read_text() == "first"

    replaced = fleet.servers[1].node("a-0", cluster="a", rank=0, id="new")
    Shell([Target(dataclasses.replace(replaced, address="localhost"))]).get("log", "out")
    assert (tmp_path / "out/0/log").read_text() == "second"
    assert files(tmp_path / "out") == ["0/ip.txt", "0/log"]

    shutil.rmtree(tmp_path / "out")
    Shell([Target(node_b)]).get("log", "out")
    assert (tmp_path / "out/0/ip.txt").read_text() == "127.0.0.1"


def test_a_link_named_ip_txt_is_not_written_through(fleet, tmp_path):
    write(tmp_path, "private", text="mine")
    (fleet.homes[0] / "ip.txt").symlink_to(tmp_path / "private")
    for _ in range(2):
        fleet.shell("gpu1").get(".", "out")
    assert (tmp_path / "private").read_text() == "mine"


def test_a_flat_get_is_from_one_node(fleet, tmp_path):
    write(fleet.homes[1], "model.pt")
    fleet.shell("gpu2").get("model.pt", "out", flat=True)
    assert files(tmp_path / "out") == ["model.pt"]
    with pytest.raises(InputError, match="one node"):
        fleet.shell().get("model.pt", "out", flat=True)


def test_the_commands_say_what_was_copied_and_what_failed(hive, fleet, project, tmp_path):
    assert hive("cluster", "put", "src", "code").stdout == "gpu[1-3]: 1 file (1 B) to code\n"
    shutil.rmtree(fleet.homes[1] / "code")
    got = hive.json("cluster", "get", "code", "out", status=1)
    assert [(transfer["node"], transfer["path"], transfer["files"]) for transfer in got] == [
        ("gpu1", "out/0", 1),
        ("gpu2", "out/1", 0),
        ("gpu3", "out/2", 1),
    ]
    assert "code does not exist" in got[1]["error"]
