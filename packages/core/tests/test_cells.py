import pytest

from hive.core import csv_cell


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t1", "\uff1d1"])
def test_a_formula_becomes_text(text):
    assert csv_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "aten::add_", "a=b", 'größe, "x"', "two\nlines"])
def test_other_text_is_unchanged(text):
    assert csv_cell(text) == text


def test_what_drives_a_terminal_or_cannot_be_encoded_is_replaced():
    assert csv_cell("a\x1b[2J\0\udc80\r\nb") == "a\ufffd[2J\ufffd\ufffd\nb"
