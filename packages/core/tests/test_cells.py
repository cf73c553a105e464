import pytest

from hive.core import escape_csv_cell


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t1", "\uff1d1"])
def test_a_formula_becomes_text(text):
    assert escape_csv_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "aten::add_", "a=b", 'größe, "x"', "two\nlines"])
def test_other_text_is_unchanged(text):
    assert escape_csv_cell(text) == text


@pytest.mark.parametrize("text", ["+", "-", "=", "@", " - ", "'+", "'tis"])
def test_a_lone_sign_or_an_apostrophe_is_no_formula(text):
    assert escape_csv_cell(text) == text


@pytest.mark.parametrize("text", ["+ 1", "-\n1", "--", "@u0", "'=1", "''@a"])
def test_a_sign_with_anything_after_it_is_guarded_even_behind_an_earlier_guard(text):
    assert escape_csv_cell(text) == f"'{text}"


def test_what_drives_a_terminal_or_cannot_be_encoded_is_replaced():
    assert escape_csv_cell("a\x1b[2J\0\udc80\r\nb") == "a\ufffd[2J\ufffd\ufffd\nb"
