from datetime import timedelta

import pytest

from hive.core import (
    InputError,
    format_duration,
    format_memory,
    format_size,
    parse_duration,
    parse_size,
    plural,
    shorten,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1h30m", 5400), (" 1.5 Hours", 5400), ("2d 3h", 183600), ("250ms", 0.25)],
)
def test_durations_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "4", "1h30", "-1h", "0s", "4 furlongs", "9" * 400 + "d"])
def test_an_invalid_or_ambiguous_duration_is_refused(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["45s", "1h30m", "2d", "1d1h", "250ms"])
def test_a_formatted_duration_parses_back(text):
    assert format_duration(parse_duration(text)) == text


def test_memory_gets_a_fitting_unit():
    assert list(map(format_memory, (0, 81559, 24576, 2 * 1024**2))) == [
        *("0 MiB", "79.6 GiB", "24 GiB", "2 TiB")
    ]


@pytest.mark.parametrize(
    ("typed", "size", "shown"),
    [("900b", 900, "900 B"), ("1.5K", 1536, "1.5 KiB"), ("16 GB", 16 * 1024**3, "16 GiB")],
)
def test_a_size_is_binary_and_reads_back_as_it_is_shown(typed, size, shown):
    assert (parse_size(typed), format_size(size), parse_size(shown)) == (size, shown, size)


def test_counts_are_pluralised_and_long_text_is_shortened():
    counts = [plural(count, "row") for count in (0, 1, 2.504, 12_345_678_901)]
    assert counts == ["0 rows", "1 row", "2.5 rows", "12,345,678,901 rows"]
    assert (shorten("a\n  b"), shorten("abcdefgh", 7)) == ("a b", "abcd...")


"""Parsing and formatting durations, sizes and counts."""
