"""Copying behaves alike on this machine, on OpenSSH and in the sandbox."""

import io
import os
import tarfile

import pytest

from hive.core import HiveError, InputError, block


def listing(root):
    return {
        str(path.relative_to(root)): path.readlink()
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode, int(path.stat().st_mtime))
        for path in root.rglob("*")
    }


def test_a_tree_goes_and_comes_back_the_same(connection, machine, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ("deep/" * 30)).mkdir(parents=True)
    (tree / ("deep/" * 30) / "-näme with $(space)\n").write_bytes(b"\xff" * 700_000)
    (tree / "tool").write_text("#!/bin/sh\n")
    (tree / "tool").chmod(0o750)
    os.utime(tree / "tool", (1e9, 1e9))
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


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", None)],
        [("{outside}", None)],
        [("door", ".."), ("door/outside", None)],
        [("door", "{outside}"), ("door", None), ("../outside", None)],
    ],
)
def test_get_writes_nothing_outside_its_destination(
    connections, local_machine, script, tmp_path, members
):
    with tarfile.open(tmp_path / "sent.tar", "w") as archive:
        archive.add(tmp_path / "bin", ".")
        for name, link in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path / "outside"))
            if link:
                member.type = tarfile.SYMTYPE
                member.linkname = link.format(outside=tmp_path / "outside")
            archive.addfile(member, io.BytesIO())
    script("tar", f"cat {tmp_path}/sent.tar")
    with pytest.raises(HiveError, match="outside"):
        block(block(connections.to(local_machine.node)).get("~", tmp_path / "destination"))
    assert not (tmp_path / "outside").exists()
