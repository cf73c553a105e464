"""`up` brings a spec's `files` up to date, and keeps what was edited on a node."""

import hashlib
import os
from datetime import timedelta
from pathlib import Path

import pytest

from hive.cluster import file_sync
from hive.core import HiveError, state_dir

pytestmark = pytest.mark.integration

ODD = "-a b\\c\nd \udce9'$x"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def home(rank=0):
    return state_dir() / "sandboxes/lab" / str(rank) / "home"


def record():
    [path] = (home() / ".local/state/hive/setup").glob("*.files.json")
    return path


def texts(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_changed_files_are_copied_and_a_nodes_own_edits_are_kept_and_named(lab, caplog):
    for name in ("plain", ODD, "both", "there", "gone"):
        write(f"code/{name}", "1")
    cluster = lab(nodes=2, files={"~/code": "code"}, setup="echo ran >>log")
    assert cluster.up().update == ()
    for name in ("both", "there", "sub/new"):
        write(home(1) / "code" / name, "own")
    before = Path("code/plain").stat()
    for name in ("plain", ODD, "both", "sub/new"):
        write(f"code/{name}", "2")
    os.utime("code/plain", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("code/gone").unlink()

    assert cluster.up().update == tuple(cluster.nodes)

    current = texts(Path("code")) | {"gone": "1"}
    assert texts(home(0) / "code") == current
    assert texts(home(1) / "code") == current | dict.fromkeys(("both", "there", "sub/new"), "own")
    assert (home(0) / "log").read_text() == "ran\n"
    kept, left_behind = caplog.messages
    assert kept.startswith("lab-1: 2 files not updated")
    assert ": ~/code/both, ~/code/sub/new. " in kept
    assert left_behind.startswith("lab-[0-1]: 1 file no longer")

    caplog.clear()
    assert not cluster.up()
    assert caplog.messages == [kept]

    # Once the node has this machine's file, it follows later changes again.
    cluster.shell().put("code/both", "code/both")
    cluster.up()
    write("code/both", "3")
    cluster.up()
    assert (home(1) / "code/both").read_text() == "3"


def test_links_modes_single_files_and_overlapping_destinations_follow_their_sources(lab, caplog):
    for name in ("code/run", "code/config", "prod"):
        write(name, name)
    for folder in ("code/empty", "nothing"):
        Path(folder).mkdir()
    Path("code/link").symlink_to("./run")
    cluster = lab(files={"~/code": "code", "code//config": "prod", "nothing": "nothing"})
    cluster.up()
    Path("code/run").chmod(0o755)
    Path("code/link").unlink()
    Path("code/link").symlink_to("nowhere")
    write("prod", "prod 2")
    write("code/config", "hidden by the later line")

    cluster.up()

    code = home() / "code"
    assert texts(code) == {"run": "code/run", "config": "prod 2"}
    assert (os.access(code / "run", os.X_OK), (code / "link").readlink().name) == (True, "nowhere")
    assert ((code / "empty").is_dir(), (home() / "nothing").is_dir()) == (True, True)
    assert (bool(cluster.up()), caplog.messages) == (False, [])


def test_a_changed_setup_restores_missing_files_and_keeps_edits(lab):
    for name in ("edited", "used up"):
        write(f"code/{name}", "1")
    lab(files={"code": "code"}, setup="rm 'code/used up'").up()
    write(home() / "code/edited", "own")
    assert not lab(files={"code": "code"}, setup="rm 'code/used up'").up()

    lab(files={"code": "code"}, setup="cat code/* >log").up()

    assert (home() / "log").read_text() == "own1"


def test_a_file_that_became_a_folder_is_named_and_holds_up_no_other(lab, caplog):
    for name in ("a", "z"):
        write(f"code/{name}", "1")
    Path("code/b").mkdir()
    cluster = lab(files={"code": "code"})
    cluster.up()
    Path("code/a").unlink()
    Path("code/b").rmdir()
    for name in ("a/deep/er", "b", "z"):
        write(f"code/{name}", "2")

    cluster.up()

    assert texts(home() / "code") == {"a": "1", "z": "2"}
    assert "there: ~/code/a/deep/er, ~/code/b. " in caplog.text


def test_a_new_node_gets_the_files_even_where_its_image_has_others(lab):
    write("profile", "mine")
    cluster = lab(files={"~/.profile": "profile"})
    cluster.up(wait=False)
    write(home() / ".profile", "the image's")

    cluster.up()

    assert (home() / ".profile").read_text() == "mine"


@pytest.mark.parametrize("stored", [None, '{"version": 1, "fil'])
def test_without_a_usable_record_a_file_that_differs_is_kept(lab, caplog, stored):
    for name in ("same", "differs"):
        write(f"code/{name}", "1")
    cluster = lab(files={"code": "code"})
    cluster.up()
    record().write_text(stored) if stored else record().unlink()
    write("code/differs", "2")
    cluster.up()
    assert "there: ~/code/differs. " in caplog.text

    write("code/same", "2")
    cluster.up()
    assert texts(home() / "code") == {"same": "2", "differs": "1"}

    record().write_text('{"version": 2}')
    with pytest.raises(HiveError, match="newer version of hive"):
        cluster.up()


def test_an_unchanged_source_is_not_read_again(lab, monkeypatch):
    write("data", "large")
    monkeypatch.setattr(file_sync, "_SETTLED_AFTER", timedelta())
    cluster = lab(files={"data": "data"})
    cluster.up()
    monkeypatch.delattr(hashlib, "file_digest")

    assert not cluster.up()


@pytest.mark.slow
def test_the_command_says_that_it_updated_files(hive, spec_file):
    write("train.py", "1")
    spec_file(files="{train.py: train.py}")
    hive("cluster", "up")
    write("train.py", "2")

    assert "copy any `files` that have changed" in hive("cluster", "up", "--dry-run").stdout
    assert "left for an `up` without" in hive("cluster", "up", "--no-wait").stderr
    assert hive("cluster", "up").stdout == "lab is up: updated the files of lab-0.\n"
