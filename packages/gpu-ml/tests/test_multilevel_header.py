"""The CSV file that pandas writes for columns with several levels reads as that frame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hive_testing.tables import read, write

SALES = pd.DataFrame(
    {
        "shop": list("aabbccc"),
        "year": [1, 2, 1, 2, 1, 2, 2],
        "kind": list("uvuvuvu"),
        "x": [1.5, 2, 3, 4, 5, 7, 8],
        "y": [2.0, 3, 4, 6, 8, 9, 1],
    }
)
FRAMES = {
    "agg": SALES.groupby("shop")[["x", "y"]].agg(["mean", "max"]),
    "agg by a number": SALES.groupby("year")[["x", "y"]].agg(["mean", "max"]),
    "agg by two keys": SALES.groupby(["shop", "year"])[["x", "y"]].agg(["mean", "max"]),
    "describe": SALES.groupby("shop")[["x"]].describe(),
    "pivot": SALES.pivot_table(["x"], "year", "shop"),
    "three levels": SALES.pivot_table(["x", "y"], "shop", "kind", aggfunc=["min", "max"]),
}
# Without the line for the index, their second line could be units or data.
ONLY_WITH_INDEX = {
    "one function each": SALES.groupby("year").agg({"x": ["mean"], "y": ["max"]}),
    "a level of numbers": SALES.pivot_table(["x", "y"], "shop", "year"),
}


def assert_reads_as(text, frame):
    data = read(write("a.csv", text), drop=list(frame.index.names), missing="mean")
    assert data.columns.features.names == ["_".join(map(str, name)) for name in frame.columns]
    assert_allclose(data.X.compute(), frame)


@pytest.mark.parametrize("name", FRAMES | ONLY_WITH_INDEX)
def test_the_levels_are_joined_and_the_index_line_is_not_a_row(name):
    frame = (FRAMES | ONLY_WITH_INDEX)[name]
    assert_reads_as(frame.to_csv(), frame)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("name", FRAMES)
def test_the_levels_are_joined_after_reset_index(name, index):
    assert_reads_as(FRAMES[name].reset_index().to_csv(index=index), FRAMES[name])


def test_a_title_and_empty_columns_from_a_spreadsheet_change_nothing():
    frame = FRAMES["describe"]
    assert_reads_as("Sales by shop\n" + frame.to_csv().replace("\n", ",,\n"), frame)


def test_a_model_finds_a_column_by_its_last_level():
    frame = FRAMES["describe"]
    data = read(write("a.csv", frame.to_csv()), fitted=["max", "mean"], width=2)
    assert_allclose(data.X.compute(), frame.x[["max", "mean"]])


@pytest.mark.parametrize("header", [",x,y", "name,x,y", "title,,\nname,x,y"])
def test_an_early_row_of_only_missing_values_is_still_data(header):
    text = f"{header}\na,1,2\nb,,\nc,3,4\nd,5,6\n"
    data = read(write("a.csv", text), features=["x", "y"], missing=0)
    assert_allclose(data.X.compute(), np.array([[1, 2], [0, 0], [3, 4], [5, 6]]))
