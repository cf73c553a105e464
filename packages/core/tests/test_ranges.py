import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive.core import InputError, fold_names
from hive.core.domain.ranges import expand_names


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[08-10],big", "gpu08 gpu09 gpu10 big"),
        ("n[9-10,003]", "n9 n10 n003"),
        ("r[1-2]n[0-4/2].lab", "r1n0.lab r1n2.lab r1n4.lab r2n0.lab r2n2.lab r2n4.lab"),
        ("b, a  a[1, 2],b,", "b a a1 a2"),
    ],
)
def test_ranges_expand_in_the_order_written(text, names):
    assert expand_names(text) == names.split()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("a001 a2", "a[2,001]"),
        ("gpu03 gpu01 gpu02 gpu07 big", "gpu[01-03,07],big"),
        ("n9 n10 n11", "n[9-11]"),
        ("n099 n100", "n[099-100]"),
        ("n n1", "n,n1"),
    ],
)
def test_names_fold_with_their_padding(names, text):
    assert fold_names(names.split()) == text


@given(st.sets(st.from_regex(r"[ab]?0{0,2}(9|10|11|99|100|[0-2])?(x[0-2]?)?", fullmatch=True)))
def test_folding_and_expanding_give_the_same_set(names):
    names -= {""}
    assert sorted(expand_names(fold_names(names))) == sorted(names)


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ("a[1-3", "do not pair up"),
        ("a[[1]]", "do not pair up"),
        ("a[]", "not a range"),
        ("a[a-c]", "not a range"),
        ("a[3-1]", "backwards"),
        ("a[1-03]", "padded differently"),
        ("a[001-20]", "padded differently"),
        ("a[0-100000]", "limit of 100,000"),
        ("a[1-999999999999999999]", "limit of 100,000"),
        ("a[1-9999]b[1-9999]c[1-9999]", "limit of 100,000"),
    ],
)
def test_a_wrong_range_is_refused(text, error_text):
    with pytest.raises(InputError, match=error_text):
        expand_names(text)


def test_the_largest_range_is_allowed():
    assert len(expand_names("a[1-100000]")) == 100_000


"""Expanding and folding ranges of names."""
