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
def test_a_formula_that_already_starts_with_an_apostrophe_is_escaped_again(text):
    assert escape_csv_cell(text) == f"'{text}"


def test_control_characters_and_surrogates_are_replaced():
    assert escape_csv_cell("a\x1b[2J\0\udc80\r\nb") == "a\ufffd[2J\ufffd\ufffd\nb"


"""Escaping a user's text for a CSV cell."""
