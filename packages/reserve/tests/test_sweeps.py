"""How a sweep's values are parsed and filled in, by the command line and by the server."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from hive.core import InputError
from hive.reserve.domain.sweeps import check_sweep, combinations, fill_command, parse_sweep
from hive_testing.watcher import watcher

SHELL_SPECIAL_VALUE = "a 'b' $(touch RAN)"
JOB = {"work": {"command": "true", "cwd": "/"}, "count": 1, "duration": 60}
SUBMIT = "submit 1 --for 1m --cwd / --json"


def test_lists_and_ranges_give_every_combination():
    each = parse_sweep(["lr=1e-3, 1e-4", "seed=0..9"])
    assert len(combinations(each)) == 20
    assert combinations(each)[11] == {"lr": "1e-4", "seed": "1"}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("08..10", ("08", "09", "10")),
        ("-1..1,7", ("-1", "0", "1", "7")),
        (r"64\,64,a=b", ("64,64", "a=b")),
        ("../data,..", ("../data", "..")),
    ],
)
def test_values_are_kept_as_typed(text, values):
    assert parse_sweep([f"x={text}"]) == {"x": values}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["lr"], "gives no values"),
        (["lr=1,,2"], "is empty"),
        (["lr=9..0"], "not a range"),
        (["lr=0.1..0.5"], "not a range"),
        (["a=1", "a=2"], "twice"),
        (["a-b=1"], "cannot be the name"),
        (["a=0..999999999999"], "limit of 1,000"),
        (["a=1..40", "b=1..40"], "limit of 1,000"),
    ],
)
def test_a_bad_sweep_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        check_sweep(parse_sweep(texts))


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("value", ["1e-3", "a b", 'it\'s "$(echo x)"; `echo y` \\', "{x}"])
def test_a_value_stays_text_in_a_shell_line(quote, value):
    line = fill_command(f"x=own; printf %s/ {quote}_{{x}}_{quote} ${{x}} {{y}}", {"x": value})
    output = subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=True).stdout
    assert output == f"_{value}_/own/{{y}}/"


def test_a_value_is_not_quoted_in_an_argument_list():
    assert fill_command(("train", "--name={x}"), {"x": "a b"}) == ("train", "--name=a b")


def test_each_job_gets_its_own_variables_folder_setup_and_title(reserve, client, hive_home):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.2s"\n')
    values = ["0.1", SHELL_SPECIAL_VALUE]
    for value in values:
        Path("runs", value).mkdir(parents=True)
    options = ["--env", "OUT=ck/{lr}/{other}", "--cwd", Path("runs/{lr}").absolute()]
    options += [
        "--setup",
        'FROM="at {lr}"',
        "--title",
        "lr {lr}",
        "--each",
        f"lr=0.1,{SHELL_SPECIAL_VALUE}",
    ]
    output = reserve("submit 1 --for 1h", *options, "--", 'echo "$OUT|${PWD##*/}|$FROM"')
    assert "only as an environment variable" not in output.err
    with watcher():
        states = [client.jobs.wait(number, timeout="90s").state for number in (1, 2)]
    assert states == ["succeeded"] * 2
    logs = [client.jobs.log(number) for number in (1, 2)]
    assert logs == [f"ck/{value}/{{other}}|{value}|at {value}\n" for value in values]
    assert not list(Path().rglob("RAN"))
    assert [Path(job["cwd"]).name for job in reserve.json("jobs")] == values


def test_everyone_sees_the_title_of_each_job_but_no_other_value(connection_mode, reserve):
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
    ("options", "message"),
    [
        (["--setup", "eval {v}", "true"], "might not stay text"),
        (["eval {v}"], "might not stay text"),
        (["--title", "{v}" * 20, "true"], "title is longer"),
        (["--env", "A=" + "{v}" * 5000, "true"], "longer than the limit"),
    ],
)
def test_a_value_that_does_not_fit_its_place_is_refused(reserve, options, message):
    assert (
        message
        in reserve("submit 1 --for 1h --each", f"v={SHELL_SPECIAL_VALUE}", *options, status=2).err
    )


@pytest.fixture
def api(open_server):
    return open_server().client("ann")


def each_flags(texts):
    return shlex.join(f"--each={text}" for text in texts)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["seed=0..2"], [{"seed": "0"}, {"seed": "1"}, {"seed": "2"}]),
        ([" n = 09..10 ", "opt=a=b"], [{"n": "09", "opt": "a=b"}, {"n": "10", "opt": "a=b"}]),
        ([r"dims=1\,2, ../up"], [{"dims": "1,2"}, {"dims": "../up"}]),
    ],
)
def test_the_server_and_the_cli_make_the_same_jobs_from_a_sweep(api, reserve, texts, values):
    jobs = api.post("jobs", json=JOB | {"each": texts}).json()["items"]
    assert [job["values"] for job in jobs] == values
    assert [
        job["values"] for job in json.loads(reserve(f"{SUBMIT} {each_flags(texts)} true").out)
    ] == values


@pytest.mark.parametrize(
    "texts",
    [
        ["a=1", "a =2"],
        ["a"],
        ["a=1,,2"],
        ["a=2..1"],
        ["a=0.1..0.5"],
        ["a b=1"],
        ["a=1..40", "b=1..40"],
    ],
)
def test_the_server_and_the_cli_refuse_a_sweep_with_the_same_message(api, reserve, texts):
    refusal = api.post("jobs", json=JOB | {"each": texts})
    assert refusal.status_code == 400
    assert refusal.json()["error"]["message"] in "".join(
        reserve(f"{SUBMIT} {each_flags(texts)} true", status=2)
    )
    assert api.get("jobs").json()["items"] == []


def test_listed_values_stay_as_they_are_and_unknown_keys_are_refused(api):
    (job,) = api.post("jobs", json=JOB | {"each": {"a": ["0..2,3"]}}).json()["items"]
    assert job["values"] == {"a": "0..2,3"}
    for wrong in ({"each": [1]}, {"each": "a=1"}, {"eahc": []}):
        assert api.post("jobs", json=JOB | wrong).status_code == 400
