import os
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from hive.core import InputError
from hive.ml import KMeans, load_model
from hive.ml.cli import app


def fit(*arguments):
    return CliRunner().invoke(app, ["fit", *arguments], catch_exceptions=False)


@pytest.fixture
def small():
    Path("small.csv").write_text("id,x,y\na,0,0\nb,0,1\nc,9,9\nd,9,8\n")


def test_digits_give_the_librarys_model_and_a_report(hive, digits):
    digits.to_csv("digits.csv", index=False)
    report = hive.json("ml", "fit", "kmeans", "digits.csv", "--set", "n_clusters=10", "-o", "m.npz")
    expected = KMeans(10, random_state=0).fit(digits)
    assert_array_equal(load_model("m.npz").cluster_centers_, expected.cluster_centers_)
    assert report == {
        "estimator": "kmeans",
        "data": "digits.csv",
        "output": "m.npz",
        "rows": 1797,
        "features": list(digits.columns),
        "parameters": expected.get_params(),
        "iterations": expected.n_iter_,
        "score": -expected.inertia_,
    }


def test_bad_data_exits_with_2_and_keeps_the_old_model(hive, small):
    Path("m.npz").write_text("old")
    error = hive.json("ml", "fit", "kmeans", "small.csv", "-o", "m.npz", status=2)["error"]
    assert "--drop id" in error["message"]
    assert Path("m.npz").read_text() == "old"


def test_help_has_an_example_and_imports_nothing_heavy(hive):
    done = hive("ml", "fit", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Example: hive ml fit kmeans" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "dask", "numba", "pandas", "pyarrow", "sklearn"}


def test_parquet_and_untidy_csv_give_the_same_file(digits):
    digits = digits[:200] / 7
    digits.to_parquet("a.parquet")
    digits.to_csv("b.csv", sep=";", decimal=",", encoding="utf-16", index=False)
    fit("kmeans", "a.parquet", "-o", "a.npz")
    fit("kmeans", "b.csv", "-o", "b.npz")
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes()


def test_settings_are_read_as_numbers_words_and_lists(small):
    settings = ["n_clusters = 2", "init=[[0, 0], [9, 9]]", "random_state=none", "n_init=auto"]
    options = [f"--set={setting}" for setting in settings]
    result = fit("kmeans", "small.csv", "--features", "y,x", "-o", "m.npz", *options)
    model = load_model("m.npz")
    assert "4 rows and 2 columns" in result.stdout
    assert model.random_state is None
    assert list(model.feature_names_in_) == ["y", "x"]
    assert_array_equal(model.cluster_centers_, [[0.5, 0], [8.5, 9]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("k-means -o m.npz", "Did you mean 'kmeans'"),
        ("kmeans -o m.npz --set n_cluster=2", "Did you mean 'n_clusters'"),
        ("kmeans -o m.npz --set n_clusters", "has no value"),
        ("kmeans -o m.npz --set n_clusters=two", "'n_clusters' parameter .* must be an int"),
        ("kmeans -o m.npz --set n_clusters=2 --set init={1:2}", "init"),
        ("kmeans -o m.npz --set n_clusters=5", "fewer rows"),
        ("kmeans -o small.csv", "would replace its data"),
        ("kmeans -o .", "not a regular file"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(small, arguments, cause):
    with pytest.raises(InputError, match=cause):
        fit(*arguments.split(), "small.csv", "--drop", "id")
    assert [path.name for path in Path().iterdir()] == ["small.csv"]
