import os
import re
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import hive.ml
from hive.core import InputError
from hive.ml import KMeans, devices, load_model, plugin
from hive.ml.catalog import ESTIMATORS
from hive.ml.cli import session
from hive.ml.io import dataset
from hive.ml.io.formats import table
from hive_testing.tables import ml


@pytest.fixture
def small_csv():
    Path("small.csv").write_text("id,x,y\na,0,0\nb,0,1\nc,9,9\nd,9,8\n")


@pytest.fixture
def in_chunks(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 12_000)
    monkeypatch.setattr(dataset, "FETCH_BYTES", 1)


@pytest.fixture
def patients(in_chunks):
    frame = load_diabetes(as_frame=True).frame
    frame["state"] = np.where(frame.target > 140, "ill", "well")
    frame["id"] = [f"p{i:03}" for i in range(len(frame))]
    frame.to_parquet("patients.parquet", row_group_size=100)
    return frame


def test_digits_give_the_librarys_model_and_a_report(hive, digits):
    digits.to_csv("digits.csv", index=False)
    report = hive.json("ml", "fit", "kmeans", "digits.csv", "--set", "n_clusters=10", "-o", "m.npz")
    expected = KMeans(10, random_state=0).fit(digits)
    assert_array_equal(load_model("m.npz").cluster_centers_, expected.cluster_centers_)
    assert report == {
        "estimator": "kmeans",
        "data": ["digits.csv"],
        "output": "m.npz",
        "rows": 1797,
        "dropped_rows": 0,
        "features": list(digits.columns),
        "id_columns": [],
        "target": [],
        "classes": None,
        "parameters": {k: v for k, v in expected.get_params().items() if k != "device"},
        "iterations": expected.n_iter_,
        "score": -expected.inertia_,
        "metric": "minus the inertia",
        "workers": [],
        "simulated": False,
    }


def test_help_has_examples_and_imports_nothing_heavy(hive):
    result = hive("ml", "fit", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "dask", "numba", "pandas", "pyarrow", "sklearn"}
    for command in ("fit", "predict", "transform", "neighbors"):
        assert f"Example: hive ml {command}" in ml(f"{command} --help").stdout


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_gives_the_librarys_answers_with_columns_in_any_order(name, patients):
    info, X = ESTIMATORS[name], patients.iloc[:, :10]
    target = {"regressor": "target", "classifier": "state"}.get(info.estimator_type)
    roles = f"--target {target}" if target else ""
    report = ml(f"fit {name} patients.parquet --drop id,target,state {roles} -o m.npz --json")
    model = getattr(hive.ml, info.class_name)(**report["parameters"]).fit(X, patients.get(target))
    if target:
        assert report["score"] == pytest.approx(model.score(X, patients[target]))
    patients.iloc[:, ::-1].to_csv("new.csv", index=False)
    if info.estimator_type == "index":
        ml("neighbors m.npz new.csv -k 1 --keep id -o out.parquet")
        expected, columns = np.arange(len(X)), "neighbor"
    elif info.estimator_type == "transformer":
        columns = ml("transform m.npz new.csv --keep id -o out.parquet --json")["columns"]
        expected = model.transform(X)
        assert columns == list(model.get_feature_names_out())
    else:
        (columns,) = ml("predict m.npz new.csv --keep id -o out.parquet --json")["columns"]
        expected = model.predict(X)
    out = pd.read_parquet("out.parquet")
    assert list(out.id) == list(patients.id)
    if info.estimator_type == "classifier":
        assert list(out[columns]) == list(expected)
    else:
        assert_allclose(out[columns], expected, atol=1e-8)


def test_weights_and_several_targets_reach_the_fit(patients):
    patients.assign(w=patients.index % 3).to_csv("a.csv", index=False)
    ml("fit Ridge a.csv --features age,bmi --target target,bp --weight w -o m.npz")
    X, y = patients[["age", "bmi"]], patients[["target", "bp"]]
    expected = hive.ml.Ridge().fit(X, y, sample_weight=patients.index % 3)
    report = ml("predict m.npz a.csv --target target,bp -o out.csv --json")
    out = pd.read_csv("out.csv")
    assert list(out.columns) == ["prediction_target", "prediction_bp"]
    assert_allclose(out, expected.predict(X))
    assert report["score"] == pytest.approx(expected.score(X, y))


def test_a_classifier_names_its_classes_and_gives_probabilities(patients):
    fitted = ml("fit logistic_regression patients.parquet --features bmi --target state -o m.npz")
    assert "Classes: ill, well\nScore: 0." in fitted.stdout
    ml("predict m.npz patients.parquet --probabilities -o out.tsv")
    out = pd.read_csv("out.tsv", sep="\t")
    assert list(out.columns) == ["prediction", "probability_ill", "probability_well"]
    assert_allclose(out.iloc[:, 1:], load_model("m.npz").predict_proba(patients[["bmi"]]))


def test_columns_of_npy_files_are_matched_by_position(blobs, in_chunks):
    np.save("X.npy", blobs.astype("f4"))
    np.save("y.npy", blobs @ [1, 2, 3])
    assert ml("fit linear-regression X.npy --target y.npy -o m.npz --json")["score"] > 0.9999
    ml("predict m.npz X.npy -o out.npy")
    assert_allclose(np.load("out.npy"), np.load("y.npy"), atol=1e-3)
    pd.DataFrame({"n": 1, "v": list(blobs)}).to_parquet("a.parquet")
    with pytest.raises(InputError, match=r"takes 3 numbers a row, and a\.parquet gives 4"):
        ml("predict m.npz a.parquet -o out.npy")
    ml("fit standard-scaler X.npy -o m.npz")
    ml("transform m.npz a.parquet --features v -o out.npy")
    assert_allclose(np.load("out.npy"), (blobs - blobs.mean(0)) / blobs.std(0), atol=1e-5)


def test_missing_values_in_new_data_are_filled_with_the_means_of_the_fit():
    Path("old.csv").write_text("x,y\n1,2\n,6\n5,10\n")
    Path("new.csv").write_text("id,x\na,\nb,100\n")
    result = ml("fit linear-regression old.csv --target y --missing mean -o m.npz")
    assert "filled in 1 missing value" in result.stderr
    ml("predict m.npz new.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, [6, 200])
    assert (
        ml("predict m.npz new.csv --keep id --missing drop -o out.csv --json")["dropped_rows"] == 1
    )
    assert list(pd.read_csv("out.csv").id) == ["b"]
    with pytest.raises(InputError, match="line 2: column 'x' has a missing value"):
        ml("predict m.npz new.csv --missing error -o out.csv")


def test_neighbors_of_embeddings_come_with_their_ids_and_the_files_row_numbers(blobs, in_chunks):
    docs = pd.DataFrame({"id": range(1000, 1301), "v": [None, *blobs]})
    docs.to_parquet("docs.parquet", row_group_size=100)
    docs[:8].to_parquet("new.parquet")
    ml(
        "neighbors docs.parquet new.parquet -k 3 --set metric=cosine "
        "--keep id --missing drop -o o.csv"
    )
    out = pd.read_csv("o.csv")
    distances, rows = (
        sklearn.neighbors.NearestNeighbors(metric="cosine").fit(blobs).kneighbors(blobs[:7], 3)
    )
    assert list(out.columns) == ["id", "query", "rank", "neighbor", "neighbor_id", "distance"]
    assert_array_equal(out["query"], np.repeat(range(1, 8), 3))
    assert_array_equal(out["rank"], [1, 2, 3] * 7)
    assert_array_equal(out.neighbor, rows.ravel() + 1)
    assert_array_equal(out[["id", "neighbor_id"]], out[["query", "neighbor"]] + 1000)
    assert_allclose(out.distance, distances.ravel(), atol=1e-9)


def test_kept_text_is_unchanged_except_that_csv_formulas_are_escaped(small_csv):
    ids = ["007", "-5", "=1+1", "-2+3", "@a", 'say "a,b"']
    pd.DataFrame({"=id": ids, "x": "0.50", "y": 0}).to_csv("new.csv", index=False)
    ml("fit kmeans small.csv --keep id --set n_clusters=2 -o m.npz")
    ml("predict m.npz new.csv --keep =id,x -o out.csv")
    ml("predict m.npz new.csv --keep =id -o out.parquet")
    out = pd.read_csv("out.csv", dtype=str)
    assert list(out["'=id"]) == ["007", "-5", "'=1+1", "'-2+3", "'@a", 'say "a,b"']
    assert set(out.x) == {"0.50"}
    assert list(pd.read_parquet("out.parquet")["=id"]) == ids


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.npy"])
def test_an_error_in_the_last_rows_leaves_the_old_output_and_no_other_file(name, patients):
    ml("fit pca patients.parquet --features age,bmi -o m.npz")
    patients.loc[441, "bmi"] = np.inf
    patients.to_parquet("patients.parquet", row_group_size=100)
    Path(name).write_text("old")
    with pytest.raises(InputError, match="row 442: column 'bmi' has an infinite value"):
        ml(f"transform m.npz patients.parquet -o {name}")
    assert Path(name).read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {name, "m.npz", "patients.parquet"}


def test_parquet_and_untidy_csv_give_the_same_file(digits):
    digits = digits[:200] / 7
    digits.to_parquet("a.parquet")
    digits.to_csv("b.csv", sep=";", decimal=",", encoding="utf-16", index=False)
    ml("fit kmeans a.parquet -o a.npz")
    ml("fit kmeans b.csv -o b.npz")
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes()


def test_settings_are_read_as_numbers_words_and_lists(small_csv):
    settings = ["n_clusters = 2", "init=[[0, 0], [9, 9]]", "random_state=none", "n_init=auto"]
    options = shlex.join(f"--set={setting}" for setting in settings)
    assert (
        "4 rows and 2 columns"
        in ml(f"fit k-means small.csv --features y,x -o m.npz {options}").stdout
    )
    model = load_model("m.npz")
    assert model.random_state is None
    assert list(model.feature_names_in_) == ["y", "x"]
    assert_array_equal(model.cluster_centers_, [[0.5, 0], [8.5, 9]])


def test_the_progress_bar_follows_each_pass(patients, monkeypatch):
    shown = []
    monkeypatch.setattr(session, "progress", lambda _: nullcontext(shown.append))
    ml("fit logistic-regression patients.parquet --features bmi --target state -o m.npz")
    assert "Fitting logistic-regression [####################] 100% of pass 2" in shown
    assert any(re.match(r"Fitting .*\[#+ +\]", line) for line in shown)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit kmean small.csv -o m.npz", "Did you mean 'kmeans'"),
        ("fit kmeans small.csv -o m.npz --set n_cluster=2", "Did you mean 'n_clusters'"),
        ("fit kmeans small.csv -o m.npz --set n_clusters", "has no value"),
        ("fit kmeans small.csv -o m.npz --set n_clusters=two", "n_clusters.* must be"),
        ("fit kmeans small.csv -o m.npz --set n_clusters=2 --set init={1:2} --drop id", "init"),
        ("fit kmeans small.csv -o m.npz --set n_clusters=5 --drop id", "fewer rows"),
        ("fit kmeans small.csv -o m.npz --features id,x", "--drop id"),
        ("fit ridge small.csv -o m.npz --target y --missing-label NA", "of a classifier"),
        ("fit kmeans small.csv -o small.csv", "would replace its data"),
        ("fit kmeans small.csv -o .", "not a regular file"),
        ("fit kmeans small.csv -o small.csv/m.npz", "Cannot write in"),
        ("fit kmeans small.csv -o m.npz --target y", "has no target"),
        ("fit kmeans small.csv -o m.npz --missing nan", "--missing cannot be"),
        ("fit kmeans small.csv -o m.npz --upload", "--upload is for work on nodes"),
        ("fit pca small.csv -o m.npz --weight x", "does not support weights"),
        ("fit ridge small.csv -o m.npz", "Name it with --target"),
        ("fit ridge small.csv -o m.npz --target y --features x,y", "both a feature and the target"),
        ("fit ridge small.csv -o m.npz --target id", r"holds text.*\n.* a plain number\.$"),
        ("predict pca.npz small.csv -o out.csv", "Use `hive ml transform`"),
        ("neighbors pca.npz small.csv -o out.csv", "Use `hive ml transform`"),
        ("predict small.csv pca.npz -o out.csv", "not a hive model"),
        ("transform pca.npz small.csv -o out", "format cannot be told"),
        ("transform pca.npz small.csv -o out.npy --keep id", "no place for ids"),
        ("transform pca.npz small.csv -o out.csv --set n_components=1", "cannot change"),
        ("transform pca.npz small.csv -o out.csv --drop x", "needs the column 'x'"),
        ("transform pca.npz other.csv -o out.csv", "no column 'y', which .*\nDid you mean 'Y'"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(small_csv, line, cause):
    Path("other.csv").write_text("x,Y\n1,2\n")
    hive.ml.save_model(hive.ml.PCA().fit(pd.read_csv("small.csv", index_col=0)), "pca.npz")
    with pytest.raises(InputError, match=cause):
        ml(line)
    assert {path.name for path in Path().iterdir()} == {"small.csv", "other.csv", "pca.npz"}


def test_the_doctor_tells_a_machine_with_a_driver_how_to_get_cupy(monkeypatch):
    (check,) = plugin.hive_checks()
    monkeypatch.setattr(devices, "has_driver", lambda: False)
    assert [diagnosis.status for diagnosis in check.run()] == ["ok"]
    monkeypatch.setattr(devices, "has_driver", lambda: True)
    monkeypatch.setattr(devices, "gpu_error", devices.gpu_error.__wrapped__)
    monkeypatch.setitem(sys.modules, "cupy", None)
    (diagnosis,) = check.run()
    assert diagnosis.status == "warning"
    assert "cuda12" in diagnosis.remedy
