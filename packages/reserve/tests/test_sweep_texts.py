"""The server reads a sweep's texts as `--each` does."""

import json
import shlex

import pytest

JOB = {"work": {"command": "true", "cwd": "/"}, "count": 1, "duration": 60}
SUBMIT = "submit 1 --for 1m --cwd / --json"


@pytest.fixture
def api(open_server):
    return open_server().client("ann")


def flags(texts):
    return shlex.join(f"--each={text}" for text in texts)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["seed=0..2"], [{"seed": "0"}, {"seed": "1"}, {"seed": "2"}]),
        ([" n = 09..10 ", "opt=a=b"], [{"n": "09", "opt": "a=b"}, {"n": "10", "opt": "a=b"}]),
        ([r"dims=1\,2, ../up"], [{"dims": "1,2"}, {"dims": "../up"}]),
    ],
)
def test_texts_make_the_same_jobs_in_both(api, reserve, texts, values):
    made = api.post("jobs", json=JOB | {"each": texts}).json()["items"]
    assert [job["values"] for job in made] == values
    assert [
        job["values"] for job in json.loads(reserve(f"{SUBMIT} {flags(texts)} true").out)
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
def test_texts_are_refused_with_the_same_words_in_both(api, reserve, texts):
    refusal = api.post("jobs", json=JOB | {"each": texts})
    assert refusal.status_code == 400
    assert refusal.json()["error"]["message"] in "".join(
        reserve(f"{SUBMIT} {flags(texts)} true", status=2)
    )
    assert api.get("jobs").json()["items"] == []


def test_listed_values_stay_as_they_are_and_unknown_keys_are_refused(api):
    (job,) = api.post("jobs", json=JOB | {"each": {"a": ["0..2,3"]}}).json()["items"]
    assert job["values"] == {"a": "0..2,3"}
    for wrong in ({"each": [1]}, {"each": "a=1"}, {"eahc": []}):
        assert api.post("jobs", json=JOB | wrong).status_code == 400
