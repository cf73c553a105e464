import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from sklearn.base import clone

import hive.ml
from hive.core import HiveError, InputError
from hive.ml import KMeans, load_model, save_model
from hive.ml.catalog import ESTIMATORS
from hive.ml.io import npz

# These files are never regenerated: a new format gets a folder of its own.
VERSION_1 = Path(__file__).with_name("models") / "version-1"


@pytest.fixture
def saved(digits):
    model = KMeans(np.int64(3), random_state=0, tol=0.01).fit(digits.astype(np.float32))
    save_model(model, "model.npz")
    return model


def rewrite(header=(), **arrays):
    with np.load("model.npz") as archive:
        contents = dict(archive)
    contents["header"] = json.dumps(json.loads(contents["header"].item()) | dict(header))
    np.savez("model.npz", **contents | arrays)


def test_a_loaded_model_is_the_one_that_was_saved(saved, digits):
    loaded = load_model("model.npz")
    assert loaded.get_params() == saved.get_params()
    for name in ("cluster_centers_", "feature_names_in_", "inertia_", "n_iter_", "n_features_in_"):
        assert_array_equal(getattr(loaded, name), getattr(saved, name), strict=True)
    assert_array_equal(loaded.predict(digits), saved.labels_)


def test_numpy_alone_reads_the_file_without_pickle(saved):
    with np.load("model.npz", allow_pickle=False) as archive:
        contents = dict(archive)
    assert json.loads(contents["header"].item())["version"] == 1
    assert_array_equal(contents["cluster_centers_"], saved.cluster_centers_)
    assert list(contents["feature_names_in_"]) == list(saved.feature_names_in_)


def test_given_centers_are_kept_and_a_generator_is_not(blobs):
    model = KMeans(5, init=blobs[:5], random_state=np.random.RandomState(0)).fit(blobs)
    save_model(model, "any name")
    loaded = load_model("any name")
    assert_array_equal(loaded.init, blobs[:5])
    assert loaded.random_state is None
    assert not hasattr(loaded, "feature_names_in_")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"header": {"version": 2}}, "model.npz .* newer version.*\nUpgrade hivectl-gpu-ml"),
        ({"header": {"version": "1"}}, "not a hive model.*format version"),
        ({"header": {"estimator": "Oracle"}}, "unknown estimator Oracle"),
        ({"header": {"parameters": {"magic": 1}}}, "unknown parameter magic"),
        ({"header": {"format": "other"}}, "not a hive model"),
        ({"cluster_centers_": np.zeros((3, 2))}, "damaged.*cluster_centers_"),
        ({"cluster_centers_": np.full((3, 64), np.nan)}, "damaged.*cluster_centers_"),
        ({"feature_names_in_": np.array(["a"] * 64, object)}, "damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(saved, change, cause):
    rewrite(**change)
    with pytest.raises(InputError, match=cause):
        load_model("model.npz")


@pytest.mark.parametrize("length", [0, 3, 500, -20])
def test_a_truncated_file_is_refused(saved, length):
    path = Path("model.npz")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="not a hive model, or is damaged"):
        load_model(path)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"Cannot read gone\.npz: No such file"):
        load_model("gone.npz")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch, tmp_path):
    def fill_the_disk(zipped, *_):
        zipped.writestr("half", b"half")
        raise OSError(28, "No space left on device")

    before = Path("model.npz").read_bytes()
    monkeypatch.setattr(npz, "write_array", fill_the_disk)
    with pytest.raises(HiveError, match="No space left"):
        save_model(saved, "model.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_model_that_could_not_be_loaded_is_not_saved(saved):
    with pytest.raises(InputError, match="changed after its fit"):
        save_model(saved.set_params(n_clusters=4), "other.npz")
    with pytest.raises(InputError, match="Cannot save a sklearn"):
        save_model(sklearn.cluster.KMeans(), "other.npz")
    assert not Path("other.npz").exists()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_comes_back_with_its_attributes_and_answers(name, blobs):
    info = ESTIMATORS[name]
    X = pd.DataFrame(blobs, columns=["a", "b", "c"])
    labels = np.array(["u", "v", "w"], object)[np.arange(300) % 5 % 3]
    y = {"classifier": labels, "regressor": blobs[:, :2] ** 2}.get(info.estimator_type)
    model = getattr(hive.ml, info.class_name)().fit(X, y)
    save_model(model, "m.npz")
    loaded = load_model("m.npz")
    assert loaded.get_params() == model.get_params()
    for attribute in (item for item in vars(model) if item.endswith("_") and item != "labels_"):
        assert_array_equal(getattr(loaded, attribute), getattr(model, attribute), attribute)
    for method in ("predict", "predict_proba", "transform", "kneighbors"):
        if hasattr(model, method):
            answers = (getattr(item, method)(X[["c", "a", "b"]]) for item in (loaded, model))
            assert_array_equal(*answers)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_of_format_version_1_still_loads(name):
    """The released `hive ml fit` wrote each of these files from rows.csv."""
    rows, info = pd.read_csv(VERSION_1 / "rows.csv"), ESTIMATORS[name]
    X, y = (
        rows[["a", "b", "c"]],
        rows.get({"classifier": "label", "regressor": "y"}.get(info.estimator_type)),
    )
    loaded = load_model(VERSION_1 / f"{name}.npz")
    fresh = clone(loaded).fit(X, y)
    for method in ("predict", "predict_proba", "transform", "kneighbors"):
        if hasattr(fresh, method):
            actual, expected = (
                getattr(item, method)(X[["c", "a", "b"]]) for item in (loaded, fresh)
            )
            assert np.array(actual) == pytest.approx(np.array(expected), abs=1e-3)


def test_the_catalog_has_every_public_estimator():
    others = {"Workers", "connect", "load_model", "save_model"}
    assert {info.class_name for info in ESTIMATORS.values()} == set(hive.ml.__all__) - others


def test_class_weights_keep_their_classes_and_the_device_is_not_kept(blobs):
    model = hive.ml.LogisticRegression(class_weight={0: 1, 1: 3.5}).fit(blobs, np.arange(300) % 2)
    save_model(model.set_params(device="cuda"), "m.npz")
    loaded = load_model("m.npz")
    assert (loaded.class_weight, loaded.device) == ({0: 1, 1: 3.5}, "auto")


def test_a_function_that_predictions_need_is_not_silently_lost(blobs):
    model = hive.ml.KNeighborsRegressor(weights=np.exp).fit(blobs, blobs[:, 0])
    with pytest.raises(InputError, match="weights is a function"):
        save_model(model, "m.npz")


def test_the_rows_of_a_neighbors_model_are_mapped_and_checked(blobs):
    save_model(hive.ml.NearestNeighbors().fit(da.from_array(blobs, chunks=(70, 3))), "m.npz")
    with Path("m.npz").open("rb") as file, np.load(file) as contents:
        assert_array_equal(contents["X"], blobs)
        mapped = npz.map_array(file, contents.zip, "X")
    assert isinstance(mapped.base, np.memmap)
    assert mapped.ctypes.data % 64 == 0
    Path("bad.npz").write_bytes(Path("m.npz").read_bytes().replace(blobs[-1].tobytes(), bytes(24)))
    with pytest.raises(InputError, match="damaged"):
        load_model("bad.npz")
