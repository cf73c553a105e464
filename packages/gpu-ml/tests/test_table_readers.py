import gzip
import lzma
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive.ml.io.columns.selection import ColumnRequest
from hive.ml.io.dataset import FileDataset
from hive.ml.io.files import find_files
from hive.ml.io.formats import table as tables
from hive.ml.io.formats.csv.layout import CsvOptions
from hive.ml.io.read_plan import plan_read

NAMES = ["größe", "price", "count"]
VALUES = [[1.5, 1234.25, 3], [-0.25, 52000.5, 1200], [4, 7.125, 17]]
HEADER = "größe,price,count\n"
BODY = "1.5,1234.25,3\n-0.25,52000.5,1200\n4,7.125,17\n"
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, *, features=(), drop=(), **options):
    path = Path("data")
    if isinstance(content, pd.DataFrame):
        content.to_parquet(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    request = ColumnRequest(features=features, drop=drop)
    data = FileDataset(plan_read(find_files(["data"]), request, CsvOptions(**options), None))
    return pd.DataFrame(data.X.compute(), columns=data.columns.features.names)


@pytest.fixture(params=["whole", "in chunks"])
def any_chunk_size(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr(tables, "CHUNK_BYTES", 32)


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": GERMAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "Latin-1": GERMAN.encode("latin-1"),
    "gzip": gzip.compress(GERMAN.encode("utf-16")),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title rows": "Prices, by size\nExported 2024\n\n" + CLEAN,
    "padded title rows": "Prices;;\n;;\nYear;2024;\n" + GERMAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "joined files": CLEAN.replace("4,7", HEADER + "4,7"),
    "quoted thousands": CLEAN.replace("52000.5", '"52,000.5"').replace("1200", '"1,200"'),
    "German thousands": GERMAN.replace("52000", "52.000").replace("1200", "1.200"),
    "French thousands": GERMAN.replace("52000", "52\u202f000").replace("-", "\u2212"),
    "pandas' index": pd.DataFrame(VALUES, columns=NAMES).to_csv(),
    "Parquet": pd.DataFrame(VALUES, columns=NAMES, index=["x", "y", "z"]),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form, any_chunk_size):
    table = read(SAME_AS_CLEAN[form])
    assert list(table.columns) == NAMES
    assert_array_equal(table, VALUES)


@pytest.mark.parametrize("content", [BODY, BODY.encode("utf-8-sig"), GERMAN.partition("\n")[2]])
def test_a_file_without_a_header_loses_no_row_and_says_so(content, caplog):
    table = read(content)
    assert list(table.columns) == ["column1", "column2", "column3"]
    assert_array_equal(table, VALUES)
    assert "no header" in caplog.text


def test_a_text_column_is_not_mistaken_for_a_header():
    assert_array_equal(read(BODY.replace("\n", ",iris\n"), drop=["column4"]), VALUES)


def test_a_header_of_numbers_is_known_from_pandas_or_from_the_user():
    assert_array_equal(read("0,1,2\n" + BODY), VALUES)
    assert len(read("0,1,2\n" + BODY, header=False)) == 4
    assert list(read("2019,2020,2021\n" + BODY, header=True).columns) == ["2019", "2020", "2021"]


def test_a_single_column_is_read():
    assert read("size\n1.5\n2\n").to_dict("list") == {"size": [1.5, 2]}


def test_numbers_that_read_two_ways_need_the_decimal_mark():
    content = "a;b\n1.234;5\n7;12.500\n"
    with pytest.raises(InputError, match=r"line 2: '1.234' could .*\n.*--decimal"):
        read(content)
    assert_array_equal(read(content, decimal="."), [[1.234, 5], [7, 12.5]])
    assert_array_equal(read(content, decimal=","), [[1234, 5], [7, 12500]])


def test_a_decimal_mark_that_first_shows_far_down_is_found():
    assert read("a\tb\n" + "1\t2\n" * 500 + "3\t4,5\n").b.iloc[-1] == 4.5


def test_a_row_of_totals_is_left_out_with_a_warning(caplog, any_chunk_size):
    table = read("city,n\nOslo,1\nRome,2\nTotal,3\n", drop=["city"])
    assert list(table.n) == [1, 2]
    assert "line 4: left out" in caplog.text


def test_a_quoted_cell_may_span_lines(any_chunk_size):
    content = "n,note\n" + '1,"a\n7,b"\n2,c\n' * 5
    assert list(read(content, drop=["note"]).n) == [1, 2] * 5


@pytest.mark.parametrize("rows", [2, 500])
def test_a_stray_quote_does_not_swallow_rows(rows):
    with pytest.raises(InputError, match=f"line {rows + 2}: a quote is never closed"):
        read("n,note\n" + "1,a\n" * rows + '2,"b\n3,c\n4,d\n', drop=["note"])


@settings(max_examples=25)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_numbers_are_read_to_the_last_bit_in_tidy_and_untidy_files(numbers):
    tidy = "n,x\n" + "".join(f"1,{number!r}\n" for number in numbers)
    for content in (tidy, tidy + ",\n", tidy.replace(",", ";").replace(".", ",")):
        assert list(read(content).x) == numbers


FAULTS = {
    r"line 3: column 'price' has a missing value.*\n.*--drop price": CLEAN.replace("52000.5", ""),
    "line 2: column 'count' has a missing value": CLEAN.replace(",3\n", ",NA\n"),
    "line 2: column 'price' holds text .'about 5'": CLEAN.replace("1234.25", "about 5"),
    "line 4: column 'count' has an infinite value": CLEAN.replace("17", "1e999"),
    "line 4: column 'price' has '7.12', but the decimal mark": GERMAN.replace("7,125", "7.12"),
    "line 2: column 'city' holds text": "city,land\nOslo,Norway\n",
    "line 4: the table has 3 columns, but this row has 4": CLEAN.replace("17", "17,5"),
    "line 5: the table has 3 columns, but this row has 1": CLEAN + "Source: us\n",
    "line 1: this is neither a whole header": "a,b\n1,5,2,5\n3,5,4,5\n",
    "line 1: this is neither": "Prices\n" + BODY,
    "2 columns named 'price'": CLEAN.replace("count", "price"),
    "has no rows": HEADER,
    "no rows": "",
    "compressed with xz": lzma.compress(CLEAN.encode()),
    "Excel workbook": b"PK\x03\x04rest",
    "not a text file": bytes(range(256)),
    "as Parquet": b"PAR1\x15\x04 and no more",
    "row 2: column 'a' has a missing value": pd.DataFrame({"a": pd.array([1, None])}),
    r"column 'a b' holds text.*\n.*--drop 'a b'": pd.DataFrame({"a b": ["x"]}),
    "column 'day' holds timestamp": pd.DataFrame({"day": [pd.Timestamp("2020-01-01")]}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_gets_a_message_that_names_the_cause(cause, any_chunk_size):
    with pytest.raises(InputError, match=cause):
        read(FAULTS[cause])


@pytest.mark.parametrize("as_csv", [True, False])
def test_columns_are_chosen_by_name_and_the_others_may_hold_anything(as_csv):
    table = pd.DataFrame({"id": ["a", None], "x": [1, 2], "y": [3, 4], "p, q": [5, 6]})
    content = table.to_csv(index=False) if as_csv else table
    assert list(read(content, features=["y, x", "p, q"]).columns) == ["y", "x", "p, q"]
    assert list(read(content, drop=["id,y"]).columns) == ["x", "p, q"]
    with pytest.raises(InputError, match=r"no column 'ID'.\nDid you mean 'id'"):
        read(content, drop=["ID"])
    with pytest.raises(InputError, match="No column"):
        read(content, features=["x"], drop=["x"])


def test_parquet_keeps_float32_and_reads_booleans_and_decimals():
    table = read(pd.DataFrame({"a": np.float32([1.5]), "b": [True], "c": [Decimal("2.25")]}))
    assert read(pd.DataFrame({"a": np.float32([1.5])})).a.dtype == np.float32
    assert_array_equal(table, [[1.5, 1, 2.25]])
