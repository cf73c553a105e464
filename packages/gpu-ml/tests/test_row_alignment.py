"""Rows keep their own targets, weights and results, whatever Dask has done to them."""

import operator
import os
import signal
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.linear_model
import sklearn.neighbors
import sklearn.preprocessing
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline

from hive import ml
from hive.core import InputError

FEATURES = ["a", "b", "c"]
ROWS = 240


def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=FEATURES)
    y = frame.a + 2 * frame.b + 3 * frame.c + random.normal(size=ROWS)
    keys = random.permutation(ROWS)
    return frame.assign(y=y, w=random.uniform(0.1, 3, ROWS), key=keys, group=keys // 2)


def merged():
    whole = table()
    left = dd.from_pandas(whole[[*FEATURES, "key", "group"]], 4)
    return left.merge(dd.from_pandas(whole[["y", "w", "key"]], 3), on="key")


# Gives another order every time, as a shuffle may.
scrambled = operator.methodcaller("sample", frac=1)


def with_other_table(df, **options):
    other = dd.from_pandas(pd.DataFrame({"key": np.arange(ROWS), "extra": 1.0}), 2)
    return df.merge(other, on="key", **options).drop(columns="extra")


def through_parquet(df):
    path = f"table-{len(list(Path().glob('table-*')))}"
    df.repartition(npartitions=6).to_parquet(path, write_index=False)
    return dd.read_parquet(path)


def by_group(df, split_out):
    how = {name: "max" if name == "key" else "mean" for name in df.columns if name != "group"}
    return df.groupby("group").agg(how, split_out=split_out).reset_index()


# Each keeps the columns, and gives the same set of rows every time.
OPERATIONS = {
    "merge": with_other_table,
    "broadcast merge": lambda df: with_other_table(df, broadcast=True),
    "shuffle": lambda df: df.shuffle("group"),
    "groupby": lambda df: by_group(df, 1),
    "split groupby": lambda df: by_group(df, 3),
    "set_index": lambda df: df.assign(place=df.group).set_index("place"),
    "sort": lambda df: df.sort_values("group"),
    "drop_duplicates": lambda df: df.drop_duplicates("key"),
    "filter": lambda df: df[df.a > -1],
    "assign": lambda df: df.assign(c=df.c - df.a),
    "assign from a function": lambda df: df.assign(b=df.map_partitions(lambda p: p.b + p.y)),
    "reset_index": lambda df: df.reset_index(drop=True),
    "concat": lambda df: dd.concat([df[df.key % 2 == 0], df[df.key % 2 == 1]]),
    "fewer partitions": lambda df: df.repartition(npartitions=min(df.npartitions, 2)),
    "one partition": lambda df: df.repartition(npartitions=1),
    "scramble": lambda df: df.map_partitions(scrambled),
    "persist": lambda df: df.persist(),
    "parquet": through_parquet,
}

SORTING = {"set_index", "sort"}

# Each works on pandas and on Dask.
SELECTIONS = {
    "columns": lambda df: df[FEATURES],
    "drop": lambda df: df.drop(columns=["y", "w", "key", "group"]),
    "converted": lambda df: df[FEATURES].fillna(0).astype(float) * 2,
    "standardised": lambda df: (df[FEATURES] - df[FEATURES].mean()) / df[FEATURES].std(),
    "ratio": lambda df: df[FEATURES].div(df.w + 1, axis=0),
}

START = np.eye(3)
MODELS = {
    "linear": (ml.LinearRegression(), sklearn.linear_model.LinearRegression()),
    "ridge": (ml.Ridge(3), sklearn.linear_model.Ridge(3)),
    "lasso": (ml.Lasso(0.1, tol=1e-9), sklearn.linear_model.Lasso(0.1, tol=1e-9)),
    "logistic": (
        ml.LogisticRegression(tol=1e-9),
        sklearn.linear_model.LogisticRegression(tol=1e-9, solver="newton-cholesky"),
    ),
    "kmeans": (
        ml.KMeans(3, init=START, max_iter=2),
        sklearn.cluster.KMeans(3, init=START, max_iter=2),
    ),
    "neighbour regression": (ml.KNeighborsRegressor(3), sklearn.neighbors.KNeighborsRegressor(3)),
    "neighbour vote": (ml.KNeighborsClassifier(3), sklearn.neighbors.KNeighborsClassifier(3)),
    "pipeline": (
        make_pipeline(ml.StandardScaler(), ml.PCA(3), ml.Ridge(3)),
        make_pipeline(sklearn.preprocessing.StandardScaler(), sklearn.linear_model.Ridge(3)),
    ),
}

SCHEDULERS = ["threads", "threads with tasks", "synchronous", "cluster"]


USES = {
    "assign": lambda df, lazy: df.assign(result=lazy).compute(),
    "assign and select": lambda df, lazy: df.assign(result=lazy)[["key", "result"]].compute(),
    "compute with the frame": lambda df, lazy: side_by_side(*dask.compute(df, lazy)),
    "compute with a column": lambda df, lazy: side_by_side(*dask.compute(df[["key"]], lazy)),
    "filter": lambda df, lazy: df.assign(result=lazy)[lazy > 0].compute(),
}


def side_by_side(frame, result):
    assert_array_equal(result.index, frame.index)
    return frame.assign(result=result.to_numpy())


@contextmanager
def scheduled(name, dask_client):
    if name == "cluster":
        with dask_client.as_current(), dask.config.set({"dataframe.shuffle.method": "p2p"}):
            yield
    else:
        scheduler, _, method = name.partition(" with ")
        config = {"scheduler": scheduler, "dataframe.shuffle.method": method or "disk"}
        with dask.config.set(config, num_workers=4):
            yield


def fitted_and_scored(model, select, df):
    X, y = select(df), df.y > 0 if is_classifier(model) else df.y
    takes_weights = not isinstance(model, Pipeline) and not hasattr(model, "kneighbors")
    model = clone(model).fit(X, y, **({"sample_weight": df.w} if takes_weights else {}))
    return model, model.score(X, y, sample_weight=df.w)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@settings(max_examples=7, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    operations=st.lists(st.sampled_from(list(OPERATIONS)), min_size=1, max_size=3),
    selection=st.sampled_from(list(SELECTIONS)),
    name=st.sampled_from(list(MODELS)),
)
def test_fits_scores_and_predictions_match_scikit_learn_on_the_computed_frame(
    dask_client, operations, selection, name, scheduler
):
    select, (hive_model, sklearn_model) = SELECTIONS[selection], MODELS[name]
    sorts = bool(SORTING & set(operations))
    # Dask's optimiser can hang on a cluster when it asks twice in a row for the same quantiles.
    assume(not (sorts and scheduler == "cluster"))
    with scheduled(scheduler, dask_client):
        df = dd.from_pandas(table(), 4)
        for operation in operations:
            df = OPERATIONS[operation](df)
        model, score = fitted_and_scored(hive_model, select, df)
        lazy = model.predict(select(df))
        # Dask computes a sorted frame by another plan than its columns, with another order of ties.
        computed = USES["assign" if sorts else "compute with the frame"](df, lazy)
    predicted = computed.pop("result")
    expected, expected_score = fitted_and_scored(sklearn_model, select, computed)
    assert score == pytest.approx(expected_score, rel=1e-6)
    assert_allclose(predicted, expected.predict(select(computed)), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_every_estimator_pairs_the_columns_of_a_merge(name):
    select, (hive_model, sklearn_model) = SELECTIONS["columns"], MODELS[name]
    model, score = fitted_and_scored(hive_model, select, merged().map_partitions(scrambled))
    expected, expected_score = fitted_and_scored(sklearn_model, select, table())
    assert score == pytest.approx(expected_score, rel=1e-6)
    X = table()[FEATURES]
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["logistic", "neighbour regression"])
def test_blocks_that_are_read_again_in_each_pass_stay_paired(name, monkeypatch):
    monkeypatch.setattr("hive.ml.engine.has_free_memory", lambda: False)
    select, (hive_model, sklearn_model) = SELECTIONS["columns"], MODELS[name]
    df = dd.from_pandas(table(), 3).map_partitions(scrambled)
    _, score = fitted_and_scored(hive_model, select, df)
    assert score == pytest.approx(fitted_and_scored(sklearn_model, select, table())[1])


def test_only_the_columns_that_are_used_are_read(monkeypatch):
    read = set()

    def load(number, columns=None):
        read.update(columns or ["all"])
        return table()[number::3][columns or slice(None)]

    df = dd.from_map(load, range(3), meta=table()[:0]).shuffle("group")
    ml.Ridge().fit(df[df.w > 1].drop(columns=["y", "w", "key", "group", "c"]), df[df.w > 1].y)
    assert read == {"a", "b", "y", "w", "group"}
    read.clear()
    make_pipeline(ml.StandardScaler(), ml.Ridge()).fit(df[["a"]], df.y)
    assert read == {"a", "y", "group"}


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
@pytest.mark.parametrize("name", ["pipeline", "neighbour regression"])
def test_a_lazy_result_lines_up_with_its_frame(dask_client, scheduler, name):
    whole = table()
    with scheduled(scheduler, dask_client):
        model, df = clone(MODELS[name][0]).fit(whole[FEATURES], whole.y), merged()
        expected = pd.Series(model.predict(whole[FEATURES]), whole.key)
        for use in USES.values():
            actual = use(df, model.predict(df[FEATURES]))
            assert len(actual) > 100
            assert_allclose(actual.result, expected[actual.key])


def test_each_fitted_row_leaves_itself_out_however_dask_partitions_the_files():
    df = through_parquet(dd.from_pandas(table(), 1))
    model = ml.KNeighborsRegressor(3).fit(df[["a"]], df.y)
    expected = sklearn.neighbors.KNeighborsRegressor(3).fit(table()[["a"]], table().y)
    assert_allclose(df.assign(result=model.predict(None)).compute().result, expected.predict(None))


def test_slices_of_one_array_are_paired():
    array = merged()[[*FEATURES, "y"]].map_partitions(scrambled).values
    for name in ("linear", "neighbour regression"):
        hive_model, sklearn_model = (clone(model) for model in MODELS[name])
        score = hive_model.fit(array[:, :3], array[:, 3]).score(array[:, :3], array[:, 3])
        X, y = table()[FEATURES], table().y
        assert score == pytest.approx(sklearn_model.fit(X, y).score(X, y))


def test_arrays_from_one_loader_call_are_paired():
    calls = []

    @dask.delayed(nout=2)
    def load(number):
        calls.append(number)
        part = scrambled(table()[number::3])
        return part[FEATURES].to_numpy(), part.y.to_numpy()

    parts = [load(number) for number in range(3)]
    X = da.concatenate([da.from_delayed(X, (80, 3), float) for X, _ in parts])
    y = da.concatenate([da.from_delayed(y, (80,), float) for _, y in parts])
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)
    assert sorted(calls) == [0, 1, 2]


UNPROVABLE = {
    "separate arrays": lambda df: (df[FEATURES].values, df.y.values),
    "a frame and an array": lambda df: (df[FEATURES], df.y.values),
    "targets in memory": lambda df: (df[FEATURES], df.y.compute()),
    "features in memory": lambda df: (df[FEATURES].compute(), df.y),
    "shifted features": lambda df: (df[FEATURES].shift(1).fillna(0), df.y),
    "other partitions": lambda df: (df[FEATURES].repartition(npartitions=1), df.y),
}


@pytest.mark.parametrize("case", UNPROVABLE)
def test_rows_that_cannot_be_matched_are_refused_until_the_frame_is_persisted(case):
    with pytest.raises(InputError, match="cannot be matched") as caught:
        ml.Ridge().fit(*UNPROVABLE[case](merged()))
    assert "df.persist()" in caught.value.remedy
    X, y = UNPROVABLE[case](merged().persist())
    expected = sklearn.linear_model.Ridge().fit(np.asarray(X), np.asarray(y))
    assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)


@pytest.mark.parametrize(
    ("scheduler", "operation"),
    [
        *product(SCHEDULERS, ["merge", "broadcast merge", "shuffle", "split groupby"]),
        *product(["threads", "threads with tasks"], sorted(SORTING)),
    ],
)
def test_each_of_dasks_shuffles_is_recognised(dask_client, scheduler, operation):
    with scheduled(scheduler, dask_client):
        df = OPERATIONS[operation](dd.from_pandas(table(), 4))
        for X in (df[FEATURES], df[FEATURES].values):
            with pytest.raises(InputError, match="cannot be matched"):
                ml.KMeans(2).fit(X, sample_weight=np.ones(ROWS))


@pytest.mark.parametrize("operation", ["merge", "broadcast merge", "shuffle"])
@pytest.mark.parametrize("scheduler", ["threads", "threads with tasks", "cluster"])
def test_the_result_of_any_shuffle_has_a_fixed_order_once_persisted(
    dask_client, scheduler, operation
):
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    with scheduled(scheduler, dask_client):
        df = dd.from_pandas(table(), 4)
        keys = dd.from_pandas(table()[["key"]], 2)
        broadcast = operation == "broadcast merge"
        df = df.shuffle("group") if operation == "shuffle" else df.merge(keys, broadcast=broadcast)
        df = df.persist()
        for X, y in [(df[FEATURES].values, df.y.values), (df[FEATURES], df.y.compute())]:
            assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)


def numbered_by_cumsum(df):
    return df.assign(number=df.assign(one=1).one.cumsum()).set_index("number")


def numbered_by_an_array(df):
    return dd.from_dask_array(df.to_dask_array(lengths=True), columns=list(df.columns))


@pytest.mark.parametrize("numbered", [numbered_by_cumsum, numbered_by_an_array])
def test_an_index_that_counts_shuffled_rows_does_not_fix_their_order(numbered):
    df = numbered(merged())
    with pytest.raises(InputError, match="cannot be matched"):
        ml.Ridge().fit(df[FEATURES], df.y.compute())
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    for X, y in [(df[FEATURES], df.y), (numbered(dd.from_pandas(table(), 3))[FEATURES], table().y)]:
        assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_columns_that_were_persisted_apart_after_a_shuffle_are_refused(dask_client, scheduler):
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    with scheduled(scheduler, dask_client):
        plain, df = dd.from_pandas(table(), 4), merged()
        apart = [
            (df[FEATURES], df.y),
            (plain[FEATURES].map_partitions(scrambled), plain.y.map_partitions(scrambled)),
        ]
        apart += [(df[FEATURES].values, df.y.values)] if scheduler == "cluster" else []
        for X, y in apart:
            with pytest.raises(InputError, match="persisted separately"):
                ml.Ridge().fit(X.persist(), y.persist())
        whole = df.persist()
        aligned = [
            (whole[FEATURES].persist(), whole.y.persist()),
            (whole[FEATURES].values.persist(), whole.y.values.persist()),
            (plain[FEATURES].persist(), plain.y.persist()),
            dask.persist(plain[FEATURES], plain.y),
        ]
        for X, y in aligned:
            assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)


def test_a_frame_from_a_bag_gets_a_lazy_result():
    whole = table()
    model = ml.Ridge().fit(whole[FEATURES], whole.y)
    with dask.config.set(scheduler="threads"):
        df = dask.bag.from_sequence(whole.to_dict("records"), npartitions=3).to_dataframe()
        assert_allclose(model.predict(df).compute(), model.predict(whole))


def test_frames_sorted_by_a_unique_index_pair_by_position():
    X = dd.from_pandas(table()[[*FEATURES, "key"]], 4).set_index("key")
    y = dd.from_pandas(table()[::-1].reset_index()[["y", "key"]], 3).set_index("key").y
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    assert_allclose(ml.Ridge().fit(X, y).coef_, expected.coef_)


def test_neighbors_are_numbered_only_in_data_with_a_fixed_order():
    queries, df = table()[FEATURES][:5], merged()
    with pytest.raises(InputError, match="fitted data cannot be numbered"):
        ml.NearestNeighbors().fit(df[FEATURES]).kneighbors(queries)
    with pytest.raises(InputError, match="X cannot be numbered"):
        ml.NearestNeighbors(1).fit(queries).kneighbors_graph(df[FEATURES])
    for fixed in (df.persist(), df.set_index("key")):
        _, indices = ml.NearestNeighbors(1).fit(fixed[FEATURES]).kneighbors(queries)
        assert_array_equal(fixed[FEATURES].compute().iloc[indices[:, 0]], queries)


@pytest.mark.parametrize("change", [np.flipud, np.square])
def test_a_search_refuses_files_that_changed_after_the_fit(change, monkeypatch):
    monkeypatch.setattr("hive.ml.engine.has_free_memory", lambda: False)
    X = table()[FEATURES].to_numpy()
    np.save("rows.npy", X)
    model = ml.NearestNeighbors().fit(
        da.from_delayed(dask.delayed(np.load)("rows.npy"), X.shape, float)
    )
    assert_array_equal(model.kneighbors(X, 1)[1].ravel(), range(ROWS))
    np.save("rows.npy", change(X))
    with pytest.raises(InputError, match="computed it again"):
        model.kneighbors(X)


def test_a_fit_refuses_blocks_whose_rows_change_between_passes(monkeypatch):
    monkeypatch.setattr("hive.ml.engine.has_free_memory", lambda: False)
    df = merged().map_partitions(scrambled).sample(frac=0.5, random_state=0)
    with pytest.raises(InputError, match="computed it again"):
        ml.KMeans(2).fit(df[FEATURES])


def test_a_label_that_the_first_pass_did_not_see_is_refused():
    labels = iter([[0, 2, 0, 2], [0, 1, 0, 2]])
    y = da.from_delayed(dask.delayed(lambda: np.array(next(labels)))(), (4,), int)
    with pytest.raises(InputError, match="computed it again"):
        ml.LogisticRegression().fit(np.eye(4), y)


def dying_once(marker):
    """Return a function that kills the first worker to call it, and passes its argument on."""

    def step(value):
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    return step


@pytest.mark.slow
def test_columns_stay_paired_when_a_worker_is_lost_between_them(dask_client, tmp_path):
    with scheduled("cluster", dask_client):
        df = merged().map_partitions(scrambled)
        y = df.y.map_partitions(dying_once(tmp_path / "died"), meta=df.y._meta)
        model = ml.Ridge().fit(df[FEATURES], y)
    assert (tmp_path / "died").exists()
    expected = sklearn.linear_model.Ridge().fit(table()[FEATURES], table().y)
    assert_allclose(model.coef_, expected.coef_)
    dask_client.wait_for_workers(2)


@pytest.mark.slow
def test_a_search_lines_up_when_its_queries_are_lost_with_a_worker(dask_client, tmp_path):
    whole, die = table(), dying_once(tmp_path / "died")
    expected = sklearn.neighbors.KNeighborsRegressor(3).fit(whole[FEATURES], whole.y)
    with scheduled("cluster", dask_client):
        model = ml.KNeighborsRegressor(3, weights=lambda actual: np.ones_like(die(actual)))
        df = merged().map_partitions(scrambled)
        actual = df.assign(result=model.fit(df[FEATURES], df.y).predict(df[FEATURES])).compute()
    assert (tmp_path / "died").exists()
    assert_allclose(actual.result, expected.predict(actual[FEATURES]))
    dask_client.wait_for_workers(2)
