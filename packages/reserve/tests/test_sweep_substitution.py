"""A sweep's values outside its command: in --env, --cwd, --setup and --title."""

from pathlib import Path

import pytest

from hive_testing.watcher import watcher

ODD = "a 'b' $(touch RAN)"


def test_each_job_gets_its_own_variables_folder_setup_and_title(reserve, client, hive_home):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.2s"\n')
    values = ["0.1", ODD]
    for value in values:
        Path("runs", value).mkdir(parents=True)
    options = ["--env", "OUT=ck/{lr}/{other}", "--cwd", Path("runs/{lr}").absolute()]
    options += ["--setup", 'FROM="at {lr}"', "--title", "lr {lr}", "--each", f"lr=0.1,{ODD}"]
    said = reserve("submit 1 --for 1h", *options, "--", 'echo "$OUT|${PWD##*/}|$FROM"')
    assert "only as a variable" not in said.err
    with watcher():
        states = [client.jobs.wait(number, timeout="90s").state for number in (1, 2)]
    assert states == ["succeeded"] * 2
    logs = [client.jobs.log(number) for number in (1, 2)]
    assert logs == [f"ck/{value}/{{other}}|{value}|at {value}\n" for value in values]
    assert not list(Path().rglob("RAN"))
    assert [Path(job["cwd"]).name for job in reserve.json("jobs")] == values


def test_everyone_sees_the_title_of_each_job_but_no_other_value(way, reserve):
    reserve("submit 1 --for 1h --cwd /{key} --title lr-{lr} --each lr=1,2 --each key=hunter2 true")
    for user in ("ann", "bob"):
        assert [job["title"] for job in reserve.json("jobs --all", user=user)] == ["lr-1", "lr-2"]
    assert "lr-2 key=hunter2" in reserve("jobs").out
    assert "hunter2" not in reserve("jobs --all --json", user="bob").out


def test_braces_in_the_name_of_the_current_folder_are_no_placeholder(client, monkeypatch):
    Path("{n}").mkdir()
    monkeypatch.chdir("{n}")
    (job,) = client.jobs.sweep(1, "true", each={"n": [1]}, duration="1h")
    assert job.cwd == job.work.cwd == str(Path.cwd())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--setup", "eval {v}", "true"], "might not stay text"),
        (["eval {v}"], "might not stay text"),
        (["--title", "{v}" * 20, "true"], "title is longer"),
        (["--env", "A=" + "{v}" * 5000, "true"], "longer than the limit"),
    ],
)
def test_a_value_that_does_not_fit_its_place_is_refused(reserve, options, complaint):
    assert complaint in reserve("submit 1 --for 1h --each", f"v={ODD}", *options, status=2).err
