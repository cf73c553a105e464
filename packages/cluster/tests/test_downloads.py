"""`get` replaces only what it fetched itself, and lands each file whole."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from hive.cluster import Shell
from hive.cluster.compat.control import ClusterShell
from hive.core import HiveError, Target, select, state_dir
from hive_testing.processes import eventually

SECOND = 1_700_000_000
LARGE = 100_000


def write(root, files, at=None):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if at:
            os.utime(root / name, (at, at))


def texts(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def get(sources="run/.", destination="out", **options):
    (transfer,) = Shell(select("local")).get(
        sources, destination, **{"flat": True, "check": False} | options
    )
    return transfer


@pytest.fixture
def run():
    """A folder on the node."""
    (Path.home() / "run").mkdir()
    return Path.home() / "run"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script in the place of one of the node's programs, which is `$real` in the script."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def replace(name, body):
        write(tmp_path, {f"bin/{name}": f"#!/bin/sh\nreal={shutil.which(name)}\n{body}\n"})
        (tmp_path / "bin" / name).chmod(0o755)

    return replace


@pytest.fixture(params=["GNU", "other"])
def any_tools(request, program):
    if request.param == "other":
        program("find", "exit 1")


def test_the_command_keeps_and_names_the_users_files_until_told_to_overwrite(
    hive, run, out, tmp_path
):
    write(run, {"notes.md": "node", "ckpt/a.pt": "weights", "new": "1"}, at=SECOND)
    write(tmp_path, {"out/0/run/notes.md": "mine, and newer", "disk/b.pt": "old"})
    (out / "0/run/ckpt").symlink_to(tmp_path / "disk")
    line = ("cluster", "get", "-w", "local", "run", "out")

    done = hive(*line, status=1)

    assert "out/0/run/ckpt, out/0/run/notes.md" in done.stderr
    assert "--overwrite" in done.stderr
    assert done.stdout.endswith(": 1 file (1 B) into out/0, 2 kept\n")
    assert (out / "0/run/notes.md").read_text() == "mine, and newer"
    assert (out / "0/run/ckpt").readlink() == tmp_path / "disk"
    assert hive.json(*line, status=1)[0]["kept"] == ["out/0/run/ckpt", "out/0/run/notes.md"]

    hive(*line, "--overwrite")
    assert texts(out / "0/run") == texts(run)
    assert texts(tmp_path / "disk") == {"b.pt": "old"}


@pytest.mark.usefixtures("any_tools")
def test_a_fetched_file_follows_the_node_until_it_is_edited_here(run, out):
    write(run, {"log": "1", "config": "lr=1", "older": "a"})
    (run / "latest").symlink_to("log")
    get()
    write(out, {"config": "lr=2"}, at=SECOND)
    (out / "log").chmod(0o600)
    write(run, {"log": "1 2", "config": "lr=3"})
    write(run, {"older": "b"}, at=SECOND)
    (run / "latest").unlink()
    (run / "latest").symlink_to("older")

    assert get().kept == ("out/config",)
    assert texts(out) == {"log": "1 2", "config": "lr=2", "older": "b", "latest": "b"}


def test_an_edit_that_keeps_the_size_and_the_time_is_still_the_users(run, out):
    write(run, {"config": "lr=1"}, at=SECOND)
    get()
    write(out, {"config": "lr=2"}, at=SECOND)
    write(run, {"config": "lr=30"})
    assert get().kept == ("out/config",)


@pytest.mark.usefixtures("any_tools")
def test_a_file_with_the_same_contents_is_no_conflict(run, out):
    write(run, {"a": "same", "b": "node"}, at=SECOND)
    write(out, {"a": "same", "b": "mine"})
    done = get()
    assert (done.files, done.skipped, done.kept) == (0, 1, ("out/b",))


@pytest.mark.usefixtures("any_tools")
def test_results_from_another_path_do_not_replace_earlier_ones(run, out):
    write(run, {"a/loss": "0.1", "b/loss": "0.2"}, at=SECOND + 0.5)
    assert get(["run/a/loss", "run/b/loss"]).kept == ("out/loss",)
    assert texts(out) == {"loss": "0.1"}
    write(run, {"a/loss": "0.05"})
    assert get(f"{run}/a/l*").error is None
    assert texts(out) == {"loss": "0.05"}


def test_results_from_another_node_do_not_replace_earlier_ones(openssh, out):
    server = openssh()
    write(server.home, {"loss": "0.1"})
    Shell([Target(server.node("one"))]).get("loss", out, flat=True)
    write(server.home, {"loss": "0.25"})
    with pytest.raises(HiveError, match=r"Kept .*out/loss"):
        Shell([Target(server.node("two"))]).get("loss", out, flat=True)
    assert texts(out) == {"loss": "0.1"}


@pytest.mark.parametrize("size", [1, LARGE])
def test_a_copy_from_before_hive_kept_records_is_adopted_while_it_is_current(run, out, size):
    write(run, {"log": "1" * size}, at=SECOND + 0.5)
    shutil.copytree(run, out)
    assert get().skipped == 1
    write(run, {"log": "2" * size})
    assert get().error is None
    assert texts(out) == texts(run)


def test_with_damaged_records_files_are_fetched_and_none_is_replaced(run, out, caplog):
    write(run, {"log": "1"})
    get()
    write(state_dir(), {"copies.db": "damaged " * 100})
    write(run, {"log": "1 2", "new": "3"})
    assert get().kept == ("out/log",)
    assert texts(out) == {"log": "1", "new": "3"}
    assert "copies.db" in caplog.text


@pytest.mark.parametrize("fetched_before", [False, True])
def test_a_file_that_the_user_saves_during_the_download_is_kept(run, out, fetched_before):
    if fetched_before:
        write(run, {"notes": "first"})
        get()
    write(run, {"notes": "second"})
    done = get(on_progress=lambda _, done, __: done and write(out, {"notes": "mine"}))
    assert done.kept == ("out/notes",)
    assert texts(out) == {"notes": "mine"}


@pytest.mark.usefixtures("any_tools")
def test_links_of_the_users_are_neither_replaced_nor_written_through(run, out, tmp_path):
    write(run, {"a/model.pt": "node", "file": "node"})
    (run / "link").symlink_to("file")
    write(tmp_path, {"disk/file": "mine", "out/link": "mine"})
    (out / "a").symlink_to(tmp_path / "disk")
    (out / "file").symlink_to(tmp_path / "disk/file")
    assert get().kept == ("out/a", "out/file", "out/link")
    assert get("run/*/model.pt").kept == ("out/a",)
    assert texts(tmp_path / "disk") == {"file": "mine"}
    assert [path.is_symlink() for path in sorted(out.iterdir())] == [True, True, False]


def test_a_folder_in_the_way_holds_back_no_other_file(run, out):
    write(run, {"a": "file", "b/inner": "1", "c": "2"})
    write(out, {"a/mine": "", "b": "mine"})
    assert "out/a" in get(overwrite=True).error
    assert texts(out) == {"a/mine": "", "b": "mine", "c": "2"}


def test_an_ip_txt_that_is_not_hives_label_is_not_replaced(run, out):
    write(run, {"log": "1", "ip.txt": "the node's\n"})
    write(out, {"0/ip.txt": "my notes\n"})
    get("run/log", flat=False)
    assert (out / "0/ip.txt").read_text() == "my notes\n"
    for _ in range(2):
        assert get("run/.", "fresh", flat=False).error is None
        assert Path("fresh/0/ip.txt").read_text() == "the node's\n"


def test_ec2_clusters_shell_keeps_the_users_files_too(openssh, out):
    server = openssh()
    shell = ClusterShell._from_nodes([server.node()], None, use_bastion=False)
    write(server.home, {"log": "node"})
    write(out, {"log": "my own", "0/log": "my own"})
    for copy in (shell.copy_from_master_to_local, shell.copy_from_all_to_local):
        with pytest.raises(HiveError, match="Kept"):
            copy("log", out)
        copy("log", out, overwrite=True)
    assert [(out / name).read_text() for name in ("log", "0/log")] == ["node", "node"]


def changing_while_read(program, change):
    """Makes the real tar stall inside its first large file, and runs `change` meanwhile."""
    program(
        "tar",
        'case "$*" in *--version*) exec "$real" "$@" ;; esac\n'
        '{ "$real" "$@"; echo $? >~/status; } |\n'
        f"{{ dd bs=65536 count=1 2>/dev/null; {change}; cat; }}\n"
        'exit "$(cat ~/status)"',
    )


@pytest.mark.parametrize(
    "change",
    [
        ": >~/run/model.pt",
        "tr b c </dev/zero | head -c 2000000 | dd of=$HOME/run/model.pt conv=notrunc 2>/dev/null",
        "echo more >>~/run/model.pt",
    ],
    ids=["truncated", "rewritten", "half written"],
)
def test_a_checkpoint_that_changes_while_it_is_read_replaces_no_good_copy(
    run, out, program, change
):
    write(run, {"model.pt": "a" * 3_000_000})
    get()
    write(run, {"model.pt": "b" * 2_000_000, "odd\\\nname": "1"})
    changing_while_read(program, change)
    error = get().error
    assert texts(out) == {"model.pt": "a" * 3_000_000, "odd\\\nname": "1"}
    assert "model.pt changed" in error


def test_a_log_that_grows_while_it_is_read_is_fetched_as_far_as_it_was(run, out, program):
    changing_while_read(program, "echo more >>~/run/log")
    write(run, {"log": "a" * 2_000_000})
    for lines in range(2):
        assert get().error is None
        assert texts(out) == {"log": "a" * 2_000_000 + "more\n" * lines}


@pytest.mark.usefixtures("any_tools")
def test_a_stream_that_breaks_off_leaves_the_good_copy_and_no_draft(run, out, program):
    write(run, {"model.pt": "a" * LARGE})
    get()
    write(run, {"model.pt": "b" * 2 * LARGE})
    program("tar", f'"$real" "$@" | head -c {LARGE}')
    assert "Cannot copy" in get().error
    assert texts(out) == {"model.pt": "a" * LARGE}


def test_a_file_that_vanishes_holds_back_no_other(run, out, program):
    write(run, {"a": "1", "gone": "2", "z": "3"})
    program("tar", 'case "$*" in *-T*) rm ~/run/gone ;; esac; exec "$real" "$@"')
    assert "gone" in get().error
    assert texts(out) == {"a": "1", "z": "3"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_get_leaves_the_good_copy_and_the_next_one_no_draft(
    hive, run, out, program, number
):
    write(run, {"model.pt": "a"})
    get()
    write(run, {"model.pt": "b" * 3_000_000})
    stalling = '"$real" "$@" | { head -c 2000000; until [ -e ~/go ]; do sleep 0.1; done; }'
    program("tar", f'[ -e ~/go ] || [ "$1" != -chf ] && exec "$real" "$@"\n{stalling}')
    getting = hive.start("cluster", "get", "-w", "local", "--flat", "run/.", out)
    try:
        eventually(lambda: list(out.glob(".hive-*")))
        getting.send_signal(number)
        getting.wait()
    finally:
        (run.parent / "go").touch()
    assert (out / "model.pt").read_text() == "a"
    assert len(list(out.iterdir())) == (2 if number == signal.SIGKILL else 1)
    assert get().error is None
    assert texts(out) == texts(run)
