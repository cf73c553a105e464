"""A snapshot has every file that Git tracks, and says what it left out."""

import shutil
import subprocess

import pytest

from hive.core import InputError
from hive.reserve.execution.snapshots import list_snapshot
from hive_testing import needs


def git(folder, *words):
    settings = ["user.name=Ann", "user.email=ann@example.org", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(
        [needs.program("git"), *options, *words], cwd=folder, check=True, capture_output=True
    )


def write(root, *names, text=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def repository(root, ignored, *tracked, init=()):
    write(root, ".gitignore", text=ignored)
    write(root, *tracked)
    git(root, "init", *init)
    git(root, "add", "--force", ".")
    git(root, "commit", "-m", "Start")
    return root


@pytest.fixture(params=["with git", "without git"])
def snapshot(request, monkeypatch):
    def take(root):
        with monkeypatch.context() as patch:
            if request.param == "without git":
                patch.setenv("PATH", str(root / "no-programs"))
            return list_snapshot(root, limit_mib=1)

    return take


@pytest.mark.parametrize("index", ["2", "4", "sha256"])
def test_tracked_files_are_sent_although_gitignore_matches_them(tmp_path, snapshot, index):
    tracked = ["config.json", "data/splits/träin.txt", "src/deep.json"]
    init = ["--object-format=sha256"] if index == "sha256" else []
    repository(tmp_path, "*.json\ndata/\n", *tracked, "deleted.json", init=init)
    if index == "4":
        git(tmp_path, "update-index", "--index-version", "4")
    write(tmp_path, "result.json", "data/raw/0.jpg", "data/splits/cache", "new.py")
    (tmp_path / "deleted.json").unlink()

    taken = snapshot(tmp_path)

    assert set(taken.files) == {".gitignore", "new.py", *tracked}
    assert taken.left_out == ("result.json", "data/raw/", "data/splits/cache")
    assert snapshot(tmp_path / "src").files == ("deep.json",)


def test_a_submodule_in_an_ignored_folder_keeps_its_tracked_files(tmp_path, snapshot):
    library = repository(tmp_path / "library", "*.json\n", "schema.json", "code.py")
    project = repository(tmp_path / "project", "vendor/\n*.py\n")
    git(project, "submodule", "add", "--force", str(library), "vendor/library")
    write(project, "vendor/library/output.json")
    repository(project / "vendor/clone", "", "other.txt")

    taken = snapshot(project)

    inside = [f"vendor/library/{name}" for name in (".gitignore", "code.py", "schema.json")]
    assert taken.files == (".gitignore", ".gitmodules", *inside)
    assert taken.left_out == ("vendor/clone/", "vendor/library/output.json")


def test_a_worktree_has_its_own_index_and_the_shared_excludes(tmp_path, snapshot):
    main = repository(tmp_path / "main", "*.json\n", "config.json")
    write(main, ".git/info/exclude", text=".env\n")
    git(main, "worktree", "add", "../branch")
    write(tmp_path / "branch", ".env", "staged.json", "result.json")
    git(tmp_path / "branch", "add", "--force", "staged.json")
    assert snapshot(tmp_path / "branch").files == (".gitignore", "config.json", "staged.json")


def test_the_variables_of_a_git_hook_do_not_choose_the_repository(tmp_path, monkeypatch):
    other = repository(tmp_path / "other", "")
    project = repository(tmp_path / "project", "*.json\n", "config.json")
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert "config.json" in list_snapshot(project, limit_mib=1).files


def test_a_split_index_is_read_by_git_and_refused_without_it(tmp_path, monkeypatch):
    repository(tmp_path, "*.json\n", "config.json")
    git(tmp_path, "update-index", "--split-index")
    assert "config.json" in list_snapshot(tmp_path, limit_mib=1).files
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))
    with pytest.raises(InputError, match="Install Git"):
        list_snapshot(tmp_path, limit_mib=1)


def test_a_damaged_index_is_refused_rather_than_taken_for_empty(tmp_path, snapshot):
    repository(tmp_path, "*.json\n", "config.json")
    write(tmp_path, ".git/index", text="DIRC")
    with pytest.raises(InputError, match="which files Git tracks"):
        snapshot(tmp_path)


def test_hiveignore_overrides_git_in_both_directions(tmp_path):
    repository(tmp_path, "*.so\n", "videos/demo.mp4", "train.py")
    write(tmp_path, "kernel.so", "other.so")
    write(tmp_path, ".hiveignore", text="videos/\n!kernel.so\n")
    taken = list_snapshot(tmp_path, limit_mib=1)
    assert taken.files == (".gitignore", ".hiveignore", "kernel.so", "train.py")
    assert taken.left_out == ("other.so", "videos/")


def test_the_notice_names_the_paths_nearest_the_top_and_counts_the_rest(tmp_path):
    write(tmp_path, ".gitignore", text="*.log\nwandb/\n")
    write(tmp_path, ".git/HEAD", "__pycache__/a.pyc", "a.py")
    assert list_snapshot(tmp_path, limit_mib=1).left_out_notice is None

    write(tmp_path, "wandb/1", "env/pyvenv.cfg", *(f"a/{n:03}.log" for n in range(150)))
    taken = list_snapshot(tmp_path, limit_mib=1)
    assert (len(taken.left_out), taken.left_out_count) == (100, 152)
    logs = ", ".join(f"a/{n:03}.log" for n in range(6))
    assert taken.left_out_notice == (
        f"Left out 152 ignored paths: env/, wandb/, {logs} and 144 more."
    )

    shutil.rmtree(tmp_path / "a")
    notice = list_snapshot(tmp_path, limit_mib=1).left_out_notice
    assert notice == "Left out 2 ignored paths: env/, wandb/."
