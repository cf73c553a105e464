"""Labels and ids stay as typed, ids are not features, and results stay with their rows."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score

import hive.ml
from hive.core import InputError
from hive.ml.io import dataset, ids
from hive.ml.io.formats import table
from hive_testing.tables import kept, ml, read, write


def csv_of(cells, column="y"):
    return f"x,{column}\n" + "".join(f"1,{cell}\n" for cell in cells)


def labels(*patterns, **request):
    y = read(*patterns, target=["y"], classes=True, missing="drop", **request).y.compute()
    return y.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["NA", "EU", "null", "NaN", "N/A", ""], ["NA", "EU", "null", "NaN", "N/A"]),
        (['"NA"', '"EU"', "NA"], ["NA", "EU"]),
        (['"1"', '"NA"', "NA"], ["1", "NA"]),
        (['"a, b"', "NA"], ["a, b", "NA"]),
        (["+", "-"], ["+", "-"]),
        (["+1", "-1.0", "1e+01", "NA", "?"], [1, -1, 10]),
        (["1E5", "2E3"], ["1E5", "2E3"]),
        (["TRUE", "FALSE", "NA"], ["TRUE", "FALSE"]),
        (["9007199254740993", "1"], ["9007199254740993", "1"]),
    ],
)
def test_a_label_is_missing_only_where_the_file_says_so(cells, expected):
    assert repr(labels(write("a.csv", csv_of(cells)))) == repr(expected)


def test_a_bare_na_among_words_is_reported_and_can_be_declared_missing(caplog):
    write("a.csv", "x,y\n1,NA\n2,EU\n3,AS\n")
    line = "fit logistic-regression a.csv --target y --missing drop -o m.npz --json"
    assert ml(line)["classes"] == ["AS", "EU", "NA"]
    assert "add --missing-label NA" in caplog.text
    assert ml(f"{line} --missing-label NA")["classes"] == ["AS", "EU"]


@pytest.mark.parametrize("odd", ["007", "other", "true"])
@pytest.mark.parametrize("position", [0, 250, 300])
def test_the_type_of_labels_does_not_depend_on_where_an_odd_one_is(odd, position, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 1000)
    cells = ["7", "8"] * 150
    cells.insert(position, odd)
    write("t/1.csv", csv_of(cells[:280]))
    write("t/2.csv", csv_of(cells[280:]))
    assert labels(write("a.csv", csv_of(cells))) == labels("t") == cells


def test_a_repeated_header_or_a_row_of_totals_does_not_make_labels_text():
    assert labels(write("a.csv", "y,x\n1,5\n\ufeffy,x\n2,6\ny,x\n3,7\nTotal,18\n")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("last", "rows"), [("average,9", 4), ("Mean,2.33", 3), ("sum,7", 3), ("good,7", 4)]
)
def test_a_last_label_such_as_average_is_a_summary_only_if_the_numbers_agree(last, rows):
    assert len(labels(write("a.csv", f"y,x\ngood,1\nbad,2\nbad,4\n{last}\n"))) == rows
    assert len(labels(write("a.csv", "y,x\ntotal,1\npartial,2\ntotal,3\n"))) == 3


def test_an_unnamed_column_that_starts_empty_is_a_feature_if_it_has_a_value_later():
    data = read(write("a.csv", "1,2,,\n" * 300 + "3,4,5,\n"), missing=0.0)
    assert data.X.compute()[[0, -1]].tolist() == [[1, 2, 0], [3, 4, 5]]


@pytest.mark.parametrize(
    ("columns", "as_kept", "as_labels"),
    [
        ([[7], ["007"], [None]], {"7", "007", None}, {"7", "007"}),
        ([pa.array([1], pa.int8()), [2**40], [3.0]], {1, 2**40, 3}, {1, 2**40, 3}),
        ([pa.array([2**63], pa.uint64()), [-1]], {str(2**63), "-1"}, {str(2**63), "-1"}),
    ],
)
def test_a_column_has_the_same_values_whichever_file_comes_first(columns, as_kept, as_labels):
    names = [f"{position}.parquet" for position in range(len(columns))]
    for name, column in zip(names, columns, strict=True):
        pq.write_table(pa.table({"x": [1], "y": column}), name)
    for order in itertools.permutations(names):
        assert set(kept(read(*order, keep=["y"]), "y")) == as_kept
        assert set(labels(*order)) == as_labels


@pytest.mark.parametrize(
    ("classes", "cells"),
    [
        (["1", "2", "other"], "1 2"),
        (["NA", "7", "EU"], "NA 7"),
        ([False, True], "FALSE TRUE"),
        ([1, 2], "1.000 2.000"),
        (["'@a", "'@b"], "'@a '@b"),
    ],
)
def test_true_labels_are_read_as_the_models_classes_are(classes, cells):
    X = pd.DataFrame({"x": range(len(classes))})
    hive.ml.save_model(hive.ml.KNeighborsClassifier(1).fit(X, classes), "m.npz")
    write("a.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(cells.split())))
    assert ml("predict m.npz a.csv --target y -o out.parquet --json")["score"] == 1


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_an_id_beside_an_embedding_does_not_decide_the_clusters(blobs, suffix, caplog):
    docs, name = pd.DataFrame({"id": range(300), "v": list(blobs)}), f"docs.{suffix}"
    write(
        name,
        docs.to_parquet() if suffix == "parquet" else docs.to_json(orient="records", lines=True),
    )
    report = ml(f"fit kmeans {name} --set n_clusters=5 -o m.npz --json")
    assert (report["features"], report["id_columns"]) == (["v[0]", "v[1]", "v[2]"], ["id"])
    assert "Column 'id' is left out of the features" in caplog.text
    ml(f"predict m.npz {name} -o out.npy")
    assert adjusted_rand_score(np.arange(300) % 5, np.load("out.npy")) == 1


def test_only_some_names_are_those_of_ids():
    yes = "id ID _id user_id userId PassengerId userid ID_code uuid index # row_number level_0"
    no = "grid valid humid width idle heat_index input_ids video lipid_level x"
    assert [name for name in f"{yes} {no}".split() if ids.is_named_like_an_id(name)] == yes.split()


@pytest.mark.parametrize("max_hashed_rows", [1000, 30])
def test_an_id_is_distinct_over_all_chunks_and_files(max_hashed_rows, monkeypatch, caplog):
    monkeypatch.setattr(table, "CHUNK_BYTES", 200)
    monkeypatch.setattr(ids, "MAX_HASHED_ROWS", max_hashed_rows)
    write("1.csv", csv_of([*range(100), "", ""], "id"))
    pd.DataFrame({"x": 1, "id": range(100, 200)}).to_parquet("2.parquet")
    pd.DataFrame({"x": 1, "id": range(50, 150)}).to_parquet("3.parquet")
    assert read("1.csv", "2.parquet").columns.features.names == ["x"]
    assert read("1.csv", "3.parquet", missing=0.0).columns.features.names == ["x", "id"]
    assert "is a feature, since some values repeat" in caplog.text


def test_an_id_is_a_feature_on_request_and_a_price_index_is_not_an_id():
    write("a.csv", "id,index,doc_id\n1,10.5,a\n2,11.25,b\n")
    assert read("a.csv").columns.features.names == ["index"]
    assert read("a.csv", features=["id"]).columns.features.names == ["id"]
    with pytest.raises(InputError, match=r"No column .*\n.*--features id,doc_id"):
        read("a.csv", drop=["index"])


@pytest.mark.parametrize("columns", [["id", "a"], ["a"]])
@pytest.mark.parametrize("named", [True, False])
def test_a_model_gets_the_id_column_only_if_it_was_fitted_with_one(columns, named):
    rows = pd.DataFrame({"id": [1, 2, 3, 4], "a": [0.5, 4, 1, 7]})
    X = rows[columns] if named else rows[columns].to_numpy()
    hive.ml.save_model(model := hive.ml.Ridge().fit(X, [1, 2, 4, 3]), "m.npz")
    rows.to_csv("a.csv", index=False)
    ml("predict m.npz a.csv -o out.npy")
    assert_allclose(np.load("out.npy"), model.predict(X))


def test_guarded_cells_are_counted_and_read_back_as_they_were():
    texts = ["@u0", "'@u0", "=1+1", "+", "-", "-5", "'-5", "'tis"]
    pd.DataFrame({"=t": texts, "x": range(8)}).to_parquet("a.parquet")
    ml("fit standard-scaler a.parquet --keep =t -o m.npz")
    assert ml("transform m.npz a.parquet --keep =t -o out.csv --json")["guarded_cells"] == 5
    assert "put a ' before 5 cells" in ml("transform m.npz a.parquet --keep =t -o out.csv").stderr
    written = ["'@u0", "''@u0", "'=1+1", "+", "-", "-5", "''-5", "'tis"]
    assert list(pd.read_csv("out.csv")["'=t"]) == written
    assert kept(read("out.csv", keep=["=t"]), "=t") == texts


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "jsonl"])
def test_ids_targets_and_weights_stay_beside_their_rows(suffix, monkeypatch):
    """The rows are in partitions and chunks, and gaps empty one file and thin out the others."""
    monkeypatch.setattr(table, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(dataset, "FETCH_BYTES", 1)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((90, 4)).round(6), columns=list("abyw"))
    rows = rows.mask(random.random(rows.shape) < 0.1).assign(g=rows.index // 30, id=rows.index)
    rows.loc[rows.g == 1, "a"] = np.nan
    for g, part in rows.drop(columns="g").groupby(rows.g):
        Path(f"t/g={g}").mkdir(parents=True)
        {
            "parquet": lambda name, part=part: part.to_parquet(name, row_group_size=7),
            "csv.gz": part.to_csv,
            "jsonl": lambda name, part=part: part.to_json(name, orient="records", lines=True),
        }[suffix](f"t/g={g}/0.{suffix}")
    whole, usable, features = rows.dropna(), rows.dropna(subset=["a", "b"]), ["a", "b", "g"]
    expected = Ridge().fit(whole[features], whole.y, sample_weight=whole.w)
    ml("fit ridge t --target y --weight w --missing drop -o m.npz")
    ml("predict m.npz t --keep id --missing drop -o out.csv")
    out = pd.read_csv("out.csv")
    assert_array_equal(out.id, usable.id)
    assert_allclose(out.prediction, expected.predict(usable[features]))
    ml("fit nearest-neighbors t --drop y,w --missing drop -o m.npz")
    for index in ("m.npz", "t --drop y,w"):
        ml(f"neighbors {index} t -k 1 --keep id --missing drop -o out.csv")
        out = pd.read_csv("out.csv")
        for column in out.columns.drop(["rank", "distance"]):
            assert_array_equal(out[column], usable.id)


@pytest.mark.parametrize(("others", "classes"), [((1.0, 0.0), [1, 0]), ("ab", ["a", "NaN", "b"])])
def test_the_nan_that_spark_writes_in_json_is_missing_only_among_numbers(others, classes):
    rows = [json.dumps({"x": 1, "y": y}) for y in (others[0], "NaN", others[1])]
    data = read(write("a.jsonl", "\n".join(rows)), target=["y"], classes=True, missing="drop")
    assert data.y.compute().tolist() == classes
