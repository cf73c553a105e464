"""The default output of R, NumPy, pandas, Polars and Spark reads as the table that was written.

The texts of R, Polars and Spark have the form that R 4, Polars and Spark 4 wrote for such rows.
"""

import gzip
import io
import json
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive.ml.io.files import find_files
from hive.ml.io.formats import gzip_file, table
from hive_testing.tables import kept, read, write

X = [[1.5, 1], [-1, 0], [4e-7, 1], [1e5, 0]]
LABELS = ["NA", 'q"x, y', "a b", "007"]
FRAME = pd.DataFrame(
    {
        "a": [1.5, np.nan, 4e-7, 1e5, 2],
        "on": [True, False, True, False, True],
        "y": [*LABELS, None],
    }
)
R_TABLE = r""""a" "on" "y"
"1" 1.5 TRUE "NA"
"2" NA FALSE "q\"x, y"
"3" 4e-07 TRUE "a b"
"4" 1e+05 FALSE "007"
"5" 2 TRUE NA
"""
R_CSV = """"","a","on","y"
"1",1.5,TRUE,"NA"
"2",NA,FALSE,"q""x, y"
"3",4e-07,TRUE,"a b"
"4",1e+05,FALSE,"007"
"5",2,TRUE,NA
"""
WRITTEN = {
    "R write.table": R_TABLE,
    "R write.table with row names": R_TABLE.replace('"1"', '"Mazda RX4"'),
    "R write.table with tabs and no quotes": (
        'a\ton\ty\nTP53\t1.5\tTRUE\tNA\nEGFR\tNA\tFALSE\tq"x, y\n'
        "MYC\t4e-07\tTRUE\ta b\nKRAS\t1e+05\tFALSE\t007\n"
    ),
    "R write.csv": R_CSV,
    "R write.csv2": R_CSV.replace(",", ";").replace("x;", "x,").replace("1.5", "1,5"),
    "pandas to_csv": FRAME.to_csv(),
    "pandas to_csv with two index levels": FRAME.set_index([[0] * 5, FRAME.index]).to_csv(),
    "pandas to_csv of its own output": FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "pandas to_json": FRAME.to_json(),
    "pandas to_json as lines": FRAME.to_json(orient="records", lines=True),
    "Polars write_csv": FRAME.to_csv(index=False).replace("True", "true"),
    "Polars write_json": FRAME.to_json(orient="records"),
    "indented JSON": FRAME.to_json(orient="records", indent=2),
    "Spark CSV": (
        'a,on,y\n1.5,true,NA\nNaN,false,"q\\"x, y"\n4.0E-7,true,a b\n'
        "100000.0,false,007\n2.0,true,\n"
    ),
    "Spark JSON": (
        '{"a":1.5,"on":true,"y":"NA"}\n{"a":"NaN","on":false,"y":"q\\"x, y"}\n'
        '{"a":4.0E-7,"on":true,"y":"a b"}\n{"a":100000.0,"on":false,"y":"007"}\n'
        '{"a":2.0,"on":true}\n'
    ),
}


@pytest.fixture(params=["whole", "gzipped and in chunks"])
def save(request, monkeypatch):
    if request.param == "whole":
        return lambda text: write("data", text)
    monkeypatch.setattr(table, "CHUNK_BYTES", 48)
    return lambda text: write("data", gzip.compress(text.encode()))


@pytest.mark.parametrize("writer", WRITTEN)
def test_a_writers_default_output_gives_its_rows(writer, save):
    data = read(save(WRITTEN[writer]), target=["y"], classes=True, missing=-1.0)
    assert data.columns.features.names == ["a", "on"]
    assert_array_equal(data.X, X)
    assert data.y.compute().tolist() == LABELS


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, "column1 column2"),
        ({"header": "a b", "footer": "the end"}, "a b"),
        ({"header": "Run 3 of 7\na,b", "delimiter": ",", "footer": "x,y"}, "a b"),
        ({"header": "a, b", "delimiter": "\t"}, "a b"),
        ({"header": "written by my script"}, "column1 column2"),
    ],
)
def test_numpys_comments_are_a_header_or_skipped(options, names, save):
    np.savetxt(text := io.StringIO(), X, **options)
    data = read(save(text.getvalue()))
    assert data.columns.features.names == names.split()
    assert_array_equal(data.X, X)


def test_a_model_that_knows_a_column_with_numpys_comment_mark_still_finds_it():
    data = read(write("a.csv", "# a,b\n1,2\n"), fitted=["b", "# a"], width=2)
    assert_array_equal(data.X, [[2, 1]])


def test_pandas_numbers_over_unnamed_columns_are_a_header():
    assert_array_equal(read(write("a.csv", pd.Series([1.5, 2]).to_csv())).X, [[1.5], [2]])
    assert_array_equal(read(write("a.csv", ",a\n0,5\n1,\n"), missing=0.0).X, [[5], [0]])
    frame = pd.DataFrame(X).assign(y=LABELS)
    data = read(write("a.csv", frame.to_csv()), target=["y"], classes=True)
    assert_array_equal(data.X, X)


@pytest.mark.parametrize("text", ["a,b\n7,5,2\n9,5,2\n", "id,x\nu,1,2\nv,3,4\n"])
def test_a_header_that_is_short_by_mistake_is_not_read_as_an_r_table(text):
    with pytest.raises(InputError, match="line 1"):
        read(write("a.csv", text))


def test_a_backslash_before_a_quote_is_text_in_ordinary_csv():
    texts = ["C:\\dir, x\\", '{"a": "\\"b\\""}', 'x\\",y', 'two\n"b\\"\nlines']
    write("a.csv", pd.DataFrame({"x": 1, "t": texts}).to_csv(index=False))
    assert kept(read("a.csv", keep=["t"]), "t") == texts


def test_sparks_escaped_quotes_may_be_in_a_cell_of_several_lines():
    write("a.csv", 'x,t\n1,"say \\"a,\nb\\" now"\n2,"5\\""\n3,c\n')
    assert kept(read("a.csv", keep=["t"]), "t") == ['say "a,\nb" now', '5"', "c"]


def test_a_row_without_values_is_a_missing_value_or_is_reported(caplog):
    write("a.csv", pd.DataFrame({"a": [1, None, 3]}).to_csv(index=False))
    assert_array_equal(read("a.csv", missing=0.0).X, [[1], [0], [3]])
    assert read(write("a.csv", "a,b\n1,2\n,\n3,4\n,\n")).rows == 2
    assert "skipped 1 row without any value, first in line 3" in caplog.text


def test_sparks_dense_and_sparse_vectors_are_embeddings():
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [0, 2], "values": [4.0, 5.0]}
    zero = sparse | {"indices": [], "values": []}
    pq.write_table(pa.table({"v": [None, sparse, dense, zero, dense]}), "a.parquet")
    expected = [[-1] * 3, [4, 0, 5], [1, 2, 3], [0, 0, 0], [1, 2, 3]]
    assert_array_equal(read("a.parquet", missing=-1.0).X, expected)


def test_json_keeps_dates_and_large_ids_and_finds_a_key_on_its_last_line(save):
    rows = [{"n": 2**60 + i, "day": "2024-01-02", "big": 2**70, "v": [i, 0.5]} for i in range(9)]
    rows[-1]["late"] = 7
    data = read(save("\n".join(map(json.dumps, rows))), keep=["n,day,big"], missing=0.0)
    assert_array_equal(data.X, [[*row["v"], row.get("late", 0)] for row in rows])
    assert kept(data, "n") == [row["n"] for row in rows]
    assert {*kept(data, "day"), *kept(data, "big")} == {"2024-01-02", str(2**70)}


FAULTY_JSON = {
    "line 3: this is not valid JSON": '{"a":1}\n\n{"a":',
    "line 2: this is not a JSON object": '{"a":1}\n[1]\n',
    r"line 2: column 'a' holds text \('x'\)": '{"a":1}\n{"a":"x"}\n',
    "line 2: column 'a' has a missing value": '{"a":1}\n{}\n',
    "line 2: column 'a' has an infinite value": '{"a":1}\n{"a":"-Infinity"}\n',
    "line 2: column 'a' has a list of 1 numbers": '{"a":[1,2]}\n{"a":[3]}\n',
    "column 'a' holds objects": '{"a":{"b":1},"c":1}\n',
    "is JSON, but not a table": '{\n"a": 1\n}',
}


@pytest.mark.parametrize("cause", FAULTY_JSON)
def test_faulty_json_gets_a_message_that_names_the_cause(cause, save):
    with pytest.raises(InputError, match=cause):
        read(save(FAULTY_JSON[cause])).X.compute()


def test_a_damaged_gzip_file_is_refused():
    packed = gzip.compress(b"a\n" + b"1\n" * 50)
    np.save(array := io.BytesIO(), X)
    faults = {
        "cut short": packed[:-3],
        "damaged": packed[:-8] + bytes(8),
        "only text files": gzip.compress(array.getvalue()),
    }
    for cause, content in faults.items():
        with pytest.raises(InputError, match=cause):
            read(write("a.gz", content))


def test_the_chunks_of_a_gzip_file_are_read_in_any_order_in_linear_time(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 2**16)
    content, size, inflated = np.random.default_rng(0).bytes(2**21), 2**15, []
    members = (gzip.compress(part, zlib.Z_BEST_SPEED) for part in (content[:99], content[99:]))
    reader = gzip_file.GzipFile(*find_files([write("a.gz", b"\0\0".join(members))]))
    inflate = reader._inflate
    monkeypatch.setattr(reader, "_inflate", lambda *a: inflated.append(len(a[1])) or inflate(*a))
    for start in reversed(range(0, len(content), size)):
        assert reader.read(start, start + size) == content[start : start + size]
    assert sum(inflated) < 4 * len(content)
