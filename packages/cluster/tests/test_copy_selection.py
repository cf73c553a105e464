"""Which files are copied: `--exclude`, the ignore rules of a spec's `files`, and what changed."""

import os
from pathlib import Path

import pytest

from hive.cluster import Shell
from hive.core import InputError, select

SECOND = 1_700_000_000
PROJECT = ["a.py", "best.pt", "data/x", "lib/data", "lib/proj", "runs/data/y", "runs/last.pt"]


def write(root, *names, text="x", at=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if at:
            os.utime(root / name, (at, at))


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


@pytest.fixture
def home(monkeypatch):
    """The home of the node `local`. It is the working folder too, so relative paths agree."""
    monkeypatch.chdir(Path.home())
    return Path.home()


@pytest.fixture(params=["put", "get"])
def copy(request, home):
    """Copies into the folder `out`."""

    def either(sources, **options):
        shell = Shell(select("local"))
        if request.param == "put":
            return shell.put(sources, "out/", **options)[0]
        return shell.get(sources, "out", flat=True, **options)[0]

    return either


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        ("*.pt", ["best.pt", "runs/last.pt"]),
        (["data"], ["data/x", "lib/data", "runs/data/y"]),
        (["data/"], ["data/x", "runs/data/y"]),
        (["/data"], ["data/x"]),
        (["./data/"], ["data/x"]),
        (["runs/data"], ["runs/data/y"]),
        (["proj/data"], ["data/x"]),
        (["work/proj/runs/"], ["runs/data/y", "runs/last.pt"]),
        (["proj"], ["lib/proj"]),
        (["work/**"], []),
        (["*.pt", "!best.pt"], ["runs/last.pt"]),
        (["[ab].py", "$(touch ran)", "-delete"], ["a.py"]),
    ],
)
def test_exclude_leaves_out_what_matches_inside_a_folder(copy, home, patterns, left_out):
    write(home / "work/proj", *PROJECT)
    copy("work/proj", exclude=patterns)
    assert files(home / "out/proj") == [name for name in PROJECT if name not in left_out]
    assert files(home / "work/proj") == PROJECT


def test_exclude_applies_to_the_matches_of_a_glob_but_not_to_one_named_file(copy, home):
    write(home / "proj", *PROJECT)
    copy("proj/*/*", exclude=["*.pt", "proj/lib", "y"])
    copy("proj/best.pt", exclude=["*.pt"])
    assert files(home / "out") == ["best.pt", "data/x"]


def test_exclude_works_on_a_node_without_gnu_find(home, tmp_path, monkeypatch):
    write(tmp_path, "bin/find", text="#!/bin/sh\nexit 1\n")
    (tmp_path / "bin/find").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    write(home / "proj", *PROJECT)
    Shell(select("local")).get("proj", "out", flat=True, exclude=["data/", "*.pt"])
    assert files(home / "out/proj") == ["a.py", "lib/data", "lib/proj"]


@pytest.mark.parametrize("pattern", ["", "/", "a\0"])
def test_a_pattern_that_can_match_nothing_is_refused(copy, home, pattern):
    write(home, "a.py")
    with pytest.raises(InputError, match="pattern to exclude"):
        copy("a.py", exclude=[pattern])


def test_the_commands_exclude_even_what_the_users_shell_expanded(hive, tmp_path):
    write(tmp_path, "a.py", "big/x", "src/m.py", "src/m.log", "src/tmp/x")
    (tmp_path / "data").symlink_to("big")
    patterns = ("--exclude", "data", "--exclude", "/tmp")
    hive("cluster", "put", "-w", "local", *patterns, "a.py", "data", "src", "code")
    assert files(Path.home() / "code") == ["a.py", "src/m.log", "src/m.py"]
    hive("cluster", "get", "-w", "local", "--exclude", "*.log", "code", "out")
    assert files(tmp_path / "out/0/code") == ["a.py", "src/m.py"]


@pytest.mark.parametrize(
    ("size", "at"), [(100_000, SECOND), (5, SECOND + 0.5)], ids=["whole second", "one tick"]
)
def test_a_change_that_keeps_the_size_and_the_time_is_copied(copy, home, size, at):
    for letter in "ab":
        write(home, "model.pt", text=letter * size, at=at)
        assert copy("model.pt").files == 1
        assert (home / "out/model.pt").read_text() == letter * size
    assert copy("model.pt").skipped == 1


def test_a_link_that_is_moved_within_one_second_is_copied(copy, home):
    (home / "runs").mkdir()
    for target in ("run1", "run2"):
        (home / "runs/latest").unlink(missing_ok=True)
        (home / "runs/latest").symlink_to(target)
        os.utime(home / "runs/latest", (SECOND, SECOND), follow_symlinks=False)
        copy("runs")
        assert (home / "out/runs/latest").readlink() == Path(target)


def test_files_that_were_found_equal_are_not_read_again_until_one_changes(copy, home, monkeypatch):
    from hive.core.remote.transfer import checksums, entries

    monkeypatch.setattr(entries, "SETTLED_AFTER_S", -5)
    write(home, "data/a", "data/b", at=SECOND)
    assert [copy("data").skipped for _ in range(2)] == [0, 2]
    read, real = [], checksums.remote_digests
    monkeypatch.setattr(checksums, "remote_digests", lambda *a: read.extend(a[2]) or real(*a))
    assert (copy("data").skipped, read) == (2, [])
    write(home, "data/b", text="y", at=SECOND)
    assert (copy("data").files, read) == (1, ["data/b"])


def test_a_specs_files_follow_the_ignore_rules_inside_each_named_folder(hive, tmp_path):
    write(tmp_path, ".gitignore", text=".env\n/data/\n*.npy\n")
    write(tmp_path, ".env", ".git/HEAD", ".venv/pyvenv.cfg", "data/a.npy", "keys/id", "train.py")
    (tmp_path / "keys").chmod(0o700)
    spec = "name: c\nprovider: local\nfiles: {~/project: ., ~/data: data, ~/secrets: .env}\n"
    write(tmp_path, "c.yaml", text=spec)
    try:
        stderr = hive("cluster", "up", "c.yaml", "--nodes", "2").stderr
        home = Path(hive("cluster", "run", "-w", "c-1", "--", "pwd").stdout.strip())
        assert files(home / "project") == [".gitignore", "c.yaml", "keys/id", "train.py"]
        assert (home / "project/keys").stat().st_mode & 0o777 == 0o700
        assert files(home / "data") == ["a.npy"]
        assert (home / "secrets").is_file()
        assert stderr.count("Left out 3 ignored paths: .env, .venv/, data/.") == 1
    finally:
        hive("cluster", "down", "c", "--yes")
