from datetime import timedelta

import pytest

from hive.core import InputError, format_duration, format_memory, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1h30m", 5400), (" 1.5 Hours", 5400), ("2d 3h", 183600), ("250ms", 0.25)],
)
def test_durations_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "4", "1h30", "-1h", "0s", "4 furlongs", "9" * 400 + "d"])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["45s", "1h30m", "2d", "1d1h", "250ms"])
def test_a_duration_is_written_as_it_is_read(text):
    assert format_duration(parse_duration(text)) == text


def test_memory_gets_a_fitting_unit():
    assert list(map(format_memory, (0, 81559, 24576, 2 * 1024**2))) == [
        *("0 MiB", "79.6 GiB", "24 GiB", "2 TiB")
    ]
