"""Which files a snapshot of a folder has, and its limits."""

import os
import random
import subprocess

import pytest

from hive.core import InputError
from hive.reserve.execution import snapshots
from hive.reserve.execution.snapshots import list_snapshot
from hive_testing import needs


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def listed(root):
    return set(list_snapshot(root, limit_mib=1).files)


PATTERNS = [
    *("*.log", "!keep.log", "/data", "data/", "!data", "src/*.py", "**/out", "out/*", "!out/a.py"),
    *(
        "*",
        "!*/",
        "!*.py",
        "a.*",
        "# a.py",
        "src/**/keep.log",
        "!",
        "[",
        "b c ",
        "out/**",
        "[!a].log",
        "/src/out/",
    ),
]


@pytest.mark.parametrize("seed", range(25))
def test_a_snapshot_has_the_files_that_git_does_not_ignore(tmp_path, seed):
    git, choose = needs.program("git"), random.Random(seed)
    folders = ["", "data/", "out/", "src/", "src/data/", "src/out/", "src/out/data/"]
    make(tmp_path, {f + n: "" for f in folders for n in ("a.py", "x.log", "keep.log", "b c")})
    subprocess.run([git, "init", "-q"], cwd=tmp_path, check=True)
    for name in (".gitignore", "src/.gitignore", ".git/info/exclude"):
        make(tmp_path, {name: "\n".join(choose.sample(PATTERNS, 3))})
    for root in (tmp_path, tmp_path / "src"):
        kept = subprocess.check_output([git, "ls-files", "-oz", "--exclude-standard"], cwd=root)
        if kept or root == tmp_path:
            assert listed(root) == set(kept.decode().split("\0")[:-1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_gitignore_saved_on_windows_works_without_a_repository(tmp_path, encoding):
    rules = "données\r\n*.pt\r\n".encode(encoding)
    make(tmp_path, {".gitignore": rules, "données/a": "", "model.pt": "", "train.py": ""})
    assert listed(tmp_path) == {".gitignore", "train.py"}


def test_links_and_empty_folders_go_but_environments_and_pipes_do_not(tmp_path):
    make(tmp_path, {"env/pyvenv.cfg": "", "__pycache__/a.pyc": "", ".git/HEAD": "", "a.py": ""})
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert listed(tmp_path) == {"a.py", "checkpoints", "loop"}


def test_a_folder_that_its_repository_ignores_is_sent_all_the_same(tmp_path):
    make(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/", "scratch/try/a.py": ""})
    assert listed(tmp_path / "scratch" / "try") == {"a.py"}


def test_too_large_a_folder_is_refused_and_the_culprit_named(tmp_path):
    make(tmp_path, {"a.py": "", "data/one": bytes(600_000), "data/two": bytes(600_000)})
    with pytest.raises(InputError, match=r"limit of 1 MiB.\nAdd 'data' to .gitignore"):
        listed(tmp_path)


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 3)
    make(tmp_path, {"a.py": "large", **{f"images/{n}": "" for n in range(5)}})
    with pytest.raises(InputError, match=r"limit of 3 files.\nAdd 'images'"):
        listed(tmp_path)
