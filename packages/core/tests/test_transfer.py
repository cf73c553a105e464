"""Copying behaves alike on this machine, on OpenSSH and in the sandbox."""

import asyncio
import io
import os
import shutil
import tarfile

import pytest

from hive.core import CopyResult, HiveError, InputError, block
from hive.core.remote.transfer import upload
from hive_testing.processes import eventually

pytestmark = pytest.mark.integration


def listing(root):
    return {
        str(path.relative_to(root)): path.readlink()
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in root.rglob("*")
    }


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def texts(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


@pytest.fixture
def local_connection(connections, local_machine):
    """Connect to this machine, for tests that do not depend on the kind of connection."""
    return block(connections.to(local_machine.node))


@pytest.fixture(params=["put", "get"])
def copy(request, local_connection):
    def either(source, destination, **options):
        if request.param == "put":
            return block(local_connection.put(source, str(destination), **options))
        return block(local_connection.get(str(source), destination, **options))

    return either


def test_a_folder_is_unchanged_after_put_and_get(connection, machine, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ("deep/" * 30)).mkdir(parents=True)
    (tree / ("deep/" * 30) / "-näme with $(space)\n").write_bytes(b"\xff" * 700_000)
    (tree / "tool").write_text("#!/bin/sh\n")
    (tree / "tool").chmod(0o750)
    os.utime(tree / "tool", (1e9, 1e9))
    write(tree, {"back\\tslash": "", ".hidden": "", "..dots": "", "*": "", "bad\udcff": ""})
    (tree / "link").symlink_to("tool")
    (tree / "twin").hardlink_to(tree / "tool")
    block(connection.put(tree, "~/it's a/tree"))
    assert listing(machine.home / "it's a/tree") == listing(tree)
    block(connection.get("it's a/tree", tmp_path / "back"))
    assert listing(tmp_path / "back") == listing(tree)


def test_a_file_goes_to_exactly_the_path_given(connection, tmp_path):
    (tmp_path / "a").write_text("one")
    block(connection.put(tmp_path / "a", str(tmp_path / "there/-b")))
    block(connection.get(str(tmp_path / "there/-b"), tmp_path / "here/c"))
    assert [path.name for path in (tmp_path / "there").iterdir()] == ["-b"]
    assert (tmp_path / "here/c").read_text() == "one"


def test_a_copy_that_cannot_be_made_says_why_and_leaves_nothing(connection, tmp_path):
    (tmp_path / "big").write_bytes(bytes(9_000_000))
    with pytest.raises(InputError, match="does not exist"):
        block(connection.put(tmp_path / "none", "x"))
    with pytest.raises(HiveError, match="none does not exist"):
        block(connection.get("none", tmp_path / "x"))
    with pytest.raises(HiveError, match="is a folder"):
        block(connection.put(tmp_path / "big", str(tmp_path)))
    with pytest.raises(HiveError, match="Cannot write"):
        block(connection.get(str(tmp_path / "big"), tmp_path / "big/inside"))
    assert [path.name for path in tmp_path.iterdir()] == ["big"]


def test_only_what_changed_is_copied_again(copy, tmp_path):
    tree = write(tmp_path / "tree", {"same": "1", "a/b/edited": "old", "a/mode": "", "a/gone": ""})
    (tree / "link").symlink_to("same")
    os.utime(tree / "a/b/edited", (1e9, 1e9 + 0.25))
    assert copy(tree, tmp_path / "copy") == CopyResult(files=5, bytes=4)
    assert copy(tree, tmp_path / "copy") == CopyResult(skipped=5)
    write(tree, {"a/b/edited": "new", "a/new/.file": "22"})
    os.utime(tree / "a/b/edited", (1e9, 1e9 + 0.5))
    (tree / "a/mode").chmod(0o700)
    (tmp_path / "copy/a/gone").unlink()
    assert copy(tree, tmp_path / "copy") == CopyResult(files=4, bytes=5, skipped=2)
    assert listing(tmp_path / "copy") == listing(tree)


def test_a_copy_merges_into_an_existing_folder(copy, tmp_path):
    many = {f"a/{number}": "" for number in range(450)}
    write(tmp_path / "copy", {"a/kept": "kept"})
    copy(write(tmp_path / "tree", many), tmp_path / "copy")
    assert texts(tmp_path / "copy") == many | {"a/kept": "kept"}


def test_a_file_system_that_keeps_whole_seconds_is_not_copied_to_again(copy, tmp_path):
    write(tmp_path, {"a": "1", "b": "1"})
    os.utime(tmp_path / "a", (1e9, 1e9 + 0.5))
    os.utime(tmp_path / "b", (1e9, 1e9))
    assert copy(tmp_path / "a", tmp_path / "b") == CopyResult(skipped=1)


def test_progress_counts_up_to_the_total(copy, tmp_path):
    seen = []
    tree = write(tmp_path / "tree", {"big": "x" * 3_000_000, "small": "x"})
    copy(tree, tmp_path / "copy", on_progress=lambda *counts: seen.append(counts))
    assert len(seen) > 3
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == ((0, 3_000_001), (3_000_001, 3_000_001))


def test_a_link_that_is_named_is_followed_and_pipes_are_left_out(copy, tmp_path):
    os.mkfifo(write(tmp_path / "tree", {"a": "1"}) / "pipe")
    (tmp_path / "latest").symlink_to("tree")
    copy(tmp_path / "latest", tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["a"]


def test_an_empty_folder_is_made(copy, tmp_path):
    (tmp_path / "empty").mkdir()
    assert copy(tmp_path / "empty", tmp_path / "copy") == CopyResult()
    assert list((tmp_path / "copy").iterdir()) == []


@pytest.mark.parametrize(("source", "destination"), [("a", "b"), ("b", "a"), ("a", "c")])
def test_a_copy_never_replaces_a_path_of_another_type(copy, tmp_path, source, destination):
    write(tmp_path, {"a/x": "file", "b/x/inner": "folder", "c/other": ""})
    os.mkfifo(tmp_path / "c/x")
    before = texts(tmp_path)
    with pytest.raises(HiveError, match="/x"):
        copy(tmp_path / source, tmp_path / destination)
    assert texts(tmp_path) == before


def test_without_gnu_tools_everything_is_copied_each_time(copy, script, tmp_path):
    script("stat", "exit 1")
    script("find", "exit 1")
    tree = write(tmp_path / "tree", {"a/b": "1", "c": "2"})
    (tree / "twin").hardlink_to(tree / "c")
    for _ in range(2):
        assert copy(tree, tmp_path / "copy").files == 3
    assert texts(tmp_path / "copy") == texts(tree)


def test_put_takes_only_the_paths_asked_for(local_connection, tmp_path):
    tree = write(tmp_path / "tree", {"a/1": "1", "a/2": "2", "b/c/3": "3", "d": "4"})
    block(local_connection.put(tree, str(tmp_path / "copy"), only=["a/1", "b", "b/c/3"]))
    assert texts(tmp_path / "copy") == {"a/1": "1", "b/c/3": "3"}
    with pytest.raises(InputError, match="not inside"):
        block(local_connection.put(tree / "a", str(tmp_path / "copy"), only=["../d"]))


def test_put_goes_through_a_link_to_a_folder_on_the_node(local_connection, tmp_path):
    write(tmp_path, {"tree/data/new": "1", "scratch/old": "2", "copy/other": "3"})
    (tmp_path / "copy/data").symlink_to(tmp_path / "scratch")
    block(local_connection.put(tmp_path / "tree", str(tmp_path / "copy")))
    assert texts(tmp_path / "scratch") == {"new": "1", "old": "2"}


def test_an_interrupted_put_leaves_only_complete_files_and_can_be_resumed(
    local_connection, tmp_path, monkeypatch
):
    monkeypatch.setattr(upload, "BATCH_BYTES", 1000)
    tree = write(tmp_path / "tree", {"1": "x" * 1000, "2": "x" * 5_000_000})
    write(tmp_path / "copy", {"2": "old"})

    def shrink(copied_bytes, _):
        if copied_bytes > 2_000_000:
            (tree / "2").write_text("new")

    with pytest.raises(HiveError, match="shrank"):
        block(local_connection.put(tree, str(tmp_path / "copy"), on_progress=shrink))
    assert texts(tmp_path / "copy") == {"1": "x" * 1000, "2": "old"}
    assert block(local_connection.put(tree, str(tmp_path / "copy"))) == CopyResult(
        files=1, bytes=3, skipped=1
    )
    assert listing(tmp_path / "copy") == listing(tree)


def put_and_cancel(connection, folder):
    """Cancel a put midway to the subfolder `copy`."""
    (folder / "big").write_bytes(bytes(30_000_000))

    async def cancel_midway():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        cancels = iter([task.cancel])

        def cancel(copied_bytes, _):
            if copied_bytes > 10_000_000 and (once := next(cancels, None)):
                loop.call_soon_threadsafe(once)

        await connection.put(folder / "big", f"{folder}/copy/big", on_progress=cancel)

    with pytest.raises(asyncio.CancelledError):
        block(cancel_midway())


def test_a_cancelled_put_leaves_no_temporary_files(connection, tmp_path):
    put_and_cancel(connection, tmp_path)
    eventually(lambda: not list((tmp_path / "copy").iterdir()))


def test_a_cancelled_put_leaves_no_temporary_files_on_a_slow_disk(
    local_connection, tmp_path, script
):
    script("rm", f'sleep 1.5 && exec {shutil.which("rm")} "$@"')
    put_and_cancel(local_connection, tmp_path)
    eventually(lambda: not list((tmp_path / "copy").iterdir()))


def test_concurrent_puts_into_one_folder_all_succeed(local_connection, tmp_path):
    tree = write(tmp_path / "tree", {f"{n % 5}/{n % 3}/{n}": "x" * n * 1000 for n in range(60)})

    async def together():
        await asyncio.gather(
            *(local_connection.put(tree, str(tmp_path / "copy")) for _ in range(8))
        )

    block(together())
    assert listing(tmp_path / "copy") == listing(tree)


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("runs/a", ["a/.rc", "a/x.log"]),
        ("runs/a/", ["a/.rc", "a/x.log"]),
        ("runs/a/.", [".rc", "x.log"]),
        ("~/runs/a/*.log", ["x.log"]),
        ("runs/*/x.log", ["a/x.log", "b c/x.log"]),
        ("runs/b c/?.log", ["x.log"]),
        ("runs/a/.*", [".rc"]),
        ("runs/[a]", ["[a]"]),
    ],
)
def test_get_into_a_folder_keeps_paths_from_the_first_wildcard_on(
    local_connection, local_machine, tmp_path, remote, expected
):
    write(local_machine.home / "runs", dict.fromkeys(["a/x.log", "a/.rc", "b c/x.log", "[a]"], ""))
    block(local_connection.get(remote, tmp_path / "got", into=True))
    assert sorted(texts(tmp_path / "got")) == expected


def test_a_glob_cannot_inject_a_shell_command(local_connection, local_machine, tmp_path):
    with pytest.raises(HiveError, match="nothing matches"):
        block(local_connection.get("*$(touch ran); touch ran", tmp_path / "got", into=True))
    assert not (local_machine.home / "ran").exists()


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", None)],
        [("{outside}", None)],
        [("door", ".."), ("door/outside", None)],
        [("door", "{outside}"), ("door", None), ("../outside", None)],
        [(".", ".."), ("outside", None)],
    ],
)
@pytest.mark.parametrize("told_by", ["tar", "find"])
def test_get_writes_nothing_outside_its_destination(
    local_connection, local_machine, script, tmp_path, members, told_by
):
    write(local_machine.home, {"file": ""})
    with tarfile.open(tmp_path / "tar", "w") as archive, (tmp_path / "find").open("w") as written:
        for name, link in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path / "outside"))
            if link:
                member.type = tarfile.SYMTYPE
                member.linkname = link.format(outside=tmp_path / "outside")
            archive.addfile(member, io.BytesIO())
            written.write(f"{'l' if link else 'd'} 777 0 0,0,0 {member.name}\0{member.linkname}\0")
    script(told_by, f"cat {tmp_path / told_by}")
    with pytest.raises(HiveError, match="outside"):
        block(local_connection.get("~", tmp_path / "destination"))
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("now", ["run1", "run2"])
def test_a_glob_is_neither_compared_nor_written_through_an_earlier_link(
    local_connection, tmp_path, now
):
    out, got = write(tmp_path / "out", {"run1/best.pt": "one"}), tmp_path / "got"
    (out / "latest").symlink_to("run1")
    block(local_connection.get(str(out), got))
    write(out, {"run2/best.pt": "second"})
    (out / "latest").unlink()
    (out / "latest").symlink_to(now)

    block(local_connection.get(f"{out}/*/best.pt", got, into=True))

    assert not (got / "latest").is_symlink()
    assert texts(got) == {
        f"{run}/best.pt": (out / run / "best.pt").read_text() for run in ("run1", "run2", "latest")
    }


def test_get_replaces_a_link_that_an_earlier_get_left(local_connection, tmp_path):
    write(tmp_path, {"private/key": "mine", "second/file": "theirs", "second/folder/key": "theirs"})
    (tmp_path / "first").mkdir()
    (tmp_path / "first/file").symlink_to(tmp_path / "private/key")
    (tmp_path / "first/folder").symlink_to(tmp_path / "private")
    for source in ("first", "second"):
        block(local_connection.get(str(tmp_path / source), tmp_path / "got"))
    assert texts(tmp_path / "private") == {"key": "mine"}
    assert listing(tmp_path / "got") == listing(tmp_path / "second")
