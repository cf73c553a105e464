"""Downloads and snapshots as an ordinary user, with nodes that are hosts of their own."""

import pytest

from hive_testing import needs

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


def test_a_job_and_a_run_get_a_tracked_file_and_say_what_was_left_out(lab):
    needs.program("git")
    lab.serve()
    for name, text in {".gitignore": "*.json", "config.json": "lr=0.001", "old.json": ""}.items():
        lab.laptop.write("ann", f"tracked/{name}", text)
    lab.laptop.sh("ann", "git init -q && git add --force config.json", cwd="~/tracked")
    request = ("1", "--on", "n1", "--for", "1m", "--", "cat *.json")
    submitted = lab.hive("ann", "reserve", "submit", *request, cwd="~/tracked")
    assert lab.hive("ann", "reserve", "logs", "-f", "1").stdout.strip() == "lr=0.001"
    ran = lab.hive("ann", "reserve", "run", *request, cwd="~/tracked")
    assert ran.stdout.strip() == "lr=0.001"
    assert all("Left out 1 ignored path: old.json." in done.stderr for done in (submitted, ran))
