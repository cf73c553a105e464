"""`extract_archive` changes nothing until an archive is whole, and keeps what is the user's."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from hive.core import HiveError, extract_archive

FILE, LINK, TWIN, FOLDER = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE


def packed(*members):
    """Pack members that are each a name, a type, and the contents or the link's text."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mtime = kind, 1_700_000_000
            member.size, member.linkname = (len(text), "") if kind == FILE else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def save(*members, origin="job 1", **options):
    return extract_archive(iter([b"", packed(*members)]), Path("out"), origin=origin, **options)


def tree():
    return {
        str(path.relative_to("out")): f"-> {path.readlink()}" if is_link else path.read_text()
        for path in Path("out").rglob("*")
        if (is_link := path.is_symlink()) or path.is_file()
    }


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-4], lambda data: data[:-8] + bytes(8), lambda data: data[:100]],
    ids=["no length", "wrong checksum", "half"],
)
def test_a_damaged_archive_changes_no_file_link_or_folder(damage):
    save(("a", FILE, "1"), ("latest", LINK, "a"), ("ck", LINK, "."))
    before = tree()
    members = ("a", FILE, "2"), ("latest", LINK, "b"), ("new", FOLDER, ""), ("ck/x/y", FILE, "3")
    with pytest.raises(HiveError, match="damaged or was cut short"):
        extract_archive(
            iter([damage(packed(*members))]), Path("out"), origin="job 1", overwrite=True
        )
    assert (tree(), Path("out/new").exists()) == (before, False)


def test_a_link_from_another_origin_is_kept():
    save(("best", LINK, "epoch-3"))
    assert save(("best", LINK, "epoch-9"), origin="job 2").kept == ("out/best",)
    assert save(("best", LINK, "epoch-4")).kept == ()
    assert tree() == {"best": "-> epoch-4"}


def test_a_file_that_is_identical_in_two_origins_belongs_to_the_first():
    for origin in ("job 1", "job 2"):
        assert save(("loss", FILE, "1"), origin=origin).kept == ()
    assert save(("loss", FILE, "1 2"), origin="job 2").kept == ("out/loss",)


def test_hard_links_and_repeated_names_arrive_once_with_their_contents():
    files = []
    members = ("a", FILE, "1"), ("a", TWIN, "a"), ("d/b", TWIN, "a"), ("l", LINK, "a")
    save(*members, ("m", TWIN, "l"), subfolder="n1", on_file=files.append)
    assert tree() == {"n1/a": "1", "n1/d/b": "1", "n1/l": "-> a", "n1/m": "-> a"}
    assert list(map(str, files)) == ["out/n1/a", "out/n1/d/b", "out/n1/l", "out/n1/m"]


def test_members_that_lead_out_of_the_folder_are_skipped():
    left_out = []
    members = ("../x", FILE, "1"), ("up", LINK, "../.."), ("pipe", tarfile.FIFOTYPE, "")
    save(*members, ("twin", TWIN, "up"), ("a", FILE, "1"), on_left_out=left_out.append)
    assert (left_out, tree()) == (["../x", "up", "pipe", "twin"], {"a": "1"})
    assert not os.path.lexists("x")


def test_a_file_in_the_way_of_a_folder_is_kept_and_the_rest_is_extracted():
    Path("out").mkdir()
    Path("out/ck").write_text("mine")
    files = []
    copied = save(("ck/a/b", FILE, "1"), ("z", FILE, "2"), overwrite=True, on_file=files.append)
    assert (copied.kept, files) == (("out/ck",), [Path("out/z")])
    assert tree() == {"ck": "mine", "z": "2"}


def test_a_destination_that_is_a_file_is_refused():
    Path("out").write_text("mine")
    with pytest.raises(HiveError, match="Cannot write"):
        save(("a", FILE, "1"), overwrite=True)
    assert Path("out").read_text() == "mine"
