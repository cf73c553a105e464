"""No ignore rule applies to the folder that the user named."""

import os
import subprocess
import sys

import pytest

from hive.core import list_project_files


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("folder", "rules"),
    [
        ("data", {".gitignore": "data\n*.npy"}),
        ("data", {".gitignore": "data/*\n!data/.gitkeep", "data/.gitkeep": ""}),
        ("data", {".gitignore": "data/**"}),
        ("data", {"data/.gitignore": "*\n!.gitignore"}),
        ("data", {".hiveignore": "data"}),
        ("env", {".gitignore": "logs/", "env/pyvenv.cfg": ""}),
        (".git", {".gitignore": "logs/"}),
    ],
)
def test_a_folder_that_is_ignored_as_a_whole_is_listed_when_it_is_named(tmp_path, folder, rules):
    write(tmp_path, {".git/HEAD": "", f"{folder}/a.npy": "", f"{folder}/logs/b": "", **rules})
    project = list_project_files(tmp_path / folder)
    assert {"a.npy", "logs/b"} <= set(project.files)
    assert project.left_out == ()


def test_an_allowlist_in_gitignore_still_excludes_the_rest(tmp_path):
    write(tmp_path, {"app/.gitignore": "*\n!*.py", "app/train.py": "", "app/.env": ""})
    assert list_project_files(tmp_path / "app").files == ("train.py",)


def test_a_named_link_gets_the_rules_of_the_folder_that_it_leads_to(tmp_path):
    write(tmp_path / "repo", {".git/HEAD": "", ".gitignore": ".env", "app/.env": "", "app/a": ""})
    (tmp_path / "link").symlink_to("repo/app")
    project = list_project_files(tmp_path / "link")
    assert (project.files, project.left_out) == (("a",), (".env",))


@pytest.mark.parametrize("ignore_file", [".gitignore", ".hiveignore"])
def test_a_name_with_an_accent_is_left_out_in_an_ascii_locale_too(tmp_path, ignore_file):
    (project := tmp_path / "project").mkdir()
    (project / ignore_file).write_text("clé.pem\n", encoding="utf-8")
    (project / "clé.pem").touch()
    code = "import hive.core, pathlib; print(*hive.core.list_project_files(pathlib.Path()).files)"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    listed = subprocess.check_output([sys.executable, "-c", code], cwd=project, env=env, text=True)
    assert listed == f"{ignore_file}\n"
