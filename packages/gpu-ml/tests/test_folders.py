"""A folder is read as its writer meant it: partitions, table formats and parts that differ."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive_testing.ec2 import moto_server
from hive_testing.tables import kept, ml, read, write

ROWS = pd.DataFrame({"x": [0.5, 1.5, 2.5, 4.5], "g": [10, 2, 10, -1], "on": [True, False] * 2})


def by_x(data):
    frame = pd.DataFrame(data.X.compute(), columns=data.columns.features.names)
    return frame.sort_values("x", ignore_index=True)


@pytest.mark.parametrize("patterns", [["t"], ["t/"], ["t/**/*.parquet"], ["t/*"], None])
def test_partitions_are_columns_however_the_files_are_named(patterns):
    ROWS.to_parquet("t", partition_cols=["g", "on"])
    expanded_by_the_shell = map(str, Path("t").glob("*/*/*"))
    actual = by_x(read(*(patterns or expanded_by_the_shell)))
    pd.testing.assert_frame_equal(actual, ROWS.astype(float))


def test_partition_values_stay_as_they_were_written():
    values = ["007", "7", "NA", None, "a/b c=d%20", "é+"]
    pd.DataFrame({"x": range(6), "g h": values}).to_parquet("t", partition_cols=["g h"])
    data = read("t", keep=["g h"])
    assert [values[int(x)] for x in data.X.compute()[:, 0]] == kept(data, "g h")
    data = read("t", target=["g h"], classes=True, missing="drop")
    assert sorted(data.y.compute()) == sorted(filter(None, values))
    with pytest.raises(InputError, match=r"column 'g h' holds text .*\n.*--drop 'g h'"):
        read("t")


def test_a_padded_partition_is_a_number_as_a_feature_and_text_as_a_label():
    for folder in ("01", "02", "__HIVE_DEFAULT_PARTITION__"):
        write(f"t/month={folder}/part-0.csv", "x\n5\n")
    assert_array_equal(read("t", missing=-1.0).X, [[5, 1], [5, 2], [5, -1]])
    labels = read("t", target=["month"], classes=True, missing="drop").y.compute()
    assert labels.tolist() == ["01", "02"]


def test_a_partition_that_polars_also_stores_in_the_files_is_one_column():
    for g in (1, 2):
        write(f"t/g={g}/0.parquet", pd.DataFrame({"g": [g], "x": [5]}).to_parquet())
    assert_array_equal(read("t").X, [[1, 5], [2, 5]])


def test_sparks_parts_without_headers_lose_no_row(caplog):
    write("t/_SUCCESS", "")
    write("t/_c0=1/.part-0.csv.crc", b"crc\0")
    write("t/_temporary/0/part-9.csv", "9,9,9,z\n")
    write("t/_c0=1/part-0.csv", "")
    write("t/_c0=1/part-1.csv", ",,3,a\n1,2,3,b\n4,5,6,b\n")
    write("t/_c0=2/part-0.csv", ",,,c\n")
    write("t/_c0=2/part-1.csv.gz", gzip.compress(b"0,1,2,d\n7,8,9,e\n"))
    for pattern in ("t", "t/**/part-*"):
        caplog.clear()
        data = read(pattern, target=["column4"], classes=True, missing=-1.0)
        assert data.columns.features.names == ["column1", "column2", "column3", "_c0"]
        assert "".join(data.y.compute()) == "abbcde"
        assert data.X.compute()[[0, 3, 4]].tolist() == [
            [-1, -1, 3, 1],
            [-1, -1, -1, 2],
            [0, 1, 2, 2],
        ]
        assert caplog.text.count("no header") == 1


def test_a_folder_that_the_user_typed_is_a_column_only_on_request():
    ROWS.drop(columns="on").to_parquet("t", partition_cols=["g"])
    assert read("t/g=10").columns.features.names == ["x"]
    assert_array_equal(read("t/g=10", features=["g,x"]).X, [[10, 0.5], [10, 2.5]])
    assert read("t/g=10", "t/g=2").columns.features.names == ["x", "g"]
    write("one/g=1/0.csv", "x\n1\n")
    assert read("one").columns.features.names == ["x", "g"]


@pytest.mark.parametrize("stray", ["t/a.csv", "t/z.csv"])
def test_a_file_outside_the_partitions_is_named(stray):
    for name in (stray, "t/g=1/0.csv", "t/g=2/0.csv"):
        write(name, "x\n1\n")
    with pytest.raises(InputError, match=stray):
        read("t")
    assert read("t", features=["x"]).rows == 3


LOGS = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00002-080203c6-c555-4fc7-a27f-0da9de824c79.metadata.json",
    "Apache Iceberg": "metadata/v3.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Paimon": "snapshot/snapshot-1",
    "Spark stream": "_spark_metadata/0",
}
LAKE_PATTERNS = [
    "lake",
    "lake/t",
    "lake/t/data/g=1",
    "lake/t/**/*.parquet",
    "lake/t/data/g=1/0.parquet",
]


@pytest.mark.parametrize("name", LOGS)
def test_a_lakehouse_table_is_refused_by_name(name):
    write("lake/t/data/g=1/0.parquet", ROWS.to_parquet())
    write(f"lake/t/{LOGS[name]}", "{}")
    Path("link").symlink_to("lake/t/data")
    for pattern in (*LAKE_PATTERNS, "link"):
        with pytest.raises(InputError, match=f"lake/t is .*{name}"):
            read(pattern)


def test_on_s3_partitions_are_read_and_a_lakehouse_table_is_refused(monkeypatch):
    s3 = moto_server.client("us-east-1", "s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.url())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "moto")
    s3.create_bucket(Bucket="folders")
    s3.put_object(Bucket="folders", Key="lake/t/data/g=1/0.parquet", Body=ROWS[["x"]].to_parquet())
    assert read("s3://folders/lake").columns.features.names == ["x", "g"]
    s3.put_object(Bucket="folders", Key=f"lake/t/{LOGS['Delta Lake']}", Body=b"{}")
    for pattern in LAKE_PATTERNS:
        with pytest.raises(InputError, match="s3://folders/lake/t is a Delta Lake table"):
            read(f"s3://folders/{pattern}")


def test_notes_and_metadata_beside_the_data_are_skipped():
    write("t/0.parquet", ROWS.to_parquet())
    for name in ("metadata/train.metadata.json", "dataset_info.json", "README.txt"):
        write(f"t/{name}", "{}")
    assert read("t").rows == 4


def test_a_compressed_part_is_neither_skipped_nor_read_twice():
    write("t/1.csv", "x\n1\n")
    write("t/2.csv.gz", gzip.compress(b"x\n2\n"))
    assert_array_equal(read("t").X, [[1], [2]])
    write("t/3.csv.zst", b"\x28\xb5\x2f\xfd")
    with pytest.raises(InputError, match=r"3\.csv\.zst is compressed with zstd"):
        read("t")
    write("t/2.csv", "x\n2\n")
    with pytest.raises(InputError, match=r"both t/2\.csv and t/2\.csv\.gz"):
        read("t")


def test_a_column_that_only_later_files_have_is_named(caplog):
    write("t/1.csv", "x\n1\n")
    write("t/2.csv", "x,new\n2,3\n")
    assert_array_equal(read("t").X, [[1], [2]])
    assert "Column 'new' of t/2.csv is left out" in caplog.text


@pytest.mark.parametrize("names", ["12", "21"])
@pytest.mark.parametrize("nothing", [pa.nulls(1), pa.array([[]], pa.list_(pa.float64()))])
def test_a_file_without_any_embedding_may_come_first_or_last(names, nothing):
    for name, column in zip(names, (nothing, [[1.0, 2.0]]), strict=True):
        pq.write_table(pa.table({"v": column}), f"{name}.parquet")
    assert sorted(read("*.parquet", missing=0.0).X.compute().tolist()) == [[0, 0], [1, 2]]


@pytest.mark.parametrize("names", ["12", "21"])
def test_the_decimal_mark_that_one_file_proves_holds_in_the_others(names):
    for name, cell in zip(names, ("1,5", "1.234"), strict=True):
        write(f"{name}.tsv", f"a\tb\n{cell}\t1\n")
    write("from_elsewhere.csv", "a,b\n2.345,1\n")
    assert sorted(read("*.?sv").X.compute()[:, 0]) == [1.5, 2.345, 1234]


def test_sparks_json_parts_may_each_leave_out_the_keys_that_are_null():
    write("t/g=1/part-0.json", json.dumps({"b": 1}))
    write("t/g=2/part-0.json.gz", gzip.compress(json.dumps({"a": 2, "b": 3, "v": [4, 5]}).encode()))
    data = read("t", missing=0.0)
    assert data.columns.features.names == ["a", "b", "v[0]", "v[1]", "g"]
    assert_array_equal(data.X, [[0, 1, 0, 0, 1], [2, 3, 4, 5, 2]])


@pytest.mark.parametrize("named", [True, False])
def test_a_model_that_was_fitted_without_the_partitions_predicts_as_before(named):
    models = Path(__file__).with_name("models") / "version-1"
    rows = pd.read_csv(models / "rows.csv")[["a", "b", "c"]]
    rows.to_csv("flat.csv", index=False)
    for half, part in enumerate(np.array_split(rows.index, 2)):
        text = rows.loc[part].to_csv(index=False, header=named)
        write(f"t/half={half}/day=2024-01-0{half}/0.csv", text)
    for data in ("flat.csv", "t"):
        ml(f"predict {models}/ridge.npz {data} -o {data}.npy")
    assert_array_equal(np.load("t.npy"), np.load("flat.csv.npy"))
