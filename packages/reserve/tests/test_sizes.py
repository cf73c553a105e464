"""How memory and snapshot sizes are parsed."""

import pytest

from hive.core import InputError
from hive.reserve.domain.validation import parse_memory
from hive.reserve.settings import reserve_settings


@pytest.mark.parametrize("text", ["40G", "40gb", " 40 GiB ", "40Gi", "40960M", "40.0G", 40960])
def test_a_size_is_read_however_people_spell_it(text):
    assert parse_memory(text) == 40 * 1024


@pytest.mark.parametrize("text", ["40", "0G", "-1G", "1,5G", "nanG", "9" * 500 + "G", "", True])
def test_an_unclear_size_is_refused(text):
    with pytest.raises(InputError, match="not a size"):
        parse_memory(text)


def test_a_size_in_the_config_needs_its_unit(hive_home):
    (hive_home / "hive.toml").write_text('[reserve]\nsnapshot_limit = "2G"')
    assert reserve_settings().snapshot_limit == 2048
    (hive_home / "hive.toml").write_text("[reserve]\nsnapshot_limit = 500")
    with pytest.raises(InputError, match=r"snapshot_limit.*a size such as 500M"):
        reserve_settings()
