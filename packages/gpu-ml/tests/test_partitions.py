import operator
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from hive.core import InputError
from hive.ml import PCA, KMeans, KNeighborsClassifier, LinearRegression, LogisticRegression
from hive.ml.partitions import BlockDataset, add, as_source, class_target, numeric_target


def frame(X):
    return pd.DataFrame(X, columns=list("abc"), index=np.arange(len(X)) + 1000)


def with_unknown_chunks(X):
    padded = da.from_array(np.vstack([np.full((60, 3), 1e9), X]), chunks=(50, 2))
    return padded[padded[:, 0] < 1e9]


def with_empty_partitions(X):
    lazy = dd.from_pandas(frame(np.vstack([X, np.full((200, 3), 1e9)])), npartitions=7)
    return lazy[lazy.a < 1e9]


KINDS = {
    "lists": np.ndarray.tolist,
    "column order": np.asfortranarray,
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "frame": frame,
    "nullable frame": lambda X: frame(X).astype({"a": "Float64", "b": "float64[pyarrow]"}),
    "column chunks": lambda X: da.from_array(X, chunks=(100, 1)),
    "empty chunks": lambda X: da.from_array(X, chunks=((0, 150, 0, 150, 0), 3)),
    "fewer rows in a chunk than clusters": lambda X: da.from_array(X, chunks=(6, 3)),
    "unknown chunks": with_unknown_chunks,
    "unknown column chunks": lambda X: da.from_array(X, chunks=100)[:, da.ones(3, dtype=bool)],
    "dask frame": lambda X: dd.from_pandas(frame(X), npartitions=3),
    "empty partitions": with_empty_partitions,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_same_model(blobs, kind):
    X = KINDS[kind](blobs)
    expected, model = (KMeans(7, random_state=1).fit(data) for data in (blobs, X))
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(np.asarray(model.labels_), expected.labels_)
    assert_allclose(np.asarray(model.transform(X)), expected.transform(blobs))
    assert model.score(X) == pytest.approx(-expected.inertia_)


def test_a_large_array_is_cut_into_blocks_without_changing_the_model():
    X = np.random.default_rng(0).normal(size=(25, 200_000)).astype(np.float32)
    X[::2] += 1
    model = KMeans(2, init=X[:2]).fit(X)
    assert_array_equal(model.labels_, np.arange(25) % 2)
    assert_allclose(model.cluster_centers_[0], X[::2].mean(axis=0), atol=1e-5)


def test_lazy_data_gives_lazy_results_of_its_kind_and_computes_nothing(blobs):
    model = KMeans(5).fit(blobs)
    array, table = da.from_array(blobs, chunks=(100, 2)), dd.from_pandas(frame(blobs), 3)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        actual, distances = model.predict(array), model.transform(array)
        series, columns = model.predict(table), model.transform(table)
    assert (type(actual), actual.shape, actual.dtype) == (da.Array, (300,), np.int32)
    assert (type(distances), distances.shape) == (da.Array, (300, 5))
    assert (type(series), type(columns)) == (dd.Series, dd.DataFrame)
    assert_array_equal(table.assign(label=series).compute().label, model.labels_)
    assert_array_equal(columns.compute().index, frame(blobs).index)


def test_two_models_lazy_results_do_not_mix(blobs):
    models = [KMeans(count, random_state=0).fit(blobs) for count in (2, 5)]
    for X in (da.from_array(blobs, chunks=100), dd.from_pandas(frame(blobs), 3)):
        results = dask.compute(*(model.predict(X) for model in models))
        assert [len(set(actual)) for actual in results] == [2, 5]


def test_data_stays_lazy_through_a_pipeline(blobs):
    X = da.from_array(blobs, chunks=100)
    pipeline = make_pipeline(KMeans(5, random_state=0), KMeans(2, random_state=0)).fit(X)
    assert isinstance(pipeline.predict(X), da.Array)
    assert set(pipeline.predict(X).compute()) == {0, 1}


chunk_sizes = st.lists(st.integers(0, 40), max_size=4).map(
    lambda inner: tuple(np.diff([0, *sorted(inner), 40]).tolist())
)


@settings(max_examples=20)
@given(rows=chunk_sizes, weight_rows=chunk_sizes)
def test_weights_follow_their_rows_however_each_is_partitioned(rows, weight_rows):
    X, weights = np.arange(40.0)[:, None], np.arange(40.0) ** 2
    model = KMeans(1, init=[[0]]).fit(
        da.from_array(X, chunks=(rows, 1)),
        sample_weight=da.from_array(weights, chunks=(weight_rows,)),
    )
    assert model.cluster_centers_[0, 0] == pytest.approx(np.average(X[:, 0], weights=weights))


def test_weights_can_be_a_column_of_a_filtered_dask_frame(blobs):
    lazy = with_empty_partitions(np.abs(blobs))
    model = KMeans(1).fit(lazy[["a", "b"]], sample_weight=lazy.c)
    expected = np.average(np.abs(blobs[:, :2]), weights=np.abs(blobs[:, 2]), axis=0)
    assert_allclose(model.cluster_centers_[0], expected)


def test_a_scalar_weight_applies_to_every_row(blobs):
    model = KMeans(5).fit(blobs)
    assert model.score(blobs, sample_weight=2) == pytest.approx(2 * model.score(blobs))


def test_weights_and_labels_line_up_with_a_parquet_file_whose_partitions_dask_merges(digits):
    digits.to_parquet("digits.parquet", row_group_size=300)
    lazy, names = dd.read_parquet("digits.parquet", split_row_groups=True), list(digits)[20:30]
    model, expected = (
        KMeans(3, random_state=0).fit(table[names], sample_weight=table.pixel_4_4 + 1)
        for table in (lazy, digits)
    )
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert_array_equal(lazy.assign(label=model.labels_).compute().label, expected.labels_)


def with_bad_value(X, value):
    X = X.copy()
    X[150, 1] = value
    return X


BAD_DATA = {
    r"Column 1 has a missing value \(NaN\) in row 150\.": lambda X: with_bad_value(X, np.nan),
    "Column 'b' has an infinite value in row 150": lambda X: frame(with_bad_value(X, np.inf)),
    "Column 'b' has a missing value": lambda X: frame(with_bad_value(X, np.nan)).astype("Float64"),
    "Column 1 has a missing value": lambda X: np.ma.masked_equal(with_bad_value(X, 0), 0),
    "Column 1 .* row 50 of partition 1": lambda X: da.from_array(
        with_bad_value(X, np.nan), chunks=100
    ),
    "Column 'b' .* of partition 1": lambda X: dd.from_pandas(frame(with_bad_value(X, np.nan)), 3),
    "Column 1 holds text": lambda X: with_bad_value(X.astype(object), "many"),
    "Column 'city' holds": lambda X: frame(X).assign(city="Oslo"),
    "Column 'town' holds": lambda X: dd.from_pandas(frame(X).assign(town="Oslo"), 3),
    "Column 'day' holds datetime": lambda X: frame(X).assign(day=pd.Timestamp("2020-01-01")),
    "Column 'kind' holds category": lambda X: frame(X).assign(kind=pd.Categorical([1] * 300)),
    "Column 'b' has values too large": lambda X: frame(with_bad_value(X, 1e200)),
    "2 columns named 'a'": lambda X: frame(X).rename(columns={"b": "a"}),
    "two dimensions": lambda X: da.from_array(X[:, 0]),
    "Reshape your data": lambda X: dd.from_pandas(frame(X), 3).a,
    "no rows": lambda X: with_empty_partitions(X[:0]),
    "no columns": lambda X: frame(X)[[]],
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data_is_refused_with_its_place(blobs, cause):
    with pytest.raises(InputError, match=cause):
        KMeans(2).fit(BAD_DATA[cause](blobs))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.ones(299), "has 299 values, but X has 300 rows"),
        (da.ones(301, chunks=50), "has 301 values, but X has 300 rows"),
        ([1] * 299 + [-1], "negative in row 299"),
        ([1] * 299 + [np.nan], "'sample_weight' has a missing value"),
        (np.ones((300, 2)), "one dimension"),
        (np.zeros(300), "weight is zero"),
    ],
)
def test_bad_weights_are_refused(blobs, weights, cause):
    with pytest.raises(InputError, match=cause):
        KMeans(2).fit(da.from_array(blobs, chunks=100), sample_weight=weights)


@pytest.mark.parametrize("kind", list(KINDS)[6:])
def test_every_lazy_kind_gives_the_other_estimators_the_same_results(blobs, kind):
    X, y = KINDS[kind](blobs), da.from_array(np.arange(300) % 5 % 3, chunks=((151, 149),))
    for model, method in [
        (LinearRegression(), "predict"),
        (PCA(2), "transform"),
        (KNeighborsClassifier(7), "predict_proba"),
    ]:
        expected = getattr(model.fit(blobs, y.compute()), method)(blobs)
        rows = blobs if kind.startswith("fewer") else X
        assert_allclose(np.asarray(getattr(model.fit(X, y), method)(rows)), expected, atol=1e-9)


@pytest.mark.parametrize("held", [False, True])
def test_frames_split_50_50_and_51_49_pair_by_position(held):
    table = pd.DataFrame({"x": np.arange(100.0)})
    X, y = (dd.from_pandas(table, 1).repartition(divisions=[0, i, 99]) for i in (50, 51))
    data = BlockDataset(as_source(X), numeric_target(y.x), y.x)
    parts = (data.hold() if held else data).gather(lambda b: (b.X[:, 0], b.y, b.weights))
    assert_array_equal(np.hstack(parts), [table.x] * 3)


def test_rows_count_past_two_to_the_31():
    chunk = np.broadcast_to(np.float32(1), (2**30, 1))
    X = da.concatenate([da.from_delayed(dask.delayed(lambda: chunk)(), chunk.shape, "f4")] * 3)
    assert BlockDataset(as_source(X)).rows == 3 * 2**30
    block = BlockDataset(as_source([[1.0], [2.0]])).gather(lambda block: block)[0]
    early, late = (replace(block, start=2**32 + i).uniform(7) for i in (0, 1))
    assert early[1] == late[0] != block.uniform(7)[1]


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "c", "a"],
        np.array([7, -1, 9, -1], ">i2"),
        np.array([7, -1, 9, -1], object),
        pd.Series(["b", "a", "c", "a"], dtype="category"),
        pd.Series([7, -1, 9, -1], dtype="Int64"),
        dd.from_pandas(pd.Series(["b", "a", "c", "a"]), 3),
        da.from_array(np.array([7.0, -1, 9, -1]), chunks=((1, 0, 3),)),
    ],
)
def test_labels_of_any_kind_become_positions_in_their_classes(y):
    data = BlockDataset(as_source(da.ones((4, 1), chunks=2)), class_target(y))
    assert data.map_reduce(lambda block: block.y.tolist(), operator.add) == [1, 0, 2, 0]
    assert list(data.target.classes[0]) == sorted(set(np.asarray(y)))


@pytest.mark.parametrize(
    ("read", "y", "cause"),
    [
        (numeric_target, [1, 2, 3], "y has 3 values, but X has 4 rows"),
        (
            numeric_target,
            dd.from_pandas(pd.Series(range(5)), 2),
            "y has 5 values, but X has 4 rows",
        ),
        (
            numeric_target,
            pd.Series([1, 2, 3, None], name="price"),
            "'price' has a missing .* row 3",
        ),
        (numeric_target, ["1", "2", "3", "many"], "'y' holds text"),
        (numeric_target, pd.Series(pd.date_range("2020", periods=4)), "'y' holds datetime"),
        (numeric_target, np.ma.masked_equal([1, 2, 3, 4], 2), "missing value .* row 1"),
        (numeric_target, np.ones((4, 1, 1)), "one or two dimensions"),
        (class_target, ["a", None, "b", "a"], "missing value .* row 1"),
        (class_target, [0, 1, 0.5, 1], "continuous"),
        (class_target, np.array(["a", 1, "b", 1], object), "mixes kinds"),
        (class_target, np.ones((4, 2)), "has 2 columns"),
    ],
)
def test_bad_targets_are_refused_with_their_place(read, y, cause):
    X = as_source(dd.from_pandas(pd.DataFrame({"a": range(4)}), 2))
    with pytest.raises(InputError, match=cause):
        BlockDataset(X, read(y)).map_reduce(lambda block: block.y.sum(), add)


def test_a_score_refuses_labels_of_another_kind(blobs):
    model = LogisticRegression().fit(blobs, np.arange(300) % 2)
    with pytest.raises(InputError, match="labels like '0'"):
        model.score(blobs, ["0", "1"] * 150)
