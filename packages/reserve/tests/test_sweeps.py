import subprocess

import pytest

from hive.core import InputError
from hive.reserve.domain.sweeps import check_each, combinations, filled_in, parse_each


def test_lists_and_ranges_give_every_combination():
    each = parse_each(["lr=1e-3, 1e-4", "seed=0..9"])
    assert len(combinations(each)) == 20
    assert combinations(each)[11] == {"lr": "1e-4", "seed": "1"}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("08..10", ("08", "09", "10")),
        ("-1..1,7", ("-1", "0", "1", "7")),
        (r"64\,64,a=b", ("64,64", "a=b")),
        ("../data,..", ("../data", "..")),
    ],
)
def test_values_are_kept_as_typed(text, values):
    assert parse_each([f"x={text}"]) == {"x": values}


@pytest.mark.parametrize(
    ("texts", "complaint"),
    [
        (["lr"], "gives no values"),
        (["lr=1,,2"], "is empty"),
        (["lr=9..0"], "not a range"),
        (["lr=0.1..0.5"], "not a range"),
        (["a=1", "a=2"], "twice"),
        (["a-b=1"], "cannot be the name"),
        (["a=0..999999999999"], "limit of 1,000"),
        (["a=1..40", "b=1..40"], "limit of 1,000"),
    ],
)
def test_a_bad_sweep_is_refused(texts, complaint):
    with pytest.raises(InputError, match=complaint):
        check_each(parse_each(texts))


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("value", ["1e-3", "a b", 'it\'s "$(echo x)"; `echo y` \\', "{x}"])
def test_a_value_stays_text_in_a_shell_line(quote, value):
    line = filled_in(f"x=own; printf %s/ {quote}_{{x}}_{quote} ${{x}} {{y}}", {"x": value})
    said = subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=True).stdout
    assert said == f"_{value}_/own/{{y}}/"


def test_a_value_goes_into_words_as_it_is():
    assert filled_in(("train", "--name={x}"), {"x": "a b"}) == ("train", "--name=a b")
