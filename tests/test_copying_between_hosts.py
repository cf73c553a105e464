"""`cluster get` as an ordinary user, from a node that is a host of its own."""

import pytest

pytestmark = pytest.mark.lab


def test_a_get_survives_unreadable_files_and_a_full_disk(lab):
    lab.list_nodes(lab.laptop, "ann")
    lab.n1.write("ann", "run/model.pt", "good")
    lab.n1.write("ann", "run/locked/key", "")
    lab.n1.sh("ann", "chmod 0 run/locked")
    get = ("cluster", "get", "--on", "n1", "--flat", "run", "out")
    folder = lab.laptop.home("ann") / "out/run"

    def fetched():
        return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}

    lab.hive("ann", *get, "--exclude", "locked")
    assert fetched() == {"model.pt": "good"}

    lab.n1.sh("ann", "chmod 700 run/locked; echo better >run/model.pt")
    lab.laptop.fill_disk()
    assert "No space left" in lab.hive("ann", *get, "--exclude", "locked", status=1).stderr
    assert fetched() == {"model.pt": "good"}

    lab.laptop.free_disk()
    lab.n1.sh("ann", "echo hidden >run/private; chmod 0 run/private")
    assert "private" in lab.hive("ann", *get, status=1).stderr
    assert fetched() == {"model.pt": "better\n"}
