"""Files, folders and globs as arrays: chunks, embeddings, labels and gaps."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive.ml.io.formats import table
from hive_testing.tables import read

MATRIX = np.arange(300.0).reshape(100, 3)
FRAME = pd.DataFrame(MATRIX, columns=["a", "b", "c"])


@pytest.fixture(autouse=True)
def ten_rows_to_a_chunk(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 640)


def save(frame, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(name, index=False)
    return name


@pytest.mark.parametrize("group", [1, 7, 10, 100])
def test_row_groups_of_any_size_give_chunks_of_about_one_size(group):
    FRAME.to_parquet("a.parquet", row_group_size=group)
    X = read("a.parquet").X
    assert_array_equal(X, MATRIX)
    assert 7 <= X.numblocks[0] <= 15


@pytest.mark.parametrize(
    "array", [MATRIX, np.asfortranarray(MATRIX), MATRIX.astype(">i4"), MATRIX.astype("f2")]
)
def test_an_npy_file_is_read_in_chunks_in_any_order_and_type(array):
    np.save("a.npy", array)
    X = read("a.npy").X
    assert_array_equal(X, MATRIX)
    assert (X.numblocks, X.dtype) == ((10, 1), "f4" if array.dtype == "f2" else "f8")
    data = read("a.npy", features=["column3,column1"], target=["column2"])
    assert_array_equal(data.X, MATRIX[:, [2, 0]])
    assert_array_equal(data.y, MATRIX[:, 1])


def test_records_have_named_columns():
    np.save("a.npy", np.array([("x", 1, [2, 3])], [("id", "U1"), ("n", "i8"), ("v", "f4", 2)]))
    data = read("a.npy", target=["id"], classes=True)
    assert data.columns.features.names == ["n", "v[0]", "v[1]"]
    assert_array_equal(data.X, [[1, 2, 3]])
    assert_array_equal(data.y, ["x"])


@pytest.mark.parametrize("y", [MATRIX[:, 0], MATRIX[:, :2], np.array(["u", "v"] * 50)])
def test_the_target_may_be_a_file_of_its_own(y):
    np.save("X.npy", MATRIX)
    np.save("y.npy", y)
    data = read("X.npy", targets="y.npy", classes=y.dtype.kind == "U")
    assert_array_equal(data.X, MATRIX)
    assert_array_equal(data.y, y)
    np.save("y.npy", y[1:])
    with pytest.raises(InputError, match=r"y.npy has 99 rows, but X.npy has 100"):
        read("X.npy", targets="y.npy", classes=y.dtype.kind == "U")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "pickled objects"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.array(["a"]), "holds text"),
        (np.array([1j]), "holds complex128"),
        (np.zeros((0, 2)), "has no rows"),
        (np.array([[1, 2], [3, np.nan]]), "row 2: column 'column2' has a missing value"),
    ],
)
def test_an_array_that_is_not_a_table_of_numbers_is_refused(array, cause):
    np.save("a.npy", array)
    with pytest.raises(InputError, match=cause):
        read("a.npy").X.compute()


def test_a_file_that_is_cut_short_or_changes_is_refused():
    np.save("a.npy", MATRIX)
    data = read("a.npy")
    os.truncate("a.npy", 1000)
    with pytest.raises(InputError, match="changed while"):
        data.X.compute()
    with pytest.raises(InputError, match="cut short"):
        read("a.npy")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["d", "d/**/part-*", "d/*"])
def test_a_folder_is_read_in_natural_order_with_columns_matched_by_name(suffix, pattern):
    save(FRAME[:0], f"d/in/part-1.{suffix}")
    save(FRAME[:30], f"d/in/part-2.{suffix}")
    save(FRAME[30:][["c", "a", "b"]].assign(extra="x"), f"d/in/part-10.{suffix}")
    for ignored in ("_SUCCESS", ".part-2.parquet.crc", "README.md"):
        Path("d/in", ignored).write_text("not data")
    assert_array_equal(read(pattern).X, MATRIX)


def test_files_that_do_not_belong_together_are_named():
    save(FRAME, "d/1.csv")
    save(FRAME.drop(columns="b"), "d/2.csv")
    with pytest.raises(InputError, match=r"d/2.csv has no column 'b', which d/1.csv has"):
        read("d")
    save(FRAME, "d/3.parquet")
    with pytest.raises(InputError, match="both CSV and Parquet"):
        read("d")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("gone.csv", "Cannot read gone.csv: No such file"),
        ("*.csv", "No Parquet, CSV, JSON or .npy file matches"),
        (".", "No Parquet, CSV, JSON or .npy file matches"),
        ("pipe", "not a regular file"),
        ("ftp://localhost/a.csv", "Give a path or an s3://"),
    ],
)
def test_a_path_without_data_is_named(pattern, cause):
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=cause):
        read(pattern)


def test_one_file_of_float64_makes_it_all_float64():
    save(FRAME.astype("f4"), "1.parquet")
    save(FRAME + 1e-9, "2.parquet")
    assert read("1.parquet").X.dtype == "f4"
    assert_array_equal(read("*.parquet").X, np.vstack([MATRIX, MATRIX + 1e-9]))


def test_only_the_chosen_columns_are_read():
    FRAME.to_parquet("a.parquet")
    unused = pq.read_metadata("a.parquet").row_group(0).column(1)
    with Path("a.parquet").open("r+b") as file:
        file.seek(unused.dictionary_page_offset)
        file.write(b"\xff" * unused.total_compressed_size)
    assert_array_equal(read("a.parquet", drop=["b"]).X, MATRIX[:, [0, 2]])
    with pytest.raises(InputError, match=r"Cannot read a\.parquet"):
        read("a.parquet").X.compute()


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda item: pa.list_(item, 3)])
def test_a_column_of_lists_is_an_embedding(kind):
    pq.write_table(pa.table({"v": pa.array(MATRIX.tolist(), kind(pa.float32()))}), "a.parquet")
    data = read("a.parquet")
    assert data.columns.features.names == ["v[0]", "v[1]", "v[2]"]
    assert_array_equal(data.X.compute(), MATRIX.astype("f4"), strict=True)


def test_an_embedding_may_be_missing_but_not_shorter():
    save(pd.DataFrame({"v": [None, [1, 2], [], [3, None]]}), "a.parquet")
    assert_array_equal(read("a.parquet", missing=0).X, [[0, 0], [1, 2], [0, 0], [3, 0]])
    save(pd.DataFrame({"v": [[1, 2]] * 50 + [[3]]}), "a.parquet")
    with pytest.raises(InputError, match="row 51: column 'v' has a list of 1 numbers, but its"):
        read("a.parquet").X.compute()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_missing_values_are_refused_dropped_or_filled(name):
    incomplete = FRAME.copy()
    incomplete.loc[40:69, "a"] = incomplete.loc[90, "c"] = np.nan
    save(incomplete, name)
    with pytest.raises(InputError, match=r"(line 92|row 91): column 'c' .*\n.*--missing drop"):
        read(name, drop=["a"]).X.compute()
    data = read(name, target=["c"], missing="drop")
    assert_array_equal(np.column_stack([data.X.compute(), data.y.compute()]), incomplete.dropna())
    assert (data.rows, data.dropped) == (69, 31)
    labelled = incomplete.dropna(subset="c")[["a", "b"]]
    data = read(name, target=["c"], missing="mean")
    assert_array_equal(data.X, labelled.fillna(labelled.mean()))
    assert (data.dropped, data.filled) == (1, 30)
    assert_array_equal(read(name, missing=-1.0).X, incomplete.fillna(-1))


def test_a_column_without_any_value_is_named():
    save(FRAME.assign(b=np.nan), "a.csv")
    with pytest.raises(InputError, match="'b' has no value at all"):
        read("a.csv", missing="mean")
    with pytest.raises(InputError, match="a missing value in every row"):
        read("a.csv", missing="drop")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "2.0", "NA"], [1, 2]),
        (["cat", " None", ""], ["cat", "None"]),
        (["007", "7", "NA"], ["007", "7"]),
    ],
)
def test_labels_in_csv_are_numbers_only_if_all_are_plain_numbers(cells, labels):
    Path("a.csv").write_text("x,y\n" + "".join(f"1,{cell}\n" for cell in cells))
    y = read("a.csv", target=["y"], classes=True, missing="drop").y.compute()
    assert [(label, type(label)) for label in y.tolist()] == [
        (label, type(label)) for label in labels
    ]


@pytest.mark.parametrize("y", [pd.Categorical(["u", "v"]), [True, False], [2**60 + 1, 0]])
def test_labels_in_parquet_keep_their_type(y):
    save(pd.DataFrame({"x": [1, 2], "y": y}), "a.parquet")
    assert read("a.parquet", target=["y"], classes=True).y.compute().tolist() == list(y)


def test_fractional_numbers_are_refused_as_labels():
    save(FRAME / 2, "a.csv")
    with pytest.raises(InputError, match=r"column 'b' has .*5, which names no class"):
        read("a.csv", target=["b"], classes=True)


def test_latin_1_that_shows_only_far_down_is_read(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 2**19)
    Path("a.csv").write_text("x,y\n" + ("1," + "a" * 999 + "\n") * 1100 + "2,Zürich\n", "cp1252")
    assert read("a.csv", target=["y"], classes=True).y[-1].compute() == "Zürich"


def test_utf_8_is_read_when_the_detection_sample_splits_its_first_accent():
    rows = "x,y\n" + ("1," + "a" * 997 + "\n") * 1048 + "2,"
    label = "z" * (2**20 - 1 - len(rows)) + "\u00fc"
    Path("a.csv").write_text(f"{rows}{label}\n", "utf-8")
    assert read("a.csv", target=["y"], classes=True).y[-1].compute() == label
